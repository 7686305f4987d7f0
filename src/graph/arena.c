// The memory plan. Going through the steps in order, each value takes over an input that ends there, if its
// kernel can run in place, or else the tightest gap among the values still alive.
#include <string.h>

#include "base/numbers.h"
#include "graph/graph.h"

typedef struct arena {
    graph *graph;
    LIST(int) alive; // values, by offset
    size_t bytes;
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

static bool needs_place(const arena *a, const place *p, int position) {
    if (p->value == ABSENT || value_at(a->graph, p)->outside || value_at(a->graph, p)->first_use != position)
        return false;
    for (size_t i = 0; i < a->alive.count; i++)
        if (a->alive.items[i] == p->value) return false;
    return true;
}

size_t graph_place_in_arena(graph *g) {
    graph_survey(g);
    arena a = {g};
    for (int position = 0; position < (int)g->steps.count && !failed(g->failure); position++) {
        const step *s = g->steps.items[position];
        for (const place *p = s->inputs; p < s->inputs + s->input_count; p++) // empty, or never written
            if (needs_place(&a, p, position)) place_in_gap(&a, p->value);
        for (const place *p = s->outputs; p < s->outputs + s->output_count; p++)
            if (needs_place(&a, p, position) && !place_over_input(&a, position, p))
                place_in_gap(&a, p->value);

        size_t kept = 0;
        for (size_t i = 0; i < a.alive.count; i++)
            if (g->values.items[a.alive.items[i]].last_use > position)
                a.alive.items[kept++] = a.alive.items[i];
        a.alive.count = kept;
    }
    td_free(a.alive.items);
    return a.bytes;
}
