// Recurrent layers, unrolled. The inputs' share of every step's gates is one product.
#include <string.h>

#include "onnx/adapter.h"
#include "ops/element.h"

enum { RNN = 1, GRU = 3, LSTM = 4 }; // the variants, and how many gates each has
enum { X, WEIGHT, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };

typedef td_tensor *activation(td_context *c, td_tensor *x);

// One direction of a layer.
typedef struct pass {
    const onnx_call *call;
    int64_t width;
    td_tensor *recurrence, *bias, *peepholes; // [width, gates * width], [gates * width], [3 * width] or NULL
    activation *activations[3];
} pass;

typedef struct state {
    td_tensor *hidden, *cell; // [batch, width]
} state;

// `count` gates' columns from gate `first`.
static td_tensor *gates(td_context *c, const pass *p, td_tensor *x, int first, int count) {
    return td_narrow(c, x, -1, first * p->width, count * p->width);
}

static td_tensor *recurrent(td_context *c, const pass *p, td_tensor *hidden, int first, int count) {
    return td_add(c, td_matmul(c, hidden, gates(c, p, p->recurrence, first, count)),
                  gates(c, p, p->bias, first, count));
}

static td_tensor *activate(td_context *c, const pass *p, int which, td_tensor *x) {
    double limit = attribute_float(p->call, "clip", 0);
    return p->activations[which](c, limit > 0 ? td_clip(c, x, td_scalar(c, -limit), td_scalar(c, limit)) : x);
}

// The gates are update, reset and candidate.
static td_tensor *gru_step(td_context *c, const pass *p, td_tensor *x, td_tensor *hidden) {
    td_tensor *both = activate(c, p, 0, td_add(c, gates(c, p, x, 0, 2), recurrent(c, p, hidden, 0, 2)));
    td_tensor *reset = gates(c, p, both, 1, 1);
    td_tensor *recalled = attribute_int(p->call, "linear_before_reset", 0)
                              ? td_multiply(c, reset, recurrent(c, p, hidden, 2, 1))
                              : recurrent(c, p, td_multiply(c, reset, hidden), 2, 1);
    td_tensor *candidate = activate(c, p, 1, td_add(c, gates(c, p, x, 2, 1), recalled));
    return td_add(c, candidate, td_multiply(c, gates(c, p, both, 0, 1), td_subtract(c, hidden, candidate)));
}

static td_tensor *lstm_gate(td_context *c, const pass *p, td_tensor *sums, int gate, td_tensor *cell) {
    td_tensor *x = gates(c, p, sums, gate, 1);
    if (p->peepholes) x = td_add(c, x, td_multiply(c, gates(c, p, p->peepholes, gate, 1), cell));
    return activate(c, p, 0, x);
}

// The gates are input, output, forget and candidate.
static state lstm_step(td_context *c, const pass *p, td_tensor *x, state s) {
    td_tensor *sums = td_add(c, x, recurrent(c, p, s.hidden, 0, LSTM)),
              *input = lstm_gate(c, p, sums, 0, s.cell);
    td_tensor *forget = attribute_int(p->call, "input_forget", 0) ? td_subtract(c, td_scalar(c, 1), input)
                                                                  : lstm_gate(c, p, sums, 2, s.cell);
    td_tensor *cell = td_add(c, td_multiply(c, forget, s.cell),
                             td_multiply(c, input, activate(c, p, 1, gates(c, p, sums, 3, 1))));
    return (state){td_multiply(c, lstm_gate(c, p, sums, 1, cell), p->activations[2](c, cell)), cell};
}

static state take_step(td_context *c, const pass *p, td_tensor *x, state s) {
    switch (p->call->variant) {
    case RNN: return (state){activate(c, p, 0, td_add(c, x, recurrent(c, p, s.hidden, 0, RNN))), s.cell};
    case GRU: return (state){gru_step(c, p, x, s.hidden), s.cell};
    default: return lstm_step(c, p, x, s);
    }
}

// Runs over inputs [steps, batch, gates * width], and returns [steps, batch, width]. Past its length, a
// sequence keeps its state and gives zeros.
static td_tensor *run_pass(td_context *c, const pass *p, td_tensor *inputs, bool backward, state *s) {
    int64_t steps = td_size(inputs, 0);
    if (steps == 0) return gates(c, p, inputs, 0, 1);
    td_tensor *lengths = p->call->in[LENGTHS],
              **outputs = allocate_zeroed(&c->failure, (size_t)steps, sizeof *outputs);
    for (int64_t i = 0; outputs && i < steps && context_ok(c); i++) {
        int64_t t = backward ? steps - 1 - i : i;
        state next = take_step(c, p, td_slice(c, inputs, TD_AT(t)), *s);
        outputs[t] = next.hidden;
        if (lengths) {
            td_tensor *live = td_greater(c, td_unsqueeze(c, lengths, 1), td_integer(c, t));
            outputs[t] = td_where(c, live, next.hidden, td_scalar(c, 0));
            next = (state){td_where(c, live, next.hidden, s->hidden), td_where(c, live, next.cell, s->cell)};
        }
        *s = next;
    }
    td_tensor *y = td_stack(c, outputs, (size_t)steps, 0);
    td_free(outputs);
    return y;
}

