// A model's config in GGUF metadata. An architecture's name fixes much that a config.json leaves open, and
// which tensors the file has says the rest.
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "lm/gguf.h"
#include "nn/block.h"

// llama.cpp ignores these architectures' windows. So a model that has one gives that as its context, within
// which the result is the same, and its whole context here.
#define WHOLE_CONTEXT_KEY "treadle.context_length"

// llama.cpp uses a model's one epsilon in the latent norms too, where it should be 1e-6. Up to here, that
// changes the logits no more than rounding does.
#define MOST_LATENT_EPSILON 1e-5

enum { SMOLLM3_PERIOD = 4 }; // the last layer of each so many has no rotation

static const char *const architectures[FAMILY_COUNT] = {
    [TD_LLAMA] = "llama", [TD_GPT] = "gpt2",    [TD_DEEPSEEK] = "deepseek2", [TD_MISTRAL] = "llama",
    [TD_QWEN2] = "qwen2", [TD_QWEN3] = "qwen3", [TD_SMOLLM3] = "smollm3",
};

// Numbers that change the result unless they are 0.
static const char *const lacking_settings[] = {
    "attention.max_alibi_bias",
    "attention.clamp_kqv",
    "attention.scale",
    "attn_logit_softcapping",
    "attention.temperature_scale",
    "final_logit_softcapping",
    "embedding_scale",
    "residual_scale",
    "logit_scale",
    "nextn_predict_layers",
};

gguf_name gguf_key(const char *architecture, const char *setting) {
    gguf_name key;
    snprintf(key.text, sizeof key.text, "%s.%s", architecture, setting);
    return key;
}

void gguf_refuse(failure *f, const gguf_metadata *m, const char *what) {
    fail(f, TD_ERROR_UNSUPPORTED, "%s: GGUF has no form for a model with %s; keep it as a folder", m->source,
         what);
}

static const char *epsilon_key(td_family family) {
    return family == TD_GPT ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon";
}

static bool skips_rotation(td_family family, int64_t layer) {
    return family == TD_SMOLLM3 && (layer + 1) % SMOLLM3_PERIOD == 0;
}

typedef struct reading {
    failure *f;
    const td_tensor_file *file;
    const char *architecture;
} reading;

static gguf_value setting(const reading *r, const char *name) {
    return gguf_find(r->f, &r->file->gguf, "%s.%s", r->architecture, name);
}

static int64_t read_size(const reading *r, const char *name) {
    return gguf_integer(setting(r, name), 1, MAX_LAYER_SIZE);
}

static int64_t read_size_or(const reading *r, const char *name, int64_t fallback) {
    return gguf_integer_or(setting(r, name), 1, MAX_LAYER_SIZE, fallback);
}

static td_family read_family(failure *f, const gguf_metadata *m) {
    gguf_value kind = gguf_find(f, m, "general.type"), parts = gguf_find(f, m, "split.count");
    if (strcmp(gguf_text_or(kind, "model"), "model") != 0)
        gguf_fail(kind, TD_ERROR_UNSUPPORTED, "is \"%s\", so the file is not a whole model", gguf_text(kind));
    if (gguf_integer_or(parts, 0, INT64_MAX, 1) > 1)
        gguf_fail(parts, TD_ERROR_UNSUPPORTED,
                  "makes it one part of several; join them with llama-gguf-split");
    gguf_value name = gguf_find(f, m, "general.architecture");
    for (int family = 0; family < FAMILY_COUNT; family++)
        if (strcmp(gguf_text(name), architectures[family]) == 0) return (td_family)family;
    gguf_fail(name, TD_ERROR_UNSUPPORTED,
              "is \"%s\", an architecture that Treadle lacks; it has llama, gpt2, qwen2, qwen3, smollm3 and "
              "deepseek2",
              gguf_text(name));
    return TD_LLAMA;
}

static void refuse_what_we_lack(const reading *r, int64_t layers) {
    for (size_t i = 0; i < LENGTH(lacking_settings); i++)
        if (gguf_number_or(setting(r, lacking_settings[i]), 0) != 0)
            gguf_fail(setting(r, lacking_settings[i]), TD_ERROR_UNSUPPORTED,
                      "is a setting that Treadle lacks");
    gguf_value experts = setting(r, "expert_count"), causal = setting(r, "attention.causal");
    if (gguf_integer_or(experts, 0, INT64_MAX, 0) > 0 &&
        gguf_integer_or(setting(r, "leading_dense_block_count"), 0, INT64_MAX, 0) < layers)
        gguf_fail(experts, TD_ERROR_UNSUPPORTED, "calls for a mixture of experts, which Treadle lacks");
    if (!gguf_boolean_or(causal, true)) gguf_fail(causal, TD_ERROR_UNSUPPORTED, "must be true in a decoder");
}

