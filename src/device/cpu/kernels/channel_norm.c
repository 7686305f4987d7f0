// Batch, group and instance norms. A task is one set of values that share their statistics, or a strip of
// such sets, which stays in the cache from pass to pass.
#include <math.h>

#include "device/cpu/cpu.h"
#include "device/cpu/vector/vector.h"

enum { AHEAD = 1024 }; // floats
enum { STRIP = 256 };  // columns
enum { RUN = 2048 };   // elements that are summed in f32, before their sum joins the others in f64

// A line is one channel of one example. Those of a set are `count` lines from `first`, `step` apart.
typedef struct set {
    int64_t first, step, count;
    int64_t channels, area;
} set;

static int64_t count_sets(const launch *l) {
    int64_t groups = ((const channel_norm_options *)l->options)->groups;
    return groups ? l->inputs[0].layout->sizes[0] * groups : l->inputs[0].layout->sizes[1];
}

static set set_at(const launch *l, int64_t number) {
    const int64_t *sizes = l->inputs[0].layout->sizes;
    int64_t groups = ((const channel_norm_options *)l->options)->groups;
    return groups ? (set){number * (sizes[1] / groups), 1, sizes[1] / groups, sizes[1], sizes[2]}
                  : (set){number, sizes[1], sizes[0], sizes[1], sizes[2]};
}

static float *line_of(const operand *o, const set *s, int64_t i) {
    return (float *)operand_data(o) + (s->first + i * s->step) * s->area;
}

static float for_channel(const operand *o, const set *s, int64_t i, float absent) {
    return o->layout ? ((const float *)operand_data(o))[(s->first + i * s->step) % s->channels] : absent;
}

// Of a - centre, times b - centre's own if there is a `b`.
typedef struct terms {
    const float *a, *b;
    float centres[2];
    const float *later; // a line that is fetched meanwhile
} terms;

INLINE vec add_terms(vec sum, terms t, bool has_b, int64_t at, int64_t left) {
    __builtin_prefetch(t.later + at);
    vec a = vec_load_up_to(t.a + at, left) - t.centres[0];
    if (left < LANES) a = vec_select(vec_mask_up_to(left), a, (vec){0});
    return has_b ? vec_fma(a, vec_load_up_to(t.b + at, left) - t.centres[1], sum) : sum + a;
}

INLINE double sum_terms(terms t, bool has_b, int64_t count) {
    double total = 0;
    for (int64_t at = 0; at < count;) {
        vec sums[4] = {{0}};
        int64_t end = smaller(at + RUN, count);
        for (; at + 4 * LANES <= end; at += 4 * LANES)
            UNROLLED for (int k = 0; k < 4; k++) sums[k] =
                add_terms(sums[k], t, has_b, at + k * LANES, LANES);
        for (; at < end; at += LANES)
            sums[0] = add_terms(sums[0], t, has_b, at, end - at);
        total += vec_sum(sums[0] + sums[1] + (sums[2] + sums[3]));
    }
    return total;
}

static float inverse_deviation(const launch *l, float variance) {
    return 1 / sqrtf(variance + (float)((const channel_norm_options *)l->options)->epsilon);
}

// It rounds as element ops do, which stand in for it in a plan.
static void standardise(const launch *l, const set *s, float mean, float factor) {
    for (int64_t i = 0; i < s->count; i++) {
        const float *x = line_of(l->inputs, s, i);
        float *y = line_of(l->outputs, s, i);
        float scale = factor * for_channel(&l->inputs[1], s, i, 1),
              bias = for_channel(&l->inputs[2], s, i, -0.0f);
        for (int64_t at = 0, left = s->area; left > 0; at += LANES, left -= LANES)
            vec_store_up_to(y + at, (vec_load_up_to(x + at, left) - mean) * scale + bias, left);
    }
}

// The first sum is taken about one of the values, so that a large mean does not round their spread away.
static void normalise_set(const launch *l, int64_t number) {
    set s = set_at(l, number);
    if (l->inputs[3].layout) {
        standardise(l, &s, for_channel(&l->inputs[3], &s, 0, 0), 1);
        return;
    }
    double count = (double)(s.count * s.area), sum = 0, squares = 0;
    float guess = *line_of(l->inputs, &s, 0);
    for (int64_t i = 0; i < s.count; i++) {
        const float *x = line_of(l->inputs, &s, i);
        sum += sum_terms((terms){x, NULL, {guess}, x + AHEAD}, false, s.area);
    }
    float mean = (float)(guess + sum / count);
    for (int64_t i = 0; i < s.count; i++) {
        const float *x = line_of(l->inputs, &s, i);
        squares += sum_terms((terms){x, x, {mean, mean}, line_of(l->outputs, &s, i)}, true, s.area);
    }
    float variance = (float)(squares / count);
    ((float *)operand_data(&l->outputs[1]))[number] = mean;
    ((float *)operand_data(&l->outputs[2]))[number] = variance;
    standardise(l, &s, mean, inverse_deviation(l, variance));
}

