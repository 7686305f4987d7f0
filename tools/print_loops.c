// Prints the CPU's element loops as C, at build time: print_loops floats|integers|casts FILE.
// For each function and dtype there is an inline function of vectors, from its formula, and a loop around it.
#include <stdio.h>
#include <string.h>

#include "expr/formula.h"

static char text[4 << 20];
static source out = {text, 0, sizeof text};
static failure problem;
static int costs[FUNCTION_COUNT][DTYPE_COUNT];

#define say(...) source_append(&out, __VA_ARGS__)

// Each argument is a cursor `xN`, and the output `y`. The body is to take `lanes` elements of each.
static void open_loop(const char *name, const char *lanes, td_dtype result, td_dtype first, td_dtype others,
                      int arity) {
    say("static void %s(const matrix *out, const matrix *const *in, int64_t rows, int64_t columns) {\n",
        name);
    say("    cursor y = cursor_over(out, %d, %s, columns);\n", (int)dtype_size(result), lanes);
    for (int i = 0; i < arity; i++)
        say("    cursor x%d = cursor_over(in[%d], %d, %s, columns);\n", i, i,
            (int)dtype_size(i ? others : first), lanes);
    say("    for (; rows > 0; rows--) {\n");
    say("        for (char *end = y.at + columns * %d; y.at != end; y.at += %d * %s", (int)dtype_size(result),
        (int)dtype_size(result), lanes);
    for (int i = 0; i < arity; i++)
        say(", x%d.at += x%d.step", i, i);
    say(")\n            ");
}

static void close_loop(int arity) {
    say(";\n        y.at += y.skip;\n");
    for (int i = 0; i < arity; i++)
        say("        x%d.at += x%d.skip;\n", i, i);
    say("    }\n}\n\n");
}

static bool takes_truth(const element_function *f, int parameter) {
    return f->rule == RULE_CHOICE && parameter == 0;
}

static int formula_cost(const formula *parsed, td_dtype dtype) {
    int cost = 0;
    for (const term *t = parsed->terms; t < parsed->terms + parsed->length; t++) {
        if (t->kind != TERM_CALL) continue;
        int known = costs[t->index][dtype] ? costs[t->index][dtype] : element_functions[t->index].cost;
        cost += known ? known : 1;
    }
    return cost;
}

static void print_vector_function(function_id id, td_dtype dtype) {
    const element_function *f = &element_functions[id];
    const char *type = td_dtype_name(dtype), *written = function_formula(f, dtype);
    formula parsed;
    costs[id][dtype] = f->cost ? f->cost : 1;
    if (written == PRIMITIVE || id == FUNCTION_where ||
        !formula_parse(&problem, &parsed, written, f->parameters, f->arity, 0))
        return;
    costs[id][dtype] = formula_cost(&parsed, dtype);
    say("INLINE %s_%s %s_%s(", f->rule == RULE_TEST ? "truth" : "number", type, f->name, type);
    for (int i = 0; i < f->arity; i++)
        say("number_%s %s%s", type, f->parameters[i], i + 1 < f->arity ? ", " : ") {\n");
    formula_print(&out, &parsed, f->parameters, type);
    say("}\n\n");
}

static void print_function_loop(function_id id, td_dtype dtype) {
    const element_function *f = &element_functions[id];
    const char *type = td_dtype_name(dtype);
    char name[64], lanes[32];
    snprintf(name, sizeof name, "%s_%s_loop", f->name, type);
    snprintf(lanes, sizeof lanes, "LANES_OF(%d)", (int)dtype_size(dtype));
    td_dtype first = takes_truth(f, 0) ? TD_BOOL : dtype;
    open_loop(name, lanes, f->rule == RULE_TEST ? TD_BOOL : dtype, first, dtype, f->arity);
    say("store_%s%s(y.at, %s_%s(", f->rule == RULE_TEST ? "truth_" : "", type, f->name, type);
    for (int i = 0; i < f->arity; i++)
        say("load_%s%s(x%d.at)%s", takes_truth(f, i) ? "truth_" : "", type, i,
            i + 1 < f->arity ? ", " : "))");
    close_loop(f->arity);
}

static bool is_narrow(td_dtype dtype) {
    return dtype == TD_F16 || dtype == TD_BF16;
}

// Narrow floats compute in f32. Where the casts would take longer than the function, one loop does all.
static bool has_loop(function_id id, td_dtype dtype) {
    enum { CHEAP = 9 };
    const element_function *f = &element_functions[id];
    if (!is_narrow(dtype)) return function_computes_in(f, dtype);
    return function_computes_in(f, TD_F32) && f->is_public && f->rule != RULE_TEST &&
           f->rule != RULE_CHOICE && costs[id][TD_F32] < CHEAP;
}

static void print_narrow_loop(function_id id, td_dtype dtype) {
    const element_function *f = &element_functions[id];
    char name[64];
    snprintf(name, sizeof name, "%s_%s_loop", f->name, td_dtype_name(dtype));
    open_loop(name, "LANES", dtype, dtype, dtype, f->arity);
    say("store_narrow(%d, y.at, %s_f32(", dtype, f->name);
    for (int i = 0; i < f->arity; i++)
        say("load_narrow(%d, x%d.at)%s", dtype, i, i + 1 < f->arity ? ", " : "))");
    close_loop(f->arity);
}

