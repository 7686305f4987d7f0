// Names, sizes and promotion of dtypes.
#include "base/dtype.h"

const char *td_dtype_name(td_dtype dtype) {
    static const char *const names[DTYPE_COUNT] = {"f32", "f64", "f16", "bf16", "i8",  "i16", "i32",
                                                   "i64", "u8",  "u16", "u32",  "u64", "bool"};
    return dtype_is_valid(dtype) ? names[dtype] : "?";
}

size_t td_dtype_size(td_dtype dtype) {
    return dtype_is_valid(dtype) ? (size_t)dtype_size(dtype) : 0;
}

td_dtype dtype_promote(td_dtype a, td_dtype b) {
    if (a == b || b == TD_BOOL) return a;
    if (a == TD_BOOL) return b;
    if (dtype_is_float(a) != dtype_is_float(b)) return dtype_is_float(a) ? a : b;
    if (dtype_is_float(a)) return a == TD_F64 || b == TD_F64 ? TD_F64 : TD_F32;
    if (dtype_is_signed_integer(a) == dtype_is_signed_integer(b)) return a > b ? a : b;

    td_dtype with_sign = a < b ? a : b, without_sign = a < b ? b : a;
    td_dtype holds_unsigned = without_sign == TD_U64 ? TD_I64 : (td_dtype)(without_sign - TD_U8 + TD_I16);
    return with_sign > holds_unsigned ? with_sign : holds_unsigned;
}
