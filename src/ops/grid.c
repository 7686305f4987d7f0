// Sampling an image at the points of a grid, and making such grids.
#include "ops/blend.h"
#include "ops/operands.h"
#include "ops/sliding.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/product.h"
#include "treadle/resample.h"
#include "treadle/view.h"

enum { MOST_TAPS = 4 };

static td_tensor *scaled(td_context *c, td_tensor *x, double factor, double addend) {
    return td_add(c, td_multiply(c, x, td_scalar(c, factor)), td_scalar(c, addend));
}

// The weight of tap number `tap` for a point that lies `t` past the element before it.
static td_tensor *tap_weight(td_context *c, td_tensor *t, int tap, int taps) {
    static const double A = -0.75;
    int element = tap + 1 - taps / 2;
    td_tensor *d = element <= 0 ? scaled(c, t, 1, -element) : scaled(c, t, -1, element);
    if (taps == 2) return scaled(c, d, -1, 1);
    if (element == 0 || element == 1)
        return scaled(c, td_multiply(c, scaled(c, d, A + 2, -A - 3), td_square(c, d)), 1, 1);
    return scaled(c, td_multiply(c, scaled(c, td_multiply(c, scaled(c, d, 1, -5), d), 1, 8), d), A, -4 * A);
}

// The index that stands for a whole position, which may lie outside. For zeros the image has a border of
// them.
static td_tensor *index_for(td_context *c, td_tensor *position, int64_t size, td_grid_sample_options o) {
    if (o.padding == TD_PAD_CONSTANT) position = scaled(c, position, 1, 1), size += 2;
    if (o.padding == TD_PAD_REFLECT && size > 1) {
        double period = 2 * (double)(size - o.align_corners);
        position = td_remainder(c, position, td_scalar(c, period));
        position = td_minimum(c, position, scaled(c, position, -1, period - !o.align_corners));
    }
    return td_cast(c, td_clip(c, position, td_scalar(c, 0), td_scalar(c, (double)size - 1)), TD_I64);
}

// The elements around each point, as numbers of rows of the image [batch * elements, channels], and their
// weights. Both are [taps, points].
typedef struct neighbours {
    td_tensor *rows, *weights;
} neighbours;

// Each of `earlier` [taps, points] with each of so many `next` [points].
static td_tensor *crossed(td_context *c, td_tensor *(*join)(td_context *, td_tensor *, td_tensor *),
                          td_tensor *earlier, td_tensor *const *next, int count) {
    td_tensor *all = join(c, td_unsqueeze(c, earlier, 1), td_stack(c, next, (size_t)count, 0));
    return td_reshape(c, all, TD_SHAPE(td_size(earlier, 0) * count, td_size(earlier, 1)));
}

// Takes in an axis of this size, whose elements are `pitch` rows apart, given each point's coordinate along
// it.
static void add_axis(td_context *c, neighbours *n, td_tensor *coordinates, int64_t size, int64_t pitch,
                     td_grid_sample_options o) {
    td_tensor *position =
        scaled(c, coordinates, (double)(size - o.align_corners) / 2, (double)(size - 1) / 2);
    td_tensor *whole = (o.mode ? td_floor : td_round)(c, td_detach(c, position));
    td_tensor *past = td_cast(c, td_subtract(c, position, whole), td_dtype_of(n->weights));
    td_tensor *rows[MOST_TAPS], *weights[MOST_TAPS];
    int taps = 1 << o.mode;
    for (int tap = 0; tap < taps; tap++) {
        int away = tap - (taps - 1) / 2;
        rows[tap] = td_multiply(c, index_for(c, scaled(c, whole, 1, away), size, o), td_integer(c, pitch));
        if (o.mode) weights[tap] = tap_weight(c, past, tap, taps);
    }
    n->rows = crossed(c, td_add, n->rows, rows, taps);
    if (o.mode) n->weights = crossed(c, td_multiply, n->weights, weights, taps);
}

static bool check_grid(td_context *c, const td_tensor *x, const td_tensor *grid, td_grid_sample_options o) {
    if (!check_image(c, "grid_sample", x) || !check_tensor(c, "grid_sample", "grid", grid)) return false;
    if ((unsigned)o.mode > TD_RESAMPLE_CUBIC || (unsigned)o.padding > TD_PAD_REFLECT)
        return refuse(c, "grid_sample: it lacks mode %d or padding %d", (int)o.mode, (int)o.padding);
    bool fits =
        td_rank(grid) >= 2 && td_size(grid, 0) == td_size(x, 0) && td_size(grid, -1) == td_rank(x) - 2;
    for (int axis = 2; axis < td_rank(x); axis++)
        fits &= td_size(x, axis) > 0;
    return fits || refuse(c, "grid_sample: grid %s does not hold points of each image of x %s",
                          SHAPE_TEXT(grid), SHAPE_TEXT(x));
}

