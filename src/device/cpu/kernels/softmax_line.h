// The softmax of lines. Included once for each float dtype, with TYPE as its name.

// The vector at `x`, with `padding` in the places past the `left` elements that remain.
INLINE NUMBER TYPED(load_padded)(const SCALAR *x, int64_t left, NUMBER padding) {
    if (__builtin_expect(left >= (int64_t)(VECTOR_BYTES / sizeof *x), 1)) return TYPED(load)(x);
    int64_t lanes = left * (int64_t)sizeof *x / 4;
    return (NUMBER)vec_select(vec_mask_up_to(lanes), vec_load_first(x, lanes), (vec)padding);
}

INLINE void TYPED(store_up_to)(SCALAR *y, NUMBER value, int64_t left) {
    vec_store_up_to((float *)y, (vec)value, left * (int64_t)sizeof *y / 4);
}

// A NaN may be missed here, but then reaches the sum.
INLINE SCALAR TYPED(largest_in)(const SCALAR *x, int64_t count) {
    enum { STEP = VECTOR_BYTES / sizeof *x };
    NUMBER lowest = CONSTANT(-INFINITY), largest[4] = {lowest, lowest, lowest, lowest};
    int64_t i = 0;
    for (; i + 4 * STEP <= count; i += 4 * STEP)
        UNROLLED for (int k = 0; k < 4; k++) largest[k] =
            TYPED(larger)(TYPED(load)(x + i + k * STEP), largest[k]);
    NUMBER all = TYPED(larger)(TYPED(larger)(largest[0], largest[1]), TYPED(larger)(largest[2], largest[3]));
    for (; i < count; i += STEP)
        all = TYPED(larger)(TYPED(load_padded)(x + i, count - i, lowest), all);
    return TYPED(largest_lane)(all);
}

// The sum of exp(x - shift), whose terms go to `y`. Lanes add up a few each before it goes on in f64. For the
// logarithm it is that sum less 1, and terms that are 1 are counted apart, so that the largest element's
// result does not round to 0.
INLINE double TYPED(sum_of_terms)(bool logarithm, SCALAR *y, const SCALAR *x, int64_t count, SCALAR shift) {
    enum { STEP = VECTOR_BYTES / sizeof *x, BLOCK = 32 * STEP };
    double sum = 0, ones = 0;
    for (int64_t first = 0; first < count; first += BLOCK) {
        NUMBER sums = {0}, counts = {0};
        for (int64_t i = first; i < smaller(first + BLOCK, count); i += STEP) {
            NUMBER term = TYPED(exp)(TYPED(load_padded)(x + i, count - i, CONSTANT(shift)) - shift);
            if (count - i < STEP)
                term = (NUMBER)((ivec)term & vec_mask_up_to((count - i) * (int64_t)sizeof *x / 4));
            if (!logarithm) TYPED(store_up_to)(y + i, term, count - i);
            NUMBER one = logarithm ? TYPED(where)(term == 1, term, CONSTANT(0)) : CONSTANT(0);
            sums += term - one;
            counts += one;
        }
        sum += TYPED(lane_sum)(sums);
        if (logarithm) ones += TYPED(lane_sum)(counts);
    }
    if (sum + ones == 0) sum = 1; // a wholly masked line
    return logarithm ? ones - 1 + sum : sum;
}

// Up to BATCH lines, and `y` may be `x`. Each pass waits for the last, so the lines take each one together.
INLINE void TYPED(softmax_batch)(bool logarithm, matrix y, matrix x, int64_t rows, int64_t count) {
    enum { STEP = VECTOR_BYTES / sizeof(SCALAR) };
    SCALAR shifts[BATCH];
    double sums[BATCH] = {0};
    for (int64_t row = 0; row < rows; row++) {
        SCALAR largest = TYPED(largest_in)(row_data(x, row), count);
        shifts[row] = largest == -INFINITY ? 0 : largest;
    }
    for (int64_t row = 0; row < rows; row++)
        sums[row] = TYPED(sum_of_terms)(logarithm, row_data(y, row), row_data(x, row), count, shifts[row]);
    if (logarithm) take_log1p(sums, rows);
    for (int64_t row = 0; row < rows; row++) {
        SCALAR *to = row_data(y, row), *from = logarithm ? row_data(x, row) : to;
        SCALAR shift = shifts[row], factor = (SCALAR)(logarithm ? sums[row] : 1 / sums[row]);
        for (int64_t i = 0; i < count; i += STEP) {
            NUMBER value = TYPED(load_padded)(from + i, count - i, CONSTANT(0));
            TYPED(store_up_to)(to + i, logarithm ? value - shift - factor : value * factor, count - i);
        }
    }
}

static void TYPED(softmax_lines)(bool logarithm, matrix y, matrix x, int64_t rows, int64_t count) {
    if (logarithm)
        TYPED(softmax_batch)(true, y, x, rows, count);
    else
        TYPED(softmax_batch)(false, y, x, rows, count);
}

#undef TYPE
