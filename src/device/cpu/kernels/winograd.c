// Winograd's F(2 x 2, 3 x 3), as in Lavin and Gray. A patch of 4 x 4 elements and a filter each become 16
// points; the points are multiplied, as 16 matrix products over the channels; and the sums give 2 x 2
// results.
//
// Larger patches would save more, but this size only adds and halves, and keeps each result to its own
// window. Filters are transformed as they are used, which costs less than reading 16 points from memory in
// place of 9.
#include "device/cpu/kernels/winograd.h"

#include <math.h>

#include "device/cpu/element/masks.h"
#include "device/cpu/kernels/interpreter.h"
#include "device/cpu/kernels/windows.h"
#include "device/cpu/tilings/encoded.h"

enum {
    TAPS = 9,
    POINTS = 16,
    PATCHES = 72,      // the most of one task, in whole tiles
    DEPTH = 64,        // channels at a time
    PANEL = 2 * LANES, // outputs of one task
    SPARE = 16,        // floats after each point's matrix, which keep the points in different cache sets
    FILTER_PITCH = DEPTH * PANEL + SPARE,
    SUMS_PITCH = PATCHES * PANEL + SPARE,
};

typedef struct workspace {
    char interpreter[INTERPRETER_SCRATCH];
    float filters[POINTS * FILTER_PITCH]; // a right panel for each point
    float sums[POINTS * SUMS_PITCH];
    float results[4 * PATCHES * PANEL];
    float image[]; // left panels, for each DEPTH channels and each point
} workspace;

// The patches of a task.
typedef struct job {
    const launch *launch;
    workspace *space;
    int64_t height, width, channels; // of the result, and of the image
    int64_t down, across;            // patches in an example
    share patches;
    int64_t pitch; // floats from one point's left panels to the next's
} job;

typedef struct corner {
    int64_t example, row, column;
} corner;

static corner corner_of(const job *j, int64_t patch) {
    return (corner){patch / j->across / j->down, patch / j->across % j->down * 2, patch % j->across * 2};
}

static int64_t result_number(const job *j, corner at) {
    return (at.example * j->height + at.row) * j->width + at.column;
}

// The three transforms along one axis, of vectors `step` apart.
INLINE void image_points(vec *d, int step) {
    vec first = d[0] - d[2 * step], second = d[step] + d[2 * step], third = d[2 * step] - d[step];
    d[3 * step] = d[step] - d[3 * step];
    d[0] = first, d[step] = second, d[2 * step] = third;
}

// The middle two are twice what they stand for, and `result` halves their sums.
INLINE void filter_points(vec *g, int step) {
    vec ends = g[0] + g[2 * step];
    g[3 * step] = g[2 * step];
    g[2 * step] = ends - g[step];
    g[step] = ends + g[step];
}

INLINE vec result(vec outer, vec second, vec third, bool is_last) {
    return vec_fma(is_last ? second - third : second + third, vec_splat(0.5f), is_last ? -outer : outer);
}

// Where a size is odd, the last patches reach past the image. What they read instead enters no result.
static void transform_image(const job *j) {
    const operand *image = &j->launch->inputs[0];
    const int64_t *strides = image->layout->strides, tile = ISA(f32_tiling).width[LEFT], pitch = j->pitch;
    for (int64_t i = 0; i < j->patches.end - j->patches.first; i++) {
        corner at = corner_of(j, j->patches.first + i);
        const float *rows[4];
        int64_t columns[4];
        UNROLLED for (int k = 0; k < 4; k++) {
            rows[k] = (const float *)operand_data(image) + at.example * strides[0] +
                      smaller(at.row + k, j->height + 1) * strides[1];
            columns[k] = smaller(at.column + k, j->width + 1) * strides[2];
        }
        float *first = j->space->image + i / tile * tile * DEPTH + i % tile * LANES;
        for (int64_t channel = 0; channel < j->channels; channel += LANES) {
            vec d[POINTS];
            UNROLLED for (int k = 0; k < POINTS; k++) d[k] = vec_load(rows[k / 4] + columns[k % 4] + channel);
            UNROLLED for (int k = 0; k < 4; k++) image_points(d + k, 4);
            UNROLLED for (int k = 0; k < 4; k++) image_points(d + 4 * k, 1);
            float *to = first + channel / DEPTH * POINTS * pitch + channel % DEPTH * tile;
            UNROLLED for (int k = 0; k < POINTS; k++, to += pitch) vec_store(to, d[k]);
        }
    }
}

