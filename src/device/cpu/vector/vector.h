// The vectors that kernels are written on. C's operators work on them lane by lane, and a comparison
// gives an ivec of 0 or -1. What operators cannot say comes from one small header for each instruction set:
//
//   vec_fma(a, b, c)                a * b + c, rounded once where the instruction set can; dvec_fma too
//   vec_max(a, b), vec_min(a, b)    NaN if b is; if only a is, either may come back
//   vec_sqrt(x)
//   vec_nearest(x)                  the nearest integers, ties to even, for |x| < 2^31
//   vec_load_first(p, n)            n lanes, 0 <= n <= LANES, and zeros; touches only those
//   vec_store_first(p, x, n)
//   vec_sum(x), vec_largest(x)      across the lanes, in a fixed order
//   vec_transpose(rows)             LANES vectors, in place
//   dvec_load_f32(p)                LANES / 2 floats, as doubles
//   vec_from_halves(low, high)      two dvecs, rounded to floats
//   vec_load_f16(p), vec_store_f16(p, x)
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef TREADLE_SANITIZE // each copy of the code would get its own checks, which are slow to compile
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#if defined(ISA_GENERIC_BYTES)
#define VECTOR_BYTES ISA_GENERIC_BYTES
#define VECTOR_HEADER "device/cpu/vector/generic.h"
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
#define VECTOR_HEADER "device/cpu/vector/avx512.h"
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define VECTOR_HEADER "device/cpu/vector/avx2.h"
#else
#define VECTOR_BYTES 16
#define VECTOR_HEADER "device/cpu/vector/neon.h"
#endif

#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

#define LANES ((int64_t)VECTOR_BYTES / 4)

typedef float vec __attribute__((vector_size(VECTOR_BYTES)));
typedef double dvec __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ivec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t uvec __attribute__((vector_size(VECTOR_BYTES)));

INLINE vec vec_load(const void *p) {
    vec x;
    memcpy(&x, p, sizeof x);
    return x;
}

INLINE void vec_store(void *p, vec x) {
    memcpy(p, &x, sizeof x);
}

INLINE vec vec_splat(float x) {
    return x - (vec){0};
}

// 0, 1, 2, ...
INLINE ivec vec_lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ivec)vec_load(numbers);
}

INLINE vec vec_select(ivec mask, vec if_set, vec otherwise) {
    return (vec)((mask & (ivec)if_set) | (~mask & (ivec)otherwise));
}

INLINE vec vec_abs(vec x) {
    return (vec)((ivec)x & 0x7fffffff);
}

#include VECTOR_HEADER

// The lower or upper half of the lanes, as doubles.
INLINE dvec vec_half(vec x, int upper) {
    return dvec_load_f32((const float *)&x + upper * LANES / 2);
}

// Lane i of the result is lane i ^ `flipped` of x.
INLINE ivec vec_exchange(ivec x, int flipped) {
#if defined(__clang__)
    ivec y;
    for (int i = 0; i < LANES; i++)
        y[i] = x[i ^ flipped];
    return y;
#else
    return __builtin_shuffle(x, vec_lane_numbers() ^ flipped);
#endif
}

// For loops over a row: a whole vector while `left` elements allow one, and then the tail.
INLINE vec vec_load_up_to(const float *p, int64_t left) {
    return __builtin_expect(left >= LANES, 1) ? vec_load(p) : vec_load_first(p, left);
}

INLINE void vec_store_up_to(float *p, vec x, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        vec_store(p, x);
    else
        vec_store_first(p, x, left);
}

// Set in the first `left` lanes.
INLINE ivec vec_mask_up_to(int64_t left) {
    return vec_lane_numbers() < (int32_t)(left < LANES ? left : LANES);
}
