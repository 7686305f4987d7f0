// The loops of the reductions, for one dtype. reduce.c includes this once for each, having defined:
//
//   FOLD(name)       that dtype's name for a function
//   ELEMENT          its C type, with LOWEST and HIGHEST for its limits
//   FLOATING         1 for a float, whose sums are doubles; 0 for an integer, whose sums wrap in 64 bits
//
// Every loop is inlined for one reduction, and left to the compiler to vectorise.

#if FLOATING
#define TOTAL double
#define MAGNITUDE(x) fabs((double)(x))
#define IS_NAN(x) ((x) != (x))
#else
#define TOTAL uint64_t
#define MAGNITUDE(x) ((x) > 0 ? (TOTAL)(x) : -(TOTAL)(x))
#define IS_NAN(x) false
#endif

INLINE TOTAL FOLD(join)(reduction r, TOTAL a, TOTAL b) {
    return r == REDUCE_PRODUCT ? a * b : a + b;
}

INLINE TOTAL FOLD(add)(reduction r, TOTAL total, ELEMENT x, double centre) {
    TOTAL term = r == REDUCE_ABSOLUTE_SUM ? MAGNITUDE(x) : (TOTAL)x;
    if (r == REDUCE_DEVIATIONS) term = (term - (TOTAL)centre) * (term - (TOTAL)centre);
    return FOLD(join)(r, total, term);
}

INLINE bool FOLD(beats)(bool largest, ELEMENT x, ELEMENT best) {
    return !(largest ? x <= best : x >= best) & !IS_NAN(best);
}

INLINE ELEMENT FOLD(better)(bool largest, ELEMENT best, ELEMENT x) {
    return ((largest ? x > best : x < best) | IS_NAN(x)) ? x : best;
}

static void FOLD(start)(reduction r, results into, int64_t count) {
    for (int64_t i = 0; is_total(r) && i < count; i++)
        ((TOTAL *)into.values)[i] = r == REDUCE_PRODUCT;
    for (int64_t i = 0; !is_total(r) && i < count; i++)
        ((ELEMENT *)into.values)[i] = seeks_largest(r) ? LOWEST : HIGHEST;
}

INLINE void FOLD(add_line)(reduction r, results into, const ELEMENT *x, int64_t count) {
    enum { WIDTH = 32 };
    double centre = r == REDUCE_DEVIATIONS ? *into.centres : 0;
    TOTAL lanes[WIDTH];
    for (int lane = 0; lane < WIDTH; lane++)
        lanes[lane] = r == REDUCE_PRODUCT;
    for (; count >= WIDTH; count -= WIDTH, x += WIDTH)
        for (int lane = 0; lane < WIDTH; lane++)
            lanes[lane] = FOLD(add)(r, lanes[lane], x[lane], centre);
    for (int lane = 0; lane < count; lane++)
        lanes[lane] = FOLD(add)(r, lanes[lane], x[lane], centre);
    UNROLLED for (int half = WIDTH / 2; half > 0; half /= 2) for (int lane = 0; lane < half; lane++)
        lanes[lane] = FOLD(join)(r, lanes[lane], lanes[lane + half]);
    *(TOTAL *)into.values = FOLD(join)(r, *(TOTAL *)into.values, lanes[0]);
}

// Floats are compared as integers in the same order, whose maximum a compiler is free to regroup.
INLINE ELEMENT FOLD(best_of)(bool largest, const ELEMENT *x, int64_t count) {
#if FLOATING
    __typeof__(FOLD(key_of)(0)) best = FOLD(key_of)(LOWEST);
    for (int64_t i = 0; i < count; i++) {
        __typeof__(best) key = FOLD(key_of)(largest ? x[i] : -x[i]);
        best = key > best ? key : best;
    }
    return largest ? FOLD(value_of)(best) : -FOLD(value_of)(best);
#else
    ELEMENT best = x[0];
    for (int64_t i = 0; i < count; i++)
        best = FOLD(better)(largest, best, x[i]);
    return best;
#endif
}

INLINE void FOLD(search_line)(bool largest, results into, const ELEMENT *x, int64_t count, int64_t first) {
    ELEMENT best = FOLD(best_of)(largest, x, count);
    if (!FOLD(beats)(largest, best, *(ELEMENT *)into.values)) return;
    *(ELEMENT *)into.values = best;
    if (!into.positions) return;
    int32_t found = INT32_MAX;
    for (int32_t i = 0; i < (int32_t)count; i++) {
        int32_t candidate = i | (((x[i] == best) | IS_NAN(x[i])) - 1u) >> 1;
        found = candidate < found ? candidate : found;
    }
    *into.positions = first + found;
}