// Older files have no "_mla" lengths, and give those of each head's own keys and values.
static void read_latent(const reading *r, td_block_options *o) {
    int64_t query_rank = gguf_integer_or(setting(r, "attention.q_lora_rank"), 0, MAX_LAYER_SIZE, 0);
    o->query_rank = OR_DEFAULT(query_rank, TD_NO_RANK);
    o->kv_rank = read_size(r, "attention.kv_lora_rank");
    o->rotary_width = read_size(r, "rope.dimension_count");
    bool newer = gguf_present(setting(r, "attention.key_length_mla"));
    gguf_value keys = setting(r, newer ? "attention.key_length_mla" : "attention.key_length");
    o->head_width = gguf_integer(keys, o->rotary_width + 1, MAX_LAYER_SIZE) - o->rotary_width;
    o->value_width = read_size(r, newer ? "attention.value_length_mla" : "attention.value_length");
    if (o->norm_epsilon > MOST_LATENT_EPSILON)
        gguf_fail(setting(r, epsilon_key(o->family)), TD_ERROR_UNSUPPORTED,
                  "must be at most %g, since Treadle's latent norms use 1e-6", MOST_LATENT_EPSILON);
}

static void read_heads(const reading *r, td_block_options *o) {
    o->kv_heads = read_size_or(r, "attention.head_count_kv", o->heads);
    o->head_width = read_size_or(r, "attention.key_length", o->width / larger(o->heads, 1));
    static const char *const equals[] = {"attention.value_length", "rope.dimension_count"};
    for (size_t i = 0; i < LENGTH(equals); i++)
        if (read_size_or(r, equals[i], o->head_width) != o->head_width)
            gguf_fail(setting(r, equals[i]), TD_ERROR_UNSUPPORTED,
                      "must equal the width of a key, %lld: Treadle lacks the other forms",
                      (long long)o->head_width);
    o->attention_bias = td_tensor_file_find(r->file, "blk.0.attn_q.bias") != NULL;
    o->feed_forward_bias = td_tensor_file_find(r->file, "blk.0.ffn_up.bias") != NULL;
}

static void read_layer_kinds(const reading *r, td_model_config *config) {
    td_block_options *o = &config->block;
    for (int64_t layer = 0; layer < config->layers; layer++)
        config->exceptions[layer].no_rotation = skips_rotation(o->family, layer);
    o->window = gguf_integer_or(setting(r, "attention.sliding_window"), 0, INT32_MAX, 0);
    if (!o->window) return;
    if (o->family == TD_LLAMA) o->family = TD_MISTRAL;
    gguf_value pattern = setting(r, "attention.sliding_window_pattern");
    if (!gguf_present(pattern)) return;
    gguf_items slides = gguf_items_of(pattern);
    if (slides.count != config->layers)
        gguf_fail(pattern, TD_ERROR_FORMAT, "must have an item for each layer");
    while (gguf_next(&slides))
        config->exceptions[slides.index].no_window = !gguf_boolean(slides.item);
}

void gguf_read_config(td_context *c, const td_tensor_file *file, td_model_config *config) {
    td_block_options *o = &config->block;
    o->family = read_family(&c->failure, &file->gguf);
    reading r = {&c->failure, file, architectures[o->family]};
    config->layers = gguf_integer(setting(&r, "block_count"), 1, TD_MAX_LAYERS);
    refuse_what_we_lack(&r, config->layers);
    config->context = gguf_integer_or(gguf_find(r.f, &file->gguf, WHOLE_CONTEXT_KEY), 1, MAX_LAYER_SIZE,
                                      read_size(&r, "context_length"));
    const td_tensor_entry *tokens = td_tensor_file_find(file, gguf_name_of(o->family, "tokens.weight").text);
    config->vocabulary = tokens ? tokens->shape.sizes[0] : 0; // its absence is reported with the weights
    config->untied = td_tensor_file_find(file, GGUF_OUTPUT_NAME) != NULL;
    o->width = read_size(&r, "embedding_length");
    o->heads = read_size(&r, "attention.head_count");
    o->feed_forward = read_size(&r, "feed_forward_length");
    gguf_value epsilon = setting(&r, epsilon_key(o->family));
    o->norm_epsilon = gguf_number(epsilon);
    if (!(o->norm_epsilon > 0)) gguf_fail(epsilon, TD_ERROR_FORMAT, "must be a number above 0");
    (block_styles[o->family].latent ? read_latent : read_heads)(&r, o);
    read_layer_kinds(&r, config);
    // transformers has no Llama whose heads do not divide its width, but it has such a Mistral.
    if (o->family == TD_LLAMA && o->width % larger(o->heads, 1) != 0) o->family = TD_MISTRAL;
    if (block_styles[o->family].rotary) gguf_read_rotary(c, file, r.architecture, config);
    if (context_ok(c) && !config_resolve(c, file->path, config)) c->failure.status = TD_ERROR_FORMAT;
}

