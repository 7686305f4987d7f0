// A tensor's description and memory, and tensors made straight from host values.
#include <string.h>

#include "tensor/tensor.h"

td_dtype td_dtype_of(const td_tensor *x) {
    return x ? x->layout.dtype : TD_F32;
}

td_shape td_shape_of(const td_tensor *x) {
    return x ? layout_shape(&x->layout) : (td_shape){0};
}

int td_rank(const td_tensor *x) {
    return x ? x->layout.rank : 0;
}

// The axis's number from the front, or -1 if `x` has no such axis.
static int axis_of(const td_tensor *x, int axis) {
    int rank = td_rank(x);
    return axis < -rank || axis >= rank ? -1 : axis < 0 ? axis + rank : axis;
}

int64_t td_size(const td_tensor *x, int axis) {
    axis = axis_of(x, axis);
    return x && axis >= 0 ? x->layout.sizes[axis] : 0;
}

int64_t td_stride(const td_tensor *x, int axis) {
    axis = axis_of(x, axis);
    return x && axis >= 0 ? x->layout.strides[axis] : 0;
}

int64_t td_count(const td_tensor *x) {
    return x ? layout_count(&x->layout) : 1;
}

bool td_is_contiguous(const td_tensor *x) {
    return !x || layout_is_contiguous(&x->layout);
}

td_tensor *td_empty(td_context *c, td_dtype dtype, td_shape shape) {
    if (!check_shape(c, "empty", dtype, shape.rank, shape.sizes)) return NULL;
    return tensor_new(c, dtype, shape.rank, shape.sizes);
}

td_tensor *td_from_array(td_context *c, td_dtype dtype, td_shape shape, const void *values) {
    if (!check_shape(c, "from_array", dtype, shape.rank, shape.sizes)) return NULL;
    td_tensor *x = tensor_new_outside(c, dtype, shape.rank, shape.sizes);
    if (!x || x->storage->bytes == 0) return x;
    if (!values) return refuse(c, "from_array: values is NULL for shape %s", SHAPE_TEXT(x));
    uint8_t *bytes = memcpy(x->storage->buffer, values, x->storage->bytes);
    for (size_t i = 0; dtype == TD_BOOL && i < x->storage->bytes; i++)
        bytes[i] = bytes[i] != 0;
    x->storage->read_only = c->capture != NULL;
    return x;
}

static td_tensor *number(td_context *c, td_dtype dtype, const void *value) {
    td_tensor *x = tensor_new_outside(c, dtype, 0, NULL);
    if (!x) return NULL;
    memcpy(x->storage->buffer, value, 8);
    x->weak = x->storage->read_only = true;
    return x;
}

td_tensor *td_scalar(td_context *c, double value) {
    return number(c, TD_F64, &value);
}

td_tensor *td_integer(td_context *c, int64_t value) {
    return number(c, TD_I64, &value);
}

static void *address(td_context *c, const char *op, td_tensor *x) {
    if (!check_tensor(c, op, "x", x)) return NULL;
    if (c->capture) td_fail(c, TD_ERROR_STATE, "%s: values cannot be read or written under capture", op);
    if (!context_ok(c) || !tensor_settle(c, op, x)) return NULL;
    return (char *)x->storage->buffer + x->layout.offset * dtype_size(x->layout.dtype);
}

const void *td_const_data(td_context *c, td_tensor *x) {
    return address(c, "const_data", x);
}

void *td_data(td_context *c, td_tensor *x) {
    void *data = address(c, "data", x);
    if (!data) return NULL;
    if (x->storage->read_only) return refuse(c, "data: this %s tensor is read-only", SHAPE_TEXT(x));
    x->storage->version++;
    return data;
}