static void choose_activations(td_context *c, pass *p, int direction) {
    int count = p->call->variant == RNN ? 1 : p->call->variant - 1;
    for (int i = 0; i < count; i++) {
        const char *name = attribute_text_at(p->call, "activations", (size_t)direction * count + i,
                                             i == 0 && count > 1 ? "Sigmoid" : "Tanh");
        p->activations[i] = strcmp(name, "Sigmoid") == 0 ? td_sigmoid
                            : strcmp(name, "Relu") == 0  ? td_relu
                                                         : td_tanh;
        if (p->activations[i] == td_tanh && strcmp(name, "Tanh") != 0)
            unsupported(c, "an activation other than Sigmoid, Tanh and Relu");
    }
}

// With `layout`, the batch is the first axis of the sequences and of the states.
static td_tensor *batch_second(td_context *c, const onnx_call *n, td_tensor *x) {
    return x && attribute_int(n, "layout", 0) ? td_transpose(c, x, 0, 1) : x;
}

// One direction's part of an input, in the shape that it must have. Zeros stand for an absent one.
static td_tensor *part(td_context *c, const onnx_call *n, int input, int direction, td_shape shape) {
    td_tensor *x =
        input == FIRST_HIDDEN || input == FIRST_CELL ? batch_second(c, n, n->in[input]) : n->in[input];
    if (!n->in[input]) return widened(c, td_zeros(c, td_dtype_of(n->in[X]), shape));
    x = td_slice(c, x, TD_AT(direction));
    if (x && !layout_has_shape(&x->layout, &shape))
        return refuse(c, "input %d is %s, but each direction's part must be %s", input,
                      SHAPE_TEXT(n->in[input]), shape_text(shape.rank, shape.sizes).text);
    return widened(c, x);
}

static td_tensor *layer(td_context *c, onnx_call *n) {
    if (td_rank(n->in[X]) != 3) return refuse(c, "X is %s, not a batch of sequences", SHAPE_TEXT(n->in[X]));
    int order = attribute_choice(n, "direction", "forward", "reverse", "bidirectional"),
        count = 1 + order / 2;
    td_tensor *x = widened(c, batch_second(c, n, n->in[X])), *outputs[2], *hidden[2], *cells[2];
    int64_t width = td_size(n->in[RECURRENCE], 2), all = n->variant * width;
    td_shape states = TD_SHAPE(td_size(x, 1), width);
    for (int d = 0; d < count; d++) {
        td_tensor *bias = part(c, n, BIAS, d, TD_SHAPE(2 * all));
        td_tensor *recurrence = td_transpose(c, part(c, n, RECURRENCE, d, TD_SHAPE(all, width)), 0, 1);
        pass p = {n, width, td_contiguous(c, recurrence), td_narrow(c, bias, 0, all, all),
                  n->in[PEEPHOLES] ? part(c, n, PEEPHOLES, d, TD_SHAPE(3 * width)) : NULL};
        choose_activations(c, &p, d);
        td_tensor *inputs = td_linear(c, x, part(c, n, WEIGHT, d, TD_SHAPE(all, td_size(x, 2))),
                                      (td_linear_options){td_narrow(c, bias, 0, 0, all)});
        state s = {part(c, n, FIRST_HIDDEN, d, states), part(c, n, FIRST_CELL, d, states)};
        outputs[d] = run_pass(c, &p, inputs, d == 1 || order == 1, &s);
        hidden[d] = s.hidden, cells[d] = s.cell;
    }
    n->out[1] = cast_like(c, batch_second(c, n, td_stack(c, hidden, (size_t)count, 0)), n->in[X]);
    if (n->variant == LSTM)
        n->out[2] = cast_like(c, batch_second(c, n, td_stack(c, cells, (size_t)count, 0)), n->in[X]);
    td_tensor *y = td_stack(c, outputs, (size_t)count, 1);
    return cast_like(c, attribute_int(n, "layout", 0) ? td_permute(c, y, TD_AXES(2, 0, 1, 3)) : y, n->in[X]);
}

static const char LIMITS[] = "activations other than Sigmoid, Tanh and Relu";

const onnx_operator recurrent_operators[] = {
    {"RNN", layer, 3, 7, 1 << FIRST_HIDDEN, LIMITS, RNN},
    {"GRU", layer, 3, 7, 1 << FIRST_HIDDEN, LIMITS, GRU},
    {"LSTM", layer, 3, 7, 3 << FIRST_HIDDEN, LIMITS, LSTM},
    {0},
};
