// Sums of f16 and bf16, for reduce.c. Converting each element to f64 would take twice as long as reading it,
// so a tile's are first added in f32. They are scaled down, which is exact, so that those sums cannot
// overflow.

#define NARROW_SCALE 0x1p-12f

// `count` elements, which may be more than a vec has, and then zeros.
INLINE vec load_narrow_up_to(td_dtype dtype, const uint16_t *x, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) return load_narrow(dtype, x);
    vec pairs = vec_load_first(x, count / 2);
    if (count % 2) pairs = vec_select(vec_mask_up_to(count / 2), pairs, (vec)((uvec){0} + x[count - 1]));
    return vec_select(vec_mask_up_to(count), load_narrow(dtype, &pairs), (vec){0});
}

INLINE vec add_scaled(vec sum, vec x) {
    return vec_fma(x, vec_splat(NARROW_SCALE), sum);
}

INLINE double narrow_line_total(td_dtype dtype, const uint16_t *x, int64_t count) {
    vec sums[4] = {0};
    for (; count >= 4 * LANES; count -= 4 * LANES, x += 4 * LANES) {
        UNROLLED for (int k = 0; k < 4; k++) sums[k] = add_scaled(sums[k], load_narrow(dtype, x + k * LANES));
    }
    for (; count > 0; count -= LANES, x += LANES)
        sums[0] = add_scaled(sums[0], load_narrow_up_to(dtype, x, count));
    return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) / (double)NARROW_SCALE;
}

// `rows` is a constant.
INLINE void add_narrow_band(td_dtype dtype, int64_t rows, double *totals, const uint16_t *x, int64_t stride,
                            int64_t columns) {
    for (int64_t column = 0; column < columns; column += LANES) {
        int64_t left = columns - column;
        vec sum = {0};
        UNROLLED for (int64_t row = 0; row < rows; row++) {
            sum = add_scaled(sum, load_narrow_up_to(dtype, x + row * stride + column, left));
        }
        UNROLLED for (int half = 0; half < 2 && left > 0; half++, left -= DOUBLES) {
            float *at = (float *)(totals + column + half * DOUBLES);
            dvec total = (dvec)vec_load_up_to(at, 2 * left) + vec_half(sum, half) * (1 / NARROW_SCALE);
            vec_store_up_to(at, (vec)total, 2 * left);
        }
    }
}

INLINE void add_narrow_rows(td_dtype dtype, double *totals, matrix x, int64_t rows, int64_t columns) {
    int64_t row = 0;
    for (; row + BAND <= rows; row += BAND)
        add_narrow_band(dtype, BAND, totals, row_data(x, row), x.row_stride, columns);
    for (; row < rows; row++)
        add_narrow_band(dtype, 1, totals, row_data(x, row), 0, columns);
}

static void lines_narrow(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first) {
    (void)r, (void)first;
    for (int64_t row = 0; row < rows; row++)
        ((double *)into.values)[row] += x.dtype == TD_F16
                                            ? narrow_line_total(TD_F16, row_data(x, row), columns)
                                            : narrow_line_total(TD_BF16, row_data(x, row), columns);
}

static void rows_narrow(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first) {
    (void)r, (void)first;
    if (x.dtype == TD_F16)
        add_narrow_rows(TD_F16, into.values, x, rows, columns);
    else
        add_narrow_rows(TD_BF16, into.values, x, rows, columns);
}

static const folder folder_narrow = {start_f32, lines_narrow, rows_narrow};
