// What the reduction kernel is told.
#pragma once

#include "device/gpu/kernels/crews.h"

typedef struct folding {
    crews sharing;                 // a line is a result
    int64_t elements, part_length; // of a result. The grid's y counts the parts
    int64_t repeats;
    double divisor;
    int32_t fold;
    int32_t x_dtype, element_dtype, value_dtype, y_dtype; // x is taken as the second, and folded as the third
} folding;
