// Products and convolutions of quantised integers, which are exact. Constant weights are multiplied as bytes,
// and the zero points are then taken out of the sums. Anything else is summed in floats.
#include "onnx/adapters/convolution.h"
#include "ops/byte_product.h"
#include "ops/sliding.h"

enum { CONVOLVES = 1, SCALES = 2 }; // a variant's bits
enum { ENCODED_SLOT, TOTALS_SLOT };
enum { LONGEST_IN_F32 = (1 << 24) / (255 * 255) }; // terms that an f32 sums exactly

// Where the operands are among the inputs. With SCALES each is followed by its scale, and then its zero
// point.
typedef struct places {
    int x_zero, weight, weight_zero;
} places;

static places places_in(const onnx_call *n) {
    return n->variant & SCALES ? (places){2, 3, 5} : (places){2, 1, 3};
}

// A scale or zero point that is a vector, with so many axes after it. Any other broadcasts as it is.
static td_tensor *spread(td_context *c, td_tensor *v, int later_axes) {
    if (td_count(v) == 1) return td_reshape(c, v, (td_shape){0});
    for (int i = td_rank(v) == 1 ? 0 : later_axes; i < later_axes; i++)
        v = td_unsqueeze(c, v, -1);
    return v;
}

static td_tensor *centred(td_context *c, td_tensor *q, td_tensor *zero_point, int later_axes,
                          td_dtype dtype) {
    q = td_cast(c, q, dtype);
    return zero_point ? td_subtract(c, q, td_expand(c, spread(c, zero_point, later_axes), td_shape_of(q)))
                      : q;
}

static td_tensor *sums_in_floats(td_context *c, onnx_call *n) {
    places at = places_in(n);
    td_tensor *x = n->in[0], *weight = n->in[at.weight];
    bool convolves = n->variant & CONVOLVES;
    bool is_short = convolves && td_size(weight, 1) == 1 && td_size(weight, 0) == td_size(x, 1) &&
                    td_count(weight) <= LONGEST_IN_F32 * td_size(weight, 0); // depthwise
    td_dtype dtype = is_short ? TD_F32 : TD_F64;
    x = centred(c, x, n->in[at.x_zero], convolves ? td_rank(x) - 2 : 1, dtype);
    weight = centred(c, weight, n->in[at.weight_zero], convolves ? td_rank(weight) - 1 : 0, dtype);
    td_tensor *y =
        convolves ? td_conv(c, x, weight, conv_options_of(c, n, x, weight)) : td_matmul(c, x, weight);
    return td_cast(c, is_short ? y : td_cast(c, y, TD_I64), TD_I32);
}

// Bytes of either kind as those of `dtype`, 128 higher or lower if need be.
static td_tensor *moved_to(td_context *c, td_tensor *q, td_dtype dtype) {
    if (td_dtype_of(q) == dtype) return q;
    return td_cast(c, td_add(c, td_cast(c, q, TD_I32), td_integer(c, dtype == TD_U8 ? 128 : -128)), dtype);
}

static td_tensor *moved_zero(td_context *c, td_tensor *zero_point, const td_tensor *q, td_dtype dtype) {
    zero_point = zero_point ? spread(c, zero_point, 0) : td_zeros(c, td_dtype_of(q), (td_shape){0});
    return moved_to(c, zero_point, dtype);
}

static td_tensor *row_totals(td_context *c, td_tensor *rows) {
    return td_cast(c, td_sum(c, rows, (td_reduce_options){TD_AXES(1)}), TD_I32);
}

// i8 [outputs, inputs]
static td_tensor *weight_rows(td_context *c, const onnx_call *n) {
    td_tensor *weight = moved_to(c, n->in[places_in(n).weight], TD_I8);
    return n->variant & CONVOLVES ? flattened(c, channels_last(c, weight), 1) : td_transpose(c, weight, 0, 1);
}

static td_tensor *encode_weight(td_context *c, onnx_call *n) {
    return encode_bytes(c, weight_rows(c, n));
}

static td_tensor *total_weight(td_context *c, onnx_call *n) {
    return row_totals(c, weight_rows(c, n));
}

static bool holds_bytes(const td_tensor *q, const td_tensor *zero_point) {
    return (td_dtype_of(q) == TD_U8 || td_dtype_of(q) == TD_I8) && td_count(q) > 0 &&
           (!zero_point || td_dtype_of(zero_point) == td_dtype_of(q));
}

