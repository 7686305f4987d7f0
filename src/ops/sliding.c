// Sliding a window over an image: counting the windows, viewing them, and adding them up again.
#include "ops/sliding.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "expr/functions.h"
#include "ops/operands.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/plan.h"
#include "treadle/product.h"
#include "treadle/view.h"

bool check_image(td_context *c, const char *name, const td_tensor *x) {
    return check_tensor(c, name, "x", x) &&
           ((td_rank(x) > 2 && td_rank(x) <= 2 + TD_MAX_SPATIAL) ||
            refuse(c, "%s: x is %s, not [batch, channels] and one to three more axes", name, SHAPE_TEXT(x)));
}

td_shape spatial_sizes(const td_tensor *x) {
    td_shape sizes = {td_rank(x) - 2};
    for (int axis = 0; axis < sizes.rank; axis++)
        sizes.sizes[axis] = td_size(x, axis + 2);
    return sizes;
}

td_shape shape_between(int64_t first, td_shape sizes, int64_t last) {
    td_shape shape = {1, {first}};
    for (int axis = 0; axis < sizes.rank; axis++)
        shape.sizes[shape.rank++] = sizes.sizes[axis];
    shape.sizes[shape.rank++] = last;
    return shape;
}

static bool check_setting(td_context *c, const char *name, const char *setting, int64_t value,
                          int64_t least) {
    return (value >= least && value <= INT32_MAX) ||
           refuse(c, "%s: %s is %" PRId64 ", not from %" PRId64 " to 2^31 - 1", name, setting, value, least);
}

bool settle_sliding(td_context *c, const char *name, geometry *g, int axes) {
    td_sliding *s = &g->sliding;
    for (int axis = axes; axis < TD_MAX_SPATIAL; axis++)
        if (s->size[axis] || s->stride[axis] || s->dilation[axis] || s->before[axis] || s->after[axis])
            return refuse(c, "%s: the window is set for spatial axis %d, but there are %d", name, axis, axes);
    for (int axis = 0; axis < axes; axis++) {
        if (!s->stride[axis]) s->stride[axis] = 1;
        if (!s->dilation[axis]) s->dilation[axis] = 1;
        if (!check_setting(c, name, "the window's size", s->size[axis], 1) ||
            !check_setting(c, name, "the stride", s->stride[axis], 1) ||
            !check_setting(c, name, "the dilation", s->dilation[axis], 1) ||
            !check_setting(c, name, "the padding", s->before[axis], -INT32_MAX) ||
            !check_setting(c, name, "the padding", s->after[axis], -INT32_MAX))
            return false;
    }
    if (!check_shape(c, name, TD_U8, axes, s->size)) return false;
    layout window = layout_dense(TD_U8, axes, s->size);
    g->taps = layout_count(&window);
    return true;
}

bool settle_geometry(td_context *c, const char *name, geometry *g, bool ceil_mode) {
    if (!settle_sliding(c, name, g, g->image.rank)) return false;
    const td_sliding *s = &g->sliding;
    g->windows.rank = g->image.rank;
    for (int axis = 0; axis < g->image.rank; axis++) {
        if (!check_setting(c, name, "the padding", smaller(s->before[axis], s->after[axis]), 0)) return false;
        int64_t end = s->before[axis] + g->image.sizes[axis], stride = s->stride[axis];
        int64_t room = end + s->after[axis] - window_span(g, axis) + (ceil_mode ? stride - 1 : 0);
        if (room < 0)
            return refuse(c,
                          "%s: a window %" PRId64 " wide does not fit axis %d of the image %s, even padded",
                          name, window_span(g, axis), axis, shape_text(g->image.rank, g->image.sizes).text);
        int64_t last = room / stride;
        g->windows.sizes[axis] = last + !(ceil_mode && last > 0 && last * stride >= end);
    }
    if (!check_shape(c, name, TD_U8, g->windows.rank, g->windows.sizes)) return false;
    layout all = layout_dense(TD_U8, g->windows.rank, g->windows.sizes);
    g->positions = layout_count(&all);
    return check_shape(c, name, TD_U8, 2, (int64_t[]){g->positions, g->taps});
}

