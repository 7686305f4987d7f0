// A tiling is one arithmetic for matrix products: two packers and a tile kernel. The product's loop nest
// and attention are written on this contract alone.
//
// Both operands are taken as [lines, depth]: a line is a row of the left one or a column of the right one.
// Packing cuts the lines into panels as wide as the tile, and pads the depth with zeros to `depth_unit`.
// A sum is formed over the depth in order, whatever the line's place and whatever else is multiplied with it.
#pragma once

#include "device/cpu/cpu.h"
#include "device/cpu/tilings/lookahead.h"

typedef enum side { LEFT, RIGHT } side;

typedef struct panels {
    char *data;    // aligned to a cache line
    int64_t pitch; // bytes from one panel to the next
} panels;

// Evenly spaced floats of a convolution's first window.
typedef struct window_run {
    const void *data;
    int64_t length, step;
} window_run;

// sums [rows, columns] = left x transpose(right), or that added to them. Tiles at the edges may be
// written whole.
typedef struct block_product {
    void *sums;
    int64_t stride; // of the sums' rows, in elements
    panels left, right;
    int64_t rows, columns, depth;
    bool accumulate;
    lookahead *ahead;       // may be NULL
    const window_run *runs; // for windows_tiling: those that make up the depth, and then one of length 0
} block_product;

typedef struct tiling {
    int width[2];           // the tile's rows and columns, by side
    bool writes_extra_rows; // whether it writes the rows that an edge tile lacks, as it does the columns
    bool takes_bf16;        // besides elements of the sums' dtype
    td_dtype sums;
    int element_bytes;
    int depth_unit;
    int depth_block; // the depth that one call should have; with scales, the most that it can
    int header;      // bytes at the start of a panel, for its lines' scales

    // A tiling for encoded weights has no right packer. `from` has stride 1 along its lines or along its
    // depth.
    void (*pack[2])(panels to, matrix from, int64_t lines, int64_t depth);
    void (*multiply)(const block_product *p);
    void (*begin)(void), (*end)(void); // if not NULL, a thread calls these around its use of `multiply`
} tiling;

extern const tiling ISA(f32_tiling), ISA(f16_tiling), ISA(bf16_tiling), ISA(f64_tiling), ISA(i64_tiling);

// A convolution's left operand is read where it lies. This tiling's left panels are one array of int64_t: for
// each row, how many floats its window lies past the first.
extern const tiling ISA(windows_tiling);

static inline void tiling_begin(const tiling *t) {
    if (t->begin) t->begin();
}

static inline void tiling_end(const tiling *t) {
    if (t->end) t->end();
}

// Panels at `data` with room for this depth.
static inline panels panels_for(const tiling *t, side s, void *data, int64_t depth) {
    return (panels){data, t->header + t->width[s] * round_up(depth, t->depth_unit) * t->element_bytes};
}

static inline int64_t packed_bytes(const tiling *t, side s, int64_t lines, int64_t depth) {
    return divide_up(lines, t->width[s]) * panels_for(t, s, NULL, depth).pitch;
}

// The part that begins at `line`, a multiple of the width, and at `depth`, a multiple of the unit. With
// scales the depth must be 0.
static inline panels panels_at(const tiling *t, side s, panels p, int64_t line, int64_t depth) {
    return (panels){p.data + line / t->width[s] * p.pitch + depth * t->width[s] * t->element_bytes, p.pitch};
}