td_tensor *td_grid_sample(td_context *c, td_tensor *x, td_tensor *grid, td_grid_sample_options options) {
    if (!check_grid(c, x, grid, options)) return NULL;
    td_scope scope = td_scope_begin(c);
    int axes = td_rank(x) - 2;
    td_pad_options border = {0};
    for (int axis = 1; axis <= axes; axis++)
        border.before[axis] = border.after[axis] = options.padding == TD_PAD_CONSTANT;
    td_tensor *image = td_pad(c, channels_last(c, options.mode ? as_wide_float(c, x) : x), border);
    if (!image) return end_op(c, scope, FRESH, NULL);
    int64_t batch = td_size(x, 0), points = td_count(grid) / axes, elements = 1;
    for (int axis = 1; axis <= axes; axis++)
        elements *= td_size(image, axis);
    td_shape shape = td_shape_of(grid);
    shape.sizes[shape.rank - 1] = 1;
    td_tensor *starts = td_arange(c, TD_I64, 0, (double)(batch * elements), (double)elements);
    neighbours n = {
        td_reshape(c, td_expand(c, per_channel(c, starts, shape.rank + 1), shape), TD_SHAPE(1, points)),
        td_ones(c, options.mode ? td_dtype_of(image) : TD_F32, TD_SHAPE(1, points))};
    grid = td_reshape(c, as_wide_float(c, grid), TD_SHAPE(points, axes));
    for (int64_t axis = axes - 1, pitch = 1; axis >= 0; pitch *= td_size(image, 1 + (int)axis--))
        add_axis(c, &n, td_slice(c, grid, TD_ALL, TD_AT(axes - 1 - axis)), td_size(x, 2 + (int)axis), pitch,
                 options);

    shape.sizes[shape.rank - 1] = td_size(x, 1);
    image = td_reshape(c, image, TD_SHAPE(batch * elements, td_size(x, 1)));
    td_tensor *y = options.mode ? blend(c, image, 0, n.rows, n.weights)
                                : td_take(c, image, td_slice(c, n.rows, TD_AT(0)), 0);
    y = channels_first(c, td_reshape(c, y, shape));
    return end_op(c, scope, FRESH, options.mode ? td_cast(c, y, averaged_dtype(td_dtype_of(x))) : y);
}

td_tensor *td_affine_grid(td_context *c, td_tensor *theta, td_shape sizes, bool align_corners) {
    if (!check_rank(c, "affine_grid", "theta", theta, 3, "[batch, coordinates, coordinates + 1]") ||
        !check_shape(c, "affine_grid", TD_F64, sizes.rank, sizes.sizes))
        return NULL;
    int axes = sizes.rank;
    if (axes < 1 || axes > TD_MAX_SPATIAL || td_size(theta, 1) != axes || td_size(theta, 2) != axes + 1)
        return refuse(c, "affine_grid: theta %s does not move a grid %s", SHAPE_TEXT(theta),
                      shape_text(axes, sizes.sizes).text);
    td_scope scope = td_scope_begin(c);
    td_tensor *wide = as_wide_float(c, theta), *coordinates[TD_MAX_SPATIAL + 1];
    td_dtype dtype = td_dtype_of(wide);
    for (int axis = 0; axis < axes; axis++) {
        int64_t size = sizes.sizes[axis];
        double end = size < 2 ? 0 : align_corners ? 1 : 1 - 1 / (double)size;
        td_tensor *line = per_channel(c, td_linspace(c, dtype, -end, end, size), axes - axis + 1);
        coordinates[axes - 1 - axis] = td_expand(c, line, sizes);
    }
    coordinates[axes] = td_ones(c, dtype, sizes);
    td_tensor *points = td_stack(c, coordinates, (size_t)axes + 1, -1);
    points = td_reshape(c, points, TD_SHAPE(td_count(coordinates[0]), axes + 1));
    td_tensor *grid = td_reshape(c, td_matmul(c, points, td_transpose(c, wide, 1, 2)),
                                 shape_between(td_size(theta, 0), sizes, axes));
    return end_op(c, scope, FRESH, td_cast(c, grid, averaged_dtype(td_dtype_of(theta))));
}
