// Growing a key-value cache. Its address space doubles, and its pages are taken one at a time.
#include "nn/cache.h"

#include "base/numbers.h"
#include "tensor/tensor.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/transformer.h"
#include "treadle/view.h"

kv_cache cache_create(td_context *c, int64_t blocks, cache_shape shape, td_dtype dtype) {
    size_t count = (size_t)(blocks * shape.stores);
    td_tensor **stores = allocate_zeroed(&c->failure, count, sizeof(td_tensor *));
    return (kv_cache){.shape = shape, .dtype = dtype, .store_count = stores ? count : 0, .stores = stores};
}

void cache_release(td_context *c, kv_cache *cache) {
    for (size_t i = 0; i < cache->store_count; i++)
        td_release(c, cache->stores[i]);
    td_free(cache->stores);
    td_release(c, cache->pages);
}

bool cache_has_room(const kv_cache *cache, int64_t tokens) {
    return tokens <= cache->capacity * TD_PAGE_TOKENS;
}

static td_tensor *page_range(td_context *c, td_tensor *store, int64_t first, int64_t end) {
    return td_slice(c, store, TD_RANGE(first * TD_PAGE_TOKENS, end * TD_PAGE_TOKENS));
}

static void replace(td_context *c, td_tensor **place, td_tensor *x) {
    if (!context_ok(c)) return;
    td_release(c, *place);
    *place = td_retain(c, x);
}

// One store at a time, so that only one is ever held twice.
static void widen(td_context *c, kv_cache *cache, int64_t capacity) {
    td_shape shape = TD_SHAPE(cache->shape.heads, capacity * TD_PAGE_TOKENS, cache->shape.width);
    for (size_t i = 0; i < cache->store_count; i++) {
        td_scope scope = td_scope_begin(c);
        td_tensor *wider = td_transpose(c, td_empty(c, cache->dtype, shape), 0, 1);
        if (cache->used > 0)
            td_copy_into(c, page_range(c, wider, 0, cache->used),
                         page_range(c, cache->stores[i], 0, cache->used));
        replace(c, &cache->stores[i], wider);
        td_scope_end(c, scope);
    }
    replace(c, &cache->pages, td_unsqueeze(c, td_arange(c, TD_I32, 0, (double)capacity, 1), 0));
    if (context_ok(c)) cache->capacity = capacity;
}

void cache_reserve(td_context *c, kv_cache *cache, int64_t tokens, int64_t most) {
    enum { LEAST_CAPACITY = 4 };
    int64_t needed = divide_up(tokens, TD_PAGE_TOKENS);
    if (needed <= cache->used) return;
    td_scope scope = td_scope_begin(c);
    if (!cache_has_room(cache, tokens))
        widen(c, cache, smaller(larger(2 * needed, LEAST_CAPACITY), divide_up(most, TD_PAGE_TOKENS)));
    for (size_t i = 0; i < cache->store_count; i++)
        td_full_into(c, page_range(c, cache->stores[i], cache->used, needed), 0);
    if (context_ok(c)) cache->used = needed;
    td_scope_end(c, scope);
}
