// Printing a formula as C, a statement for each term.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "expr/formula.h"

void source_append(source *s, const char *format, ...) {
    size_t room = s->length < s->capacity ? s->capacity - s->length : 0;
    va_list arguments;
    va_start(arguments, format);
    s->length += (size_t)vsnprintf(room ? s->text + s->length : NULL, room, format, arguments);
    va_end(arguments);
}

// Exactly, and with no decimal point for the locale to change. No number of a formula is negative.
static void print_number(source *s, double number) {
    int exponent;
    if (!isfinite(number)) {
        source_append(s, "%s", isnan(number) ? "NAN" : "INFINITY");
    } else if (number == floor(number) && number <= INT32_MAX) {
        source_append(s, "%d", (int)number);
    } else {
        uint64_t digits = (uint64_t)ldexp(frexp(number, &exponent), 53);
        source_append(s, "0x%" PRIx64 "p%d", digits, exponent - 53);
    }
}

// On truths, these logical operators are the bitwise ones.
static const char *c_operator(function_id id) {
    switch (id) {
    case FUNCTION_logical_and: return "&";
    case FUNCTION_logical_or: return "|";
    case FUNCTION_logical_xor: return "^";
    default: return function_operator(id);
    }
}

static void print_call(source *s, const term *t, const char *type) {
    const element_function *f = &element_functions[t->index];
    const char *symbol = c_operator((function_id)t->index);
    if (t->index == FUNCTION_logical_not) {
        source_append(s, "t%d == 0", t->arguments[0]);
    } else if (symbol && f->arity == 1) {
        source_append(s, "%st%d", symbol, t->arguments[0]);
    } else if (symbol) {
        source_append(s, "t%d %s t%d", t->arguments[0], symbol, t->arguments[1]);
    } else {
        source_append(s, "%s_%s(", f->name, type);
        for (int i = 0; i < f->arity; i++)
            source_append(s, "t%d%s", t->arguments[i], i + 1 < f->arity ? ", " : ")");
    }
}

void formula_print(source *s, const formula *parsed, const char *const *parameters, const char *type) {
    for (int i = 0; i < parsed->length; i++) {
        const term *t = &parsed->terms[i];
        source_append(s, "    %s_%s t%d = ", t->is_truth ? "truth" : "number", type, i);
        if (t->kind == TERM_PARAMETER) {
            source_append(s, "%s", parameters[t->index]);
        } else if (t->kind == TERM_NUMBER) {
            source_append(s, "constant_%s(", type);
            print_number(s, t->number);
            source_append(s, ")");
        } else {
            print_call(s, t, type);
        }
        source_append(s, ";\n");
    }
    source_append(s, "    return t%d;\n", parsed->result);
}
