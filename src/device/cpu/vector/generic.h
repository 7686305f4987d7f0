// The vector functions in plain C, at any width.
#pragma once

#include <math.h>

#include "device/cpu/vector/unmasked.h"

typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE dvec dvec_fma(dvec a, dvec b, dvec c) {
    return a * b + c;
}

INLINE dvec dvec_load_f32(const float *p) {
    dvec x;
    for (int i = 0; i < LANES / 2; i++)
        x[i] = p[i];
    return x;
}

INLINE vec vec_from_halves(dvec low, dvec high) {
    vec x;
    for (int i = 0; i < LANES / 2; i++)
        x[i] = (float)low[i], x[LANES / 2 + i] = (float)high[i];
    return x;
}

INLINE vec vec_max(vec a, vec b) {
    return vec_select(a > b, a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return vec_select(a < b, a, b);
}

INLINE vec vec_sqrt(vec x) {
    for (int i = 0; i < LANES; i++)
        x[i] = sqrtf(x[i]);
    return x;
}

INLINE ivec vec_nearest(vec x) {
    ivec nearest;
    for (int i = 0; i < LANES; i++)
        nearest[i] = (int32_t)lrintf(x[i]);
    return nearest;
}

INLINE float vec_sum(vec x) {
    float sum = x[0];
    for (int i = 1; i < LANES; i++)
        sum += x[i];
    return sum;
}

INLINE float vec_largest(vec x) {
    float largest = x[0];
    for (int i = 1; i < LANES; i++)
        largest = x[i] > largest ? x[i] : largest;
    return largest;
}

INLINE void vec_transpose(vec rows[LANES]) {
    for (int i = 0; i < LANES; i++)
        for (int j = 0; j < i; j++) {
            float swapped = rows[i][j];
            rows[i][j] = rows[j][i];
            rows[j][i] = swapped;
        }
}

// An f16's exponent and fraction, moved to an f32's places, are its value over 2^112.
// A denormal half is a normal float, and must not pass through a denormal one, which a kernel may flush.
INLINE vec vec_load_f16(const void *p) {
    halves narrow;
    memcpy(&narrow, p, sizeof narrow);
    uvec bits = __builtin_convertvector(narrow, uvec), magnitude = (bits & 0x7fff) << 13;
    vec x = vec_select((ivec)(magnitude >= 0x7c00u << 13), (vec)(magnitude | 0x7f800000),
                       (vec)(magnitude + (112u << 23)));
    x = vec_select((ivec)(magnitude < 0x400u << 13), __builtin_convertvector((ivec)magnitude, vec) * 0x1p-37f,
                   x);
    return (vec)((uvec)x | (bits & 0x8000) << 16);
}

// Adding 2^13 times a number's own power of two rounds it to an f16's 11 bits, and leaves them lowest.
INLINE void vec_store_f16(void *p, vec x) {
    vec magnitude = vec_min(vec_abs(x), vec_splat(0x1p16f));
    uvec power = (uvec)vec_max(magnitude, vec_splat(0x1p-14f)) & 0x7f800000;
    vec shifter = (vec)power * 0x1p13f;
    uvec bits = (uvec)(magnitude + shifter) - (uvec)shifter + ((power >> 13) - (113 << 10));
    bits = (uvec)vec_select(x == x, (vec)bits, (vec)((uvec){0} + 0x7e00)) | ((uvec)x >> 16 & 0x8000);
    halves narrow = __builtin_convertvector(bits, halves);
    memcpy(p, &narrow, sizeof narrow);
}
