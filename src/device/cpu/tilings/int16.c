// Products in block-scaled 16-bit integers, on x86's paired multiply-add, with or without VNNI.
//
// Each line of a block of up to 256 elements is scaled so that its L2 norm is at most 46,300 and no element
// passes 32,767. Rounding adds at most 8 to the norm, so by Cauchy-Schwarz a 32-bit sum cannot overflow.
// The panel's header holds each line's scale, which is NaN if the line held a NaN or an infinity.
#include <float.h>
#include <math.h>

#include "device/cpu/vector/vector.h"

enum {
    TILE_ROWS = VECTOR_REGISTERS == 32 ? 12 : 6,
    TILE_COLUMNS = 2 * LANES,
    PER_WORD = 2,
    HEADER = 2 * VECTOR_BYTES
};
typedef int32_t word;
typedef ivec words;

#define PANELS_HAVE_SCALES
#include "device/cpu/tilings/packer.h"
#include "device/cpu/tilings/tile.h"

enum { MOST_NORM = 46300, MOST_ELEMENT = 32767 };

// Lines are measured and then packed in groups that are whole panels and whole vectors, and stay in the
// cache.
enum { MOST_LINES = 192, LEFT_LINES = 3 * LANES };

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

// The largest magnitudes of LANES lines, and the sums of their squares.
typedef struct measures {
    vec largest, squares;
} measures;

INLINE measures measure_more(measures m, vec x) {
    return (measures){vec_max(m.largest, vec_abs(x)), vec_fma(x, x, m.squares)};
}

// Four lines at a time, to hide the latency of their sums. Lines that are lacking repeat the last.
INLINE measures measure_along(matrix from, int64_t lines, int64_t depth) {
    vec largest[LANES], squares[LANES];
    for (int first = 0; first < LANES; first += 4) {
        const float *data[4];
        measures m[4] = {{{0}}};
        UNROLLED for (int i = 0; i < 4; i++) data[i] =
            (const float *)from.data + smaller(first + i, lines - 1) * from.row_stride;
        for (int64_t at = 0; at < depth; at += LANES)
            UNROLLED for (int i = 0; i < 4; i++) m[i] =
                measure_more(m[i], vec_load_up_to(data[i] + at, depth - at));
        UNROLLED for (int i = 0; i < 4; i++) largest[first + i] = m[i].largest,
                                                             squares[first + i] = m[i].squares;
    }
    vec_transpose(largest);
    vec_transpose(squares);
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) UNROLLED for (int i = 0; i < half; i++) {
        largest[i] = vec_max(largest[i], largest[i + half]);
        squares[i] += squares[i + half];
    }
    return (measures){largest[0], squares[0]};
}

// All the lines together, so that memory is read in its own order.
INLINE void measure_across(measures *all, matrix from, int64_t lines, int64_t depth) {
    enum { RUN = 8 };
    for (int64_t at = 0; at < depth; at += RUN)
        for (int64_t line = 0; line < lines; line += LANES) {
            const float *data = (const float *)from.data + at * from.column_stride + line;
            measures m = {{0}, {0}}, *sum = &all[line / LANES];
            if (depth - at >= RUN && lines - line >= LANES)
                UNROLLED for (int i = 0; i < RUN; i++) m =
                    measure_more(m, vec_load(data + i * from.column_stride));
            else
                for (int i = 0; i < smaller(depth - at, RUN); i++)
                    m = measure_more(m, vec_load_up_to(data + i * from.column_stride, lines - line));
            *sum = (measures){vec_max(sum->largest, m.largest), sum->squares + m.squares};
        }
}

// The norms of the lines whose squares could underflow or overflow as floats, and so break the bound.
static __attribute__((noinline)) vec mend_norms(vec norms, ivec extreme, matrix from, int64_t lines,
                                                int64_t depth) {
    for (int line = 0; line < smaller(lines, LANES); line++) {
        double squares = 0;
        for (int64_t at = 0; extreme[line] && at < depth; at++) {
            double x = *(const float *)matrix_at(from, line, at).data;
            squares += x * x;
        }
        if (extreme[line]) norms[line] = (float)(sqrt(squares) / MOST_NORM);
    }
    return norms;
}

// What a unit of each of LANES lines stands for. A line too small to scale up comes out 0.
INLINE vec choose_scales(measures m, matrix from, int64_t lines, int64_t depth) {
    vec by_norm = vec_sqrt(m.squares) * (1.0f / MOST_NORM);
    ivec extreme = (m.largest > 0) & ((m.largest < 0x1p-50f) | (m.largest > 0x1p50f));
    if (vec_largest(vec_select(extreme, m.largest, (vec){0})) > 0)
        by_norm = mend_norms(by_norm, extreme, from, lines, depth);
    vec scales = vec_max(vec_max(m.largest * (1.0f / MOST_ELEMENT), vec_splat(0x1p-125f)), by_norm);
    return vec_select(scales <= FLT_MAX, scales, vec_splat(NAN));
}

INLINE void pack_scaled(panels to, side which, matrix from, int64_t lines, int64_t depth) {
    int64_t width = which == LEFT ? TILE_ROWS : TILE_COLUMNS;
    bool along = runs_along_depth(from, lines);
    if (along) from.column_stride = 1; // so that a last single line is read as the others were
    int64_t at_once = !along ? MOST_LINES : which == LEFT ? LEFT_LINES : TILE_COLUMNS;
    for (int64_t first = 0; first < lines; first += at_once) {
        int64_t count = smaller(lines - first, at_once);
        panels part = {to.data + first / width * to.pitch, to.pitch};
        matrix rest = matrix_at(from, first, 0);
        measures found[MOST_LINES / LANES];
        vec factors[MOST_LINES / LANES], scales[MOST_LINES / LANES];
        memset(found, 0, (size_t)divide_up(count, LANES) * sizeof *found);
        if (!along) measure_across(found, rest, count, depth);
        for (int64_t line = 0, i = 0; line < round_up(count, width); line += LANES, i++) {
            matrix group = matrix_at(rest, line, 0);
            scales[i] = line >= count
                            ? vec_splat(1)
                            : choose_scales(along ? measure_along(group, count - line, depth) : found[i],
                                            group, count - line, depth);
            factors[i] = 1 / scales[i];
        }
        for (int64_t line = 0; line < count; line += width)
            memcpy(part.data + line / width * to.pitch, (float *)scales + line,
                   (size_t)width * sizeof(float));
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
