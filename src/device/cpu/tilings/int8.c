// Products with quantised weights. The left operand is rounded to 8 bits, with a scale for each 32 elements
// of a row. A slice of the weights is unpacked into registers once, and many rows then pass over it.
//
// A left panel is [slices][its rows] of `rounded`.
#include "device/cpu/tilings/encoded.h"

enum { TILE_ROWS = 64 };

typedef struct rounded {
    _Alignas(2 * SLICE) int32_t words[SLICE_WORDS]; // of four signed bytes
    float scale;
    union {
        int32_t start; // of a group's sum: what the weights' zero takes from it
        float total;   // of a group's elements, where the weights have a minimum
    } groups[2];
} rounded;

typedef int8_t byte_vec __attribute__((vector_size(VECTOR_BYTES / 4)));

INLINE ivec larger_lanes(ivec a, ivec b) {
    return (ivec)vec_select(a > b, (vec)a, (vec)b);
}

// LANES slices at once, so that their lanes are reduced together. Magnitudes are compared as integers, among
// which NaN is the largest.
static void round_slices(rounded *const to[LANES], const float *const from[LANES],
                         const encoding_form *form) {
    vec lanes[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
        __builtin_prefetch(from[i] + 2 * LANES * SLICE);
        __builtin_prefetch(from[i] + 2 * LANES * SLICE + SLICE / 2);
        ivec largest = (ivec)vec_abs(vec_load(from[i]));
        UNROLLED for (int at = LANES; at < SLICE; at += LANES) largest =
            larger_lanes(largest, (ivec)vec_abs(vec_load(from[i] + at)));
        lanes[i] = (vec)largest;
    }
    vec_transpose(lanes);
    ivec largest = (ivec)vec_splat(0x1p-110f);
    UNROLLED for (int i = 0; i < LANES; i++) largest = larger_lanes(largest, (ivec)lanes[i]);
    vec scales = (vec)largest * (1.0f / 127), factors = 127 / (vec)largest;

    UNROLLED for (int i = 0; i < LANES; i++) {
        uvec paired = {0}; // the sums of the two halves, in 16 bits each
        UNROLLED for (int at = 0; at < SLICE; at += LANES) {
            ivec codes = vec_nearest(vec_load(from[i] + at) * factors[i]);
            byte_vec bytes = __builtin_convertvector(codes, byte_vec);
            memcpy((char *)to[i]->words + at, &bytes, sizeof bytes);
            paired += (uvec)codes << (at & 16);
        }
        lanes[i] = (vec)paired;
    }
    vec_transpose(lanes);
    uvec paired = {0};
    UNROLLED for (int i = 0; i < LANES; i++) paired += (uvec)lanes[i];
    ivec sums[2] = {(ivec)(paired << 16) >> 16, (ivec)(paired + 0x8000) >> 16};
    if (form->group == SLICE) sums[0] += sums[1];
    for (int group = 0; group < 2; group++)
        sums[group] = form->has_minimum ? (ivec)(__builtin_convertvector(sums[group], vec) * scales)
                                        : sums[group] * -form->zero;
    UNROLLED for (int i = 0; i < LANES; i++) {
        to[i]->scale = scales[i];
        to[i]->groups[0].start = sums[0][i];
        to[i]->groups[1].start = sums[1][i];
    }
}

// `from` has contiguous rows of whole slices. The last slice fills up the last lot.
static void pack_left(panels to, matrix from, int64_t lines, int64_t depth, const encoding_form *form) {
    rounded *places[LANES];
    const float *sources[LANES];
    int count = 0;
    for (int64_t line = 0; line < lines; line++) {
        rounded *first = (rounded *)(to.data + line / TILE_ROWS * to.pitch) + line % TILE_ROWS;
        int64_t rows = smaller(lines - round_down(line, TILE_ROWS), TILE_ROWS);
        for (int64_t at = 0; at < depth; at += SLICE) {
            do {
                places[count] = first + at / SLICE * rows;
                sources[count] = (const float *)from.data + line * from.row_stride + at;
            } while (++count < LANES && line == lines - 1 && at + SLICE == depth);
            if (count == LANES) round_slices(places, sources, form), count = 0;
        }
    }
}

// `dot` adds the products of dot_length vectors of codes and as many words of signed bytes. As assembly,
// because compilers reorder integer sums.
#if defined(USE_VNNI)
enum { ROWS_AT_ONCE = 4 }; // to hide its latency

INLINE int dot_length(encoding_form f) {
    (void)f;
    return 1;
}

INLINE ivec dot(ivec sum, const uvec *codes, const int32_t *words, encoding_form f) {
    (void)f;
#if VECTOR_BYTES == 64
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(*codes), "v"(*words + (ivec){0}));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(*codes), "x"(*words + (ivec){0}));
#endif
    return sum;
}
#elif defined(__AVX2__)
enum { ROWS_AT_ONCE = 1 };

// Pairs of products are summed in 16 bits for as long as they fit, so 8-bit codes go as two halves.
INLINE int dot_length(encoding_form f) {
    return f.bits == 5 || f.bits == 6 ? 1 << (7 - f.bits) : f.group / 4;
}

INLINE ivec dot(ivec sum, const uvec *codes, const int32_t *words, encoding_form f) {
    const int parts = f.bits == 8 ? 2 : 1;
    ivec pairs[2], more;
    UNROLLED for (int i = 0; i < dot_length(f); i++) UNROLLED for (int part = 0; part < parts; part++) {
        uvec piece = parts == 1 ? codes[i] : codes[i] >> 4 * part & plane_mask(4);
        __asm__("vpmaddubsw %2, %1, %0" : "=v"(more) : "v"(piece), "v"(words[i] + (ivec){0}));
        if (i > 0) __asm__("vpaddw %1, %0, %0" : "+v"(more) : "v"(pairs[part]));
        pairs[part] = more;
    }
    UNROLLED for (int part = 0; part < parts; part++) {
        __asm__("vpmaddwd %2, %1, %0"
                : "=v"(more)
                : "v"(pairs[part]), "v"((0x10001 << 4 * part) + (ivec){0}));
        sum += more;
    }
    return sum;
}
#else
enum { ROWS_AT_ONCE = 1 };

