// Convolutions, as products of an image's windows with its filters.
#include "ops/convolution.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "ops/operands.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/product.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

static grouped group_sizes(const layout *windows, int64_t groups, int64_t outputs) {
    int axes = windows->rank / 2 - 1;
    grouped g = {groups, 1, 1, windows->sizes[windows->rank - 1] / groups, outputs, {2 + axes}};
    for (int axis = 0; axis <= axes; axis++)
        g.rows *= g.result.sizes[axis] = windows->sizes[axis];
    for (int axis = 1 + axes; axis <= 2 * axes; axis++)
        g.taps *= windows->sizes[axis];
    g.result.sizes[1 + axes] = groups * outputs;
    return g;
}

td_tensor *split_groups(td_context *c, td_tensor *x, const grouped *g, int64_t taps, int64_t width) {
    x = td_permute(c, td_reshape(c, x, TD_SHAPE(g->rows, taps, g->groups, width)), TD_AXES(2, 0, 1, 3));
    return td_reshape(c, x, TD_SHAPE(g->groups, g->rows, taps * width));
}

td_tensor *join_groups(td_context *c, td_tensor *x, const grouped *g, int64_t taps, int64_t width,
                       td_shape shape) {
    x = td_reshape(c, x, TD_SHAPE(g->groups, g->rows, taps, width));
    return td_reshape(c, td_permute(c, x, TD_AXES(1, 2, 0, 3)), shape);
}

// Encoded filters as the matrix [outputs, depth] that td_encode made, or as its transpose.
static td_tensor *encoded_matrix(td_context *c, td_tensor *filters, int64_t outputs, int64_t depth,
                                 bool transposed) {
    layout l = layout_dense(TD_F32, 2, (int64_t[]){outputs, depth});
    if (transposed) l = (layout){TD_F32, 2, 0, {depth, outputs}, {1, l.strides[0]}};
    return tensor_view(c, filters, &l);
}

// Filters [outputs, taps * inputs], encoded or not, as a product's right factor. Depthwise ones are read
// across.
static td_tensor *right_factor(td_context *c, td_tensor *filters, const grouped *g) {
    int64_t depth = g->taps * g->inputs;
    if (td_is_encoded(filters)) return encoded_matrix(c, filters, g->outputs, depth, true);
    if (is_depthwise(g)) filters = td_transpose(c, td_contiguous(c, td_transpose(c, filters, 0, 1)), 0, 1);
    return td_transpose(c, td_reshape(c, filters, TD_SHAPE(g->groups, g->outputs, depth)), 1, 2);
}

static td_tensor *multiply_copied(td_context *c, td_tensor *windows, td_tensor *filters, const grouped *g) {
    td_tensor *a = split_groups(c, windows, g, g->taps, g->inputs);
    td_tensor *y = td_is_encoded(filters) ? td_linear(c, a, filters, (td_linear_options){0})
                                          : td_matmul(c, a, right_factor(c, filters, g));
    return channels_first(c, join_groups(c, y, g, 1, g->outputs, g->result));
}

// Element number `tap` of each of the windows: [batch, windows..., channels].
static td_tensor *tap_of(td_context *c, td_tensor *windows, const geometry *g, int64_t tap) {
    int axes = g->windows.rank;
    td_selector at[TD_MAX_RANK];
    for (int axis = 0; axis <= axes; axis++)
        at[axis] = TD_ALL;
    for (int axis = axes - 1; axis >= 0; tap /= g->sliding.size[axis--])
        at[1 + axes + axis] = TD_AT(tap % g->sliding.size[axis]);
    return td_slice_by(c, windows, at, 1 + 2 * (size_t)axes);
}

typedef struct depthwise {
    td_tensor *windows, *by_tap; // the latter is [taps, channels]
    const geometry *geometry;
} depthwise;

