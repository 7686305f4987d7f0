// What several families of ops have in common.
#pragma once

#include "graph/op.h"

// The descriptors that td_can_run_in_place consults, beside those of the element functions.
extern const op cast_op, copy_op, cumsum_op, softmax_op, log_softmax_op, sort_op;
extern const op put_op, index_add_op, scatter_op, scatter_add_op;

// Sets bit i of `mask` for each axis i in `axes`, which names only axes among `rank`, and none twice.
bool check_axes(td_context *c, const char *name, td_axes *axes, int rank, unsigned *mask);

// As in PyTorch, an op along one axis takes a scalar as one line of one element, along axis 0 or -1.
static inline bool check_line_axis(td_context *c, const char *name, int *axis, const td_tensor *x) {
    return check_tensor(c, name, "x", x) && check_axis(c, name, axis, x->layout.rank ? x->layout.rank : 1);
}

// Sets `offset` to where x's element `index` lies in its storage.
bool check_index(td_context *c, const char *name, const td_tensor *x, const int64_t *index, size_t count,
                 int64_t *offset);

// The dtypes of a sum and of a mean.
static inline td_dtype summed_dtype(td_dtype dtype) {
    return dtype_is_float(dtype) ? dtype : TD_I64;
}

static inline td_dtype averaged_dtype(td_dtype dtype) {
    return dtype_is_float(dtype) ? dtype : TD_F32;
}

// The dtype in which a product of this dtype is summed.
static inline td_dtype product_sums(td_dtype dtype) {
    return !dtype_is_float(dtype) ? TD_I64 : dtype == TD_F64 ? TD_F64 : TD_F32;
}

// A vector as [size, 1, ...], to broadcast along axis 1 of `rank` axes.
td_tensor *per_channel(td_context *c, td_tensor *vector, int rank);

// `x` itself, or in f32 if it is a narrower float: for a formula of several ops that is to round only once.
td_tensor *widened(td_context *c, td_tensor *x);

// `x` in f64 if it has that, and otherwise in f32.
td_tensor *as_wide_float(td_context *c, td_tensor *x);

// A view with axis `from` moved to `to`. Both exist, and -1 is the last.
td_tensor *move_axis(td_context *c, td_tensor *x, int from, int to);

// term(0) + term(1) + ..., of one or more, with no more than one of them alive at a time.
typedef td_tensor *term_function(td_context *c, int64_t number, const void *user);
td_tensor *sum_of_terms(td_context *c, int64_t count, term_function *term, const void *user);

// Options that reduce one of x's axes and keep it.
#define ALONG(axis, x) ((td_reduce_options){{td_rank(x) > 0, {axis}}, true})

// A view of `x`, on the tape if x is tracked.
static inline td_tensor *tracked_view(td_context *c, const char *name, td_tensor *x, const layout *l,
                                      gradient_function *gradient, const void *options, size_t options_size) {
    td_tensor *view = tensor_view(c, x, l);
    return !x->origin || tape_record(c, name, gradient, options, options_size, &x, 1, &view, 1) ? view : NULL;
}

// An untracked view of `length` positions of an axis from `start`, all of which exist.
td_tensor *part_of(td_context *c, td_tensor *x, int axis, int64_t start, int64_t length);

// td_copy_into where putting values in is no op of the model's, and so is allowed on tracked tensors.
void copy_untracked(td_context *c, td_tensor *to, td_tensor *from);

// For a gradient: zeros like the input, with dy at the part that the op's view named. `part_at` finds that.
void give_at_part(td_context *c, gradient_call *call,
                  layout (*part_at)(const layout *whole, const void *options));

// td_gather for an op that is built on it, and is to be named when an index is out of range.
td_tensor *gather_for(td_context *c, const index_options *names_the_op, td_tensor *x, td_tensor *indices,
                      int axis);

// What an input has gathered of its gradient so far, or zeros: the start for a gradient that adds by index.
td_tensor *gradient_so_far(td_context *c, gradient_call *call, int input);

// For a call that is made of other ops, and began without a failure: if one of those has refused an argument,
// the message gets the call's name in place of theirs. Returns `result`.
td_tensor *in_name_of(td_context *c, const char *name, td_tensor *result);

// Ends the scope of an op that made temporaries, and returns its `result`: a tensor of that scope if `out` is
// FRESH, and otherwise `out`. NULL after a failure.
td_tensor *end_op(td_context *c, td_scope scope, td_tensor *out, td_tensor *result);

// The same for an op that made `result` apart from `out`, which is checked as an into-form's and gets a copy.
td_tensor *end_op_by_copy(td_context *c, const char *name, td_scope scope, td_tensor *out, td_tensor *result);