typedef int16_t short_vec __attribute__((vector_size(VECTOR_BYTES)));

INLINE int dot_length(encoding_form f) {
    (void)f;
    return 1;
}

INLINE ivec dot(ivec sum, const uvec *codes, const int32_t *words, encoding_form f) {
    (void)f;
    UNROLLED for (int odd = 0; odd < 2; odd++) {
        short_vec spread = (short_vec)(((uint32_t)*words + (uvec){0}) << 8 * !odd) >> 8;
        uvec products = (uvec)((short_vec)(*codes >> 8 * odd & 0x00ff00ff) * spread);
        sum += ((ivec)(products << 16) >> 16) + ((ivec)products >> 16);
    }
    return sum;
}
#endif

// One slice of one vector of lines.
typedef struct unpacked {
    uvec codes[SLICE_WORDS];
    vec scales[2], minima[2];
} unpacked;

#define EACH_SUM                                                                                             \
    UNROLLED for (int row = 0; row < rows; row++) UNROLLED for (int v = 0; v < PANEL_VECTORS; v++)

INLINE void add_slice(vec sums[][PANEL_VECTORS], const unpacked *w, const rounded *x, int rows, encoding e) {
    const encoding_form f = encoding_forms[e];
    UNROLLED for (int group = 0; group < SLICE / f.group; group++) {
        ivec whole[ROWS_AT_ONCE][PANEL_VECTORS];
        EACH_SUM whole[row][v] = (f.has_minimum ? 0 : x[row].groups[group].start) + (ivec){0};
        UNROLLED for (int word = group * f.group / 4; word < (group + 1) * f.group / 4; word += dot_length(f))
            EACH_SUM whole[row][v] = dot(whole[row][v], w[v].codes + word, x[row].words + word, f);
        EACH_SUM {
            vec sum = vec_fma(__builtin_convertvector(whole[row][v], vec), w[v].scales[group] * x[row].scale,
                              sums[row][v]);
            sums[row][v] =
                f.has_minimum ? vec_fma(w[v].minima[group], vec_splat(x[row].groups[group].total), sum) : sum;
        }
    }
}

INLINE void tile(const block_product *p, lookahead *ahead, float *out, const rounded *left, char *right,
                 int64_t rows, encoding e) {
    const encoding_form f = encoding_forms[e];
    vec sums[TILE_ROWS][PANEL_VECTORS];
    for (int64_t row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) sums[row][v] =
            p->accumulate ? vec_load(out + row * p->stride + v * LANES) : (vec){0};

    for (int64_t index = 0; index < p->depth / SLICE; index++, left += rows) {
        lookahead_step(ahead);
        slice s = slice_of(right, e, index);
        unpacked w[PANEL_VECTORS];
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
            UNROLLED for (int word = 0; word < SLICE_WORDS; word++) w[v].codes[word] =
                slice_codes(s, e, word, v);
            UNROLLED for (int group = 0; group < SLICE / f.group; group++) {
                w[v].scales[group] = slice_scale(s, e, group, v);
                if (f.has_minimum) w[v].minima[group] = slice_minimum(s, e, group, v);
            }
        }
        int64_t row = 0;
        for (; row + ROWS_AT_ONCE <= rows; row += ROWS_AT_ONCE)
            add_slice(sums + row, w, left + row, ROWS_AT_ONCE, e);
        for (; row < rows; row++)
            add_slice(sums + row, w, left + row, 1, e);
    }

    for (int64_t row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++)
            vec_store(out + row * p->stride + v * LANES, sums[row][v]);
}

INLINE void multiply(const block_product *p, encoding e) {
    for (int64_t column = 0; column < p->columns; column += PANEL_LINES)
        for (int64_t row = 0; row < p->rows; row += TILE_ROWS)
            tile(p, p->ahead, (float *)p->sums + row * p->stride + column,
                 (const rounded *)(p->left.data + row / TILE_ROWS * p->left.pitch),
                 p->right.data + column / PANEL_LINES * p->right.pitch, smaller(p->rows - row, TILE_ROWS), e);
}

#define EACH_TYPE(X) X(Q8_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K)

#define FUNCTIONS(type)                                                                                      \
    static void pack_for_##type(panels to, matrix from, int64_t lines, int64_t depth) {                      \
        pack_left(to, from, lines, depth, &encoding_forms[ENCODING_##type]);                                 \
    }                                                                                                        \
    static void multiply_##type(const block_product *p) {                                                    \
        multiply(p, ENCODING_##type);                                                                        \
    }
EACH_TYPE(FUNCTIONS)

#define TILING(type)                                                                                         \
    [ENCODING_##type] = {.width = {TILE_ROWS, PANEL_LINES},                                                  \
                         .sums = TD_F32,                                                                     \
                         .element_bytes = sizeof(rounded) / SLICE,                                           \
                         .depth_unit = SLICE,                                                                \
                         .depth_block = 1024,                                                                \
                         .pack = {pack_for_##type},                                                          \
                         .multiply = multiply_##type},

extern const tiling ISA(int8_tilings)[ENCODING_COUNT];
const tiling ISA(int8_tilings)[ENCODING_COUNT] = {EACH_TYPE(TILING)};
