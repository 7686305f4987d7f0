// The memory plan. Going through the steps in order, each value takes over an input that ends there, if its
// kernel can run in place, or else the tightest gap among the values still alive. What is kept for the
// backward pass first tries the buffer of a gradient that is written after its last use.
#include <string.h>

#include "base/numbers.h"
#include "graph/graph.h"

// An outside value that the plan replaces whole, and that is free until then.
typedef struct lender {
    const value *value;
    size_t lent;
} lender;

typedef struct gap {
    size_t start, end;
} gap;

typedef struct arena {
    graph *graph;
    bool *alive;    // per value: whether it holds its place now
    LIST(gap) gaps; // between those, in order. They are far fewer
    size_t top;     // the end of the last one
    size_t bytes;
    LIST(lender) lenders; // in the order that they are written
} arena;

static size_t padded_bytes(const value *v) {
    return (size_t)round_up((int64_t)v->bytes, CACHE_LINE);
}

static void remove_gap(arena *a, gap *g) {
    memmove(g, g + 1, (size_t)(a->gaps.items + --a->gaps.count - g) * sizeof *g);
}

static void place_in_gap(arena *a, int number) {
    value *v = &a->graph->values.items[number];
    size_t needed = padded_bytes(v);
    gap *best = NULL;
    for (size_t i = 0; i < a->gaps.count; i++) {
        gap *g = &a->gaps.items[i];
        if (g->end - g->start >= needed && (!best || g->end - g->start < best->end - best->start)) best = g;
    }
    size_t *start = best ? &best->start : &a->top;
    v->offset = *start;
    *start += needed;
    if (best && best->start == best->end) remove_gap(a, best);
    if (a->top > a->bytes) a->bytes = a->top;
    a->alive[number] = true;
}

static void vacate(arena *a, gap freed) {
    size_t at = a->gaps.count; // of the first gap after it
    while (at > 0 && a->gaps.items[at - 1].start >= freed.end)
        at--;
    if (at < a->gaps.count && a->gaps.items[at].start == freed.end) {
        freed.end = a->gaps.items[at].end;
        remove_gap(a, &a->gaps.items[at]);
    }
    if (at > 0 && a->gaps.items[at - 1].end == freed.start) {
        freed.start = a->gaps.items[--at].start;
        remove_gap(a, &a->gaps.items[at]);
    }
    if (freed.end == a->top) {
        a->top = freed.start;
    } else if (LIST_RESERVE(a->graph->failure, a->gaps, 1)) {
        memmove(a->gaps.items + at + 1, a->gaps.items + at, (a->gaps.count++ - at) * sizeof freed);
        a->gaps.items[at] = freed;
    }
}

static void end_lives(arena *a, const place *places, int count, int position) {
    for (const place *p = places; p < places + count; p++) {
        if (p->value == ABSENT || !a->alive[p->value]) continue;
        const value *v = value_at(a->graph, p);
        a->alive[p->value] = v->last_use > position;
        if (!a->alive[p->value] && v->bytes > 0) vacate(a, (gap){v->offset, v->offset + padded_bytes(v)});
    }
}

// Whether `out` can be written over value `number` by the step at `position`.
static bool can_overwrite(const graph *g, int position, const place *out, int number) {
    step *s = g->steps.items[position];
    const value *v = &g->values.items[number];
    if (v->last_use != position || v->last_write == position || v->bytes != value_at(g, out)->bytes ||
        (out != s->outputs && !step_program(s)))
        return false;
    for (int i = 0; i < s->input_count; i++)
        if (s->inputs[i].value == number &&
            !((s->op.in_place >> i & 1) && layout_equal(&s->inputs[i].layout, &out->layout)))
            return false;
    return true;
}

// Of several, it takes the lowest.
static bool place_over_input(arena *a, int position, const place *out) {
    const graph *g = a->graph;
    const step *s = g->steps.items[position];
    const place *taken = NULL;
    for (const place *p = s->inputs; p < s->inputs + s->input_count; p++)
        if (p->value != ABSENT && a->alive[p->value] && can_overwrite(g, position, out, p->value) &&
            (!taken || value_at(g, p)->offset < value_at(g, taken)->offset))
            taken = p;
    if (!taken) return false;
    value_at(g, out)->offset = value_at(g, taken)->offset;
    a->alive[taken->value] = false;
    a->alive[out->value] = true;
    return true;
}

static void find_lenders(arena *a) {
    const graph *g = a->graph;
    for (int position = 0; position < (int)g->steps.count; position++) {
        const step *s = g->steps.items[position];
        if (!s->backward || !step_is_product(s)) continue;
        const value *v = value_at(g, s->outputs);
        if (v->outside && !v->outside->wrapped && v->first_use == position && place_is_whole(g, s->outputs) &&
            !step_reads(g, s, s->outputs))
            LIST_PUSH(g->failure, a->lenders, ((lender){v}));
    }
}

static bool place_in_lender(arena *a, value *v) {
    step *const *steps = a->graph->steps.items;
    if (steps[v->first_use]->backward || !steps[v->last_use]->backward) return false;
    for (size_t i = 0; i < a->lenders.count; i++) {
        lender *l = &a->lenders.items[i];
        if (l->value->first_use <= v->last_use || l->lent + padded_bytes(v) > l->value->bytes) continue;
        v->lender = l->value;
        v->offset = l->lent;
        l->lent += padded_bytes(v);
        return true;
    }
    return false;
}

static bool needs_place(const arena *a, const place *p, int position) {
    if (p->value == ABSENT || a->alive[p->value]) return false;
    const value *v = value_at(a->graph, p);
    return !v->outside && !v->lender && v->first_use == position;
}

size_t graph_place_in_arena(graph *g) {
    graph_survey(g);
    arena a = {g, allocate_zeroed(g->failure, g->values.count, sizeof(bool))};
    if (!a.alive) return 0;
    find_lenders(&a);
    for (int position = 0; position < (int)g->steps.count && !failed(g->failure); position++) {
        const step *s = g->steps.items[position];
        for (const place *p = s->inputs; p < s->inputs + s->input_count; p++) // empty, or never written
            if (needs_place(&a, p, position)) place_in_gap(&a, p->value);
        for (const place *p = s->outputs; p < s->outputs + s->output_count; p++)
            if (needs_place(&a, p, position) && !place_over_input(&a, position, p) &&
                !place_in_lender(&a, value_at(g, p)))
                place_in_gap(&a, p->value);
        end_lives(&a, s->inputs, s->input_count, position);
        end_lives(&a, s->outputs, s->output_count, position);
    }
    td_free(a.alive);
    td_free(a.gaps.items);
    td_free(a.lenders.items);
    return a.bytes;
}
