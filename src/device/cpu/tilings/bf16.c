// Products in bf16 with f32 sums, on Intel's matrix registers (AMX). Each register is 16 rows of 64 bytes.
// Four hold a 32 x 32 tile of sums, and two each hold the left and the right panel's next 32 of depth.
#include "device/cpu/vector/vector.h"

enum { TILE_ROWS = 32, TILE_COLUMNS = 32, PER_WORD = 2, HEADER = 0 };

#include "device/cpu/tilings/packer.h"

INLINE __m512i to_bf16(vec low, vec high) {
    return (__m512i)_mm512_cvtne2ps_pbh(high, low);
}

INLINE vec words_along(source s, td_dtype dtype, int64_t line, int64_t at, int64_t left) {
    const char *first = s.data + (line * s.stride + at) * dtype_size(dtype);
    if (dtype == TD_BF16)
        return left >= 32 ? vec_load(first) : (vec)_mm512_maskz_loadu_epi16((1u << left) - 1, first);
    const float *floats = (const float *)first;
    return (vec)to_bf16(vec_load_up_to(floats, left),
                        left > 16 ? vec_load_up_to(floats + 16, left - 16) : (vec){0});
}

INLINE vec words_across(source s, td_dtype dtype, int64_t line, int64_t lines_left, int64_t at,
                        int64_t left) {
    const char *even = s.data + (at * s.stride + line) * dtype_size(dtype);
    const char *odd = left > 1 ? even + s.stride * dtype_size(dtype) : even;
    __mmask16 mask = lines_left >= 16 ? 0xffff : (__mmask16)((1u << lines_left) - 1),
              odd_mask = left > 1 ? mask : 0;
    __m512i halves = dtype == TD_BF16
                         ? _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_maskz_loadu_epi16(mask, even)),
                                              _mm256_maskz_loadu_epi16(odd_mask, odd), 1)
                         : to_bf16(_mm512_maskz_loadu_ps(mask, even), _mm512_maskz_loadu_ps(odd_mask, odd));
    return (vec)_mm512_permutexvar_epi16((__m512i)(vec_lane_numbers() * 0x10001 + (16 << 16)), halves);
}

static void pack_left(panels to, matrix from, int64_t lines, int64_t depth) {
    if (from.dtype == TD_BF16)
        pack(to, LEFT, from, TD_BF16, NULL, lines, depth);
    else
        pack(to, LEFT, from, TD_F32, NULL, lines, depth);
}

static void pack_right(panels to, matrix from, int64_t lines, int64_t depth) {
    if (from.dtype == TD_BF16)
        pack(to, RIGHT, from, TD_BF16, NULL, lines, depth);
    else
        pack(to, RIGHT, from, TD_F32, NULL, lines, depth);
}

INLINE void tile(const block_product *p, lookahead *ahead, float *sums, const char *left, const char *right) {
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
    for (int64_t left_over = p->depth; left_over > 0; left_over -= DEPTH_UNIT, left += 2048, right += 2048) {
        _tile_loadd(4, left, 64);
        _tile_stream_loadd(6, right, 128);
        _tile_dpbf16ps(0, 4, 6);
        _tile_stream_loadd(7, right + 64, 128);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, left + 1024, 64);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
        lookahead_step(ahead);
    }
    _tile_stored(0, sums, stride);
    _tile_stored(1, sums + 16, stride);
    _tile_stored(2, lower, stride);
    _tile_stored(3, lower + 16, stride);
}

// The fences are there because GCC's tile intrinsics do not tell it which memory they touch.
static void multiply(const block_product *p) {
    lookahead none = {.rate = 0}, *ahead = p->ahead ? p->ahead : &none;
    atomic_signal_fence(memory_order_seq_cst);
    for (int64_t row = 0; row < p->rows; row += TILE_ROWS)
        for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS)
            tile(p, ahead, (float *)p->sums + row * p->stride + column,
                 p->left.data + row / TILE_ROWS * p->left.pitch,
                 p->right.data + column / TILE_COLUMNS * p->right.pitch);
    atomic_signal_fence(memory_order_seq_cst);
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

extern const tiling bf16_tiling;
const tiling bf16_tiling = {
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
