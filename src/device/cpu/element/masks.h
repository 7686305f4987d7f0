// Masks of each width, whose lanes have all bits set or none, to and from one bool a lane.
#pragma once

#include "device/cpu/element/loops.h"

#define VECTOR_OF(type, count) type __attribute__((vector_size(sizeof(type) * (count))))

typedef VECTOR_OF(int8_t, LANES_OF(1)) mask_8;
typedef VECTOR_OF(int16_t, LANES_OF(2)) mask_16;
typedef VECTOR_OF(int32_t, LANES_OF(4)) mask_32;
typedef VECTOR_OF(int64_t, LANES_OF(8)) mask_64;

#if defined(ISA_GENERIC_BYTES) || !defined(__x86_64__)
#define X86_BYTES 0
#else
#define X86_BYTES VECTOR_BYTES
#endif

INLINE mask_8 load_mask_8(const void *p) {
    return (mask_8)vec_load(p) != 0;
}

INLINE void store_mask_8(void *p, mask_8 m) {
    vec_store(p, (vec)(m & 1));
}

INLINE mask_16 load_mask_16(const void *p) {
#if X86_BYTES == 64
    return (mask_16)_mm512_cvtepu8_epi16(_mm256_loadu_si256(p)) != 0;
#elif X86_BYTES == 32
    return (mask_16)_mm256_cvtepu8_epi16(_mm_loadu_si128(p)) != 0;
#else
    VECTOR_OF(int8_t, LANES_OF(2)) bools;
    memcpy(&bools, p, sizeof bools);
    return __builtin_convertvector(bools, mask_16) != 0;
#endif
}

INLINE mask_32 load_mask_32(const void *p) {
#if X86_BYTES == 64
    return (mask_32)_mm512_cvtepu8_epi32(_mm_loadu_si128(p)) != 0;
#elif X86_BYTES == 32
    return (mask_32)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p)) != 0;
#else
    VECTOR_OF(int8_t, LANES_OF(4)) bools;
    memcpy(&bools, p, sizeof bools);
    return __builtin_convertvector(bools, mask_32) != 0;
#endif
}

INLINE mask_64 load_mask_64(const void *p) {
#if X86_BYTES == 64
    return (mask_64)_mm512_cvtepu8_epi64(_mm_loadl_epi64(p)) != 0;
#elif X86_BYTES == 32
    int32_t bools;
    memcpy(&bools, p, sizeof bools);
    return (mask_64)_mm256_cvtepu8_epi64(_mm_cvtsi32_si128(bools)) != 0;
#else
    VECTOR_OF(int8_t, LANES_OF(8)) bools;
    memcpy(&bools, p, sizeof bools);
    return __builtin_convertvector(bools, mask_64) != 0;
#endif
}

INLINE void store_mask_16(void *p, mask_16 m) {
    VECTOR_OF(int8_t, LANES_OF(2)) bools = __builtin_convertvector(m & 1, __typeof__(bools));
    memcpy(p, &bools, sizeof bools);
}

INLINE void store_mask_32(void *p, mask_32 m) {
#if X86_BYTES == 32
    __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128((__m256i)m), _mm256_extracti128_si256((__m256i)m, 1));
    _mm_storel_epi64(p, _mm_abs_epi8(_mm_packs_epi16(halves, halves)));
#else
    VECTOR_OF(int8_t, LANES_OF(4)) bools = __builtin_convertvector(m & 1, __typeof__(bools));
    memcpy(p, &bools, sizeof bools);
#endif
}

INLINE void store_mask_64(void *p, mask_64 m) {
#if X86_BYTES == 64
    _mm_storel_epi64(p, _mm512_cvtepi64_epi8((__m512i)(m & 1)));
#elif X86_BYTES == 32
    // The product moves bit i to byte i.
    uint32_t bools = (uint32_t)_mm256_movemask_pd((__m256d)m) * 0x204081 & 0x01010101;
    memcpy(p, &bools, sizeof bools);
#else
    VECTOR_OF(int8_t, LANES_OF(8)) bools = __builtin_convertvector(m & 1, __typeof__(bools));
    memcpy(p, &bools, sizeof bools);
#endif
}

// Whether any lane of a mask of any width is set.
INLINE bool any_set(mask_32 m) {
#if X86_BYTES == 64
    return _mm512_test_epi32_mask((__m512i)m, (__m512i)m) != 0;
#elif X86_BYTES == 32
    return _mm256_movemask_epi8((__m256i)m) != 0;
#else
    int64_t any = 0;
    for (int i = 0; i < LANES_OF(8); i++)
        any |= ((mask_64)m)[i];
    return any != 0;
#endif
}
