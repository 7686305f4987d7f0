// Small arithmetic on sizes.
#pragma once

#include <stdint.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamped(int64_t x, int64_t low, int64_t high) {
    return smaller(larger(x, low), high);
}

static inline int64_t divide_up(int64_t x, int64_t unit) {
    return (x + unit - 1) / unit;
}

static inline int64_t round_up(int64_t x, int64_t unit) {
    return divide_up(x, unit) * unit;
}

static inline int64_t round_down(int64_t x, int64_t unit) {
    return x / unit * unit;
}
