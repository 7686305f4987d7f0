// The loops of the reductions, for one dtype. reduce.c includes this once for each, having defined:
//
//   FOLD(name)       that dtype's name for a function
//   ELEMENT          its C type, with LOWEST and HIGHEST for its limits
//   FLOAT_BITS       a float's width, and its sums are doubles; 0 for an integer, whose sums wrap in 64 bits
//
// Every loop is inlined for one reduction.

#include "device/cpu/kernels/fold_search.h"
#include "device/cpu/kernels/fold_total.h"

static void FOLD(start)(reduction r, results into, int64_t count) {
    for (int64_t i = 0; is_total(r) && i < count; i++)
        ((TOTAL *)into.values)[i] = r == REDUCE_PRODUCT;
    for (int64_t i = 0; !is_total(r) && i < count; i++)
        ((ELEMENT *)into.values)[i] = seeks_largest(r) ? LOWEST : HIGHEST;
}

// Folds each row of x, whose first column is number `first`, into a result of its own.
static void FOLD(lines)(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first) {
    switch (r) {
    case REDUCE_SUM: FOLD(add_lines)(REDUCE_SUM, into, x, rows, columns); break;
    case REDUCE_ABSOLUTE_SUM: FOLD(add_lines)(REDUCE_ABSOLUTE_SUM, into, x, rows, columns); break;
    case REDUCE_PRODUCT: FOLD(add_lines)(REDUCE_PRODUCT, into, x, rows, columns); break;
    case REDUCE_DEVIATIONS:
        if (FLOAT_BITS) FOLD(add_lines)(REDUCE_DEVIATIONS, into, x, rows, columns);
        break;
    case REDUCE_MAX:
    case REDUCE_ARGMAX: FOLD(search_lines)(true, into, x, rows, columns, first); break;
    default: FOLD(search_lines)(false, into, x, rows, columns, first);
    }
}

// Folds each column of x, whose first row is number `first`, into a result of its own, from the top down.
static void FOLD(rows)(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first) {
    switch (r) {
    case REDUCE_SUM: FOLD(add_rows)(REDUCE_SUM, into, x, rows, columns); break;
    case REDUCE_ABSOLUTE_SUM: FOLD(add_rows)(REDUCE_ABSOLUTE_SUM, into, x, rows, columns); break;
    case REDUCE_PRODUCT: FOLD(add_rows)(REDUCE_PRODUCT, into, x, rows, columns); break;
    case REDUCE_DEVIATIONS:
        if (FLOAT_BITS) FOLD(add_rows)(REDUCE_DEVIATIONS, into, x, rows, columns);
        break;
    case REDUCE_MAX: FOLD(search_rows)(REDUCE_MAX, into, x, rows, columns, first); break;
    case REDUCE_MIN: FOLD(search_rows)(REDUCE_MIN, into, x, rows, columns, first); break;
    case REDUCE_ARGMAX: FOLD(search_rows)(REDUCE_ARGMAX, into, x, rows, columns, first); break;
    case REDUCE_ARGMIN: FOLD(search_rows)(REDUCE_ARGMIN, into, x, rows, columns, first); break;
    }
}

static const folder FOLD(folder) = {FOLD(start), FOLD(lines), FOLD(rows)};

#undef TOTAL
#undef FOLD
#undef ELEMENT
#undef LOWEST
#undef HIGHEST
#undef FLOAT_BITS
