// Triangles, diagonals, and the gathers and scatters that are made of the plain ones.
#include "treadle/selection.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/numbers.h"
#include "ops/shared.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/sort.h"
#include "treadle/view.h"

static td_tensor *numbers(td_context *c, int64_t count) {
    return td_arange(c, TD_I64, 0, (double)count, 1);
}

static td_tensor *triangle(td_context *c, const char *name, td_tensor *x, int64_t diagonal, bool upper) {
    if (!check_tensor(c, name, "x", x)) return NULL;
    if (td_rank(x) < 2) return refuse(c, "%s: x is %s, not matrices", name, SHAPE_TEXT(x));
    td_scope scope = td_scope_begin(c);
    td_tensor *above =
        td_subtract(c, numbers(c, td_size(x, -1)), td_unsqueeze(c, numbers(c, td_size(x, -2)), 1));
    td_tensor *kept = (upper ? td_greater_equal : td_less_equal)(c, above, td_integer(c, diagonal));
    return end_op(c, scope, FRESH, td_where(c, kept, x, td_zeros(c, td_dtype_of(x), (td_shape){0})));
}

td_tensor *td_tril(td_context *c, td_tensor *x, int64_t diagonal) {
    return triangle(c, "tril", x, diagonal, false);
}

td_tensor *td_triu(td_context *c, td_tensor *x, int64_t diagonal) {
    return triangle(c, "triu", x, diagonal, true);
}

static layout diagonal_of(const layout *x, const void *two_axes) {
    const int *axes = two_axes;
    layout l = {x->dtype, 0, x->offset};
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis == axes[0] || axis == axes[1]) continue;
        l.sizes[l.rank] = x->sizes[axis];
        l.strides[l.rank++] = x->strides[axis];
    }
    l.sizes[l.rank] = smaller(x->sizes[axes[0]], x->sizes[axes[1]]);
    l.strides[l.rank++] = x->strides[axes[0]] + x->strides[axes[1]];
    return l;
}

static void diagonal_gradient(td_context *c, gradient_call *call) {
    give_at_part(c, call, diagonal_of);
}

td_tensor *td_diagonal(td_context *c, td_tensor *x, int first, int second) {
    td_axes axes = TD_AXES(first, second);
    unsigned mask;
    if (!check_tensor(c, "diagonal", "x", x) || !check_axes(c, "diagonal", &axes, td_rank(x), &mask))
        return NULL;
    layout l = diagonal_of(&x->layout, axes.list);
    return tracked_view(c, "diagonal", x, &l, diagonal_gradient, axes.list, 2 * sizeof(int));
}

// Indices into an axis of `size`, as i64s that count from its start. One outside it is the op's error.
static td_tensor *from_start(td_context *c, const char *name, td_tensor *indices, int64_t size) {
    index_options take = {.slices = true};
    snprintf(take.name, sizeof take.name, "%s", name);
    return gather_for(c, &take, numbers(c, size), indices, 0);
}

td_tensor *td_one_hot(td_context *c, td_tensor *indices, int64_t classes, td_dtype dtype) {
    if (!check_tensor(c, "one_hot", "indices", indices) || !check_shape(c, "one_hot", dtype, 1, &classes))
        return NULL;
    if (td_rank(indices) == TD_MAX_RANK)
        return refuse(c, "one_hot: %s has as many axes as a tensor can", SHAPE_TEXT(indices));
    td_scope scope = td_scope_begin(c);
    td_tensor *hot = td_unsqueeze(c, from_start(c, "one_hot", indices, classes), -1);
    return end_op(c, scope, FRESH, td_cast(c, td_equal(c, hot, numbers(c, classes)), dtype));
}

typedef td_tensor *binary_op(td_context *c, td_tensor *a, td_tensor *b);

// Along an axis where equal keys are adjacent, joins each value with those before it of its key, doubling the
// reach at each pass.
static td_tensor *scan_runs(td_context *c, td_tensor *keys, td_tensor *values, int axis, binary_op *join) {
    int64_t count = td_size(keys, axis);
    for (int64_t reach = 1; reach < count && context_ok(c); reach *= 2) {
        td_scope scope = td_scope_begin(c);
        int64_t rest = count - reach;
        td_tensor *same =
            td_equal(c, td_narrow(c, keys, axis, 0, rest), td_narrow(c, keys, axis, reach, rest));
        td_tensor *later = td_narrow(c, values, axis, reach, rest);
        later = td_where(c, same, join(c, td_narrow(c, values, axis, 0, rest), later), later);
        values = td_scope_return(
            c, scope, td_concatenate(c, TD_TENSORS(td_narrow(c, values, axis, 0, reach), later), axis));
    }
    return values;
}

static td_tensor *scatter_mean(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source) {
    td_dtype dtype = td_dtype_of(x), wide = dtype_is_float(dtype) ? TD_F64 : TD_I64;
    td_tensor *sums = td_scatter_add(c, td_cast(c, x, wide), axis, indices, td_cast(c, source, dtype));
    td_tensor *counts = td_scatter_add(c, td_ones(c, wide, td_shape_of(x)), axis, indices, td_integer(c, 1));
    return td_cast(c, (wide == TD_F64 ? td_divide : td_floor_divide)(c, sums, counts), dtype);
}

