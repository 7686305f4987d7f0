// Declared graphs: names over a captured plan.
//
// An input with feedback has two tensors. A step reads one and writes the output to the other, and the next
// runs a twin plan in which they have changed places. So feedback copies nothing, and all latches together.
#include "treadle/graph.h"

#include <string.h>

#include "base/builder.h"
#include "base/numbers.h"
#include "graph/draw.h"
#include "ops/shared.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/view.h"

// Its tensors are retained.
typedef struct port {
    char *name;
    caption_role role;
    td_tensor *sides[2]; // its value after an even and after an odd number of turns
    td_tensor *source;   // an output's value in the capture
    td_tensor *start;    // what an input with feedback was set to
    int64_t fed_by;      // the number of that output; ABSENT for no feedback
    bool is_set;
} port;

struct td_graph {
    td_context *context;
    uint64_t capture_id;
    LIST(port) ports;
    graph declared;    // before fusion
    td_plan *plans[2]; // by the turn; the second only with feedback
    int turn;
    int64_t steps;
    bool has_outputs;
};

td_graph *td_graph_begin(td_context *c) {
    if (td_is_capturing(c)) td_fail(c, TD_ERROR_STATE, "graph_begin: a capture is in progress already");
    td_graph *g = c ? allocate_zeroed(&c->failure, 1, sizeof *g) : NULL;
    td_capture_begin(c);
    if (!g || !context_ok(c)) {
        td_free(g);
        return NULL;
    }
    *g = (td_graph){c, c->capture_id};
    return g;
}

static bool is_being_declared(const td_graph *g) {
    return g->context->capture_id == g->capture_id;
}

void td_graph_destroy(td_context *c, td_graph *g) {
    if (!g) return;
    c = g->context;
    if (is_being_declared(g)) c->abandon_capture(c);
    for (port *p = g->ports.items; p < g->ports.items + g->ports.count; p++) {
        td_free(p->name);
        td_tensor *held[] = {p->sides[0], p->sides[1], p->source, p->start};
        for (size_t i = 0; i < LENGTH(held); i++)
            td_release(c, held[i]);
    }
    td_free(g->ports.items);
    graph_free(c, &g->declared);
    td_plan_destroy(c, g->plans[0]);
    td_plan_destroy(c, g->plans[1]);
    td_free(g);
}

static bool check_graph(td_context *c, const char *call, const td_graph *g, bool declaring) {
    if (!g || g->context != c)
        refuse(c, "%s: the graph is %s", call, g ? "another context's" : "NULL");
    else if (declaring ? !is_being_declared(g) : !g->plans[0])
        td_fail(c, TD_ERROR_STATE, "%s: the graph %s", call,
                declaring ? "is no longer being declared" : "is not compiled");
    else if (!declaring && td_is_capturing(c))
        td_fail(c, TD_ERROR_STATE, "%s: a graph cannot be used under capture", call);
    return g && context_ok(c);
}

static port *find_port(const td_graph *g, const char *name) {
    for (size_t i = 0; name && i < g->ports.count; i++)
        if (strcmp(g->ports.items[i].name, name) == 0) return &g->ports.items[i];
    return NULL;
}

// `roles` has a bit for each that will do, and `what` names them.
static port *get_port(td_context *c, const char *call, const td_graph *g, const char *name, unsigned roles,
                      const char *what) {
    port *p = find_port(g, name);
    if (p && roles >> p->role & 1) return context_ok(c) ? p : NULL;
    if (!name) return refuse(c, "%s: name is NULL", call);
    text_builder known = {0};
    for (size_t i = 0; i < g->ports.count; i++)
        if (roles >> g->ports.items[i].role & 1)
            text_print(&c->failure, &known, "%s\"%s\"", known.count ? ", " : "", g->ports.items[i].name);
    refuse(c, "%s: the graph has no %s \"%s\"; it has %s", call, what, name,
           known.count ? known.items : "none");
    td_free(known.items);
    return NULL;
}

static port *add_port(td_context *c, const char *call, td_graph *g, const char *name, caption_role role) {
    if (!check_graph(c, call, g, true)) return NULL;
    if (!name || !*name) return refuse(c, "%s: name is %s", call, name ? "empty" : "NULL");
    if (find_port(g, name)) return refuse(c, "%s: the name \"%s\" is taken", call, name);
    char *copy = LIST_RESERVE(&c->failure, g->ports, 1) ? allocate_text(&c->failure, "%s", name) : NULL;
    if (!copy) return NULL;
    g->ports.items[g->ports.count] = (port){copy, role, .fed_by = ABSENT};
    return &g->ports.items[g->ports.count++];
}

// A retained tensor with values of its own, shaped like `x`.
static td_tensor *hold_like(td_context *c, const td_tensor *x) {
    td_scope scope = td_scope_begin(c);
    td_tensor *held = td_retain(c, tensor_new_outside(c, x->layout.dtype, x->layout.rank, x->layout.sizes));
    td_scope_end(c, scope);
    return held;
}

