// The pre-norm transformer block of every family.
#include "nn/block.h"

#include "base/numbers.h"
#include "nn/attention.h"
#include "treadle/element.h"
#include "treadle/plan.h"

#define LIKE_LLAMA td_rms_norm_layer, .rotary = true, .grouped = true, .gated = true

const block_style block_styles[FAMILY_COUNT] = {
    [TD_LLAMA] = {"llama", LIKE_LLAMA, .attention_bias = BIAS_IF_ASKED, .feed_forward_bias = BIAS_IF_ASKED},
    [TD_GPT] = {"gpt", td_layer_norm_layer, .joined = true, .attention_bias = BIAS_ALWAYS,
                .feed_forward_bias = BIAS_ALWAYS},
    [TD_DEEPSEEK] = {"deepseek", td_rms_norm_layer, .rotary = true, .latent = true, .gated = true,
                     .attention_bias = BIAS_IF_ASKED},
    [TD_MISTRAL] = {"mistral", LIKE_LLAMA, .may_have_window = true},
    [TD_QWEN2] = {"qwen2", LIKE_LLAMA, .attention_bias = BIAS_ALWAYS, .no_output_bias = true,
                  .may_have_window = true},
    [TD_QWEN3] = {"qwen3", LIKE_LLAMA, .attention_bias = BIAS_IF_ASKED, .head_norms = true,
                  .may_have_window = true},
    [TD_SMOLLM3] = {"smollm3", LIKE_LLAMA, .attention_bias = BIAS_IF_ASKED,
                    .feed_forward_bias = BIAS_IF_ASKED, .may_have_window = true, .may_skip_rotation = true},
};

typedef struct block {
    td_layer *attention_norm, *attention, *feed_forward_norm, *feed_forward;
} block;

static td_tensor *residual(td_context *c, const td_layer *norm, const td_layer *branch, td_tensor *x,
                           const td_batch *batch) {
    td_tensor *change = td_forward(c, branch, td_forward(c, norm, x, batch), batch);
    return td_add(c, x, batch_dropout(c, change, batch));
}

// x: [tokens, width].
static td_tensor *block_forward(td_context *c, const void *state, td_tensor *x, const td_batch *batch) {
    const block *b = state;
    x = residual(c, b->attention_norm, b->attention, td_keep(c, x), batch);
    return residual(c, b->feed_forward_norm, b->feed_forward, x, batch);
}

td_rotation block_rotation(const td_block_options *o) {
    const block_style *style = &block_styles[o->family];
    if (style->latent)
        return (td_rotation){o->rotary_width, o->rotary_base, !o->rotary_halves, o->rotary_scaling};
    if (!style->rotary) return (td_rotation){0};
    int64_t head_width = OR_DEFAULT(o->head_width, o->width / larger(o->heads, 1));
    return (td_rotation){head_width, o->rotary_base, false, o->rotary_scaling};
}

static td_attention_layer_options multi_head_options(const td_block_options *o) {
    const block_style *style = &block_styles[o->family];
    return (td_attention_layer_options){
        .width = o->width,
        .heads = o->heads,
        .kv_heads = o->kv_heads,
        .head_width = o->head_width,
        .causal = true,
        .bias = o->attention_bias,
        .joined = style->joined,
        .rotation = o->no_rotation ? (td_rotation){0} : block_rotation(o),
        .window = o->window,
        .no_output_bias = style->no_output_bias,
        .head_norms = style->head_norms,
        .norm_epsilon = o->norm_epsilon,
        .deviation = o->deviation,
        .output_deviation = o->output_deviation,
    };
}

static td_latent_attention_options latent_options(const td_block_options *o) {
    return (td_latent_attention_options){
        .width = o->width,
        .heads = o->heads,
        .query_rank = o->query_rank == TD_NO_RANK ? 0 : o->query_rank,
        .kv_rank = o->kv_rank,
        .head_width = o->head_width,
        .rotation = block_rotation(o),
        .value_width = o->value_width,
        .bias = o->attention_bias,
        .deviation = o->deviation,
        .output_deviation = o->output_deviation,
    };
}

// The first setting that is given although the family has no use for it, or NULL.
static const char *foreign_setting(const td_block_options *o) {
    const block_style *style = &block_styles[o->family];
    if (!style->grouped && o->kv_heads && o->kv_heads != o->heads) return "fewer key-value heads than heads";
    if (!style->grouped && !style->latent && o->head_width && o->head_width != o->width / o->heads)
        return "a head width other than width / heads";
    if (!style->rotary && o->rotary_base != 0) return "a rotary base";
    if (!style->rotary && o->rotary_scaling.kind != TD_SCALING_NONE) return "rotary scaling";
    if (!style->may_have_window && o->window) return "a window";
    if (!style->may_skip_rotation && o->no_rotation) return "a block without rotation";
    if (style->attention_bias == BIAS_NEVER && o->attention_bias) return "attention biases";
    if (style->feed_forward_bias == BIAS_NEVER && o->feed_forward_bias) return "feed-forward biases";
    if (style->latent) return NULL;
    if (o->query_rank) return "a query rank";
    if (o->kv_rank) return "a key-value rank";
    if (o->rotary_width || o->rotary_halves) return "rotary columns of their own";
    return o->value_width ? "a value width" : NULL;
}

