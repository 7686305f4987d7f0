// The public face of the tape: parameters, backward passes and users' own ops.
#include "treadle/gradient.h"

#include "graph/op.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/reduce.h"

td_tensor *td_track(td_context *c, td_tensor *x) {
    if (!check_tensor(c, "track", "x", x)) return NULL;
    if (!dtype_is_float(x->layout.dtype))
        return refuse(c, "track: x is %s; only floats have gradients", td_dtype_name(x->layout.dtype));
    if (x->origin && !tape_parameter(x))
        return refuse(c, "track: this %s tensor is a tracked op's result; td_detach it first", SHAPE_TEXT(x));
    return x->origin || tape_make_parameter(c, x) ? x : NULL;
}

void td_freeze(td_context *c, td_tensor *x) {
    if (!context_ok(c)) return;
    if (!x || (x->origin && !tape_parameter(x))) {
        refuse(c, "freeze: x is %s", x ? "a tracked op's result, not a parameter" : "NULL");
    } else if (x->origin) {
        origin_release(c, x->origin);
        x->origin = NULL;
    }
}

bool td_is_tracked(const td_tensor *x) {
    return x && x->origin;
}

td_tensor *td_detach(td_context *c, td_tensor *x) {
    if (!x) return refuse(c, "detach: x is NULL");
    td_tensor *view = tensor_view(c, x, &x->layout);
    if (view) view->weak = x->weak;
    return view;
}

bool td_set_tracking(td_context *c, bool on) {
    if (!c) return false;
    bool was_on = c->tracking;
    c->tracking = on;
    return was_on;
}

td_tensor *td_grad(const td_tensor *x) {
    const parameter *p = tape_parameter(x);
    return p && p->has_gradient ? p->gradient : NULL;
}

void td_zero_grad(td_context *c, td_tensor *x) {
    if (!x) refuse(c, "zero_grad: x is NULL");
    parameter *p = tape_parameter(x);
    if (p && context_ok(c)) p->has_gradient = false;
}

static td_tensor *add_gradient(td_context *c, td_tensor *total, td_tensor *gradient, const layout *input) {
    if (!layout_same_shape(&gradient->layout, input)) gradient = td_sum_to(c, gradient, layout_shape(input));
    if (gradient && gradient->layout.dtype != input->dtype) gradient = td_cast(c, gradient, input->dtype);
    return total ? td_add(c, total, gradient) : gradient;
}

static void send_back(td_context *c, const char *name, td_tensor *y, td_tensor *dy, td_tensor *const *targets,
                      size_t count, backward_ops ops) {
    if (!check_tensor(c, name, "y", y) || (dy && !check_tensor(c, name, "dy", dy))) return;
    if (!y->origin) refuse(c, "%s: y %s depends on no tracked tensor; see td_track", name, SHAPE_TEXT(y));
    if (!dy && td_count(y) != 1) refuse(c, "%s: y is %s, so dy is needed", name, SHAPE_TEXT(y));
    if (dy && !layout_same_shape(&y->layout, &dy->layout))
        refuse(c, "%s: y is %s, but dy is %s", name, SHAPE_TEXT(y), SHAPE_TEXT(dy));

    td_scope scope = td_scope_begin(c);
    td_tensor *seed = dy ? td_detach(c, dy) : td_ones(c, y->layout.dtype, td_shape_of(y));
    if (seed) seed = add_gradient(c, NULL, seed, &y->layout);
    if (seed) tape_backward(c, y, seed, !dy, targets, count, ops);
    td_scope_end(c, scope);
}

static void store_in_parameter(td_context *c, void *user, size_t target, origin *o, td_tensor *gradient) {
    (void)user, (void)target;
    parameter *p = (parameter *)o;
    const layout *l = &gradient->layout;
    if (!p->gradient) p->gradient = td_retain(c, tensor_new_outside(c, l->dtype, l->rank, l->sizes));
    if (p->has_gradient)
        td_add_into(c, p->gradient, p->gradient, gradient);
    else
        p->has_gradient = td_copy_into(c, p->gradient, gradient) != NULL;
}

void td_backward(td_context *c, td_tensor *y, td_tensor *dy) {
    send_back(c, "backward", y, dy, NULL, 0, (backward_ops){add_gradient, store_in_parameter, NULL});
}

// A gradient may be a broadcast, or a view of dy or of another gradient, so the caller gets a copy.
static void store_in_array(td_context *c, void *gradients, size_t target, origin *o, td_tensor *gradient) {
    (void)o;
    ((td_tensor **)gradients)[target] = td_retain(c, td_copy(c, gradient));
}

void td_gradients(td_context *c, td_tensor *y, td_tensor *dy, td_tensor *const *inputs, td_tensor **gradients,
                  size_t count) {
    if (!inputs || !gradients) {
        refuse(c, "gradients: %s is NULL", inputs ? "gradients" : "inputs");
        return;
    }
    if (!check_count(c, "gradients", "count", count)) return;
    for (size_t i = 0; i < count; i++) {
        gradients[i] = NULL;
        if (!td_is_tracked(inputs[i]))
            refuse(c, "gradients: input %zu is %s", i, inputs[i] ? "not tracked" : "NULL");
    }
    send_back(c, "gradients", y, dy, inputs, count, (backward_ops){add_gradient, store_in_array, gradients});
    for (size_t i = 0; i < count; i++)
        gradients[i] = gradients[i] ? tensor_adopt(c, gradients[i])
                                    : td_zeros(c, td_dtype_of(inputs[i]), td_shape_of(inputs[i]));
}

static void custom_gradient(td_context *c, gradient_call *call) {
    const td_custom_op *custom = call_options(call);
    int count = call_input_count(call);
    td_tensor **inputs = allocate_zeroed(&c->failure, 2 * (size_t)count, sizeof(td_tensor *));
    if (!inputs) return;
    td_tensor **gradients = inputs + count, *y = call_output(c, call, 0);
    for (int i = 0; i < count; i++)
        inputs[i] = call_input(c, call, i);
    if (context_ok(c)) custom->backward(c, inputs, y, call_gradient(call, 0), gradients, custom->user);
    for (int i = 0; i < count && context_ok(c); i++) {
        if (gradients[i] && !layout_same_shape(&gradients[i]->layout, &inputs[i]->layout))
            refuse(c, "%s: the gradient of input %d is %s, but the input is %s", custom->name, i,
                   SHAPE_TEXT(gradients[i]), SHAPE_TEXT(inputs[i]));
        call_give(c, call, i, gradients[i]);
    }
    td_free(inputs);
}

td_tensor *td_apply(td_context *c, td_custom_op custom, td_tensor *const *inputs, size_t count) {
    if (!custom.name) custom.name = "custom op";
    if (!custom.forward || !custom.backward) return refuse(c, "%s: forward or backward is NULL", custom.name);
    if (!inputs || count > INT16_MAX)
        return refuse(c, "%s: inputs is NULL or %zu are too many", custom.name, count);
    for (size_t i = 0; i < count; i++)
        if (!inputs[i]) return refuse(c, "%s: input %zu is NULL", custom.name, i);
    if (!context_ok(c)) return NULL;

    td_scope scope = td_scope_begin(c);
    bool was_tracking = td_set_tracking(c, false);
    td_tensor *y = custom.forward(c, inputs, custom.user);
    td_set_tracking(c, was_tracking);
    y = y ? td_detach(c, y) : refuse(c, "%s: forward returned NULL", custom.name);
    tape_record(c, custom.name, custom_gradient, &custom, sizeof custom, inputs, (int)count, &y, 1);
    return td_scope_return(c, scope, y);
}
