// A vector holds adjacent channels of one position, or, if the channels lie apart, positions along the last
// axis of one channel. Either way a result takes its taps in order, so the two give the same bits.
#include "device/cpu/kernels/depthwise.h"

#include <math.h>

#include "device/cpu/kernels/interpreter.h"
#include "device/cpu/kernels/windows.h"
#include "device/cpu/vector/pairs.h"

enum {
    AT_ONCE = 10,       // vectors of results in registers
    TAPS_AT_ONCE = 256, // whose sum is then added to that of the earlier ones
    BLOCK = 4096,       // about the results of one task
};

// One task. A spot is a vector of results: where its first window begins, and its place among the sums.
typedef struct block {
    int64_t from[BLOCK + AT_ONCE], to[BLOCK + AT_ONCE], spots;
    int64_t lines[BLOCK]; // where each begins
    window_run runs[TAPS_AT_ONCE + 1];
    float sums[2 * BLOCK];
    float earlier[2 * BLOCK]; // a copy of the earlier taps' sums, since spots may overlap
} block;

// Some taps of AT_ONCE spots.
typedef struct pass {
    const int64_t *from, *to;
    const window_run *runs;
    int64_t offset;     // of the group, in the image
    const float *later; // like the last run's start, for spots that are soon to come
    float *sums;
    const float *earlier, *weights;
    int64_t weight_pitch; // from tap to tap
    bool one_weight;      // for all lanes
    bool continues, largest;
} pass;

INLINE vec load_lanes(const float *p, int64_t step, int64_t lanes) {
    if (step == 1) return vec_load_up_to(p, lanes);
    if (step == 2 && lanes == LANES) return vec_load_alternate(p);
    vec x = {0};
    for (int64_t lane = 0; lane < lanes; lane++)
        x[lane] = p[lane * step];
    return x;
}

INLINE vec larger_or_nan(vec a, vec b) {
    return vec_select(a != a, a, vec_max(a, b));
}

INLINE void combine_taps(const pass *p, int64_t step, int64_t lanes, bool largest) {
    vec results[AT_ONCE];
    int64_t from[AT_ONCE];
    UNROLLED for (int i = 0; i < AT_ONCE; i++) {
        results[i] = vec_splat(largest ? -INFINITY : 0);
        from[i] = p->from[i];
    }
    const float *weights = p->weights;
    UNROLLED for (int i = 0; i < AT_ONCE; i++) __builtin_prefetch(p->later + from[i]);
    for (const window_run *run = p->runs; run->length; run++) {
        const float *x = (const float *)run->data + p->offset;
        for (int64_t tap = 0; tap < run->length; tap++, x += run->step, weights += p->weight_pitch) {
            vec weight = p->one_weight ? vec_splat(*weights) : vec_load_up_to(weights, lanes);
            UNROLLED for (int i = 0; i < AT_ONCE; i++) {
                vec next = load_lanes(x + from[i], step, lanes);
                results[i] = largest ? larger_or_nan(results[i], next) : vec_fma(next, weight, results[i]);
            }
        }
    }
    UNROLLED for (int i = 0; i < AT_ONCE; i++) {
        vec earlier = p->continues ? vec_load_up_to(p->earlier + p->to[i], lanes) : results[i];
        if (p->continues) results[i] = largest ? larger_or_nan(earlier, results[i]) : earlier + results[i];
    }
    UNROLLED for (int i = 0; i < AT_ONCE; i++) vec_store_up_to(p->sums + p->to[i], results[i], lanes);
}

INLINE void combine(const pass *p, int64_t step, int64_t lanes) {
    p->largest ? combine_taps(p, step, lanes, true) : combine_taps(p, step, lanes, false);
}

static void run_pass(const pass *p, int64_t step, int64_t lanes) {
    if (step == 1 && lanes == LANES) // constants make the commonest quicker
        combine(p, 1, LANES);
    else if (step == 2 && lanes == LANES)
        combine(p, 2, LANES);
    else if (step == 1)
        combine(p, 1, lanes);
    else
        combine(p, step, lanes);
}