// The filters from this output and channel: a row for each tap, of [channels, PANEL].
static matrix filter_taps(const job *j, int64_t output, int64_t channel) {
    const operand *b = &j->launch->inputs[1];
    const char *panel = encoded_panels(b->buffer, b->encoding, TAPS * j->channels, output, 0).data;
    return float_rows((const float *)panel + channel * PANEL, j->channels * PANEL);
}

static void transform_filters(float *to, matrix taps, int64_t depth) {
    for (int64_t at = 0; at < depth * PANEL; at += LANES) {
        vec g[POINTS];
        UNROLLED for (int k = 0; k < TAPS; k++) g[k / 3 * 4 + k % 3] =
            vec_load((const float *)taps.data + k * taps.row_stride + at);
        UNROLLED for (int k = 0; k < 3; k++) filter_points(g + k, 4);
        UNROLLED for (int k = 0; k < 4; k++) filter_points(g + 4 * k, 1);
        UNROLLED for (int k = 0; k < POINTS; k++) vec_store(to + k * FILTER_PITCH + at, g[k]);
    }
}

// While these channels are multiplied, the next filters are fetched, and at the last, the results' places.
static void look_ahead(const job *j, share outputs, share channels, lookahead *ahead) {
    const launch *l = j->launch;
    bool is_last = channels.end == j->channels;
    int64_t output = is_last ? outputs.end % l->outputs[0].layout->sizes[1] : outputs.first;
    share next = {channels.end % j->channels, smaller(channels.end % j->channels + DEPTH, j->channels)};
    lookahead_clear(ahead);
    int64_t lines =
        lookahead_add(ahead, filter_taps(j, output, next.first), TAPS, (next.end - next.first) * PANEL);
    share rows = {result_number(j, corner_of(j, j->patches.first)),
                  result_number(j, corner_of(j, j->patches.end))};
    if (is_last && rows.first < rows.end) lines += foresee_results(l, 0, rows, outputs, ahead);
    int64_t tiles = divide_up(j->patches.end - j->patches.first, ISA(f32_tiling).width[LEFT]);
    ahead->rate = (int)divide_up(lines, POINTS * tiles * (channels.end - channels.first) / LANES);
}

static void multiply_points(const job *j, share outputs) {
    const tiling *t = &ISA(f32_tiling);
    workspace *s = j->space;
    float *left = s->image;
    for (int64_t at = 0; at < j->channels; at += DEPTH) {
        share channels = {at, smaller(at + DEPTH, j->channels)};
        transform_filters(s->filters, filter_taps(j, outputs.first, at), channels.end - at);
        lookahead ahead;
        look_ahead(j, outputs, channels, &ahead);
        for (int64_t point = 0; point < POINTS; point++, left += j->pitch)
            t->multiply(&(block_product){s->sums + point * SUMS_PITCH, PANEL,
                                         panels_for(t, LEFT, left, DEPTH),
                                         panels_for(t, RIGHT, s->filters + point * FILTER_PITCH, DEPTH),
                                         j->patches.end - j->patches.first, outputs.end - outputs.first,
                                         channels.end - at, at > 0, &ahead});
    }
}

// The upper or the lower results of `count` patches side by side, as rows [2 * count, PANEL].
INLINE void transform_sums(float *to, const float *sums, int64_t count, bool lower) {
    for (int64_t patch = 0; patch < count; patch++, to += PANEL)
        UNROLLED for (int half = 0; half < 2; half++, sums += LANES, to += LANES) {
            vec m[4];
            UNROLLED for (int k = 0; k < 4; k++) m[k] =
                result(vec_load(sums + (12 * lower + k) * SUMS_PITCH), vec_load(sums + (4 + k) * SUMS_PITCH),
                       vec_load(sums + (8 + k) * SUMS_PITCH), lower);
            vec_store(to, result(m[0], m[1], m[2], false));
            vec_store(to + PANEL, result(m[3], m[1], m[2], true));
        }
}

