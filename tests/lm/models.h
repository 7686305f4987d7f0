// Small models for the tests of this folder.
#pragma once

#include "support.h"
#include "treadle/treadle.h"

enum { FAMILIES = TD_SMOLLM3 + 1, VOCABULARY = 257 };

// Its weights are large, so that attention is sharp and a wrong key shows.
static inline td_model *small_model(td_context *c, int family, int64_t context, uint64_t seed) {
    td_block_options block = {(td_family)family, 16, 4, family == TD_LLAMA ? 2 : 0, .feed_forward = 24,
                              .deviation = 0.4};
    td_model_config config = {.context = context, .layers = 2, .block = block};
    if (family >= TD_MISTRAL) config.block.window = 5;
    config.exceptions[0].no_window = family == TD_QWEN2;
    config.exceptions[1].no_rotation = family == TD_SMOLLM3;
    if (family == TD_QWEN3) config.block.rotary_scaling = (td_rotary_scaling){TD_SCALING_YARN, 4, 32};
    if (family == TD_MISTRAL)
        config.block.rotary_scaling = (td_rotary_scaling){TD_SCALING_LISTED, .divisors = {1.5F, 7}};
    return td_model_create(c, config, (td_model_options){.seed = seed});
}

// Seeded ids, also as a tensor.
static inline td_tensor *noisy_ids(td_context *c, int32_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ids[i] = (int32_t)noise_below(256);
    return td_from_array(c, TD_I32, TD_SHAPE(count), ids);
}
