// Products in f32.
#include "device/cpu/vector/vector.h"

enum { TILE_ROWS = VECTOR_REGISTERS == 32 ? 12 : 6, TILE_COLUMNS = 2 * LANES, PER_WORD = 1, HEADER = 0 };
typedef float word;
typedef vec words;

#include "device/cpu/tilings/packer.h"
#include "device/cpu/tilings/tile.h"

INLINE vec words_along(source s, td_dtype dtype, int64_t line, int64_t at, int64_t left) {
    (void)dtype;
    return vec_load_up_to((const float *)s.data + line * s.stride + at, left);
}

INLINE vec words_across(source s, td_dtype dtype, int64_t line, int64_t lines_left, int64_t at,
                        int64_t left) {
    (void)dtype, (void)left;
    return vec_load_up_to((const float *)s.data + at * s.stride + line, lines_left);
}

static void pack_left(panels to, matrix from, int64_t lines, int64_t depth) {
    pack(to, LEFT, from, TD_F32, NULL, lines, depth);
}

static void pack_right(panels to, matrix from, int64_t lines, int64_t depth) {
    pack(to, RIGHT, from, TD_F32, NULL, lines, depth);
}

INLINE words multiply_add(words sum, words a, words b) {
    return vec_fma(a, b, sum);
}

INLINE words finish(words sum, const char *left, int row, const char *right, int half) {
    (void)left, (void)row, (void)right, (void)half;
    return sum;
}

INLINE words add_finished(words a, words b) {
    return a + b;
}

const tiling ISA(f32_tiling) = {
    .width = {TILE_ROWS, TILE_COLUMNS},
    .sums = TD_F32,
    .element_bytes = 4,
    .depth_unit = DEPTH_UNIT,
    .depth_block = 256,
    .pack = {pack_left, pack_right},
    .multiply = multiply,
};
