// Checking and converting the operands of coarse ops.
#include "ops/operands.h"

#include "treadle/element.h"
#include "treadle/view.h"

td_tensor *as_float_rows(td_context *c, const char *name, const char *argument, td_tensor *x) {
    if (!x || !check_tensor(c, name, argument, x)) return NULL;
    if (!dtype_is_float(x->layout.dtype))
        return refuse(c, "%s: %s is %s, not a float tensor", name, argument, td_dtype_name(x->layout.dtype));
    x = td_cast(c, x, TD_F32);
    return td_size(x, -1) <= 1 || td_stride(x, -1) == 1 ? x : td_copy(c, x);
}

// The way through f64 stops at i32's limits, where a direct cast would wrap around.
td_tensor *as_ids(td_context *c, const char *name, const char *argument, td_tensor *x) {
    if (!x || !check_tensor(c, name, argument, x)) return NULL;
    if (!dtype_is_integer(x->layout.dtype))
        return refuse(c, "%s: %s is %s, not an integer tensor", name, argument,
                      td_dtype_name(x->layout.dtype));
    return td_contiguous(c, x->layout.dtype == TD_I32 ? x : td_cast(c, td_cast(c, x, TD_F64), TD_I32));
}

td_tensor *as_factor(td_context *c, td_tensor *x, td_dtype dtype) {
    if (!x || x->storage->encoding != ENCODING_PLAIN) return x;
    x = td_cast(c, x, dtype);
    bool fits = td_size(x, -1) <= 1 || td_size(x, -2) <= 1 || td_stride(x, -1) == 1 || td_stride(x, -2) == 1;
    return fits ? x : td_copy(c, x);
}

bool check_rank(td_context *c, const char *name, const char *argument, const td_tensor *x, int rank,
                const char *axes) {
    if (!check_tensor(c, name, argument, x)) return false;
    return x->layout.rank == rank || refuse(c, "%s: %s is %s, not %s", name, argument, SHAPE_TEXT(x), axes);
}

bool check_weight(td_context *c, const char *name, const td_tensor *x, const td_tensor *weight) {
    if (!check_tensor(c, name, "x", x)) return false;
    if (!weight) return refuse(c, "%s: weight is NULL", name);
    return (weight->layout.rank == 2 && x->layout.rank > 0 && td_size(x, -1) == td_size(weight, 1)) ||
           refuse(c, "%s: x is %s, so weight must be [outputs, %lld], but it is %s", name, SHAPE_TEXT(x),
                  (long long)td_size(x, -1), SHAPE_TEXT(weight));
}