// The last of each run of equal indices holds the whole run's result, and is the write that stays.
static td_tensor *scatter_in_mode(td_context *c, const char *name, td_tensor *x, int axis, td_tensor *indices,
                                  td_tensor *source, td_scatter_mode mode) {
    if (mode <= TD_SCATTER_SUM) return (mode ? td_scatter_add : td_scatter)(c, x, axis, indices, source);
    if (mode == TD_SCATTER_MEAN) return scatter_mean(c, x, axis, indices, source);
    binary_op *join = mode == TD_SCATTER_PRODUCT ? td_multiply
                      : mode == TD_SCATTER_MAX   ? td_maximum
                                                 : td_minimum;
    indices = from_start(c, name, indices, td_size(x, axis));
    td_tensor *order = td_argsort(c, indices, axis, TD_ASCENDING), *keys = td_gather(c, indices, order, axis);
    source = td_expand(c, td_cast(c, source, td_dtype_of(x)), td_shape_of(indices));
    td_tensor *totals = scan_runs(c, keys, td_gather(c, source, order, axis), axis, join);
    return td_scatter(c, x, axis, keys, join(c, td_gather(c, x, keys, axis), totals));
}

static bool check_scatter(td_context *c, const char *name, const td_tensor *x, const td_tensor *indices,
                          const td_tensor *source, td_scatter_mode mode) {
    return check_tensor(c, name, "x", x) && check_tensor(c, name, "indices", indices) &&
           check_tensor(c, name, "source", source) &&
           ((unsigned)mode <= TD_SCATTER_MEAN || refuse(c, "%s: %d is not a mode", name, (int)mode));
}

td_tensor *td_scatter_reduce(td_context *c, td_tensor *x, int axis, td_tensor *indices, td_tensor *source,
                             td_scatter_mode mode) {
    const char *name = "scatter_reduce";
    if (!check_scatter(c, name, x, indices, source, mode) || !check_axis(c, name, &axis, td_rank(x)))
        return NULL;
    td_scope scope = td_scope_begin(c);
    return end_op(c, scope, FRESH,
                  in_name_of(c, name, scatter_in_mode(c, name, x, axis, indices, source, mode)));
}

// What rows of indices select, with x taken as a matrix whose rows are the slices.
typedef struct slices {
    td_tensor *matrix, *rows; // the latter is [selected]
    td_shape shape;           // of the selection
} slices;

static slices find_slices(td_context *c, const char *name, td_tensor *x, td_tensor *indices, int batch_axes) {
    int outer = td_rank(indices) - 1;
    int64_t depth = td_size(indices, -1), count = 1, width = 1;
    bool fits = batch_axes >= 0 && batch_axes <= outer && batch_axes + depth <= td_rank(x) &&
                outer + td_rank(x) - batch_axes - depth <= TD_MAX_RANK;
    for (int axis = 0; fits && axis < batch_axes; count *= td_size(x, axis++))
        fits = td_size(x, axis) == td_size(indices, axis);
    if (!fits)
        return (slices){refuse(c, "%s: indices %s with %d batch axes do not fit x %s", name,
                               SHAPE_TEXT(indices), batch_axes, SHAPE_TEXT(x))};

    slices s = {.shape = td_shape_of(indices)};
    td_shape batch = s.shape;
    for (int axis = batch_axes; axis <= outer; axis++)
        batch.sizes[axis] = 1;
    s.rows = td_reshape(c, numbers(c, count), batch);
    for (int i = 0; i < depth; count *= td_size(x, batch_axes + i++)) {
        int64_t size = td_size(x, batch_axes + i);
        s.rows = td_add(c, td_multiply(c, s.rows, td_integer(c, size)),
                        from_start(c, name, td_narrow(c, indices, -1, i, 1), size));
    }
    s.shape.sizes[outer] = 1;
    s.rows = td_reshape(c, td_expand(c, s.rows, s.shape), TD_SHAPE(-1));
    s.shape.rank = outer;
    for (int axis = batch_axes + (int)depth; axis < td_rank(x); axis++)
        width *= s.shape.sizes[s.shape.rank++] = td_size(x, axis);
    s.matrix = td_reshape(c, x, TD_SHAPE(count, width));
    return s;
}

td_tensor *td_gather_nd(td_context *c, td_tensor *x, td_tensor *indices, int batch_axes) {
    if (!check_tensor(c, "gather_nd", "x", x) || !check_tensor(c, "gather_nd", "indices", indices))
        return NULL;
    td_scope scope = td_scope_begin(c);
    slices s = find_slices(c, "gather_nd", x, indices, batch_axes);
    return end_op(c, scope, FRESH,
                  in_name_of(c, "gather_nd", td_reshape(c, td_take(c, s.matrix, s.rows, 0), s.shape)));
}

td_tensor *td_scatter_nd(td_context *c, td_tensor *x, td_tensor *indices, td_tensor *source,
                         td_scatter_mode mode) {
    if (!check_scatter(c, "scatter_nd", x, indices, source, mode)) return NULL;
    td_scope scope = td_scope_begin(c);
    slices s = find_slices(c, "scatter_nd", x, indices, 0);
    td_shape flat = TD_SHAPE(td_count(s.rows), td_size(s.matrix, 1));
    source = td_reshape(c, td_expand(c, source, s.shape), flat);
    td_tensor *y = mode <= TD_SCATTER_SUM
                       ? (mode ? td_index_add : td_put)(c, s.matrix, 0, s.rows, source)
                       : scatter_in_mode(c, "scatter_nd", s.matrix, 0,
                                         td_expand(c, td_unsqueeze(c, s.rows, 1), flat), source, mode);
    return end_op(c, scope, FRESH, in_name_of(c, "scatter_nd", td_reshape(c, y, td_shape_of(x))));
}
