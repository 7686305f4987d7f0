// The backward pass. Its order follows the tape's structure alone, so gradients are summed in the same
// order however a compiler ordered the forward calls.
#include "base/table.h"
#include "graph/capture.h"
#include "graph/node.h"

typedef struct visit {
    origin *origin;
    size_t first_slot; // of its outputs
    bool wanted;       // whether it is a target or leads to one
    bool has_target;
} visit;

// The gradient gathered so far for one output of one node.
typedef struct slot {
    td_tensor *gradient; // retained
    bool is_one;
} slot;

typedef struct pass {
    td_context *context;
    backward_ops ops;
    td_tensor *const *targets;
    size_t target_count;
    LIST(visit) visits; // each after all that it was made from
    LIST(slot) slots;
    table visit_of; // by origin
} pass;

struct gradient_call {
    pass *pass;
    const node *node;
    const slot *outputs;
};

static visit *find_visit(const pass *p, const origin *o) {
    int64_t position = o ? table_find(&p->visit_of, (uintptr_t)o) : ABSENT;
    return position == ABSENT ? NULL : &p->visits.items[position];
}

static int output_count(origin *o) {
    return as_node(o) ? as_node(o)->output_count : 1;
}

static void add_visit(pass *p, origin *o) {
    failure *f = &p->context->failure;
    visit v = {o, p->slots.count};
    for (int i = 0; i < output_count(o); i++)
        LIST_PUSH(f, p->slots, (slot){0});
    if (!failed(f) && LIST_PUSH(f, p->visits, v))
        table_put(f, &p->visit_of, (uintptr_t)o, (int64_t)p->visits.count - 1);
}

// Depth first, on a stack of our own: a tape may be a million nodes long.
static void gather_visits(pass *p, origin *root) {
    typedef struct frame {
        origin *origin;
        int next_input;
    } frame;
    failure *f = &p->context->failure;
    LIST(frame) stack = {0};
    LIST_PUSH(f, stack, (frame){root, 0});
    while (stack.count > 0 && !failed(f)) {
        frame *top = &stack.items[stack.count - 1];
        const node *n = as_node(top->origin);
        if (n && top->next_input < n->input_count) {
            origin *input = n->operands[top->next_input++].origin;
            if (input && !find_visit(p, input)) LIST_PUSH(f, stack, (frame){input, 0});
        } else {
            add_visit(p, top->origin);
            stack.count--;
        }
    }
    td_free(stack.items);
}

// The slot of an input whose gradient is wanted, or NULL.
static slot *input_slot(const pass *p, const node *n, int input) {
    const visit *v = find_visit(p, n->operands[input].origin);
    return v && v->wanted ? &p->slots.items[v->first_slot + (size_t)n->operands[input].output] : NULL;
}

static bool leads_to_target(const pass *p, const node *n) {
    for (int i = 0; i < n->input_count; i++)
        if (input_slot(p, n, i)) return true;
    return false;
}

static void mark_wanted(pass *p) {
    for (size_t i = 0; i < p->target_count; i++) {
        visit *v = find_visit(p, p->targets[i]->origin);
        if (v) v->has_target = v->wanted = true;
    }
    for (visit *v = p->visits.items; v < p->visits.items + p->visits.count; v++) {
        const node *n = as_node(v->origin);
        v->wanted |= n ? leads_to_target(p, n) : !p->targets;
    }
}

static void deliver(pass *p, const visit *v) {
    const slot *outputs = &p->slots.items[v->first_slot];
    if (!p->targets && !as_node(v->origin) && outputs->gradient)
        p->ops.deliver(p->context, p->ops.user, 0, v->origin, outputs->gradient);
    for (size_t i = 0; p->targets && v->has_target && i < p->target_count; i++) {
        td_tensor *gradient =
            p->targets[i]->origin == v->origin ? outputs[p->targets[i]->output].gradient : NULL;
        if (gradient) p->ops.deliver(p->context, p->ops.user, i, NULL, gradient);
    }
}

