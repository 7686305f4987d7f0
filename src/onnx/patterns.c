// Recognising the formulas that exporters write in place of one coarse operator.
#include <ctype.h>
#include <math.h>

#include "base/numbers.h"
#include "expr/functions.h"
#include "onnx/graph.h"

enum { VARIABLES = 6, MOST_GOALS = 16, NO_AXIS = TD_MAX_RANK };

// In a formula, a small letter from `a` is any value and becomes that input of the operator, and a number is
// a scalar constant near it. Add and Mul match in either order. Reductions are along one axis, the same for
// all, which they keep.
typedef struct pattern {
    const char *formula;
    const onnx_operator *replacement;
} pattern;

#define CENTRED "Sub(a, ReduceMean(a))"
#define STANDARDISED "Div(" CENTRED ", Sqrt(Add(ReduceMean(Pow(" CENTRED ", 2)), b)))"
#define ROOT_MEAN_SQUARE "Sqrt(Add(ReduceMean(Pow(a, 2)), b))"
#define SHIFTED "Sub(a, ReduceMax(a))"
#define ERF_GATE "Add(Erf(Div(a, 1.4142135)), 1)"
#define TANH_GATE "Add(Tanh(Mul(Add(a, Mul(Pow(a, 3), 0.044715)), 0.7978846)), 1)"

static const onnx_operator gelu = {"GELU", element_row, 1, .variant = FUNCTION_gelu},
                           gelu_tanh = {"GELU", element_row, 1, .variant = FUNCTION_gelu_tanh},
                           silu = {"SiLU", element_row, 1, .variant = FUNCTION_silu};

static const pattern patterns[] = {
    {"Mul(" STANDARDISED ", c)", &spelt_layer_norm},
    {"Add(LayerNorm(a, b, c), d)", &spelt_layer_norm},
    {"Mul(Div(a, " ROOT_MEAN_SQUARE "), c)", &spelt_rms_norm},
    {"Mul(Mul(a, Div(1, " ROOT_MEAN_SQUARE ")), c)", &spelt_rms_norm},
    {"Mul(Mul(a, Reciprocal(" ROOT_MEAN_SQUARE ")), c)", &spelt_rms_norm},
    {"Mul(Mul(a, " ERF_GATE "), 0.5)", &gelu},
    {"Mul(Mul(a, 0.5), " ERF_GATE ")", &gelu},
    {"Mul(a, Mul(" ERF_GATE ", 0.5))", &gelu},
    {"Mul(Mul(a, 0.5), " TANH_GATE ")", &gelu_tanh},
    {"Mul(a, Mul(" TANH_GATE ", 0.5))", &gelu_tanh},
    {"Mul(a, Sigmoid(a))", &silu},
    {"Sub(" SHIFTED ", Log(ReduceSum(Exp(" SHIFTED "))))", &spelt_log_softmax},
};

// A value, and the part of a formula that it must match.
typedef struct goal {
    const char *text;
    onnx_value *value;
} goal;

// Passed by value, so that a failed attempt leaves no trace.
typedef struct attempt {
    goal goals[MOST_GOALS];
    int goal_count;
    onnx_value *bound[VARIABLES];
    int axis; // of the reductions, or NO_AXIS
} attempt;

static double number_in(td_context *c, onnx_value *v) {
    return constant_shape(v).rank == 0 ? td_item(c, value_constant(c, v)) : NAN;
}

// Without strtod, which follows the host's locale.
static double number_at(const char *text) {
    double number = 0, unit = 1;
    for (bool fraction = false; isdigit(*text) || *text == '.'; text++) {
        if (*text != '.') number = 10 * number + (*text - '0'), unit *= fraction ? 10 : 1;
        fraction |= *text == '.';
    }
    return number / unit;
}

static int kept_axis(td_context *c, const onnx_node *node) {
    const Wire__Attribute *axes = node_attribute(node, "axes"), *keeps = node_attribute(node, "keepdims");
    td_shape shape = constant_shape(node_input(node, 1));
    double axis = shape.rank == 1 && shape.sizes[0] == 1 ? td_item(c, value_constant(c, node_input(node, 1)))
                  : axes && axes->n_integers == 1        ? (double)axes->integers[0]
                                                         : NO_AXIS;
    return (!keeps || keeps->integer) && fabs(axis) < NO_AXIS ? (int)axis : NO_AXIS;
}

