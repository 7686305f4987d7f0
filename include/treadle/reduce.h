// Reductions, and the other ops that run along an axis. All take any dtype and any view.
//
// An into-form writes to `out`, which has the result's dtype and shape, and returns it. The cumulative sum
// and the softmaxes can run in place; the reductions cannot. Any overlap gives what copies would give.
//
// Floats are summed in f64, in an order that the thread count does not change. A view gives the bits that its
// copy gives unless its axes are permuted or broadcast, and then agrees to an f64's rounding. For speed, sums
// and means of f16, of bf16, and of 512 or more f32s first add a few elements at a time in f32, so their
// views agree to an f32's rounding. None overflows on the way. NaN propagates.
#ifndef TREADLE_REDUCE_H
#define TREADLE_REDUCE_H

#include "treadle/common.h"

TD_API_BEGIN

typedef struct td_reduce_options {
    td_axes axes;   // such as TD_AXES(0, -1); default: all
    bool keep_dims; // leave the reduced axes in, with size 1
} td_reduce_options;

// Integers and bools give i64, which wraps. With nothing to reduce, a sum is 0 and a product 1.
td_tensor *td_sum(td_context *c, td_tensor *x, td_reduce_options options);
td_tensor *td_absolute_sum(td_context *c, td_tensor *x, td_reduce_options options);
td_tensor *td_product(td_context *c, td_tensor *x, td_reduce_options options);

// Integers and bools give f32. With nothing to reduce, the result is NaN.
td_tensor *td_mean(td_context *c, td_tensor *x, td_reduce_options options);

// The sum of squared deviations over (count - correction). NumPy's default correction is 0 and PyTorch's 1.
td_tensor *td_variance(td_context *c, td_tensor *x, double correction, td_reduce_options options);

// They refuse to reduce nothing. Ties share the gradient equally.
td_tensor *td_max(td_context *c, td_tensor *x, td_reduce_options options);
td_tensor *td_min(td_context *c, td_tensor *x, td_reduce_options options);

// Where the first such element, or the first NaN, lies: an i64 that counts through the reduced axes in
// row-major order.
td_tensor *td_argmax(td_context *c, td_tensor *x, td_reduce_options options);
td_tensor *td_argmin(td_context *c, td_tensor *x, td_reduce_options options);

// Whether any, or every, element is not zero: a bool.
td_tensor *td_any(td_context *c, td_tensor *x, td_reduce_options options);
td_tensor *td_all(td_context *c, td_tensor *x, td_reduce_options options);

// Undoes a broadcast: sums x over the axes along which `shape` broadcasts to x's shape. If there are none,
// the result may be x itself or a view of it.
td_tensor *td_sum_to(td_context *c, td_tensor *x, td_shape shape);

// Running sums along an axis, of td_sum's dtype.
td_tensor *td_cumsum(td_context *c, td_tensor *x, int axis);

// exp(x) over its sum along an axis, and the logarithm of that. Integers and bools give f32. A row that is
// all -infinity is taken as wholly masked: its softmax is 0 and its log-softmax -infinity.
td_tensor *td_softmax(td_context *c, td_tensor *x, int axis);
td_tensor *td_log_softmax(td_context *c, td_tensor *x, int axis);

td_tensor *td_sum_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_absolute_sum_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_product_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_mean_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_variance_into(td_context *c, td_tensor *out, td_tensor *x, double correction,
                            td_reduce_options options);
td_tensor *td_max_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_min_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_argmax_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_argmin_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_any_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_all_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options);
td_tensor *td_sum_to_into(td_context *c, td_tensor *out, td_tensor *x, td_shape shape);
td_tensor *td_cumsum_into(td_context *c, td_tensor *out, td_tensor *x, int axis);
td_tensor *td_softmax_into(td_context *c, td_tensor *out, td_tensor *x, int axis);
td_tensor *td_log_softmax_into(td_context *c, td_tensor *out, td_tensor *x, int axis);

TD_API_END
#endif
