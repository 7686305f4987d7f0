// The prelude of the cast loops: narrow floats, and floats to integers.
#pragma once

#include <math.h>

#include "device/cpu/element/masks.h"

// Float `x` truncated to an integer type, at whose limits it stops. NaN gives 0.
#define HIGHEST_OF(type, is_signed) ((type)(UINT64_MAX >> (64 - 8 * sizeof(type) + (is_signed))))
#define SATURATED(x, real, type, is_signed)                                                                  \
    ((x) >= (real)HIGHEST_OF(type, is_signed)         ? HIGHEST_OF(type, is_signed)                          \
     : (x) > (real)(type)~HIGHEST_OF(type, is_signed) ? (type)(x)                                            \
     : (x) == (x)                                     ? (type)~HIGHEST_OF(type, is_signed)                   \
                                                      : (type)0)

// The f32 toward zero, made odd if anything was lost. Rounding that to fewer bits is as rounding x itself.
INLINE float rounded_to_odd(double x) {
    float nearest = (float)x;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    bits = (bits - (fabs((double)nearest) > fabs(x))) | ((double)nearest != x);
    memcpy(&nearest, &bits, sizeof bits);
    return nearest;
}

// These convert one vector of f32.

// With every bit flipped, the least integer is the greatest.
INLINE void i32_from_f32(void *to, const void *from) {
    vec x = vec_load(from), least = vec_splat(-0x1p31f);
    ivec is_high = x >= 0x1p31f;
    x = vec_select(x == x, vec_max(vec_select(is_high, least, x), least), (vec){0});
    vec_store(to, (vec)(__builtin_convertvector(x, ivec) ^ is_high));
}

INLINE void f32_from_f16(void *to, const void *from) {
    vec_store(to, vec_load_f16(from));
}

INLINE void f16_from_f32(void *to, const void *from) {
    vec_store_f16(to, vec_load(from));
}

INLINE void f32_from_bf16(void *to, const void *from) {
#if X86_BYTES == 64
    uvec bits = (uvec)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
#elif X86_BYTES == 32
    uvec bits = (uvec)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
#else
    VECTOR_OF(uint16_t, LANES) narrow;
    memcpy(&narrow, from, sizeof narrow);
    uvec bits = __builtin_convertvector(narrow, uvec);
#endif
    vec_store(to, (vec)(bits << 16));
}

// Just under a half is added, or a half if the kept part is odd. A NaN is made quiet instead, so it stays
// one.
INLINE void bf16_from_f32(void *to, const void *from) {
    vec x = vec_load(from);
    uvec bits = (uvec)x;
#if X86_BYTES == 64
    __m512i sum = (__m512i)(bits + 0x7fff), upper_halves = (__m512i)(vec_lane_numbers() * 0x40004 + 0x30001);
    sum = _mm512_mask_add_epi32(sum, _mm512_test_epi32_mask((__m512i)x, _mm512_set1_epi32(0x10000)), sum,
                                _mm512_set1_epi32(1));
    sum = _mm512_mask_or_epi32(sum, _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), (__m512i)x,
                               _mm512_set1_epi32(0x400000));
    _mm256_storeu_si256(to, _mm512_castsi512_si256(_mm512_permutexvar_epi16(upper_halves, sum)));
#else
    bits = (uvec)vec_select(x == x, (vec)(bits + 0x7fff + (bits >> 16 & 1)), (vec)(bits | 0x400000)) >> 16;
    VECTOR_OF(uint16_t, LANES) narrow = __builtin_convertvector(bits, __typeof__(narrow));
    memcpy(to, &narrow, sizeof narrow);
#endif
}

// The same in registers, for a dtype that is a constant.

INLINE vec load_narrow(td_dtype dtype, const void *from) {
    vec x;
    dtype == TD_F16 ? f32_from_f16(&x, from) : f32_from_bf16(&x, from);
    return x;
}

INLINE void store_narrow(td_dtype dtype, void *to, vec x) {
    dtype == TD_F16 ? f16_from_f32(to, &x) : bf16_from_f32(to, &x);
}

// And these `count` elements, a multiple of LANES.

INLINE void widen_f16(float *to, const uint16_t *from, int count) {
    for (int i = 0; i < count; i += LANES)
        f32_from_f16(to + i, from + i);
}

INLINE void widen_bf16(float *to, const uint16_t *from, int count) {
    for (int i = 0; i < count; i += LANES)
        f32_from_bf16(to + i, from + i);
}

INLINE void narrow_f16(uint16_t *to, const float *from, int count) {
    for (int i = 0; i < count; i += LANES)
        f16_from_f32(to + i, from + i);
}

INLINE void narrow_bf16(uint16_t *to, const float *from, int count) {
    for (int i = 0; i < count; i += LANES)
        bf16_from_f32(to + i, from + i);
}
