// Passes that store less of the forward pass and change no bit: keeping a value in bf16 when all its
// readers round it so, and computing a value again when the backward pass needs it.
#include "graph/graph.h"

// Per value: whether some operand stands in the way of bf16.
static void mark_wide(const step *s, bool *wide) {
    const program *p = step_program(s);
    unsigned can_write = p && p->length < PROGRAM_LENGTH - PROGRAM_OUTPUTS ? ~0u : s->op.writes_bf16;
    for (int i = 0; i < s->input_count; i++)
        if (s->inputs[i].value != ABSENT && !(s->op.rounds_inputs >> i & 1)) wide[s->inputs[i].value] = true;
    for (const place *out = s->outputs; out < s->outputs + s->output_count; out++)
        if (out->value != ABSENT && (!(can_write >> (out - s->outputs) & 1) || out->layout.dtype != TD_F32))
            wide[out->value] = true;
}

static void narrow_operands(step *s, const bool *wide) {
    program *p = step_program(s);
    for (place *in = s->inputs; in < s->inputs + s->input_count; in++)
        if (in->value != ABSENT && !wide[in->value]) in->layout.dtype = TD_BF16;
    for (int i = 0; i < s->output_count; i++) {
        if (s->outputs[i].value == ABSENT || wide[s->outputs[i].value]) continue;
        s->outputs[i].layout.dtype = TD_BF16;
        if (p) p->results[i] = (uint8_t)program_cast(p, p->results[i], TD_BF16);
    }
}

void graph_narrow(graph *g) {
    graph_survey(g);
    bool *wide = allocate_zeroed(g->failure, g->values.count, sizeof *wide);
    if (!wide) return;
    for (size_t i = 0; i < g->values.count; i++) {
        const value *v = &g->values.items[i];
        wide[i] = v->outside || v->encoding != ENCODING_PLAIN || v->readers == 0 || v->writers == 0;
    }
    for (size_t i = 0; i < g->steps.count; i++)
        mark_wide(g->steps.items[i], wide);
    for (size_t i = 0; i < g->steps.count; i++)
        narrow_operands(g->steps.items[i], wide);
    for (size_t i = 0; i < g->values.count; i++)
        if (!wide[i]) g->values.items[i].bytes /= 2;
    td_free(wide);
}

typedef struct recomputation {
    graph *graph;
    td_recompute policy;
    LIST(step *) steps; // the new graph's
    int *stand_in;      // per original value: what the backward pass reads instead, or ABSENT if undecided
    bool *stored;       // per original value: whether the backward pass reads it
} recomputation;

static bool should_repeat(const recomputation *r, const place *p, int now) {
    const graph *g = r->graph;
    const value *v = value_at(g, p);
    if (!value_is_simple(v) || v->keep) return false;
    const step *s = g->steps.items[v->last_write];
    if (s->backward || !step_is_pure(g, s)) return false;
    if (r->policy == TD_RECOMPUTE_CHEAP) {
        if (!s->op.cheap || dtype_size(p->layout.dtype) < 4) return false;
        for (const place *in = s->inputs; in < s->inputs + s->input_count; in++)
            if (in->value != ABSENT && !value_at(g, in)->outside && !r->stored[in->value]) return false;
    }
    return inputs_last_until(g, v->last_write, now);
}

// Points `p`, an input of a step about to run before step `now`, at a fresh computation if it should have
// one.
static void obtain(recomputation *r, place *p, int now, int depth) {
    enum { MAX_DEPTH = 200 };
    graph *g = r->graph;
    if (p->value == ABSENT || failed(g->failure)) return;
    int *stand_in = &r->stand_in[p->value];
    if (*stand_in == ABSENT && (depth > MAX_DEPTH || !should_repeat(r, p, now))) *stand_in = p->value;
    if (*stand_in == ABSENT) {
        step *again = step_copy(g, g->steps.items[value_at(g, p)->last_write]);
        if (!again) return;
        again->backward = true;
        for (int i = 0; i < again->input_count; i++)
            obtain(r, &again->inputs[i], now, depth + 1);
        for (place *out = again->outputs; out < again->outputs + again->output_count; out++) {
            if (out->value == ABSENT) continue;
            value fresh = *value_at(g, out);
            if (LIST_PUSH(g->failure, g->values, fresh))
                out->value = r->stand_in[out->value] = (int)g->values.count - 1;
        }
        if (!LIST_PUSH(g->failure, r->steps, again)) td_free(again);
    }
    if (*stand_in != ABSENT) p->value = *stand_in;
}

static void repeat_where_needed(recomputation *r) {
    graph *g = r->graph;
    for (size_t i = 0; i < g->values.count; i++)
        r->stand_in[i] = ABSENT;
    for (size_t i = 0; i < g->steps.count; i++) {
        const step *s = g->steps.items[i];
        for (const place *p = s->inputs; s->backward && p < s->inputs + s->input_count; p++)
            if (p->value != ABSENT) r->stored[p->value] = true;
    }
    for (int now = 0; now < (int)g->steps.count; now++) {
        step *s = step_copy(g, g->steps.items[now]);
        for (int i = 0; s && s->backward && i < s->input_count; i++)
            obtain(r, &s->inputs[i], now, 0);
        if (!s || !LIST_PUSH(g->failure, r->steps, s)) td_free(s);
    }
}

void graph_recompute(graph *g, td_recompute policy) {
    graph_survey(g);
    recomputation r = {g, policy};
    r.stand_in = allocate_zeroed(g->failure, g->values.count, sizeof *r.stand_in);
    r.stored = allocate_zeroed(g->failure, g->values.count, sizeof *r.stored);
    if (r.stand_in && r.stored) repeat_where_needed(&r);
    for (int i = 0; i < (int)g->steps.count; i++)
        graph_remove(g, i);
    td_free(g->steps.items);
    g->steps.items = r.steps.items;
    g->steps.count = r.steps.count;
    g->steps.capacity = r.steps.capacity;
    td_free(r.stand_in);
    td_free(r.stored);
}
