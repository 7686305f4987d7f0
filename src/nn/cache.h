// The key-value cache of one sequence. It is made of pages of TD_PAGE_TOKENS rows, and touches the memory
// of a page only when a token first needs it.
#pragma once

#include "treadle/layer.h"

// What one block keeps for each token: `stores` arrays [heads, width].
typedef struct cache_shape {
    int64_t stores, heads, width;
} cache_shape;

typedef struct kv_cache {
    cache_shape shape;
    td_dtype dtype;
    size_t store_count;
    td_tensor **stores;     // each [capacity * TD_PAGE_TOKENS, heads, width], lying head by head; retained
    td_tensor *pages;       // [1, capacity]: the page table, in which position p is row p; retained
    int64_t capacity, used; // in pages
} kv_cache;

// An empty cache. Release it even after a failure.
kv_cache cache_create(td_context *c, int64_t blocks, cache_shape shape, td_dtype dtype);
void cache_release(td_context *c, kv_cache *cache);

// Whether room for so many tokens can be had without replacing the tensors, which plans refer to.
bool cache_has_room(const kv_cache *cache, int64_t tokens);

// Makes room for `tokens` in all, of `most` that there can ever be. A failure loses nothing.
void cache_reserve(td_context *c, kv_cache *cache, int64_t tokens, int64_t most);
