// Resizing, an axis at a time: each result is a weighted sum of a few slices, by a table made on the host.
#include "treadle/resample.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "ops/blend.h"
#include "treadle/element.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

// A position this close to a whole number has missed it only by rounding.
static const double SLACK = 1e-9;

enum { LONG_MEAN = 32 }; // elements, from which a reduction is quicker than a table

typedef struct filter {
    td_resample_options options;
    int64_t size, count, taps; // of the axis, of the result, and the elements in each of its sums
    double first, step;
} filter;

static double radius(const td_resample_options *o) {
    return o->spread * (o->mode == TD_RESAMPLE_CUBIC ? 2 : 1);
}

static double tap_count(const filter *f) {
    if (f->options.mode == TD_RESAMPLE_AREA) return ceil(f->step) + 1;
    return f->options.mode == TD_RESAMPLE_NEAREST ? 1 : 2 * ceil(radius(&f->options));
}

static double weight_at(const filter *f, double position, double element) {
    const td_resample_options *o = &f->options;
    double d = fabs(element - position) / o->spread, a = o->cubic;
    switch (o->mode) {
    case TD_RESAMPLE_NEAREST: return 1;
    case TD_RESAMPLE_AREA: return element < position + f->step - SLACK;
    case TD_RESAMPLE_LINEAR: return fmax(1 - d, 0);
    default:
        return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
    }
}

// Column i of the two tables [taps, count]. A tap of no weight repeats one that has some, and so cannot bring
// in a NaN from outside the filter.
static void fill_column(const filter *f, int64_t i, int64_t *indices, double *weights) {
    double position = f->first + (double)i * f->step, base = floor(position + SLACK), total = 0;
    bool centred = f->options.mode == TD_RESAMPLE_LINEAR || f->options.mode == TD_RESAMPLE_CUBIC;
    double start = centred ? base + 1 - (double)f->taps / 2 : base, last = (double)(f->size - 1);
    for (int64_t tap = 0; tap < f->taps; tap++) {
        double element = start + (double)tap;
        bool excluded = f->options.exclude_outside && (element < 0 || element > last);
        total += weights[tap * f->count + i] = excluded ? 0 : weight_at(f, position, element);
        indices[tap * f->count + i] =
            (int64_t)fmin(fmax(weights[tap * f->count + i] != 0 ? element : base, 0), last);
    }
    for (int64_t tap = 0; tap < f->taps; tap++)
        weights[tap * f->count + i] = total != 0 ? weights[tap * f->count + i] / total : tap == 0;
}

static td_tensor *apply_filter(td_context *c, td_tensor *x, int axis, const filter *f) {
    td_shape shape = TD_SHAPE(f->taps, f->count);
    int64_t *indices = allocate_zeroed(&c->failure, (size_t)(f->taps * f->count) + 1, sizeof *indices);
    double *weights = allocate_zeroed(&c->failure, (size_t)(f->taps * f->count) + 1, sizeof *weights);
    for (int64_t i = 0; indices && weights && i < f->count; i++)
        fill_column(f, i, indices, weights);
    td_tensor *slices = td_from_array(c, TD_I64, shape, indices),
              *factors = td_from_array(c, TD_F64, shape, weights);
    td_free(indices);
    td_free(weights);
    return f->options.mode == TD_RESAMPLE_NEAREST
               ? td_take(c, x, td_slice(c, slices, TD_AT(0)), axis)
               : blend(c, x, axis, slices, td_cast(c, factors, td_dtype_of(x)));
}

static bool check_mode(td_context *c, const char *name, td_resample_mode mode) {
    return (unsigned)mode <= TD_RESAMPLE_AREA || refuse(c, "%s: %d is not a mode", name, (int)mode);
}

// `x` is in the dtype that the sums are to have.
static td_tensor *resample(td_context *c, const char *name, td_tensor *x, int axis, filter f) {
    if (!context_ok(c)) return NULL;
    f.size = td_size(x, axis);
    if (f.options.spread == 0) f.options.spread = 1;
    if (f.options.cubic == 0) f.options.cubic = -0.75;
    if (f.count < 0 || (f.size == 0 && f.count > 0))
        return refuse(c, "%s: axis %d of %s cannot become %" PRId64 " long", name, axis, SHAPE_TEXT(x),
                      f.count);
    bool sound = isfinite(f.first) && isfinite(f.step) && isfinite(f.options.cubic) &&
                 f.options.spread >= 1 && (f.step > 0 || f.options.mode != TD_RESAMPLE_AREA) &&
                 tap_count(&f) <= INT32_MAX;
    if (!sound)
        return refuse(c, "%s: there is no filter from %g by %g with spread %g and slope %g", name, f.first,
                      f.step, f.options.spread, f.options.cubic);
    f.taps = (int64_t)tap_count(&f);
    return check_shape(c, name, TD_F64, 2, (int64_t[]){f.taps, f.count}) ? apply_filter(c, x, axis, &f)
                                                                         : NULL;
}

