// Choosing the scales and codes that stand for some weights.
#pragma once

#include "base/encoding.h"

// The inverse of encoding_decode, as near as it can be. For f16 and the quantised encodings, no value's
// magnitude is past F16_LARGEST.
void encoding_encode(void *bytes, encoding e, const float *values, int64_t count);
