// The scale search. A group's levels are evenly spaced. Each trial places them, gives every value the
// nearest, and then moves them to where least squares would have them for those codes; the trial with the
// least error wins. A large block then looks around each group's winner among the levels that its small
// integers allow.
#include "base/quantise.h"

#include <string.h>

#include "base/half.h"
#include "base/numbers.h"

typedef float four __attribute__((vector_size(16)));
typedef int32_t four_masks __attribute__((vector_size(16)));

// The values that share a scale.
typedef struct group {
    four values[SMALL_BLOCK / 4], importances[SMALL_BLOCK / 4];
    int vectors;
    float least, most, importance; // of them all
    float lowest_code, highest_code;
} group;

// Code q stands for scale * q + offset.
typedef struct levels {
    float scale, offset;
    float error;
} levels;

// How much more an error counts in a weight of its group's usual size than in a zero. With none, the squared
// error is least but the predictions of GPT-2, whose few large weights matter most, move further.
#define EMPHASIS 0.5F

// How far to search, in codes. Trial t puts the outermost value `from` + t * `step` past the outermost code.
static const struct search {
    float from, step;
    int trials;
    int group_scale_limit; // in magnitude
} searches[ENCODING_COUNT] = {
    [ENCODING_Q8_0] = {-4, 0.3F, 15},       [ENCODING_Q4_0] = {-1.2F, 0.2F, 12},
    [ENCODING_Q4_1] = {-1, 0.3F, 8},        [ENCODING_Q5_0] = {-2, 0.2F, 15},
    [ENCODING_Q5_1] = {-1.5F, 0.3F, 9},     [ENCODING_Q2_K] = {-0.3F, 0.3F, 6, 15},
    [ENCODING_Q3_K] = {-1, 0.2F, 10, 32},   [ENCODING_Q4_K] = {-1, 0.3F, 8, 63},
    [ENCODING_Q5_K] = {-1.5F, 0.3F, 9, 63}, [ENCODING_Q6_K] = {-4, 0.3F, 16, 128},
};

