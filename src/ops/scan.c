// Ops that map each line along an axis to one as long: the cumulative sum and the softmaxes.
#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

static int line_axis(const gradient_call *call) {
    return ((const line_options *)call_options(call))->axis;
}

static void cumsum_gradient(td_context *c, gradient_call *call) {
    td_tensor *dy = call_gradient(call, 0);
    td_axes axis = ALONG(line_axis(call), dy).axes;
    call_give(c, call, 0, td_flip(c, td_cumsum(c, td_flip(c, dy, axis), line_axis(call)), axis));
}

static void softmax_gradient(td_context *c, gradient_call *call) {
    td_tensor *y = widened(c, call_output(c, call, 0)), *dy = call_gradient(call, 0);
    td_tensor *expected = td_sum(c, td_multiply(c, dy, y), ALONG(line_axis(call), y));
    call_give(c, call, 0, td_multiply(c, y, td_subtract(c, dy, expected)));
}

static void log_softmax_gradient(td_context *c, gradient_call *call) {
    td_tensor *y = widened(c, call_output(c, call, 0)), *dy = widened(c, call_gradient(call, 0));
    td_tensor *total = td_sum(c, dy, ALONG(line_axis(call), y));
    call_give(c, call, 0, td_subtract(c, dy, td_multiply(c, td_exp(c, y), total)));
}

#define LINE_OP(name, kernel, gradient)                                                                      \
    { name, kernel, sizeof(line_options), gradient, OUTPUTS_ANY_STRIDES, .in_place = 1 }

const op cumsum_op = LINE_OP("cumsum", KERNEL_CUMSUM, cumsum_gradient);
const op softmax_op = LINE_OP("softmax", KERNEL_SOFTMAX, softmax_gradient);
const op log_softmax_op = LINE_OP("log_softmax", KERNEL_SOFTMAX, log_softmax_gradient);

static td_tensor *along(td_context *c, const op *o, td_tensor *out, td_tensor *x, int axis) {
    if (!check_line_axis(c, o->name, &axis, x)) return NULL;
    const layout *l = &x->layout;
    td_dtype dtype = o == &cumsum_op ? summed_dtype(l->dtype) : averaged_dtype(l->dtype);
    return op_apply(c, o, &(line_options){axis, .logarithm = o == &log_softmax_op}, &x, 1, out, dtype,
                    l->rank, l->sizes);
}

td_tensor *td_cumsum(td_context *c, td_tensor *x, int axis) {
    return along(c, &cumsum_op, FRESH, x, axis);
}

td_tensor *td_cumsum_into(td_context *c, td_tensor *out, td_tensor *x, int axis) {
    return along(c, &cumsum_op, out, x, axis);
}

td_tensor *td_softmax(td_context *c, td_tensor *x, int axis) {
    return along(c, &softmax_op, FRESH, x, axis);
}

td_tensor *td_softmax_into(td_context *c, td_tensor *out, td_tensor *x, int axis) {
    return along(c, &softmax_op, out, x, axis);
}

td_tensor *td_log_softmax(td_context *c, td_tensor *x, int axis) {
    return along(c, &log_softmax_op, FRESH, x, axis);
}

td_tensor *td_log_softmax_into(td_context *c, td_tensor *out, td_tensor *x, int axis) {
    return along(c, &log_softmax_op, out, x, axis);
}
