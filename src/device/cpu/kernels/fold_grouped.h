// Long sums of f32, for reduce.c. Converting each element to f64 is slower than reading it, so BAND vectors
// are first added as a tree in f32. Where that overflows, they are added again in f64.

_Static_assert(BAND == 8, "the tree has eight leaves");

INLINE vec group_sum(const float *x, int64_t stride) {
    vec pairs[4];
    UNROLLED for (int k = 0; k < 4; k++) pairs[k] =
        vec_load(x + 2 * k * stride) + vec_load(x + (2 * k + 1) * stride);
    return (pairs[0] + pairs[1]) + (pairs[2] + pairs[3]);
}

static void lines_grouped(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first) {
    (void)r, (void)first;
    int64_t whole = round_down(columns, BAND * LANES);
    for (int64_t row = 0; row < rows; row++) {
        const float *line = (const float *)x.data + row * x.row_stride;
        dvec low = {0}, high = {0};
        for (int64_t i = 0; i < columns; i += i < whole ? BAND * LANES : LANES) {
            vec sum = i < whole ? group_sum(line + i, LANES) : vec_load_up_to(line + i, columns - i);
            low += vec_half(sum, 0), high += vec_half(sum, 1);
        }
        low += high;
        UNROLLED for (int half = LANES / 2; half > 1; half /= 2) low += (dvec)vec_exchange((ivec)low, half);
        ((double *)into.values)[row] +=
            isfinite(low[0]) ? low[0] : line_total_f32(REDUCE_SUM, line, columns, 0);
    }
}

static void rows_grouped(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first) {
    int64_t row = 0;
    for (; row + BAND <= rows; row += BAND) {
        for (int64_t column = 0; column < columns; column += LANES) {
            const float *band = (const float *)x.data + row * x.row_stride + column;
            double *totals = (double *)into.values + column;
            vec sum = column + LANES <= columns ? group_sum(band, x.row_stride) : vec_splat(NAN);
            if (__builtin_expect(any_set(~(vec_abs(sum) < INFINITY)), 0)) { // or less than a vector is left
                add_band_f32(REDUCE_SUM, BAND, (results){totals}, band, x.row_stride,
                             smaller(LANES, columns - column));
                continue;
            }
            vec_store(totals, (vec)((dvec)vec_load(totals) + vec_half(sum, 0)));
            vec_store(totals + DOUBLES, (vec)((dvec)vec_load(totals + DOUBLES) + vec_half(sum, 1)));
        }
    }
    if (row < rows) rows_f32(r, into, matrix_at(x, row, 0), rows - row, columns, first + row);
}

static const folder folder_grouped = {start_f32, lines_grouped, rows_grouped};
