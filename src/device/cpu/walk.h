// Iterating over the axes that up to three strided operands have in common.
#pragma once

#include <stdlib.h>

#include "device/cpu/cpu.h"

enum { WALK_OPERANDS = 3 };

typedef struct walk_axis {
    int64_t size, strides[WALK_OPERANDS]; // in elements
} walk_axis;

// How far the first operand moves along an axis. A broadcast one counts as the farthest.
static inline int64_t walk_distance(const walk_axis *a) {
    return a->strides[0] ? llabs(a->strides[0]) : INT64_MAX;
}

// Axes in row-major order, as few as name the same positions. With rank 0 it has one position.
typedef struct walk {
    int rank;
    walk_axis axes[TD_MAX_RANK];
} walk;

// Adds an innermost axis, unless its size is 1 or it continues the axis before it.
void walk_append(walk *w, walk_axis next);

// Reorders the axes so that the first operand's memory is visited in order, with broadcast axes outermost.
void walk_sort(walk *w);

// Removes and returns the innermost axis; one of size 1 if there is none.
static inline walk_axis walk_pop(walk *w) {
    return w->rank ? w->axes[--w->rank] : (walk_axis){1, {1, 1, 1}};
}

static inline int64_t walk_count(const walk *w) {
    int64_t count = 1;
    for (int axis = 0; axis < w->rank; axis++)
        count *= w->axes[axis].size;
    return count;
}

typedef struct walk_cursor {
    int64_t index[TD_MAX_RANK], offsets[WALK_OPERANDS];
} walk_cursor;

// Puts a walk_cursor at position number `position`, which exists.
void walk_seek(const walk *w, int64_t position, walk_cursor *at);

// Moves it to the next position, or from the last to the first.
static inline void walk_step(const walk *w, walk_cursor *at) {
    for (int axis = w->rank - 1; axis >= 0; axis--) {
        const walk_axis *a = &w->axes[axis];
        bool wraps = ++at->index[axis] == a->size;
        for (int i = 0; i < WALK_OPERANDS; i++)
            at->offsets[i] += a->strides[i] * (wraps ? 1 - a->size : 1);
        if (!wraps) return;
        at->index[axis] = 0;
    }
}

// A walk's positions cut into tasks: strips of up to `width` neighbours along its innermost axis.
typedef struct strips {
    walk outer;
    walk_axis inner;
    int64_t width, count;
} strips;

// Cuts `outer`, which holds the whole walk until then.
void strips_cut(strips *s, int64_t width);

typedef struct strip {
    int64_t first, length; // positions of the whole walk
    int64_t offsets[WALK_OPERANDS];
} strip;

strip strip_at(const strips *s, int64_t number);

// The lines along one axis of a launch's first input and its outputs, which agree on every other axis.
typedef struct lines {
    const operand *operands[WALK_OPERANDS]; // NULL where absent
    walk_axis along;                        // of the input's size
    strips strips;                          // not cut yet
} lines;

void lines_find(lines *found, const launch *l, int axis);

// Whether the input's neighbouring lines lie closer than a line's own elements do. Ask before cutting.
bool lines_interleave(const lines *l);

// A strip's lines in one operand, as the rows of a matrix.
static inline matrix lines_matrix(const lines *l, const strip *s, int number) {
    const operand *o = l->operands[number];
    return (matrix){(char *)operand_data(o) + s->offsets[number] * dtype_size(o->layout->dtype),
                    l->strips.inner.strides[number], l->along.strides[number], o->layout->dtype};
}