static void print_functions(const char *part, td_dtype first, td_dtype last) {
    say("#include \"device/cpu/element/%s.h\"\n\n", part);
    for (td_dtype dtype = first; dtype <= last; dtype++) {
        for (function_id id = 0; id < FUNCTION_COUNT; id++) {
            if (!has_loop(id, dtype)) continue;
            if (!is_narrow(dtype)) print_vector_function(id, dtype);
            (is_narrow(dtype) ? print_narrow_loop : print_function_loop)(id, dtype);
        }
    }
    say("const element_loop ISA(loops_on_%s)[%d][FUNCTION_COUNT] = {\n", part, last - first + 1);
    for (td_dtype dtype = first; dtype <= last; dtype++)
        for (function_id id = 0; id < FUNCTION_COUNT; id++)
            if (has_loop(id, dtype))
                say("    [%d][%d] = {%s_%s_loop, LANES_OF(%d), %d},\n", dtype - first, id,
                    element_functions[id].name, td_dtype_name(dtype),
                    is_narrow(dtype) ? 4 : (int)dtype_size(dtype), costs[id][dtype]);
    say("};\n");
}

// A plain loop that the compiler turns into vector code. Narrow floats pass through an array of f32.
static void print_conversion(td_dtype from, td_dtype to, const char *lanes) {
    const char *source_type = td_dtype_name(is_narrow(from) ? TD_F32 : from);
    const char *target_type = td_dtype_name(is_narrow(to) ? TD_F32 : to);
    say("INLINE void %s_from_%s(void *restrict to, const void *restrict from) {\n", td_dtype_name(to),
        td_dtype_name(from));
    if (is_narrow(from))
        say("    float x[%s];\n    widen_%s(x, from, %s);\n", lanes, td_dtype_name(from), lanes);
    else
        say("    const scalar_%s *x = from;\n", source_type);
    if (is_narrow(to))
        say("    float y[%s];\n", lanes);
    else
        say("    scalar_%s *y = to;\n", target_type);

    say("    for (int i = 0; i < %s; i++)\n        y[i] = ", lanes);
    if (to == TD_BOOL)
        say("x[i] != 0;\n");
    else if (dtype_is_float(from) && dtype_is_integer(to))
        say("SATURATED(x[i], scalar_%s, scalar_%s, %s);\n", source_type, target_type,
            dtype_is_signed_integer(to) ? "true" : "false");
    else if (from == TD_F64 && is_narrow(to))
        say("rounded_to_odd(x[i]);\n");
    else
        say("(scalar_%s)x[i];\n", target_type);
    if (is_narrow(to)) say("    narrow_%s(to, y, %s);\n", td_dtype_name(to), lanes);
    say("}\n\n");
}

static void print_casts(void) {
    char names[DTYPE_COUNT][DTYPE_COUNT][32], lanes[DTYPE_COUNT][DTYPE_COUNT][32];
    say("#include \"device/cpu/element/casts.h\"\n\n");
    for (td_dtype from = 0; from <= TD_BOOL; from++) {
        for (td_dtype to = 0; to <= TD_BOOL; to++) {
            int from_size = is_narrow(from) ? 4 : (int)dtype_size(from);
            int to_size = is_narrow(to) ? 4 : (int)dtype_size(to);
            snprintf(lanes[from][to], 32, "LANES_OF(%d)", from_size < to_size ? from_size : to_size);
            snprintf(names[from][to], 32, "%s_from_%s_loop", td_dtype_name(to), td_dtype_name(from));
            if (from == to) continue;
            bool by_hand =
                (from == TD_F32 && (is_narrow(to) || to == TD_I32)) || (to == TD_F32 && is_narrow(from));
            if (!by_hand) print_conversion(from, to, lanes[from][to]);
            open_loop(names[from][to], lanes[from][to], to, from, from, 1);
            say("%s_from_%s(y.at, x0.at)", td_dtype_name(to), td_dtype_name(from));
            close_loop(1);
        }
    }
    say("const element_loop ISA(cast_loops)[DTYPE_COUNT][DTYPE_COUNT] = {\n");
    for (td_dtype from = 0; from <= TD_BOOL; from++)
        for (td_dtype to = 0; to <= TD_BOOL; to++)
            if (from != to) say("    [%d][%d] = {%s, %s, 2},\n", from, to, names[from][to], lanes[from][to]);
    say("};\n");
}

int main(int argc, char **argv) {
    const char *part = argc == 3 ? argv[1] : "";
    say("// Printed by print_loops from the table of element functions.\n");
    if (strcmp(part, "floats") == 0)
        print_functions(part, TD_F32, TD_BF16);
    else if (strcmp(part, "integers") == 0)
        print_functions(part, TD_I8, TD_BOOL);
    else if (strcmp(part, "casts") == 0)
        print_casts();
    else
        fail(&problem, TD_ERROR_ARGUMENT, "usage: print_loops floats|integers|casts FILE");
    if (out.length >= out.capacity) fail(&problem, TD_ERROR_MEMORY, "the loops take %zu bytes", out.length);

    FILE *file = failed(&problem) ? NULL : fopen(argv[2], "w");
    bool written = file && fputs(text, file) >= 0;
    if (file && fclose(file) == 0 && written) return 0;
    fprintf(stderr, "print_loops: %s\n", failed(&problem) ? problem.message : "could not write the file");
    return 1;
}