static td_tensor *weighted_tap(td_context *c, int64_t tap, const void *user) {
    const depthwise *d = user;
    td_tensor *elements = tap_of(c, d->windows, d->geometry, tap);
    return td_multiply(c, elements, td_slice(c, d->by_tap, TD_AT(tap)));
}

// With no kernel for it, each tap is a multiply and an add across the channels, which a plan fuses.
static td_tensor *sum_depthwise(td_context *c, td_tensor *windows, td_tensor *filters, const geometry *g) {
    depthwise d = {windows, td_contiguous(c, td_transpose(c, filters, 0, 1)), g};
    return channels_first(c, sum_of_terms(c, g->taps, weighted_tap, &d));
}

bool check_convolution(td_context *c, const char *name, const td_tensor *x, const td_tensor *weight,
                       td_conv_options *o, bool transposed) {
    if (!check_image(c, name, x) || ((transposed || !weight) && !check_tensor(c, name, "weight", weight)))
        return false;
    if (o->groups == 0) o->groups = 1;
    int64_t groups = o->groups, channels = td_size(x, 1);
    bool fits = td_rank(weight) == td_rank(x) && groups > 0 && groups <= INT32_MAX &&
                channels % groups == 0 &&
                (transposed ? td_size(weight, 0) == channels && td_size(weight, 1) <= INT32_MAX
                            : td_size(weight, 1) == channels / groups && td_size(weight, 0) % groups == 0);
    if (!fits)
        return refuse(
            c, "%s: x is %s and groups is %" PRId64 ", so weight must be [%s, size...], but it is %s", name,
            SHAPE_TEXT(x), groups, transposed ? "channels, outputs / groups" : "outputs, channels / groups",
            SHAPE_TEXT(weight));
    for (int axis = 0; axis < td_rank(x) - 2; axis++) {
        int64_t *size = &o->sliding.size[axis];
        if (*size && *size != td_size(weight, 2 + axis))
            return refuse(c, "%s: the window's size is %" PRId64 " along spatial axis %d, but weight is %s",
                          name, *size, axis, SHAPE_TEXT(weight));
        *size = td_size(weight, 2 + axis);
    }
    int64_t outputs = transposed ? td_size(weight, 1) * groups : td_size(weight, 0);
    return !o->bias || (check_tensor(c, name, "bias", o->bias) &&
                        ((td_rank(o->bias) == 1 && td_size(o->bias, 0) == outputs) ||
                         refuse(c, "%s: bias is %s, not [%" PRId64 "]", name, SHAPE_TEXT(o->bias), outputs)));
}

td_dtype convolution_dtype(const td_tensor *x, const td_tensor *weight, const td_tensor *bias) {
    td_dtype dtype = dtype_promote(td_dtype_of(x), td_dtype_of(weight));
    return bias ? dtype_promote(dtype, td_dtype_of(bias)) : dtype;
}

td_tensor *add_bias(td_context *c, td_tensor *sums, td_tensor *bias) {
    return bias ? td_add(c, sums, per_channel(c, td_cast(c, bias, td_dtype_of(sums)), td_rank(sums))) : sums;
}

static td_tensor *filter_rows(td_context *c, td_tensor *weight) {
    int64_t outputs = td_size(weight, 0), depth = 1;
    for (int axis = 1; axis < td_rank(weight); axis++)
        depth *= td_size(weight, axis);
    if (td_is_encoded(weight)) return encoded_matrix(c, weight, outputs, depth, false);
    return td_reshape(c, channels_last(c, weight), TD_SHAPE(outputs, depth));
}

td_tensor *td_encode_filters(td_context *c, td_tensor *weight) {
    if (!check_tensor(c, "encode_filters", "weight", weight)) return NULL;
    if (td_rank(weight) < 3 || td_rank(weight) > 2 + TD_MAX_SPATIAL)
        return refuse(c, "encode_filters: weight is %s, not [outputs, channels] and one to three more axes",
                      SHAPE_TEXT(weight));
    td_scope scope = td_scope_begin(c);
    td_tensor *encoded = td_encode(c, filter_rows(c, td_cast(c, weight, TD_F32)));
    layout l = layout_dense(TD_F32, td_rank(weight), weight->layout.sizes);
    return end_op(c, scope, FRESH, encoded ? tensor_view(c, encoded, &l) : NULL);
}

