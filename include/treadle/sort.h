// Sorting along an axis, for any dtype and view. Equal elements keep their order, in both directions, and NaN
// counts as the largest. Values have a gradient; positions are i64. Only td_sort can run in place.
#ifndef TREADLE_SORT_H
#define TREADLE_SORT_H

#include "treadle/common.h"

TD_API_BEGIN

typedef enum td_order { TD_ASCENDING, TD_DESCENDING } td_order;

td_tensor *td_sort(td_context *c, td_tensor *x, int axis, td_order order);

// The position along the axis that each sorted element came from.
td_tensor *td_argsort(td_context *c, td_tensor *x, int axis, td_order order);

typedef struct td_ranked {
    td_tensor *values, *indices;
} td_ranked;

// The first `k` of that order with their positions: TD_DESCENDING gives the largest. Both NULL on failure.
td_ranked td_top_k(td_context *c, td_tensor *x, int64_t k, int axis, td_order order);

// `out` has the result's dtype and shape, and is returned. Any overlap with x gives what a copy would give.
td_tensor *td_sort_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_order order);
td_tensor *td_argsort_into(td_context *c, td_tensor *out, td_tensor *x, int axis, td_order order);
td_ranked td_top_k_into(td_context *c, td_ranked out, td_tensor *x, int64_t k, int axis, td_order order);

TD_API_END
#endif
