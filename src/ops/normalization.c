// Batch, group and instance norms: one kernel, or where there is none, two reductions and a few element ops.
#include "treadle/normalization.h"

#include <inttypes.h>

#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/plan.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

typedef struct norm {
    const char *name;
    td_tensor *x, *weight, *bias;
    double epsilon;
} norm;

static bool check_channels(td_context *c, const norm *n, const char *argument, const td_tensor *v) {
    return !v || (check_tensor(c, n->name, argument, v) &&
                  ((td_rank(v) == 1 && td_size(v, 0) == td_size(n->x, 1)) ||
                   refuse(c, "%s: %s %s does not match the channels of x %s", n->name, argument,
                          SHAPE_TEXT(v), SHAPE_TEXT(n->x))));
}

static bool check_norm(td_context *c, const norm *n) {
    if (!check_tensor(c, n->name, "x", n->x)) return false;
    if (td_rank(n->x) < 2)
        return refuse(c, "%s: x is %s, not [batch, channels, ...]", n->name, SHAPE_TEXT(n->x));
    if (!(n->epsilon >= 0)) return refuse(c, "%s: epsilon is %g, not zero or more", n->name, n->epsilon);
    return check_channels(c, n, "weight", n->weight) && check_channels(c, n, "bias", n->bias);
}

static int64_t area_of(const td_tensor *x) {
    int64_t area = 1;
    for (int axis = 2; axis < td_rank(x); axis++)
        area *= td_size(x, axis);
    return area;
}

static bool has_kernel(const td_context *c, const norm *n, int64_t groups) {
    enum { SHORTEST_LINE = 8 }; // of one channel of one example, that the kernel is quick on
    return c->device->has_image_kernels && td_dtype_of(n->x) != TD_F64 && td_count(n->x) > 0 &&
           (area_of(n->x) >= SHORTEST_LINE ||
            norm_is_by_columns(&(channel_norm_options){groups}, area_of(n->x)));
}

static td_tensor *as_result(td_context *c, const norm *n, td_tensor *y) {
    return td_cast(c, td_reshape(c, y, td_shape_of(n->x)), averaged_dtype(td_dtype_of(n->x)));
}

// The weight over the deviation, where the weight broadcasts against `variance` in `channels`.
static td_tensor *scale_for(td_context *c, const norm *n, td_tensor *variance, td_dtype wide,
                            td_shape channels) {
    td_tensor *scale = td_rsqrt(c, td_add(c, td_cast(c, variance, wide), td_scalar(c, n->epsilon)));
    return n->weight ? td_multiply(c, scale, td_reshape(c, td_cast(c, n->weight, wide), channels)) : scale;
}

// `x` is n's in a wide dtype and any shape; the weight and the bias broadcast against it in `channels`.
static td_tensor *normalise(td_context *c, const norm *n, td_tensor *x, td_tensor *mean, td_tensor *variance,
                            td_shape channels) {
    td_dtype wide = td_dtype_of(x);
    td_tensor *y =
        td_multiply(c, td_subtract(c, x, td_cast(c, mean, wide)), scale_for(c, n, variance, wide, channels));
    if (n->bias) y = td_add(c, y, td_reshape(c, td_cast(c, n->bias, wide), channels));
    return as_result(c, n, y);
}

static void channel_norm_gradient(td_context *c, gradient_call *call) {
    static const op o = {"norm gradient", KERNEL_CHANNEL_NORM_GRADIENT, sizeof(channel_norm_options)};
    const int64_t *sizes = call_input_layout(call, 0)->sizes;
    td_tensor *inputs[] = {td_contiguous(c, call_gradient(call, 0)), call_input(c, call, 0),
                           call_input(c, call, 1), call_output(c, call, 1), call_output(c, call, 2)};
    int64_t lines[] = {norm_is_by_columns(call_options(call), sizes[2]) ? 1 : sizes[0], sizes[1]};
    td_tensor *gradients[3] = {tensor_new(c, TD_F32, 3, sizes)};
    for (int i = 1; i < 3; i++)
        gradients[i] = tensor_new(c, TD_F32, 2, lines);
    op_launch(c, &o, call_options(call), inputs, 5, gradients, 3);
    for (int i = 0; i < 3; i++)
        call_give(c, call, i, gradients[i]);
}

static td_tensor *as_floats(td_context *c, td_tensor *x) {
    return x ? td_contiguous(c, td_cast(c, x, TD_F32)) : NULL;
}

// Sets `statistics` to the means and the variances, through which no gradient flows. Given `centres`, it
// finds none, and the weight is the whole scale.
static td_tensor *run_kernel(td_context *c, const norm *n, int64_t groups, td_tensor *centres,
                             td_tensor *statistics[2]) {
    op o = {n->name, KERNEL_CHANNEL_NORM, sizeof(channel_norm_options), channel_norm_gradient};
    td_shape lines = TD_SHAPE(td_size(n->x, 0), td_size(n->x, 1), area_of(n->x));
    td_tensor *inputs[] = {as_floats(c, td_reshape(c, n->x, lines)), as_floats(c, n->weight),
                           as_floats(c, n->bias), as_floats(c, centres)};
    int64_t sets = groups ? lines.sizes[0] * groups : lines.sizes[1];
    td_tensor *outputs[3] = {tensor_new(c, TD_F32, 3, lines.sizes)};
    for (int i = 0; !centres && i < 2; i++)
        statistics[i] = outputs[1 + i] = tensor_new(c, TD_F32, 1, &sets);
    op_apply_to(c, &o, &(channel_norm_options){groups, n->epsilon}, inputs, 4, outputs, 3);
    return as_result(c, n, outputs[0]);
}

