// The vector functions on 64-bit Arm's NEON.
#pragma once

#include <arm_neon.h>

#include "device/cpu/vector/unmasked.h"

INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE dvec dvec_fma(dvec a, dvec b, dvec c) {
    return vfmaq_f64(c, a, b);
}

INLINE dvec dvec_load_f32(const float *p) {
    return vcvt_f64_f32(vld1_f32(p));
}

INLINE vec vec_from_halves(dvec low, dvec high) {
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
}

INLINE vec vec_max(vec a, vec b) {
    return vmaxq_f32(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return vminq_f32(a, b);
}

INLINE vec vec_sqrt(vec x) {
    return vsqrtq_f32(x);
}

INLINE ivec vec_nearest(vec x) {
    return vcvtnq_s32_f32(x);
}

INLINE float vec_sum(vec x) {
    return vaddvq_f32(x);
}

INLINE float vec_largest(vec x) {
    return vmaxvq_f32(x);
}

INLINE void vec_transpose(vec rows[LANES]) {
    float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(even.val[0], odd.val[0]);
    rows[1] = vzip2q_f32(even.val[0], odd.val[0]);
    rows[2] = vzip1q_f32(even.val[1], odd.val[1]);
    rows[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

INLINE vec vec_load_f16(const void *p) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
}

INLINE void vec_store_f16(void *p, vec x) {
    vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}