td_tensor *channels_last(td_context *c, td_tensor *x) {
    return move_axis(c, x, 1, -1);
}

td_tensor *channels_first(td_context *c, td_tensor *x) {
    return move_axis(c, x, -1, 1);
}

// The windows of x [batch, sizes..., channels], which is padded already.
static td_tensor *window_view(td_context *c, td_tensor *x, const geometry *g) {
    int axes = g->windows.rank;
    td_selector dilated[TD_MAX_RANK];
    for (int axis = 0; axis < 2 + axes; axis++)
        dilated[axis] = TD_ALL;
    for (int axis = 0; axis < axes; axis++) {
        x = td_sliding_windows(c, x, 1 + axis, window_span(g, axis), g->sliding.stride[axis]);
        dilated[2 + axes + axis] = TD_STEP(0, TD_END, g->sliding.dilation[axis]);
        if (g->sliding.dilation[axis] > 1) x = td_slice_by(c, x, dilated, (size_t)td_rank(x));
        dilated[2 + axes + axis] = TD_ALL;
    }
    return move_axis(c, x, 1 + axes, -1);
}

// x with the padding that the windows reach, along the axes from `first`; or x itself, if they reach none.
static td_tensor *padded(td_context *c, td_tensor *x, int first, const geometry *g, double fill) {
    td_pad_options padding = {.value = fill};
    bool pads = false;
    for (int axis = 0; axis < g->image.rank; axis++) {
        padding.before[first + axis] = g->sliding.before[axis];
        padding.after[first + axis] = larger(padding_reached(g, axis), 0);
        pads |= padding.before[first + axis] || padding.after[first + axis];
    }
    return pads ? td_pad(c, x, padding) : x;
}

// Windows that do not overlap are no larger than the image, so they are what is copied.
td_tensor *windows_of(td_context *c, td_tensor *x, const geometry *g, double fill) {
    bool overlap = false;
    for (int axis = 0; axis < g->image.rank; axis++)
        overlap |= window_span(g, axis) > g->sliding.stride[axis];
    x = padded(c, channels_last(c, x), 1, g, fill);
    if (td_size(x, -1) <= 1 || td_stride(x, -1) == 1) return window_view(c, x, g);
    return overlap ? window_view(c, td_copy(c, x), g) : td_copy(c, window_view(c, x, g));
}

td_tensor *planar_windows_of(td_context *c, td_tensor *x, const geometry *g, double fill) {
    return window_view(c, channels_last(c, padded(c, x, 2, g, fill)), g);
}

// In a plan, the layers on either side will have the channels last.
td_tensor *channel_windows_of(td_context *c, td_tensor *x, const geometry *g, double fill) {
    enum { WIDEST_VECTOR = 16 };
    int last = g->image.rank - 1;
    bool lies_well = !td_is_capturing(c) && td_stride(x, -1) == 1 && g->sliding.stride[last] <= 2;
    if (g->windows.sizes[last] < WIDEST_VECTOR || (td_size(x, 1) >= WIDEST_VECTOR && !lies_well))
        return windows_of(c, x, g, fill);
    return planar_windows_of(c, x, g, fill);
}

td_tensor *multiply_in_place(td_context *c, const char *name, window_product p) {
    td_tensor *inputs[] = {p.windows, as_factor(c, p.filters, TD_F32),
                           p.bias ? per_channel(c, p.bias, 2 + p.axes) : NULL};
    if (!context_ok(c)) return NULL;
    product_options options = {.b_is_weight = true, .convolves = true, .takes_largest = p.takes_largest};
    program *epilogue = &options.epilogue;
    int result = program_input(epilogue, TD_F32);
    if (p.bias) result = program_apply_f32(epilogue, FUNCTION_add, result, program_input(epilogue, TD_F32));
    program_output(epilogue, result);

    int64_t groups = td_is_encoded(p.filters) ? 1 : td_size(p.filters, 0);
    td_shape shape = {2 + p.axes, {td_size(p.windows, 0), groups * td_size(p.filters, -1)}};
    for (int axis = 0; axis < p.axes; axis++)
        shape.sizes[2 + axis] = td_size(p.windows, 1 + axis);
    op product = {name, KERNEL_PRODUCT, sizeof options, NULL, OUTPUTS_ANY_STRIDES};
    return op_apply(c, &product, &options, inputs, p.bias ? 3 : 2, FRESH, TD_F32, shape.rank, shape.sizes);
}

