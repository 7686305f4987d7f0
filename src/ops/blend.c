// Blending slices: in one kernel, or where there is none, a tap at a time.
#include "ops/blend.h"

#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

// Of x [outer, size, inner].
typedef struct taps {
    td_tensor *x, *slices, *weights;
} taps;

static td_tensor *slices_of_tap(td_context *c, const taps *t, int64_t tap) {
    return td_take(c, t->x, td_slice(c, t->slices, TD_AT(tap)), 1);
}

static td_tensor *weighted_tap(td_context *c, int64_t tap, const void *user) {
    const taps *t = user;
    return td_multiply(c, slices_of_tap(c, t, tap), td_unsqueeze(c, td_slice(c, t->weights, TD_AT(tap)), 1));
}

static td_tensor *weights_gradient(td_context *c, const taps *t, td_tensor *dy) {
    td_tensor *gradient = tensor_new(c, TD_F32, 2, td_shape_of(t->slices).sizes);
    for (int64_t tap = 0; tap < td_size(t->slices, 0) && context_ok(c); tap++) {
        td_scope scope = td_scope_begin(c);
        td_sum_into(c, td_slice(c, gradient, TD_AT(tap)), td_multiply(c, slices_of_tap(c, t, tap), dy),
                    (td_reduce_options){TD_AXES(0, 2)});
        td_scope_end(c, scope);
    }
    return gradient;
}

static void blend_gradient(td_context *c, gradient_call *call) {
    static const op o = {"blend gradient", KERNEL_BLEND_GRADIENT};
    td_tensor *dy = td_contiguous(c, call_gradient(call, 0)), *slices = call_input(c, call, 1);
    if (call_wants(call, 0))
        call_give(c, call, 0,
                  op_apply(c, &o, NULL, TENSORS(dy, slices, call_input(c, call, 2)), FRESH, TD_F32, 3,
                           call_input_layout(call, 0)->sizes));
    if (call_wants(call, 2))
        call_give(c, call, 2, weights_gradient(c, &(taps){call_input(c, call, 0), slices}, dy));
}

td_tensor *blend(td_context *c, td_tensor *x, int axis, td_tensor *slices, td_tensor *weights) {
    static const op o = {"blend", KERNEL_BLEND, 0, blend_gradient};
    if (!context_ok(c)) return NULL;
    td_shape shape = td_shape_of(x), three = TD_SHAPE(1, shape.sizes[axis], 1);
    for (int other = 0; other < shape.rank; other++)
        if (other != axis) three.sizes[other < axis ? 0 : 2] *= shape.sizes[other];
    x = td_reshape(c, x, three);
    three.sizes[1] = shape.sizes[axis] = td_size(slices, 1);
    if (!c->device->has_image_kernels || td_dtype_of(x) != TD_F32)
        return td_reshape(c, sum_of_terms(c, td_size(slices, 0), weighted_tap, &(taps){x, slices, weights}),
                          shape);
    td_tensor *inputs[] = {td_contiguous(c, x), td_contiguous(c, slices), td_contiguous(c, weights)};
    return td_reshape(c, op_apply(c, &o, NULL, inputs, 3, FRESH, TD_F32, 3, three.sizes), shape);
}