td_tensor *td_graph_input(td_context *c, td_graph *g, const char *name, td_dtype dtype, td_shape shape) {
    if (!check_shape(c, "graph_input", dtype, shape.rank, shape.sizes)) return NULL;
    td_tensor *x = tensor_new_outside(c, dtype, shape.rank, shape.sizes);
    port *p = add_port(c, "graph_input", g, name, CAPTION_INPUT);
    return p ? p->sides[0] = td_retain(c, x) : NULL;
}

td_tensor *td_graph_parameter(td_context *c, td_graph *g, const char *name, td_tensor *x) {
    if (!x) return refuse(c, "graph_parameter: x is NULL");
    if (x->storage->capture_id)
        return refuse(c, "graph_parameter: x has no values, since it was made under capture; make it before "
                         "td_graph_begin");
    port *p = add_port(c, "graph_parameter", g, name, CAPTION_PARAMETER);
    return p ? p->sides[0] = td_retain(c, x) : NULL;
}

td_tensor *td_graph_output(td_context *c, td_graph *g, const char *name, td_tensor *x) {
    port *p =
        check_tensor(c, "graph_output", "x", x) ? add_port(c, "graph_output", g, name, CAPTION_OUTPUT) : NULL;
    return p ? p->source = td_retain(c, x) : NULL;
}

void td_graph_feedback(td_context *c, td_graph *g, const char *output, const char *input) {
    const char *call = "graph_feedback";
    if (!check_graph(c, call, g, true)) return;
    port *from = get_port(c, call, g, output, 1 << CAPTION_OUTPUT, "output");
    port *to = get_port(c, call, g, input, 1 << CAPTION_INPUT, "input");
    if (!from || !to) return;
    const td_tensor *made = from->source, *taken = to->sides[0];
    if (to->fed_by != ABSENT)
        refuse(c, "%s: \"%s\" is fed by \"%s\" already", call, input, g->ports.items[to->fed_by].name);
    else if (made->layout.dtype != taken->layout.dtype || !layout_same_shape(&made->layout, &taken->layout))
        refuse(c, "%s: output \"%s\" is %s %s, but input \"%s\" is %s %s", call, output,
               td_dtype_name(made->layout.dtype), SHAPE_TEXT(made), input, td_dtype_name(taken->layout.dtype),
               SHAPE_TEXT(taken));
    else
        to->fed_by = from - g->ports.items;
}

// Captures the writes that end a step. An output that is fed back lives in the input that it becomes.
static void capture_outputs(td_context *c, td_graph *g) {
    port *ports = g->ports.items;
    for (port *p = ports; p < ports + g->ports.count && context_ok(c); p++) {
        if (p->fed_by == ABSENT) continue;
        port *from = &ports[p->fed_by];
        p->start = hold_like(c, from->source);
        p->sides[1] = hold_like(c, from->source);
        copy_untracked(c, p->sides[1], from->source);
        for (int side = 0; side < 2; side++)
            if (!from->sides[side]) from->sides[side] = td_retain(c, p->sides[side]);
    }
    bool any = false;
    for (port *p = ports; p < ports + g->ports.count && context_ok(c); p++) {
        any |= p->role == CAPTION_OUTPUT;
        if (p->role != CAPTION_OUTPUT || p->sides[0]) continue;
        p->sides[0] = hold_like(c, p->source);
        copy_untracked(c, p->sides[0], p->source);
    }
    if (!any) refuse(c, "graph_compile: the graph has no output; name one with td_graph_output");
}

static void check_inputs_unwritten(td_context *c, const td_graph *g) {
    for (const port *p = g->ports.items; p < g->ports.items + g->ports.count && context_ok(c); p++) {
        const value *v =
            p->role == CAPTION_INPUT ? graph_find_outside(&g->declared, p->sides[0]->storage) : NULL;
        if (v && v->writers > 0)
            refuse(c, "graph_compile: an op writes to input \"%s\"; make it a parameter, or use feedback",
                   p->name);
    }
}

// Makes the two tensors of each input with feedback change places in `twin`. Returns whether there are any.
static bool exchange_sides(td_context *c, const td_graph *g, graph *twin) {
    bool any = false;
    for (const port *p = g->ports.items; p < g->ports.items + g->ports.count && context_ok(c); p++) {
        if (p->fed_by == ABSENT) continue;
        value *values[] = {graph_find_outside(twin, p->sides[0]->storage),
                           graph_find_outside(twin, p->sides[1]->storage)};
        for (int side = 0; side < 2; side++) {
            if (!values[side]) continue;
            storage_release(c, values[side]->outside);
            values[side]->outside = storage_retain(p->sides[!side]->storage);
        }
        any = true;
    }
    return any;
}

