// What a tensor is: a dtype, a shape and signed strides over counted storage. Making one from memory,
// and getting its values back.
#ifndef TREADLE_TENSOR_H
#define TREADLE_TENSOR_H

#include "treadle/device.h"

TD_API_BEGIN

// These take no context and cannot fail: NULL reads as an f32 scalar, and an axis out of range as size 0.
// Negative axes count from the end, here and everywhere.
td_dtype td_dtype_of(const td_tensor *x);
td_shape td_shape_of(const td_tensor *x);
int td_rank(const td_tensor *x);
int64_t td_size(const td_tensor *x, int axis);
int64_t td_stride(const td_tensor *x, int axis); // in elements
int64_t td_count(const td_tensor *x);            // the number of elements
bool td_is_contiguous(const td_tensor *x);       // whether the elements lie in row-major order with no gaps

// A tensor whose values are not set yet.
td_tensor *td_empty(td_context *c, td_dtype dtype, td_shape shape);

// A copy of `values`, which are `dtype` elements in row-major order. Under capture it is a constant.
td_tensor *td_from_array(td_context *c, td_dtype dtype, td_shape shape, const void *values);

// Read-only numbers to use as operands. Like Python's numbers in PyTorch, they take the other operand's
// dtype where it is of their kind: an f16 tensor times td_scalar(c, 0.5) is f16.
td_tensor *td_scalar(td_context *c, double value);
td_tensor *td_integer(td_context *c, int64_t value);

// Copy all of x's elements, in row-major order, to or from `count` values of `dtype`, converting them.
// Any view will do. Both fail under capture, and when `count` is not td_count(x). A contiguous tensor
// of the same dtype is copied without allocating.
void td_read(td_context *c, td_tensor *x, td_dtype dtype, void *values, int64_t count);
void td_write(td_context *c, td_tensor *x, td_dtype dtype, const void *values, int64_t count);

// The value of a tensor of one element. NaN on failure.
double td_item(td_context *c, td_tensor *x);

typedef struct td_wrap_options {
    const int64_t *strides; // in elements, one an axis; default: row-major
    bool read_only;
    void (*release)(void *owner); // called once, when no tensor uses the memory any more
    void *owner;
} td_wrap_options;

// A tensor over your own memory, without a copy. `data` points at element [0, 0, ...] and is aligned to
// the dtype's size. On failure `release` is not called. It lies on the CPU whatever the context's device.
td_tensor *td_wrap(td_context *c, td_dtype dtype, td_shape shape, void *data, td_wrap_options options);

// As td_wrap, over your own buffer on the context's GPU. A cl_mem belongs to td_device_queue's cl_context.
// `release` is called once the queued work has ended.
td_tensor *td_wrap_device(td_context *c, td_dtype dtype, td_shape shape, td_device_buffer buffer,
                          td_wrap_options options);

// x's elements in row-major order, valid while x lives. Both fail unless x is contiguous, which a view, or an
// element function of one, may not be: see td_contiguous. They also fail under capture and on an encoded
// tensor. td_data is for writing: it counts as a write, and fails on a read-only tensor. On a GPU td_data
// fails, and td_const_data gives a copy that lasts until the current scope ends.
void *td_data(td_context *c, td_tensor *x);
const void *td_const_data(td_context *c, td_tensor *x);

// The same for any layout: the address of element [0, 0, ...], from which td_stride leads to the others.
void *td_strided_data(td_context *c, td_tensor *x);
const void *td_strided_const_data(td_context *c, td_tensor *x);

TD_API_END
#endif
