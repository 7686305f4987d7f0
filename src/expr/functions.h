// The element functions, each of them one row of rows.h, and the dtypes that a call of one works in.
#pragma once

#include "expr/program.h"

#define FUNCTION(name, ...) FUNCTION_##name,
#define HELPER FUNCTION
typedef enum function_id {
#include "expr/rows.h"
    FUNCTION_COUNT
} function_id;

// What a function makes of the dtype that its operands promote to.
typedef enum dtype_rule {
    RULE_ANY,     // keeps it
    RULE_NUMBER,  // keeps it, and refuses bool
    RULE_FLOAT,   // keeps a float, and turns anything else into f32
    RULE_BITS,    // keeps it, and refuses floats
    RULE_INTEGER, // keeps it, and refuses floats and bool
    RULE_TEST,    // compares in it, and gives bool
    RULE_LOGIC,   // turns it into bool
    RULE_CHOICE,  // keeps it; the first operand is a bool that takes no part
} dtype_rule;

#define PRIMITIVE NULL

typedef struct element_function {
    const char *name;
    bool is_public;
    int arity;
    const char *parameters[FUNCTION_ARGUMENTS];
    dtype_rule rule;
    const char *formula; // of the parameters, or PRIMITIVE

    // Each operand's gradient, as a formula of the parameters, the `result` and its gradient `g`.
    const char *gradients[FUNCTION_ARGUMENTS];

    const char *on_integers, *on_bools; // formulas for these dtypes, where they differ
    const char *onnx;                   // the operator of that meaning, if there is one
    int cost;                           // of a primitive or an operator, in additions; 0 for one
} element_function;

extern const element_function element_functions[FUNCTION_COUNT];

// The row whose name is these `length` bytes, or FUNCTION_COUNT.
function_id function_find(const char *name, size_t length);

// Whether a program may apply the function to arguments of this dtype. It never may to f16 or bf16.
bool function_computes_in(const element_function *f, td_dtype dtype);

// Its formula in that dtype, or PRIMITIVE.
const char *function_formula(const element_function *f, td_dtype dtype);

// How much say an operand has in promotion: one with less counts only if it is of a higher kind.
typedef enum standing { STANDING_NUMBER, STANDING_SCALAR, STANDING_TENSOR } standing;

typedef struct operand_type {
    td_dtype dtype;
    standing standing;
    int64_t value; // of an integer number
} operand_type;

// PyTorch's result_type.
td_dtype operands_promote(const operand_type *operands, int count);

// Makes `p` the program of one call, with every cast that it needs, and gives the result's dtype. Returns
// false if the function does not take operands of these dtypes.
bool function_program(program *p, function_id id, const operand_type *operands, td_dtype *result);
