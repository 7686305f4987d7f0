// The one point that all of the library's allocations go through. Free with td_free.
// Each call returns NULL, or false, with `f` set when memory runs out or `f` had failed before.
#pragma once

#include "base/failure.h"

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 }; // every allocation is aligned to the first

// Whether freed memory may be kept for reuse. The address sanitizer can see a use after release only if not.
#ifdef TREADLE_SANITIZE
enum { REUSE_MEMORY = false };
#else
enum { REUSE_MEMORY = true };
#endif

void *allocate(failure *f, size_t bytes);
void *allocate_zeroed(failure *f, size_t count, size_t size);
void *allocate_copy(failure *f, const void *memory, size_t bytes);
char *allocate_text(failure *f, const char *format, ...) __attribute__((format(printf, 2, 3)));

// A growing array. Its zero value is empty, and td_free(list.items) releases it.
#define LIST(type)                                                                                           \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }

// Makes room for `extra` more items.
#define LIST_RESERVE(f, list, extra)                                                                         \
    ((list).count + (extra) <= (list).capacity ||                                                            \
     list_grow(f, &(list).items, &(list).capacity, (list).count + (extra), sizeof *(list).items))

// Appends an item, and says whether it could.
#define LIST_PUSH(f, list, ...)                                                                              \
    (LIST_RESERVE(f, list, 1) ? ((list).items[(list).count++] = (__VA_ARGS__), true) : false)

bool list_grow(failure *f, void *items_address, size_t *capacity, size_t needed, size_t item_size);
