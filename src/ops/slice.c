// Views of part of a tensor: slices, narrowing and splitting.
#include <inttypes.h>
#include <limits.h>

#include "base/numbers.h"
#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/view.h"

// A selector for each axis, with its start inside the axis and its stop turned into a count.
typedef struct region {
    struct {
        int64_t start, count, step;
        bool dropped;
    } axes[TD_MAX_RANK];
} region;

static layout region_of(const layout *whole, const void *options) {
    const region *r = options;
    layout l = {whole->dtype, 0, whole->offset};
    for (int axis = 0; axis < whole->rank; axis++) {
        l.offset += r->axes[axis].start * whole->strides[axis];
        if (r->axes[axis].dropped) continue;
        l.sizes[l.rank] = r->axes[axis].count;
        l.strides[l.rank++] = r->axes[axis].step * whole->strides[axis];
    }
    return l;
}

static void slice_gradient(td_context *c, gradient_call *call) {
    give_at_part(c, call, region_of);
}

// One end of a range, cut to [low, high].
static int64_t range_end(int64_t position, int64_t if_open, int64_t size, int64_t low, int64_t high) {
    return position == TD_END ? if_open : clamped(position < 0 ? position + size : position, low, high);
}

static td_tensor *slice(td_context *c, const char *name, td_tensor *x, const td_selector *selectors,
                        size_t count) {
    region r;
    for (int axis = 0; axis < x->layout.rank; axis++) {
        td_selector s = (size_t)axis < count ? selectors[axis] : TD_ALL;
        int64_t size = x->layout.sizes[axis];
        if (s.single && (s.start < -size || s.start >= size))
            return refuse(c, "%s: index %" PRId64 " is outside axis %d of %s", name, s.start, axis,
                          SHAPE_TEXT(x));
        if (!s.single && s.step == 0) return refuse(c, "%s: the step along axis %d is 0", name, axis);

        int64_t step = s.single ? 1 : clamped(s.step, -size - 1, size + 1);
        int64_t low = step > 0 ? 0 : -1, high = low + size;
        int64_t start = range_end(s.start, step > 0 ? low : high, size, low, high);
        int64_t stop = s.single ? start + 1 : range_end(s.stop, step > 0 ? high : low, size, low, high);
        int64_t taken = step > 0 ? divide_up(stop - start, step) : divide_up(start - stop, -step);
        r.axes[axis].start = taken > 0 ? start : 0;
        r.axes[axis].count = larger(taken, 0);
        r.axes[axis].step = taken > 1 ? step : 1;
        r.axes[axis].dropped = s.single;
    }
    layout l = region_of(&x->layout, &r);
    return tracked_view(c, name, x, &l, slice_gradient, &r, sizeof r);
}

td_tensor *td_slice_by(td_context *c, td_tensor *x, const td_selector *selectors, size_t count) {
    if (!check_tensor(c, "slice", "x", x)) return NULL;
    if (count > (size_t)x->layout.rank)
        return refuse(c, "slice: %zu selectors for shape %s", count, SHAPE_TEXT(x));
    if (count && !selectors) return refuse(c, "slice: selectors is NULL");
    return slice(c, "slice", x, selectors, count);
}

td_tensor *td_narrow(td_context *c, td_tensor *x, int axis, int64_t start, int64_t length) {
    if (!check_tensor(c, "narrow", "x", x) || !check_axis(c, "narrow", &axis, x->layout.rank)) return NULL;
    int64_t size = x->layout.sizes[axis], first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first)
        return refuse(c, "narrow: %" PRId64 " from %" PRId64 " is outside axis %d of %s", length, start, axis,
                      SHAPE_TEXT(x));
    td_selector selectors[TD_MAX_RANK];
    for (int i = 0; i <= axis; i++)
        selectors[i] = i < axis ? TD_ALL : TD_RANGE(first, first + length);
    return slice(c, "narrow", x, selectors, (size_t)axis + 1);
}

// The parts' gradients, concatenated; zeros where none has come.
static void split_gradient(td_context *c, gradient_call *call) {
    int axis = *(const int *)call_options(call);
    const layout *x = call_input_layout(call, 0);
    td_tensor *dx = tensor_new(c, x->dtype, x->rank, x->sizes);
    int64_t start = 0;
    for (int i = 0; i < call_output_count(call); i++) {
        int64_t length = call_output_layout(call, i)->sizes[axis];
        td_tensor *dy = call_gradient(call, i);
        op_copy(c, part_of(c, dx, axis, start, length), dy ? dy : td_scalar(c, 0));
        start += length;
    }
    call_give(c, call, 0, dx);
}

static bool check_split(td_context *c, td_tensor *x, int *axis, const int64_t *sizes, td_tensor *const *parts,
                        size_t count) {
    if (!check_tensor(c, "split", "x", x) || !check_axis(c, "split", axis, x->layout.rank)) return false;
    if (!sizes || !parts) return refuse(c, "split: %s is NULL", sizes ? "parts" : "sizes");
    if (count > INT32_MAX / 2) return refuse(c, "split: %zu parts are too many", count);
    int64_t left = x->layout.sizes[*axis];
    for (size_t i = 0; i < count; left -= sizes[i++])
        if (sizes[i] < 0 || sizes[i] > left)
            return refuse(c, "split: part %zu, of size %" PRId64 ", does not fit axis %d of %s", i, sizes[i],
                          *axis, SHAPE_TEXT(x));
    return left == 0 ||
           refuse(c, "split: the parts leave out %" PRId64 " of axis %d of %s", left, *axis, SHAPE_TEXT(x));
}

void td_split(td_context *c, td_tensor *x, int axis, const int64_t *sizes, td_tensor **parts, size_t count) {
    if (check_split(c, x, &axis, sizes, parts, count)) {
        int64_t start = 0;
        for (size_t i = 0; i < count; start += sizes[i++])
            parts[i] = part_of(c, x, axis, start, sizes[i]);
        if (tape_record(c, "split", split_gradient, &axis, sizeof axis, &x, 1, parts, (int)count)) return;
    }
    for (size_t i = 0; parts && count <= INT_MAX && i < count; i++)
        parts[i] = NULL;
}

void td_split_into(td_context *c, td_tensor *const *outs, td_tensor *x, int axis, const int64_t *sizes,
                   size_t count) {
    if (!check_split(c, x, &axis, sizes, outs, count)) return;
    td_shape shape = td_shape_of(x);
    bool overwrites_x = false;
    for (size_t i = 0; i < count; i++) {
        shape.sizes[axis] = sizes[i];
        if (!op_check_out(c, "split", &x, 1, outs[i], x->layout.dtype, shape.rank, shape.sizes)) return;
        overwrites_x |= tensors_may_overlap(outs[i], x);
    }
    td_scope scope = td_scope_begin(c);
    if (overwrites_x) x = td_copy(c, x);
    int64_t start = 0;
    for (size_t i = 0; i < count; start += sizes[i++])
        op_copy(c, outs[i], part_of(c, x, axis, start, sizes[i]));
    td_scope_end(c, scope);
}
