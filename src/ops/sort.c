// Sorting and top-k: one kernel that gives values, positions or both.
#include "treadle/sort.h"

#include <inttypes.h>

#include "ops/shared.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/view.h"

static void sort_gradient(td_context *c, gradient_call *call) {
    const line_options *options = call_options(call);
    td_tensor *dx = call_gradient(call, 0);
    if (td_rank(dx) > 0)
        dx = td_scatter_add(c, gradient_so_far(c, call, 0), options->axis, call_output(c, call, 1), dx);
    call_give(c, call, 0, dx);
}

static bool check_order(td_context *c, const char *name, td_tensor *x, int *axis, td_order order) {
    return check_line_axis(c, name, axis, x) &&
           ((unsigned)order <= TD_DESCENDING || refuse(c, "%s: %d is not an order", name, (int)order));
}

// New tensors of this shape, each only if it is wanted. A gradient needs the positions.
static td_ranked rank(td_context *c, const char *name, td_tensor *x, td_shape shape, line_options options,
                      bool values, bool positions) {
    op o = {name, KERNEL_SORT, sizeof options, values ? sort_gradient : NULL, OUTPUTS_ANY_STRIDES};
    td_tensor *outputs[2] = {NULL, NULL};
    if (values) outputs[0] = tensor_new(c, x->layout.dtype, shape.rank, shape.sizes);
    if (positions || tape_wants(c, &x, 1)) outputs[1] = tensor_new(c, TD_I64, shape.rank, shape.sizes);
    return op_apply_to(c, &o, &options, &x, 1, outputs, 2) ? (td_ranked){outputs[0], outputs[1]}
                                                           : (td_ranked){0};
}

// Values alone, where no gradient is wanted.
const op sort_op = {"sort", KERNEL_SORT, sizeof(line_options), NULL, OUTPUTS_ANY_STRIDES, .in_place = 1};

td_tensor *td_sort_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_order order) {
    if (!check_order(c, "sort", x, &axis, order)) return NULL;
    line_options options = {axis, .descending = order == TD_DESCENDING};
    if (out != FRESH || !tape_wants(c, &x, 1))
        return op_apply(c, &sort_op, &options, &x, 1, out, x->layout.dtype, x->layout.rank, x->layout.sizes);
    td_scope scope = td_scope_begin(c);
    return end_op(c, scope, FRESH, rank(c, "sort", x, td_shape_of(x), options, true, false).values);
}

td_tensor *td_sort(td_context *c, td_tensor *x, int axis, td_order order) {
    return td_sort_into(c, FRESH, x, axis, order);
}

static td_tensor *positions_along(td_context *c, const td_tensor *x, int axis) {
    td_tensor *line = td_arange(c, TD_I64, 0, (double)td_size(x, axis), 1);
    return td_copy(c, td_expand(c, per_channel(c, line, td_rank(x) - axis + 1), td_shape_of(x)));
}

td_tensor *td_argsort_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_order order) {
    if (!check_order(c, "argsort", x, &axis, order)) return NULL;
    line_options options = {axis, .descending = order == TD_DESCENDING};
    td_scope scope = td_scope_begin(c);
    bool all_tie = td_size(x, axis) > 1 && td_stride(x, axis) == 0;
    return end_op_by_copy(c, "argsort", scope, out,
                          all_tie ? positions_along(c, x, axis)
                                  : rank(c, "argsort", x, td_shape_of(x), options, false, true).indices);
}

td_tensor *td_argsort(td_context *c, td_tensor *x, int axis, td_order order) {
    return td_argsort_into(c, FRESH, x, axis, order);
}

td_ranked td_top_k(td_context *c, td_tensor *x, int64_t k, int axis, td_order order) {
    if (!check_order(c, "top_k", x, &axis, order)) return (td_ranked){0};
    td_shape shape = td_shape_of(x);
    if (shape.rank ? k < 0 || k > shape.sizes[axis] : k != 1) {
        refuse(c, "top_k: cannot take %" PRId64 " along axis %d of %s", k, axis, SHAPE_TEXT(x));
        return (td_ranked){0};
    }
    shape.sizes[axis] = k;
    return rank(c, "top_k", x, shape, (line_options){axis, .descending = order == TD_DESCENDING}, true, true);
}

td_ranked td_top_k_into(td_context *c, td_ranked out, td_tensor *x, int64_t k, int axis, td_order order) {
    td_scope scope = td_scope_begin(c);
    td_ranked top = td_top_k(c, x, k, axis, order);
    td_shape shape = td_shape_of(top.values);
    if (op_check_out(c, "top_k", &x, 1, out.values, td_dtype_of(x), shape.rank, shape.sizes) &&
        op_check_out(c, "top_k", NULL, 0, out.indices, TD_I64, shape.rank, shape.sizes)) {
        if (tensors_may_overlap(out.values, out.indices)) refuse(c, "top_k: the two outputs overlap");
        op_copy(c, out.values, top.values);
        op_copy(c, out.indices, top.indices);
    }
    td_scope_end(c, scope);
    return context_ok(c) ? out : (td_ranked){0};
}
