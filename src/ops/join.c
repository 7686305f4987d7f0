// Concatenating, stacking and padding. Each is copies into views of its result, which a plan can elide.
#include <inttypes.h>

#include "ops/shared.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/view.h"

// Where an op's copies go: `out` if it passes an into-form's checks and overlaps no input, else a new tensor.
// An input that is a deferred copy takes its values first, since they may come from `out`.
static td_tensor *destination(td_context *c, const char *name, td_tensor *out, td_tensor *const *inputs,
                              int count, td_dtype dtype, const td_shape *shape) {
    if (!check_shape(c, name, dtype, shape->rank, shape->sizes)) return NULL;
    bool direct = out != FRESH && op_check_out(c, name, inputs, count, out, dtype, shape->rank, shape->sizes);
    for (int i = 0; direct && i < count; i++)
        direct = tensor_settle(c, name, inputs[i]) && !tensors_may_overlap(inputs[i], out);
    return direct ? out : tensor_new(c, dtype, shape->rank, shape->sizes);
}

static td_tensor *finish(td_context *c, td_scope scope, td_tensor *out, td_tensor *y) {
    if (out != FRESH && out != y) op_copy(c, out, y);
    return end_op(c, scope, out, y);
}

typedef struct joint {
    int axis;
    bool stacked;
} joint;

// The view of `whole` that a part of this layout fills. Moves `start` past it.
static td_tensor *next_place(td_context *c, td_tensor *whole, joint j, const layout *part, int64_t *start) {
    int64_t length = j.stacked ? 1 : part->sizes[j.axis];
    td_tensor *place = part_of(c, whole, j.axis, *start, length);
    *start += length;
    return j.stacked ? td_squeeze(c, place, TD_AXES(j.axis)) : place;
}

static void join_gradient(td_context *c, gradient_call *call) {
    const joint *j = call_options(call);
    int64_t start = 0;
    for (int i = 0; i < call_input_count(call); i++)
        call_give(c, call, i, next_place(c, call_gradient(call, 0), *j, call_input_layout(call, i), &start));
}

static bool check_parts(td_context *c, const char *name, td_tensor *const *parts, size_t count, joint *j,
                        td_dtype *dtype, td_shape *shape) {
    if (!parts) return refuse(c, "%s: parts is NULL", name);
    if (count == 0 || count > INT32_MAX / 2) return refuse(c, "%s: cannot join %zu parts", name, count);
    for (size_t i = 0; i < count; i++) {
        if (!parts[i]) return refuse(c, "%s: part %zu is NULL", name, i);
        if (!check_tensor(c, name, "a part", parts[i])) return false;
    }
    const layout *first = &parts[0]->layout;
    if (!check_axis(c, name, &j->axis, first->rank + j->stacked)) return false;
    if (first->rank + j->stacked > TD_MAX_RANK)
        return refuse(c, "%s: %s has as many axes as a tensor can", name, SHAPE_TEXT(parts[0]));

    int64_t length = 0;
    *dtype = first->dtype;
    for (size_t i = 0; i < count; i++) {
        const layout *l = &parts[i]->layout;
        bool fits = l->rank == first->rank;
        for (int axis = 0; fits && axis < l->rank; axis++)
            fits = l->sizes[axis] == first->sizes[axis] || (axis == j->axis && !j->stacked);
        if (!fits)
            return refuse(c, "%s: part %zu is %s, but part 0 is %s", name, i, SHAPE_TEXT(parts[i]),
                          SHAPE_TEXT(parts[0]));
        if (length <= MAX_TENSOR_BYTES) length += j->stacked ? 1 : l->sizes[j->axis];
        *dtype = dtype_promote(*dtype, l->dtype);
    }
    shape->rank = first->rank + j->stacked;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->sizes[axis] = axis == j->axis ? length : first->sizes[axis - (j->stacked && axis > j->axis)];
    return true;
}

static td_tensor *join(td_context *c, const char *name, td_tensor *out, td_tensor *const *parts, size_t count,
                       joint j) {
    td_dtype dtype = TD_F32;
    td_shape shape = {0};
    if (!check_parts(c, name, parts, count, &j, &dtype, &shape)) return NULL;
    td_scope scope = td_scope_begin(c);
    td_tensor *y = destination(c, name, out, parts, (int)count, dtype, &shape);
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        td_scope one_part = td_scope_begin(c);
        op_copy(c, next_place(c, y, j, &parts[i]->layout, &start), parts[i]);
        td_scope_end(c, one_part);
    }
    if (out == FRESH) tape_record(c, name, join_gradient, &j, sizeof j, parts, (int)count, &y, 1);
    return finish(c, scope, out, y);
}

td_tensor *td_concatenate(td_context *c, td_tensor *const *parts, size_t count, int axis) {
    return td_concatenate_into(c, FRESH, parts, count, axis);
}

td_tensor *td_concatenate_into(td_context *c, td_tensor *out, td_tensor *const *parts, size_t count,
                               int axis) {
    return join(c, "concatenate", out, parts, count, (joint){axis, false});
}

