// Passes that remove work: steps that nothing needs, steps done twice, and copies.
#include <string.h>

#include "graph/graph.h"

static bool is_needed(const graph *g, const step *s) {
    for (const place *p = s->outputs; p < s->outputs + s->output_count; p++)
        if (p->value != ABSENT && (value_at(g, p)->outside || value_at(g, p)->readers > 0)) return true;
    return false;
}

void graph_remove_dead(graph *g) {
    graph_survey(g);
    for (int i = (int)g->steps.count - 1; i >= 0; i--) {
        const step *s = g->steps.items[i];
        if (is_needed(g, s)) continue;
        for (const place *p = s->inputs; p < s->inputs + s->input_count; p++)
            if (p->value != ABSENT) value_at(g, p)->readers--;
        graph_remove(g, i);
    }
}

static uint64_t step_hash(const step *s) {
    uint64_t hash = s->op.kernel;
    for (int i = 0; i < s->input_count; i++)
        hash = hash * 1000003 + (uint64_t)s->inputs[i].value;
    const program *p = step_program(s);
    return p ? hash * 1000003 + p->code[p->results[0]].function : hash;
}

static bool steps_match(const graph *g, const step *a, const step *b) {
    if (a->op.kernel != b->op.kernel || a->op.options_size != b->op.options_size ||
        a->input_count != b->input_count || a->output_count != b->output_count ||
        memcmp(a->options, b->options, a->op.options_size) != 0)
        return false;
    for (int i = 0; i < a->input_count; i++)
        if (!places_equal(&a->inputs[i], &b->inputs[i])) return false;
    for (int i = 0; i < a->output_count; i++) {
        const place *x = &a->outputs[i], *y = &b->outputs[i];
        if ((x->value == ABSENT) != (y->value == ABSENT)) return false;
        if (x->value != ABSENT &&
            (!layout_equal(&x->layout, &y->layout) || value_at(g, x)->bytes != value_at(g, y)->bytes))
            return false;
    }
    return true;
}

// Makes the steps after `position` read the values that `original` wrote, where they read those of `repeat`.
static void redirect_readers(graph *g, int position, const step *repeat, const step *original) {
    for (int output = 0; output < repeat->output_count; output++) {
        const place *from = &repeat->outputs[output], *to = &original->outputs[output];
        if (from->value == ABSENT) continue;
        value_at(g, to)->keep |= value_at(g, from)->keep;
        for (int i = position + 1; i <= value_at(g, from)->last_use; i++) {
            step *reader = g->steps.items[i];
            for (place *p = reader->inputs; p < reader->inputs + reader->input_count; p++)
                if (p->value == from->value) p->value = to->value;
        }
    }
}

void graph_merge_repeats(graph *g) {
    graph_survey(g);
    table latest = {0}; // the last step with each hash
    for (int i = 0; i < (int)g->steps.count && !failed(g->failure); i++) {
        const step *s = g->steps.items[i];
        if (!step_is_pure(g, s)) continue;
        int earlier = (int)table_find(&latest, step_hash(s));
        if (earlier != ABSENT && steps_match(g, g->steps.items[earlier], s) &&
            inputs_last_until(g, earlier, i)) {
            redirect_readers(g, i, s, g->steps.items[earlier]);
            graph_remove(g, i);
        } else {
            table_put(g->failure, &latest, step_hash(s), i);
        }
    }
    table_free(&latest);
}

// Turns `l`, a layout over a contiguous value, into one over `target`, where that value's elements go.
static bool rebase(layout *l, const layout *target) {
    column_block r;
    if (!layout_runs(target, &r)) return false;
    if (r.pitch == r.length) {
        l->offset += target->offset;
        return true;
    }
    int64_t column = l->offset % r.length, reach = column;
    l->offset = target->offset + l->offset / r.length * r.pitch + column;
    for (int axis = 0; axis < l->rank; axis++) {
        if (l->strides[axis] % r.length == 0)
            l->strides[axis] = l->strides[axis] / r.length * r.pitch;
        else
            reach += (l->sizes[axis] - 1) * l->strides[axis];
    }
    return reach < r.length;
}

