// The checks that ops begin with.
#include "tensor/tensor.h"

bool check_tensor_slowly(td_context *c, const char *op, const char *name, const td_tensor *x) {
    if (!x)
        refuse(c, "%s: %s is NULL", op, name);
    else if (x->storage->encoding != ENCODING_PLAIN)
        refuse(c, "%s: %s %s is encoded; td_decode it first", op, name, SHAPE_TEXT(x));
    return context_ok(c);
}

bool check_shape(td_context *c, const char *op, td_dtype dtype, int rank, const int64_t *sizes) {
    if (!context_ok(c)) return false;
    if (!dtype_is_valid(dtype)) return refuse(c, "%s: %d is not a dtype", op, (int)dtype);
    if (rank < 0 || rank > TD_MAX_RANK)
        return refuse(c, "%s: %d axes; a tensor has 0 to %d", op, rank, TD_MAX_RANK);
    int64_t bytes = dtype_size(dtype);
    for (int axis = 0; axis < rank; axis++) {
        if (sizes[axis] < 0)
            return refuse(c, "%s: shape %s has a negative size", op, shape_text(rank, sizes).text);
        if (sizes[axis] > 0 &&
            (__builtin_mul_overflow(bytes, sizes[axis], &bytes) || bytes > MAX_TENSOR_BYTES))
            return refuse(c, "%s: shape %s is too large", op, shape_text(rank, sizes).text);
    }
    return true;
}

bool check_count(td_context *c, const char *op, const char *name, size_t count) {
    return count <= (size_t)MAX_TENSOR_BYTES ||
           refuse(c, "%s: %s is %zu, more than any array holds", op, name, count);
}

bool check_axis(td_context *c, const char *op, int *axis, int rank) {
    if (*axis < -rank || *axis >= rank) return refuse(c, "%s: no axis %d among %d", op, *axis, rank);
    if (*axis < 0) *axis += rank;
    return true;
}

bool check_precision(td_context *c, const char *op, td_precision precision) {
    return (unsigned)precision <= TD_PRECISION_BF16 ||
           refuse(c, "%s: %d is not a precision", op, (int)precision);
}
