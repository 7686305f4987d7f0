// Reductions over any set of axes.
#include "treadle/reduce.h"

#include <math.h>

#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/view.h"

// Which elements of x go into each element of the result.
typedef struct grouping {
    unsigned axes;
    int64_t count;  // in each group
    td_shape shape; // of the result
} grouping;

static grouping group_by(const layout *x, unsigned axes, bool keep_dims) {
    grouping g = {axes, 1};
    for (int axis = 0; axis < x->rank; axis++) {
        bool reduced = axes >> axis & 1;
        if (reduced) g.count *= x->sizes[axis];
        if (!reduced || keep_dims) g.shape.sizes[g.shape.rank++] = reduced ? 1 : x->sizes[axis];
    }
    return g;
}

static bool check_grouping(td_context *c, const char *name, const td_tensor *x, td_reduce_options *options,
                           grouping *g) {
    unsigned axes;
    if (!check_tensor(c, name, "x", x) ||
        !check_axes(c, name, &options->axes, x->layout.rank ? x->layout.rank : 1, &axes))
        return false;
    *g = group_by(&x->layout, axes ? axes : ~0u, options->keep_dims);
    return true;
}

// The pieces that gradients are written with. In `kept` form a tensor of the result's shape broadcasts
// against x.

static td_tensor *kept(td_context *c, const gradient_call *call, td_tensor *y) {
    const reduce_options *options = call_options(call);
    return td_reshape(c, y, group_by(call_input_layout(call, 0), options->axes, true).shape);
}

static td_tensor *kept_gradient(td_context *c, const gradient_call *call) {
    const reduce_options *options = call_options(call);
    td_tensor *dy = kept(c, call, call_gradient(call, 0));
    return options->divisor == 1 ? dy : td_divide(c, widened(c, dy), td_scalar(c, options->divisor));
}

static td_reduce_options same_axes(const gradient_call *call) {
    td_reduce_options same = {.keep_dims = true};
    for (int axis = 0; axis < call_input_layout(call, 0)->rank; axis++)
        if (((const reduce_options *)call_options(call))->axes >> axis & 1)
            same.axes.list[same.axes.count++] = axis;
    return same;
}

static void sum_gradient(td_context *c, gradient_call *call) {
    call_give(c, call, 0, td_expand(c, kept_gradient(c, call), layout_shape(call_input_layout(call, 0))));
}

static void absolute_sum_gradient(td_context *c, gradient_call *call) {
    call_give(c, call, 0, td_multiply(c, kept_gradient(c, call), td_sign(c, call_input(c, call, 0))));
}

// Deviations from the mean sum to 0, so nothing flows back through the mean itself.
static void variance_gradient(td_context *c, gradient_call *call) {
    td_tensor *x = widened(c, call_input(c, call, 0));
    td_tensor *mean = td_cast(c, kept(c, call, call_input(c, call, 1)), td_dtype_of(x));
    td_tensor *factor = td_multiply(c, kept_gradient(c, call), td_scalar(c, 2));
    call_give(c, call, 0, td_multiply(c, td_subtract(c, x, mean), factor));
}

// The product of the other elements: that of the nonzero ones without this one, or 0 if another is zero.
static void product_gradient(td_context *c, gradient_call *call) {
    td_tensor *x = td_cast(c, call_input(c, call, 0), TD_F64), *zero = td_scalar(c, 0);
    td_tensor *is_zero = td_equal(c, x, zero), *nonzero = td_where(c, is_zero, td_scalar(c, 1), x);
    td_tensor *others = td_divide(c, td_product(c, nonzero, same_axes(call)), nonzero);
    others = td_where(c, td_greater(c, td_sum(c, is_zero, same_axes(call)), is_zero), zero, others);
    call_give(c, call, 0, td_multiply(c, others, kept_gradient(c, call)));
}

static void extreme_gradient(td_context *c, gradient_call *call) {
    td_tensor *x = call_input(c, call, 0), *y = kept(c, call, call_output(c, call, 0));
    td_tensor *chosen = td_logical_or(c, td_equal(c, x, y), td_isnan(c, x));
    td_tensor *each = td_divide(c, widened(c, kept_gradient(c, call)), td_sum(c, chosen, same_axes(call)));
    call_give(c, call, 0, td_where(c, chosen, each, td_scalar(c, 0)));
}

typedef enum result_rule { GIVES_SUM, GIVES_MEAN, GIVES_ELEMENT, GIVES_POSITION, GIVES_TRUTH } result_rule;

typedef struct reducer {
    const char *name;
    reduction reduction;
    result_rule gives;
    gradient_function *gradient;
} reducer;

static td_dtype result_dtype(result_rule rule, td_dtype x) {
    switch (rule) {
    case GIVES_SUM: return summed_dtype(x);
    case GIVES_MEAN: return averaged_dtype(x);
    case GIVES_ELEMENT: return x;
    case GIVES_POSITION: return TD_I64;
    default: return TD_BOOL;
    }
}

