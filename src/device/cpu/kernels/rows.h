// What the transformer's kernels share for working along rows of floats.
#pragma once

#include "device/cpu/cpu.h"
#include "device/cpu/vector/vector.h"

#define LOG2_E 1.44269504088896341f

typedef uint16_t narrow_vec __attribute__((vector_size(VECTOR_BYTES / 2)));

// 2^x for x < 127, within 2e-7 of the result. It is 0 from -127 down, 1 at 0, and NaN for NaN.
INLINE vec softmax_exp2(vec x) {
    const float shifter = 0x1.8p23f + 127; // adding it leaves the biased exponent in the lowest bits
    x = vec_max(vec_splat(-127), x);
    vec shifted = x + shifter, f = x - (shifted - shifter);
    vec p = vec_fma(f, vec_splat(1.32647273e-3f), vec_splat(9.67151299e-3f));
    p = vec_fma(f, p, vec_splat(5.55073358e-2f));
    p = vec_fma(f, p, vec_splat(2.40222424e-1f));
    p = vec_fma(f, p, vec_splat(6.93147004e-1f));
    return vec_fma(f, p, vec_splat(1)) * (vec)((uvec)shifted << 23);
}

// Up to LANES values, of which `left` exist, from element `at` of an f32, f16 or bf16 row. The rest are
// zeros.
INLINE vec row_load(const void *row, td_dtype dtype, int64_t at, int64_t left) {
    if (dtype == TD_F32) return vec_load_up_to((const float *)row + at, left);
    narrow_vec narrow = {0};
    memcpy(&narrow, (const uint16_t *)row + at, left >= LANES ? sizeof narrow : (size_t)left * 2);
    return dtype == TD_F16 ? vec_load_f16(&narrow) : (vec)(__builtin_convertvector(narrow, uvec) << 16);
}

// Stores up to LANES values, of which `left` are wanted, at element `at` of such a row.
INLINE void row_store(void *row, td_dtype dtype, int64_t at, vec x, int64_t left) {
    if (dtype == TD_F32) {
        vec_store_up_to((float *)row + at, x, left);
        return;
    }
    uvec rounded = (uvec)x + 0x7fff + ((uvec)x >> 16 & 1);
    narrow_vec narrow = __builtin_convertvector(
        (uvec)vec_select(x == x, (vec)rounded, (vec)((uvec)x | 0x400000)) >> 16, narrow_vec);
    if (dtype == TD_F16) vec_store_f16(&narrow, x);
    if (left >= LANES)
        memcpy((uint16_t *)row + at, &narrow, sizeof narrow);
    else
        memcpy((uint16_t *)row + at, &narrow, (size_t)left * 2);
}

// An operand of two axes as a matrix; one that is absent has no data.
static inline matrix operand_matrix(const operand *o) {
    const layout *l = o->layout;
    return l ? (matrix){operand_data(o), l->strides[0], l->strides[1], l->dtype} : (matrix){0};
}

// Head `head` of an operand [tokens, heads, width].
static inline matrix head_matrix(const operand *o, int64_t head) {
    const layout *l = o->layout;
    return (matrix){(char *)operand_data(o) + head * l->strides[1] * dtype_size(l->dtype), l->strides[0], 1,
                    l->dtype};
}

static inline void *matrix_row(matrix m, int64_t row) {
    return m.data ? matrix_at(m, row, 0).data : NULL;
}

INLINE float row_dot(const float *a, const float *b, int64_t width) {
    vec sum = {0};
    for (int64_t i = 0; i < width; i += LANES)
        sum = vec_fma(vec_load_up_to(a + i, width - i), vec_load_up_to(b + i, width - i), sum);
    return vec_sum(sum);
}
