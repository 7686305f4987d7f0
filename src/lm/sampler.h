// Choosing the next token from logits.
#pragma once

#include "base/memory.h"
#include "treadle/generate.h"

typedef struct candidate {
    float value; // its logit, and later its probability relative to the likeliest's
    int32_t id;
} candidate;

// Make one from its settings alone, and free it with sampler_release.
typedef struct sampler {
    td_sampling settings;
    uint64_t draws;
    LIST(float) logits;
    LIST(candidate) candidates;
} sampler;

bool check_sampling(td_context *c, const td_sampling *settings);

// The token that follows `seen`, given its logits [vocabulary]; -1 on failure.
int32_t sampler_choose(td_context *c, sampler *s, td_tensor *logits, const int32_t *seen, size_t seen_count);

void sampler_release(sampler *s);