td_tensor *overlap_add(td_context *c, td_tensor *parts, const geometry *g) {
    td_shape covered = {g->image.rank};
    td_selector kept[TD_MAX_RANK] = {TD_ALL};
    td_pad_options uncovered = {0};
    double count = 1;
    bool pads = false;
    for (int axis = 0; axis < covered.rank; axis++) {
        int64_t span = covered.sizes[axis] = windows_span(g, axis), size = g->image.sizes[axis];
        int64_t first = clamped(g->sliding.before[axis], 0, span);
        int64_t end = clamped(g->sliding.before[axis] + size, first, span);
        kept[1 + axis] = TD_RANGE(first, end);
        uncovered.before[1 + axis] = clamped(-g->sliding.before[axis], 0, size);
        uncovered.after[1 + axis] = size - (end - first) - uncovered.before[1 + axis];
        pads |= end - first < size;
        count *= (double)span;
    }
    int64_t batch = td_size(parts, 0), channels = td_size(parts, 2);
    td_tensor *numbers = td_arange(c, TD_I64, 0, count, 1);
    td_tensor *places = window_view(c, td_reshape(c, numbers, shape_between(1, covered, 1)), g);
    td_tensor *sums = td_zeros(c, td_dtype_of(parts), TD_SHAPE(batch, td_count(numbers), channels));
    sums = td_index_add(c, sums, 1, td_reshape(c, places, TD_SHAPE(-1)), parts);
    sums = td_slice_by(c, td_reshape(c, sums, shape_between(batch, covered, channels)), kept,
                       1 + (size_t)covered.rank);
    return channels_first(c, pads ? td_pad(c, sums, uncovered) : sums);
}

td_tensor *td_unfold(td_context *c, td_tensor *x, td_sliding sliding) {
    if (!check_image(c, "unfold", x)) return NULL;
    geometry g = {sliding, spatial_sizes(x)};
    if (!settle_geometry(c, "unfold", &g, false)) return NULL;
    td_scope scope = td_scope_begin(c);
    td_tensor *windows = windows_of(c, x, &g, 0);
    int axes = g.image.rank;
    td_axes order = {2 + 2 * axes, {0, 1 + 2 * axes}};
    for (int axis = 0; axis < axes; axis++)
        order.list[2 + axis] = 1 + axes + axis, order.list[2 + axes + axis] = 1 + axis;
    int64_t rows = td_size(windows, -1) * g.taps;
    return end_op(c, scope, FRESH,
                  td_reshape(c, td_permute(c, windows, order), TD_SHAPE(td_size(x, 0), rows, g.positions)));
}

td_tensor *td_fold(td_context *c, td_tensor *columns, td_shape sizes, td_sliding sliding) {
    if (!check_rank(c, "fold", "columns", columns, 3, "[batch, rows, windows]") ||
        !check_shape(c, "fold", TD_U8, sizes.rank, sizes.sizes))
        return NULL;
    if (sizes.rank < 1 || sizes.rank > TD_MAX_SPATIAL)
        return refuse(c, "fold: an image has one to three spatial axes, not %d", sizes.rank);
    geometry g = {sliding, sizes};
    if (!settle_geometry(c, "fold", &g, false)) return NULL;
    if (g.taps < 1 || td_size(columns, 1) % g.taps || td_size(columns, 2) != g.positions)
        return refuse(c, "fold: columns is %s, not [batch, channels * %" PRId64 ", %" PRId64 "]",
                      SHAPE_TEXT(columns), g.taps, g.positions);
    int64_t batch = td_size(columns, 0), channels = td_size(columns, 1) / g.taps;
    td_scope scope = td_scope_begin(c);
    td_tensor *parts =
        td_transpose(c, td_reshape(c, columns, TD_SHAPE(batch, channels, g.taps, g.positions)), 1, 3);
    parts = td_reshape(c, parts, TD_SHAPE(batch, g.positions * g.taps, channels));
    return end_op(c, scope, FRESH, overlap_add(c, parts, &g));
}