// Folds `count` adjacent elements, the first of which is number `first`, into one result.
static void FOLD(line)(reduction r, results into, const void *x, int64_t count, int64_t first) {
    switch (r) {
    case REDUCE_SUM: FOLD(add_line)(REDUCE_SUM, into, x, count); break;
    case REDUCE_ABSOLUTE_SUM: FOLD(add_line)(REDUCE_ABSOLUTE_SUM, into, x, count); break;
    case REDUCE_PRODUCT: FOLD(add_line)(REDUCE_PRODUCT, into, x, count); break;
    case REDUCE_DEVIATIONS:
        if (FLOATING) FOLD(add_line)(REDUCE_DEVIATIONS, into, x, count);
        break;
    case REDUCE_MAX:
    case REDUCE_ARGMAX: FOLD(search_line)(true, into, x, count, first); break;
    default: FOLD(search_line)(false, into, x, count, first);
    }
}

// `rows` is a constant, so that a result is loaded and stored once for several rows.
INLINE void FOLD(some_rows)(reduction r, int rows, void *restrict values, int64_t *restrict positions,
                            const double *restrict centres, const ELEMENT *restrict x, int64_t stride,
                            int64_t columns, int64_t first) {
    for (int64_t column = 0; is_total(r) && column < columns; column++) {
        TOTAL total = ((TOTAL *)values)[column];
        UNROLLED for (int row = 0; row < rows; row++) total =
            FOLD(add)(r, total, x[row * stride + column], r == REDUCE_DEVIATIONS ? centres[column] : 0);
        ((TOTAL *)values)[column] = total;
    }
    for (int64_t column = 0; !is_total(r) && column < columns; column++) {
        ELEMENT best = ((ELEMENT *)values)[column];
        int64_t position = gives_position(r) ? positions[column] : 0;
        UNROLLED for (int row = 0; row < rows; row++) {
            ELEMENT next = x[row * stride + column];
            position = FOLD(beats)(seeks_largest(r), next, best) ? first + row : position;
            best = FOLD(better)(seeks_largest(r), best, next);
        }
        ((ELEMENT *)values)[column] = best;
        if (gives_position(r)) positions[column] = position;
    }
}

INLINE void FOLD(all_rows)(reduction r, results into, matrix x, int64_t rows, int64_t columns,
                           int64_t first) {
    int64_t row = 0;
    for (; FLOATING && row + 4 <= rows; row += 4)
        FOLD(some_rows)
    (r, 4, into.values, into.positions, into.centres, (const ELEMENT *)x.data + row * x.row_stride,
     x.row_stride, columns, first + row);
    for (; row < rows; row++)
        FOLD(some_rows)
    (r, 1, into.values, into.positions, into.centres, (const ELEMENT *)x.data + row * x.row_stride, 0,
     columns, first + row);
}

// Folds each column of x, whose first row is number `first`, into a result of its own, from the top down.
static void FOLD(rows)(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first) {
    switch (r) {
    case REDUCE_SUM: FOLD(all_rows)(REDUCE_SUM, into, x, rows, columns, first); break;
    case REDUCE_ABSOLUTE_SUM: FOLD(all_rows)(REDUCE_ABSOLUTE_SUM, into, x, rows, columns, first); break;
    case REDUCE_PRODUCT: FOLD(all_rows)(REDUCE_PRODUCT, into, x, rows, columns, first); break;
    case REDUCE_DEVIATIONS:
        if (FLOATING) FOLD(all_rows)(REDUCE_DEVIATIONS, into, x, rows, columns, first);
        break;
    case REDUCE_MAX: FOLD(all_rows)(REDUCE_MAX, into, x, rows, columns, first); break;
    case REDUCE_MIN: FOLD(all_rows)(REDUCE_MIN, into, x, rows, columns, first); break;
    case REDUCE_ARGMAX: FOLD(all_rows)(REDUCE_ARGMAX, into, x, rows, columns, first); break;
    case REDUCE_ARGMIN: FOLD(all_rows)(REDUCE_ARGMIN, into, x, rows, columns, first); break;
    }
}

static const folder FOLD(folder) = {FOLD(start), FOLD(line), FOLD(rows)};

#undef TOTAL
#undef MAGNITUDE
#undef IS_NAN
#undef FOLD
#undef ELEMENT
#undef LOWEST
#undef HIGHEST
#undef FLOATING
