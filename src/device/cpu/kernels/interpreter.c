// Running a program a tile at a time.
//
// The loops take whole vectors at unit stride. An operand that is laid out so is used where it lies; any
// other value lives in a register, a tile's worth of scratch. The columns left over after the last whole
// vector are packed: all rows' leftovers are moved end to end into registers, and run through the same loops
// as one row.
#include "device/cpu/kernels/interpreter.h"

#include <stdlib.h>

#include "base/memory.h"
#include "device/cpu/element/loops.h"
#include "device/cpu/kernels/chain.h"
#include "device/cpu/kernels/direct.h"
#include "device/cpu/kernels/moves.h"

// Registers are a line further apart than their size, so that their elements fall in different cache sets.
enum { REGISTER_BYTES = 4096, REGISTER_PITCH = REGISTER_BYTES + CACHE_LINE };
_Static_assert(PROGRAM_LENGTH *REGISTER_PITCH <= INTERPRETER_SCRATCH, "a register for every value");

// Memory is idle while a tile is computed, unless tiles are small and later ones are on their way.
enum { STREAMED_BYTES = 1024, TILES_AHEAD = 2 };

// What the whole block has in common.
typedef struct analysis {
    const program *program;
    const matrix *inputs, *outputs;
    char *scratch;
    bool streams;
    int64_t lanes, widest; // the most that a loop takes at once, and the largest element's bytes
    uint64_t uniform;      // bit i: value i is the same at every point
    const element_loop *loops[PROGRAM_LENGTH];
    uint8_t last_use[PROGRAM_LENGTH]; // the last instruction that reads a value; `length` for a result
} analysis;

// Where the values are while a range of columns is computed.
typedef struct placement {
    bool packed;
    int64_t rows, columns;               // of a full tile
    matrix values[PROGRAM_LENGTH];       // of the current tile
    const matrix *homes[PROGRAM_LENGTH]; // the operand that a value lies in, or NULL for a register
} placement;

static void analyse(analysis *a) {
    const program *p = a->program;
    a->lanes = a->widest = 1;
    a->uniform = 0;
    for (int i = 0; i < p->length; i++) {
        const instruction *next = &p->code[i];
        uint64_t uniform = 1;
        a->last_use[i] = (uint8_t)i;
        a->widest = larger(a->widest, dtype_size(next->dtype));
        if (next->kind == INSTRUCTION_INPUT) {
            uniform = !a->inputs[next->function].row_stride && !a->inputs[next->function].column_stride;
        } else {
            a->loops[i] = loop_of(p, next);
            a->lanes = larger(a->lanes, a->loops[i]->lanes);
        }
        for (int k = 0; k < next->argument_count; k++) {
            a->last_use[next->arguments[k]] = (uint8_t)i;
            uniform &= a->uniform >> next->arguments[k];
        }
        a->uniform |= uniform << i;
    }
    for (int k = 0; k < p->output_count; k++)
        a->last_use[p->results[k]] = p->length;
}

static bool is_uniform(const analysis *a, int value) {
    return a->uniform >> value & 1;
}

// Whether an input that shares its memory with `output` is still needed after instruction `i`.
static bool is_read_after(const analysis *a, const matrix *output, int i) {
    const program *p = a->program;
    for (int value = 0; value < p->length; value++)
        if (a->last_use[value] > i && p->code[value].kind == INSTRUCTION_INPUT &&
            a->inputs[p->code[value].function].data == output->data)
            return true;
    return false;
}

// The operand that value `i` can be used in or written straight to, if any.
static const matrix *find_home(const analysis *a, int i) {
    const program *p = a->program;
    if (p->code[i].kind == INSTRUCTION_INPUT) {
        const matrix *input = &a->inputs[p->code[i].function];
        // An input that is itself a result is copied out last, when another output may have replaced it.
        for (int k = 0; a->last_use[i] == p->length && k < p->output_count; k++)
            if (a->outputs[k].data == input->data && p->results[k] != i) return NULL;
        return input->column_stride == 1 ? input : NULL;
    }
    for (int k = 0; !a->streams && a->last_use[i] == p->length && k < p->output_count; k++)
        if (p->results[k] == i && a->outputs[k].column_stride == 1 && !is_read_after(a, &a->outputs[k], i))
            return &a->outputs[k];
    return NULL;
}

