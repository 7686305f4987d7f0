// The element ops. Every row of the table becomes an op on the map kernel, with its two public functions.
#include "ops/element.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "ops/shared.h"
#include "treadle/element.h"

#define FUNCTION(name, ...) ELEMENT_OP(#name, element_gradient),
#define HELPER FUNCTION
static const op element_ops[FUNCTION_COUNT] = {
#include "expr/rows.h"
};

enum { MOST_FLAT = 2048 }; // elements: too few to share among threads

// One call, checked and typed.
typedef struct element_call {
    program program;
    td_dtype dtype;
    td_shape shape;
} element_call;

static operand_type type_of(const td_tensor *x) {
    operand_type type = {x->layout.dtype, x->layout.rank > 0 ? STANDING_TENSOR : STANDING_SCALAR};
    if (x->weak) type.standing = STANDING_NUMBER;
    if (x->weak && type.dtype == TD_I64) memcpy(&type.value, x->storage->small, sizeof type.value);
    return type;
}

// "add: f32 [2, 3] and f32 [4]: the shapes do not broadcast".
static __attribute__((cold)) bool refuse_operands(td_context *c, const element_function *f,
                                                  td_tensor *const *operands, const char *problem) {
    char list[FUNCTION_ARGUMENTS * (sizeof(short_text) + 16)];
    size_t length = 0;
    for (int i = 0; i < f->arity; i++)
        length += (size_t)snprintf(list + length, sizeof list - length, "%s%s %s",
                                   i == 0             ? ""
                                   : i + 1 < f->arity ? ", "
                                                      : " and ",
                                   td_dtype_name(operands[i]->layout.dtype), SHAPE_TEXT(operands[i]));
    return refuse(c, "%s: %s: %s", f->name, list, problem);
}

static const char *const dtype_problems[] = {
    [RULE_NUMBER] = "it takes numbers, not bools",
    [RULE_BITS] = "it takes integers or bools",
    [RULE_INTEGER] = "it takes integers",
    [RULE_CHOICE] = "the condition must be bool",
};

static bool prepare_call(td_context *c, element_call *call, function_id id, td_tensor *const *operands) {
    const element_function *f = &element_functions[id];
    operand_type types[FUNCTION_ARGUMENTS];
    bool broadcasts = true;
    call->shape.rank = 0;
    for (int i = 0; i < f->arity; i++) {
        if (!check_tensor(c, f->name, f->parameters[i], operands[i])) return false;
        broadcasts &= shape_broadcast(&call->shape, operands[i]->layout.rank, operands[i]->layout.sizes);
        types[i] = type_of(operands[i]);
    }
    if (!broadcasts) return refuse_operands(c, f, operands, "the shapes do not broadcast");
    // A capture compares options byte by byte.
    if (c->capture) call->program = (program){0};
    return function_program(&call->program, id, types, &call->dtype) ||
           refuse_operands(c, f, operands, dtype_problems[f->rule]);
}

// Whether x is an untracked, contiguous tensor of this dtype and shape, whose values are in its buffer.
static inline bool is_flat(const td_tensor *x, td_dtype dtype, const layout *shape) {
    if (!x || x->layout.dtype != dtype || x->layout.rank != shape->rank || x->origin || x->weak) return false;
    int64_t count = 1;
    for (int axis = shape->rank - 1; axis >= 0; count *= shape->sizes[axis--])
        if (x->layout.sizes[axis] != shape->sizes[axis] || x->layout.strides[axis] != count) return false;
    const storage *s = x->storage;
    return count > 0 && count <= MOST_FLAT && s->encoding == ENCODING_PLAIN && !s->capture_id && !s->source &&
           !s->memory;
}

// A small op's time goes on typing, broadcasting and planning, which flat operands need none of.
// Returns NULL if that does not hold of this call, or on failure.
static td_tensor *apply_flat(td_context *c, function_id id, td_tensor *out, td_tensor *const *operands) {
    const element_function *f = &element_functions[id];
    if (!context_ok(c) || c->capture || !c->device->apply_flat || !operands[0]) return NULL;
    const layout *l = &operands[0]->layout;
    void *inputs[FUNCTION_ARGUMENTS];
    for (int i = 0; i < f->arity; i++) {
        if (!is_flat(operands[i], l->dtype, l)) return NULL;
        inputs[i] = tensor_address(operands[i]);
    }
    if (f->rule == RULE_CHOICE || !function_computes_in(f, l->dtype)) return NULL;
    td_dtype result = f->rule == RULE_TEST ? TD_BOOL : l->dtype;
    if (out == FRESH)
        out = tensor_new(c, result, l->rank, l->sizes);
    else if (!is_flat(out, result, l) || out->storage->read_only ||
             !op_writes_directly(&element_ops[id], operands, f->arity, out))
        return NULL;
    if (!context_may_run(c)) return NULL;
    out->storage->version++;
    c->device->apply_flat(c->device, id, l->dtype, tensor_address(out), inputs, layout_count(l));
    return out;
}

// The layout without gaps that has the result's shape, and its axes in the order of an operand's in memory.
static layout packed_like(const layout *result, const layout *x) {
    layout l = *result, like = layout_broadcast(x, l.rank, l.sizes);
    for (int axis = 0; axis < l.rank; axis++) {
        l.strides[axis] = 1;
        for (int other = 0; other < l.rank; other++)
            if (llabs(like.strides[other]) < llabs(like.strides[axis])) l.strides[axis] *= l.sizes[other];
    }
    return l;
}

