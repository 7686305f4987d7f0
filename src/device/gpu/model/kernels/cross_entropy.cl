// A token's loss from its row of logits, and their gradient: a group for each token. Rows are whole packs.
#include "group.cl"
#include "packs.cl"

#define FOURFOLD _Pragma("unroll 4") // so that several loads are in flight

INLINE void load_logits(float *to, GLOBAL const float *row, int64_t i, int64_t vocabulary) {
    load_pack(to, row, TD_F32, i);
    FOR_PACK(j)
        to[j] = i + j < vocabulary ? to[j] : -INFINITY;
}

// `gradients` may be the logits' own memory. The padding of its rows gets zeros.
KERNEL void score_tokens(BUFFER(losses), BUFFER(gradients), int32_t gradient_dtype, BUFFER(logits),
                         int64_t stride, int64_t vocabulary, BUFFER(targets), BUFFER(token_weights), FAULT) {
    SHARED float room[GROUP_THREADS];
    GLOBAL const float *row = DATA(float, logits) + GROUP_X * stride;
    int32_t target = DATA(int32_t, targets)[GROUP_X];
    bool counts = target >= 0 && target < vocabulary;
    if (target >= vocabulary && THREAD == 0) RAISE(target, 0);
    float chosen = counts ? row[target] : 0, x[PACK];

    // One pass finds both the largest logit and the sum of exp(logit - largest).
    float largest = LOWEST_FLOAT, sum = 0;
    FOURFOLD FOR_PACKS(i, stride) {
        load_logits(x, row, i, vocabulary);
        float before = largest;
        FOR_PACK(j)
            largest = fmax(largest, x[j]);
        sum *= exp2((before - largest) * LOG2_E);
        FOR_PACK(j)
            sum += exp2((x[j] - largest) * LOG2_E);
    }
    float top = group_max(room, largest), total = group_sum(room, sum * exp2((largest - top) * LOG2_E));
    if (THREAD == 0) DATA(float, losses)[GROUP_X] = counts ? top - chosen + log(total) : 0;
    if (!PRESENT(gradients)) return;

    // From the end, which is what the cache still holds.
    float factor = DATA(float, token_weights)[GROUP_X] / total;
    FOURFOLD FOR_PACKS(back, stride) {
        int64_t i = stride - PACK - back;
        load_logits(x, row, i, vocabulary);
        FOR_PACK(j)
            x[j] = counts ? (exp2((x[j] - top) * LOG2_E) - (i + j == target ? total : 0)) * factor : 0;
        store_pack(DATA(char, gradients), gradient_dtype, GROUP_X * stride + i, x);
    }
}
