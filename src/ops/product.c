// Matrix products, and weights encoded for them.
#include "treadle/product.h"

#include "ops/encoded.h"
#include "ops/operands.h"
#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

typedef struct settings {
    td_precision precision;
    bool symmetric;
    bool b_is_weight;
    bool decodes; // whether an encoded b is decoded by the kernel, and so multiplied in `precision`
} settings;

static td_tensor *multiply(td_context *c, td_tensor *out, td_tensor *a, td_tensor *b, settings options);

static td_tensor *transposed(td_context *c, td_tensor *x) {
    if (!td_is_encoded(x)) return td_transpose(c, x, -2, -1);
    const layout *l = &x->layout;
    return tensor_view(c, x,
                       &(layout){l->dtype, 2, 0, {l->sizes[1], l->sizes[0]}, {l->strides[1], l->strides[0]}});
}

// A small weight's gradient sums over many tokens. Cut into runs of tokens, it lets each core work on those
// that it already holds. The count depends on the shapes alone, so that results repeat.
static td_tensor *multiply_in_runs(td_context *c, td_tensor *a, td_tensor *b, settings options) {
    enum { SHORTEST_RUN = 256, MOST_SUMS = 1 << 17 };
    int64_t rows = td_size(a, -2), depth = td_size(a, -1), columns = td_size(b, -1), runs = 1;
    bool cuts = options.b_is_weight && td_rank(a) == 2 && td_rank(b) == 2;
    while (cuts && depth % (2 * runs) == 0 && depth / (2 * runs) >= SHORTEST_RUN &&
           2 * runs * rows * columns <= MOST_SUMS)
        runs *= 2;
    options.b_is_weight = false;
    if (runs == 1) return multiply(c, FRESH, a, b, options);
    a = transposed(c, td_reshape(c, transposed(c, a), TD_SHAPE(runs, depth / runs, rows)));
    b = td_reshape(c, b, TD_SHAPE(runs, depth / runs, columns));
    return td_sum(c, multiply(c, FRESH, a, b, options), (td_reduce_options){TD_AXES(0)});
}

// a x b, lying in memory as `like` does, so that a weight's gradient needs no transposing.
static td_tensor *product_like(td_context *c, const layout *like, td_tensor *a, td_tensor *b,
                               settings options) {
    if (!context_ok(c)) return NULL;
    if (like->strides[like->rank - 1] == 1) return multiply_in_runs(c, a, b, options);
    return transposed(c, multiply_in_runs(c, transposed(c, b), transposed(c, a), options));
}

static void product_gradient(td_context *c, gradient_call *call) {
    const product_options *forward = call_options(call);
    settings options = {forward->precision},
             for_b = {forward->b_is_weight ? weight_gradient_precision(forward->precision)
                                           : forward->precision,
                      .b_is_weight = forward->b_is_weight};
    td_tensor *dy = call_gradient(call, 0);
    // A GPU rounds a factor in a pass of its own. This way that is done once, and can be fused.
    if (c->device->prefers_bf16 && forward->precision == TD_PRECISION_BF16 &&
        call_input_layout(call, 0)->dtype == TD_F32 && call_input_layout(call, 1)->dtype == TD_F32)
        dy = td_cast(c, dy, TD_BF16);
    if (call_wants(call, 1)) {
        td_tensor *a = transposed(c, call_input(c, call, 0));
        call_give(c, call, 1, product_like(c, call_input_layout(call, 1), a, dy, for_b));
    }
    if (call_wants(call, 0)) {
        td_tensor *b = transposed(c, call_input(c, call, 1));
        options.decodes = decodes_in_products(c, b, options.precision);
        if (td_is_encoded(b) && !options.decodes) b = td_decode(c, b);
        call_give(c, call, 0, product_like(c, call_input_layout(call, 0), dy, b, options));
    }
}

