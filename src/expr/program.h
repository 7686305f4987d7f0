// A straight-line program of element functions: what a map kernel, or a product's epilogue, computes at
// each point. One element op is a short program, and fusion joins programs.
#pragma once

#include "base/dtype.h"

enum { PROGRAM_INPUTS = 12, PROGRAM_OUTPUTS = 6, PROGRAM_LENGTH = 56, FUNCTION_ARGUMENTS = 3 };

typedef enum instruction_kind {
    INSTRUCTION_INPUT, // the element of input number `function`, whose dtype this is
    INSTRUCTION_CAST,  // the one argument, converted to `dtype`
    INSTRUCTION_APPLY, // row `function` of the element table, on arguments of the dtypes that it computes in
} instruction_kind;

// Instruction i makes value i from earlier values. Unused arguments are 0.
typedef struct instruction {
    uint8_t kind, dtype, function, argument_count;
    uint8_t arguments[FUNCTION_ARGUMENTS + 1]; // the spare one makes it a word, which moves in a register
} instruction;

// Each input is read by at most one instruction, and each result has the dtype of its output.
// Entries past the counts hold anything.
typedef struct program {
    uint8_t input_count, output_count, length;
    uint8_t results[PROGRAM_OUTPUTS]; // the value that goes to each output
    instruction code[PROGRAM_LENGTH];
} program;

static inline void program_clear(program *p) {
    p->input_count = p->output_count = p->length = 0;
}

// These append to a program that has room. Those that make a value return it.
static inline int program_append(program *p, instruction next) {
    p->code[p->length] = next;
    return p->length++;
}

static inline int program_input(program *p, td_dtype dtype) {
    return program_append(p, (instruction){INSTRUCTION_INPUT, (uint8_t)dtype, p->input_count++, 0, {0}});
}

static inline int program_cast(program *p, int value, td_dtype dtype) {
    if (p->code[value].dtype == dtype) return value;
    return program_append(p, (instruction){INSTRUCTION_CAST, (uint8_t)dtype, 0, 1, {(uint8_t)value}});
}

static inline int program_apply_f32(program *p, int function, int a, int b) {
    return program_append(
        p, (instruction){INSTRUCTION_APPLY, TD_F32, (uint8_t)function, 2, {(uint8_t)a, (uint8_t)b}});
}

static inline void program_output(program *p, int value) {
    p->results[p->output_count++] = (uint8_t)value;
}

// Makes `p` the program that copies one input to one output, converting it if the dtypes differ.
static inline void program_copy(program *p, td_dtype from, td_dtype to) {
    program_clear(p);
    program_output(p, program_cast(p, program_input(p, from), to));
}
