// What sorting needs of vectors. An ivec holds signed keys of 32 bits or, if `wide`, half as many of 64.
#pragma once

#include <stdbool.h>

#include "device/cpu/vector/vector.h"

typedef int64_t wide_keys __attribute__((vector_size(VECTOR_BYTES)));

INLINE int64_t key_size(bool wide) {
    return wide ? 8 : 4;
}

INLINE int64_t key_at(bool wide, const void *keys, int64_t i) {
    return wide ? ((const int64_t *)keys)[i] : ((const int32_t *)keys)[i];
}

INLINE ivec keys_splat(bool wide, int64_t key) {
    return wide ? (ivec)((wide_keys){0} + key) : (ivec){0} + (int32_t)key;
}

INLINE ivec keys_less(bool wide, ivec a, ivec b) {
    return wide ? (ivec)((wide_keys)a < (wide_keys)b) : a < b;
}

// For each instruction set:
//   keys_min(wide, a, b), keys_max(wide, a, b)
//   keys_order(wide, a, b, bit)              the maximum in the lanes whose number has `bit`, else the least
//   keys_split(wide, x, pivots, low, high)   stores the keys below the pivots from `low` and the others from
//                                            `high`, and returns the bytes of the first. It may write a whole
//                                            vector at each.
#if !defined(ISA_GENERIC_BYTES) && defined(__AVX512F__)

INLINE ivec keys_min(bool wide, ivec a, ivec b) {
    return (ivec)(wide ? _mm512_min_epi64((__m512i)a, (__m512i)b) : _mm512_min_epi32((__m512i)a, (__m512i)b));
}

INLINE ivec keys_max(bool wide, ivec a, ivec b) {
    return (ivec)(wide ? _mm512_max_epi64((__m512i)a, (__m512i)b) : _mm512_max_epi32((__m512i)a, (__m512i)b));
}

INLINE ivec keys_order(bool wide, ivec a, ivec b, int bit) {
    __m512i least = (__m512i)keys_min(wide, a, b);
    unsigned upper = 0xffffu / ((1u << (bit >> wide)) + 1) << (bit >> wide);
    return (ivec)(wide ? _mm512_mask_max_epi64(least, (__mmask8)upper, (__m512i)a, (__m512i)b)
                       : _mm512_mask_max_epi32(least, (__mmask16)upper, (__m512i)a, (__m512i)b));
}

INLINE int64_t keys_split(bool wide, ivec keys, ivec pivots, void *low, void *high) {
    __m512i x = (__m512i)keys;
    if (wide) {
        __mmask8 below = _mm512_cmplt_epi64_mask(x, (__m512i)pivots);
        _mm512_storeu_si512(low, _mm512_maskz_compress_epi64(below, x));
        _mm512_storeu_si512(high, _mm512_maskz_compress_epi64(_knot_mask8(below), x));
        return 8 * __builtin_popcount(below);
    }
    __mmask16 below = _mm512_cmplt_epi32_mask(x, (__m512i)pivots);
    _mm512_storeu_si512(low, _mm512_maskz_compress_epi32(below, x));
    _mm512_storeu_si512(high, _mm512_maskz_compress_epi32(_knot_mask16(below), x));
    return 4 * __builtin_popcount(below);
}

#else
#if !defined(ISA_GENERIC_BYTES) && defined(__AVX2__)

INLINE ivec keys_select(ivec mask, ivec if_set, ivec otherwise) {
    return (ivec)_mm256_blendv_ps((vec)otherwise, (vec)if_set, (vec)mask);
}

INLINE ivec keys_min(bool wide, ivec a, ivec b) {
    return wide ? keys_select(keys_less(wide, a, b), a, b) : (ivec)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

INLINE ivec keys_max(bool wide, ivec a, ivec b) {
    return wide ? keys_select(keys_less(wide, a, b), b, a) : (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

// For each mask of 8 lanes, the numbers of the lanes that it has, a nibble each.
#define LANE(mask, i) ((((mask) >> (i)) & 1u) * (i) << 4 * __builtin_popcount((mask) & ((1 << (i)) - 1)))
#define CHOSEN(m) (LANE(m, 1) | LANE(m, 2) | LANE(m, 3) | LANE(m, 4) | LANE(m, 5) | LANE(m, 6) | LANE(m, 7))
#define CHOSEN_4(m) CHOSEN(m), CHOSEN((m) + 1), CHOSEN((m) + 2), CHOSEN((m) + 3)
#define CHOSEN_16(m) CHOSEN_4(m), CHOSEN_4((m) + 4), CHOSEN_4((m) + 8), CHOSEN_4((m) + 12)
#define CHOSEN_64(m) CHOSEN_16(m), CHOSEN_16((m) + 16), CHOSEN_16((m) + 32), CHOSEN_16((m) + 48)
static const uint32_t chosen_lanes[256] = {CHOSEN_64(0), CHOSEN_64(64), CHOSEN_64(128), CHOSEN_64(192)};

INLINE vec keys_chosen(ivec x, int mask) {
    uvec lanes = ((uvec){0} + chosen_lanes[mask]) >> (uvec)(vec_lane_numbers() * 4);
    return _mm256_permutevar8x32_ps((vec)x, (__m256i)lanes);
}

INLINE int64_t keys_split(bool wide, ivec x, ivec pivots, void *low, void *high) {
    int below = _mm256_movemask_ps((vec)keys_less(wide, x, pivots));
    vec_store(low, keys_chosen(x, below));
    vec_store(high, keys_chosen(x, below ^ 255));
    return 4 * __builtin_popcount((unsigned)below);
}

#else

INLINE ivec keys_select(ivec mask, ivec if_set, ivec otherwise) {
    return (mask & if_set) | (~mask & otherwise);
}

INLINE ivec keys_min(bool wide, ivec a, ivec b) {
    return keys_select(keys_less(wide, a, b), a, b);
}

INLINE ivec keys_max(bool wide, ivec a, ivec b) {
    return keys_select(keys_less(wide, a, b), b, a);
}

INLINE int64_t keys_split(bool wide, ivec x, ivec pivots, void *low, void *high) {
    ivec below = keys_less(wide, x, pivots);
    int64_t lows = 0;
    for (int i = 0; i < LANES; i++) {
        int32_t lane = x[i];
        memcpy((char *)low + 4 * lows, &lane, 4);
        memcpy((char *)high + 4 * (i - lows), &lane, 4);
        lows -= below[i];
    }
    return 4 * lows;
}

#endif

INLINE ivec keys_order(bool wide, ivec a, ivec b, int bit) {
    ivec upper = (vec_lane_numbers() & bit) != 0;
    return wide ? keys_select(keys_less(wide, a, b) ^ upper, a, b)
                : keys_select(upper, keys_max(wide, a, b), keys_min(wide, a, b));
}

#endif
