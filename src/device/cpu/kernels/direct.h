// The commonest programs, a copy or one loop, which need no tiles if their operands can be used where they
// lie.
#pragma once

#include "device/cpu/element/loops.h"
#include "device/cpu/kernels/moves.h"

// The instruction behind a value, and behind its cast too if that `converts`. NULL if there is no such cast.
static inline const instruction *maker_of(const program *p, int value, bool converts) {
    const instruction *i = &p->code[value];
    return !converts ? i : i->kind == INSTRUCTION_CAST ? &p->code[i->arguments[0]] : NULL;
}

// The vector that ends each row, which overlaps columns that have been computed already.
static inline void run_last_vectors(const element_loop *loop, const matrix *out, const matrix *const *in,
                                    int arity, int64_t rows, int64_t columns) {
    matrix y = matrix_at(*out, 0, columns - loop->lanes), x[FUNCTION_ARGUMENTS];
    for (int k = 0; k < arity; k++)
        x[k] = matrix_at(*in[k], 0, columns - loop->lanes);
    loop->run(&y, (const matrix *[]){&x[0], &x[1], &x[2]}, rows, loop->lanes);
}

// A cheap function of narrow floats is one loop too, with the casts to and from f32 inside it.
static inline bool run_single_loop(const program *p, const matrix *inputs, const matrix *out, int64_t rows,
                                   int64_t columns) {
    if (out->column_stride != 1) return false;
    bool converts = p->length == 2 * p->input_count + 2 && (out->dtype == TD_F16 || out->dtype == TD_BF16);
    const instruction *only =
        converts || p->length == p->input_count + 1 ? maker_of(p, p->results[0], converts) : NULL;
    if (!only || only->kind == INSTRUCTION_INPUT ||
        (converts && (only->kind != INSTRUCTION_APPLY || only->dtype != TD_F32)))
        return false;
    const matrix *in[FUNCTION_ARGUMENTS];
    bool in_place = false;
    for (int k = 0; k < only->argument_count; k++) {
        const instruction *read = maker_of(p, only->arguments[k], converts);
        if (!read || read->kind != INSTRUCTION_INPUT || (converts && read->dtype != out->dtype)) return false;
        in[k] = &inputs[read->function];
        if (in[k]->column_stride != 1) return false;
        in_place |= in[k]->data == out->data;
    }
    const element_loop *loop = converts ? function_loop(only->function, out->dtype) : loop_of(p, only);
    int64_t whole = columns & -loop->lanes;
    if (!loop->run || whole == 0 || (in_place && whole < columns)) return false;
    loop->run(out, in, rows, whole);
    if (whole < columns) run_last_vectors(loop, out, in, only->argument_count, rows, columns);
    return true;
}

// Returns false, having done nothing, if the program is not such a one.
static inline bool run_directly(const program *p, const matrix *inputs, const matrix *outputs, int64_t rows,
                                int64_t columns) {
    if (p->output_count != 1) return false;
    if (p->length > 1) return run_single_loop(p, inputs, outputs, rows, columns);
    move_block(outputs, &inputs[p->code->function], rows, columns);
    return true;
}
