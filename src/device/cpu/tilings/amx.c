// Products on Intel's matrix registers (AMX), which multiply bf16 and sum in f32. Each register is 16 rows of
// 64 bytes. Four hold a 32 x 32 tile of sums, and two each hold a chunk of the left and the right panel.
//
// bf16's 8 bits leave gradients 1% off in a new model and far more in a trained one. So mixed precision
// splits each float into a high and a low bf16, and sums three products: high x high, and each high x the
// other low.
#include "device/cpu/vector/vector.h"

enum { TILE_ROWS = 32, TILE_COLUMNS = 32, PER_WORD = 2, HEADER = 0 };

#include "device/cpu/tilings/packer.h"

enum { CHUNK_BYTES = 2048, HALF = CHUNK_BYTES / 2 };

INLINE uvec split(vec x, int part) {
    uvec high = (uvec)x & 0xffff0000;
    return part == 0 ? high : (uvec)(x - (vec)high) + 0x8000;
}

INLINE vec make_words(vec first, vec second, int part, int parts) {
    if (parts == 2) return (vec)(split(first, part) >> 16 | (split(second, part) & 0xffff0000));
    __m512i interleaving = (__m512i)(vec_lane_numbers() * 0x10001 + (16 << 16));
    return (vec)_mm512_permutexvar_epi16(interleaving, (__m512i)_mm512_cvtne2ps_pbh(second, first));
}

INLINE void pack_whole(panels to, side which, matrix from, int64_t lines, int64_t depth) {
    if (from.dtype == TD_BF16)
        pack(to, (packing){which, 1, TD_BF16, from}, lines, depth);
    else
        pack(to, (packing){which, 1, TD_F32, from}, lines, depth);
}

static void pack_left(panels to, matrix from, int64_t lines, int64_t depth) {
    pack_whole(to, LEFT, from, lines, depth);
}

static void pack_right(panels to, matrix from, int64_t lines, int64_t depth) {
    pack_whole(to, RIGHT, from, lines, depth);
}

static void pack_left_split(panels to, matrix from, int64_t lines, int64_t depth) {
    pack(to, (packing){LEFT, 2, TD_F32, from}, lines, depth);
}

static void pack_right_split(panels to, matrix from, int64_t lines, int64_t depth) {
    pack(to, (packing){RIGHT, 2, TD_F32, from}, lines, depth);
}

// Adds one chunk's product to the sums. A side that is not new is in its registers already.
INLINE void add_chunk(const char *left, const char *right, bool new_left, bool new_right) {
    if (new_left) _tile_loadd(4, left, 64);
    if (new_right) _tile_stream_loadd(6, right, 128);
    _tile_dpbf16ps(0, 4, 6);
    if (new_right) _tile_stream_loadd(7, right + 64, 128);
    _tile_dpbf16ps(1, 4, 7);
    if (new_left) _tile_loadd(5, left + HALF, 64);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
}

INLINE void tile(const block_product *p, lookahead *ahead, float *sums, const char *left, const char *right,
                 int parts) {
    int64_t stride = p->stride * 4;
    float *lower = sums + 16 * p->stride;
    if (p->accumulate) {
        _tile_loadd(0, sums, stride);
        _tile_loadd(1, sums + 16, stride);
        _tile_loadd(2, lower, stride);
        _tile_loadd(3, lower + 16, stride);
    } else {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
    }
    for (int64_t at = 0; at < p->depth;
         at += DEPTH_UNIT, left += parts * CHUNK_BYTES, right += parts * CHUNK_BYTES) {
        if (parts == 2) add_chunk(left + CHUNK_BYTES, right, true, true);
        add_chunk(left, right, true, parts == 1);
        if (parts == 2) add_chunk(left, right + CHUNK_BYTES, false, true);
        lookahead_step(ahead);
    }
    _tile_stored(0, sums, stride);
    _tile_stored(1, sums + 16, stride);
    _tile_stored(2, lower, stride);
    _tile_stored(3, lower + 16, stride);
}

// The fences are there because GCC's tile intrinsics do not tell it which memory they touch.
INLINE void multiply_parts(const block_product *p, int parts) {
    lookahead none = {.rate = 0}, *ahead = p->ahead ? p->ahead : &none;
    atomic_signal_fence(memory_order_seq_cst);
    for (int64_t row = 0; row < p->rows; row += TILE_ROWS)
        for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS)
            tile(p, ahead, (float *)p->sums + row * p->stride + column,
                 p->left.data + row / TILE_ROWS * p->left.pitch,
                 p->right.data + column / TILE_COLUMNS * p->right.pitch, parts);
    atomic_signal_fence(memory_order_seq_cst);
}

static void multiply(const block_product *p) {
    multiply_parts(p, 1);
}

static void multiply_split(const block_product *p) {
    multiply_parts(p, 2);
}

static void begin(void) {
    static const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

static void end(void) {
    _tile_release();
}

extern const tiling amx_tiling, amx_split_tiling;

const tiling amx_tiling = {
    .width = {TILE_ROWS, TILE_COLUMNS},
    .writes_extra_rows = true,
    .sums = TD_F32,
    .element_bytes = 2,
    .depth_unit = DEPTH_UNIT,
    .depth_block = 512,
    .takes_bf16 = true,
    .pack = {pack_left, pack_right},
    .multiply = multiply,
    .begin = begin,
    .end = end,
};

const tiling amx_split_tiling = {
    .width = {TILE_ROWS, TILE_COLUMNS},
    .writes_extra_rows = true,
    .sums = TD_F32,
    .element_bytes = 4,
    .depth_unit = DEPTH_UNIT,
    .depth_block = 256,
    .pack = {pack_left_split, pack_right_split},
    .multiply = multiply_split,
    .begin = begin,
    .end = end,
};
