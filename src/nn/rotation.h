// The frequencies of rotary embedding, and the ways of scaling them to a longer context.
#pragma once

#include "nn/layer.h"

// Checks a rotation, and fills in the defaults of its scaling. The calls below take one that it has passed.
bool rotation_resolve(td_context *c, const char *op, td_rotation *rotation);

// What the scaling divides that pair's frequency by.
double rotation_divisor(const td_rotation *rotation, int64_t pair);

// Radians a position.
double rotation_frequency(const td_rotation *rotation, int64_t pair);

// What the turned columns are multiplied by.
double rotation_magnitude(const td_rotary_scaling *scaling);

// What latent attention multiplies its scores by, beyond 1 / sqrt(width).
double rotation_score_factor(const td_rotary_scaling *scaling);

// Whether the same cosines and sines serve both.
bool rotations_agree(const td_rotation *a, const td_rotation *b);
