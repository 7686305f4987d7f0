// Casts and copies: the maps that compute nothing.
#include "ops/element.h"
#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/gradient.h"

static void pass_gradient(td_context *c, gradient_call *call) {
    call_give(c, call, 0, call_gradient(call, 0));
}

const op cast_op = ELEMENT_OP("cast", pass_gradient), copy_op = ELEMENT_OP("copy", pass_gradient);

static program conversion(const td_tensor *x, td_dtype dtype) {
    program p = {0};
    program_copy(&p, x->layout.dtype, dtype);
    return p;
}

static td_tensor *cast(td_context *c, td_tensor *out, td_tensor *x, td_dtype dtype) {
    program p = conversion(x, dtype);
    return apply_map(c, &cast_op, &p, &x, out, dtype, x->layout.rank, x->layout.sizes);
}

td_tensor *td_cast(td_context *c, td_tensor *x, td_dtype dtype) {
    if (!check_tensor(c, "cast", "x", x) || !check_shape(c, "cast", dtype, x->layout.rank, x->layout.sizes))
        return NULL;
    // A plain number has no dtype of its own to keep.
    return x->layout.dtype == dtype && !x->weak ? x : cast(c, FRESH, x, dtype);
}

td_tensor *td_cast_into(td_context *c, td_tensor *out, td_tensor *x) {
    return check_tensor(c, "cast", "x", x) ? cast(c, out, x, td_dtype_of(out)) : NULL;
}

// The result has the dtype and shape of `like`.
static td_tensor *copy(td_context *c, td_tensor *out, td_tensor *x, const layout *like) {
    program p = conversion(x, like->dtype);
    return op_apply(c, &copy_op, &p, &x, 1, out, like->dtype, like->rank, like->sizes);
}

td_tensor *td_copy(td_context *c, td_tensor *x) {
    return check_tensor(c, "copy", "x", x) ? copy(c, FRESH, x, &x->layout) : NULL;
}

td_tensor *td_copy_into(td_context *c, td_tensor *out, td_tensor *x) {
    if (!check_tensor(c, "copy", "out", out) || !check_tensor(c, "copy", "x", x)) return NULL;
    td_shape shape = layout_shape(&out->layout);
    if (!shape_broadcast(&shape, x->layout.rank, x->layout.sizes) || !layout_has_shape(&out->layout, &shape))
        return refuse(c, "copy: x %s does not broadcast to out %s", SHAPE_TEXT(x), SHAPE_TEXT(out));
    return copy(c, out, x, &out->layout);
}

void copy_untracked(td_context *c, td_tensor *to, td_tensor *from) {
    bool was_tracking = td_set_tracking(c, false);
    td_copy_into(c, to, from);
    td_set_tracking(c, was_tracking);
}