// The first thing about a model that llama.cpp would compute otherwise, or NULL.
static const char *beyond_gguf(const td_model_config *config) {
    const td_block_options *o = &config->block;
    if (o->activation != (o->family == TD_GPT ? TD_GELU_TANH : TD_SILU))
        return "an activation other than its family's";
    if (o->family == TD_QWEN2 && o->heads * o->head_width != o->width)
        return "a head width other than width / heads in this family";
    bool takes_biases = o->family == TD_LLAMA || o->family == TD_GPT || o->family == TD_QWEN2;
    if ((o->attention_bias || o->feed_forward_bias) && !takes_biases) return "biases in this family";
    if (block_styles[o->family].latent && o->norm_epsilon > MOST_LATENT_EPSILON)
        return "latent attention and a norm epsilon above 1e-5";
    for (int64_t layer = 0; layer < config->layers; layer++)
        if (config_block(config, layer).no_rotation != skips_rotation(o->family, layer))
            return "layers without rotation other than every fourth";
    return NULL;
}

typedef struct writing {
    failure *f;
    gguf_metadata *m;
    const char *architecture;
} writing;

static void put_size(const writing *w, const char *name, int64_t size) {
    gguf_put_integer(w->f, w->m, gguf_key(w->architecture, name).text, GGUF_U32, size);
}

// llama.cpp attends over the latents, as one key-value head. It asks for the experts' sizes without any.
static void write_latent(const writing *w, const td_model_config *config) {
    const td_block_options *o = &config->block;
    put_size(w, "attention.head_count_kv", 1);
    put_size(w, "attention.q_lora_rank", o->query_rank == TD_NO_RANK ? 0 : o->query_rank);
    put_size(w, "attention.kv_lora_rank", o->kv_rank);
    put_size(w, "attention.key_length", o->kv_rank + o->rotary_width);
    put_size(w, "attention.value_length", o->kv_rank);
    put_size(w, "attention.key_length_mla", o->head_width + o->rotary_width);
    put_size(w, "attention.value_length_mla", o->value_width);
    put_size(w, "leading_dense_block_count", config->layers);
    put_size(w, "expert_shared_count", 0);
    put_size(w, "expert_feed_forward_length", o->feed_forward);
}

static void write_heads(const writing *w, const td_model_config *config) {
    put_size(w, "attention.head_count_kv", config->block.kv_heads);
    put_size(w, "attention.key_length", config->block.head_width);
    put_size(w, "attention.value_length", config->block.head_width);
}

static void write_context(const writing *w, const td_model_config *config) {
    int64_t sliding = 0, window = config->block.window;
    for (int64_t layer = 0; layer < config->layers; layer++)
        sliding += config_block(config, layer).window > 0;
    bool slides = sliding > 0 && window < config->context;
    put_size(w, "context_length", slides ? window : config->context);
    if (!slides) return;
    gguf_put_integer(w->f, w->m, WHOLE_CONTEXT_KEY, GGUF_U32, config->context);
    put_size(w, "attention.sliding_window", window);
    if (sliding == config->layers) return;
    gguf_put_array(w->f, w->m, gguf_key(w->architecture, "attention.sliding_window_pattern").text, GGUF_BOOL);
    for (int64_t layer = 0; layer < config->layers; layer++)
        gguf_put_boolean(w->f, w->m, NULL, config_block(config, layer).window > 0);
}

void gguf_write_config(failure *f, gguf_metadata *m, const td_model_config *config) {
    const td_block_options *o = &config->block;
    const char *beyond = beyond_gguf(config);
    if (beyond) gguf_refuse(f, m, beyond);
    writing w = {f, m, architectures[o->family]};
    gguf_put_text(f, m, "general.architecture", w.architecture);
    gguf_put_text(f, m, "general.type", "model");
    put_size(&w, "vocab_size", config->vocabulary);
    write_context(&w, config);
    put_size(&w, "block_count", config->layers);
    put_size(&w, "embedding_length", o->width);
    put_size(&w, "feed_forward_length", o->feed_forward);
    put_size(&w, "attention.head_count", o->heads);
    (block_styles[o->family].latent ? write_latent : write_heads)(&w, config);
    gguf_put_number(f, m, gguf_key(w.architecture, epsilon_key(o->family)).text, o->norm_epsilon);
    if (block_styles[o->family].rotary) gguf_write_rotary(f, m, w.architecture, o);
}
