// Checks and steps that several families of ops have in common.
#include "ops/shared.h"

#include <string.h>

#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/view.h"

bool check_axes(td_context *c, const char *name, td_axes *axes, int rank, unsigned *mask) {
    *mask = 0;
    if (axes->count < 0 || axes->count > TD_MAX_RANK)
        return refuse(c, "%s: %d axes are named, among %d", name, axes->count, rank);
    for (int *axis = axes->list; axis < axes->list + axes->count; axis++) {
        if (!check_axis(c, name, axis, rank)) return false;
        if (*mask >> *axis & 1) return refuse(c, "%s: axis %d is named twice", name, *axis);
        *mask |= 1u << *axis;
    }
    return true;
}

bool check_index(td_context *c, const char *name, const td_tensor *x, const int64_t *index, size_t count,
                 int64_t *offset) {
    if (!check_tensor(c, name, "x", x)) return false;
    const layout *l = &x->layout;
    if (count != (size_t)l->rank)
        return refuse(c, "%s: %zu indices for shape %s", name, count, SHAPE_TEXT(x));
    if (count && !index) return refuse(c, "%s: index is NULL", name);
    *offset = l->offset;
    for (int axis = 0; axis < l->rank; axis++) {
        if (index[axis] < -l->sizes[axis] || index[axis] >= l->sizes[axis])
            return refuse(c, "%s: index %s is outside shape %s", name, shape_text(l->rank, index).text,
                          SHAPE_TEXT(x));
        *offset += (index[axis] < 0 ? index[axis] + l->sizes[axis] : index[axis]) * l->strides[axis];
    }
    return true;
}

td_tensor *widened(td_context *c, td_tensor *x) {
    return td_dtype_of(x) == TD_F16 || td_dtype_of(x) == TD_BF16 ? td_cast(c, x, TD_F32) : x;
}

td_tensor *as_wide_float(td_context *c, td_tensor *x) {
    return td_cast(c, x, td_dtype_of(x) == TD_F64 ? TD_F64 : TD_F32);
}

td_tensor *move_axis(td_context *c, td_tensor *x, int from, int to) {
    td_axes order = {td_rank(x)};
    if (from < 0) from += order.count;
    if (to < 0) to += order.count;
    for (int axis = 0, next = 0; axis < order.count; axis++) {
        next += next == from;
        order.list[axis] = axis == to ? from : next++;
    }
    return td_permute(c, x, order);
}

td_tensor *sum_of_terms(td_context *c, int64_t count, term_function *term, const void *user) {
    td_scope scope = td_scope_begin(c);
    td_tensor *sum = NULL;
    for (int64_t number = 0; number < count && context_ok(c); number++) {
        td_tensor *next = term(c, number, user);
        sum = td_scope_return(c, scope, sum ? td_add(c, sum, next) : next);
    }
    return sum;
}

td_tensor *per_channel(td_context *c, td_tensor *vector, int rank) {
    while (vector && td_rank(vector) < rank - 1)
        vector = td_unsqueeze(c, vector, -1);
    return vector;
}

td_tensor *part_of(td_context *c, td_tensor *x, int axis, int64_t start, int64_t length) {
    td_tensor *part = x ? tensor_view(c, x, &x->layout) : NULL;
    if (!part) return NULL;
    if (length > 0) part->layout.offset += start * x->layout.strides[axis];
    part->layout.sizes[axis] = length;
    return part;
}

td_tensor *gradient_so_far(td_context *c, gradient_call *call, int input) {
    const layout *l = call_input_layout(call, input);
    td_tensor *gathered = call_take(c, call, input);
    return gathered ? gathered : td_zeros(c, l->dtype, layout_shape(l));
}

void give_at_part(td_context *c, gradient_call *call,
                  layout (*part_at)(const layout *whole, const void *options)) {
    const layout *x = call_input_layout(call, 0);
    td_tensor *dx = td_zeros(c, x->dtype, layout_shape(x));
    if (!dx) return;
    layout part = part_at(&dx->layout, call_options(call));
    op_copy(c, tensor_view(c, dx, &part), call_gradient(call, 0));
    call_give(c, call, 0, dx);
}

td_tensor *in_name_of(td_context *c, const char *name, td_tensor *result) {
    if (td_error(c) != TD_ERROR_ARGUMENT) return result;
    failure inner = c->failure;
    const char *rest = inner.message + strspn(inner.message, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (*rest != ':') return result;
    td_clear_error(c);
    return refuse(c, "%s%s", name, rest);
}

td_tensor *end_op(td_context *c, td_scope scope, td_tensor *out, td_tensor *result) {
    if (out == FRESH && context_ok(c)) return td_scope_return(c, scope, result);
    td_scope_end(c, scope);
    return context_ok(c) ? out : NULL;
}

td_tensor *end_op_by_copy(td_context *c, const char *name, td_scope scope, td_tensor *out,
                          td_tensor *result) {
    const layout *l = result ? &result->layout : NULL;
    if (out != FRESH && l && op_check_out(c, name, &result, 1, out, l->dtype, l->rank, l->sizes))
        td_copy_into(c, out, result);
    return end_op(c, scope, out, result);
}