// A new result takes the order of axes that its operands agree on, so that nothing is transposed. Those that
// are broadcast have no say.
static void follow_operands(layout *result, td_tensor *const *operands, int count) {
    layout agreed;
    bool has_order = false;
    for (int i = 0; i < count; i++) {
        const layout *l = &operands[i]->layout;
        if (layout_count(l) != layout_count(result)) continue;
        if (layout_is_contiguous(l)) return;
        if (layout_may_repeat(l)) continue;
        layout own = packed_like(result, l);
        if (has_order && !layout_equal(&own, &agreed)) return;
        agreed = own, has_order = true;
    }
    if (has_order && !layout_is_contiguous(&agreed)) *result = agreed;
}

td_tensor *apply_map(td_context *c, const op *o, const program *p, td_tensor *const *operands, td_tensor *out,
                     td_dtype dtype, int rank, const int64_t *sizes) {
    if (out != FRESH || rank < 2) return op_apply(c, o, p, operands, p->input_count, out, dtype, rank, sizes);
    td_tensor *y = tensor_new(c, dtype, rank, sizes);
    if (!y) return NULL;
    follow_operands(&y->layout, operands, p->input_count);
    return op_apply_to(c, o, p, operands, p->input_count, &y, 1) ? y : NULL;
}

td_tensor *element_apply(td_context *c, function_id id, td_tensor *out, td_tensor *const *operands) {
    td_tensor *done = apply_flat(c, id, out, operands);
    if (done) return done;
    element_call call;
    if (!prepare_call(c, &call, id, operands)) return NULL;
    return apply_map(c, &element_ops[id], &call.program, operands, out, call.dtype, call.shape.rank,
                     call.shape.sizes);
}

#define PARAMETERS_1 td_tensor *x
#define PARAMETERS_2 td_tensor *a, td_tensor *b
#define PARAMETERS_3 td_tensor *x, td_tensor *a, td_tensor *b
#define OPERANDS_1 x
#define OPERANDS_2 a, b
#define OPERANDS_3 x, a, b

#define HELPER(...)
#define FUNCTION(name, arity, ...)                                                                           \
    td_tensor *td_##name(td_context *c, PARAMETERS_##arity) {                                                \
        return element_apply(c, FUNCTION_##name, FRESH, (td_tensor *[]){OPERANDS_##arity});                  \
    }                                                                                                        \
    td_tensor *td_##name##_into(td_context *c, td_tensor *out, PARAMETERS_##arity) {                         \
        return element_apply(c, FUNCTION_##name, out, (td_tensor *[]){OPERANDS_##arity});                    \
    }
#include "expr/rows.h"

const char *td_element_name(int index) {
    for (const element_function *f = element_functions; f < element_functions + FUNCTION_COUNT; f++)
        if (f->is_public && index >= 0 && index-- == 0) return f->name;
    return NULL;
}

static function_id find_public(const char *name) {
    function_id id = name ? function_find(name, strlen(name)) : FUNCTION_COUNT;
    return id < FUNCTION_COUNT && element_functions[id].is_public ? id : FUNCTION_COUNT;
}

int td_element_arity(const char *name) {
    function_id id = find_public(name);
    return id < FUNCTION_COUNT ? element_functions[id].arity : 0;
}

static bool check_named(td_context *c, function_id *id, const char *name, td_tensor *const *operands,
                        int count) {
    *id = find_public(name);
    if (!name) return refuse(c, "element: name is NULL");
    if (*id == FUNCTION_COUNT)
        return refuse(c, "element: no function \"%.80s\"; td_element_name lists them", name);
    if (count != element_functions[*id].arity)
        return refuse(c, "%s: %d operands, but it takes %d", name, count, element_functions[*id].arity);
    return operands || refuse(c, "%s: operands is NULL", name);
}

td_tensor *td_element_into(td_context *c, const char *name, td_tensor *out, td_tensor *const *operands,
                           int count) {
    function_id id;
    return check_named(c, &id, name, operands, count) ? element_apply(c, id, out, operands) : NULL;
}

td_tensor *td_element(td_context *c, const char *name, td_tensor *const *operands, int count) {
    return td_element_into(c, name, FRESH, operands, count);
}

bool td_element_can_run_in_place(td_context *c, const char *name, td_tensor *const *operands, int count,
                                 int onto) {
    function_id id;
    element_call call;
    if (!check_named(c, &id, name, operands, count) || !prepare_call(c, &call, id, operands)) return false;
    if (onto < 0 || onto >= count) return refuse(c, "%s: no operand %d among %d", name, onto, count);
    const td_tensor *out = operands[onto];
    return out->layout.dtype == call.dtype && layout_has_shape(&out->layout, &call.shape) &&
           !out->storage->read_only && !layout_may_repeat(&out->layout) &&
           op_writes_directly(&element_ops[id], operands, count, out);
}

bool td_can_run_in_place(const char *name) {
    static const op *const others[] = {&cast_op, &copy_op, &cumsum_op,    &softmax_op, &log_softmax_op,
                                       &sort_op, &put_op,  &index_add_op, &scatter_op, &scatter_add_op};
    function_id id = find_public(name);
    if (id < FUNCTION_COUNT) return element_ops[id].in_place & 1;
    for (size_t i = 0; name && i < LENGTH(others); i++)
        if (strcmp(name, others[i]->name) == 0) return others[i]->in_place & 1;
    return false;
}