static bool suits_bytes(td_context *c, const onnx_call *n) {
    places at = places_in(n);
    td_tensor *x = n->in[0], *x_zero = n->in[at.x_zero];
    td_tensor *weight = n->in[at.weight], *weight_zero = n->in[at.weight_zero];
    bool convolves = n->variant & CONVOLVES;
    bool fits = convolves ? td_rank(x) == td_rank(weight) && td_size(x, 1) == td_size(weight, 1) &&
                                attribute_int(n, "group", 1) == 1
                          : td_rank(x) > 0 && td_rank(weight) == 2 && td_size(x, -1) == td_size(weight, 0);
    return fits && !c->device->memory && holds_bytes(x, x_zero) && holds_bytes(weight, weight_zero) &&
           (!x_zero || td_count(x_zero) == 1) &&
           (!weight_zero || td_count(weight_zero) == 1 ||
            (td_rank(weight_zero) == 1 && td_count(weight_zero) == td_size(weight, !convolves)));
}

// Whether the weight's zero points, as signed bytes, are known to be 0, as they usually are.
static bool is_symmetric(onnx_call *n) {
    places at = places_in(n);
    int middle = td_dtype_of(n->in[at.weight]) == TD_U8 ? 128 : 0;
    if (!n->in[at.weight_zero]) return middle == 0;
    if (!input_is_known(n, at.weight_zero)) return false;
    integers zeros = input_ints(n, at.weight_zero);
    for (int i = 0; i < zeros.count; i++)
        if (zeros.at[i] != middle) return false;
    return true;
}

// The windows of u8 x, padded with its zero point, with the result's axes first. Bytes wrap around.
static td_tensor *byte_windows(td_context *c, const onnx_call *n, td_tensor *x, td_tensor *zero_point) {
    if (!check_image(c, "conv", x)) return NULL;
    geometry g = {conv_options_of(c, n, x, n->in[places_in(n).weight]).sliding, spatial_sizes(x)};
    if (!settle_geometry(c, "conv", &g, false)) return NULL;
    bool pads = false;
    for (int axis = 0; axis < g.image.rank; axis++)
        pads |= g.sliding.before[axis] || g.sliding.after[axis];
    return pads ? td_add(c, windows_of(c, td_subtract(c, x, zero_point), &g, 0), zero_point)
                : windows_of(c, x, &g, 0);
}

// sum (x - a)(w - b) = sum x w - a sum w - b sum (x - a)
static td_tensor *sums_of(td_context *c, onnx_call *n) {
    places at = places_in(n);
    td_tensor *encoded = suits_bytes(c, n) ? prepared(n, ENCODED_SLOT, 1u << at.weight, encode_weight) : NULL;
    if (!encoded) return sums_in_floats(c, n);
    bool convolves = n->variant & CONVOLVES;
    td_tensor *x = moved_to(c, n->in[0], TD_U8), *a = moved_zero(c, n->in[at.x_zero], n->in[0], TD_U8);
    td_shape shape = td_shape_of(x);
    if (convolves && !(x = byte_windows(c, n, x, a))) return NULL;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = axis < shape.rank - 1 ? td_size(x, axis) : td_size(encoded, 0);
    x = flattened(c, x, shape.rank - 1);
    a = td_cast(c, a, TD_I32);

    td_tensor *taken = td_multiply(c, a, prepared(n, TOTALS_SLOT, 1u << at.weight, total_weight));
    if (!is_symmetric(n)) {
        td_tensor *b = moved_zero(c, n->in[at.weight_zero], n->in[at.weight], TD_I8);
        td_tensor *totals = td_subtract(c, row_totals(c, x), td_multiply(c, a, td_integer(c, td_size(x, 1))));
        taken = td_add(c, taken, td_multiply(c, td_unsqueeze(c, totals, 1), b));
    }
    td_tensor *y = td_reshape(c, td_subtract(c, byte_product(c, x, encoded), taken), shape);
    return convolves ? channels_first(c, y) : y;
}

// The result's scale and zero point follow the operands', and then a convolution's bias.
static td_tensor *requantized(td_context *c, onnx_call *n) {
    td_tensor **in = n->in, *sums = sums_of(c, n);
    int later_axes = n->variant & CONVOLVES ? td_rank(in[0]) - 2 : 0;
    if (in[8]) sums = td_add(c, sums, td_expand(c, spread(c, in[8], later_axes), td_shape_of(sums)));
    td_tensor *both =
        td_multiply(c, widened(c, spread(c, in[1], 1)), widened(c, spread(c, in[4], later_axes)));
    td_tensor *y =
        td_multiply(c, td_cast(c, sums, TD_F64), td_divide(c, both, widened(c, spread(c, in[6], 1))));
    y = td_add(c, td_round(c, y), spread(c, in[7], 1));
    return cast_like(c, y, in[7]);
}

const onnx_operator integer_product_operators[] = {
    {"MatMulInteger", sums_of, 2, 10},
    {"ConvInteger", sums_of, 2, 10, .variant = CONVOLVES},
    {"QLinearMatMul", requantized, 8, 10, .untrained = ~0u, .variant = SCALES},
    {"QLinearConv", requantized, 8, 10, .untrained = ~0u, .variant = CONVOLVES | SCALES},
    {0},
};
