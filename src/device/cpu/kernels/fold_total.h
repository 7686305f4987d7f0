// Sums and products of one dtype, for fold.h. Floats are added in a fixed order; integers in any.

#if FLOAT_BITS
#define TOTAL double

INLINE dvec FOLD(load_wide)(const ELEMENT *x) {
    return FLOAT_BITS == 32 ? dvec_load_f32((const float *)x) : (dvec)vec_load(x);
}

// `count` elements, which may be more than a dvec has or none, and then zeros.
INLINE dvec FOLD(load_some)(const ELEMENT *x, int64_t count) {
    vec part = vec_load_first(x, clamped(count, 0, DOUBLES) * (FLOAT_BITS / 32));
    return FLOAT_BITS == 32 ? vec_half(part, 0) : (dvec)part;
}

// Element i goes to lane i % 32 at any vector width, and the lanes are then joined half with half.
INLINE double FOLD(line_total)(reduction r, const ELEMENT *x, int64_t count, double centre) {
    enum { WIDTH = 32, VECTORS = WIDTH / DOUBLES };
    dvec lanes[VECTORS], nothing = (dvec){0} + (r == REDUCE_PRODUCT ? 1 : 0), centres = centre - (dvec){0};
    UNROLLED for (int k = 0; k < VECTORS; k++) lanes[k] = nothing;
    for (; count >= WIDTH; count -= WIDTH, x += WIDTH) {
        // Half a line at a load, the processor's own requests fall behind.
        for (int k = 0; FLOAT_BITS == 32 && k < 2; k++)
            __builtin_prefetch(x + 512 + 16 * k);
        UNROLLED for (int k = 0; k < VECTORS; k++) {
            lanes[k] = joined(r, lanes[k], term(r, FOLD(load_wide)(x + k * DOUBLES), centres));
        }
    }
    UNROLLED for (int k = 0; k < VECTORS; k++) {
        int64_t left = count - k * DOUBLES;
        if (left <= 0) break;
        dvec next = term(r, FOLD(load_some)(x + k * DOUBLES, left), centres);
        lanes[k] = joined(r, lanes[k], (dvec)vec_select(vec_mask_up_to(2 * left), (vec)next, (vec)nothing));
    }
    UNROLLED for (int half = VECTORS / 2; half > 0; half /= 2) {
        UNROLLED for (int k = 0; k < half; k++) lanes[k] = joined(r, lanes[k], lanes[k + half]);
    }
    UNROLLED for (int half = LANES / 2; half > 1; half /= 2) {
        lanes[0] = joined(r, lanes[0], (dvec)vec_exchange((ivec)lanes[0], half));
    }
    return lanes[0][0];
}

// `rows` is a constant, so that a total is loaded and stored once for several rows.
INLINE void FOLD(add_band)(reduction r, int rows, results into, const ELEMENT *x, int64_t stride,
                           int64_t columns) {
    double *totals = into.values;
    int64_t column = 0;
    for (; column + DOUBLES <= columns; column += DOUBLES) {
        dvec total = (dvec)vec_load(totals + column);
        dvec centres = r == REDUCE_DEVIATIONS ? (dvec)vec_load(into.centres + column) : (dvec){0};
        UNROLLED for (int row = 0; row < rows; row++) {
            total = joined(r, total, term(r, FOLD(load_wide)(x + row * stride + column), centres));
        }
        vec_store(totals + column, (vec)total);
    }
    int64_t left = columns - column;
    if (left == 0) return;
    dvec total = (dvec)vec_load_first(totals + column, 2 * left);
    dvec centres = r == REDUCE_DEVIATIONS ? (dvec)vec_load_first(into.centres + column, 2 * left) : (dvec){0};
    for (int row = 0; row < rows; row++)
        total = joined(r, total, term(r, FOLD(load_some)(x + row * stride + column, left), centres));
    vec_store_first(totals + column, (vec)total, 2 * left);
}
#else
#define TOTAL uint64_t

INLINE TOTAL FOLD(add)(reduction r, TOTAL total, ELEMENT x) {
    if (r == REDUCE_PRODUCT) return total * (TOTAL)x;
    return total + (r != REDUCE_ABSOLUTE_SUM || x > 0 ? (TOTAL)x : -(TOTAL)x);
}

INLINE TOTAL FOLD(line_total)(reduction r, const ELEMENT *x, int64_t count, double centre) {
    (void)centre;
    TOTAL total = r == REDUCE_PRODUCT;
    for (int64_t i = 0; i < count; i++)
        total = FOLD(add)(r, total, x[i]);
    return total;
}

INLINE void FOLD(add_band)(reduction r, int rows, results into, const ELEMENT *x, int64_t stride,
                           int64_t columns) {
    TOTAL *restrict totals = into.values;
    for (int row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            totals[column] = FOLD(add)(r, totals[column], x[row * stride + column]);
}
#endif

INLINE void FOLD(add_lines)(reduction r, results into, matrix x, int64_t rows, int64_t columns) {
    TOTAL *totals = into.values;
    for (int64_t row = 0; row < rows; row++) {
        TOTAL more = FOLD(line_total)(r, (const ELEMENT *)x.data + row * x.row_stride, columns,
                                      r == REDUCE_DEVIATIONS ? into.centres[row] : 0);
        totals[row] = r == REDUCE_PRODUCT ? totals[row] * more : totals[row] + more;
    }
}

INLINE void FOLD(add_rows)(reduction r, results into, matrix x, int64_t rows, int64_t columns) {
    int64_t row = 0;
    for (; FLOAT_BITS && row + BAND <= rows; row += BAND)
        FOLD(add_band)(r, BAND, into, (const ELEMENT *)x.data + row * x.row_stride, x.row_stride, columns);
    for (; row < rows; row++)
        FOLD(add_band)(r, 1, into, (const ELEMENT *)x.data + row * x.row_stride, 0, columns);
}
