// The kernels of the general tensor ops: their operands, as inputs -> outputs, and their options.
// Unless a kernel says otherwise it takes any dtypes and any strides. Operands marked ? may be absent.
#pragma once

#include "expr/program.h"

#define TENSOR_KERNELS(X)                                                                                    \
    X(RAMP, ramp)                                                                                            \
    X(ROUTINE, routine)                                                                                      \
    X(RANDOM, random)                                                                                        \
    X(REDUCE, reduce)                                                                                        \
    X(CUMSUM, cumsum) X(SOFTMAX, softmax) X(SORT, sort) X(GATHER, gather) X(SCATTER, scatter)

// RAMP: nothing -> start + i * step, contiguous. A ramp of whole numbers into an integer dtype is exact; any
// other ends on `last`.
typedef struct ramp_options {
    double start, step, last;
} ramp_options;

bool ramp_is_exact(const ramp_options *o, td_dtype dtype);

// ROUTINE: a user's kernel, whose options are a `routine` (expr/routine.h). No output overlaps an input.

// RANDOM: state, i64 [2], contiguous -> draws, contiguous. Element i depends only on the state and i, except
// in a permutation.
typedef enum distribution {
    RANDOM_NORMAL,      // offset + scale * a standard normal
    RANDOM_UNIFORM,     // offset + scale * [0, 1), kept within [lowest, highest]
    RANDOM_INTEGERS,    // i64: first + [0, range)
    RANDOM_MASK,        // bool: true for `range` of every 65,536
    RANDOM_PERMUTATION, // i64
} distribution;

typedef struct random_options {
    int64_t distribution;
    double offset, scale, lowest, highest;
    uint64_t first, range;
} random_options;

// REDUCE: x, centres? -> y, which has the axes of x that are not reduced, and any others of size 1.
typedef enum reduction { // in this order, which the GPU's kernel relies on
    REDUCE_SUM,
    REDUCE_ABSOLUTE_SUM,
    REDUCE_DEVIATIONS, // the sum of (x - centre)^2, for `centres` of f64 and y's shape
    REDUCE_PRODUCT,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_ARGMAX,
    REDUCE_ARGMIN,
} reduction;

// x is taken as y's dtype if that is bool, and as f64 if only y is a float.
typedef struct reduce_options {
    int32_t reduction;
    uint32_t axes;  // bit i: axis i is reduced
    double divisor; // of a float sum
} reduce_options;

// CUMSUM: x -> its running sums. In place on x.
// SOFTMAX: x -> its softmax, or the logarithm of that. In place on x.
// SORT: x -> values?, positions?: the first of x's stable order, as many as the outputs have room for.
typedef struct line_options {
    int32_t axis;
    int16_t logarithm, descending;
} line_options;

// GATHER: x, indices -> x's elements at those indices.
// SCATTER: x?, indices, source -> x with the source, broadcast and of its dtype, put or added at those
// indices in row-major order. Without x, the output is updated. In place on x. It does not add f16 or bf16.
// Indices are i32, i64 or u64. If one is out of range it is a fault, and nothing is gathered or scattered.
typedef struct index_options {
    char name[16]; // of the op, for the fault
    int32_t axis;
    int16_t slices; // whether the indices' axes replace `axis`, and do not stand for all of x's
    int16_t adds;
} index_options;
