// The two ways to compute a Fourier transform, and what they share.
#pragma once

#include "ops/shared.h"

// From signals [..., samples, parts], padded with zeros to `length`, to [..., frequencies, parts]. Parts are
// the real and, if there are two, the imaginary. Nothing is scaled but by `scale`.
typedef struct transform {
    int64_t length, frequencies, parts;
    int64_t sign; // of the exponents: -1 forward, 1 backward
    double scale;
} transform;

// For x [outer, inner, samples, parts]. The first takes f32, on a device that has_image_kernels.
td_tensor *transform_by_kernel(td_context *c, td_tensor *x, transform t);
td_tensor *transform_by_products(td_context *c, td_tensor *x, transform t);

// exp(-2 pi i * steps / period) for i64 steps [...], as [2, ...].
td_tensor *roots_of_one(td_context *c, td_tensor *steps, int64_t period, td_dtype dtype);

// x cut, or padded with zeros, to `length` along an axis that is counted from the end.
td_tensor *fitted(td_context *c, td_tensor *x, int axis, int64_t length);
