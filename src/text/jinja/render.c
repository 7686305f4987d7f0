// Running a parsed template.
#include "text/jinja/builtins.h"
#include "text/jinja/tree.h"

typedef struct binding {
    value name, bound;
    struct binding *next;
} binding;

// The template has one, and so has each round of a loop, call of a macro and captured block.
typedef struct scope {
    binding *bindings;
    struct scope *outer;
} scope;

typedef enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static value evaluate(machine *m, scope *s, const node *n);
static flow run(machine *m, scope *s, const node *statements, value *out);

static scope *scope_within(machine *m, scope *outer) {
    scope *s = jinja_allocate(m, sizeof *s);
    if (s) s->outer = outer;
    return s;
}

static binding *binding_in(machine *m, const scope *s, value name) {
    binding *b = s->bindings;
    while (b && !texts_equal(m, &b->name, &name))
        b = b->next;
    return b;
}

static void bind_name(machine *m, scope *s, value name, value bound) {
    if (!s) return;
    binding *b = binding_in(m, s, name);
    if (!b && (b = jinja_allocate(m, sizeof *b))) b->name = name, b->next = s->bindings, s->bindings = b;
    if (b) b->bound = bound;
}

static value look_up(machine *m, const scope *s, value name) {
    for (; s; s = s->outer) {
        const binding *b = binding_in(m, s, name);
        if (b) return b->bound;
    }
    const builtin *global = find_builtin(AS_GLOBAL, name);
    name.kind = IS_UNDEFINED;
    return global ? function_value(m, (function){global}) : name;
}

static void assign(machine *m, scope *s, const node *target, value v) {
    if (target->kind == NODE_NAME) {
        bind_name(m, s, target->constant, v);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value space = evaluate(m, s, target->subject);
        if (space.kind == IS_NAMESPACE)
            set_attribute(m, space, target->constant, v);
        else
            jinja_mismatch(m, "setting an attribute", space);
    } else {
        value items = iterate(m, v);
        size_t count = 0;
        for (const node *name = target->operand; name; name = name->next, count++)
            if (count < items.count) assign(m, s, name, items.items[count]);
        if (count != items.count) jinja_fail(m, "%zu names cannot take %zu values", count, items.count);
    }
}

static value capture(machine *m, scope *s, const node *statements) {
    value text = EMPTY(IS_TEXT);
    run(m, s, statements, &text);
    return text;
}

static call_arguments evaluate_arguments(machine *m, scope *s, const node *chain) {
    call_arguments given = {EMPTY(IS_LIST), EMPTY(IS_MAP)};
    for (const node *n = chain; n; n = n->next)
        if (n->spread)
            given.named = with_entries(m, given.named, evaluate(m, s, n));
        else if (n->keyword.kind == IS_TEXT)
            given.named = with_entry(m, given.named, n->keyword, evaluate(m, s, n));
        else
            given.ordered = with_item(m, given.ordered, evaluate(m, s, n));
    return given;
}

static value call_macro(machine *m, const function *f, call_arguments given) {
    scope *s = scope_within(m, f->scope);
    size_t place = 0, named = 0;
    for (const node *parameter = f->macro->operand; s && parameter; parameter = parameter->next, place++) {
        const value *argument = place < given.ordered.count ? &given.ordered.items[place] : NULL;
        if (!argument && (argument = entry_of(m, given.named, parameter->constant))) named++;
        bind_name(m, s, parameter->constant, argument ? *argument : evaluate(m, s, parameter->subject));
    }
    if (place < given.ordered.count || named < length_of(m, given.named))
        return refuse_arguments(m, text_in(f->macro->target->constant));
    return capture(m, s, f->macro->body);
}

static value call(machine *m, value callee, call_arguments given) {
    if (callee.kind != IS_FUNCTION) return jinja_mismatch(m, "a call", callee);
    const function *f = callee.function;
    return f->macro ? call_macro(m, f, given) : call_builtin(m, f->builtin, f->self, given);
}

static value fill(machine *m, scope *s, value container, const node *chain) {
    for (const node *n = chain; n; n = n->next) {
        value item = evaluate(m, s, n);
        if (container.kind == IS_MAP && (n = n->next))
            container = with_entry(m, container, item, evaluate(m, s, n));
        else
            container = with_item(m, container, item);
        if (!n) break;
    }
    return container;
}

static value compare(machine *m, scope *s, value left, const node *chain) {
    for (const node *n = chain; n; n = n->next) {
        value right = evaluate(m, s, n->operand);
        if (!is_true(operate(m, n->symbol, left, right))) return boolean_value(false);
        left = right;
    }
    return boolean_value(true);
}

