// The map. A plan's program, or a large op's, is printed as a kernel of its own. Other ops share an
// interpreter, so that they do not each wait for the compiler. Both call the same printed functions.
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "device/gpu/gpu.h"
#include "device/gpu/kernels/interpreter.h"
#include "device/gpu/print.h"

enum { OPERANDS = PROGRAM_OUTPUTS + PROGRAM_INPUTS, SOURCE_BYTES = 256 << 10 };
enum { WORTH_PRINTING = 1 << 22, WORTH_PACKING = 1 << 14, PACK = 4 }; // points
enum { PARAMETER_BYTES = 1024 };

typedef struct map_axis {
    int64_t size, strides[OPERANDS];
} map_axis;

// The operands are the outputs and then the inputs. There is at least one axis.
typedef struct points {
    int operand_count, rank;
    int64_t count;
    char *addresses[OPERANDS];
    td_dtype dtypes[OPERANDS];
    map_axis axes[TD_MAX_RANK];
} points;

static bool continues(const points *p, const map_axis *outer, const map_axis *inner) {
    for (int i = 0; i < p->operand_count; i++)
        if (outer->strides[i] != inner->size * inner->strides[i]) return false;
    return true;
}

// Axes go in the order of the first output's memory, and are as few as name the same points.
static void find_points(points *p, const program *code, const operand *inputs, const operand *outputs) {
    const layout *shape = outputs->layout;
    *p = (points){code->output_count + code->input_count, 0, layout_count(shape)};
    map_axis sorted[TD_MAX_RANK] = {0};
    int places[TD_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        for (int other = 0; other < shape->rank; other++) {
            int64_t ahead = llabs(shape->strides[other]) - llabs(shape->strides[axis]);
            places[axis] += ahead > 0 || (ahead == 0 && other < axis);
        }
    for (int i = 0; i < p->operand_count; i++) {
        const operand *o = i < code->output_count ? &outputs[i] : &inputs[i - code->output_count];
        if (!o->layout) continue;
        p->addresses[i] = operand_data(o);
        p->dtypes[i] = o->layout->dtype;
        layout wide = layout_broadcast(o->layout, shape->rank, shape->sizes);
        for (int axis = 0; axis < shape->rank; axis++)
            sorted[places[axis]].size = shape->sizes[axis],
            sorted[places[axis]].strides[i] = wide.strides[axis];
    }
    for (map_axis *next = sorted; next < sorted + shape->rank; next++) {
        if (next->size == 1) continue;
        if (p->rank > 0 && continues(p, &p->axes[p->rank - 1], next)) next->size *= p->axes[--p->rank].size;
        p->axes[p->rank++] = *next;
    }
    if (p->rank == 0) p->axes[p->rank++].size = 1;
}

// That of its last argument, since a choice's first is a bool.
static td_dtype computing_dtype(const program *code, const instruction *call) {
    return code->code[call->arguments[element_functions[call->function].arity - 1]].dtype;
}

// All that decides a kernel's text. Bytes that say nothing are 0.
typedef struct map_form {
    program code;
    int rank, width;
    bool is_long;        // whether points are counted in 64 bits
    uint32_t broadcasts; // bit i: operand i has one element for a whole pack
    int interpreted;     // for the interpreter alone: 1 + the dtype that it computes in
} map_form;

static void print_interpreter(source *s, const map_form *form) {
    td_dtype dtype = (td_dtype)(form->interpreted - 1);
    gpu_printed so_far = {0};
    for (function_id id = 0; id < FUNCTION_COUNT; id++)
        if (function_computes_in(&element_functions[id], dtype)) gpu_print_application(s, &so_far, id, dtype);
    source_append(
        s, "static inline word apply(int function, word a, word b, word c) {\n    switch (function) {\n");
    for (function_id id = 0; id < FUNCTION_COUNT; id++)
        if (function_computes_in(&element_functions[id], dtype))
            source_append(s, "    case %d: return apply_%s_%s(a, b, c);\n", id, element_functions[id].name,
                          td_dtype_name(dtype));
    source_append(s, "    }\n    return 0;\n}\n#define APPLY apply\n#include \"interpreter.cl\"\n");
}

static void print_applications(source *s, const program *code) {
    gpu_printed so_far = {0};
    for (const instruction *i = code->code; i < code->code + code->length; i++)
        if (i->kind == INSTRUCTION_APPLY)
            gpu_print_application(s, &so_far, i->function, computing_dtype(code, i));
}

// Declares operand number `which` as a pack of elements, pN, and where it lies, aN.
static void print_pack(source *s, const map_form *form, int which, td_dtype dtype, bool loads) {
    int size = (int)dtype_size(dtype), width = form->broadcasts >> which & 1 ? 1 : form->width;
    source_append(s, "        typedef struct __attribute__((aligned(%d))) { uint%d_t e[%d]; } pack%d;\n",
                  (int)smaller(size * width, 16), 8 * size, width, which);
    source_append(s, "        GLOBAL pack%d *a%d = (GLOBAL pack%d *)(DATA(uint%d_t, x%d)", which, which,
                  which, 8 * size, which);
    for (int axis = 0; axis < form->rank; axis++)
        source_append(s, " + i%d * m.strides[%d][%d]", axis, which, axis);
    source_append(s, ");\n        pack%d p%d", which, which);
    source_append(s, loads ? " = *a%d;\n" : ";\n", which);
}

static void print_steps(source *s, const map_form *form) {
    const program *code = &form->code;
    for (int n = 0; n < code->length; n++) {
        const instruction *i = &code->code[n];
        const uint8_t *a = i->arguments;
        int which = code->output_count + i->function;
        source_append(s, "            word v%d = ", n);
        if (i->kind == INSTRUCTION_INPUT)
            source_append(s, "wrapped(p%d.e[%s], %d);\n", which, form->broadcasts >> which & 1 ? "0" : "k",
                          i->dtype);
        else if (i->kind == INSTRUCTION_CAST)
            source_append(s, "convert(v%d, %d, %d);\n", a[0], code->code[a[0]].dtype, i->dtype);
        else
            source_append(s, "apply_%s_%s(v%d, v%d, v%d);\n", element_functions[i->function].name,
                          td_dtype_name(computing_dtype(code, i)), a[0], a[1], a[2]);
    }
    for (int i = 0; i < code->output_count; i++)
        source_append(s, "            p%d.e[k] = v%d;\n", i, code->results[i]);
}

static void print_map(source *s, const map_form *form) {
    const program *code = &form->code;
    int operands = code->output_count + code->input_count;
    const char *counter = form->is_long ? "int64_t" : "uint32_t";
    print_applications(s, code);
    source_append(s, "typedef struct { int64_t count, sizes[%d], strides[%d][%d]; } shape;\nKERNEL void map(",
                  form->rank, operands, form->rank);
    for (int i = 0; i < operands; i++)
        source_append(s, "BUFFER(x%d), ", i);
    source_append(s, "shape m) {\n    FOR_EACH(point, m.count) {\n        %s i0 = point;\n", counter);
    for (int axis = form->rank - 1; axis > 0; axis--)
        source_append(s, "        %s i%d = i0 %% (%s)m.sizes[%d];\n        i0 /= (%s)m.sizes[%d];\n", counter,
                      axis, counter, axis, counter, axis);
    for (const instruction *i = code->code; i < code->code + code->length; i++)
        if (i->kind == INSTRUCTION_INPUT)
            print_pack(s, form, code->output_count + i->function, i->dtype, true);
    for (int i = 0; i < code->output_count; i++)
        print_pack(s, form, i, code->code[code->results[i]].dtype, false);
    source_append(s, "#pragma unroll\n        for (int k = 0; k < %d; k++) {\n", form->width);
    print_steps(s, form);
    source_append(s, "        }\n");
    for (int i = 0; i < code->output_count; i++)
        source_append(s, "        *a%d = p%d;\n", i, i);
    source_append(s, "    }\n}\n");
}

static gpu_kernel *kernel_for(gpu *g, const map_form *form) {
    gpu_kernel **k = gpu_remembered(g, form, sizeof *form, sizeof(gpu_kernel *));
    if (!k || *k) return k ? *k : NULL;
    source s = {allocate(g->failure, SOURCE_BYTES), 0, SOURCE_BYTES};
    if (!s.text) return NULL;
    source_append(&s, "#include \"elements.cl\"\n");
    (form->interpreted ? print_interpreter : print_map)(&s, form);
    *k = gpu_kernel_printed(g, s.text, form->interpreted ? "interpret" : "map");
    td_free(s.text);
    return *k;
}

// Returns false if the program is not short, or computes in several dtypes.
static bool interpret(gpu *g, const program *code, const points *p) {
    if (code->input_count > SHORT_INPUTS || code->length > SHORT_LENGTH || code->output_count > 1 ||
        code->results[0] != code->length - 1)
        return false;
    map_form form;
    memset(&form, 0, sizeof form);
    short_map m = {p->count, .rank = p->rank, .length = code->length};
    for (int n = 0; n < code->length; n++) {
        const instruction *i = &code->code[n];
        const uint8_t *a = i->arguments;
        m.steps[n] = (short_step){i->kind, i->dtype, i->function, code->code[a[0]].dtype, {a[0], a[1], a[2]}};
        if (i->kind != INSTRUCTION_APPLY) continue;
        int dtype = 1 + (int)computing_dtype(code, i);
        if (form.interpreted && form.interpreted != dtype) return false;
        form.interpreted = dtype;
    }
    for (int axis = 0; axis < p->rank; axis++) {
        m.sizes[axis] = p->axes[axis].size;
        for (int i = 0; i < p->operand_count; i++)
            m.strides[i][axis] = p->axes[axis].strides[i];
    }
    gpu_kernel *k =
        form.interpreted ? kernel_for(g, &form) : gpu_kernel_in(g, "interpreter", "interpret", NULL);
    char *const *x = p->addresses;
    GPU_LAUNCH(g, k, gpu_items(p->count), BUFFER(x[0]), BUFFER(x[1]), BUFFER(x[2]), BUFFER(x[3]), STRUCT(m));
    return true;
}

// Whether a thread can move PACK neighbours of each operand as one, which memory's full speed needs.
static bool packs(const points *p) {
    const map_axis *inner = &p->axes[p->rank - 1];
    bool fits = p->count >= WORTH_PACKING && inner->size % PACK == 0;
    for (int i = 0; i < p->operand_count && fits; i++) {
        if (inner->strides[i] == 0) continue;
        fits = inner->strides[i] == 1 &&
               (uintptr_t)p->addresses[i] % (PACK * (size_t)dtype_size(p->dtypes[i])) == 0;
        for (const map_axis *outer = p->axes; outer < inner; outer++)
            fits &= outer->strides[i] % PACK == 0;
    }
    return fits;
}

static void run_printed(gpu *g, const program *code, const points *p) {
    map_form form;
    memset(&form, 0, sizeof form);
    memcpy(&form.code, code, offsetof(program, results) + code->output_count);
    memcpy(form.code.code, code->code, code->length * sizeof *code->code);
    form.rank = p->rank, form.width = packs(p) ? PACK : 1, form.is_long = p->count > UINT32_MAX;

    int inner = p->rank - 1;
    int64_t shape[1 + (1 + OPERANDS) * TD_MAX_RANK] = {p->count / form.width}, *next = shape + 1;
    gpu_argument arguments[OPERANDS + 1];
    for (int axis = 0; axis < p->rank; axis++)
        *next++ = p->axes[axis].size / (axis == inner ? form.width : 1);
    for (int i = 0; i < p->operand_count; i++) {
        arguments[i] = BUFFER(p->addresses[i]);
        form.broadcasts |= (uint32_t)(form.width > 1 && p->axes[inner].strides[i] == 0) << i;
        for (int axis = 0; axis < p->rank; axis++)
            *next++ = p->axes[axis].strides[i] * (axis == inner ? form.width : 1);
    }
    arguments[p->operand_count] = (gpu_argument){shape, (size_t)(next - shape) * sizeof *shape};
    gpu_launch(g, kernel_for(g, &form), gpu_items(shape[0]), arguments, (size_t)p->operand_count + 1);
}

// Where the strides are more than a kernel's parameters can hold, the outermost axis is the host's.
static void run_printed_in_slices(gpu *g, const program *code, const points *p) {
    if (16 * p->operand_count + 8 * (1 + (1 + p->operand_count) * p->rank) <= PARAMETER_BYTES) {
        run_printed(g, code, p);
        return;
    }
    points slice = *p;
    slice.count /= p->axes[0].size;
    memcpy(slice.axes, p->axes + 1, (size_t)--slice.rank * sizeof *p->axes);
    for (int64_t index = 0; index < p->axes[0].size; index++) {
        for (int i = 0; i < p->operand_count; i++)
            slice.addresses[i] = p->addresses[i] + index * p->axes[0].strides[i] * dtype_size(p->dtypes[i]);
        run_printed_in_slices(g, code, &slice);
    }
}

void gpu_run_program(gpu *g, const program *code, const operand *inputs, const operand *outputs) {
    points p;
    find_points(&p, code, inputs, outputs);
    // OpenCL has no graphs, so there a small launch costs more than what it computes.
    int64_t least = !g->planned ? WORTH_PRINTING : g->kind == GPU_OPENCL ? WORTH_PACKING : 0;
    if (p.count == 0 || (p.count < least && interpret(g, code, &p))) return;
    run_printed_in_slices(g, code, &p);
}

void gpu_copy(gpu *g, const operand *to, const operand *from) {
    program copy;
    program_copy(&copy, from->layout->dtype, to->layout->dtype);
    gpu_run_program(g, &copy, from, to);
}

void gpu_map(gpu *g, const launch *l) {
    gpu_run_program(g, l->options, l->inputs, l->outputs);
}