static td_dtype result_dtype(const td_tensor *x, td_resample_mode mode) {
    return mode == TD_RESAMPLE_NEAREST ? td_dtype_of(x) : averaged_dtype(td_dtype_of(x));
}

td_tensor *td_resample(td_context *c, td_tensor *x, int axis, int64_t count, double first, double step,
                       td_resample_options options) {
    if (!check_tensor(c, "resample", "x", x) || !check_axis(c, "resample", &axis, td_rank(x)) ||
        !check_mode(c, "resample", options.mode))
        return NULL;
    td_scope scope = td_scope_begin(c);
    td_tensor *y = resample(c, "resample", options.mode ? as_wide_float(c, x) : x, axis,
                            (filter){options, .count = count, .first = first, .step = step});
    return end_op(c, scope, FRESH, td_cast(c, y, result_dtype(x, options.mode)));
}

static td_tensor *resize_axis(td_context *c, const char *name, td_tensor *x, int axis, int64_t count,
                              td_interpolate_options o) {
    int64_t size = td_size(x, axis);
    if (size == count) return x;
    if (o.mode == TD_RESAMPLE_AREA && count > 0 && size % count == 0 && size >= LONG_MEAN * count &&
        td_rank(x) < TD_MAX_RANK)
        return td_mean(c, td_sliding_windows(c, x, axis, size / count, size / count),
                       (td_reduce_options){TD_AXES(-1)});
    filter f = {{o.mode}, .count = count, .step = count > 0 ? (double)size / (double)count : 1};
    if (o.mode == TD_RESAMPLE_LINEAR || o.mode == TD_RESAMPLE_CUBIC) {
        if (o.align_corners) f.step = count > 1 ? (double)(size - 1) / (double)(count - 1) : 0;
        if (!o.align_corners) f.first = f.step / 2 - 0.5;
        if (o.antialias) f.options = (td_resample_options){o.mode, fmax(f.step, 1), -0.5, true};
    }
    return resample(c, name, x, axis, f);
}

// Slices along the last axis are single elements, so that axis is resized while the others are shortest.
static td_tensor *interpolate(td_context *c, const char *name, td_tensor *x, td_shape sizes,
                              td_interpolate_options options) {
    if (!check_tensor(c, name, "x", x) || !check_shape(c, name, TD_F64, sizes.rank, sizes.sizes) ||
        !check_mode(c, name, options.mode))
        return NULL;
    int first = td_rank(x) - sizes.rank;
    if (first < 0) return refuse(c, "%s: %d sizes for x %s", name, sizes.rank, SHAPE_TEXT(x));
    td_scope scope = td_scope_begin(c);
    td_tensor *y = options.mode ? as_wide_float(c, x) : x;
    td_reduce_options whole = {{0}, true};
    for (int i = 0; options.mode == TD_RESAMPLE_AREA && i < sizes.rank; i++)
        if (sizes.sizes[i] == 1 && td_size(x, first + i) > 1) whole.axes.list[whole.axes.count++] = first + i;
    if (whole.axes.count) y = td_mean(c, y, whole);
    for (int i = 0; i < sizes.rank; i++)
        if (sizes.sizes[i] < td_size(y, first + i))
            y = resize_axis(c, name, y, first + i, sizes.sizes[i], options);
    for (int i = sizes.rank - 1; i >= 0; i--)
        y = resize_axis(c, name, y, first + i, sizes.sizes[i], options);
    return end_op(c, scope, FRESH, y == x ? td_copy(c, x) : td_cast(c, y, result_dtype(x, options.mode)));
}

td_tensor *td_interpolate(td_context *c, td_tensor *x, td_shape sizes, td_interpolate_options options) {
    return interpolate(c, "interpolate", x, sizes, options);
}

td_tensor *td_adaptive_avg_pool(td_context *c, td_tensor *x, td_shape sizes) {
    return interpolate(c, "adaptive_avg_pool", x, sizes, (td_interpolate_options){TD_RESAMPLE_AREA});
}