static inline float total(four x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

static inline four positive_part(four x) {
    return (four)((four_masks)x & (x > 0));
}

static float reciprocal(float x) {
    return fabsf(x) > 1e-30F ? 1 / x : 0;
}

static inline four nearest_codes(const group *g, four values, float offset, float inverse_scale) {
    four above_lowest = positive_part((values - offset) * inverse_scale - g->lowest_code);
    four codes = g->highest_code - positive_part(g->highest_code - g->lowest_code - above_lowest);
    return codes + 0x1.8p23F - 0x1.8p23F; // which leaves no fraction
}

static group group_of(encoding e, const float *values) {
    const encoding_form *form = &encoding_forms[e];
    // Some kernels negate eight-bit codes, so -128 is left out.
    group g = {.vectors = form->group / 4,
               .least = values[0],
               .most = values[0],
               .lowest_code = (float)(-form->zero + (e == ENCODING_Q8_0)),
               .highest_code = (float)((1 << form->bits) - 1 - form->zero)};
    memcpy(g.values, values, (size_t)form->group * sizeof(float));
    for (int i = 1; i < form->group; i++) {
        g.least = values[i] < g.least ? values[i] : g.least;
        g.most = values[i] > g.most ? values[i] : g.most;
    }
    four squares = {0}, importance = {0};
    for (int i = 0; i < g.vectors; i++)
        squares += g.values[i] * g.values[i];
    float emphasis = EMPHASIS * (float)form->group * reciprocal(total(squares));
    for (int i = 0; i < g.vectors; i++) {
        g.importances[i] = 1 + emphasis * g.values[i] * g.values[i];
        importance += g.importances[i];
    }
    g.importance = total(importance);
    return g;
}

// Sums over a group, each term times its importance, of the codes q and of what they leave, r.
typedef struct moments {
    float q, qq, r, rq, rr;
} moments;

static inline __attribute__((always_inline)) moments moments_of(const group *g, float scale, float offset) {
    four q = {0}, qq = {0}, r = {0}, rq = {0}, rr = {0};
    float inverse = reciprocal(scale);
    for (int i = 0; i < g->vectors; i++) {
        four codes = nearest_codes(g, g->values[i], offset, inverse);
        four rest = g->values[i] - offset - scale * codes;
        four weighted_codes = g->importances[i] * codes, weighted_rest = g->importances[i] * rest;
        q += weighted_codes;
        qq += weighted_codes * codes;
        r += weighted_rest;
        rq += weighted_rest * codes;
        rr += weighted_rest * rest;
    }
    return (moments){total(q), total(qq), total(r), total(rq), total(rr)};
}

static levels fit_scale(const group *g, float scale, float offset) {
    moments m = moments_of(g, scale, offset);
    float change = m.rq * reciprocal(m.qq);
    return (levels){scale + change, offset, m.rr - change * m.rq};
}

static levels fit_scale_and_offset(const group *g, float scale, float offset) {
    moments m = moments_of(g, scale, offset);
    float mean_code = m.q / g->importance, mean_rest = m.r / g->importance;
    float spread = m.qq - mean_code * m.q, along = m.rq - mean_code * m.r;
    float change = spread > 0.25F ? along / spread : 0; // less is rounding: all the codes are equal
    return (levels){scale + change, offset + mean_rest - change * mean_code,
                    m.rr - mean_rest * m.r - change * along};
}

static levels better(levels a, levels b) {
    return b.error < a.error ? b : a;
}

// There are more negative codes, so the outermost value takes one of those.
static levels search_about_zero(const group *g, const struct search *s) {
    float outermost = g->most > -g->least ? g->most : g->least;
    levels best = fit_scale(g, outermost / g->lowest_code, 0);
    for (int t = 0; t < s->trials; t++)
        best = better(best, fit_scale(g, outermost / (g->lowest_code - s->from - (float)t * s->step), 0));
    return best;
}

// A large block can only subtract its minima.
static levels fit_within(const group *g, float scale, float offset, float highest_offset) {
    levels l = fit_scale_and_offset(g, scale, offset);
    return l.offset <= highest_offset ? l : fit_scale(g, scale, highest_offset);
}

static levels search_with_offset(const group *g, const struct search *s, float highest_offset) {
    float least = g->least < highest_offset ? g->least : highest_offset, range = g->most - least;
    levels best = fit_within(g, range / g->highest_code, least, highest_offset);
    for (int t = 0; t < s->trials; t++) {
        float past = s->from + (float)t * s->step, scale = range / (g->highest_code + past);
        for (int shift = -1; shift <= 1; shift++) {
            float offset = least + scale * (past / 2 + 0.3F * (float)shift);
            best = better(best, fit_within(g, scale, offset, highest_offset));
        }
    }
    return better(best, fit_within(g, best.scale, best.offset, highest_offset));
}

static levels search(const group *g, encoding e) {
    const encoding_form *form = &encoding_forms[e];
    if (!form->has_minimum) return search_about_zero(g, &searches[e]);
    return search_with_offset(g, &searches[e], form->block == LARGE_BLOCK ? 0 : INFINITY);
}

static void set_codes(uint8_t *codes, encoding e, const group *g, float scale, float offset) {
    float inverse = reciprocal(scale);
    for (int i = 0; i < g->vectors; i++) {
        four_masks chosen =
            __builtin_convertvector(nearest_codes(g, g->values[i], offset, inverse), four_masks);
        for (int lane = 0; lane < 4; lane++)
            *codes++ = (uint8_t)(chosen[lane] + encoding_forms[e].zero);
    }
}

static uint16_t finite_f16(float x) {
    return f16_narrow(fabsf(x) < F16_LARGEST ? x : copysignf(F16_LARGEST, x));
}

static void quantise_small_blocks(quantised *to, encoding e, const float *values, int count) {
    for (int b = 0, first = 0; first < count; b++, first += SMALL_BLOCK) {
        group g = group_of(e, values + first);
        levels best = search(&g, e);
        to->scales[b] = finite_f16(best.scale);
        to->minima[b] = finite_f16(best.offset);
        set_codes(to->codes + first, e, &g, f16_widen(to->scales[b]), f16_widen(to->minima[b]));
    }
}

typedef struct span {
    int first, last;
} span;

// The multiples of `unit` around x, among those that may be stored.
static span multiples_near(float x, float unit, int reach, span allowed) {
    int64_t nearest = lrintf(x * reciprocal(unit));
    return (span){(int)clamped(nearest - reach, allowed.first, allowed.last),
                  (int)clamped(nearest + reach, allowed.first, allowed.last)};
}

static void settle_group(quantised *to, encoding e, int index, const group *g, levels ideal) {
    bool has_minimum = encoding_forms[e].has_minimum;
    int limit = searches[e].group_scale_limit;
    float scale = f16_widen(to->scales[0]), minimum = f16_widen(to->minima[0]), least_error = INFINITY;
    span scales =
        multiples_near(ideal.scale, scale, 1, has_minimum ? (span){0, limit} : (span){-limit, limit - 1});
    span minima = multiples_near(-ideal.offset, minimum, 1, (span){0, has_minimum ? limit : 0});
    for (int s = scales.first; s <= scales.last; s++)
        for (int m = minima.first; m <= minima.last; m++) {
            float error = moments_of(g, scale * (float)s, -minimum * (float)m).rr;
            if (error >= least_error) continue;
            least_error = error;
            to->group_scales[index] = (int8_t)s;
            to->group_minima[index] = (int8_t)m;
        }
    set_codes(&to->codes[index * g->vectors * 4], e, g, scale * (float)to->group_scales[index],
              -minimum * (float)to->group_minima[index]);
}

static void quantise_large_block(quantised *to, encoding e, const float *values) {
    const encoding_form *form = &encoding_forms[e];
    int count = LARGE_BLOCK / form->group;
    group groups[LENGTH(to->group_scales)];
    levels ideals[LENGTH(groups)], outermost = {0};
    for (int i = 0; i < count; i++, values += form->group) {
        groups[i] = group_of(e, values);
        ideals[i] = search(&groups[i], e);
        if (fabsf(ideals[i].scale) > fabsf(outermost.scale)) outermost.scale = ideals[i].scale;
        if (ideals[i].offset < outermost.offset) outermost.offset = ideals[i].offset;
    }
    float limit = (float)searches[e].group_scale_limit;
    to->scales[0] = finite_f16(outermost.scale / (form->has_minimum ? limit : -limit));
    to->minima[0] = finite_f16(-outermost.offset / limit);
    for (int i = 0; i < count; i++)
        settle_group(to, e, i, &groups[i], ideals[i]);
}

void encoding_encode(void *bytes, encoding e, const float *values, int64_t count) {
    if (e == ENCODING_F32) {
        memcpy(bytes, values, (size_t)count * sizeof(float));
    } else if (!encoding_is_quantised(e)) {
        for (int64_t i = 0; i < count; i++) {
            uint16_t half = e == ENCODING_F16 ? f16_narrow(values[i]) : bf16_narrow(values[i]);
            memcpy((char *)bytes + 2 * i, &half, sizeof half);
        }
    } else {
        quantised q = {0};
        for (int64_t first = 0; first < count; first += LARGE_BLOCK) {
            int run = (int)smaller(LARGE_BLOCK, count - first);
            if (encoding_forms[e].block == LARGE_BLOCK)
                quantise_large_block(&q, e, values + first);
            else
                quantise_small_blocks(&q, e, values + first, run);
            quantised_write((char *)bytes + encoding_bytes(e, first), e, &q, run);
        }
    }
}
