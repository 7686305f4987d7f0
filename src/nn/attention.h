// What multi-head attention, latent attention and blocks share.
#pragma once

#include "nn/pass.h"
#include "treadle/view.h"

// [tokens, heads * width] -> [tokens, heads, width]
static inline td_tensor *part_heads(td_context *c, td_tensor *x, int64_t heads) {
    return td_reshape(c, x, TD_SHAPE(td_size(x, 0), heads, td_size(x, 1) / heads));
}

static inline td_tensor *join_heads(td_context *c, td_tensor *x) {
    return td_reshape(c, x, TD_SHAPE(td_size(x, 0), td_size(x, 1) * td_size(x, 2)));
}

// Whether the heads divide the width.
bool check_heads(td_context *c, const char *op, int64_t width, int64_t heads);

// These check the options, and fill in their defaults.
bool attention_resolve(td_context *c, const char *op, td_attention_layer_options *options);
bool latent_attention_resolve(td_context *c, const char *op, td_latent_attention_options *options);