static bool any_transposed(const matrix *operands, int count) {
    for (const matrix *m = operands; m < operands + count; m++)
        if (m->row_stride && llabs(m->row_stride) < llabs(m->column_stride)) return true;
    return false;
}

// A tile is as wide as a register allows, but near square if some operand runs down the columns.
static void choose_tile(const analysis *a, placement *at, int64_t rows, int64_t columns) {
    const program *p = a->program;
    int64_t points = (a->streams ? STREAMED_BYTES : REGISTER_BYTES) >> __builtin_ctzll((uint64_t)a->widest);
    int64_t limit = points;
    at->rows = rows, at->columns = columns;
    if (rows * columns <= points) return;
    if (rows > 1 &&
        (any_transposed(a->inputs, p->input_count) || any_transposed(a->outputs, p->output_count)))
        limit = larger(a->lanes, points / larger(16, CACHE_LINE / a->widest));
    at->columns = smaller(columns, limit);
    at->rows = (uint32_t)points / (uint32_t)at->columns;
}

static void run_loop(const analysis *a, const placement *at, int i, int64_t rows, int64_t columns) {
    const uint8_t *arguments = a->program->code[i].arguments;
    const matrix *in[] = {&at->values[arguments[0]], &at->values[arguments[1]], &at->values[arguments[2]]};
    a->loops[i]->run(&at->values[i], in, rows, columns);
}

// Once for all tiles, as one row of `lanes` copies.
static void compute_uniform(const analysis *a, placement *at, int i) {
    const instruction *next = &a->program->code[i];
    if (next->kind == INSTRUCTION_INPUT)
        move_block(&at->values[i], &a->inputs[next->function], 1, a->lanes);
    else
        run_loop(a, at, i, 1, a->lanes);
    at->values[i].row_stride = at->values[i].column_stride = 0;
}

// Gives each value a home or a register, and says whether the tiles need any register. A register is taken
// again as soon as its value is dead, so few are in use and they stay in the first-level cache.
static bool place_values(const analysis *a, placement *at) {
    const program *p = a->program;
    uint64_t taken = 0, held[PROGRAM_LENGTH];
    int permanent = PROGRAM_LENGTH;
    bool needs_registers = false;
    for (int i = 0; i < p->length; i++) {
        const instruction *next = &p->code[i];
        held[i] = 0;
        at->homes[i] = at->packed || is_uniform(a, i) ? NULL : find_home(a, i);
        if (at->homes[i]) {
            at->values[i] = *at->homes[i];
        } else if (is_uniform(a, i)) {
            at->values[i] = (matrix){a->scratch + --permanent * REGISTER_PITCH, 0, 1, next->dtype};
            compute_uniform(a, at, i);
        } else {
            held[i] = ~taken & (taken + 1);
            taken |= held[i];
            needs_registers = true;
            at->values[i] =
                (matrix){a->scratch + __builtin_ctzll(held[i]) * REGISTER_PITCH, at->columns, 1, next->dtype};
        }
        for (int k = 0; k < next->argument_count; k++)
            if (a->last_use[next->arguments[k]] == i) taken &= ~held[next->arguments[k]];
    }
    return needs_registers;
}

static void load_input(const analysis *a, placement *at, int i, matrix input, int64_t rows, int64_t columns) {
    matrix *value = &at->values[i];
    bool one_a_row = !at->packed && input.column_stride == 0;
    value->column_stride = 1;
    if (one_a_row) value->row_stride = a->lanes;
    move_block(value, &input, rows, one_a_row ? a->lanes : columns);
    value->column_stride = !one_a_row;
}

// Each instruction asks for its share of the lines, so that the requests never pile up.
static void prefetch_inputs(const analysis *a, int64_t column, int64_t columns, int part) {
    for (const matrix *m = a->inputs; m < a->inputs + a->program->input_count; m++) {
        int64_t size = dtype_size(m->dtype) * (m->column_stride == 1);
        const char *later = (const char *)m->data + (column + TILES_AHEAD * columns) * size;
        for (int64_t i = part * CACHE_LINE; i < columns * size; i += a->program->length * CACHE_LINE)
            __builtin_prefetch(later + i);
    }
}