// Both have two or more axes, and their shapes fit.
static td_tensor *multiply(td_context *c, td_tensor *out, td_tensor *a, td_tensor *b, settings options) {
    if (!context_ok(c)) return NULL;
    td_shape shape = {0};
    shape_broadcast(&shape, a->layout.rank - 2, a->layout.sizes);
    shape_broadcast(&shape, b->layout.rank - 2, b->layout.sizes);
    shape.sizes[shape.rank++] = td_size(a, -2);
    shape.sizes[shape.rank++] = td_size(b, -1);

    td_dtype dtype = dtype_promote(a->layout.dtype, b->layout.dtype);
    td_dtype sums = product_sums(dtype);
    td_precision precision = sums == TD_F32 && (!td_is_encoded(b) || options.decodes)
                                 ? precision_on(c, options.precision)
                                 : TD_PRECISION_F32;
    if (dtype == TD_BF16 && c->device->has_bf16) precision = TD_PRECISION_BF16;
    bool takes_bf16 = precision == TD_PRECISION_BF16 && c->device->has_bf16;
    product_options kernel_options;
    kernel_options.precision = (uint8_t)precision;
    kernel_options.symmetric = options.symmetric;
    kernel_options.b_is_weight = options.b_is_weight;
    kernel_options.convolves = kernel_options.takes_largest = false;
    program_copy(&kernel_options.epilogue, sums, dtype);

    op o = {"matmul",         KERNEL_PRODUCT,      sizeof kernel_options,
            product_gradient, OUTPUTS_ANY_STRIDES, .rounds_inputs = precision == TD_PRECISION_BF16 ? 3 : 0};
    a = as_factor(c, a, takes_bf16 && td_dtype_of(a) == TD_BF16 ? TD_BF16 : sums);
    b = as_factor(c, b, takes_bf16 && td_dtype_of(b) == TD_BF16 ? TD_BF16 : sums);
    return context_ok(c)
               ? op_apply(c, &o, &kernel_options, TENSORS(a, b), out, dtype, shape.rank, shape.sizes)
               : NULL;
}

// All of a's leading axes against one matrix: as more rows, that is a single product.
static td_tensor *multiply_rows(td_context *c, td_tensor *a, td_tensor *b, settings options) {
    if (a->layout.rank == 2) return multiply(c, FRESH, a, b, options);
    td_shape shape = td_shape_of(a);
    int64_t depth = shape.sizes[shape.rank - 1], rows = 1;
    for (int axis = 0; axis < shape.rank - 1; axis++)
        rows *= shape.sizes[axis];
    shape.sizes[shape.rank - 1] = td_size(b, 1);
    return td_reshape(c, multiply(c, FRESH, td_reshape(c, a, TD_SHAPE(rows, depth)), b, options), shape);
}

// One sum is one thread's work, so a long dot product is cut into runs, whose count the length alone fixes.
enum { DOT_RUN = 8192 };

static td_tensor *dot_in_runs(td_context *c, td_tensor *a, td_tensor *b, settings options) {
    int64_t runs = td_size(a, 0) / DOT_RUN, whole = runs * DOT_RUN, rest = td_size(a, 0) - whole;
    td_tensor *rows = td_reshape(c, td_narrow(c, a, 0, 0, whole), TD_SHAPE(runs, 1, DOT_RUN));
    td_tensor *columns = td_reshape(c, td_narrow(c, b, 0, 0, whole), TD_SHAPE(runs, DOT_RUN, 1));
    td_tensor *sum = td_sum(c, multiply(c, FRESH, rows, columns, options), (td_reduce_options){0});
    return td_add(c, sum, td_matmul(c, td_narrow(c, a, 0, whole, rest), td_narrow(c, b, 0, whole, rest)));
}

// The shape of a x b, if they fit.
static bool result_shape(td_context *c, const td_tensor *a, const td_tensor *b, td_shape *shape) {
    int rank_a = a->layout.rank, rank_b = b->layout.rank;
    int64_t inner = td_size(b, rank_b > 1 ? -2 : 0);
    if (rank_a == 0 || rank_b == 0)
        return refuse(c, "matmul: %s x %s: a scalar is no matrix; use td_multiply", SHAPE_TEXT(a),
                      SHAPE_TEXT(b));
    if (td_size(a, -1) != inner)
        return refuse(c, "matmul: %s x %s: inner sizes %lld and %lld differ", SHAPE_TEXT(a), SHAPE_TEXT(b),
                      (long long)td_size(a, -1), (long long)inner);
    if ((rank_a > 2 && !shape_broadcast(shape, rank_a - 2, a->layout.sizes)) ||
        (rank_b > 2 && !shape_broadcast(shape, rank_b - 2, b->layout.sizes)))
        return refuse(c, "matmul: %s x %s: the leading axes do not broadcast", SHAPE_TEXT(a), SHAPE_TEXT(b));
    if (rank_a > 1) shape->sizes[shape->rank++] = td_size(a, -2);
    if (rank_b > 1) shape->sizes[shape->rank++] = td_size(b, -1);
    return true;
}