// With n the normalised x and g = dy * weight: dx = (g - mean(g) - n * mean(g * n)) * factor.
static void differentiate_set(const launch *l, int64_t number) {
    set s = set_at(l, number);
    float mean = ((const float *)operand_data(&l->inputs[3]))[number];
    float factor = inverse_deviation(l, ((const float *)operand_data(&l->inputs[4]))[number]);
    float *dweight = operand_data(&l->outputs[1]), *dbias = operand_data(&l->outputs[2]);
    double count = (double)(s.count * s.area), total = 0, along = 0;
    for (int64_t i = 0, line = s.first; i < s.count; i++, line += s.step) {
        terms t = {line_of(&l->inputs[0], &s, i),
                   line_of(&l->inputs[1], &s, i),
                   {0, mean},
                   line_of(l->outputs, &s, i)};
        double weight = for_channel(&l->inputs[2], &s, i, 1);
        along += weight * (dweight[line] = (float)(sum_terms(t, true, s.area) * factor));
        total += weight * (dbias[line] = (float)sum_terms(t, false, s.area));
    }
    vec shift = vec_splat((float)(-total / count * factor)),
        slope = vec_splat((float)(-along / count * factor));
    for (int64_t i = 0; i < s.count; i++) {
        const float *dy = line_of(&l->inputs[0], &s, i), *x = line_of(&l->inputs[1], &s, i);
        float *dx = line_of(l->outputs, &s, i);
        vec scale = vec_splat(factor * for_channel(&l->inputs[2], &s, i, 1));
        for (int64_t at = 0, left = s.area; left > 0; at += LANES, left -= LANES) {
            vec rest = vec_fma((vec_load_up_to(x + at, left) - mean) * factor, slope, shift);
            vec_store_up_to(dx + at, vec_fma(vec_load_up_to(dy + at, left), scale, rest), left);
        }
    }
}

// In a batch of vectors each set is a column, and a task is a strip of them.
typedef struct strip {
    int64_t first, width, rows, pitch;
} strip;

static float *row_of(const operand *o, strip s, int64_t row) {
    return (float *)operand_data(o) + row * s.pitch + s.first;
}

static void normalise_strip(const launch *l, strip s) {
    double sums[STRIP] = {0}, squares[STRIP] = {0};
    float means[STRIP], scales[STRIP], biases[STRIP];
    const float *guesses = row_of(l->inputs, s, 0);
    for (int64_t row = 0; row < s.rows; row++) {
        const float *x = row_of(l->inputs, s, row);
        for (int64_t i = 0; i < s.width; i++) {
            double term = x[i] - guesses[i];
            sums[i] += term, squares[i] += term * term;
        }
    }
    for (int64_t i = 0; i < s.width; i++) {
        set column = set_at(l, s.first + i);
        double offset = sums[i] / (double)s.rows;
        float variance = (float)(squares[i] / (double)s.rows - offset * offset);
        row_of(&l->outputs[1], s, 0)[i] = means[i] = (float)(guesses[i] + offset);
        row_of(&l->outputs[2], s, 0)[i] = variance;
        scales[i] = inverse_deviation(l, variance) * for_channel(&l->inputs[1], &column, 0, 1);
        biases[i] = for_channel(&l->inputs[2], &column, 0, -0.0f);
    }
    for (int64_t row = 0; row < s.rows; row++) {
        const float *x = row_of(l->inputs, s, row);
        float *y = row_of(l->outputs, s, row);
        for (int64_t i = 0; i < s.width; i++)
            y[i] = (x[i] - means[i]) * scales[i] + biases[i];
    }
}

static void differentiate_strip(const launch *l, strip s) {
    double totals[STRIP] = {0}, along[STRIP] = {0};
    float factors[STRIP], scales[STRIP], shifts[STRIP], slopes[STRIP];
    const float *means = row_of(&l->inputs[3], s, 0);
    for (int64_t row = 0; row < s.rows; row++) {
        const float *dy = row_of(&l->inputs[0], s, row), *x = row_of(&l->inputs[1], s, row);
        for (int64_t i = 0; i < s.width; i++)
            totals[i] += dy[i], along[i] += dy[i] * (x[i] - means[i]);
    }
    for (int64_t i = 0; i < s.width; i++) {
        set column = set_at(l, s.first + i);
        factors[i] = inverse_deviation(l, row_of(&l->inputs[4], s, 0)[i]);
        scales[i] = factors[i] * for_channel(&l->inputs[2], &column, 0, 1);
        shifts[i] = (row_of(&l->outputs[2], s, 0)[i] = (float)totals[i]) / (float)s.rows;
        slopes[i] = (row_of(&l->outputs[1], s, 0)[i] = (float)(along[i] * factors[i])) / (float)s.rows;
    }
    for (int64_t row = 0; row < s.rows; row++) {
        const float *dy = row_of(&l->inputs[0], s, row), *x = row_of(&l->inputs[1], s, row);
        float *dx = row_of(l->outputs, s, row);
        for (int64_t i = 0; i < s.width; i++)
            dx[i] = (dy[i] - shifts[i] - (x[i] - means[i]) * factors[i] * slopes[i]) * scales[i];
    }
}

static void run_tasks(worker *w, const launch *l, void (*on_set)(const launch *, int64_t),
                      void (*on_strip)(const launch *, strip)) {
    const int64_t *sizes = l->inputs[0].layout->sizes;
    int64_t sets = count_sets(l), width = norm_is_by_columns(l->options, sizes[2]) ? STRIP : 1;
    for (int64_t task; (task = team_next(w->team, divide_up(sets, width))) >= 0;)
        if (width == 1)
            on_set(l, task);
        else
            on_strip(l, (strip){task * width, smaller(width, sets - task * width), sizes[0], sets});
}

static void channel_norm_run(worker *w, const launch *l) {
    run_tasks(w, l, normalise_set, normalise_strip);
}

static void channel_norm_gradient_run(worker *w, const launch *l) {
    run_tasks(w, l, differentiate_set, differentiate_strip);
}

static kernel_needs channel_norm_needs(const cpu *machine, const launch *l) {
    (void)machine;
    return (kernel_needs){.flops = 8 * (double)layout_count(l->inputs[0].layout), .bytes = launch_bytes(l)};
}

const cpu_kernel ISA(channel_norm_kernel) = {channel_norm_needs, channel_norm_run};
const cpu_kernel ISA(channel_norm_gradient_kernel) = {channel_norm_needs, channel_norm_gradient_run};
