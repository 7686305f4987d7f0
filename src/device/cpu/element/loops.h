// The compiled loops of the element functions and casts, which tools/print_loops.c prints at build time.
#pragma once

#include "device/cpu/cpu.h"
#include "device/cpu/vector/vector.h"
#include "expr/functions.h"

#define LANES_OF(size) (VECTOR_BYTES / (size))

// `run` computes [rows, columns] results, where `columns` is a multiple of `lanes`. The output's column
// stride is 1. So is an argument's, or else it is 0 and each of its rows is `lanes` copies of one element.
// The output may be the very memory that an argument of its dtype is.
typedef struct element_loop {
    void (*run)(const matrix *out, const matrix *const *in, int64_t rows, int64_t columns);
    int lanes; // a power of two
    int cost;  // roughly, in additions
} element_loop;

// Of the narrow floats' loops, only those of cheap functions are there.
extern const element_loop ISA(loops_on_floats)[TD_BF16 + 1][FUNCTION_COUNT];
extern const element_loop ISA(loops_on_integers)[DTYPE_COUNT - TD_I8][FUNCTION_COUNT];
extern const element_loop ISA(cast_loops)[DTYPE_COUNT][DTYPE_COUNT];

static inline const element_loop *function_loop(int function, td_dtype dtype) {
    return dtype_is_float(dtype) ? &ISA(loops_on_floats)[dtype][function]
                                 : &ISA(loops_on_integers)[dtype - TD_I8][function];
}

// The loop of a cast or a function, whose last argument always has the dtype that it computes in.
static inline const element_loop *loop_of(const program *p, const instruction *i) {
    td_dtype from = p->code[i->arguments[i->argument_count - 1]].dtype;
    return i->kind == INSTRUCTION_CAST ? &ISA(cast_loops)[from][i->dtype] : function_loop(i->function, from);
}

// A loop's place in one operand, with the bytes to its next vector, and from a row's end to the next row.
typedef struct cursor {
    char *at;
    int64_t step, skip;
} cursor;

INLINE cursor cursor_over(const matrix *m, int64_t size, int64_t lanes, int64_t columns) {
    return (cursor){m->data, m->column_stride * lanes * size,
                    (m->row_stride - m->column_stride * columns) * size};
}

typedef float scalar_f32;
typedef double scalar_f64;
typedef int8_t scalar_i8;
typedef int16_t scalar_i16;
typedef int32_t scalar_i32;
typedef int64_t scalar_i64;
typedef uint8_t scalar_u8, scalar_bool;
typedef uint16_t scalar_u16;
typedef uint32_t scalar_u32;
typedef uint64_t scalar_u64;
