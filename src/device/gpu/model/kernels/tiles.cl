// The product of two tiles in a group's memory, on which matrix products and attention are built.
//
// The sums are BANDS * 16 rows by 64 columns. Each 32 threads own 16 of the columns, and hold their cells as
// the instruction mma.m16n8k8 does, so that tensor cores can stand in for the plain loop.
#include "packs.cl"
#include "tiles.h"

#ifndef BANDS
#define BANDS 2
#endif
#ifndef BITS
#define BITS 32
#endif
#ifndef INTEGERS
#define INTEGERS 0
#endif

#if INTEGERS
typedef uint64_t number;
#define multiply_add(a, b, c) ((a) * (b) + (c))
#elif BITS == 64
typedef double number;
#define multiply_add fma
#else
typedef float number;
#define multiply_add fma
#endif

enum { TILE_ROWS = BANDS * BAND_ROWS, CELLS = BANDS * 8 };

#define FOR_CELLS(cell) UNROLLED for (int cell = 0; cell < CELLS; cell++)

static inline int cell_row(int cell) {
    return cell / 8 * BAND_ROWS + cell / 2 % 2 * 8 + THREAD % 32 / 4;
}

static inline int cell_column(int cell) {
    return THREAD / 32 * 16 + cell / 4 % 2 * 8 + THREAD % 4 * 2 + cell % 2;
}

#if BITS == 32 && __CUDA_ARCH__ >= 800
#define TENSOR_CORES 1

// Eight of the depth. The instruction takes tf32, which holds any bf16.
INLINE void multiply_on_tensor_cores(float *sums, const float *a, int a_pitch, const float *b,
                                     int b_column_pitch, int b_depth_pitch) {
    int line = THREAD % 32 / 4, at = THREAD % 4;
    UNROLLED for (int cell = 0; cell < CELLS; cell += 4) {
        const float *left = a + cell_row(cell) * a_pitch + at;
        const float *right =
            b + (THREAD / 32 * 16 + cell / 4 % 2 * 8 + line) * b_column_pitch + at * b_depth_pitch;
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sums[cell]), "+f"(sums[cell + 1]), "+f"(sums[cell + 2]), "+f"(sums[cell + 3])
                     : "r"(bits_of_float(left[0])), "r"(bits_of_float(left[8 * a_pitch])),
                       "r"(bits_of_float(left[4])), "r"(bits_of_float(left[8 * a_pitch + 4])),
                       "r"(bits_of_float(right[0])), "r"(bits_of_float(right[4 * b_depth_pitch])));
    }
}
#endif

// sums += a x b, in the order of the depth, past which both hold zeros up to a multiple of 8.
// `rounded` says that they hold only values of bf16.
INLINE void multiply_tiles(number *sums, LOCAL const number *a, int a_pitch, LOCAL const number *b,
                           int b_column_pitch, int b_depth_pitch, int depth, bool rounded) {
#ifdef TENSOR_CORES
    if (rounded) {
        for (int at = 0; at < depth; at += 8)
            multiply_on_tensor_cores(sums, a + at, a_pitch, b + at * b_depth_pitch, b_column_pitch,
                                     b_depth_pitch);
        return;
    }
#endif
    for (int at = 0; at < depth; at++)
        FOR_CELLS(cell)
            sums[cell] = multiply_add(a[cell_row(cell) * a_pitch + at],
                                      b[cell_column(cell) * b_column_pitch + at * b_depth_pitch], sums[cell]);
}
