// The packers of every tiling whose elements fill 32-bit words: one f32, or two 16-bit numbers that are
// neighbours in depth.
//
//   A left panel is  [depth / LANES words][TILE_ROWS][LANES words].
//   A right panel is [depth words][TILE_COLUMNS].
//
// So a left operand stored by rows, or a right one stored by columns of depth, is copied straight, and the
// other two cases are turned a square of words at a time.
//
// The including file defines TILE_ROWS, TILE_COLUMNS, PER_WORD and HEADER, and the two readers below.
#pragma once

#include "device/cpu/tilings/tiling.h"
#include "device/cpu/vector/vector.h"

typedef struct source {
    const char *data;
    int64_t stride;       // in elements, along whichever axis does not have stride 1
    const float *factors; // for each line, if the tiling scales them
} source;

// LANES words of one line, from depth `at`, of which `left` elements exist. The rest are zeros.
INLINE vec words_along(source s, td_dtype dtype, int64_t line, int64_t at, int64_t left);

// The word at depth `at` of LANES lines, of which `lines_left` exist, with `left` > 0 elements of depth.
INLINE vec words_across(source s, td_dtype dtype, int64_t line, int64_t lines_left, int64_t at, int64_t left);

enum { DEPTH_UNIT = LANES * PER_WORD };

INLINE vec read_words(source s, td_dtype dtype, bool along, int i, int64_t line, int64_t lines_left,
                      int64_t at, int64_t left) {
    if (along) return i < lines_left ? words_along(s, dtype, line + i, at, left) : (vec){0};
    left -= i * PER_WORD;
    return left > 0 && lines_left > 0 ? words_across(s, dtype, line, lines_left, at + i * PER_WORD, left)
                                      : (vec){0};
}

// Packs the square of LANES lines and LANES words that begins at `line` and depth `at`.
INLINE void pack_square(panels to, side which, source s, td_dtype dtype, bool along, int64_t line,
                        int64_t lines_left, int64_t at, int64_t left) {
    vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) square[i] =
        read_words(s, dtype, along, i, line, lines_left, at, left);
    if (along == (which == RIGHT)) vec_transpose(square);

    int64_t at_word = at / PER_WORD;
    if (which == RIGHT) {
        char *first = to.data + line / TILE_COLUMNS * to.pitch + HEADER +
                      (at_word * TILE_COLUMNS + line % TILE_COLUMNS) * 4;
        UNROLLED for (int i = 0; i < LANES; i++) vec_store(first + i * TILE_COLUMNS * 4, square[i]);
        return;
    }
    char *panel = to.data + line / TILE_ROWS * to.pitch + HEADER + at_word * TILE_ROWS * 4;
    int64_t row = line % TILE_ROWS;
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i < lines_left) vec_store(panel + row * VECTOR_BYTES, square[i]);
        if (++row == TILE_ROWS) row = 0, panel += to.pitch;
    }
}

INLINE void pack_any_square(panels to, side which, source s, td_dtype dtype, bool along, int64_t line,
                            int64_t lines, int64_t at, int64_t depth) {
    if (lines - line >= LANES && depth - at >= DEPTH_UNIT) // with constant bounds, no test is left inside
        pack_square(to, which, s, dtype, along, line, LANES, at, DEPTH_UNIT);
    else
        pack_square(to, which, s, dtype, along, line, lines - line, at, depth - at);
}

static inline bool runs_along_depth(matrix from, int64_t lines) {
    return from.column_stride == 1 || (from.row_stride != 1 && lines > 1);
}

// The squares are visited in the order that the source lies in memory. A right panel is filled to its width.
INLINE void pack(panels to, side which, matrix from, td_dtype dtype, const float *factors, int64_t lines,
                 int64_t depth) {
    int64_t padded = which == RIGHT ? round_up(lines, TILE_COLUMNS) : lines;
    if (runs_along_depth(from, lines)) {
        source s = {from.data, from.row_stride, factors};
        for (int64_t line = 0; line < padded; line += LANES)
            for (int64_t at = 0; at < depth; at += DEPTH_UNIT)
                pack_any_square(to, which, s, dtype, true, line, lines, at, depth);
    } else {
        source s = {from.data, from.column_stride, factors};
        for (int64_t at = 0; at < depth; at += DEPTH_UNIT)
            for (int64_t line = 0; line < padded; line += LANES)
                pack_any_square(to, which, s, dtype, false, line, lines, at, depth);
    }
}