// Whether the one step that makes `source` can write it straight to a target with gaps.
static bool can_write_strided(const graph *g, const place *source, const place *target) {
    const value *v = value_at(g, source);
    const step *writer = g->steps.items[v->first_use];
    if (v->writers != 1 || v->readers != 1 || writer->op.strides == OUTPUTS_CONTIGUOUS) return false;
    for (const place *p = writer->outputs; p < writer->outputs + writer->output_count; p++) {
        layout l = p->layout;
        if (p->value == source->value)
            return place_is_whole(g, p) && rebase(&l, &target->layout) &&
                   (writer->op.strides == OUTPUTS_ANY_STRIDES || l.strides[l.rank - 1] == 1);
    }
    return false;
}

static bool is_untouched(const graph *g, const place *p, int first, int end) {
    for (int i = first; i < end; i++)
        if (step_reads(g, g->steps.items[i], p) || step_writes(g, g->steps.items[i], p)) return false;
    return true;
}

// Whether `source`, which the step at `position` copies to `target`, can live there from the start.
static bool can_live_in(const graph *g, int position, const place *source, const place *target) {
    const value *v = value_at(g, source);
    if (v->outside || v->last_use != position || source->value == target->value ||
        !place_is_whole(g, source) || source->layout.dtype != target->layout.dtype ||
        !layout_same_shape(&source->layout, &target->layout))
        return false;
    if (!layout_is_contiguous(&target->layout) && !can_write_strided(g, source, target)) return false;

    const step *copy = g->steps.items[position];
    for (const place *p = copy->inputs + 1; p < copy->inputs + copy->input_count; p++)
        if (p->value == source->value || places_may_overlap(g, p, target)) return false;
    return is_untouched(g, target, v->first_use, position);
}

// For a value that takes over the uses of another. A new survey each time would cost the square of the steps.
static void extend_back(value *target, const value *source) {
    if (source->first_use < target->first_use) target->first_use = source->first_use;
}

// Where the step at `position` copies a product's result with its axes permuted, has the product write each
// row straight to its place, as after attention's heads.
static bool write_permuted(graph *g, int position) {
    const place *source = g->steps.items[position]->inputs, *target = g->steps.items[position]->outputs;
    const value *v = value_at(g, source);
    step *writer = g->steps.items[v->first_use];
    place *made = writer->outputs, moved = {target->value, made->layout};
    const layout *from = &source->layout;
    if (!value_is_simple(v) || v->readers != 1 || !step_is_product(writer) ||
        writer->op.strides != OUTPUTS_ANY_STRIDES || made->value != source->value ||
        !place_is_whole(g, made) || from->offset != 0 || from->dtype != target->layout.dtype ||
        !layout_same_shape(from, &target->layout) || layout_count(from) != layout_count(&made->layout))
        return false;
    moved.layout.offset = target->layout.offset;
    for (int axis = 0; axis < made->layout.rank; axis++) {
        int match = 0;
        while (match < from->rank && (from->sizes[match] != made->layout.sizes[axis] ||
                                      from->strides[match] != made->layout.strides[axis]))
            match++;
        if (match == from->rank && made->layout.sizes[axis] != 1) return false;
        if (match < from->rank) moved.layout.strides[axis] = target->layout.strides[match];
    }
    if (moved.layout.strides[moved.layout.rank - 1] != 1 || !is_untouched(g, target, v->first_use, position))
        return false;
    *made = moved;
    extend_back(value_at(g, target), v);
    return true;
}

static void move_places(place *places, int count, int from, const place *target) {
    for (place *p = places; p < places + count; p++) {
        if (p->value != from) continue;
        p->value = target->value;
        rebase(&p->layout, &target->layout);
    }
}

// From the last step back, so that a chain of copies all end up in the last one's target.
void graph_skip_copies(graph *g) {
    graph_survey(g);
    for (int position = (int)g->steps.count - 1; position >= 0; position--) {
        step *s = g->steps.items[position];
        bool is_copy = step_is_copy(s);
        if (!(is_copy || s->op.extends_input) || !can_live_in(g, position, s->inputs, s->outputs)) {
            if (is_copy && write_permuted(g, position)) graph_remove(g, position);
            continue;
        }

        place source = s->inputs[0], target = s->outputs[0];
        for (int i = value_at(g, &source)->first_use; i <= position; i++) {
            step *user = g->steps.items[i];
            move_places(user->inputs, user->input_count, source.value, &target);
            move_places(user->outputs, user->output_count, source.value, &target);
        }
        value *from = value_at(g, &source), *to = value_at(g, &target);
        extend_back(to, from);
        to->readers += from->readers - is_copy;
        to->writers += from->writers - is_copy;
        if (is_copy) graph_remove(g, position);
    }
}
