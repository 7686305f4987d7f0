// Merging, ordering and cutting up the axes of strided operands.
#include "device/cpu/walk.h"

void walk_append(walk *w, walk_axis next) {
    if (next.size == 1) return;
    bool continues = w->rank > 0;
    for (int i = 0; continues && i < WALK_OPERANDS; i++)
        continues = w->axes[w->rank - 1].strides[i] == next.size * next.strides[i];
    if (continues) next.size *= w->axes[--w->rank].size;
    w->axes[w->rank++] = next;
}

void walk_sort(walk *w) {
    int rank = w->rank;
    if (rank < 2) return;
    for (int sorted = 1; sorted < rank; sorted++) {
        walk_axis next = w->axes[sorted];
        int place = sorted;
        for (; place > 0 && walk_distance(&w->axes[place - 1]) < walk_distance(&next); place--)
            w->axes[place] = w->axes[place - 1];
        w->axes[place] = next;
    }
    w->rank = 0;
    for (int axis = 0; axis < rank; axis++)
        walk_append(w, w->axes[axis]);
}

void walk_seek(const walk *w, int64_t position, walk_cursor *at) {
    for (int i = 0; i < WALK_OPERANDS; i++)
        at->offsets[i] = 0;
    for (int axis = w->rank - 1; axis >= 0; axis--) {
        const walk_axis *a = &w->axes[axis];
        at->index[axis] = position < a->size ? position : position % a->size;
        position = position < a->size ? 0 : position / a->size;
        for (int i = 0; i < WALK_OPERANDS; i++)
            at->offsets[i] += at->index[axis] * a->strides[i];
    }
}

void strips_cut(strips *s, int64_t width) {
    s->inner = walk_pop(&s->outer);
    s->width = clamped(width, 1, s->inner.size);
    s->count = walk_count(&s->outer) * divide_up(s->inner.size, s->width);
}

strip strip_at(const strips *s, int64_t number) {
    if (number == 0) return (strip){0, s->width};
    int64_t in_a_row = divide_up(s->inner.size, s->width), row = number / in_a_row,
            start = number % in_a_row * s->width;
    strip found = {row * s->inner.size + start, smaller(s->width, s->inner.size - start)};
    walk_cursor at;
    walk_seek(&s->outer, row, &at);
    for (int i = 0; i < WALK_OPERANDS; i++)
        found.offsets[i] = at.offsets[i] + start * s->inner.strides[i];
    return found;
}

void lines_find(lines *found, const launch *l, int axis) {
    const layout *x = l->inputs[0].layout;
    found->operands[0] = l->inputs;
    for (int i = 1; i < WALK_OPERANDS; i++)
        found->operands[i] = i <= l->output_count && l->outputs[i - 1].layout ? &l->outputs[i - 1] : NULL;
    found->along = (walk_axis){1, {1, 1, 1}};
    found->strips.outer.rank = 0;
    for (int other = 0; other < x->rank; other++) {
        walk_axis next = {x->sizes[other]};
        for (int i = 0; i < WALK_OPERANDS; i++)
            next.strides[i] = found->operands[i] ? found->operands[i]->layout->strides[other] : 0;
        if (other == axis)
            found->along = next;
        else
            walk_append(&found->strips.outer, next);
    }
    walk_sort(&found->strips.outer);
}

bool lines_interleave(const lines *l) {
    const walk *others = &l->strips.outer;
    return others->rank > 0 && walk_distance(&others->axes[others->rank - 1]) < walk_distance(&l->along);
}