// A vector of results as the plain sum over their window, from lane `lane` of the panel at `output`.
static vec summed_directly(const job *j, int64_t number, int64_t output, int64_t lane) {
    const operand *image = &j->launch->inputs[0];
    const int64_t *strides = image->layout->strides;
    int64_t start;
    find_window_starts(j->launch, (share){number, number + 1}, &start);
    const float *weights = (const float *)filter_taps(j, output, 0).data + lane;
    vec sum = {0};
    for (int tap = 0; tap < TAPS; tap++) {
        const float *x =
            (const float *)operand_data(image) + start + tap / 3 * strides[3] + tap % 3 * strides[4];
        for (int64_t channel = 0; channel < j->channels; channel++, weights += PANEL)
            sum = vec_fma(vec_splat(x[channel]), vec_load(weights), sum);
    }
    return sum;
}

// The transforms take an infinity from itself, and may overflow where the sum does not. So a result that is
// not finite is formed again.
static void finish_results(const job *j, share rows, share outputs) {
    float *results = j->space->results;
    for (int64_t row = rows.first; row < rows.end; row++)
        for (int64_t lane = 0; lane < outputs.end - outputs.first; lane += LANES) {
            float *y = results + (row - rows.first) * PANEL + lane;
            ivec finite = vec_abs(vec_load(y)) < INFINITY;
            if (__builtin_expect(any_set(~finite), 0))
                vec_store(y, vec_select(finite, vec_load(y), summed_directly(j, row, outputs.first, lane)));
        }
    finish_windows(j->launch, 0, float_rows(results, PANEL), rows, outputs, j->space->interpreter);
}

// Results gather while they follow each other, and then pass through the epilogue together.
static void finish_patches(const job *j, share outputs) {
    workspace *s = j->space;
    share gathered = {0};
    for (int64_t patch = j->patches.first, count; patch < j->patches.end; patch += count) {
        corner at = corner_of(j, patch);
        count = smaller(j->patches.end - patch, j->across - at.column / 2);
        const float *sums = s->sums + (patch - j->patches.first) * PANEL;
        for (int lower = 0; lower < 2 && at.row < j->height; lower++, at.row++) {
            int64_t first = result_number(j, at);
            if (first != gathered.end) {
                finish_results(j, gathered, outputs);
                gathered.first = first;
            }
            float *to = s->results + (first - gathered.first) * PANEL;
            lower ? transform_sums(to, sums, count, true) : transform_sums(to, sums, count, false);
            gathered.end = first + smaller(2 * count, j->width - at.column);
        }
    }
    finish_results(j, gathered, outputs);
}

// With fewer channels or a smaller image, the transforms cost what the products save.
int64_t winograd_scratch(const launch *l) {
    const layout *a = l->inputs[0].layout, *y = l->outputs[0].layout;
    bool suits = a->rank == 6 && y->rank == 4 && a->sizes[3] == 3 && a->sizes[4] == 3 &&
                 a->strides[1] == a->strides[3] && a->strides[2] == a->strides[4] && a->strides[5] == 1 &&
                 l->inputs[1].encoding && a->sizes[5] % 16 == 0 && a->sizes[5] >= 32 && y->sizes[1] >= 16 &&
                 smaller(y->sizes[2], y->sizes[3]) >= 4;
    int64_t floats = divide_up(a->sizes[a->rank - 1], DEPTH) * POINTS * (PATCHES * DEPTH + SPARE);
    return suits ? (int64_t)sizeof(workspace) + floats * (int64_t)sizeof(float) : 0;
}

bool run_winograd(worker *w, const launch *l) {
    if (!winograd_scratch(l)) return false;
    const int64_t *sizes = l->outputs[0].layout->sizes, tile = ISA(f32_tiling).width[LEFT];
    job j = {l,
             (workspace *)w->own,
             sizes[2],
             sizes[3],
             l->inputs[0].layout->sizes[5],
             divide_up(sizes[2], 2),
             divide_up(sizes[3], 2)};
    int64_t patches = sizes[0] * j.down * j.across, blocks = divide_up(patches, PATCHES);
    int64_t each = divide_up(sizes[1], PANEL);
    for (int64_t task, transformed = -1; (task = team_next(w->team, blocks * each)) >= 0;) {
        if (task / each != transformed) {
            j.patches = even_share(patches, tile, transformed = task / each, blocks);
            j.pitch = round_up(j.patches.end - j.patches.first, tile) * DEPTH + SPARE;
            transform_image(&j);
        }
        share outputs = {task % each * PANEL, smaller((task % each + 1) * PANEL, sizes[1])};
        multiply_points(&j, outputs);
        finish_patches(&j, outputs);
    }
    return true;
}
