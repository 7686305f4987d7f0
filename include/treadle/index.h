// Joining and padding tensors, and reading and writing them by index. All take any dtype and any view, and
// have gradients. Indices are of any integer dtype, and negative ones count from the end. One out of range
// is an error, found when the op runs; an op that writes by index has then changed nothing.
//
// An into-form writes to `out`, which has the result's dtype and shape, and returns it. td_put, td_index_add
// and the scatters can run in place on x, and then touch only the indexed elements; the others cannot. Any
// overlap gives what copies would give. f16 and bf16 are added in an f32 copy, and rounded once.
#ifndef TREADLE_INDEX_H
#define TREADLE_INDEX_H

#include "treadle/common.h"

TD_API_BEGIN

// Joins one or more parts along an axis, the only one on which their sizes may differ. Dtypes promote.
td_tensor *td_concatenate(td_context *c, td_tensor *const *parts, size_t count, int axis);

// Joins parts of one shape along a new axis, which is number `axis` of the result.
td_tensor *td_stack(td_context *c, td_tensor *const *parts, size_t count, int axis);

// td_concatenate(c, TD_TENSORS(a, b), 0)
#define TD_TENSORS(...) TD_LIST(td_tensor *, __VA_ARGS__)

// For the axis a b c, two more on each side give:
typedef enum td_pad_mode {
    TD_PAD_CONSTANT, // 0 0 a b c 0 0
    TD_PAD_EDGE,     // a a a b c c c
    TD_PAD_REFLECT,  // c b a b c b a
    TD_PAD_WRAP,     // b c a b c a b
} td_pad_mode;

typedef struct td_pad_options {
    int64_t before[TD_MAX_RANK], after[TD_MAX_RANK]; // by axis, from the first; not negative
    td_pad_mode mode;
    double value; // for TD_PAD_CONSTANT
} td_pad_options;

td_tensor *td_pad(td_context *c, td_tensor *x, td_pad_options options);

// Whole slices of x along an axis, whose place the axes of `indices` take: for axis 0, x[indices].
td_tensor *td_take(td_context *c, td_tensor *x, td_tensor *indices, int axis);

// A copy of x with x[indices] = source, or += source, along an axis. `source` is cast to x's dtype, and
// broadcasts to the shape that td_take would give. Repeated indices apply in order: the last put stays, and
// all add.
td_tensor *td_put(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source);
td_tensor *td_index_add(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source);

// Single elements along an axis: for axis 1, result[i, j] = x[i, indices[i, j]]. `indices` has x's rank and
// is no larger on any other axis; the result has its shape.
td_tensor *td_gather(td_context *c, td_tensor *x, td_tensor *indices, int axis);

// A copy of x with, for axis 1, x[i, indices[i, j]] = source[i, j], or += it. `indices` is as for td_gather,
// and `source` is cast to x's dtype and broadcasts to the indices' shape. Repeated indices apply in order.
td_tensor *td_scatter(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source);
td_tensor *td_scatter_add(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source);

td_tensor *td_concatenate_into(td_context *c, td_tensor *out, td_tensor *const *parts, size_t count,
                               int axis);
td_tensor *td_stack_into(td_context *c, td_tensor *out, td_tensor *const *parts, size_t count, int axis);
td_tensor *td_pad_into(td_context *c, td_tensor *out, td_tensor *x, td_pad_options options);
td_tensor *td_take_into(td_context *c, td_tensor *out, td_tensor *x, td_tensor *indices, int axis);
td_tensor *td_put_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_tensor *indices,
                       td_tensor *source);
td_tensor *td_index_add_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_tensor *indices,
                             td_tensor *source);
td_tensor *td_gather_into(td_context *c, td_tensor *out, td_tensor *x, td_tensor *indices, int axis);
td_tensor *td_scatter_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_tensor *indices,
                           td_tensor *source);
td_tensor *td_scatter_add_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_tensor *indices,
                               td_tensor *source);

TD_API_END
#endif