static td_tensor *matmul(td_context *c, td_tensor *out, td_tensor *a, td_tensor *b, settings options) {
    td_shape shape = {0};
    if (!check_tensor(c, "matmul", "a", a) || !check_tensor(c, "matmul", "b", b) ||
        !check_precision(c, "matmul", options.precision) || !result_shape(c, a, b, &shape))
        return NULL;
    bool has_vector = a->layout.rank == 1 || b->layout.rank == 1;
    if (options.symmetric && (has_vector || td_size(a, -2) != td_size(b, -1)))
        return refuse(c, "matmul: %s x %s is not square, so it cannot be symmetric", SHAPE_TEXT(a),
                      SHAPE_TEXT(b));
    td_dtype dtype = dtype_promote(a->layout.dtype, b->layout.dtype);
    if (out != FRESH && !op_check_out(c, "matmul", TENSORS(a, b), out, dtype, shape.rank, shape.sizes))
        return NULL;

    td_scope scope = td_scope_begin(c);
    td_tensor *left = a->layout.rank == 1 ? td_unsqueeze(c, a, 0) : a;
    td_tensor *right = b->layout.rank == 1 ? td_unsqueeze(c, b, 1) : b, *y;
    if (shape.rank == 0 && td_size(a, 0) >= 8 * DOT_RUN && dtype == product_sums(dtype))
        y = dot_in_runs(c, a, b, options);
    else if (context_ok(c) && right->layout.rank == 2 && !options.symmetric && (out == FRESH || has_vector))
        y = multiply_rows(c, left, right, options);
    else
        y = multiply(c, has_vector ? FRESH : out, left, right, options);
    if (has_vector) y = td_reshape(c, y, shape);
    if (has_vector && out != FRESH) y = td_copy_into(c, out, y);
    if (out == FRESH) return td_scope_return(c, scope, y);
    td_scope_end(c, scope);
    return y;
}

td_tensor *td_matmul(td_context *c, td_tensor *a, td_tensor *b) {
    return matmul(c, FRESH, a, b, (settings){0});
}

td_tensor *td_matmul_into(td_context *c, td_tensor *out, td_tensor *a, td_tensor *b) {
    return matmul(c, out, a, b, (settings){0});
}

td_tensor *td_matmul_with(td_context *c, td_tensor *a, td_tensor *b, td_matmul_options options) {
    return matmul(c, FRESH, a, b, (settings){options.precision, options.symmetric, options.b_is_weight});
}

static td_tensor *linear(td_context *c, td_tensor *x, td_tensor *weight, td_linear_options options,
                         bool decodes) {
    if (!check_weight(c, "linear", x, weight) || !check_precision(c, "linear", options.precision))
        return NULL;
    if (options.bias && (td_rank(options.bias) != 1 || td_size(options.bias, 0) != td_size(weight, 0)))
        return refuse(c, "linear: weight is %s, but bias is %s", SHAPE_TEXT(weight),
                      SHAPE_TEXT(options.bias));
    td_scope scope = td_scope_begin(c);
    if (td_is_encoded(weight)) x = as_float_rows(c, "linear", "x", td_cast(c, x, TD_F32));
    td_tensor *b = transposed(c, weight);
    td_tensor *y =
        context_ok(c)
            ? multiply_rows(c, x, b, (settings){options.precision, .b_is_weight = true, .decodes = decodes})
            : NULL;
    return td_scope_return(c, scope, options.bias ? td_add(c, y, options.bias) : y);
}

td_tensor *td_linear(td_context *c, td_tensor *x, td_tensor *weight, td_linear_options options) {
    return linear(c, x, weight, options, false);
}

td_tensor *linear_decoded(td_context *c, td_tensor *x, td_tensor *weight, td_linear_options options) {
    bool decodes = decodes_in_products(c, weight, options.precision);
    return linear(c, x, decodes ? weight : td_decode(c, weight), options, decodes);
}
