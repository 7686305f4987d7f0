// An element function's formula becomes a function of scalars. The primitives are in elements.cl.
#include "device/gpu/print.h"

// Defines NAME_DTYPE(), such as exp_f32(), and all that it calls.
static void print_function(source *s, gpu_printed *so_far, function_id id, td_dtype dtype) {
    const element_function *f = &element_functions[id];
    const char *type = td_dtype_name(dtype), *written = function_formula(f, dtype);
    formula parsed;
    if (so_far->functions[dtype][id] || written == PRIMITIVE || id == FUNCTION_where ||
        !formula_parse(&(failure){0}, &parsed, written, f->parameters, f->arity, 0))
        return;
    so_far->functions[dtype][id] = true;
    for (const term *t = parsed.terms; t < parsed.terms + parsed.length; t++)
        if (t->kind == TERM_CALL && !function_operator((function_id)t->index))
            print_function(s, so_far, (function_id)t->index, dtype);

    source_append(s, "static inline %s_%s %s_%s(", f->rule == RULE_TEST ? "truth" : "number", type, f->name,
                  type);
    for (int i = 0; i < f->arity; i++)
        source_append(s, "number_%s %s%s", type, f->parameters[i], i + 1 < f->arity ? ", " : ") {\n");
    formula_print(s, &parsed, f->parameters, type);
    source_append(s, "}\n");
}

// A GPU's compiler may assume that signed integers do not overflow, so these work on the unsigned ones.
static td_dtype wrapping_dtype(function_id id, td_dtype dtype) {
    bool overflows = id == FUNCTION_add || id == FUNCTION_subtract || id == FUNCTION_multiply ||
                     id == FUNCTION_negative || id == FUNCTION_square;
    return overflows && dtype_is_signed_integer(dtype) ? dtype + (TD_U8 - TD_I8) : dtype;
}

void gpu_print_application(source *s, gpu_printed *so_far, function_id id, td_dtype dtype) {
    if (so_far->applications[dtype][id]) return;
    so_far->applications[dtype][id] = true;
    const element_function *f = &element_functions[id];
    const char *type = td_dtype_name(dtype), *inner = td_dtype_name(wrapping_dtype(id, dtype));
    print_function(s, so_far, id, wrapping_dtype(id, dtype));
    source_append(s, "static inline word apply_%s_%s(word x0, word x1, word x2) {\n", f->name, type);
    source_append(s, "    return word_of_%s(%s_%s(", f->rule == RULE_TEST ? "bool" : type, f->name, inner);
    for (int i = 0; i < f->arity; i++)
        source_append(s, "%s_of_word(x%d)%s", i == 0 && f->rule == RULE_CHOICE ? "bool" : inner, i,
                      i + 1 < f->arity ? ", " : "));\n}\n");
}