void td_graph_compile(td_context *c, td_graph *g, td_plan_options options) {
    if (check_graph(c, "graph_compile", g, true)) capture_outputs(c, g);
    if (!g || g->context != c || !is_being_declared(g) || !capture_finish(c, &g->declared)) return;
    if (!context_ok(c)) return;
    graph_remove_dead(&g->declared);
    graph_survey(&g->declared);
    check_inputs_unwritten(c, g);

    graph twin = graph_copy(&g->declared);
    if (exchange_sides(c, g, &twin))
        g->plans[1] = plan_compile(c, "graph_compile", twin, options);
    else
        graph_free(c, &twin);
    g->plans[0] = plan_compile(c, "graph_compile", graph_copy(&g->declared), options);
}

static td_tensor *side_of(const port *p, int turn) {
    return p->sides[turn] ? p->sides[turn] : p->sides[0];
}

void td_graph_set(td_context *c, td_graph *g, const char *name, td_tensor *x) {
    const char *call = "graph_set";
    if (!check_graph(c, call, g, false) || !check_tensor(c, call, "x", x)) return;
    port *p = get_port(c, call, g, name, 1 << CAPTION_INPUT | 1 << CAPTION_PARAMETER, "input or parameter");
    if (!p) return;
    td_tensor *target = side_of(p, g->turn);
    if (!layout_same_shape(&x->layout, &target->layout))
        refuse(c, "%s: \"%s\" is %s, but x is %s", call, name, SHAPE_TEXT(target), SHAPE_TEXT(x));
    if (!context_may_run(c)) return;
    c->uninterruptible = true;
    copy_untracked(c, target, x);
    if (p->start) copy_untracked(c, p->start, target);
    c->uninterruptible = false;
    p->is_set = context_ok(c);
    g->has_outputs = false;
}

static bool check_set(td_context *c, const char *call, const port *p) {
    if (p->role == CAPTION_INPUT && !p->is_set)
        td_fail(c, TD_ERROR_STATE, "%s: input \"%s\" has not been set", call, p->name);
    return context_ok(c);
}

void td_graph_step(td_context *c, td_graph *g, int64_t count) {
    if (!check_graph(c, "graph_step", g, false)) return;
    if (count < 0 || count > INT32_MAX) refuse(c, "graph_step: count is %lld", (long long)count);
    for (size_t i = 0; i < g->ports.count; i++)
        check_set(c, "graph_step", &g->ports.items[i]);
    for (int64_t i = 0; i < count && context_may_run(c); i++) {
        td_replay(c, g->plans[g->turn]);
        g->has_outputs = context_ok(c);
        if (!g->has_outputs) return;
        if (g->plans[1]) g->turn = !g->turn;
        g->steps++;
    }
}

void td_graph_reset(td_context *c, td_graph *g) {
    if (!check_graph(c, "graph_reset", g, false) || !context_may_run(c)) return;
    c->uninterruptible = true;
    for (const port *p = g->ports.items; p < g->ports.items + g->ports.count; p++)
        if (p->start && p->is_set) copy_untracked(c, p->sides[g->turn], p->start);
    c->uninterruptible = false;
    g->steps = 0;
    g->has_outputs = false;
}

int64_t td_graph_steps(const td_graph *g) {
    return g ? g->steps : 0;
}

static td_tensor *peek(td_context *c, const char *call, const td_graph *g, const char *name) {
    const port *p = check_graph(c, call, g, false) ? get_port(c, call, g, name, ~0u, "tensor") : NULL;
    if (p && p->role == CAPTION_OUTPUT && !g->has_outputs)
        td_fail(c, TD_ERROR_STATE, "%s: output \"%s\" has no value until the next step", call, name);
    return p && check_set(c, call, p) ? td_detach(c, side_of(p, g->turn)) : NULL;
}

td_tensor *td_graph_peek(td_context *c, const td_graph *g, const char *name) {
    return peek(c, "graph_peek", g, name);
}

td_tensor *td_graph_read(td_context *c, const td_graph *g, const char *name) {
    td_scope scope = td_scope_begin(c);
    td_tensor *view = peek(c, "graph_read", g, name);
    return td_scope_return(c, scope, view ? td_copy(c, view) : NULL);
}

const td_plan *td_graph_plan(const td_graph *g) {
    return g ? g->plans[0] : NULL;
}

char *td_graph_draw(td_context *c, const td_graph *g, bool fused) {
    if (!check_graph(c, "graph_draw", g, false)) return NULL;
    caption *captions = allocate_zeroed(&c->failure, g->ports.count, sizeof(caption));
    if (!captions) return NULL;
    for (size_t i = 0; i < g->ports.count; i++) {
        const port *p = &g->ports.items[i];
        captions[i] = (caption){p->name, side_of(p, p->role == CAPTION_OUTPUT), p->role,
                                p->fed_by == ABSENT ? NULL : &captions[p->fed_by]};
    }
    char *text =
        graph_draw(&c->failure, fused ? plan_graph(g->plans[0]) : &g->declared, captions, g->ports.count);
    td_free(captions);
    return text;
}
