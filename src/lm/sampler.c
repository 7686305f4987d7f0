// Sampling: the repeat penalty, the temperature, top-k, top-p and min-p, in that order.
#include "lm/sampler.h"

#include <math.h>

#include "base/random.h"
#include "nn/layer.h"

bool check_sampling(td_context *c, const td_sampling *s) {
    check_layer_number(c, "generate", "repeat_penalty", s->repeat_penalty);
    check_layer_number(c, "generate", "temperature", s->temperature);
    check_layer_number(c, "generate", "top_k", (double)s->top_k);
    if (!(s->top_p >= 0 && s->top_p <= 1 && s->min_p >= 0 && s->min_p <= 1))
        refuse(c, "generate: top_p is %g and min_p is %g; both must be from 0 to 1", s->top_p, s->min_p);
    return context_ok(c);
}

void sampler_release(sampler *s) {
    td_free(s->logits.items);
    td_free(s->candidates.items);
}

static bool ranks_above(candidate a, candidate b) {
    return a.value > b.value || (a.value == b.value && a.id < b.id);
}

static void sift_down(candidate *heap, size_t count, size_t place) {
    candidate moving = heap[place];
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        if (child + 1 < count && ranks_above(heap[child + 1], heap[child])) child++;
        if (!ranks_above(heap[child], moving)) break;
        heap[place] = heap[child];
    }
    heap[place] = moving;
}

// Moves the likeliest candidates to the end, and returns how many: `most` and those tied with the last,
// or as few as add up to `mass`. A heap orders only those, and they are usually few.
static size_t take_likeliest(candidate *all, size_t count, size_t most, double mass) {
    for (size_t place = count / 2; place-- > 0;)
        sift_down(all, count, place);
    size_t left = count;
    double sum = 0;
    do {
        candidate top = all[0];
        all[0] = all[--left];
        all[left] = top;
        sift_down(all, left, 0);
        sum += top.value;
    } while (left > 0 && sum < mass && (count - left < most || all[0].value == all[left].value));
    return count - left;
}

// Drops most of the candidates that are not among the `most` likeliest, and returns how many are left. One
// that is below the best of every one of `most` parts cannot be.
static size_t thin_out(candidate *all, size_t count, size_t most) {
    float bar = INFINITY;
    for (size_t part = 0, length = count / most; part < most; part++) {
        float best = -INFINITY;
        for (size_t i = part * length; i < (part + 1) * length; i++)
            if (all[i].value > best) best = all[i].value;
        if (best < bar) bar = best;
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (all[i].value >= bar) all[kept++] = all[i];
    return kept;
}

static double total_of(const candidate *all, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += all[i].value;
    return total;
}

static int32_t draw(sampler *s, candidate *all, size_t count, candidate best) {
    const td_sampling *o = &s->settings;
    if (o->top_k > 0 && (size_t)o->top_k < count) {
        count = thin_out(all, count, (size_t)o->top_k);
        size_t kept = take_likeliest(all, count, (size_t)o->top_k, INFINITY);
        all += count - kept, count = kept;
    }
    double temperature = OR_DEFAULT(o->temperature, 1);
    for (size_t i = 0; i < count; i++)
        all[i].value = expf((float)((all[i].value - best.value) / temperature));
    if (o->top_p > 0 && o->top_p < 1) {
        size_t kept = take_likeliest(all, count, count, o->top_p * total_of(all, count));
        all += count - kept, count = kept;
    }
    for (size_t i = 0; o->min_p > 0 && i < count; i++)
        if (all[i].value < o->min_p) all[i].value = 0;

    double point = random_unit(o->seed, s->draws++) * total_of(all, count), sum = 0;
    for (size_t i = 0; i < count; i++)
        if ((sum += all[i].value) > point) return all[i].id;
    return best.id;
}

int32_t sampler_choose(td_context *c, sampler *s, td_tensor *logits, const int32_t *seen, size_t seen_count) {
    size_t count = (size_t)td_count(logits);
    if (!context_ok(c) || !LIST_RESERVE(&c->failure, s->logits, count) ||
        !LIST_RESERVE(&c->failure, s->candidates, count))
        return -1;
    const float *plain = s->logits.items;
    candidate *all = s->candidates.items;
    td_read(c, logits, TD_F32, s->logits.items, (int64_t)count);
    if (!context_ok(c)) return -1;
    for (size_t id = 0; id < count; id++)
        all[id] = (candidate){plain[id], (int32_t)id};

    // Each starts again from its plain logit, so a token is penalised once however often it was seen.
    float penalty = (float)OR_DEFAULT(s->settings.repeat_penalty, 1);
    for (size_t i = 0; penalty != 1 && i < seen_count; i++) {
        size_t id = (size_t)seen[i];
        if (id < count) all[id].value = plain[id] > 0 ? plain[id] / penalty : plain[id] * penalty;
    }

    candidate best = {-INFINITY, -1};
    bool has_nan = false;
    for (size_t id = 0; id < count; id++) {
        has_nan |= isnan(all[id].value);
        if (all[id].value > best.value) best = all[id];
    }
    if (has_nan || !isfinite(best.value)) {
        td_fail(c, TD_ERROR_NUMERIC,
                "generate: the logits are not finite; the model's weights may have diverged");
        return -1;
    }
    return s->settings.greedy ? best.id : draw(s, all, count, best);
}
