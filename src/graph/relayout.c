// Laying a value out as a later copy would. A convolution wants its image padded and with the channels last,
// and element ops do not pad it; after this pass, the step that makes the image writes it so.
#include "graph/graph.h"

// Whether a place names each element of its value once, with its axes in any order.
static bool names_each_once(const graph *g, const place *p) {
    const layout *l = &p->layout;
    int64_t count = layout_count(l);
    return !layout_may_repeat(l) && l->offset == 0 && layout_extent(l).end == count &&
           (size_t)(count * dtype_size(l->dtype)) == value_at(g, p)->bytes;
}

// The longest axis step of `from` that fits in `distance`, or ABSENT.
static int axis_within(const layout *from, int64_t distance) {
    int found = ABSENT;
    for (int axis = 0; axis < from->rank; axis++)
        if (from->sizes[axis] > 1 && from->strides[axis] <= distance &&
            (found == ABSENT || from->strides[axis] > from->strides[found]))
            found = axis;
    return found;
}

// Turns `l` into the layout of the same elements once those of `from` lie at `to`. Each of its axes must run
// forward along one of theirs.
static bool translate(layout *l, const layout *from, const layout *to) {
    int64_t reach[TD_MAX_RANK], start = l->offset;
    l->offset = to->offset;
    for (int axis = 0; axis < from->rank; axis++) {
        reach[axis] = from->sizes[axis] > 1 ? start / from->strides[axis] % from->sizes[axis] : 0;
        l->offset += reach[axis] * to->strides[axis];
    }
    for (int axis = 0; axis < l->rank; axis++) {
        if (l->sizes[axis] == 1 || l->strides[axis] == 0) continue;
        int along = axis_within(from, l->strides[axis]);
        if (along == ABSENT || l->strides[axis] % from->strides[along] != 0) return false;
        int64_t pace = l->strides[axis] / from->strides[along];
        if ((reach[along] += pace * (l->sizes[axis] - 1)) >= from->sizes[along]) return false;
        l->strides[axis] = pace * to->strides[along];
    }
    return l->dtype == from->dtype;
}

static bool convolves(const step *s) {
    return step_is_product(s) && ((const product_options *)s->options)->convolves;
}

// Whether a step can find the source's value at the target. If `moves`, it is also made to.
static bool can_follow(step *s, const place *source, const place *target, bool moves) {
    for (int i = 0; i < s->input_count + s->output_count; i++) {
        place *p = i < s->input_count ? &s->inputs[i] : &s->outputs[i - s->input_count];
        if (p->value != source->value) continue;
        place moved = {target->value, p->layout};
        bool any_strides = s->op.kernel == KERNEL_MAP || (convolves(s) && i >= 2);
        if (!any_strides || !translate(&moved.layout, &source->layout, &target->layout)) return false;
        if (moves) *p = moved;
    }
    return true;
}

static bool can_move(const graph *g, int position, const place *source, const place *target) {
    const value *v = value_at(g, source);
    if (!value_is_simple(v) || value_at(g, target)->outside || source->value == target->value ||
        source->layout.dtype != target->layout.dtype ||
        !layout_same_shape(&source->layout, &target->layout) || !names_each_once(g, source))
        return false;
    for (int i = v->first_use; i <= v->last_use; i++) {
        step *s = g->steps.items[i];
        if (i != position && (step_writes(g, s, target) || (i < position && step_reads(g, s, target)) ||
                              !can_follow(s, source, target, false)))
            return false;
    }
    return true;
}

void graph_lay_out(graph *g) {
    graph_survey(g);
    bool has_images = false;
    for (size_t i = 0; i < g->steps.count; i++)
        has_images |= convolves(g->steps.items[i]);
    for (int position = 0; has_images && position < (int)g->steps.count; position++) {
        step *copy = g->steps.items[position];
        if (!step_is_copy(copy) || !can_move(g, position, copy->inputs, copy->outputs)) continue;
        place source = copy->inputs[0], target = copy->outputs[0];
        for (int i = value_at(g, &source)->first_use; i <= value_at(g, &source)->last_use; i++)
            can_follow(g->steps.items[i], &source, &target, true);
        graph_remove(g, position--);
        graph_survey(g);
    }
}
