// How a kernel written for a few dtypes and adjacent elements takes them all, with any strides: a tile at a
// time is copied through a buffer in the cache. The interpreter has the start of the worker's own scratch.
#pragma once

#include "device/cpu/kernels/interpreter.h"
#include "device/cpu/kernels/moves.h"

// The kernel's part of that scratch.
static inline void *scratch_after_interpreter(const worker *w) {
    return w->own + INTERPRETER_SCRATCH;
}

// One of f32, f64, u8, i32, i64 and u64 that holds every value of `dtype`.
static inline td_dtype working_dtype(td_dtype dtype) {
    switch (dtype) {
    case TD_F16:
    case TD_BF16: return TD_F32;
    case TD_I8:
    case TD_I16:
    case TD_U16: return TD_I32;
    case TD_U32: return TD_I64;
    case TD_BOOL: return TD_U8;
    default: return dtype;
    }
}

static inline matrix dense_rows(const void *data, int64_t columns, td_dtype dtype) {
    return (matrix){(void *)data, columns, 1, dtype};
}

static inline matrix matrix_moved(matrix m, int64_t elements) {
    m.data = (char *)m.data + elements * dtype_size(m.dtype);
    return m;
}

// Copies a tile and converts it, unless it is there already.
static inline void move_tile(worker *w, matrix to, matrix from, int64_t rows, int64_t columns) {
    if (to.data == from.data) return;
    if (to.dtype == from.dtype) {
        move_block(&to, &from, rows, columns);
        return;
    }
    program copy;
    program_copy(&copy, from.dtype, to.dtype);
    interpret(&copy, &from, &to, rows, columns, w->own);
}

// Where a kernel works on a tile of `m`: there if it has this dtype and adjacent columns, or else in
// `buffer`.
static inline matrix workplace(matrix m, int64_t columns, td_dtype dtype, void *buffer) {
    return m.dtype == dtype && (m.column_stride == 1 || columns == 1) ? m
                                                                      : dense_rows(buffer, columns, dtype);
}

// That place, with the tile's values in it.
static inline matrix staged(worker *w, matrix m, int64_t rows, int64_t columns, td_dtype dtype,
                            void *buffer) {
    matrix place = workplace(m, columns, dtype, buffer);
    move_tile(w, place, m, rows, columns);
    return place;
}

static inline void *row_data(matrix m, int64_t row) {
    return matrix_at(m, row, 0).data;
}