static void run_tile(const analysis *a, placement *at, int64_t row, int64_t column, int64_t rows,
                     int64_t columns) {
    const program *p = a->program;
    int64_t loop_rows = at->packed ? 1 : rows;
    int64_t loop_columns = at->packed ? (rows * columns + a->lanes - 1) & -a->lanes : columns;
    for (int i = 0; i < p->length; i++) {
        if (a->streams) prefetch_inputs(a, column, columns, i);
        if (is_uniform(a, i)) continue;
        if (at->homes[i]) at->values[i].data = matrix_at(*at->homes[i], row, column).data;
        if (p->code[i].kind != INSTRUCTION_INPUT)
            run_loop(a, at, i, loop_rows, loop_columns);
        else if (!at->homes[i])
            load_input(a, at, i, matrix_at(a->inputs[p->code[i].function], row, column), rows, columns);
    }
    for (int k = 0; k < p->output_count; k++) {
        if (at->homes[p->results[k]] == &a->outputs[k]) continue;
        matrix output = matrix_at(a->outputs[k], row, column);
        (a->streams ? stream_block : move_block)(&output, &at->values[p->results[k]], rows, columns);
    }
}

// Columns [first, end) of every row. If they are packed, they fit one tile's width.
static void run_columns(const analysis *a, bool packed, int64_t rows, int64_t first, int64_t end) {
    placement at;
    at.packed = packed;
    choose_tile(a, &at, rows, end - first);
    bool is_tiled = place_values(a, &at) || a->program->output_count > 1 || a->outputs[0].column_stride != 1;
    if (!is_tiled) at.rows = rows, at.columns = end - first;
    for (int64_t row = 0; row < rows; row += at.rows)
        for (int64_t column = first; column < end; column += at.columns)
            run_tile(a, &at, row, column, smaller(at.rows, rows - row), smaller(at.columns, end - column));
}

static void run_program(const program *p, const matrix *inputs, const matrix *outputs, int64_t rows,
                        int64_t columns, void *scratch, bool streams) {
    analysis a;
    a.program = p, a.inputs = inputs, a.outputs = outputs, a.scratch = scratch, a.streams = streams;
    analyse(&a);
    int64_t whole = columns & -a.lanes;
    if (whole > 0) run_columns(&a, false, rows, 0, whole);
    if (whole < columns) run_columns(&a, true, rows, whole, columns);
}

void interpret(const program *p, const matrix *inputs, const matrix *outputs, int64_t rows, int64_t columns,
               void *scratch) {
    if (rows > 0 && columns > 0 && !run_directly(p, inputs, outputs, rows, columns))
        run_program(p, inputs, outputs, rows, columns, scratch, false);
}

static bool add_link(chain *c, const program *p, const matrix *inputs, int value, link_kind kind) {
    const instruction *read = &p->code[value];
    if (read->kind != INSTRUCTION_INPUT || inputs[read->function].column_stride != 1 ||
        c->length == CHAIN_LINKS)
        return false;
    c->links[c->length++] = (chain_link){inputs[read->function].data, 1, kind};
    return true;
}

// Whether a value is one chain over inputs whose elements are adjacent. If so, its links are added.
static bool find_chain(chain *c, const program *p, const matrix *inputs, int value) {
    const instruction *i = &p->code[value];
    if (i->dtype != TD_F32) return false;
    if (i->kind != INSTRUCTION_APPLY) return add_link(c, p, inputs, value, LINK_ADD);
    bool is_second = p->code[i->arguments[0]].kind == INSTRUCTION_INPUT;
    return is_link(i->function) && find_chain(c, p, inputs, i->arguments[is_second]) &&
           add_link(c, p, inputs, i->arguments[!is_second], link_kind_of(i->function, is_second));
}

// A chain needs no tiles, so memory is never idle.
void interpret_streaming(const program *p, const matrix *inputs, const matrix *outputs, int64_t columns,
                         void *scratch) {
    chain c = {0};
    if (p->output_count == 1 && outputs->column_stride == 1 && (uintptr_t)outputs->data % CACHE_LINE == 0 &&
        columns % CHAIN_STEP == 0 && find_chain(&c, p, inputs, p->results[0]))
        chain_run(&c, outputs->data, 0, columns, true);
    else
        run_program(p, inputs, outputs, 1, columns, scratch, true);
    stream_fence();
}