static td_tensor *apply(td_context *c, const reducer *r, td_tensor *out, td_tensor *x, td_tensor *centres,
                        const grouping *g, td_dtype dtype, double divisor) {
    op o = {r->name, KERNEL_REDUCE, sizeof(reduce_options), r->gradient, OUTPUTS_ANY_STRIDES};
    reduce_options options = {(int32_t)r->reduction, g->axes, divisor};
    return op_apply(c, &o, &options, TENSORS(x, centres), out, dtype, g->shape.rank, g->shape.sizes);
}

static td_tensor *reduce(td_context *c, const reducer *r, td_tensor *out, td_tensor *x,
                         td_reduce_options *options) {
    grouping g;
    if (!check_grouping(c, r->name, x, options, &g)) return NULL;
    if (g.count == 0 && (r->gives == GIVES_ELEMENT || r->gives == GIVES_POSITION))
        return refuse(c, "%s: %s has no elements along the reduced axes", r->name, SHAPE_TEXT(x));
    return apply(c, r, out, x, NULL, &g, result_dtype(r->gives, x->layout.dtype),
                 r->gives == GIVES_MEAN ? (double)g.count : 1);
}

// Defines td_NAME and td_NAME_into.
#define REDUCTION(name, ...)                                                                                 \
    static const reducer name##_reducer = {#name, __VA_ARGS__};                                              \
    td_tensor *td_##name(td_context *c, td_tensor *x, td_reduce_options options) {                           \
        return reduce(c, &name##_reducer, FRESH, x, &options);                                               \
    }                                                                                                        \
    td_tensor *td_##name##_into(td_context *c, td_tensor *out, td_tensor *x, td_reduce_options options) {    \
        return reduce(c, &name##_reducer, out, x, &options);                                                 \
    }

REDUCTION(sum, REDUCE_SUM, GIVES_SUM, sum_gradient)
REDUCTION(absolute_sum, REDUCE_ABSOLUTE_SUM, GIVES_SUM, absolute_sum_gradient)
REDUCTION(product, REDUCE_PRODUCT, GIVES_SUM, product_gradient)
REDUCTION(mean, REDUCE_SUM, GIVES_MEAN, sum_gradient)
REDUCTION(max, REDUCE_MAX, GIVES_ELEMENT, extreme_gradient)
REDUCTION(min, REDUCE_MIN, GIVES_ELEMENT, extreme_gradient)
REDUCTION(argmax, REDUCE_ARGMAX, GIVES_POSITION, NULL)
REDUCTION(argmin, REDUCE_ARGMIN, GIVES_POSITION, NULL)
REDUCTION(any, REDUCE_MAX, GIVES_TRUTH, NULL)
REDUCTION(all, REDUCE_MIN, GIVES_TRUTH, NULL)

// Two passes, since a sum of squares loses the spread of values that lie far from zero.
td_tensor *td_variance_into(td_context *c, td_tensor *out, td_tensor *x, double correction,
                            td_reduce_options options) {
    static const reducer centre = {"variance", REDUCE_SUM},
                         spread = {"variance", REDUCE_DEVIATIONS, .gradient = variance_gradient};
    grouping g;
    if (!check_grouping(c, "variance", x, &options, &g)) return NULL;
    if (!isfinite(correction)) return refuse(c, "variance: the correction is not finite");
    td_scope scope = td_scope_begin(c);
    td_tensor *mean = apply(c, &centre, FRESH, x, NULL, &g, TD_F64, (double)g.count);
    td_tensor *y = mean ? apply(c, &spread, out, x, mean, &g, averaged_dtype(x->layout.dtype),
                                fmax((double)g.count - correction, 0))
                        : NULL;
    return end_op(c, scope, out, y);
}

td_tensor *td_variance(td_context *c, td_tensor *x, double correction, td_reduce_options options) {
    return td_variance_into(c, FRESH, x, correction, options);
}

td_tensor *td_sum_to_into(td_context *c, td_tensor *out, td_tensor *x, td_shape shape) {
    if (!check_tensor(c, "sum_to", "x", x) ||
        !check_shape(c, "sum_to", x->layout.dtype, shape.rank, shape.sizes))
        return NULL;
    const layout *l = &x->layout;
    int added = l->rank - shape.rank;
    bool fits = added >= 0;
    unsigned axes = 0;
    for (int axis = 0; fits && axis < l->rank; axis++) {
        int64_t size = axis < added ? 1 : shape.sizes[axis - added];
        fits = size == 1 || size == l->sizes[axis];
        if (size == 1) axes |= 1u << axis;
    }
    if (!fits)
        return refuse(c, "sum_to: %s does not broadcast to %s", shape_text(shape.rank, shape.sizes).text,
                      SHAPE_TEXT(x));

    static const reducer sum_to = {"sum_to", REDUCE_SUM, GIVES_SUM, sum_gradient};
    grouping g = group_by(l, axes, true);
    if (g.count == 1 && out == FRESH && l->dtype == summed_dtype(l->dtype)) return td_reshape(c, x, shape);
    g.shape = shape;
    return apply(c, &sum_to, out, x, NULL, &g, summed_dtype(l->dtype), 1);
}

td_tensor *td_sum_to(td_context *c, td_tensor *x, td_shape shape) {
    return td_sum_to_into(c, FRESH, x, shape);
}
