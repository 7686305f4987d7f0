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

void tensor_put(td_context *c, td_tensor *x, const void *values, int64_t count) {
    size_t bytes = (size_t)(count * dtype_size(x->layout.dtype));
    bool on_host = !x->storage->memory;
    uint8_t *to = on_host                      ? memmove(tensor_address(x), values, bytes)
                  : x->layout.dtype == TD_BOOL ? allocate_copy(&c->failure, values, bytes)
                                               : NULL;
    for (size_t i = 0; to && x->layout.dtype == TD_BOOL && i < bytes; i++)
        to[i] = to[i] != 0;
    if (on_host) return;
    c->device->write(c->device, &c->failure, tensor_address(x), to ? to : values, bytes);
    td_free(to);
}

void tensor_get(td_context *c, const td_tensor *x, void *values, int64_t count) {
    size_t bytes = (size_t)(count * dtype_size(x->layout.dtype));
    if (x->storage->memory)
        c->device->read(c->device, &c->failure, values, tensor_address(x), bytes);
    else
        memmove(values, tensor_address(x), bytes);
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
    tensor_put(c, x, values, td_count(x));
    x->storage->read_only = c->capture != NULL;
    return context_ok(c) ? x : NULL;
}

static td_tensor *number(td_context *c, td_dtype dtype, const void *value) {
    td_tensor *x = tensor_new_outside(c, dtype, 0, NULL);
    if (!x) return NULL;
    memcpy(x->storage->small, value, 8); // where typing finds it on any device
    if (x->storage->memory) tensor_put(c, x, value, 1);
    x->weak = x->storage->read_only = true;
    return x;
}

td_tensor *td_scalar(td_context *c, double value) {
    return number(c, TD_F64, &value);
}

td_tensor *td_integer(td_context *c, int64_t value) {
    return number(c, TD_I64, &value);
}

// The host's own memory needs no device, unless its values are still to be computed.
bool tensor_allows_reading(td_context *c, const char *op, td_tensor *x) {
    if (!check_tensor(c, op, "x", x)) return false;
    if (c->capture) td_fail(c, TD_ERROR_STATE, "%s: values cannot be read or written under capture", op);
    const storage *s = x->storage;
    return context_ok(c) && (!(s->memory || s->capture_id || s->source) || tensor_settle(c, op, x));
}

bool tensor_allows_writing(td_context *c, const char *op, td_tensor *x) {
    if (!tensor_allows_reading(c, op, x)) return false;
    if (x->storage->read_only) return refuse(c, "%s: this %s tensor is read-only", op, SHAPE_TEXT(x));
    x->storage->version++;
    return true;
}

const char *tensor_on_host(td_context *c, const td_tensor *x) {
    device_memory *memory = x->storage->memory;
    if (!memory) return tensor_address(x);
    extent reach = layout_extent(&x->layout);
    int64_t size = dtype_size(x->layout.dtype);
    size_t bytes = (size_t)((reach.end - reach.first) * size);
    char *copy = scope_memory(c, bytes);
    if (!copy) return NULL;
    device *d = memory == c->device->memory ? c->device : gpu_open(&c->failure, memory->name, 1, false);
    if (d) d->read(d, &c->failure, copy, (char *)x->storage->buffer + reach.first * size, bytes);
    if (d && d != c->device) d->destroy(d);
    return context_ok(c) ? copy + (bytes ? x->layout.offset - reach.first : 0) * size : NULL;
}

static const void *data_to_read(td_context *c, const char *op, td_tensor *x) {
    return tensor_allows_reading(c, op, x) ? tensor_on_host(c, x) : NULL;
}

static void *data_to_write(td_context *c, const char *op, td_tensor *x) {
    if (context_ok(c) && x && x->storage->memory)
        td_fail(c, TD_ERROR_STATE, "%s: this %s tensor lies on %s, not in the host's memory; use td_write",
                op, SHAPE_TEXT(x), td_device_of(x));
    return tensor_allows_writing(c, op, x) ? tensor_address(x) : NULL;
}

// Whoever does not ask for strides would take the memory for row-major, and misread any other.
static bool check_contiguous(td_context *c, const char *op, const td_tensor *x) {
    return check_tensor(c, op, "x", x) &&
           (td_is_contiguous(x) ||
            refuse(c, "%s: x %s has strides %s, so it is not contiguous; use td_contiguous or td_strided_%s",
                   op, SHAPE_TEXT(x), shape_text(x->layout.rank, x->layout.strides).text, op));
}

void *td_data(td_context *c, td_tensor *x) {
    return check_contiguous(c, "data", x) ? data_to_write(c, "data", x) : NULL;
}

const void *td_const_data(td_context *c, td_tensor *x) {
    return check_contiguous(c, "const_data", x) ? data_to_read(c, "const_data", x) : NULL;
}

void *td_strided_data(td_context *c, td_tensor *x) {
    return data_to_write(c, "strided_data", x);
}

const void *td_strided_const_data(td_context *c, td_tensor *x) {
    return data_to_read(c, "strided_const_data", x);
}
