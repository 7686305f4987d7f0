// Floats as signed integers in the same order, with -0 just below 0 and every NaN as the greatest.
// NaN is picked out by a mask, since a condition would keep loops over these from vectorising.
#pragma once

#include "device/cpu/vector/vector.h"

INLINE int32_t key_of_f32(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    int32_t key = bits ^ (int32_t)((uint32_t)(bits >> 31) >> 1);
    int32_t nan = (0x7f800000 - (bits & INT32_MAX)) >> 31;
    return (key | nan) ^ (nan & INT32_MIN);
}

INLINE float value_of_f32(int32_t key) {
    float x;
    key ^= (int32_t)((uint32_t)(key >> 31) >> 1);
    memcpy(&x, &key, sizeof x);
    return x;
}

INLINE int64_t key_of_f64(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int64_t key = bits ^ (int64_t)((uint64_t)(bits >> 63) >> 1);
    int64_t nan = (0x7ff0000000000000 - (bits & INT64_MAX)) >> 63;
    return (key | nan) ^ (nan & INT64_MIN);
}

INLINE double value_of_f64(int64_t key) {
    double x;
    key ^= (int64_t)((uint64_t)(key >> 63) >> 1);
    memcpy(&x, &key, sizeof x);
    return x;
}