// As in DeepSeek-V3, a head's value is width / heads wide. Half of its query carries the position.
static void fill_in_latent(td_block_options *o) {
    int64_t share = larger(o->width / o->heads, 1);
    o->rotary_width = OR_DEFAULT(o->rotary_width, round_up(divide_up(share, 2), 2));
    o->head_width = OR_DEFAULT(o->head_width, divide_up(share, 2));
    o->value_width = OR_DEFAULT(o->value_width, share);
    o->query_rank = OR_DEFAULT(o->query_rank, divide_up(o->width, 2));
    o->kv_rank = OR_DEFAULT(o->kv_rank, divide_up(o->width, 4));
}

bool block_resolve(td_context *c, const char *op, td_block_options *o) {
    if ((unsigned)o->family >= FAMILY_COUNT) return refuse(c, "%s: %d is no family", op, (int)o->family);
    const block_style *style = &block_styles[o->family];
    if (!check_layer_size(c, op, "the width", o->width) ||
        !check_layer_size(c, op, "the number of heads", o->heads))
        return false;
    // transformers refuses a Llama whose heads do not divide its width, whatever their own width.
    bool sized_heads =
        style->latent ? o->value_width : style->grouped && o->head_width && o->family != TD_LLAMA;
    if (!sized_heads && !check_heads(c, op, o->width, o->heads)) return false;
    const char *foreign = foreign_setting(o);
    if (foreign)
        return refuse(c, "%s: the %s family cannot have %s; leave that out", op, style->name, foreign);

    o->kv_heads = OR_DEFAULT(o->kv_heads, o->heads);
    o->feed_forward =
        OR_DEFAULT(o->feed_forward, style->gated ? round_up(8 * o->width / 3, 32) : 4 * o->width);
    o->activation = OR_DEFAULT(o->activation, style->gated ? TD_SILU : TD_GELU_TANH);
    o->norm_epsilon = OR_DEFAULT(o->norm_epsilon, DEFAULT_NORM_EPSILON);
    if (style->rotary) o->rotary_base = OR_DEFAULT(o->rotary_base, DEFAULT_ROTARY_BASE);
    o->attention_bias |= style->attention_bias == BIAS_ALWAYS;
    o->feed_forward_bias |= style->feed_forward_bias == BIAS_ALWAYS;
    if (style->latent) {
        fill_in_latent(o);
        td_latent_attention_options latent = latent_options(o);
        latent_attention_resolve(c, op, &latent);
    } else {
        o->head_width = OR_DEFAULT(o->head_width, o->width / o->heads);
        if (style->rotary && o->head_width % 2 != 0)
            refuse(c,
                   "%s: each head is %lld wide, but rotary embedding needs an even number; change the width "
                   "or the heads",
                   op, (long long)o->head_width);
        td_attention_layer_options attention = multi_head_options(o);
        attention_resolve(c, op, &attention);
    }
    td_rotation rotation = block_rotation(o);
    if (style->rotary && rotation_resolve(c, op, &rotation)) o->rotary_scaling = rotation.scaling;
    return check_layer_size(c, op, "the feed-forward width", o->feed_forward) &&
           check_layer_number(c, op, "the norms' epsilon", o->norm_epsilon) &&
           check_activation(c, op, o->activation);
}

cache_shape block_cache_shape(const td_block_options *o) {
    if (block_styles[o->family].latent) return (cache_shape){1, 1, o->kv_rank + o->rotary_width};
    return (cache_shape){2, o->kv_heads, o->head_width};
}

td_layer *td_block_layer(td_context *c, td_layer *parent, const char *name, td_block_options o) {
    if (!block_resolve(c, "block_layer", &o)) return NULL;
    td_layer *layer = add_layer(c, "block_layer", parent, name, block_forward, sizeof(block), 2);
    block *b = td_layer_state(layer);
    if (!b) return NULL;
    const block_style *style = &block_styles[o.family];
    td_norm_options norm = {o.width, o.norm_epsilon};
    td_feed_forward_options feed_forward = {
        .width = o.width,
        .hidden = o.feed_forward,
        .gated = style->gated,
        .activation = o.activation,
        .bias = o.feed_forward_bias,
        .deviation = o.deviation,
        .output_deviation = o.output_deviation,
    };
    b->attention_norm = style->norm_layer(c, layer, "attention_norm", norm);
    b->attention = style->latent ? td_latent_attention_layer(c, layer, "attention", latent_options(&o))
                                 : td_attention_layer(c, layer, "attention", multi_head_options(&o));
    b->feed_forward_norm = style->norm_layer(c, layer, "feed_forward_norm", norm);
    b->feed_forward = td_feed_forward_layer(c, layer, "feed_forward", feed_forward);
    return layer_if_whole(c, layer);
}
