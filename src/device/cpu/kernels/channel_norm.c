// Batch, group and instance norms. A task is one set of values that share their statistics, which stays in
// the cache from pass to pass.
#include <math.h>

#include "device/cpu/cpu.h"
#include "device/cpu/vector/vector.h"

enum { AHEAD = 1024 }; // floats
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

static void channel_norm_run(worker *w, const launch *l) {
    for (int64_t number; (number = team_next(w->team, count_sets(l))) >= 0;)
        normalise_set(l, number);
}

static void channel_norm_gradient_run(worker *w, const launch *l) {
    for (int64_t number; (number = team_next(w->team, count_sets(l))) >= 0;)
        differentiate_set(l, number);
}

static kernel_needs channel_norm_needs(const cpu *machine, const launch *l) {
    (void)machine;
    return (kernel_needs){.flops = 8 * (double)layout_count(l->inputs[0].layout), .bytes = launch_bytes(l)};
}

const cpu_kernel ISA(channel_norm_kernel) = {channel_norm_needs, channel_norm_run};
const cpu_kernel ISA(channel_norm_gradient_kernel) = {channel_norm_needs, channel_norm_gradient_run};