// A plan does better to fuse element ops into the layer before.
static td_tensor *by_running_statistics(td_context *c, norm n, const td_batch_norm_options *o,
                                        td_shape channels) {
    if (!has_kernel(c, &n, channels.sizes[0]) || td_is_capturing(c) || !layout_is_contiguous(&n.x->layout) ||
        tape_wants(c, TENSORS(n.x, n.weight, n.bias, o->mean, o->variance)))
        return normalise(c, &n, as_wide_float(c, n.x), td_reshape(c, o->mean, channels),
                         td_reshape(c, o->variance, channels), channels);
    n.weight = scale_for(c, &n, o->variance, TD_F32, TD_SHAPE(channels.sizes[0]));
    return run_kernel(c, &n, channels.sizes[0], o->mean, NULL);
}

static void move_toward(td_context *c, td_tensor *running, td_tensor *value, double factor, double momentum) {
    td_tensor *target = td_reshape(c, td_detach(c, value), td_shape_of(running));
    td_copy_into(c, running,
                 td_add(c, td_multiply(c, widened(c, running), td_scalar(c, 1 - momentum)),
                        td_multiply(c, target, td_scalar(c, factor * momentum))));
}

static bool check_running(td_context *c, const norm *n, const td_batch_norm_options *o) {
    if (!check_channels(c, n, "mean", o->mean) || !check_channels(c, n, "variance", o->variance))
        return false;
    if (!o->mean != !o->variance) return refuse(c, "batch_norm: one of mean and variance is NULL");
    if (!(o->momentum >= 0 && o->momentum <= 1))
        return refuse(c, "batch_norm: momentum is %g, not from 0 to 1", o->momentum);
    if (!o->training || !o->mean) return true;
    if (td_count(n->x) < 2 * td_size(n->x, 1))
        return refuse(c, "batch_norm: x %s has too few values a channel to train on", SHAPE_TEXT(n->x));
    td_dtype dtype = averaged_dtype(td_dtype_of(o->mean));
    return op_check_out(c, n->name, NULL, 0, o->mean, dtype, 1, o->mean->layout.sizes) &&
           op_check_out(c, n->name, NULL, 0, o->variance, dtype, 1, o->mean->layout.sizes);
}

td_tensor *td_batch_norm(td_context *c, td_tensor *x, td_tensor *weight, td_tensor *bias, double epsilon,
                         td_batch_norm_options options) {
    norm n = {"batch_norm", x, weight, bias, epsilon};
    if (!check_norm(c, &n) || !check_running(c, &n, &options)) return NULL;
    td_reduce_options others = {{td_rank(x) - 1}, true};
    td_shape channels = {td_rank(x) - 1, {td_size(x, 1)}};
    for (int i = 1; i < channels.rank; i++)
        others.axes.list[i] = 1 + i, channels.sizes[i] = 1;

    td_scope scope = td_scope_begin(c);
    if (options.mean && !options.training)
        return end_op(c, scope, FRESH, by_running_statistics(c, n, &options, channels));
    td_tensor *y, *statistics[2];
    if (has_kernel(c, &n, 0)) {
        y = run_kernel(c, &n, 0, NULL, statistics);
    } else {
        td_tensor *wide = as_wide_float(c, x);
        statistics[0] = td_mean(c, wide, others), statistics[1] = td_variance(c, wide, 0, others);
        y = normalise(c, &n, wide, statistics[0], statistics[1], channels);
    }
    if (options.mean) {
        double count = (double)td_count(x) / (double)td_size(x, 1);
        double momentum = options.momentum != 0 ? options.momentum : 0.1;
        move_toward(c, options.mean, statistics[0], 1, momentum);
        move_toward(c, options.variance, statistics[1], count / (count - 1), momentum);
    }
    return end_op(c, scope, FRESH, y);
}

static td_tensor *by_groups(td_context *c, const norm *n, int64_t groups, int64_t width) {
    int64_t area = area_of(n->x);
    td_scope scope = td_scope_begin(c);
    if (has_kernel(c, n, groups))
        return end_op(c, scope, FRESH, run_kernel(c, n, groups, NULL, (td_tensor *[2]){0}));
    td_tensor *x = td_reshape(c, as_wide_float(c, n->x), TD_SHAPE(td_size(n->x, 0), groups, width, area));
    td_reduce_options group = {TD_AXES(2, 3), true};
    td_tensor *mean = td_mean(c, x, group), *variance = td_variance(c, x, 0, group);
    return end_op(c, scope, FRESH, normalise(c, n, x, mean, variance, TD_SHAPE(groups, width, 1)));
}

td_tensor *td_group_norm(td_context *c, td_tensor *x, int64_t groups, td_tensor *weight, td_tensor *bias,
                         double epsilon) {
    norm n = {"group_norm", x, weight, bias, epsilon};
    if (!check_norm(c, &n)) return NULL;
    if (groups < 1 || td_size(x, 1) % groups != 0)
        return refuse(c, "group_norm: the channels of x %s do not make %" PRId64 " groups", SHAPE_TEXT(x),
                      groups);
    return by_groups(c, &n, groups, td_size(x, 1) / groups);
}

td_tensor *td_instance_norm(td_context *c, td_tensor *x, td_tensor *weight, td_tensor *bias, double epsilon) {
    norm n = {"instance_norm", x, weight, bias, epsilon};
    return check_norm(c, &n) ? by_groups(c, &n, td_size(x, 1), 1) : NULL;
}
