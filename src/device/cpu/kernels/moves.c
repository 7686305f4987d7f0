// Copying a block of elements: by rows, by filling, by transposing squares, or one at a time.
#include "device/cpu/kernels/moves.h"

#include "base/memory.h"
#include "device/cpu/vector/stream.h"

// `size` is a constant wherever these are inlined.

INLINE void move_each(matrix to, matrix from, int64_t rows, int64_t columns, int64_t size) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = (char *)to.data + row * to.row_stride * size;
        const char *source = (char *)from.data + row * from.row_stride * size;
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < columns; i++) memcpy(
            target + i * to.column_stride * size, source + i * from.column_stride * size, (size_t)size);
    }
}

// With a constant step, the compiler loads whole vectors and shuffles them.
INLINE void move_every_other(char *restrict to, const char *restrict from, int64_t count, int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + 2 * i * size, (size_t)size);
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

typedef uint8_t sixteen __attribute__((vector_size(16)));

// The elements of the lower or upper halves of `a` and `b`, in turn.
#define ZIP_PAIR(i, size) (i) / (size) / 2 * (size) + (i) % (size) + (i) / (size) % 2 * 16
#define ZIP_FOUR(i, size, half)                                                                              \
    half + ZIP_PAIR(i, size), half + ZIP_PAIR(i + 1, size), half + ZIP_PAIR(i + 2, size),                    \
        half + ZIP_PAIR(i + 3, size)
#define ZIP(a, b, size, half)                                                                                \
    __builtin_shufflevector(a, b, ZIP_FOUR(0, size, half), ZIP_FOUR(4, size, half), ZIP_FOUR(8, size, half), \
                            ZIP_FOUR(12, size, half))

// The side of the squares that are transposed in registers.
INLINE int64_t square_side(int64_t size) {
    return size >= 4 ? VECTOR_BYTES / size : 16 / size;
}

// Each round swaps the two blocks off the diagonal, in squares of half the last round's side.
INLINE void transpose_wide(vec rows[LANES / 2]) {
    UNROLLED for (int apart = LANES / 4; apart > 0; apart /= 2) {
        ivec right = (vec_lane_numbers() & 2 * apart) != 0;
        UNROLLED for (int k = 0; k < LANES / 2; k++) {
            if (k & apart) continue;
            vec upper = rows[k], lower = rows[k + apart];
            vec swapped = (vec)vec_exchange((ivec)vec_select(right, upper, lower), 2 * apart);
            rows[k] = vec_select(right, swapped, upper);
            rows[k + apart] = vec_select(right, lower, swapped);
        }
    }
}

// Strides are in bytes. Zipping row k with row k + side / 2, log2(side) times over, transposes a square.
INLINE void transpose_square(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                             int64_t size) {
    int64_t side = square_side(size), rounds = size == 1 ? 4 : 3;
    if (size >= 4) {
        vec square[LANES];
        UNROLLED for (int k = 0; k < side; k++) square[k] = vec_load(from + k * from_stride);
        if (size == 4) vec_transpose(square);
        if (size == 8) transpose_wide(square);
        UNROLLED for (int k = 0; k < side; k++) vec_store(to + k * to_stride, square[k]);
        return;
    }
    sixteen rows[16], zipped[16];
    UNROLLED for (int k = 0; k < side; k++) memcpy(&rows[k], from + k * from_stride, 16);
    UNROLLED for (int round = 0; round < rounds; round++) {
        UNROLLED for (int k = 0; k < side; k += 2) {
            sixteen a = rows[k / 2], b = rows[(k + side) / 2];
            zipped[k] = size == 1 ? ZIP(a, b, 1, 0) : ZIP(a, b, 2, 0);
            zipped[k + 1] = size == 1 ? ZIP(a, b, 1, 8) : ZIP(a, b, 2, 8);
        }
        UNROLLED for (int k = 0; k < side; k++) rows[k] = zipped[k];
    }
    UNROLLED for (int k = 0; k < side; k++) memcpy(to + k * to_stride, &rows[k], 16);
}

