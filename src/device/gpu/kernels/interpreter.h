// What the map's interpreter is given: a short program, and the points to run it at.
#pragma once

#include <treadle/common.h>

enum { SHORT_INPUTS = 3, SHORT_LENGTH = 12 };

// As an `instruction`. The last step's value is the output.
typedef struct short_step {
    uint8_t kind, dtype, function, from; // `from` is the first argument's dtype
    uint8_t arguments[4];
} short_step;

typedef struct short_map {
    int64_t count, sizes[TD_MAX_RANK], strides[SHORT_INPUTS + 1][TD_MAX_RANK]; // the output's come first
    int32_t rank, length;
    short_step steps[SHORT_LENGTH];
} short_map;
