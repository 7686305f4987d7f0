// What a convolution and its transpose share.
#pragma once

#include "ops/sliding.h"

// The sizes of one convolution's products, a group at a time.
typedef struct grouped {
    int64_t groups, rows, taps, inputs, outputs; // the channels are those of one group
    td_shape result;                             // with its channels last
} grouped;

static inline bool is_depthwise(const grouped *g) {
    return g->inputs == 1 && g->outputs == 1;
}

// x, which holds [rows, taps, groups, width], as [groups, rows, taps * width], and back to `shape`.
td_tensor *split_groups(td_context *c, td_tensor *x, const grouped *g, int64_t taps, int64_t width);
td_tensor *join_groups(td_context *c, td_tensor *x, const grouped *g, int64_t taps, int64_t width,
                       td_shape shape);

// It also gives the window the weight's sizes, and the groups their default.
bool check_convolution(td_context *c, const char *name, const td_tensor *x, const td_tensor *weight,
                       td_conv_options *o, bool transposed);

// In these two the bias may be NULL.
td_dtype convolution_dtype(const td_tensor *x, const td_tensor *weight, const td_tensor *bias);
td_tensor *add_bias(td_context *c, td_tensor *sums, td_tensor *bias);
