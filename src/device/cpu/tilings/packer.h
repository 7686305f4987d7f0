// The packers of every tiling that makes 32-bit words of floats: one float a word, or two that are LANES
// apart in depth. A chunk is the depth that LANES words hold.
//
//   A left panel is  [chunks][parts][TILE_ROWS][LANES words].
//   A right panel is [chunks][parts][LANES words][TILE_COLUMNS].
//
// So a left operand whose rows are contiguous, or a right one whose depths are, is copied straight, and the
// other two cases are turned a square of words at a time.
//
// The including file defines TILE_ROWS, TILE_COLUMNS, PER_WORD, HEADER and make_words.
#pragma once

#include "device/cpu/kernels/rows.h"
#include "device/cpu/tilings/tiling.h"

// Lane by lane, part `part` of the `parts` that stand for these floats. `second` is 0 if PER_WORD is 1.
INLINE vec make_words(vec first, vec second, int part, int parts);

enum { DEPTH_UNIT = LANES * PER_WORD };

// All but `from` and `factors` is a constant where the functions below are inlined.
typedef struct packing {
    side side;
    int parts;
    td_dtype dtype;
    matrix from;
    bool scaled;
    const float *factors; // for each line
} packing;

// LANES elements from `at`, of which `left` exist. The rest are zeros.
INLINE vec read_floats(const packing *p, int64_t at, int64_t left) {
    return left > 0 ? row_load(p->from.data, p->dtype, at, left) : (vec){0};
}

// Vector `i` of a square: a line's chunk if the source runs `along` the depth, and else a word of each line.
INLINE vec read_words(const packing *p, bool along, int part, int i, int64_t line, int64_t lines_left,
                      int64_t at, int64_t depth_left) {
    vec pair[2] = {{0}, {0}};
    UNROLLED for (int half = 0; half < PER_WORD; half++) {
        int64_t skip = half * LANES;
        if (along && i < lines_left)
            pair[half] = read_floats(p, (line + i) * p->from.row_stride + at + skip, depth_left - skip);
        if (!along && i + skip < depth_left)
            pair[half] = read_floats(p, (at + i + skip) * p->from.column_stride + line, lines_left);
        if (p->scaled) pair[half] *= along ? vec_splat(p->factors[line + i]) : vec_load(p->factors + line);
    }
    return make_words(pair[0], pair[1], part, p->parts);
}

// Stores the square of LANES lines and LANES words that begins at `line` and depth `at`.
INLINE void store_square(panels to, const packing *p, vec square[LANES], bool along, int part, int64_t line,
                         int64_t lines_left, int64_t at) {
    if (along == (p->side == RIGHT)) vec_transpose(square);
    int64_t width = p->side == RIGHT ? TILE_COLUMNS : TILE_ROWS, place = line % width;
    char *chunk = to.data + line / width * to.pitch + HEADER +
                  (at / DEPTH_UNIT * p->parts + part) * width * VECTOR_BYTES;
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (p->side == RIGHT) {
            vec_store(chunk + (i * width + place) * 4, square[i]);
        } else if (i < lines_left) {
            vec_store(chunk + place * VECTOR_BYTES, square[i]);
            if (++place == width && width % LANES != 0) place = 0, chunk += to.pitch;
        }
    }
}

// A square that the source does not fill. It is rare, so one copy of the code serves every case.
static __attribute__((noinline)) void pack_edge(panels to, packing p, bool along, int64_t line,
                                                int64_t lines_left, int64_t at, int64_t depth_left) {
    for (int part = 0; part < p.parts; part++) {
        vec square[LANES];
        _Pragma("GCC unroll 1") for (int i = 0; i < LANES; i++) square[i] =
            read_words(&p, along, part, i, line, lines_left, at, depth_left);
        store_square(to, &p, square, along, part, line, lines_left, at);
    }
}

INLINE void pack_square(panels to, const packing *p, bool along, int64_t line, int64_t lines, int64_t at,
                        int64_t depth) {
    if (lines - line < LANES || depth - at < DEPTH_UNIT) {
        pack_edge(to, *p, along, line, lines - line, at, depth - at);
        return;
    }
    UNROLLED for (int part = 0; part < p->parts; part++) {
        vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] =
            read_words(p, along, part, i, line, LANES, at, DEPTH_UNIT);
        store_square(to, p, square, along, part, line, LANES, at);
        __asm__ volatile("" : : : "memory"); // reading again for the next part beats spilling what was read
    }
}

static inline bool runs_along_depth(matrix from, int64_t lines) {
    return from.column_stride == 1 || (from.row_stride != 1 && lines > 1);
}

// The squares are visited in the order that the source lies in memory. A right panel is filled to its width.
INLINE void pack(panels to, packing p, int64_t lines, int64_t depth) {
    int64_t padded = p.side == RIGHT ? round_up(lines, TILE_COLUMNS) : lines;
    if (runs_along_depth(p.from, lines)) {
        for (int64_t line = 0; line < padded; line += LANES)
            for (int64_t at = 0; at < depth; at += DEPTH_UNIT)
                pack_square(to, &p, true, line, lines, at, depth);
    } else {
        for (int64_t at = 0; at < depth; at += DEPTH_UNIT)
            for (int64_t line = 0; line < padded; line += LANES)
                pack_square(to, &p, false, line, lines, at, depth);
    }
}