// How many of the node's inputs the operator named at `text` takes; 0 if the node is another.
static int operands_if_named(td_context *c, attempt *a, const onnx_node *node, const char *text) {
    size_t length = strcspn(text, "(");
    if (!node || strncmp(node->op.name, text, length) != 0 || node->op.name[length]) return 0;
    if (strncmp(text, "Reduce", 6) != 0) return node->input_count;
    int axis = kept_axis(c, node);
    if (a->axis == NO_AXIS) a->axis = axis;
    return axis != NO_AXIS && axis == a->axis;
}

// Adds a goal for each operand in the brackets at `text`, if there are `count` of them.
static bool add_goals(attempt *a, const char *text, const onnx_node *node, int count) {
    int taken = 0, depth = 0;
    do {
        depth += (*text == '(') - (*text == ')');
        if (depth != 1 || (*text != '(' && *text != ',')) continue;
        if (taken == count || !node_input(node, taken)) return false;
        a->goals[a->goal_count++] = (goal){text + 1 + (*text == ','), node_input(node, taken++)};
    } while (text++, depth > 0);
    return taken == count;
}

static bool meet_goals(td_context *c, attempt a, attempt *met) {
    if (a.goal_count == 0) return *met = a, true;
    goal g = a.goals[--a.goal_count];
    if (islower(*g.text)) {
        onnx_value **bound = &a.bound[*g.text - 'a'];
        if (*bound && *bound != g.value) return false;
        *bound = g.value;
        return meet_goals(c, a, met);
    }
    if (isdigit(*g.text))
        return fabs(number_in(c, g.value) / number_at(g.text) - 1) < 1e-6 && meet_goals(c, a, met);

    const onnx_node *node = g.value->producer;
    int count = operands_if_named(c, &a, node, g.text);
    if (count == 0 || !add_goals(&a, strchr(g.text, '('), node, count)) return false;
    if (meet_goals(c, a, met)) return true;
    if (count != 2 || (!node_is(node, "Add") && !node_is(node, "Mul"))) return false;
    goal *last = &a.goals[a.goal_count - 1];
    last[0].value = node_input(node, 0), last[-1].value = node_input(node, 1);
    return meet_goals(c, a, met);
}

// A norm is over the last axis, its epsilon is a number, and its weight and bias are no activations.
static bool suits(const pattern *p, const attempt *met) {
    onnx_value *const *bound = met->bound;
    if (p->replacement != &spelt_layer_norm && p->replacement != &spelt_rms_norm) return true;
    return (met->axis == -1 || bound[3]) && constant_shape(bound[1]).rank == 0 && !bound[2]->producer &&
           (!bound[3] || !bound[3]->producer);
}

static void rewrite(td_context *c, onnx_node *node, const onnx_operator *replacement,
                    onnx_value *const *inputs) {
    int count = 0;
    if (!LIST_RESERVE(&c->failure, node->reads, VARIABLES)) return;
    for (; count < VARIABLES && inputs[count]; count++)
        inputs[count]->readers++;
    for (int i = 0; i < node->input_count; i++)
        value_unread(c, node->reads.items[i]);
    memcpy(node->reads.items, inputs, (size_t)count * sizeof *inputs);
    node->reads.count = (size_t)(node->input_count = count);
    node->op = *replacement;
    node->attribute_count = 0;
}

void recognise_pattern(td_context *c, onnx_node *node) {
    for (const pattern *p = patterns; p < patterns + LENGTH(patterns); p++) {
        attempt met;
        if (*p->formula != *node->op.name ||
            !meet_goals(c, (attempt){{{p->formula, node->outputs[0]}}, 1, .axis = NO_AXIS}, &met) ||
            !suits(p, &met))
            continue;
        rewrite(c, node, p->replacement, met.bound);
        if (p->replacement == &spelt_log_softmax) node->op.variant = met.axis;
        return;
    }
}
