// Transposed convolutions, which are also a convolution's gradient for its image.
#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "ops/convolution.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/product.h"
#include "treadle/view.h"

// Each element of x is a window of the result.
static bool settle_transposed(td_context *c, const char *name, geometry *g) {
    if (!settle_sliding(c, name, g, g->windows.rank)) return false;
    g->image.rank = g->windows.rank, g->positions = 1;
    for (int axis = 0; axis < g->image.rank; axis++) {
        int64_t count = g->windows.sizes[axis], cut = g->sliding.before[axis] + g->sliding.after[axis];
        if (count < 1 || count > INT32_MAX / 2 || windows_span(g, axis) < cut)
            return refuse(c, "%s: the image %s, with %" PRId64 " cut off axis %d, gives no result", name,
                          shape_text(g->windows.rank, g->windows.sizes).text, cut, axis);
        g->image.sizes[axis] = windows_span(g, axis) - cut;
        g->positions *= count;
    }
    return check_shape(c, name, TD_U8, g->image.rank, g->image.sizes) &&
           check_shape(c, name, TD_U8, 2, (int64_t[]){g->positions, g->taps});
}

// It is also a convolution by the mirrored filters, of the image with zeros where the strides skip, and then
// needs no windows added up. That wastes the tiles on the zeros, or where a group has only a few outputs.
static bool find_mirrored(const geometry *g, const grouped *sizes, td_sliding *mirrored) {
    enum { MOST_SPREAD = 16 };
    bool found = (sizes->outputs >= 16 || sizes->inputs == 1) && sizes->groups * sizes->inputs > 0;
    double spread = 1;
    *mirrored = g->sliding;
    for (int axis = 0; axis < g->image.rank; axis++) {
        int64_t before = mirrored->before[axis] = window_span(g, axis) - 1 - g->sliding.before[axis];
        int64_t after = mirrored->after[axis] = window_span(g, axis) - 1 - g->sliding.after[axis];
        found &=
            smaller(before, after) >= 0 && larger(before, after) <= INT32_MAX && g->image.sizes[axis] > 0;
        spread *= (double)g->sliding.stride[axis];
        mirrored->stride[axis] = 1;
    }
    return found && spread <= (is_depthwise(sizes) ? MOST_SPREAD : 1);
}

// Where x's elements lie in the result.
typedef struct spreading {
    td_selector at[2 + TD_MAX_SPATIAL];
} spreading;

static void spread_gradient(td_context *c, gradient_call *call) {
    const spreading *s = call_options(call);
    call_give(c, call, 0,
              td_slice_by(c, call_gradient(call, 0), s->at, (size_t)call_input_layout(call, 0)->rank));
}

// x with zeros where the strides skip. It takes over the padding of `mirrored`, which saves a copy.
static td_tensor *spread_out(td_context *c, td_tensor *x, const geometry *g, td_sliding *mirrored) {
    if (memcmp(g->sliding.stride, mirrored->stride, sizeof mirrored->stride) == 0) return x;
    spreading s = {{TD_ALL, TD_ALL}};
    td_shape shape = td_shape_of(x);
    for (int axis = 0; axis < g->image.rank; axis++) {
        int64_t end = mirrored->before[axis] + (g->windows.sizes[axis] - 1) * g->sliding.stride[axis] + 1;
        s.at[2 + axis] = TD_STEP(mirrored->before[axis], end, g->sliding.stride[axis]);
        shape.sizes[2 + axis] = end + mirrored->after[axis];
        mirrored->before[axis] = mirrored->after[axis] = 0;
    }
    td_tensor *y = td_zeros(c, td_dtype_of(x), shape);
    op_copy(c, td_slice_by(c, y, s.at, (size_t)shape.rank), x);
    return tape_record(c, "conv_transpose", spread_gradient, &s, sizeof s, &x, 1, &y, 1) ? y : NULL;
}

static td_tensor *mirrored_filters(td_context *c, td_tensor *weight, const grouped *g) {
    td_shape shape = td_shape_of(weight);
    shape.sizes[0] = g->groups * g->outputs, shape.sizes[1] = g->inputs;
    weight = td_reshape(c, weight, TD_SHAPE(g->groups, g->inputs, g->outputs, g->taps));
    return td_reshape(c, td_flip(c, td_transpose(c, weight, 1, 2), TD_AXES(3)), shape);
}

td_tensor *td_conv_transpose(td_context *c, td_tensor *x, td_tensor *weight, td_conv_options options) {
    if (!check_convolution(c, "conv_transpose", x, weight, &options, true)) return NULL;
    geometry g = {options.sliding, .windows = spatial_sizes(x)};
    if (!settle_transposed(c, "conv_transpose", &g)) return NULL;
    int64_t batch = td_size(x, 0), groups = options.groups;
    grouped sizes = {groups, batch * g.positions, g.taps, td_size(x, 1) / groups, td_size(weight, 1)};
    td_dtype dtype = convolution_dtype(x, weight, options.bias), sums = product_sums(dtype);

    td_scope scope = td_scope_begin(c);
    if (find_mirrored(&g, &sizes, &options.sliding)) {
        x = spread_out(c, x, &g, &options.sliding);
        return end_op(c, scope, FRESH, td_conv(c, x, mirrored_filters(c, weight, &sizes), options));
    }
    td_tensor *rows = split_groups(c, channels_last(c, td_cast(c, x, sums)), &sizes, 1, sizes.inputs);
    td_tensor *filters = td_reshape(c, channels_last(c, td_cast(c, weight, sums)),
                                    TD_SHAPE(groups, sizes.inputs, g.taps * sizes.outputs));
    td_tensor *parts = join_groups(c, td_matmul(c, rows, filters), &sizes, g.taps, sizes.outputs,
                                   TD_SHAPE(batch, g.positions * g.taps, groups * sizes.outputs));
    return end_op(c, scope, FRESH, td_cast(c, add_bias(c, overlap_add(c, parts, &g), options.bias), dtype));
}
