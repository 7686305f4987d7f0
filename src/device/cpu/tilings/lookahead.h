// Memory that will be needed next. A tile kernel asks for a few of its cache lines at each step, so that
// they arrive while it computes and the packers and the epilogue never wait.
#pragma once

#include "base/memory.h"
#include "device/cpu/cpu.h"

enum { LOOKAHEAD_AREAS = 8 };

typedef struct area {
    uintptr_t start;
    int64_t length, pitch, rows; // length and pitch in bytes
} area;

// Its zero value is empty.
typedef struct lookahead {
    uintptr_t next, end; // what is left of the current row
    int rate;            // lines a step
    int count;
    area areas[LOOKAHEAD_AREAS]; // taken from the last
} lookahead;

static inline void lookahead_clear(lookahead *ahead) {
    ahead->next = ahead->end = 0;
    ahead->count = 0;
}

// Adds a block of `m`, if it has rows or columns of adjacent elements. Returns its count of cache lines.
static inline int64_t lookahead_add(lookahead *ahead, matrix m, int64_t rows, int64_t columns) {
    int64_t size = dtype_size(m.dtype);
    area a = m.column_stride == 1 ? (area){(uintptr_t)m.data, columns * size, m.row_stride * size, rows}
                                  : (area){(uintptr_t)m.data, rows * size, m.column_stride * size, columns};
    if ((m.column_stride != 1 && m.row_stride != 1) || a.pitch == 0 || ahead->count == LOOKAHEAD_AREAS)
        return 0;
    if (a.pitch == a.length) a = (area){a.start, a.length * a.rows, 0, 1};
    ahead->areas[ahead->count++] = a;
    return a.rows * divide_up(a.length, CACHE_LINE);
}

static inline __attribute__((always_inline)) void lookahead_step(lookahead *ahead) {
    uintptr_t next = ahead->next;
    for (int left = ahead->rate; left > 0; left--, next += CACHE_LINE) {
        if (__builtin_expect(next >= ahead->end, 0)) {
            if (ahead->count == 0) {
                ahead->rate = 0;
                break;
            }
            area *a = &ahead->areas[ahead->count - 1];
            next = a->start;
            ahead->end = next + (uintptr_t)a->length;
            a->start += (uintptr_t)a->pitch;
            ahead->count -= --a->rows == 0;
        }
        __builtin_prefetch((const void *)next, 0, 3); // NOLINT(performance-no-int-to-ptr)
        __asm__ volatile("");                         // or GCC drops a loop that only prefetches
    }
    ahead->next = next;
}
