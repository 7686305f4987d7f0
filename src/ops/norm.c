// RMSNorm and LayerNorm.
#include "ops/operands.h"
#include "treadle/transformer.h"
#include "treadle/view.h"

// The kernel adds the gradient that has come round the block by its residual connection.
static void norm_gradient(td_context *c, gradient_call *call) {
    static const op o = {"norm gradient", KERNEL_NORM_GRADIENT, sizeof(norm_options), .in_place = 1 | 1 << 3};
    const layout *x = call_input_layout(call, 0);
    td_tensor *inputs[] = {as_float_rows(c, o.name, "dy", call_gradient(call, 0)), call_input(c, call, 0),
                           call_input(c, call, 1), as_float_rows(c, o.name, "dx", call_take(c, call, 0))};
    td_tensor *gradients[3] = {tensor_new(c, TD_F32, 2, x->sizes)};
    for (int i = 1; i < 3; i++)
        if (call_wants(call, i)) gradients[i] = tensor_new(c, TD_F32, 1, x->sizes + 1);
    op_launch(c, &o, call_options(call), inputs, 4, gradients, 3);
    for (int i = 0; i < 3; i++)
        call_give(c, call, i, gradients[i]);
}

static bool check_vector(td_context *c, const char *name, const char *argument, const td_tensor *v,
                         const td_tensor *x) {
    return check_tensor(c, name, argument, v) &&
           ((td_rank(x) > 0 && td_rank(v) == 1 && td_size(v, 0) == td_size(x, -1)) ||
            refuse(c, "%s: %s %s does not match the last axis of x %s", name, argument, SHAPE_TEXT(v),
                   SHAPE_TEXT(x)));
}

static td_tensor *norm(td_context *c, const char *name, td_tensor *x, td_tensor *weight, td_tensor *bias,
                       norm_options options) {
    if (!check_tensor(c, name, "x", x) || !check_vector(c, name, "weight", weight, x) ||
        (bias && !check_vector(c, name, "bias", bias, x)))
        return NULL;
    if (!(options.epsilon >= 0))
        return refuse(c, "%s: epsilon is %g, not zero or more", name, options.epsilon);
    td_shape shape = td_shape_of(x),
             flat = TD_SHAPE(td_count(x) ? td_count(x) / td_size(x, -1) : 0, td_size(x, -1));

    td_scope scope = td_scope_begin(c);
    op o = {name, KERNEL_NORM, sizeof options, norm_gradient, .in_place = 1, .cheap = true, .writes_bf16 = 1};
    td_tensor *inputs[] = {as_float_rows(c, name, "x", shape.rank == 2 ? x : td_reshape(c, x, flat)),
                           as_float_rows(c, name, "weight", weight), as_float_rows(c, name, "bias", bias)};
    td_tensor *y =
        op_apply(c, &o, &options, inputs, 3, FRESH, TD_F32, 2, shape.rank == 2 ? shape.sizes : flat.sizes);
    return td_scope_return(c, scope, shape.rank == 2 ? y : td_reshape(c, y, shape));
}

td_tensor *td_rms_norm(td_context *c, td_tensor *x, td_tensor *weight, double epsilon) {
    return norm(c, "rms_norm", x, weight, NULL, (norm_options){(float)epsilon, false});
}

td_tensor *td_layer_norm(td_context *c, td_tensor *x, td_tensor *weight, td_tensor *bias, double epsilon) {
    return norm(c, "layer_norm", x, weight, bias, (norm_options){(float)epsilon, true});
}
