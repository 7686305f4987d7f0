// Tensors over memory that is someone else's, on the host or on a GPU.
#include "tensor/buffer.h"

// A tensor over someone else's memory, as yet without its buffer or owner. `start` is only for its alignment.
// The storage begins at the lowest address that the strides reach, so no offset is negative.
static td_tensor *wrapping(td_context *c, const char *op, td_dtype dtype, td_shape shape, uintptr_t start,
                           td_wrap_options options) {
    if (!check_shape(c, op, dtype, shape.rank, shape.sizes)) return NULL;
    layout l = layout_dense(dtype, shape.rank, shape.sizes);
    int64_t size = dtype_size(dtype);
    if (start % (uintptr_t)size != 0)
        return refuse(c, "%s: %#zx is not aligned for %s", op, (size_t)start, td_dtype_name(dtype));
    for (int axis = 0; options.strides && axis < l.rank; axis++) {
        if (l.sizes[axis] <= 1) continue;
        int64_t limit = MAX_TENSOR_BYTES / size / l.sizes[axis];
        l.strides[axis] = options.strides[axis];
        if (l.strides[axis] > limit || l.strides[axis] < -limit)
            return refuse(c, "%s: strides %s are too large", op, shape_text(l.rank, options.strides).text);
    }
    extent reach = layout_extent(&l);
    l.offset = -reach.first;

    td_tensor *x = tensor_without_buffer(c, (size_t)((reach.end - reach.first) * size));
    if (!x) return NULL;
    x->layout = l;
    x->storage->wrapped = true;
    x->storage->read_only = options.read_only;
    return x;
}

td_tensor *td_wrap(td_context *c, td_dtype dtype, td_shape shape, void *data, td_wrap_options options) {
    td_tensor *x = wrapping(c, "wrap", dtype, shape, (uintptr_t)data, options);
    if (!x) return NULL;
    if (!data && td_count(x) > 0) return refuse(c, "wrap: data is NULL");
    storage *s = x->storage;
    s->memory = NULL;
    s->buffer = data ? (char *)data - x->layout.offset * dtype_size(dtype) : s->small;
    s->release = options.release, s->owner = options.owner;
    return x;
}

td_tensor *td_wrap_device(td_context *c, td_dtype dtype, td_shape shape, td_device_buffer buffer,
                          td_wrap_options options) {
    td_tensor *x =
        wrapping(c, "wrap_device", dtype, shape, (uintptr_t)buffer.handle + buffer.offset, options);
    if (!x) return NULL;
    storage *s = x->storage;
    if (!s->memory) return refuse(c, "wrap_device: the context's device is the CPU; use td_wrap");
    if (td_count(x) == 0) {
        s->wrapped = false;
        if (!tensor_with_buffer(c, x)) return NULL;
    } else {
        if (!buffer.handle) return refuse(c, "wrap_device: the handle is NULL");
        failure why = {0};
        int64_t first = -x->layout.offset * dtype_size(dtype);
        s->buffer = s->memory->bind(s->memory, &why, buffer, first, first + (int64_t)s->bytes);
        s->bound = s->buffer != NULL;
        if (!s->bound) td_fail(c, why.status, "wrap_device: %s", why.message);
        if (!s->bound) return NULL;
    }
    s->release = options.release, s->owner = options.owner;
    return x;
}
