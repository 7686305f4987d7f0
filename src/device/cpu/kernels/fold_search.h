// The largest or smallest elements of one dtype and their positions, for fold.h. A NaN beats any number.

typedef ELEMENT FOLD(vector) __attribute__((vector_size(VECTOR_BYTES)));
typedef __typeof__((FOLD(vector)){0} == 0) FOLD(mask);

#define ELEMENTS ((int64_t)(VECTOR_BYTES / sizeof(ELEMENT)))

// For vectors and single elements alike. Only a NaN differs from itself.
#if FLOAT_BITS
#define IS_NUMBER(x) ((x) == (x))
#define BEATS(largest, x, best) ((((largest) ? (x) <= (best) : (x) >= (best)) == 0) & IS_NUMBER(best))
#else
#define IS_NUMBER(x) true
#define BEATS(largest, x, best) ((largest) ? (x) > (best) : (x) < (best))
#endif

#if FLOAT_BITS
// Whatever their signs, the extremes of floats have the greatest bits as signed integers, or the greatest or
// least as unsigned ones. So does some NaN, if there is any.
INLINE ELEMENT FOLD(best_of)(bool largest, const ELEMENT *x, int64_t count) {
#if FLOAT_BITS == 32
    typedef int32_t key;
    typedef uint32_t __attribute__((may_alias)) bits;
#else
    typedef int64_t key;
    typedef uint64_t __attribute__((may_alias)) bits;
#endif
    const bits *all = (const bits *)x;
    key signed_greatest = (key)all[0];
    bits greatest = all[0], least = all[0];
    _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; i++) {
        signed_greatest = (key)all[i] > signed_greatest ? (key)all[i] : signed_greatest;
        greatest = all[i] > greatest ? all[i] : greatest;
        least = all[i] < least ? all[i] : least;
    }
    bits most_positive = signed_greatest >= 0 ? (bits)signed_greatest : least;
    bits most_negative = (key)greatest < 0 ? greatest : least;
    ELEMENT high, low;
    memcpy(&high, &most_positive, sizeof high);
    memcpy(&low, &most_negative, sizeof low);
    return !IS_NUMBER(high) || !IS_NUMBER(low) ? (ELEMENT)NAN : largest ? high : low;
}
#else
INLINE ELEMENT FOLD(best_of)(bool largest, const ELEMENT *x, int64_t count) {
    ELEMENT best = x[0];
    _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; i++) {
        best = (largest ? x[i] > best : x[i] < best) ? x[i] : best;
    }
    return best;
}
#endif

// `wanted` is among the elements.
INLINE int64_t FOLD(position_of)(ELEMENT wanted, const ELEMENT *x, int64_t count) {
    int64_t i = 0;
    for (; IS_NUMBER(wanted) && i + 4 * ELEMENTS < count; i += 4 * ELEMENTS) {
        FOLD(mask) found = (FOLD(vector))vec_load(x + i) == wanted;
        UNROLLED for (int k = 1; k < 4; k++) found |= (FOLD(vector))vec_load(x + i + k * ELEMENTS) == wanted;
        if (any_set((mask_32)found)) break;
    }
    for (; IS_NUMBER(wanted) && i + ELEMENTS < count; i += ELEMENTS)
        if (any_set((mask_32)((FOLD(vector))vec_load(x + i) == wanted))) break;
    while (x[i] != wanted && IS_NUMBER(x[i]))
        i++;
    return i;
}

INLINE void FOLD(search_lines)(bool largest, results into, matrix x, int64_t rows, int64_t columns,
                               int64_t first) {
    ELEMENT *bests = into.values;
    for (int64_t row = 0; row < rows; row++) {
        if (x.dtype == TD_BOOL && bests[row] == largest) continue;
        const ELEMENT *line = (const ELEMENT *)x.data + row * x.row_stride;
        ELEMENT best = FOLD(best_of)(largest, line, columns);
        if (!BEATS(largest, best, bests[row])) continue;
        bests[row] = best;
        if (into.positions) into.positions[row] = first + FOLD(position_of)(best, line, columns);
    }
}

// Both of these take up to BAND rows of a vector's worth of columns. Seeing them twice changes nothing.

// NaNs are noted apart, which keeps the chain from row to row short. A set mask is itself a NaN.
INLINE void FOLD(improve_bests)(bool largest, ELEMENT *bests, const ELEMENT *x, int64_t stride,
                                int64_t rows) {
    vec best = vec_load(bests);
    ivec nans = {0};
    for (int64_t row = 0; row < rows; row++) {
        FOLD(vector) next = (FOLD(vector))vec_load(x + row * stride);
#if FLOAT_BITS
        nans |= (ivec)(next != next);
#endif
        if (FLOAT_BITS == 32)
            best = largest ? vec_max((vec)next, best) : vec_min((vec)next, best);
        else
            best = vec_select((ivec)(largest ? next > (FOLD(vector))best : next < (FOLD(vector))best),
                              (vec)next, best);
    }
    vec_store(bests, (vec)((ivec)best | nans));
}

INLINE void FOLD(improve_positions)(bool largest, ELEMENT *bests, int64_t *positions, const ELEMENT *x,
                                    int64_t stride, int64_t rows, int64_t first) {
    FOLD(vector) best = (FOLD(vector))vec_load(bests);
    FOLD(mask) number = (FOLD(mask))(ivec){0}, winner = number; // rows count from 1
    for (int64_t row = 0; row < rows; row++) {
        FOLD(vector) next = (FOLD(vector))vec_load(x + row * stride);
        FOLD(mask) wins = BEATS(largest, next, best);
        best = (FOLD(vector))vec_select((ivec)wins, (vec)next, (vec)best);
        number += 1;
        winner = (wins & number) | (~wins & winner);
    }
    vec_store(bests, (vec)best);
    __typeof__(winner[0]) winners[ELEMENTS];
    memcpy(winners, &winner, sizeof winners);
    _Pragma("GCC unroll 1") for (int i = 0; i < ELEMENTS; i++) {
        int64_t found = (uint8_t)winners[i], old = positions[i];
        positions[i] = found ? first + found - 1 : old;
    }
}

INLINE void FOLD(search_rows)(reduction r, results into, matrix x, int64_t rows, int64_t columns,
                              int64_t first) {
    ELEMENT *bests = into.values;
    const bool largest = seeks_largest(r);
    for (int64_t row = 0, stride = x.row_stride; columns >= ELEMENTS && row < rows; row += BAND) {
        for (int64_t next = 0; next < columns; next += ELEMENTS) {
            int64_t column = smaller(next, columns - ELEMENTS), band = smaller(BAND, rows - row);
            const ELEMENT *block = (const ELEMENT *)x.data + row * x.row_stride + column;
            ELEMENT *own = bests + column;
            int64_t *positions = gives_position(r) ? into.positions + column : NULL;
            if (gives_position(r))
                FOLD(improve_positions)(largest, own, positions, block, stride, band, first + row);
            else
                FOLD(improve_bests)(largest, own, block, stride, band);
        }
    }
    for (int64_t row = 0; columns < ELEMENTS && row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            ELEMENT next = ((const ELEMENT *)x.data)[row * x.row_stride + column];
            if (!BEATS(seeks_largest(r), next, bests[column])) continue;
            bests[column] = next;
            if (gives_position(r)) into.positions[column] = first + row;
        }
    }
}

#undef ELEMENTS
#undef BEATS
#undef IS_NUMBER
