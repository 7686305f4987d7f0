// What the passes ask of a graph: who uses a value, and which operands may meet in memory.
#include "graph/graph.h"

#include "base/numbers.h"

void graph_free(td_context *c, graph *g) {
    for (size_t i = 0; i < g->steps.count; i++)
        td_free(g->steps.items[i]);
    for (size_t i = 0; i < g->values.count; i++)
        if (g->values.items[i].outside) storage_release(c, g->values.items[i].outside);
    td_free(g->steps.items);
    td_free(g->values.items);
}

graph graph_copy(const graph *g) {
    graph copy = {g->failure};
    for (size_t i = 0; i < g->values.count && LIST_PUSH(g->failure, copy.values, g->values.items[i]); i++)
        if (g->values.items[i].outside) storage_retain(g->values.items[i].outside);
    for (size_t i = 0; i < g->steps.count && LIST_RESERVE(g->failure, copy.steps, 1); i++)
        copy.steps.items[copy.steps.count++] = step_copy(&copy, g->steps.items[i]);
    return copy;
}

value *graph_find_outside(const graph *g, const storage *s) {
    for (size_t i = 0; i < g->values.count; i++)
        if (g->values.items[i].outside == s) return &g->values.items[i];
    return NULL;
}

static void count_uses(graph *g, int position, const place *places, int count, bool reads, bool writes) {
    for (const place *p = places; p < places + count; p++) {
        if (p->value == ABSENT) continue;
        value *v = value_at(g, p);
        if (v->first_use == ABSENT) v->first_use = position;
        v->last_use = position;
        v->readers += reads;
        v->writers += writes;
        if (writes) v->last_write = position;
    }
}

void graph_survey(graph *g) {
    for (size_t i = 0; i < g->values.count; i++) {
        value *v = &g->values.items[i];
        g->has_wrapped |= v->outside && v->outside->wrapped;
        v->writers = v->readers = 0;
        v->first_use = v->last_use = v->last_write = ABSENT;
    }
    int kept = 0;
    for (size_t i = 0; i < g->steps.count; i++) {
        step *s = g->steps.items[i];
        if (!s) continue;
        count_uses(g, kept, s->inputs, s->input_count, true, false);
        count_uses(g, kept, s->outputs, s->output_count, s->op.updates, true);
        g->steps.items[kept++] = s;
    }
    g->steps.count = (size_t)kept;
}

step *step_copy(graph *g, const step *s) {
    return allocate_copy(g->failure, s, sizeof *s + s->op.options_size);
}

void graph_remove(graph *g, int position) {
    td_free(g->steps.items[position]);
    g->steps.items[position] = NULL;
}

program *step_program(const step *s) {
    if (step_is_product(s)) return &((product_options *)s->options)->epilogue;
    return s->op.kernel == KERNEL_MAP ? (program *)s->options : NULL;
}

bool step_is_pure(const graph *g, const step *s) {
    for (const place *p = s->outputs; p < s->outputs + s->output_count; p++)
        if (p->value != ABSENT && !value_is_simple(value_at(g, p))) return false;
    return !s->op.updates;
}

bool places_equal(const place *a, const place *b) {
    return a->value == b->value && (a->value == ABSENT || layout_equal(&a->layout, &b->layout));
}

// Different storages can meet only if a caller wrapped memory that is in both.
static bool storages_overlap(const storage *a, const storage *b) {
    if (!a || !b || !(a->wrapped || b->wrapped)) return false;
    uintptr_t first = (uintptr_t)a->buffer, second = (uintptr_t)b->buffer;
    return first < second + b->bytes && second < first + a->bytes;
}

bool places_may_overlap(const graph *g, const place *a, const place *b) {
    if (a->value == ABSENT || b->value == ABSENT) return false;
    if (a->value != b->value) return storages_overlap(value_at(g, a)->outside, value_at(g, b)->outside);
    return layouts_may_overlap(&a->layout, &b->layout);
}

bool place_is_whole(const graph *g, const place *p) {
    const layout *l = &p->layout;
    return l->offset == 0 && layout_is_contiguous(l) &&
           (size_t)(layout_count(l) * dtype_size(l->dtype)) == value_at(g, p)->bytes;
}

static bool any_overlaps(const graph *g, const place *places, int count, const place *p) {
    for (int i = 0; i < count; i++)
        if (places_may_overlap(g, &places[i], p)) return true;
    return false;
}

bool step_reads(const graph *g, const step *s, const place *p) {
    return s && (any_overlaps(g, s->inputs, s->input_count, p) || (s->op.updates && step_writes(g, s, p)));
}

bool step_writes(const graph *g, const step *s, const place *p) {
    return s && any_overlaps(g, s->outputs, s->output_count, p);
}

bool inputs_last_until(const graph *g, int position, int later) {
    const step *s = g->steps.items[position];
    for (const place *p = s->inputs; p < s->inputs + s->input_count; p++) {
        if (p->value == ABSENT) continue;
        const value *v = value_at(g, p);
        if (v->outside ? v->writers == 0 && !g->has_wrapped : v->last_write < position) continue;
        for (int i = position; i < later; i++)
            if (step_writes(g, g->steps.items[i], p)) return false;
    }
    return true;
}