// `to` has a unit column stride and `from` a unit row stride. Both sizes are at least a square's side, and
// the last square of each may overlap the one before. Bands of rows are a cache line of `from` high, so that
// each line is used up at once. The processor does not foresee the lines of a later band.
INLINE void transpose(matrix to, matrix from, int64_t rows, int64_t columns, int64_t size) {
    int64_t side = square_side(size), band = CACHE_LINE / size;
    int64_t to_stride = to.row_stride * size, from_stride = from.column_stride * size;
    for (int64_t top = 0; top < rows; top += band) {
        for (int64_t j = 0; j < columns; j += side) {
            for (int64_t i = top; i < smaller(top + band, rows); i += side) {
                int64_t row = smaller(i, rows - side), column = smaller(j, columns - side);
                const char *square = (char *)from.data + row * size + column * from_stride;
                UNROLLED for (int k = 0; k < side; k++) {
                    if (i == top) __builtin_prefetch(square + k * from_stride + 2 * CACHE_LINE, 0, 2);
                }
                transpose_square((char *)to.data + row * to_stride + column * size, to_stride, square,
                                 from_stride, size);
            }
        }
    }
}

// The same for floats where a side is shorter than a square's.
static void transpose_narrow(matrix to, matrix from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t column = 0; column < columns; column += LANES) {
            const float *source = (const float *)from.data + row + column * from.column_stride;
            float *target = (float *)to.data + row * to.row_stride + column;
            vec square[LANES];
            UNROLLED for (int k = 0; k < LANES; k++) square[k] =
                k < columns - column ? vec_load_up_to(source + k * from.column_stride, rows - row) : (vec){0};
            vec_transpose(square);
            UNROLLED for (int k = 0; k < LANES; k++) {
                if (k < rows - row) vec_store_up_to(target + k * to.row_stride, square[k], columns - column);
            }
        }
}

INLINE void move_sized(matrix to, matrix from, int64_t rows, int64_t columns, int64_t size) {
    if (to.row_stride == columns * to.column_stride && from.row_stride == columns * from.column_stride)
        columns *= rows, rows = 1;
    int64_t bytes = columns * size;
    if (to.column_stride == 1 && from.column_stride == 1 && (columns > 4 || rows == 1)) {
        for (int64_t row = 0; row < rows && to.data != from.data; row++)
            memcpy((char *)to.data + row * to.row_stride * size,
                   (char *)from.data + row * from.row_stride * size, (size_t)bytes);
    } else if (to.column_stride == 1 && from.column_stride == 0 && bytes >= VECTOR_BYTES) {
        fill_rows(to, from, rows, bytes, size);
    } else if (to.column_stride == 1 && from.row_stride == 1 && smaller(rows, columns) >= square_side(size)) {
        transpose(to, from, rows, columns, size);
    } else if (to.column_stride == 1 && from.column_stride == 2 && bytes >= 2 * VECTOR_BYTES) {
        for (int64_t row = 0; row < rows; row++)
            move_every_other((char *)to.data + row * to.row_stride * size,
                             (char *)from.data + row * from.row_stride * size, columns, size);
    } else if (to.column_stride == 1 && from.row_stride == 1 && size == 4 && smaller(rows, columns) >= 6) {
        transpose_narrow(to, from, rows, columns);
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

void stream_block(const matrix *to, const matrix *from, int64_t rows, int64_t columns) {
    int64_t bytes = columns * dtype_size(to->dtype);
    if (to->column_stride != 1 || from->column_stride != 1 ||
        ((uintptr_t)to->data | (uintptr_t)bytes) % CACHE_LINE) {
        move_block(to, from, rows, columns);
        return;
    }
    char *target = to->data;
    const char *source = from->data;
    for (int64_t i = 0; i < bytes; i += VECTOR_BYTES)
        vec_stream(target + i, vec_load(source + i));
}
