// Copying a block of elements: by rows, by filling, by transposing squares, or one at a time.
#include "device/cpu/kernels/moves.h"

#include "device/cpu/vector/vector.h"

// `size` is a constant wherever these are inlined.

INLINE void move_each(matrix to, matrix from, int64_t rows, int64_t columns, int64_t size) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = (char *)to.data + row * to.row_stride * size;
        const char *source = (char *)from.data + row * from.row_stride * size;
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < columns; i++) memcpy(
            target + i * to.column_stride * size, source + i * from.column_stride * size, (size_t)size);
    }
}

// A vector of copies of one element.
INLINE vec repeated(const void *element, int64_t size) {
    typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)size);
    return (vec)((words){0} + bits * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size))));
}

// Rows of at least a vector, whose last one may overlap the one before.
INLINE void fill_rows(matrix to, matrix from, int64_t rows, int64_t bytes, int64_t size) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = (char *)to.data + row * to.row_stride * size;
        vec copies = repeated((char *)from.data + row * from.row_stride * size, size);
        for (int64_t i = 0; i + VECTOR_BYTES < bytes; i += VECTOR_BYTES)
            vec_store(target + i, copies);
        vec_store(target + bytes - VECTOR_BYTES, copies);
    }
}

// `to` has a unit column stride and `from` a unit row stride. Both sizes are at least LANES, and the last
// square of each may overlap the one before.
static void transpose_words(matrix to, matrix from, int64_t rows, int64_t columns) {
    for (int64_t j = 0; j < columns; j += LANES) {
        for (int64_t i = 0; i < rows; i += LANES) {
            int64_t row = smaller(i, rows - LANES), column = smaller(j, columns - LANES);
            const float *source = (float *)from.data + row + column * from.column_stride;
            float *target = (float *)to.data + row * to.row_stride + column;
            vec square[LANES];
            UNROLLED for (int k = 0; k < LANES; k++) square[k] = vec_load(source + k * from.column_stride);
            vec_transpose(square);
            UNROLLED for (int k = 0; k < LANES; k++) vec_store(target + k * to.row_stride, square[k]);
        }
    }
}

INLINE void move_sized(matrix to, matrix from, int64_t rows, int64_t columns, int64_t size) {
    int64_t bytes = columns * size;
    if (to.column_stride == 1 && from.column_stride == 1 && (columns > 4 || rows == 1)) {
        for (int64_t row = 0; row < rows && to.data != from.data; row++)
            memcpy((char *)to.data + row * to.row_stride * size,
                   (char *)from.data + row * from.row_stride * size, (size_t)bytes);
    } else if (to.column_stride == 1 && from.column_stride == 0 && bytes >= VECTOR_BYTES) {
        fill_rows(to, from, rows, bytes, size);
    } else if (size == 4 && to.column_stride == 1 && from.row_stride == 1 &&
               smaller(rows, columns) >= LANES) {
        transpose_words(to, from, rows, columns);
    } else if (columns < 8 && rows > columns) {
        move_each(matrix_transposed(to), matrix_transposed(from), columns, rows, size);
    } else {
        move_each(to, from, rows, columns, size);
    }
}

void move_block(const matrix *to, const matrix *from, int64_t rows, int64_t columns) {
    bool turned = to->column_stride != 1 && to->row_stride == 1 && rows > 1;
    matrix target = turned ? matrix_transposed(*to) : *to, source = turned ? matrix_transposed(*from) : *from;
    int64_t outer = turned ? columns : rows, inner = turned ? rows : columns;
    switch (dtype_size(to->dtype)) {
    case 1: move_sized(target, source, outer, inner, 1); break;
    case 2: move_sized(target, source, outer, inner, 2); break;
    case 4: move_sized(target, source, outer, inner, 4); break;
    default: move_sized(target, source, outer, inner, 8); break;
    }
}
