// The scale search. A group's levels are evenly spaced. Each trial places them, gives every value the
// nearest, and then moves them to where least squares would have them for those codes; the trial with the
// least error wins. A large block then looks around each group's winner among the levels that its small
// integers allow. Each lane works on a group of its own, so every instruction set gives the same bytes.
#include "base/half.h"
#include "device/cpu/isa.h"
#include "device/cpu/kernels/rows.h"

enum { LOT = 2 * LARGE_BLOCK, MOST_GROUPS = LOT / 16 }; // a lot fills whole vectors with groups of any size

// In each lane, the values that share a scale.
typedef struct group {
    vec values[SMALL_BLOCK], importances[SMALL_BLOCK];
    vec least, most, importance; // of them all
    int count;
    float lowest_code, highest_code;
} group;

// Code q stands for scale * q + offset.
typedef struct levels {
    vec scale, offset;
    vec error;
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

INLINE vec reciprocal(vec x) {
    return vec_select(vec_abs(x) > 1e-30F, 1 / x, (vec){0});
}

INLINE vec nearest_within(vec x, float lowest, float highest) {
    return vec_min(vec_max(x, vec_splat(lowest)), vec_splat(highest)) + 0x1.8p23F - 0x1.8p23F;
}

INLINE vec nearest_codes(const group *g, int i, vec offset, vec inverse_scale) {
    return nearest_within((g->values[i] - offset) * inverse_scale, g->lowest_code, g->highest_code);
}

static void load_group(group *g, encoding e, const float *values) {
    const encoding_form *form = &encoding_forms[e];
    g->count = form->group;
    g->lowest_code = (float)(-form->zero + (e == ENCODING_Q8_0)); // some kernels negate eight-bit codes
    g->highest_code = (float)((1 << form->bits) - 1 - form->zero);
    for (int first = 0; first < g->count; first += LANES) {
        UNROLLED for (int lane = 0; lane < LANES; lane++) g->values[first + lane] =
            vec_load(values + lane * g->count + first);
        vec_transpose(g->values + first);
    }
    vec least = g->values[0], most = least, squares = {0}, importance = {0};
    for (int i = 0; i < g->count; i++) {
        least = vec_select(g->values[i] < least, g->values[i], least);
        most = vec_select(g->values[i] > most, g->values[i], most);
        squares += g->values[i] * g->values[i];
    }
    vec emphasis = EMPHASIS * (float)g->count * reciprocal(squares);
    for (int i = 0; i < g->count; i++)
        importance += g->importances[i] = 1 + emphasis * g->values[i] * g->values[i];
    g->least = least, g->most = most, g->importance = importance;
}

// Sums over a group, each term times its importance, of the codes q and of what they leave, r.
typedef struct moments {
    vec q, qq, r, rq, rr;
} moments;

INLINE moments moments_of(const group *g, vec scale, vec offset) {
    moments m = {{0}};
    vec inverse = reciprocal(scale);
    for (int i = 0; i < g->count; i++) {
        vec codes = nearest_codes(g, i, offset, inverse), rest = g->values[i] - offset - scale * codes;
        vec weighted_codes = g->importances[i] * codes, weighted_rest = g->importances[i] * rest;
        m.q += weighted_codes;
        m.qq += weighted_codes * codes;
        m.r += weighted_rest;
        m.rq += weighted_rest * codes;
        m.rr += weighted_rest * rest;
    }
    return m;
}

INLINE levels fit_scale(const group *g, vec scale, vec offset) {
    moments m = moments_of(g, scale, offset);
    vec change = m.rq * reciprocal(m.qq);
    return (levels){scale + change, offset, m.rr - change * m.rq};
}

INLINE levels fit_scale_and_offset(const group *g, vec scale, vec offset) {
    moments m = moments_of(g, scale, offset);
    vec mean_code = m.q / g->importance, mean_rest = m.r / g->importance;
    vec spread = m.qq - mean_code * m.q, along = m.rq - mean_code * m.r;
    vec change =
        vec_select(spread > 0.25F, along / spread, (vec){0}); // less is rounding: the codes are equal
    return (levels){scale + change, offset + mean_rest - change * mean_code,
                    m.rr - mean_rest * m.r - change * along};
}

INLINE levels select_levels(ivec mask, levels if_set, levels otherwise) {
    return (levels){vec_select(mask, if_set.scale, otherwise.scale),
                    vec_select(mask, if_set.offset, otherwise.offset),
                    vec_select(mask, if_set.error, otherwise.error)};
}

INLINE levels better(levels a, levels b) {
    return select_levels(b.error < a.error, b, a);
}

// There are more negative codes, so the outermost value takes one of those.
static levels search_about_zero(const group *g, const struct search *s) {
    vec outermost = vec_select(g->most > -g->least, g->most, g->least), zero = {0};
    levels best = fit_scale(g, outermost / g->lowest_code, zero);
    for (int t = 0; t < s->trials; t++)
        best = better(best, fit_scale(g, outermost / (g->lowest_code - s->from - (float)t * s->step), zero));
    return best;
}

// A large block can only subtract its minima.
static levels fit_within(const group *g, vec scale, vec offset, float highest_offset) {
    levels l = fit_scale_and_offset(g, scale, offset);
    if (vec_largest(l.offset) <= highest_offset) return l;
    return select_levels(l.offset <= highest_offset, l, fit_scale(g, scale, vec_splat(highest_offset)));
}

static levels search_with_offset(const group *g, const struct search *s, float highest_offset) {
    vec least = vec_select(g->least < highest_offset, g->least, vec_splat(highest_offset)),
        range = g->most - least;
    levels best = fit_within(g, range / g->highest_code, least, highest_offset);
    for (int t = 0; t < s->trials; t++) {
        float past = s->from + (float)t * s->step;
        vec scale = range / (g->highest_code + past);
        for (int shift = -1; shift <= 1; shift++) {
            vec offset = least + scale * (past / 2 + 0.3F * (float)shift);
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

// The multiples of a large block's two units, around the ideal levels, that leave the least error.
static levels best_multiples(const group *g, encoding e, levels ideal, levels unit) {
    bool has_minimum = encoding_forms[e].has_minimum;
    float limit = (float)searches[e].group_scale_limit;
    float lowest = has_minimum ? 0 : -limit, highest = has_minimum ? limit : limit - 1;
    vec scale = ideal.scale * reciprocal(unit.scale), offset = ideal.offset * reciprocal(unit.offset);
    levels best = {.error = vec_splat(INFINITY)};
    for (int s = -1; s <= 1; s++)
        for (int m = -has_minimum; m <= has_minimum; m++) {
            levels trial = {nearest_within(scale + (float)s, lowest, highest),
                            nearest_within(offset + (float)m, 0, limit)};
            trial.error = moments_of(g, unit.scale * trial.scale, unit.offset * trial.offset).rr;
            best = better(best, trial);
        }
    return best;
}

static uint16_t finite_f16(float x) {
    return f16_narrow(fabsf(x) < F16_LARGEST ? x : copysignf(F16_LARGEST, x));
}

// A lot's groups are numbered across the lanes of its vectors.
#define OF_GROUP(vectors, member, number) (vectors)[(number) / LANES].member[(number) % LANES]

// Sets the halves of the block whose groups begin at `first`, and gives each group their values in `units`.
static void choose_units(quantised *to, encoding e, int first, const levels *ideals, levels *units) {
    const encoding_form *form = &encoding_forms[e];
    int end = first + form->block / form->group, block = first * form->group % LARGE_BLOCK / form->block;
    float scale = OF_GROUP(ideals, scale, first), minimum = OF_GROUP(ideals, offset, first), sign = 1;
    if (form->block == LARGE_BLOCK) {
        for (int i = first; i < end; i++) {
            if (fabsf(OF_GROUP(ideals, scale, i)) > fabsf(scale)) scale = OF_GROUP(ideals, scale, i);
            if (OF_GROUP(ideals, offset, i) < minimum) minimum = OF_GROUP(ideals, offset, i);
        }
        float limit = (float)searches[e].group_scale_limit;
        scale /= form->has_minimum ? limit : -limit, minimum /= -limit, sign = -1;
    }
    to->scales[block] = finite_f16(scale), to->minima[block] = finite_f16(minimum);
    for (int i = first; i < end; i++) {
        OF_GROUP(units, scale, i) = f16_widen(to->scales[block]);
        OF_GROUP(units, offset, i) = sign * f16_widen(to->minima[block]);
    }
}

// The groups in the lanes of `g` are the lot's from `first`.
static void set_codes(quantised *to, encoding e, int first, const group *g, levels ideal, levels l) {
    int each = LARGE_BLOCK / g->count;
    if (encoding_forms[e].block == LARGE_BLOCK) {
        levels multiples = best_multiples(g, e, ideal, l);
        l.scale *= multiples.scale, l.offset *= multiples.offset;
        for (int lane = 0, i = first; lane < LANES; lane++, i++) {
            to[i / each].group_scales[i % each] = (int8_t)multiples.scale[lane];
            to[i / each].group_minima[i % each] = (int8_t)multiples.offset[lane];
        }
    }
    uvec words[SMALL_BLOCK / 4] = {{0}};
    vec inverse = reciprocal(l.scale);
    for (int i = 0; i < g->count; i++)
        words[i / 4] |= (uvec)(vec_nearest(nearest_codes(g, i, l.offset, inverse)) + encoding_forms[e].zero)
                        << i % 4 * 8;
    for (int lane = 0, at = first * g->count; lane < LANES; lane++)
        for (int word = 0; word < g->count / 4; word++, at += 4)
            memcpy(to[at / LARGE_BLOCK].codes + at % LARGE_BLOCK, &(uint32_t){words[word][lane]}, 4);
}

static void quantise_lot(quantised to[LOT / LARGE_BLOCK], encoding e, const float values[LOT]) {
    const encoding_form *form = &encoding_forms[e];
    int count = LOT / form->group;
    group groups[MOST_GROUPS / LANES];
    levels ideals[LENGTH(groups)] = {0}, units[LENGTH(groups)] = {0};
    for (int first = 0; first < count; first += LANES) {
        load_group(&groups[first / LANES], e, values + first * form->group);
        ideals[first / LANES] = search(&groups[first / LANES], e);
    }
    for (int first = 0; first < count; first += form->block / form->group)
        choose_units(&to[first * form->group / LARGE_BLOCK], e, first, ideals, units);
    for (int first = 0; first < count; first += LANES)
        set_codes(to, e, first, &groups[first / LANES], ideals[first / LANES], units[first / LANES]);
}

file_encoder ISA(encode_for_file);
void ISA(encode_for_file)(void *bytes, encoding e, const float *values, int64_t count) {
    for (int64_t first = 0; !encoding_is_quantised(e) && first < count; first += LANES)
        row_store(bytes, encoding_dtype(e), first, vec_load_up_to(values + first, count - first),
                  count - first);
    for (int64_t first = 0; encoding_is_quantised(e) && first < count; first += LOT) {
        int64_t end = smaller(first + LOT, count);
        float lot[LOT] = {0};
        quantised blocks[LOT / LARGE_BLOCK], *block = blocks;
        memcpy(lot, values + first, (size_t)(end - first) * sizeof(float));
        quantise_lot(blocks, e, lot);
        for (int64_t at = first; at < end; at += LARGE_BLOCK)
            quantised_write((char *)bytes + encoding_bytes(e, at), e, block++,
                            (int)smaller(LARGE_BLOCK, end - at));
    }
}
