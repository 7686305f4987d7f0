// Pools, as reductions of an image's windows.
#include <math.h>

#include "base/numbers.h"
#include "ops/sliding.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

static bool settle_pool(td_context *c, const char *name, const td_tensor *x, td_sliding s, bool ceil_mode,
                        geometry *g) {
    if (!check_image(c, name, x)) return false;
    for (int axis = 0; axis < TD_MAX_SPATIAL; axis++)
        if (!s.stride[axis]) s.stride[axis] = s.size[axis];
    *g = (geometry){s, spatial_sizes(x)};
    if (!settle_geometry(c, name, g, ceil_mode)) return false;
    for (int axis = 0; axis < g->image.rank; axis++) {
        int64_t size = g->image.sizes[axis], before = s.before[axis], span = window_span(g, axis);
        if (before >= span || windows_span(g, axis) - span >= before + size ||
            (before > 0 && g->sliding.dilation[axis] > size))
            return refuse(c, "%s: along axis %d of %s, a window could hold nothing but padding", name,
                          2 + axis, SHAPE_TEXT(x));
    }
    return true;
}

static td_reduce_options over_taps(const geometry *g) {
    int axes = g->image.rank;
    return (td_reduce_options){{axes, {1 + axes, 2 + axes, 3 + axes}}};
}

// A large window is better left to a reduction.
static bool pools_in_place(const td_context *c, const td_tensor *x, const geometry *g) {
    return multiplies_in_place(c, x) && g->taps <= 256 && g->positions > 1;
}

static td_tensor *largest_of(td_context *c, td_tensor *x, const geometry *g) {
    if (!pools_in_place(c, x, g))
        return channels_first(c, td_max(c, windows_of(c, x, g, -INFINITY), over_taps(g)));
    td_tensor *unread = td_expand(c, td_ones(c, TD_F32, TD_SHAPE(1)), TD_SHAPE(td_size(x, 1), g->taps, 1));
    td_tensor *windows = channel_windows_of(c, x, g, -INFINITY);
    return multiply_in_place(c, "max_pool",
                             (window_product){windows, unread, g->image.rank, .takes_largest = true});
}

static td_tensor *sums_of(td_context *c, td_tensor *x, const geometry *g) {
    if (!pools_in_place(c, x, g)) return channels_first(c, td_sum(c, windows_of(c, x, g, 0), over_taps(g)));
    td_conv_options options = {g->sliding, td_size(x, 1)};
    td_shape filters = {td_rank(x), {td_size(x, 1), 1}};
    for (int axis = 0; axis < g->image.rank; axis++) {
        filters.sizes[2 + axis] = g->sliding.size[axis];
        options.sliding.after[axis] = larger(padding_reached(g, axis), 0);
    }
    return td_conv(c, x, td_ones(c, TD_F32, filters), options);
}

// The place in its channel of each window's element number `tap` [batch, windows..., channels]. A tap in the
// padding ties with all of its window, and stands for the first that is not.
static td_tensor *places_of(td_context *c, td_tensor *tap, const geometry *g) {
    const td_sliding *s = &g->sliding;
    td_tensor *place = td_integer(c, 0);
    int64_t pitch = 1;
    for (int axis = g->image.rank - 1; axis >= 0; pitch *= g->image.sizes[axis--]) {
        int64_t end = g->windows.sizes[axis] * s->stride[axis] - s->before[axis];
        td_tensor *start =
            td_arange(c, TD_I64, (double)-s->before[axis], (double)end, (double)s->stride[axis]);
        start = per_channel(c, start, g->image.rank + 2 - axis);
        td_tensor *size = td_integer(c, s->size[axis]), *dilation = td_integer(c, s->dilation[axis]);
        td_tensor *at = td_add(c, start, td_multiply(c, axis ? td_fmod(c, tap, size) : tap, dilation));
        at = td_maximum(c, at, td_remainder(c, start, dilation));
        place = td_add(c, place, td_multiply(c, at, td_integer(c, pitch)));
        if (axis) tap = td_truncate_divide(c, tap, size);
    }
    return place;
}

