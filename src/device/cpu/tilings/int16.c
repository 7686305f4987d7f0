// Products in block-scaled 16-bit integers, on x86's paired multiply-add, with or without VNNI.
//
// Each line of a block of up to 256 elements is scaled so that its L2 norm is at most 46,300 and no element
// passes 32,767. Rounding adds at most 8 to the norm, so by Cauchy-Schwarz a 32-bit sum cannot overflow.
// The panel's header holds each line's scale, which is NaN if the line held a NaN or an infinity.
#include <float.h>

#include "device/cpu/vector/vector.h"

enum {
    TILE_ROWS = VECTOR_REGISTERS == 32 ? 12 : 6,
    TILE_COLUMNS = 2 * LANES,
    PER_WORD = 2,
    HEADER = 2 * VECTOR_BYTES
};
typedef int32_t word;
typedef ivec words;

#include "device/cpu/tilings/packer.h"
#include "device/cpu/tilings/tile.h"

enum { LINES_AT_ONCE = TILE_ROWS * TILE_COLUMNS / 2 }; // whole panels of either side, and whole vectors

// As assembly, because compilers reorder integer sums, and then run out of registers.
INLINE words multiply_add(words sum, words a, words b) {
#if VECTOR_BYTES == 64
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(USE_VNNI)
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#else
    words pair;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(pair) : "x"(a), "x"(b));
#endif
    return sum;
}

INLINE vec make_words(vec first, vec second, int part, int parts) {
    (void)part, (void)parts;
    return (vec)(((uvec)vec_nearest(first) & 0xffff) | (uvec)vec_nearest(second) << 16);
}

// The largest magnitudes of LANES lines, and the sums of their squares after multiplying by `factors`.
typedef struct measures {
    vec largest, squares;
} measures;

INLINE void measure_more(measures *m, vec x, vec factors) {
    m->largest = vec_max(m->largest, vec_abs(x));
    m->squares = vec_fma(x * factors, x * factors, m->squares);
}

INLINE measures measure(matrix from, bool along, int64_t lines, int64_t depth, vec factors) {
    const float *data = from.data;
    measures m = {{0}, {0}}, odd = m;
    if (!along) {
        int64_t at = 0;
        for (; at + 1 < depth; at += 2) {
            measure_more(&m, vec_load_up_to(data + at * from.column_stride, lines), factors);
            measure_more(&odd, vec_load_up_to(data + (at + 1) * from.column_stride, lines), factors);
        }
        if (at < depth) measure_more(&m, vec_load_up_to(data + at * from.column_stride, lines), factors);
        return (measures){vec_max(m.largest, odd.largest), m.squares + odd.squares};
    }
    vec largest[LANES], squares[LANES];
    for (int line = 0; line < LANES; line++) {
        measures one = m;
        for (int64_t at = 0; line < lines && at < depth; at += LANES)
            measure_more(&one, vec_load_up_to(data + line * from.row_stride + at, depth - at),
                         vec_splat(factors[line]));
        largest[line] = one.largest, squares[line] = one.squares;
    }
    vec_transpose(largest);
    vec_transpose(squares);
    UNROLLED for (int i = 0; i < LANES; i++) m =
        (measures){vec_max(m.largest, largest[i]), m.squares + squares[i]};
    return m;
}

// What to multiply LANES lines by. Where squares could underflow or overflow, and so break the bound, the
// line is measured again as a fraction of its largest magnitude. A line too small to scale up comes out 0.
static vec choose_factors(matrix from, bool along, int64_t lines, int64_t depth, vec *scales) {
    vec one = vec_splat(1), unit = one;
    measures m = measure(from, along, lines, depth, one);
    vec largest = vec_max(m.largest, vec_splat(0x1p-110f));
    ivec extreme = (m.largest > 0) & ((largest < 0x1p-50f) | (largest > 0x1p50f));
    if (vec_largest(vec_select(extreme, one, (vec){0})) > 0) {
        unit = vec_select(extreme, 1 / vec_min(largest, vec_splat(0x1p120f)), one);
        m = measure(from, along, lines, depth, unit);
    }
    vec factors = vec_min(32767 / largest, 46300 / vec_sqrt(m.squares) * unit);
    *scales = vec_select(m.squares <= FLT_MAX, 1 / factors, vec_splat(__builtin_nanf("")));
    return factors;
}

INLINE void pack_scaled(panels to, side which, matrix from, int64_t lines, int64_t depth) {
    int64_t width = which == LEFT ? TILE_ROWS : TILE_COLUMNS;
    bool along = runs_along_depth(from, lines);
    for (int64_t first = 0; first < lines; first += LINES_AT_ONCE) {
        int64_t count = smaller(lines - first, LINES_AT_ONCE);
        panels part = {to.data + first / width * to.pitch, to.pitch};
        vec factors[LINES_AT_ONCE / LANES] = {{0}}, scales[LINES_AT_ONCE / LANES] = {{0}};
        for (int64_t line = 0; line < count; line += LANES)
            factors[line / LANES] = choose_factors(matrix_at(from, first + line, 0), along, count - line,
                                                   depth, &scales[line / LANES]);
        for (int64_t line = 0; line < count; line += width)
            memcpy(part.data + line / width * to.pitch, (float *)scales + line,
                   (size_t)width * sizeof(float));
        matrix rest = matrix_at(from, first, 0);
        if (along) rest.column_stride = 1; // so that a last single line is read as the others were
        pack(part, (packing){which, 1, TD_F32, rest, true, (const float *)factors}, count, depth);
    }
}

static void pack_left(panels to, matrix from, int64_t lines, int64_t depth) {
    pack_scaled(to, LEFT, from, lines, depth);
}

static void pack_right(panels to, matrix from, int64_t lines, int64_t depth) {
    pack_scaled(to, RIGHT, from, lines, depth);
}

INLINE words finish(words sum, const char *left, int row, const char *right, int half) {
    vec scales = ((const float *)left)[row] * ((const vec *)right)[half];
    return (words)(__builtin_convertvector(sum, vec) * scales);
}

INLINE words add_finished(words a, words b) {
    return (words)((vec)a + (vec)b);
}

extern const tiling ISA(int16_tiling);
const tiling ISA(int16_tiling) = {
    .width = {TILE_ROWS, TILE_COLUMNS},
    .sums = TD_F32,
    .element_bytes = 2,
    .depth_unit = DEPTH_UNIT,
    .depth_block = 256,
    .header = HEADER,
    .pack = {pack_left, pack_right},
    .multiply = multiply,
};
