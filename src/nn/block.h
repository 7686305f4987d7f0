// Transformer blocks, and what tells the families' blocks apart.
#pragma once

#include "nn/cache.h"

enum { FAMILY_COUNT = TD_SMOLLM3 + 1 };

typedef enum bias_rule { BIAS_NEVER, BIAS_IF_ASKED, BIAS_ALWAYS } bias_rule;

typedef struct block_style {
    const char *name;
    td_layer *(*norm_layer)(td_context *c, td_layer *parent, const char *name, td_norm_options options);
    bool rotary;  // otherwise the model learns its positions
    bool grouped; // the key-value heads and the head width are free
    bool latent;
    bool gated;
    bool joined; // one linear layer makes queries, keys and values
    bias_rule attention_bias, feed_forward_bias;
    bool no_output_bias, head_norms; // as in td_attention_layer_options
    bool may_have_window, may_skip_rotation;
} block_style;

extern const block_style block_styles[FAMILY_COUNT];

// Checks the options, and fills in their defaults but for the deviations. Errors begin with `op`.
bool block_resolve(td_context *c, const char *op, td_block_options *options);

// The rotary embedding of the blocks that have one. The sizes need not be resolved.
td_rotation block_rotation(const td_block_options *options);

cache_shape block_cache_shape(const td_block_options *o); // once resolved