typedef struct convolution {
    geometry geometry;
    int64_t groups;
} convolution;

// x and the bias are in the dtype of the sums, and so is the weight unless it is encoded.
static td_tensor *convolve(td_context *c, td_tensor *x, td_tensor *weight, td_tensor *bias,
                           const convolution *o) {
    enum { MOST_DEPTHWISE_TAPS = 128 };
    bool in_place = multiplies_in_place(c, x);
    bool apart = in_place && td_size(weight, 0) == o->groups && td_size(weight, 1) == 1;
    bool narrow =
        in_place && o->groups > 1 && td_size(weight, 1) < 16; // each group would read part of a cache line
    td_tensor *windows = (apart    ? channel_windows_of
                          : narrow ? planar_windows_of
                                   : windows_of)(c, x, &o->geometry, 0);
    td_tensor *filters = filter_rows(c, weight);
    bool may_be_winograd =
        in_place && !apart && o->groups == 1 && o->geometry.taps == 9 && td_size(weight, 0) > 0;
    if (may_be_winograd && !td_is_encoded(filters)) filters = td_encode(c, filters);
    if (td_is_encoded(filters) && (o->groups > 1 || td_dtype_of(x) != TD_F32))
        filters = td_cast(c, td_decode(c, filters), td_dtype_of(x));
    if (!context_ok(c)) return NULL;
    grouped g = group_sizes(&windows->layout, o->groups, td_size(weight, 0) / o->groups);
    if (in_place)
        return multiply_in_place(
            c, "conv", (window_product){windows, right_factor(c, filters, &g), td_rank(x) - 2, bias});
    bool by_taps = g.groups > 1 && is_depthwise(&g) && g.taps <= MOST_DEPTHWISE_TAPS;
    return add_bias(c,
                    by_taps ? sum_depthwise(c, windows, filters, &o->geometry)
                            : multiply_copied(c, windows, filters, &g),
                    bias);
}

// The weight's gradient is a convolution too: of the image by dy, with the taps and the positions changing
// places. Its windows are [taps..., inputs, batch, positions..., groups], and its result has the outputs
// second.
static td_tensor *filters_gradient_in_place(td_context *c, td_tensor *x, td_tensor *dy,
                                            const convolution *o) {
    int axes = td_rank(x) - 2;
    td_tensor *windows = windows_of(c, x, &o->geometry, 0);
    if (!windows) return NULL;
    const layout *from = &windows->layout;
    grouped g = group_sizes(from, o->groups, td_size(dy, 1) / o->groups);
    layout l = *from;
    for (int axis = 0; axis < from->rank; axis++) {
        l.sizes[axis] = from->sizes[(axis + 1 + axes) % from->rank];
        l.strides[axis] = from->strides[(axis + 1 + axes) % from->rank];
    }
    l.sizes[axes] = g.inputs;
    if (g.groups > 1) l.sizes[l.rank] = g.groups, l.strides[l.rank++] = g.inputs;
    td_tensor *factor = split_groups(c, td_contiguous(c, channels_last(c, dy)), &g, 1, g.outputs);
    td_tensor *sums =
        multiply_in_place(c, "conv gradient", (window_product){tensor_view(c, windows, &l), factor, axes});
    return td_transpose(c, sums, 0, 1);
}

// Otherwise it is summed a few examples at a time, so that few windows are copied out at once.
typedef struct examples {
    const convolution *convolution;
    td_tensor *x, *dy;
    int64_t at_once;
} examples;

