// The tile kernel of every tiling that sums in vector registers: TILE_ROWS x 2 vectors of sums, and at each
// depth two vectors of the right panel against one broadcast word of each left row.
//
// The including file defines TILE_ROWS, HEADER, `word`, the vector type `words`, and the steps declared
// below.
#pragma once

#include "device/cpu/kernels/rows.h"
#include "device/cpu/tilings/tiling.h"

INLINE words multiply_add(words sum, words a, words b);

#ifdef PANELS_HAVE_SCALES
// What a finished vector of sums stands for, given the two panels' headers.
INLINE words finish(words sum, const char *left, int row, const char *right, int half);
INLINE words add_finished(words a, words b);
#else
INLINE words finish(words sum, const char *left, int row, const char *right, int half) {
    (void)left, (void)row, (void)right, (void)half;
    return sum;
}

INLINE words add_finished(words a, words b) {
    return a + b;
}
#endif

enum { WORDS = sizeof(words) / sizeof(word) };

// How the operands lie. `stored` is f16 or bf16 for a right panel of those, and f32 for one of words.
typedef struct tile_form {
    td_dtype stored;
    bool in_place; // as in windows_tiling
    bool narrow;   // whether the second vector of columns is left as zeros
} tile_form;

// One depth. A row's word is at a + starts[row], or without `starts`, where a packed panel has it.
INLINE void tile_step(words sum[][2], const word *a, const int64_t *starts, const char *b, int rows,
                      tile_form form) {
    words low = (words)row_load(b, form.stored, 0, LANES),
          high = (words)row_load(b, form.stored, LANES, LANES);
    UNROLLED for (int row = 0; row < rows; row++) {
        words spread = a[starts ? starts[row] : row * WORDS] - (words){0};
        sum[row][0] = multiply_add(sum[row][0], spread, low);
        if (!form.narrow) sum[row][1] = multiply_add(sum[row][1], spread, high);
    }
}

INLINE void tile(const block_product *p, lookahead *ahead, word *sums, const char *left, const char *right,
                 int64_t chunks, int rows, tile_form form) {
    words sum[TILE_ROWS][2];
    UNROLLED for (int row = 0; row < rows; row++) sum[row][0] = sum[row][1] = (words){0};
    const word *a = (const word *)(left + HEADER);
    const char *b = right + HEADER;
    const int64_t pitch = 2 * LANES * dtype_size(form.stored);
    for (int64_t chunk = 0; !form.in_place && chunk < chunks; chunk++, a += (TILE_ROWS - 1) * WORDS) {
        lookahead_step(ahead);
        _Pragma("GCC unroll 4") for (int k = 0; k < WORDS; k++, a++, b += pitch)
            tile_step(sum, a, NULL, b, rows, form);
    }
    if (form.in_place) {
        int64_t starts[TILE_ROWS];
        UNROLLED for (int row = 0; row < rows; row++) starts[row] = ((const int64_t *)left)[row];
        for (const window_run *run = p->runs; run->length; run++) {
            lookahead_step(ahead);
            a = run->data;
            for (const char *end = b + run->length * pitch; b < end; a += run->step, b += pitch)
                tile_step(sum, a, starts, b, rows, form);
        }
    }

    bool accumulate = p->accumulate;
    int64_t stride = p->stride;
    UNROLLED for (int row = 0; row < rows; row++, sums += stride) {
        UNROLLED for (int half = 0; half < 2; half++) {
            words result = finish(sum[row][half], left, row, right, half);
            if (accumulate) result = add_finished((words)vec_load(sums + half * WORDS), result);
            vec_store(sums + half * WORDS, (vec)result);
        }
    }
}

INLINE void tile_row(const block_product *p, lookahead *ahead, int64_t first_row, int rows, tile_form form) {
    const char *left = p->left.data + first_row / TILE_ROWS * p->left.pitch, *right = p->right.data;
    word *sums = (word *)p->sums + first_row * p->stride;
    int64_t chunks = divide_up(p->depth, WORDS * PER_WORD);
    for (int64_t column = 0; column < p->columns; column += 2 * WORDS, right += p->right.pitch)
        tile(p, ahead, sums + column, left, right, chunks, rows, form);
}

// The rows of an edge tile are a constant too, so that its sums stay in registers.
INLINE void multiply_in_form(const block_product *p, tile_form form) {
    lookahead none = {.rate = 0}, *ahead = p->ahead ? p->ahead : &none;
    for (int64_t row = 0; row < p->rows; row += TILE_ROWS) {
        int64_t rows = smaller(p->rows - row, TILE_ROWS);
        if (rows == TILE_ROWS && p->columns <= WORDS) { // as with a low-rank factor
            tile_row(p, ahead, row, TILE_ROWS, (tile_form){form.stored, form.in_place, .narrow = true});
            continue;
        }
#define ROWS(n)                                                                                              \
    if ((n) <= TILE_ROWS && rows == (n)) tile_row(p, ahead, row, (n) <= TILE_ROWS ? (n) : 0, form)
        ROWS(12);
        ROWS(11);
        ROWS(10);
        ROWS(9);
        ROWS(8);
        ROWS(7);
        ROWS(6);
        ROWS(5);
        ROWS(4);
        ROWS(3);
        ROWS(2);
        ROWS(1);
#undef ROWS
    }
}

static void multiply(const block_product *p) {
    multiply_in_form(p, (tile_form){TD_F32});
}
