// Allocation through the replaceable allocator.
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// Large blocks ask for huge pages, which spare the kernels most page faults and TLB misses.
static void *system_allocate(void *user, size_t bytes) {
    (void)user;
    bool large = bytes >= HUGE_PAGE;
    void *memory;
    if (posix_memalign(&memory, large ? HUGE_PAGE : CACHE_LINE, bytes) != 0) return NULL;
    if (large) madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

static void system_release(void *user, void *memory) {
    (void)user;
    free(memory);
}

static td_allocator current = {system_allocate, system_release, NULL};

void td_set_allocator(const td_allocator *allocator) {
    current = allocator ? *allocator : (td_allocator){system_allocate, system_release, NULL};
}

void td_free(void *memory) {
    if (memory) current.release(current.user, memory);
}

void *allocate(failure *f, size_t bytes) {
    if (failed(f)) return NULL;
    void *memory = bytes <= PTRDIFF_MAX ? current.allocate(current.user, bytes ? bytes : 1) : NULL;
    if (!memory) fail(f, TD_ERROR_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
    return memory;
}

static size_t saturating_product(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

void *allocate_zeroed(failure *f, size_t count, size_t size) {
    void *memory = allocate(f, saturating_product(count, size));
    return memory ? memset(memory, 0, count * size) : NULL;
}

void *allocate_copy(failure *f, const void *memory, size_t bytes) {
    void *copy = allocate(f, bytes);
    return copy && bytes ? memcpy(copy, memory, bytes) : copy;
}

char *allocate_text(failure *f, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = allocate(f, size);
    va_start(arguments, format);
    if (text) vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

bool list_grow(failure *f, void *items_address, size_t *capacity, size_t needed, size_t item_size) {
    size_t grown = *capacity ? 2 * *capacity : 16;
    if (grown < needed) grown = needed;
    void *old, *items = allocate(f, saturating_product(grown, item_size));
    if (!items) return false;
    memcpy(&old, items_address, sizeof old);
    if (old) memcpy(items, old, *capacity * item_size);
    td_free(old);
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}
