// The frequencies of rotary embedding. Llama 3 and YaRN both leave the fast pairs alone, slow the slow ones
// by the whole factor, and blend those between: the first by a pair's turns, the second by its index.
#include "nn/rotation.h"

#include <math.h>

#define FULL_TURN 6.283185307179586

static double base_of(const td_rotation *r) {
    return OR_DEFAULT(r->base, DEFAULT_ROTARY_BASE);
}

// Rounded as in transformers, since far positions magnify the difference.
static double unscaled_frequency(const td_rotation *r, int64_t pair) {
    return 1.0F / powf((float)base_of(r), (float)(2 * pair) / (float)r->width);
}

// The index, with a fraction, of the pair that makes so many turns in the original context.
static double pair_that_turns(const td_rotation *r, double turns) {
    return (double)r->width * log((double)r->scaling.original_context / (turns * FULL_TURN)) /
           (2 * log(base_of(r)));
}

// How far a pair lies from the fast end of the blend (0) to the slow end (1). It may lie outside.
static double slowness(const td_rotation *r, int64_t pair) {
    const td_rotary_scaling *s = &r->scaling;
    if (s->kind == TD_SCALING_LLAMA3) {
        double turns = (double)s->original_context * unscaled_frequency(r, pair) / FULL_TURN;
        return (s->fast_turns - turns) / (s->fast_turns - s->slow_turns);
    }
    double fast = pair_that_turns(r, s->fast_turns), slow = pair_that_turns(r, s->slow_turns);
    fast = fmax(s->fractional_bounds ? fast : floor(fast), 0);
    slow = fmin(s->fractional_bounds ? slow : ceil(slow), (double)r->width - 1);
    return ((double)pair - fast) / (slow == fast ? 0.001 : slow - fast);
}

double rotation_divisor(const td_rotation *r, int64_t pair) {
    const td_rotary_scaling *s = &r->scaling;
    if (s->kind == TD_SCALING_NONE) return 1;
    if (s->kind == TD_SCALING_LINEAR) return s->factor;
    if (s->kind == TD_SCALING_LISTED) return s->divisors[pair];
    double share = fmin(fmax(slowness(r, pair), 0), 1);
    return 1 / (share / s->factor + (1 - share));
}

double rotation_frequency(const td_rotation *r, int64_t pair) {
    return unscaled_frequency(r, pair) / rotation_divisor(r, pair);
}

// Equation 22 of the YaRN paper, with DeepSeek's weight.
static double sharpening(const td_rotary_scaling *s, double weight) {
    return s->factor <= 1 ? 1 : 1 + 0.1 * weight * log(s->factor);
}

double rotation_magnitude(const td_rotary_scaling *s) {
    if (s->attention_factor != 0) return s->attention_factor;
    if (s->kind != TD_SCALING_YARN) return 1;
    if (s->mscale == 0 || s->mscale_all_dim == 0) return sharpening(s, 1);
    return sharpening(s, s->mscale) / sharpening(s, s->mscale_all_dim);
}

double rotation_score_factor(const td_rotary_scaling *s) {
    return pow(sharpening(s, s->mscale_all_dim), 2);
}

bool rotations_agree(const td_rotation *a, const td_rotation *b) {
    bool agree = a->width == b->width && a->base == b->base &&
                 rotation_magnitude(&a->scaling) == rotation_magnitude(&b->scaling);
    for (int64_t pair = 0; agree && pair < a->width / 2; pair++)
        agree = rotation_divisor(a, pair) == rotation_divisor(b, pair);
    return agree;
}

// The first setting that is given although this kind of scaling has no use for it, or NULL.
static const char *foreign_setting(const td_rotary_scaling *s) {
    bool yarn = s->kind == TD_SCALING_YARN, blends = yarn || s->kind == TD_SCALING_LLAMA3;
    bool listed = s->kind == TD_SCALING_LISTED;
    if (!blends && s->kind != TD_SCALING_LINEAR && s->factor != 0) return "a factor";
    if (!blends && s->original_context != 0) return "an original context";
    if (!blends && (s->slow_turns != 0 || s->fast_turns != 0)) return "slow or fast turns";
    if (!yarn && (s->mscale != 0 || s->mscale_all_dim != 0 || s->fractional_bounds)) return "YaRN's settings";
    if (!yarn && !listed && s->attention_factor != 0) return "an attention factor";
    return !listed && s->divisors[0] != 0 ? "divisors" : NULL;
}

static bool check_positive(td_context *c, const char *op, const char *name, double number) {
    return (number > 0 && isfinite(number)) ||
           refuse(c, "%s: %s is %g; it must be a number above 0", op, name, number);
}

static bool check_divisors(td_context *c, const char *op, const td_rotation *r) {
    if (r->width / 2 > TD_MAX_LISTED_PAIRS)
        return refuse(c, "%s: the rotary width is %lld, but only %d pairs can have listed divisors", op,
                      (long long)r->width, TD_MAX_LISTED_PAIRS);
    for (int64_t pair = 0; pair < r->width / 2; pair++)
        check_positive(c, op, "a rotary divisor", r->scaling.divisors[pair]);
    return context_ok(c);
}

static bool resolve_blend(td_context *c, const char *op, td_rotary_scaling *s) {
    s->slow_turns = OR_DEFAULT(s->slow_turns, 1);
    s->fast_turns = OR_DEFAULT(s->fast_turns, s->kind == TD_SCALING_YARN ? 32 : 4);
    if (check_positive(c, op, "the rotary scaling's slow turns", s->slow_turns) &&
        check_positive(c, op, "the rotary scaling's fast turns", s->fast_turns) &&
        s->fast_turns < s->slow_turns)
        refuse(c, "%s: the rotary scaling's fast turns, %g, are fewer than its slow turns, %g", op,
               s->fast_turns, s->slow_turns);
    return check_layer_size(c, op, "the rotary scaling's original context", s->original_context) &&
           check_layer_number(c, op, "mscale", s->mscale) &&
           check_layer_number(c, op, "mscale_all_dim", s->mscale_all_dim);
}

bool rotation_resolve(td_context *c, const char *op, td_rotation *r) {
    td_rotary_scaling *s = &r->scaling;
    if (r->width % 2 != 0)
        refuse(c, "%s: rotary embedding turns pairs of columns, but is given %lld; make that width even", op,
               (long long)r->width);
    if ((unsigned)s->kind > TD_SCALING_LISTED) refuse(c, "%s: %d is no rotary scaling", op, (int)s->kind);
    const char *foreign = foreign_setting(s);
    if (foreign) refuse(c, "%s: this kind of rotary scaling cannot have %s; leave that out", op, foreign);
    if (!check_layer_size(c, op, "the rotary width", r->width) ||
        !check_layer_number(c, op, "the rotary base", r->base) ||
        !check_layer_number(c, op, "the attention factor", s->attention_factor))
        return false;
    if (s->kind == TD_SCALING_NONE) return true;
    if (s->kind == TD_SCALING_LISTED) return check_divisors(c, op, r);
    return check_positive(c, op, "the rotary scaling's factor", s->factor) &&
           (s->kind == TD_SCALING_LINEAR || resolve_blend(c, op, s));
}