td_tensor *td_stack(td_context *c, td_tensor *const *parts, size_t count, int axis) {
    return td_stack_into(c, FRESH, parts, count, axis);
}

td_tensor *td_stack_into(td_context *c, td_tensor *out, td_tensor *const *parts, size_t count, int axis) {
    return join(c, "stack", out, parts, count, (joint){axis, true});
}

// The positions of an axis of `size` that `count` padded ones from `first`, which may be negative, repeat.
static td_tensor *repeated_positions(td_context *c, td_pad_mode mode, int64_t size, int64_t first,
                                     int64_t count) {
    td_tensor *positions = td_arange(c, TD_I64, (double)first, (double)(first + count), 1);
    if (mode == TD_PAD_EDGE || size == 1)
        return td_clip(c, positions, td_integer(c, 0), td_integer(c, size - 1));
    td_tensor *period = td_integer(c, mode == TD_PAD_WRAP ? size : 2 * (size - 1));
    positions = td_remainder(c, positions, period);
    return mode == TD_PAD_WRAP ? positions : td_minimum(c, positions, td_subtract(c, period, positions));
}

static void pad_gradient(td_context *c, gradient_call *call) {
    const td_pad_options *o = call_options(call);
    const layout *x = call_input_layout(call, 0);
    td_tensor *dx = call_gradient(call, 0);
    for (int axis = 0; axis < x->rank; axis++) {
        if (o->mode == TD_PAD_CONSTANT || o->before[axis] + o->after[axis] == 0) {
            dx = part_of(c, dx, axis, o->before[axis], x->sizes[axis]);
            continue;
        }
        td_shape shape = td_shape_of(dx);
        shape.sizes[axis] = x->sizes[axis];
        td_tensor *positions =
            repeated_positions(c, o->mode, x->sizes[axis], -o->before[axis], td_size(dx, axis));
        dx = td_index_add(c, td_zeros(c, x->dtype, shape), axis, positions, dx);
    }
    call_give(c, call, 0, dx);
}

// Fills `count` positions along an axis of `y` from `first`, which counts from the start of `inside`.
static void fill_border(td_context *c, const td_pad_options *o, td_tensor *y, td_tensor *inside, int axis,
                        int64_t first, int64_t count) {
    if (count == 0) return;
    td_tensor *border = part_of(c, y, axis, o->before[axis] + first, count);
    if (o->mode == TD_PAD_CONSTANT)
        td_full_into(c, border, o->value);
    else
        td_take_into(c, border, inside, repeated_positions(c, o->mode, td_size(inside, axis), first, count),
                     axis);
}

static bool check_padding(td_context *c, const td_tensor *x, const td_pad_options *o) {
    if (!check_tensor(c, "pad", "x", x)) return false;
    if ((unsigned)o->mode > TD_PAD_WRAP) return refuse(c, "pad: %d is not a mode", (int)o->mode);
    for (int axis = 0; axis < TD_MAX_RANK; axis++) {
        if (o->before[axis] == 0 && o->after[axis] == 0) continue;
        bool in_range =
            (uint64_t)o->before[axis] <= MAX_TENSOR_BYTES && (uint64_t)o->after[axis] <= MAX_TENSOR_BYTES;
        if (!in_range || axis >= x->layout.rank || (x->layout.sizes[axis] == 0 && o->mode != TD_PAD_CONSTANT))
            return refuse(c, "pad: cannot add %" PRId64 " before and %" PRId64 " after axis %d of %s",
                          o->before[axis], o->after[axis], axis, SHAPE_TEXT(x));
    }
    return true;
}

td_tensor *td_pad_into(td_context *c, td_tensor *out, td_tensor *x, td_pad_options options) {
    if (!check_padding(c, x, &options)) return NULL;
    const layout *l = &x->layout;
    td_shape shape = layout_shape(l);
    for (int axis = 0; axis < l->rank; axis++)
        shape.sizes[axis] += options.before[axis] + options.after[axis];
    td_scope scope = td_scope_begin(c);
    td_tensor *y = destination(c, "pad", out, &x, 1, l->dtype, &shape);

    // nested[i] is y without the borders of its first i axes. They are filled from the inside out.
    td_tensor *nested[TD_MAX_RANK + 1] = {y};
    for (int axis = 0; axis < l->rank; axis++)
        nested[axis + 1] = part_of(c, nested[axis], axis, options.before[axis], l->sizes[axis]);
    op_copy(c, nested[l->rank], x);
    for (int axis = l->rank - 1; axis >= 0; axis--) {
        fill_border(c, &options, nested[axis], nested[axis + 1], axis, -options.before[axis],
                    options.before[axis]);
        fill_border(c, &options, nested[axis], nested[axis + 1], axis, l->sizes[axis], options.after[axis]);
    }
    if (out == FRESH) tape_record(c, "pad", pad_gradient, &options, sizeof options, &x, 1, &y, 1);
    return finish(c, scope, out, y);
}

td_tensor *td_pad(td_context *c, td_tensor *x, td_pad_options options) {
    return td_pad_into(c, FRESH, x, options);
}