static value apply(machine *m, scope *s, const node *n, value subject) {
    switch (n->kind) {
    case NODE_NAME: return look_up(m, s, n->constant);
    case NODE_CONTAINER: return fill(m, s, n->constant, n->operand);
    case NODE_ATTRIBUTE:
        return (n->builtin || subject.kind == IS_LOOP ? attribute_of : item_of)(m, subject, n->constant);
    case NODE_ITEM: return subscript_of(m, subject, evaluate(m, s, n->operand));
    case NODE_SLICE: {
        value bounds = fill(m, s, EMPTY(IS_LIST), n->operand);
        return failed(m->f) ? UNDEFINED : slice_of(m, subject, bounds.items);
    }
    case NODE_CALL: return call(m, subject, evaluate_arguments(m, s, n->operand));
    case NODE_FILTER:
    case NODE_TEST: {
        const builtin *b = n->builtin
                               ? n->builtin
                               : need_builtin(m, n->kind == NODE_TEST ? AS_TEST : AS_FILTER, n->constant);
        return call_builtin(m, b, subject, evaluate_arguments(m, s, n->operand));
    }
    case NODE_NOT: return boolean_value(!is_true(subject));
    case NODE_AND: return is_true(subject) ? evaluate(m, s, n->operand) : subject;
    case NODE_OR: return is_true(subject) ? subject : evaluate(m, s, n->operand);
    case NODE_BINARY: return operate(m, n->symbol, subject, evaluate(m, s, n->operand));
    case NODE_COMPARE: return compare(m, s, subject, n->operand);
    case NODE_CHOICE: return evaluate(m, s, is_true(subject) ? n->body : n->otherwise);
    case NODE_CAPTURE: return capture(m, scope_within(m, s), n->body);
    default: return n->constant;
    }
}

// No node gives an undefined value.
static value evaluate(machine *m, scope *s, const node *n) {
    if (n && n->kind == NODE_CONSTANT) return n->constant;
    if (!n || !jinja_enter(m)) return UNDEFINED;
    value subject = n->subject ? evaluate(m, s, n->subject) : UNDEFINED;
    m->line = n->line;
    value result = apply(m, s, n, subject);
    m->depth--;
    return result;
}

static value items_that_pass(machine *m, scope *s, const node *n, value items) {
    value kept = EMPTY(IS_LIST);
    scope *inner = scope_within(m, s);
    for (size_t i = 0; i < items.count && !failed(m->f); i++) {
        assign(m, inner, n->target, items.items[i]);
        if (is_true(evaluate(m, inner, n->operand))) kept = with_item(m, kept, items.items[i]);
    }
    return kept;
}

// As in Jinja, the `else` part runs unless some round has reached the end of the body.
static flow run_loop(machine *m, scope *s, const node *n, value items, value *out) {
    loop *state = jinja_allocate(m, sizeof *state);
    if (!state) return FLOW_ON;
    state->items = n->operand ? items_that_pass(m, s, n, items) : items;
    flow last = FLOW_ON;
    bool completed = false;
    for (size_t i = 0; i < state->items.count && last != FLOW_BREAK && !failed(m->f); i++) {
        scope *round = scope_within(m, s);
        state->index = i;
        bind_name(m, round, text_value(span_of("loop")), (value){IS_LOOP, .loop = state});
        assign(m, round, n->target, state->items.items[i]);
        last = run(m, round, n->body, out);
        completed |= last == FLOW_ON;
    }
    return completed || !n->otherwise ? FLOW_ON : run(m, scope_within(m, s), n->otherwise, out);
}

// Evaluates up to `most` terms of a + b + c, and returns their number.
static size_t evaluate_terms(machine *m, scope *s, const node *n, value *terms, size_t most) {
    bool is_sum = most > 1 && n && n->kind == NODE_BINARY && *n->symbol == '+';
    size_t before = is_sum ? evaluate_terms(m, s, n->subject, terms, most - 1) : 0;
    terms[before] = evaluate(m, s, is_sum ? n->operand : n);
    return before + 1;
}

// A sum of strings goes straight to the output, which spares each message two copies.
static void print(machine *m, scope *s, const node *n, value *out) {
    value terms[8];
    size_t count = evaluate_terms(m, s, n->subject, terms, LENGTH(terms)), strings = 0;
    m->line = n->line;
    while (strings < count && terms[strings].kind == IS_TEXT && !terms[strings].is_markup)
        strings++;
    for (size_t i = 1; strings < count && i < count; i++)
        terms[0] = operate(m, "+", terms[0], terms[i]);
    for (size_t i = 0; i < (strings < count ? 1 : count); i++)
        *out = with_printed(m, *out, terms[i]);
}

static flow run_statement(machine *m, scope *s, const node *n, value *out) {
    value subject = n->kind == NODE_PRINT ? UNDEFINED : evaluate(m, s, n->subject);
    m->line = n->line;
    switch (n->kind) {
    case NODE_IF: return run(m, s, is_true(subject) ? n->body : n->otherwise, out);
    case NODE_FOR: return run_loop(m, s, n, iterate(m, subject), out);
    case NODE_BREAK: return FLOW_BREAK;
    case NODE_CONTINUE: return FLOW_CONTINUE;
    case NODE_SET: assign(m, s, n->target, subject); break;
    case NODE_MACRO: assign(m, s, n->target, function_value(m, (function){.macro = n, .scope = s})); break;
    default: print(m, s, n, out);
    }
    return FLOW_ON;
}

static flow run(machine *m, scope *s, const node *statements, value *out) {
    flow next = FLOW_ON;
    if (!jinja_enter(m)) return next;
    for (const node *n = statements; n && next == FLOW_ON && jinja_spend(m, 1); n = n->next)
        next = run_statement(m, s, n, out);
    m->depth--;
    return next;
}

value jinja_render(machine *m, const node *statements, value variables, size_t expected) {
    scope *s = scope_within(m, NULL);
    for (size_t i = 0; i < variables.count && !failed(m->f); i += 2)
        bind_name(m, s, variables.items[i], variables.items[i + 1]);
    value text = text_with_room(m, expected);
    run(m, s, statements, &text);
    return text;
}
