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

typedef struct arena {
    graph *graph;
    LIST(int) alive; // values, by offset
    size_t bytes;
    LIST(lender) lenders; // in the order that they are written
} arena;

static size_t padded_bytes(const value *v) {
    return (size_t)round_up((int64_t)v->bytes, CACHE_LINE);
}

static void place_in_gap(arena *a, int number) {
    value *values = a->graph->values.items;
    size_t needed = padded_bytes(&values[number]), end = 0, best_gap = SIZE_MAX, best = a->alive.count;
    for (size_t i = 0; i < a->alive.count; i++) {
        const value *next = &values[a->alive.items[i]];
        size_t gap = next->offset - end;
        if (gap >= needed && gap < best_gap) {
            best = i;
            best_gap = gap;
            values[number].offset = end;
        }
        end = next->offset + padded_bytes(next);
    }
    if (best == a->alive.count) values[number].offset = end;
    if (values[number].offset + needed > a->bytes) a->bytes = values[number].offset + needed;

    if (!LIST_RESERVE(a->graph->failure, a->alive, 1)) return;
    memmove(a->alive.items + best + 1, a->alive.items + best, (a->alive.count++ - best) * sizeof(int));
    a->alive.items[best] = number;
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

static bool place_over_input(arena *a, int position, const place *out) {
    for (size_t i = 0; i < a->alive.count; i++) {
        if (!can_overwrite(a->graph, position, out, a->alive.items[i])) continue;
        value_at(a->graph, out)->offset = a->graph->values.items[a->alive.items[i]].offset;
        a->alive.items[i] = out->value;
        return true;
    }
    return false;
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
    if (p->value == ABSENT || value_at(a->graph, p)->outside || value_at(a->graph, p)->lender ||
        value_at(a->graph, p)->first_use != position)
        return false;
    for (size_t i = 0; i < a->alive.count; i++)
        if (a->alive.items[i] == p->value) return false;
    return true;
}

size_t graph_place_in_arena(graph *g) {
    graph_survey(g);
    arena a = {g};
    if (!failed(g->failure)) find_lenders(&a);
    for (int position = 0; position < (int)g->steps.count && !failed(g->failure); position++) {
        const step *s = g->steps.items[position];
        for (const place *p = s->inputs; p < s->inputs + s->input_count; p++) // empty, or never written
            if (needs_place(&a, p, position)) place_in_gap(&a, p->value);
        for (const place *p = s->outputs; p < s->outputs + s->output_count; p++)
            if (needs_place(&a, p, position) && !place_over_input(&a, position, p) &&
                !place_in_lender(&a, value_at(g, p)))
                place_in_gap(&a, p->value);

        size_t kept = 0;
        for (size_t i = 0; i < a.alive.count; i++)
            if (g->values.items[a.alive.items[i]].last_use > position)
                a.alive.items[kept++] = a.alive.items[i];
        a.alive.count = kept;
    }
    td_free(a.alive.items);
    td_free(a.lenders.items);
    return a.bytes;
}
