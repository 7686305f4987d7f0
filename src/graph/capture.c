// Recording ops into a graph.
#include "graph/capture.h"

#include <string.h>

#include "graph/graph.h"

typedef struct capture {
    graph graph;
    table value_of;           // by the storage's address
    LIST(storage *) captured; // retained, so that no address comes round again
    bool backward;
} capture;

bool capture_finish(td_context *c, graph *g) {
    capture *ended = c->capture;
    if (!ended) return false;
    c->capture = NULL;
    c->capture_id = 0;
    *g = ended->graph;
    for (size_t i = 0; i < ended->captured.count; i++)
        storage_release(c, ended->captured.items[i]);
    td_free(ended->captured.items);
    table_free(&ended->value_of);
    td_free(ended);
    return true;
}

static void abandon(td_context *c) {
    graph g;
    if (capture_finish(c, &g)) graph_free(c, &g);
}

void td_capture_begin(td_context *c) {
    static _Atomic uint64_t captures;
    if (!context_ok(c)) return;
    if (c->capture) {
        td_fail(c, TD_ERROR_STATE, "capture_begin: a capture is in progress already");
        return;
    }
    c->capture = allocate_zeroed(&c->failure, 1, sizeof(capture));
    if (!c->capture) return;
    c->capture->graph.failure = &c->failure;
    c->capture_id = atomic_fetch_add(&captures, 1) + 1;
    c->abandon_capture = abandon;
}

bool td_is_capturing(const td_context *c) {
    return c && c->capture;
}

// The number of the value for `s`, added if it is new; ABSENT on failure.
static int value_for(capture *into, storage *s) {
    graph *g = &into->graph;
    int64_t number = table_find(&into->value_of, (uintptr_t)s);
    if (number != ABSENT) return (int)number;
    number = (int64_t)g->values.count;
    if (!LIST_RESERVE(g->failure, g->values, 1) || !LIST_RESERVE(g->failure, into->captured, 1) ||
        !table_put(g->failure, &into->value_of, (uintptr_t)s, number))
        return ABSENT;
    into->captured.items[into->captured.count++] = storage_retain(s);
    g->values.items[g->values.count++] =
        (value){s->capture_id ? NULL : storage_retain(s), s->bytes, s->encoding};
    return (int)number;
}

static void set_places(capture *into, place *places, td_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        places[i] =
            tensors[i] ? (place){value_for(into, tensors[i]->storage), tensors[i]->layout} : (place){ABSENT};
}

bool capture_step(td_context *c, const op *o, const void *options, td_tensor *const *inputs, int input_count,
                  td_tensor *const *outputs, int output_count) {
    graph *g = &c->capture->graph;
    if (!LIST_RESERVE(g->failure, g->steps, 1)) return false;
    step *s = allocate_zeroed(g->failure, 1, sizeof *s + o->options_size);
    if (!s) return false;
    g->steps.items[g->steps.count++] = s;
    s->op = *o;
    s->backward = c->capture->backward;
    s->input_count = input_count;
    s->output_count = output_count;
    set_places(c->capture, s->inputs, inputs, input_count);
    set_places(c->capture, s->outputs, outputs, output_count);
    if (o->options_size) memcpy(s->options, options, o->options_size);

    program *p = step_program(s); // cleared past its end, so that equal programs are equal bytes
    if (p) {
        memset(p->results + p->output_count, 0, sizeof p->results - p->output_count);
        memset(p->code + p->length, 0, sizeof p->code - p->length * sizeof(instruction));
    }
    return context_ok(c);
}

void capture_mark_backward(td_context *c, bool backward) {
    if (c->capture) c->capture->backward = backward;
}

td_tensor *td_keep(td_context *c, td_tensor *x) {
    if (!x) return refuse(c, "keep: x is NULL");
    if (!context_ok(c)) return NULL;
    int number = c->capture && x->storage->capture_id ? value_for(c->capture, x->storage) : ABSENT;
    if (number != ABSENT) c->capture->graph.values.items[number].keep = true;
    return context_ok(c) ? x : NULL;
}
