// The gradients of the element ops: the table's formulas, evaluated as ordinary element ops.
#include "expr/formula.h"
#include "ops/element.h"
#include "treadle/element.h"

static const element_function *function_applied(const program *p) {
    const instruction *i = p->code;
    while (i->kind != INSTRUCTION_APPLY)
        i++;
    return &element_functions[i->function];
}

typedef struct evaluation {
    gradient_call *call;
    const element_function *function;
    formula formula;
    td_tensor *values[FORMULA_LENGTH]; // of the terms evaluated so far
} evaluation;

// The parameters are the function's own, then `result`, then `g`.
static td_tensor *parameter_value(td_context *c, const evaluation *e, const term *t) {
    if (t->index == e->function->arity + 1) return call_gradient(e->call, 0);
    if (t->index == e->function->arity) return call_output(c, e->call, 0);
    td_tensor *x = call_input(c, e->call, t->index);
    td_dtype dtype = call_output_layout(e->call, 0)->dtype;
    // A function of numbers alone computes in f32, which is too little only for an f64 gradient.
    return !x || t->is_truth || (x->weak && dtype != TD_F64) ? x : td_cast(c, x, dtype);
}

// On demand, so that the tape is asked only for the operands that the formula uses.
static td_tensor *evaluate(td_context *c, evaluation *e, int index) {
    const term *t = &e->formula.terms[index];
    if (e->values[index]) return e->values[index];
    if (t->kind == TERM_PARAMETER) return e->values[index] = parameter_value(c, e, t);
    if (t->kind == TERM_NUMBER) return e->values[index] = td_scalar(c, t->number);
    td_tensor *arguments[FUNCTION_ARGUMENTS];
    for (int i = 0; i < element_functions[t->index].arity; i++)
        arguments[i] = evaluate(c, e, t->arguments[i]);
    return e->values[index] = element_apply(c, (function_id)t->index, FRESH, arguments);
}

// A gradient that is a constant, spread over the input's shape.
static td_tensor *spread(td_context *c, td_tensor *number, const layout *input) {
    td_tensor *x = td_cast(c, number, input->dtype);
    if (!x) return NULL;
    layout wide = layout_broadcast(&x->layout, input->rank, input->sizes);
    return tensor_view(c, x, &wide);
}

void element_gradient(td_context *c, gradient_call *call) {
    const element_function *f = function_applied(call_options(call));
    const char *names[FUNCTION_ARGUMENTS + 2] = {f->parameters[0], f->parameters[1], f->parameters[2]};
    names[f->arity] = "result";
    names[f->arity + 1] = "g";
    evaluation e;
    e.call = call, e.function = f;
    for (int i = 0; i < f->arity; i++) {
        if (!f->gradients[i] || !call_wants(call, i)) continue;
        if (!formula_parse(&c->failure, &e.formula, f->gradients[i], names, f->arity + 2,
                           f->rule == RULE_CHOICE))
            return;
        for (int k = 0; k < e.formula.length; k++)
            e.values[k] = NULL;
        td_tensor *gradient = evaluate(c, &e, e.formula.result);
        if (e.formula.terms[e.formula.result].kind == TERM_NUMBER)
            gradient = spread(c, gradient, call_input_layout(call, i));
        call_give(c, call, i, gradient);
    }
}