// A vector is `lanes` elements of the image, `step` apart. Without lanes, it is as many channels as are left.
static void run_block(const launch *l, block *b, share rows, share channels, int64_t step, int64_t lanes) {
    const layout *filters = l->inputs[1].layout;
    const float *weights = operand_data(&l->inputs[1]);
    int64_t taps = filters->sizes[1], outputs = filters->sizes[2];
    int64_t pitch = (const float *)windows_data(l, 1) - (const float *)windows_data(l, 0); // of the groups
    size_t filled = (size_t)(b->to[b->spots - 1] + (lanes ? lanes : channels.end - channels.first));
    for (int64_t i = b->spots; i % AT_ONCE; i++)
        b->from[i] = b->from[i - 1], b->to[i] = b->to[i - 1];
    int64_t ahead_by = 2 * (b->from[AT_ONCE - 1] - b->from[0]);
    pass p = {.runs = b->runs,
              .weight_pitch = filters->strides[1],
              .one_weight = lanes || filters->strides[0] == 0,
              .largest = ((const product_options *)l->options)->takes_largest};
    lookahead ahead = {.rate = AT_ONCE};
    foresee_results(l, 0, rows, channels, &ahead);
    for (int64_t tap = 0; tap < taps; tap += TAPS_AT_ONCE, p.continues = true) {
        if (p.continues) memcpy(b->earlier, b->sums, filled * sizeof *b->sums);
        find_window_runs(l, 0, (share){tap, smaller(tap + TAPS_AT_ONCE, taps)}, b->runs);
        const window_run *last = b->runs;
        while (last[1].length)
            last++;
        for (int64_t spot = 0; spot < b->spots; spot += AT_ONCE)
            for (int64_t channel = channels.first; channel < channels.end; channel += LANES) {
                int64_t group = outputs > 1 ? channel / outputs : channel;
                p.from = b->from + spot, p.to = b->to + spot;
                p.offset = group * pitch;
                p.later = (const float *)last->data + p.offset + ahead_by;
                p.sums = b->sums + (channel - channels.first);
                p.earlier = b->earlier + (channel - channels.first);
                p.weights = weights + group * filters->strides[0] +
                            (channel - group * outputs) * filters->strides[2] + tap * p.weight_pitch;
                lookahead_step(&ahead);
                run_pass(&p, step, lanes ? lanes : smaller(channels.end - channel, LANES));
            }
    }
}

static void across_channels(worker *w, const launch *l, block *b, int64_t rows, int64_t channels) {
    int64_t most =
        l->outputs[0].layout->strides[1] == 1 ? 512 : 64; // channels: a result is written in long runs
    int64_t at_once = round_up(BLOCK / round_up(smaller(channels, most), LANES), AT_ONCE);
    int64_t blocks = divide_up(rows, at_once);
    int64_t parts =
        larger(divide_up(channels, most), smaller(w->team->count / blocks, divide_up(channels, LANES)));
    for (int64_t task; (task = team_next(w->team, blocks * parts)) >= 0;) {
        share these = {task / parts * at_once, smaller((task / parts + 1) * at_once, rows)};
        share columns = even_share(channels, LANES, task % parts, parts);
        int64_t pitch = round_up(columns.end - columns.first, LANES);
        b->spots = these.end - these.first;
        find_window_starts(l, these, b->from);
        for (int64_t i = 0; i < b->spots; i++)
            b->to[i] = i * pitch;
        run_block(l, b, these, columns, 1, 0);
        finish_windows(l, 0, float_rows(b->sums, pitch), these, columns, w->own);
    }
}

// A task is whole lines of one channel, or a piece of a long one. A line's last vector may overlap another.
static void along_lines(worker *w, const launch *l, block *b, int64_t rows, int64_t channels) {
    const layout *image = l->inputs[0].layout;
    int axis = l->outputs[0].layout->rank - 2;
    int64_t width = image->sizes[axis], step = image->strides[axis], lanes = smaller(width, LANES);
    int64_t count = rows / width, pieces = divide_up(width, BLOCK), at_once = larger(BLOCK / width, 1);
    for (int64_t task; (task = team_next(w->team, divide_up(count, at_once) * channels * pieces)) >= 0;) {
        share piece = even_share(width, 1, task % pieces, pieces);
        share channel = {task / pieces % channels, task / pieces % channels + 1};
        int64_t first = task / pieces / channels * at_once, end = smaller(first + at_once, count);
        int64_t length = piece.end - piece.first, spots = 0;
        find_line_starts(l, (share){first, end}, b->lines);
        for (int64_t line = 0; line < end - first; line++)
            for (int64_t at = 0; at < length; at += LANES, spots++) {
                b->from[spots] = b->lines[line] + (piece.first + smaller(at, length - lanes)) * step;
                b->to[spots] = line * width + smaller(at, length - lanes);
            }
        b->spots = spots;
        share these = {first * width + piece.first, (end - 1) * width + piece.end};
        run_block(l, b, these, channel, step, lanes);
        finish_windows(l, 0, float_rows(b->sums, 1), these, channel, w->own);
    }
}

bool run_depthwise(worker *w, const launch *l) {
    const layout *image = l->inputs[0].layout, *filters = l->inputs[1].layout, *result = l->outputs[0].layout;
    if (l->inputs[1].encoding) return false;
    int64_t channels = result->sizes[1], last = image->rank - 1, line = result->rank - 2;
    bool one_to_one = filters->sizes[0] == image->sizes[last] && filters->sizes[2] == 1;
    bool adjacent = channels > 1 && image->strides[last] == 1 && (uint64_t)filters->strides[0] <= 1;
    bool has_lines = image->sizes[line] >= LANES && image->strides[line] == 1;
    if (!one_to_one && !(has_lines && filters->sizes[2] <= LANES / 2)) return false;
    (one_to_one && adjacent ? across_channels : along_lines)(w, l, (block *)(w->own + INTERPRETER_SCRATCH),
                                                             layout_count(result) / channels, channels);
    return true;
}
