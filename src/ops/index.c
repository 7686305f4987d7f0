// Reading and writing by index. Take, put and index_add move whole slices; gather and the scatters, elements.
#include "treadle/index.h"

#include "ops/shared.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/view.h"

static const index_options TAKE = {"take", .slices = true}, PUT = {"put", .slices = true},
                           INDEX_ADD = {"index_add", .slices = true, .adds = true}, GATHER = {"gather"},
                           SCATTER = {"scatter"}, SCATTER_ADD = {"scatter_add", .adds = true};

static td_tensor *gather(td_context *c, const index_options *kind, td_tensor *out, td_tensor *x, int axis,
                         td_tensor *indices);
static td_tensor *scatter(td_context *c, const index_options *kind, td_tensor *out, td_tensor *x, int axis,
                          td_tensor *indices, td_tensor *source);

static void gather_gradient(td_context *c, gradient_call *call) {
    const index_options *o = call_options(call);
    td_tensor *dx = scatter(c, o->slices ? &INDEX_ADD : &SCATTER_ADD, FRESH, gradient_so_far(c, call, 0),
                            o->axis, call_input(c, call, 1), call_gradient(call, 0));
    call_give(c, call, 0, dx);
}

// Which of a put's writes no later one replaces: those that read back their own number. It broadcasts against
// the source.
static td_tensor *lasting_writes(td_context *c, const index_options *o, const layout *x, td_tensor *indices) {
    td_shape shape = td_shape_of(indices), places = o->slices ? TD_SHAPE(x->sizes[o->axis]) : layout_shape(x);
    int axis = o->slices ? 0 : o->axis;
    td_tensor *numbers = td_reshape(c, td_arange(c, TD_I64, 0, (double)td_count(indices), 1), shape);
    td_tensor *last =
        scatter(c, o->slices ? &PUT : &SCATTER, FRESH, td_zeros(c, TD_I64, places), axis, indices, numbers);
    td_tensor *lasting =
        td_equal(c, gather(c, o->slices ? &TAKE : &GATHER, FRESH, last, axis, indices), numbers);
    for (int later = o->axis + 1; o->slices && later < x->rank; later++)
        shape.sizes[shape.rank++] = 1;
    return td_reshape(c, lasting, shape);
}

static void scatter_gradient(td_context *c, gradient_call *call) {
    const index_options *o = call_options(call);
    td_tensor *dy = call_gradient(call, 0), *indices = call_input(c, call, 1), *zero = td_scalar(c, 0);
    if (call_wants(call, 0))
        call_give(c, call, 0,
                  o->adds ? dy : scatter(c, o->slices ? &PUT : &SCATTER, FRESH, dy, o->axis, indices, zero));
    if (!call_wants(call, 2)) return;
    td_tensor *taken = gather(c, o->slices ? &TAKE : &GATHER, FRESH, dy, o->axis, indices);
    call_give(c, call, 2,
              o->adds ? taken : td_where(c, lasting_writes(c, o, &dy->layout, indices), taken, zero));
}

#define WRITE_OP(name)                                                                                       \
    {                                                                                                        \
        name, KERNEL_SCATTER, sizeof(index_options), scatter_gradient, OUTPUTS_ANY_STRIDES,                  \
            .in_place = 1, .extends_input = true                                                             \
    }

const op put_op = WRITE_OP("put"), index_add_op = WRITE_OP("index_add");
const op scatter_op = WRITE_OP("scatter"), scatter_add_op = WRITE_OP("scatter_add");

// Settles the options' axis, and sets `shape` to that of what the indices select from x.
static bool check_selection(td_context *c, index_options *o, const td_tensor *x, const td_tensor *indices,
                            td_shape *shape) {
    if (!check_tensor(c, o->name, "x", x) || !check_tensor(c, o->name, "indices", indices) ||
        !check_axis(c, o->name, &o->axis, x->layout.rank))
        return false;
    const layout *l = &x->layout, *at = &indices->layout;
    if (!dtype_is_integer(at->dtype))
        return refuse(c, "%s: indices are %s, not integers", o->name, td_dtype_name(at->dtype));
    if (l->sizes[o->axis] == 0 && layout_count(at) > 0)
        return refuse(c, "%s: axis %d of %s is empty, so every index is outside it", o->name, o->axis,
                      SHAPE_TEXT(x));

    bool fits = o->slices ? l->rank - 1 + at->rank <= TD_MAX_RANK : at->rank == l->rank;
    for (int axis = 0; fits && !o->slices && axis < l->rank; axis++)
        fits = axis == o->axis || at->sizes[axis] <= l->sizes[axis];
    if (!fits)
        return refuse(c, "%s: indices %s do not fit axis %d of %s", o->name, SHAPE_TEXT(indices), o->axis,
                      SHAPE_TEXT(x));

    *shape = o->slices ? layout_shape(l) : layout_shape(at);
    if (!o->slices) return true;
    shape->rank += at->rank - 1;
    for (int axis = o->axis; axis < shape->rank; axis++)
        shape->sizes[axis] =
            axis - o->axis < at->rank ? at->sizes[axis - o->axis] : l->sizes[axis - at->rank + 1];
    return check_shape(c, o->name, l->dtype, shape->rank, shape->sizes);
}

static td_tensor *kernel_indices(td_context *c, td_tensor *indices) {
    td_dtype dtype = indices->layout.dtype;
    return dtype == TD_I32 || dtype_size(dtype) == 8 ? indices : td_cast(c, indices, TD_I64);
}

