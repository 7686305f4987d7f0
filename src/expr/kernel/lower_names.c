// Lowering the uses of names: reading inputs, and reading and writing variables.
#include "base/layout.h"
#include "expr/kernel/lowering.h"

void bind_variable(lowering *l, int number, td_dtype dtype) {
    const symbol *s = symbol_of(l, number);
    binding v = {dtype, 0, {1, 1}, .first_cell = (int)l->cells.count, .mask = l->active, .loops = l->loops};
    for (int size = s->tensor_sizes; size; size = phrase_of(l, size)->next)
        v.sizes[v.rank++] = lower_size(l, size);
    if ((int64_t)l->cells.count + binding_count(&v) > MOST_CELLS + 1) {
        REFUSE(l, s->at, "with %s, the outputs and variables at a point have more than %d elements", s->name,
               MOST_CELLS);
        v.sizes[0] = 0;
    }
    td_dtype held = widened_float(dtype);
    if (l->choices.arrays[number] && binding_count(&v) > 0)
        v.array = build_action(&l->builder, (action){ACTION_ARRAY, held, .integer = binding_count(&v)});
    int zero = build_integer(&l->builder, held, 0);
    for (int64_t i = 0; i < binding_count(&v); i++)
        if (!LIST_PUSH(l->builder.failure, l->cells, zero)) v.sizes[0] = 0;
    l->effort += binding_count(&v) / 8;
    l->bindings[number] = v;
}

static void need_array(lowering *l, int number) {
    l->choices.changed |= !l->choices.arrays[number];
    l->choices.arrays[number] = true;
}

// Where the lowering holds the value of that element. NULL if it is out of range, or not known.
static int *find_cell(lowering *l, int number, int element) {
    const binding *v = &l->bindings[number];
    int64_t known;
    if (!builder_knows(&l->builder, element, &known)) {
        need_array(l, number);
        return NULL;
    }
    return known >= 0 && known < binding_count(v) ? &l->cells.items[v->first_cell + known] : NULL;
}

int read_cell(lowering *l, int number, int element) {
    const binding *v = &l->bindings[number];
    td_dtype held = widened_float(v->dtype);
    if (v->array)
        return build_action(&l->builder, (action){ACTION_GET, held, .arguments = {v->array, element}});
    const int *cell = find_cell(l, number, element);
    return cell ? *cell : build_integer(&l->builder, held, 0);
}

// An output with no declared type has the inputs' float dtype, or if they have none, that of its values.
static void widen_output(lowering *l, const symbol *s, td_dtype assigned) {
    td_dtype *dtype = &l->choices.outputs[s->number];
    if (dtype_is_float(l->common) && assigned != TD_F64) return;
    td_dtype wider = *dtype == TD_BOOL ? assigned : dtype_promote(*dtype, assigned);
    l->choices.changed |= wider != *dtype;
    *dtype = wider;
}

void write_cell(lowering *l, int number, int element, int value) {
    builder *b = &l->builder;
    const symbol *s = symbol_of(l, number);
    const binding *v = &l->bindings[number];
    if (!value) return;
    if (s->kind == SYMBOL_OUTPUT && s->type == TYPE_OPEN) widen_output(l, s, value_dtype(l, value));
    // An output is rounded once, at the end.
    if (s->kind != SYMBOL_OUTPUT) value = build_cast(b, value, v->dtype);
    value = build_cast(b, value, widened_float(v->dtype));
    if (l->active != v->mask)
        value = build_apply(b, FUNCTION_where, l->active, value, read_cell(l, number, element));
    if (l->loops > v->loops) need_array(l, number);
    int *cell = v->array ? NULL : find_cell(l, number, element);
    if (cell) *cell = value;
    if (v->array)
        build_action(b,
                     (action){ACTION_SET, widened_float(v->dtype), .arguments = {v->array, element, value}});
}

// As i32 or i64.
static int lower_index(lowering *l, int number) {
    int index = lower_value(l, number);
    td_dtype dtype = value_dtype(l, index);
    if (dtype_is_float(dtype))
        return REFUSE(l, phrase_of(l, number)->at, "an index is an integer, but this is %s; use int()",
                      td_dtype_name(dtype));
    return build_cast(&l->builder, index, dtype_size(dtype) < 4 || dtype == TD_I32 ? TD_I32 : TD_I64);
}

static int lower_checked_index(lowering *l, const symbol *s, int number, int64_t size) {
    builder *b = &l->builder;
    int index = lower_index(l, number), at = phrase_of(l, number)->at;
    td_dtype dtype = builder_dtype(b, index);
    int below = apply_to(l, FUNCTION_less, index, build_integer(b, dtype, 0));
    int above = apply_to(l, FUNCTION_greater_equal, index, build_integer(b, dtype, size));
    int is_bad = apply_to(l, FUNCTION_logical_and, l->active, apply_to(l, FUNCTION_logical_or, below, above));
    if (is_surely(l, is_bad, true))
        REFUSE(l, at, "this index is %lld, but %s has %lld elements along that axis",
               (long long)builder_action(b, index)->integer, s->name, (long long)size);
    if (is_bad && !is_surely(l, is_bad, false)) {
        build_action(
            b, (action){ACTION_CHECK, TD_BOOL, .arguments = {is_bad}, .integer = syntax_line(l->tree, at)});
        l->effort += at / 64;
    }
    return build_cast(b, index, TD_I32);
}