// The same, from a table of every window's, if that is smaller.
static td_tensor *looked_up_places(td_context *c, td_tensor *tap, const geometry *g) {
    if (!tap || td_size(tap, 0) * td_size(tap, -1) <= g->taps) return places_of(c, tap, g);
    td_tensor *table =
        td_reshape(c, places_of(c, td_arange(c, TD_I64, 0, (double)g->taps, 1), g), TD_SHAPE(-1));
    td_tensor *rows = td_arange(c, TD_I64, 0, (double)td_count(table), (double)g->taps);
    return td_take(c, table, td_add(c, tap, td_reshape(c, rows, shape_between(1, g->windows, 1))), 0);
}

td_tensor *td_max_pool(td_context *c, td_tensor *x, td_max_pool_options options) {
    geometry g;
    if (options.indices) *options.indices = NULL;
    if (!settle_pool(c, "max_pool", x, options.sliding, options.ceil_mode, &g)) return NULL;
    if (td_dtype_of(x) == TD_BOOL) return refuse(c, "max_pool: x is bool, not numbers");
    td_scope scope = td_scope_begin(c);
    if (!options.indices && !tape_wants(c, &x, 1)) return end_op(c, scope, FRESH, largest_of(c, x, &g));

    td_tensor *taps = td_argmax(c, windows_of(c, x, &g, -INFINITY), over_taps(&g));
    td_tensor *places = channels_first(c, looked_up_places(c, taps, &g));
    int64_t batch = td_size(x, 0), channels = td_size(x, 1), area = 1;
    for (int axis = 0; axis < g.image.rank; axis++)
        area *= g.image.sizes[axis];
    td_tensor *y = td_gather(c, td_reshape(c, x, TD_SHAPE(batch, channels, area)),
                             td_reshape(c, places, TD_SHAPE(batch, channels, g.positions)), 2);
    y = td_reshape(c, y, td_shape_of(places));
    if (!options.indices || !context_ok(c)) return end_op(c, scope, FRESH, y);
    td_retain(c, places);
    y = end_op(c, scope, FRESH, y);
    *options.indices = tensor_adopt(c, places);
    return context_ok(c) ? y : NULL;
}

typedef struct counting {
    const geometry *geometry;
    bool padding;
} counting;

// How many of a window's elements lie in the image, or in that and its padding.
static double count_taps(const int64_t *window, void *user) {
    const counting *k = user;
    const td_sliding *s = &k->geometry->sliding;
    double count = 1;
    for (int axis = 0; axis < k->geometry->image.rank; axis++) {
        int64_t start = window[axis] * s->stride[axis] - s->before[axis];
        int64_t end = k->geometry->image.sizes[axis] + (k->padding ? s->after[axis] : 0);
        int64_t skipped = k->padding ? 0 : divide_up(larger(-start, 0), s->dilation[axis]);
        count *= (double)(smaller(divide_up(end - start, s->dilation[axis]), s->size[axis]) - skipped);
    }
    return count;
}

td_tensor *td_avg_pool(td_context *c, td_tensor *x, td_avg_pool_options options) {
    geometry g;
    if (!settle_pool(c, "avg_pool", x, options.sliding, options.ceil_mode, &g)) return NULL;
    if (!isfinite(options.divisor)) return refuse(c, "avg_pool: the divisor is %g", options.divisor);
    td_dtype dtype = averaged_dtype(td_dtype_of(x)), wide = product_sums(dtype);
    td_scope scope = td_scope_begin(c);
    td_tensor *sums = sums_of(c, td_cast(c, x, wide), &g);
    bool varies = options.divisor == 0 && (options.exclude_padding || options.ceil_mode);
    td_tensor *divisor =
        varies ? td_from_function(c, wide, g.windows, count_taps, &(counting){&g, !options.exclude_padding})
               : td_scalar(c, options.divisor != 0 ? options.divisor : (double)g.taps);
    return end_op(c, scope, FRESH, td_cast(c, td_divide(c, sums, divisor), dtype));
}
