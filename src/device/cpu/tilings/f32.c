// Products in f32, whose right operand may be stored in 16 bits.
#include "device/cpu/vector/vector.h"

enum { TILE_ROWS = VECTOR_REGISTERS == 32 ? 12 : 6, TILE_COLUMNS = 2 * LANES, PER_WORD = 1, HEADER = 0 };
typedef float word;
typedef vec words;

#include "device/cpu/tilings/packer.h"
#include "device/cpu/tilings/tile.h"

INLINE vec make_words(vec first, vec second, int part, int parts) {
    (void)second, (void)part, (void)parts;
    return first;
}

static void pack_left(panels to, matrix from, int64_t lines, int64_t depth) {
    pack(to, (packing){LEFT, 1, TD_F32, from}, lines, depth);
}

static void pack_right(panels to, matrix from, int64_t lines, int64_t depth) {
    if (from.dtype == TD_F16)
        pack(to, (packing){RIGHT, 1, TD_F16, from}, lines, depth);
    else if (from.dtype == TD_BF16)
        pack(to, (packing){RIGHT, 1, TD_BF16, from}, lines, depth);
    else
        pack(to, (packing){RIGHT, 1, TD_F32, from}, lines, depth);
}

INLINE words multiply_add(words sum, words a, words b) {
    return vec_fma(a, b, sum);
}

static void multiply_f16(const block_product *p) {
    multiply_in_form(p, (tile_form){TD_F16});
}

static void multiply_bf16(const block_product *p) {
    multiply_in_form(p, (tile_form){TD_BF16});
}

static void multiply_windows(const block_product *p) {
    multiply_in_form(p, (tile_form){TD_F32, .in_place = true});
}

#define IN_F32                                                                                               \
    .width = {TILE_ROWS, TILE_COLUMNS}, .sums = TD_F32, .element_bytes = 4, .depth_unit = DEPTH_UNIT,        \
    .depth_block = 256

const tiling ISA(f32_tiling) = {IN_F32, .pack = {pack_left, pack_right}, .multiply = multiply};
const tiling ISA(windows_tiling) = {IN_F32, .pack = {NULL, pack_right}, .multiply = multiply_windows};
const tiling ISA(f16_tiling) = {IN_F32, .pack = {pack_left}, .multiply = multiply_f16};
const tiling ISA(bf16_tiling) = {IN_F32, .pack = {pack_left}, .multiply = multiply_bf16};
