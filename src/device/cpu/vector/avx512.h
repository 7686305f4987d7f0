// The vector functions on AVX-512 (F, BW, DQ and VL).
#pragma once

#include <immintrin.h>

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE dvec dvec_fma(dvec a, dvec b, dvec c) {
    return _mm512_fmadd_pd(a, b, c);
}

INLINE dvec dvec_load_f32(const float *p) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(p));
}

INLINE vec vec_from_halves(dvec low, dvec high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm512_min_ps(a, b);
}

INLINE vec vec_sqrt(vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE ivec vec_nearest(vec x) {
    return (ivec)_mm512_cvtps_epi32(x);
}

INLINE vec vec_load_first(const void *p, int64_t n) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << n) - 1), p);
}

INLINE void vec_store_first(void *p, vec x, int64_t n) {
    _mm512_mask_storeu_ps(p, (__mmask16)((1u << n) - 1), x);
}

INLINE float vec_sum(vec x) {
    return _mm512_reduce_add_ps(x);
}

INLINE float vec_largest(vec x) {
    return _mm512_reduce_max_ps(x);
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec t[LANES];
    UNROLLED for (int i = 0; i < 16; i += 2) {
        t[i] = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        t[i + 1] = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    }
    UNROLLED for (int i = 0; i < 16; i += 4) {
        rows[i] = _mm512_shuffle_ps(t[i], t[i + 2], 0x44);
        rows[i + 1] = _mm512_shuffle_ps(t[i], t[i + 2], 0xee);
        rows[i + 2] = _mm512_shuffle_ps(t[i + 1], t[i + 3], 0x44);
        rows[i + 3] = _mm512_shuffle_ps(t[i + 1], t[i + 3], 0xee);
    }
    UNROLLED for (int i = 0; i < 8; i++) {
        int low = i / 4 * 8 + i % 4;
        t[low] = _mm512_shuffle_f32x4(rows[low], rows[low + 4], 0x88);
        t[low + 4] = _mm512_shuffle_f32x4(rows[low], rows[low + 4], 0xdd);
    }
    UNROLLED for (int i = 0; i < 8; i++) {
        rows[i] = _mm512_shuffle_f32x4(t[i], t[i + 8], 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(t[i], t[i + 8], 0xdd);
    }
}

INLINE vec vec_load_f16(const void *p) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(p));
}

INLINE void vec_store_f16(void *p, vec x) {
    _mm256_storeu_si256(p, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
}
