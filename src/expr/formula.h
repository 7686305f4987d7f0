// The element language. A formula is a C expression over named values, numbers, `infinity`, `nan` and the
// table's functions, after any number of definitions: "s = sigmoid(x); g * s * (1 - s)".
#pragma once

#include "base/failure.h"
#include "expr/functions.h"

enum { FORMULA_LENGTH = 96 };

typedef enum term_kind { TERM_PARAMETER, TERM_NUMBER, TERM_CALL } term_kind;

// A term is a truth or a number. All the numbers of a formula have the one dtype that it computes in.
typedef struct term {
    term_kind kind;
    bool is_truth;
    int index;                         // which parameter, or which function
    int arguments[FUNCTION_ARGUMENTS]; // earlier terms
    double number;
} term;

typedef struct formula {
    int length, result;
    term terms[FORMULA_LENGTH];
} formula;

// Bit i of `truths` says that parameter i is a truth. Fails on bad syntax, an unknown name, or a truth where
// a number belongs or the reverse.
bool formula_parse(failure *f, formula *parsed, const char *text, const char *const *parameters, int count,
                   unsigned truths);

// The operator that stands for a function, such as "+", or NULL.
const char *function_operator(function_id id);

// Text of a bounded length. Once it is full, `length` goes on counting.
typedef struct source {
    char *text;
    size_t length, capacity;
} source;

void source_append(source *s, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Appends the statements of a C function's body. They rely on a prelude for `type`, here "f32": the types
// number_f32 and truth_f32, constant_f32(), and NAME_f32() for `where` and each function that is no operator.
// A truth is what C's comparisons give: 0 or 1, or in a vector's lane 0 or -1.
void formula_print(source *s, const formula *parsed, const char *const *parameters, const char *type);
