// Moving between vectors and memory that holds their lanes in turn.
#pragma once

#include "device/cpu/vector/vector.h"

// Lane i of the result is lane picks[i] of `low` followed by `high`.
INLINE vec vec_pick(vec low, vec high, ivec picks) {
#if defined(__clang__)
    vec picked;
    UNROLLED for (int i = 0; i < LANES; i++) picked[i] = (picks[i] < LANES ? low : high)[picks[i] % LANES];
    return picked;
#else
    return __builtin_shuffle(low, high, picks);
#endif
}

// p[0], p[2], ..., and nothing past the last of them.
INLINE vec vec_load_alternate(const float *p) {
    ivec even = 2 * vec_lane_numbers();
    return vec_pick(vec_load(p), vec_load(p + LANES - 1), even - (even >= (int32_t)LANES));
}

// first[0], second[0], first[1], ...
INLINE void vec_store_pairs(float *p, vec first, vec second) {
    ivec picks = (vec_lane_numbers() >> 1) + (vec_lane_numbers() & 1) * (int32_t)LANES;
    vec_store(p, vec_pick(first, second, picks));
    vec_store(p + LANES, vec_pick(first, second, picks + (int32_t)LANES / 2));
}