static void pass_back(pass *p, const visit *v) {
    td_context *c = p->context;
    slot *outputs = &p->slots.items[v->first_slot];
    bool reached = false;
    for (int i = 0; i < output_count(v->origin); i++)
        reached |= outputs[i].gradient != NULL;

    td_scope scope = td_scope_begin(c);
    const node *n = as_node(v->origin);
    if (context_ok(c) && v->wanted) deliver(p, v);
    if (context_ok(c) && reached && n && leads_to_target(p, n))
        n->gradient(c, &(gradient_call){p, n, outputs});
    td_scope_end(c, scope);
    for (int i = 0; i < output_count(v->origin); i++)
        td_release(c, outputs[i].gradient);
}

void tape_backward(td_context *c, td_tensor *y, td_tensor *dy, bool dy_is_one, td_tensor *const *targets,
                   size_t target_count, backward_ops ops) {
    pass p = {c, ops, targets, target_count};
    gather_visits(&p, y->origin);
    if (context_ok(c)) {
        mark_wanted(&p);
        capture_mark_backward(c, true);
        size_t seed = find_visit(&p, y->origin)->first_slot + (size_t)y->output;
        p.slots.items[seed] = (slot){td_retain(c, dy), dy_is_one};
        bool was_tracking = c->tracking;
        c->tracking = false;
        for (size_t i = p.visits.count; i-- > 0;)
            pass_back(&p, &p.visits.items[i]);
        c->tracking = was_tracking;
        capture_mark_backward(c, false);
    }
    td_free(p.visits.items);
    td_free(p.slots.items);
    table_free(&p.visit_of);
}

const void *call_options(const gradient_call *call) {
    return call->node->options;
}

int call_input_count(const gradient_call *call) {
    return call->node->input_count;
}

int call_output_count(const gradient_call *call) {
    return call->node->output_count;
}

static td_tensor *restore(td_context *c, const node *n, const saved *s) {
    if (!s->storage) return NULL;
    if (s->storage->version != s->version)
        td_fail(c, TD_ERROR_STATE, "backward: a %s tensor that the gradient of %s needs has been overwritten",
                shape_text(s->layout.rank, s->layout.sizes).text, n->name);
    td_tensor *x = tensor_over(c, s->storage, &s->layout);
    if (x) x->weak = s->weak;
    return x;
}

td_tensor *call_input(td_context *c, const gradient_call *call, int input) {
    return restore(c, call->node, &call->node->operands[input]);
}

td_tensor *call_output(td_context *c, const gradient_call *call, int output) {
    return call_input(c, call, call->node->input_count + output);
}

const layout *call_input_layout(const gradient_call *call, int input) {
    const saved *s = &call->node->operands[input];
    return s->storage ? &s->layout : NULL;
}

const layout *call_output_layout(const gradient_call *call, int output) {
    return call_input_layout(call, call->node->input_count + output);
}

td_tensor *call_gradient(const gradient_call *call, int output) {
    return call->outputs[output].gradient;
}

bool call_gradient_is_one(const gradient_call *call, int output) {
    return call->outputs[output].is_one;
}

bool call_wants(const gradient_call *call, int input) {
    return input_slot(call->pass, call->node, input) != NULL;
}

td_tensor *call_take(td_context *c, gradient_call *call, int input) {
    slot *s = input_slot(call->pass, call->node, input);
    td_tensor *taken = s ? s->gradient : NULL;
    if (!taken) return NULL;
    s->gradient = NULL;
    return tensor_adopt(c, taken);
}

void call_give(td_context *c, gradient_call *call, int input, td_tensor *gradient) {
    slot *s = input_slot(call->pass, call->node, input);
    if (!s || !gradient || !context_ok(c)) return;
    td_tensor *total = call_take(c, call, input);
    s->gradient = td_retain(c, call->pass->ops.add(c, total, gradient, call_input_layout(call, input)));
}
