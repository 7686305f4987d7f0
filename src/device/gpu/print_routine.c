// Printing a routine as a kernel with a thread for each point. Sizes and strides are constants in the text.
#include <inttypes.h>
#include <string.h>

#include "device/gpu/print.h"
#include "device/gpu/routine.h"

typedef struct printer {
    source source;
    const routine *routine;
    const layout *layouts;
    int depth;
} printer;

#define SAY(p, ...) source_append(&(p)->source, __VA_ARGS__)

static void print_functions(printer *p) {
    const routine *r = p->routine;
    gpu_printed so_far = {0};
    for (const action *a = r->code; a < r->code + r->length; a++)
        if (a->kind == ACTION_APPLY)
            gpu_print_application(&p->source, &so_far, a->which, argument_dtype(r, a));
}

static uint64_t constant_word(const action *a) {
    if (a->dtype != TD_F32) return (uint64_t)a->integer;
    uint32_t bits;
    memcpy(&bits, &(float){(float)a->real}, sizeof bits);
    return bits;
}

static void print_load(printer *p, const action *a, int value) {
    const signature *s = &p->routine->signature;
    const layout *l = &p->layouts[a->which];
    int field_rank = l->rank - s->inputs[a->which].tensor_rank;
    SAY(p, "bool in%d = true; word v%d = load_word(DATA(char, x%d), %d, 0", value, value, a->which, a->dtype);
    for (int axis = 0; axis < l->rank; axis++) {
        int back = field_rank - axis, index = back <= GRID_AXES ? a->arguments[GRID_AXES - back] : 0;
        if (index)
            SAY(p, " + bordered(v%d, %" PRId64 ", %d, &in%d) * %" PRId64, index, l->sizes[axis],
                back > 0 ? s->inputs[a->which].border : BORDER_CLAMP, value, l->strides[axis]);
        else if (l->sizes[axis] > 1)
            SAY(p, " + i%d * %" PRId64, s->grid.rank - back, l->strides[axis]);
    }
    SAY(p, "); if (!in%d) v%d = 0;", value, value);
}

static void print_store(printer *p, const action *a) {
    const signature *s = &p->routine->signature;
    const action *stored = &p->routine->code[a->arguments[0]];
    const field *f = &s->outputs[a->which];
    const int64_t *strides = p->layouts[s->input_count + a->which].strides;
    bool is_array = stored->kind == ACTION_ARRAY;
    SAY(p, "for (int64_t k = %" PRId64 "; k < %" PRId64 "; k++) store_word(DATA(char, x%d), %d, 0",
        a->integer, is_array ? stored->integer : a->integer + 1, s->input_count + a->which, a->dtype);
    for (int axis = 0; axis < s->grid.rank; axis++)
        SAY(p, " + i%d * %" PRId64, axis, strides[axis]);
    for (int axis = 0; axis < f->tensor_rank; axis++)
        SAY(p, " + k %c %d * %" PRId64, axis ? '%' : '/', f->tensor_sizes[1], strides[s->grid.rank + axis]);
    SAY(p, ", v%d%s);", a->arguments[0], is_array ? "[k]" : "");
}

static void print_action(printer *p, int value) {
    const action *code = p->routine->code, *a = &code[value];
    const uint16_t *x = a->arguments;
    p->depth -= a->kind == ACTION_REPEAT;
    SAY(p, "%*s", 8 + 4 * (p->depth < 8 ? p->depth : 8), "");
    p->depth += a->kind == ACTION_LOOP;
    switch (a->kind) {
    case ACTION_CONSTANT: SAY(p, "word v%d = 0x%" PRIx64 "u;", value, constant_word(a)); break;
    case ACTION_COORDINATE: SAY(p, "word v%d = i%d;", value, a->which); break;
    case ACTION_CAST:
        SAY(p, "word v%d = convert(v%d, %d, %d);", value, x[0], code[x[0]].dtype, a->dtype);
        break;
    case ACTION_APPLY:
        SAY(p, "word v%d = apply_%s_%s(v%d, v%d, v%d);", value, element_functions[a->which].name,
            td_dtype_name(argument_dtype(p->routine, a)), x[0], x[1], x[2]);
        break;
    case ACTION_LOAD: print_load(p, a, value); break;
    case ACTION_STORE: print_store(p, a); break;
    case ACTION_CHECK: SAY(p, "if (v%d) { RAISE(%d, 0); return; }", x[0], (int)a->integer); break;
    case ACTION_ARRAY:
        SAY(p, "uint%d_t v%d[%d] = {0};", 8 * (int)dtype_size(a->dtype), value, (int)a->integer);
        break;
    case ACTION_GET:
        SAY(p, "word v%d = wrapped(v%d[cell(v%d, %d)], %d);", value, x[0], x[1], (int)code[x[0]].integer,
            a->dtype);
        break;
    case ACTION_SET: SAY(p, "v%d[cell(v%d, %d)] = v%d;", x[0], x[1], (int)code[x[0]].integer, x[2]); break;
    case ACTION_LOOP: SAY(p, "for (;;) {"); break;
    case ACTION_WHILE: SAY(p, "if (!v%d) break;", x[0]); break;
    default: SAY(p, "    if (--turns < 0) { *DATA(int32_t, unfinished) = 1; return; } }"); break;
    }
    SAY(p, "\n");
}

static void print_kernel(printer *p) {
    const routine *r = p->routine;
    const td_shape *grid = &r->signature.grid;
    int64_t count = routine_points(r);
    SAY(p, "#include \"routine.cl\"\n");
    print_functions(p);
    SAY(p, "KERNEL void routine(");
    for (int i = 0; i < r->signature.input_count + r->signature.output_count; i++)
        SAY(p, "%sBUFFER(x%d)", i ? ", " : "", i);
    if (routine_has(r, ACTION_CHECK)) SAY(p, ", FAULT");
    if (routine_has(r, ACTION_LOOP)) SAY(p, ", BUFFER(unfinished), int64_t turns");
    SAY(p, ") {\n    const word v0 = 0;\n    FOR_EACH(point, %" PRId64 ") {\n", count);
    if (routine_has(r, ACTION_LOOP)) SAY(p, "        if (*DATA(volatile int32_t, unfinished)) return;\n");
    SAY(p, "        uint%d_t rest = point;\n", count > UINT32_MAX ? 64 : 32);
    for (int axis = grid->rank - 1; axis >= 0; axis--)
        SAY(p, "        int64_t i%d = rest %% %" PRId64 "u; rest /= %" PRId64 "u;\n", axis, grid->sizes[axis],
            grid->sizes[axis]);
    for (int value = 1; value < r->length; value++)
        print_action(p, value);
    SAY(p, "    }\n}\n");
}

// The first round only measures.
char *gpu_print_routine(failure *f, const routine *r, const layout *layouts) {
    printer p = {{0}, r, layouts};
    print_kernel(&p);
    p.source = (source){allocate(f, p.source.length + 1), 0, p.source.length + 1};
    if (p.source.text) print_kernel(&p);
    return p.source.text;
}
