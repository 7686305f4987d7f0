// The kinds of dtype, and how they promote.
#pragma once

#include "treadle/common.h"

enum { DTYPE_COUNT = TD_BOOL + 1 };

static inline bool dtype_is_valid(td_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT;
}

static inline bool dtype_is_float(td_dtype dtype) {
    return dtype <= TD_BF16;
}

static inline bool dtype_is_signed_integer(td_dtype dtype) {
    return dtype >= TD_I8 && dtype <= TD_I64;
}

static inline bool dtype_is_integer(td_dtype dtype) {
    return dtype >= TD_I8 && dtype <= TD_U64;
}

// td_dtype_size for a valid dtype, inline and signed for address arithmetic.
static inline int64_t dtype_size(td_dtype dtype) {
    static const uint8_t sizes[DTYPE_COUNT] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8, 1};
    return sizes[dtype];
}

// PyTorch's promote_types. Where PyTorch has no answer, for unsigned types wider than 8 bits, it is the
// smallest integer that holds both, or i64 if none does.
td_dtype dtype_promote(td_dtype a, td_dtype b);
