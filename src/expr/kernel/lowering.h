// Turning a kernel's tree into a routine, for given dtypes and shapes.
//
// A pass runs through the tree as if it ran the kernel, on a routine's values in place of numbers. It hopes
// that every loop can be written out turn by turn, and that every variable can be just the values that it was
// last given. Where that fails it notes so among its choices, and another pass follows.
#pragma once

#include "expr/kernel/syntax.h"

// What a symbol stands for in a pass.
typedef struct binding {
    td_dtype dtype; // of a variable or an output
    int rank;       // of its tensor
    int64_t sizes[TENSOR_AXES];
    int array; // the value that holds its cells; 0 if they are in the lowering's own, from `first_cell`
    int first_cell;
    int mask;      // the points for which it exists: writing for just those needs no `where`
    int loops;     // the real loops around its declaration
    bool is_bound; // of a size, whose value is sizes[0]
} binding;

// These only ever grow.
typedef struct choices {
    bool *loops;  // by phrase: it is a real loop
    bool *arrays; // by symbol: it is an array of the routine
    bool all_loops, changed;
    td_dtype outputs[KERNEL_OUTPUTS];
} choices;

// The element that an assignment to a whole tensor has come to.
typedef struct position {
    const symbol *target; // NULL where a scalar is wanted
    const binding *shape;
    int64_t indices[TENSOR_AXES];
} position;

typedef struct lowering {
    builder builder;
    const syntax *tree;
    const definition *definition;
    const kernel_input *inputs;
    td_dtype common, real; // what the inputs promote to, and what `float` is
    unsigned broadcast;    // bit i: input i had a say in the grid
    choices choices;
    binding *bindings; // by symbol
    LIST(int) cells;
    position position;

    int active;              // bool: the points that have come this way
    int continued;           // and those that have skipped the rest of the innermost loop's turn
    unsigned jumps;          // a bit for each of break, continue and return that has been passed
    int loops;               // real ones, around this place
    int unrolling;           // the outermost loop that is being written out, or 0
    int64_t effort;          // phrases visited, in all passes
    int64_t unrolling_limit; // on effort
} lowering;

static inline const phrase *phrase_of(const lowering *l, int number) {
    return &l->tree->phrases.items[number];
}

static inline const symbol *symbol_of(const lowering *l, int number) {
    return &l->tree->symbols.items[number];
}

static inline int64_t binding_count(const binding *v) {
    return v->sizes[0] * v->sizes[1];
}

static inline int apply_to(lowering *l, function_id id, int x, int y) {
    return build_apply(&l->builder, id, x, y, 0);
}

static inline int integer_value(lowering *l, int64_t value) {
    return build_integer(&l->builder, TD_I32, value);
}

static inline int truth_value(lowering *l, bool value) {
    return build_integer(&l->builder, TD_BOOL, value);
}

static inline bool is_surely(const lowering *l, int value, bool truth) {
    int64_t known;
    return builder_knows(&l->builder, value, &known) && known == truth;
}

static inline td_dtype declared_dtype(const lowering *l, int type) {
    return type == TYPE_FLOAT ? l->real : (td_dtype)type;
}

#define REFUSE(l, at, ...) syntax_fail((l)->builder.failure, (l)->tree, at, __VA_ARGS__)

// Counts a visit, and says whether the pass goes on (lower.c).
bool lowering_proceeds(lowering *l);

// Expressions (lower_expression.c).

int lower_value(lowering *l, int number);
int lower_condition(lowering *l, int number);

// A value's dtype, where a literal's is `float`.
td_dtype value_dtype(const lowering *l, int value);

// An integer that is known now, from 0 to INT32_MAX.
int64_t lower_size(lowering *l, int number);

// Names (lower_names.c).

// Gives a variable or output zeros, of the shape that it was declared with.
void bind_variable(lowering *l, int number, td_dtype dtype);

int lower_name(lowering *l, const phrase *name);

// The i32 position, among its tensor's elements in row-major order, that `name` picks.
int lower_element(lowering *l, const phrase *name);

int read_cell(lowering *l, int number, int element);

// For the active points.
void write_cell(lowering *l, int number, int element, int value);

// Statements (lower_statement.c).

void lower_statements(lowering *l, int first);