// Without indices of its own, a tensor stands for the element that a whole assignment has come to.
static void lower_element_indices(lowering *l, const phrase *name, int indices[TENSOR_AXES]) {
    const symbol *s = symbol_of(l, name->which);
    const binding *v = &l->bindings[name->which], *wanted = l->position.shape;
    indices[0] = indices[1] = integer_value(l, 0);
    for (int axis = 0, index = name->parts[1]; index; axis++, index = phrase_of(l, index)->next)
        indices[axis] = lower_checked_index(l, s, index, v->sizes[axis]);
    if (name->parts[1] || v->rank == 0) return;

    if (!l->position.target)
        REFUSE(l, name->at, "%s is a whole %s, but one number is needed here, such as %s(%s)", s->name,
               v->rank == 1 ? "vector" : "matrix", s->name, v->rank == 1 ? "0" : "0, 0");
    else if (wanted->rank != v->rank || wanted->sizes[0] != v->sizes[0] || wanted->sizes[1] != v->sizes[1])
        REFUSE(l, name->at, "%s has shape %s at each point, but %s has %s", s->name,
               shape_text(v->rank, v->sizes).text, l->position.target->name,
               shape_text(wanted->rank, wanted->sizes).text);
    for (int axis = 0; axis < v->rank; axis++)
        indices[axis] = integer_value(l, l->position.indices[axis]);
}

int lower_element(lowering *l, const phrase *name) {
    const binding *v = &l->bindings[name->which];
    int indices[TENSOR_AXES];
    lower_element_indices(l, name, indices);
    if (v->rank < 2) return indices[0];
    return apply_to(l, FUNCTION_add,
                    apply_to(l, FUNCTION_multiply, indices[0], integer_value(l, v->sizes[1])), indices[1]);
}

// Checks the axis that is `back` from the end of an input's field, and drops an index that changes nothing:
// the point's own coordinate, or any along an axis that the field is broadcast on.
static void settle_axis(lowering *l, const phrase *name, int back, uint16_t *index) {
    const symbol *s = symbol_of(l, name->which);
    const td_shape *grid = &l->builder.signature.grid, *shape = &l->inputs[s->number].shape;
    int rank = shape->rank - s->tensor_rank, along = grid->rank - back;
    int64_t size = back <= rank ? shape->sizes[rank - back] : 1, places = along < 0 ? 1 : grid->sizes[along];
    const action *given = builder_action(&l->builder, *index);
    if ((given->kind == ACTION_COORDINATE && given->which == along && size == places) || back > rank ||
        (size == 1 && places != 1 && (l->broadcast >> s->number & 1)))
        *index = 0;
    if (!*index && size != places && size != 1)
        REFUSE(l, name->at,
               "the field of %s is %s and the grid is %s, so say which point to read, as in %s[...]", s->name,
               shape_text(rank, shape->sizes).text, shape_text(grid->rank, grid->sizes).text, s->name);
    bool has_points = true;
    for (int axis = 0; axis < grid->rank; axis++)
        has_points &= grid->sizes[axis] > 0;
    if (size == 0 && has_points && s->border != BORDER_ZERO)
        REFUSE(l, name->at, "the field of %s is empty, so there is nothing to read", s->name);
}

static int lower_read(lowering *l, const phrase *name) {
    builder *b = &l->builder;
    const symbol *s = symbol_of(l, name->which);
    const kernel_input *input = &l->inputs[s->number];
    action load = {ACTION_LOAD, input->dtype, s->number};
    for (int index = name->parts[0]; index; index = phrase_of(l, index)->next) {
        load.arguments[0] = load.arguments[1], load.arguments[1] = load.arguments[2];
        load.arguments[2] = (uint16_t)lower_index(l, index);
    }
    for (int back = 1; back <= TD_MAX_RANK; back++)
        settle_axis(l, name, back, back <= GRID_AXES ? &load.arguments[GRID_AXES - back] : &(uint16_t){0});
    int indices[TENSOR_AXES];
    lower_element_indices(l, name, indices);
    for (int axis = 0; axis < s->tensor_rank; axis++)
        load.arguments[GRID_AXES + axis] = (uint16_t)indices[axis];

    bool is_empty = false;
    for (int axis = 0; axis < input->shape.rank; axis++)
        is_empty |= input->shape.sizes[axis] == 0;
    int value = is_empty ? build_integer(b, widened_float(input->dtype), 0) : build_action(b, load);
    if (s->type != TYPE_OPEN) return build_cast(b, value, declared_dtype(l, s->type));
    return input->dtype == TD_F64 ? build_cast(b, value, l->real) : value;
}

int lower_name(lowering *l, const phrase *name) {
    switch (symbol_of(l, name->which)->kind) {
    case SYMBOL_INPUT: return lower_read(l, name);
    case SYMBOL_SIZE:
        if (!l->bindings[name->which].is_bound)
            REFUSE(l, name->at, "%s must first be the whole size of an axis",
                   symbol_of(l, name->which)->name);
        return integer_value(l, l->bindings[name->which].sizes[0]);
    default: return read_cell(l, name->which, lower_element(l, name));
    }
}
