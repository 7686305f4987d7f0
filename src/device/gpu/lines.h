// What the host functions of kernels along lines share.
#pragma once

#include "device/gpu/gpu.h"
#include "device/gpu/kernels/crews.h"
#include "device/walk.h"

// Crews small enough that each thread has a few elements and, where lines interleave, that reads are wide.
static inline crews crews_for(int64_t lines, int64_t length, bool interleaved) {
    int size = 1, most = GROUP_THREADS;
    for (int64_t across = 1; interleaved && across < smaller(lines, 32); across *= 2)
        most /= 2;
    while (size < most && 4 * (int64_t)size < length)
        size *= 2;
    return (crews){lines, size, interleaved};
}

static inline gpu_grid crews_grid(crews c) {
    return (gpu_grid){divide_up(c.lines, GROUP_THREADS / c.size)};
}

// Sorts each of `lines` runs of `length` of sort.cl's items by key, keeping equal ones in order. Returns
// where they then are: at `items`, or in new scratch.
enum { SORT_ITEM_BYTES = 16 };
char *gpu_sort_items(gpu *g, char *items, int64_t lines, int64_t length);