static td_tensor *gather(td_context *c, const index_options *kind, td_tensor *out, td_tensor *x, int axis,
                         td_tensor *indices) {
    index_options options = *kind;
    options.axis = axis;
    td_shape shape;
    if (!check_selection(c, &options, x, indices, &shape)) return NULL;
    op o = {kind->name, KERNEL_GATHER, sizeof options, gather_gradient, OUTPUTS_ANY_STRIDES};
    td_scope scope = td_scope_begin(c);
    td_tensor *y = op_apply(c, &o, &options, TENSORS(x, kernel_indices(c, indices)), out, x->layout.dtype,
                            shape.rank, shape.sizes);
    return end_op(c, scope, out, y);
}

// Scatters into x itself, after setting aside any operand that the writes could reach.
static void update(td_context *c, const index_options *options, const char *name, td_tensor *out,
                   td_tensor *x, td_tensor *indices, td_tensor *source) {
    const layout *l = &x->layout;
    if (!op_check_out(c, name, TENSORS(x, source), out, l->dtype, l->rank, l->sizes)) return;
    if (tensors_may_overlap(indices, out)) indices = td_copy(c, indices);
    if (tensors_may_overlap(source, out)) source = td_copy(c, source);
    op o = {name, KERNEL_SCATTER, sizeof *options, NULL, OUTPUTS_ANY_STRIDES, .updates = true};
    op_launch(c, &o, options, TENSORS(NULL, indices, source), &out, 1);
}

static td_tensor *scatter(td_context *c, const index_options *kind, td_tensor *out, td_tensor *x, int axis,
                          td_tensor *indices, td_tensor *source) {
    index_options options = *kind;
    options.axis = axis;
    td_shape shape = {0};
    if (!check_selection(c, &options, x, indices, &shape) || !check_tensor(c, kind->name, "source", source))
        return NULL;
    bool fits = source->layout.rank <= shape.rank;
    for (int back = 1; fits && back <= source->layout.rank; back++)
        fits = td_size(source, -back) == 1 || td_size(source, -back) == shape.sizes[shape.rank - back];
    if (!fits)
        return refuse(c, "%s: source %s does not broadcast to %s", kind->name, SHAPE_TEXT(source),
                      shape_text(shape.rank, shape.sizes).text);

    const layout *l = &x->layout;
    td_scope scope = td_scope_begin(c);
    if (kind->adds && (l->dtype == TD_F16 || l->dtype == TD_BF16)) {
        td_tensor *sums = scatter(c, kind, FRESH, widened(c, x), axis, indices, source);
        return end_op_by_copy(c, kind->name, scope, out, td_cast(c, sums, l->dtype));
    }
    indices = kernel_indices(c, indices);
    source = td_cast(c, source, l->dtype);
    if (out && out->storage == x->storage && layout_equal(&out->layout, l)) {
        update(c, &options, kind->name, out, x, indices, source);
        return end_op(c, scope, out, out);
    }
    const op *o =
        kind->slices ? (kind->adds ? &index_add_op : &put_op) : (kind->adds ? &scatter_add_op : &scatter_op);
    return end_op(c, scope, out,
                  op_apply(c, o, &options, TENSORS(x, indices, source), out, l->dtype, l->rank, l->sizes));
}

td_tensor *gather_for(td_context *c, const index_options *names_the_op, td_tensor *x, td_tensor *indices,
                      int axis) {
    return gather(c, names_the_op, FRESH, x, axis, indices);
}

td_tensor *td_put(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source) {
    return scatter(c, &PUT, FRESH, x, axis, indices, source);
}

td_tensor *td_put_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_tensor *indices,
                       td_tensor *source) {
    return scatter(c, &PUT, out, x, axis, indices, source);
}

td_tensor *td_take(td_context *c, td_tensor *x, td_tensor *indices, int axis) {
    return gather(c, &TAKE, FRESH, x, axis, indices);
}

td_tensor *td_take_into(td_context *c, td_tensor *out, td_tensor *x, td_tensor *indices, int axis) {
    return gather(c, &TAKE, out, x, axis, indices);
}

td_tensor *td_gather(td_context *c, td_tensor *x, td_tensor *indices, int axis) {
    return gather(c, &GATHER, FRESH, x, axis, indices);
}

td_tensor *td_gather_into(td_context *c, td_tensor *out, td_tensor *x, td_tensor *indices, int axis) {
    return gather(c, &GATHER, out, x, axis, indices);
}

td_tensor *td_index_add(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source) {
    return scatter(c, &INDEX_ADD, FRESH, x, axis, indices, source);
}

td_tensor *td_index_add_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_tensor *indices,
                             td_tensor *source) {
    return scatter(c, &INDEX_ADD, out, x, axis, indices, source);
}

td_tensor *td_scatter(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source) {
    return scatter(c, &SCATTER, FRESH, x, axis, indices, source);
}

td_tensor *td_scatter_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_tensor *indices,
                           td_tensor *source) {
    return scatter(c, &SCATTER, out, x, axis, indices, source);
}

td_tensor *td_scatter_add(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source) {
    return scatter(c, &SCATTER_ADD, FRESH, x, axis, indices, source);
}

td_tensor *td_scatter_add_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_tensor *indices,
                               td_tensor *source) {
    return scatter(c, &SCATTER_ADD, out, x, axis, indices, source);
}
