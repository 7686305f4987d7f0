// The tiling of an 8-byte `word`. Its panels have the layout that packer.h describes, filled a word at a
// time. The including file defines `word`, `words`, DTYPE and TILING, and then multiply_add.
#pragma once

enum { TILE_ROWS = VECTOR_REGISTERS == 32 ? 12 : 6, PER_WORD = 1, HEADER = 0 };

#include "device/cpu/tilings/tile.h"

enum { TILE_COLUMNS = 2 * WORDS };

// `count` words that are `stride` apart, and then zeros.
INLINE words gather(const word *first, int64_t stride, int64_t count) {
    if (stride == 1 && count >= WORDS) return (words)vec_load(first);
    words gathered = {0};
    UNROLLED for (int i = 0; i < WORDS; i++) if (i < count) gathered[i] = first[i * stride];
    return gathered;
}

static void pack_left(panels to, matrix from, int64_t lines, int64_t depth) {
    for (int64_t line = 0; line < lines; line++) {
        words *next = (words *)(to.data + line / TILE_ROWS * to.pitch) + line % TILE_ROWS;
        for (int64_t at = 0; at < depth; at += WORDS, next += TILE_ROWS)
            *next = gather(matrix_at(from, line, at).data, from.column_stride, depth - at);
    }
}

static void pack_right(panels to, matrix from, int64_t lines, int64_t depth) {
    for (int64_t line = 0; line < round_up(lines, TILE_COLUMNS); line += WORDS) {
        words *next = (words *)(to.data + line / TILE_COLUMNS * to.pitch) + line / WORDS % 2;
        for (int64_t at = 0; at < round_up(depth, WORDS); at++, next += 2)
            *next = at < depth && line < lines
                        ? gather(matrix_at(from, line, at).data, from.row_stride, lines - line)
                        : (words){0};
    }
}

const tiling TILING = {
    .width = {TILE_ROWS, TILE_COLUMNS},
    .sums = DTYPE,
    .element_bytes = 8,
    .depth_unit = WORDS,
    .depth_block = 256,
    .pack = {pack_left, pack_right},
    .multiply = multiply,
};