static td_tensor *examples_gradient(td_context *c, int64_t part, const void *user) {
    const examples *e = user;
    td_selector these = TD_RANGE(part * e->at_once, (part + 1) * e->at_once);
    td_tensor *windows = windows_of(c, td_slice(c, e->x, these), &e->convolution->geometry, 0);
    if (!windows) return NULL;
    grouped g =
        group_sizes(&windows->layout, e->convolution->groups, td_size(e->dy, 1) / e->convolution->groups);
    td_tensor *dy = split_groups(c, channels_last(c, td_slice(c, e->dy, these)), &g, 1, g.outputs);
    return td_matmul(c, td_transpose(c, dy, 1, 2), split_groups(c, windows, &g, g.taps, g.inputs));
}

// As `rows`, which is [outputs, size..., inputs].
static td_tensor *filters_gradient(td_context *c, td_tensor *x, td_tensor *dy, const convolution *o,
                                   td_shape rows) {
    enum { MOST_COPIED = 1 << 20 }; // elements, unless one example has more
    const geometry *g = &o->geometry;
    if (multiplies_in_place(c, x) && 2 * g->image.rank + 2 + (o->groups > 1) <= TD_MAX_RANK)
        return filters_gradient_in_place(c, x, dy, o);
    examples e = {o, x, dy, larger(MOST_COPIED / (g->positions * g->taps) / larger(td_size(x, 1), 1), 1)};
    return td_reshape(
        c, sum_of_terms(c, larger(divide_up(td_size(x, 0), e.at_once), 1), examples_gradient, &e), rows);
}

static void convolution_gradient(td_context *c, gradient_call *call) {
    const convolution *o = call_options(call);
    const geometry *g = &o->geometry;
    const layout *filters = call_input_layout(call, 1);
    td_shape window = g->image;
    memcpy(window.sizes, g->sliding.size, sizeof g->sliding.size);
    td_shape rows = shape_between(filters->sizes[0], window, filters->sizes[1]);
    td_tensor *dy = call_gradient(call, 0);
    if (call_wants(call, 2))
        call_give(c, call, 2, td_sum(c, dy, (td_reduce_options){{1 + g->image.rank, {0, 2, 3, 4}}}));
    if (call_wants(call, 1))
        call_give(c, call, 1, channels_first(c, filters_gradient(c, call_input(c, call, 0), dy, o, rows)));
    if (!call_wants(call, 0)) return;
    td_tensor *weight = call_input(c, call, 1);
    if (td_is_encoded(weight))
        weight = channels_first(c, td_reshape(c, td_decode(c, filter_rows(c, weight)), rows));
    td_conv_options back = {g->sliding, o->groups};
    for (int axis = 0; axis < g->image.rank; axis++)
        back.sliding.after[axis] = padding_reached(g, axis);
    call_give(c, call, 0, td_conv_transpose(c, dy, weight, back));
}

td_tensor *td_conv(td_context *c, td_tensor *x, td_tensor *weight, td_conv_options options) {
    if (!check_convolution(c, "conv", x, weight, &options, false)) return NULL;
    convolution o = {{options.sliding, spatial_sizes(x)}, options.groups};
    if (!settle_geometry(c, "conv", &o.geometry, false)) return NULL;
    td_dtype dtype = convolution_dtype(x, weight, options.bias), sums = product_sums(dtype);

    td_scope scope = td_scope_begin(c);
    x = td_cast(c, x, sums);
    if (!td_is_encoded(weight)) weight = td_cast(c, weight, sums);
    td_tensor *bias = options.bias ? td_cast(c, options.bias, sums) : NULL;
    bool tracking = td_set_tracking(c, false);
    td_tensor *y = convolve(c, x, weight, bias, &o);
    td_set_tracking(c, tracking);
    tape_record(c, "conv", convolution_gradient, &o, sizeof o, TENSORS(x, weight, bias), &y, 1);
    return end_op(c, scope, FRESH, td_cast(c, y, dtype));
}
