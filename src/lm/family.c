// The families' settings and tensor names in Hugging Face folders.
#include "lm/family.h"

#include <stdio.h>
#include <string.h>

#define FIELD(name) offsetof(td_model_config, name)

// What Llama and the families made from it share. Only the defaults differ.
// clang-format off
#define LLAMA_SETTINGS(tokens, positions, blocks, columns, queries, keys, head, hidden, tied) \
    {"vocab_size", SETTING_SIZE, FIELD(vocabulary), tokens}, \
    {"max_position_embeddings", SETTING_SIZE, FIELD(context), positions}, \
    {"num_hidden_layers", SETTING_SIZE, FIELD(layers), blocks}, \
    {"hidden_size", SETTING_SIZE, FIELD(block.width), columns}, \
    {"num_attention_heads", SETTING_SIZE, FIELD(block.heads), queries}, \
    {"num_key_value_heads", SETTING_SIZE, FIELD(block.kv_heads), keys}, \
    {"head_dim", SETTING_SIZE, FIELD(block.head_width), head}, \
    {"intermediate_size", SETTING_SIZE, FIELD(block.feed_forward), hidden}, \
    {"hidden_act", SETTING_ACTIVATION, FIELD(block.activation)}, \
    {"rms_norm_eps", SETTING_NUMBER, FIELD(block.norm_epsilon), 1e-6}, \
    {"tie_word_embeddings", SETTING_NOT_FLAG, FIELD(untied), tied}
// clang-format on

static const setting llama_settings[] = {
    LLAMA_SETTINGS(32000, 2048, 32, 4096, 32, 0, 0, 11008, false),
    {"attention_bias", SETTING_FLAG, FIELD(block.attention_bias), false},
    {"mlp_bias", SETTING_FLAG, FIELD(block.feed_forward_bias), false},
    {0},
};

static const setting mistral_settings[] = {
    LLAMA_SETTINGS(32000, 131072, 32, 4096, 32, 8, 0, 14336, false),
    {0},
};

static const setting qwen2_settings[] = {
    LLAMA_SETTINGS(151936, 32768, 32, 4096, 32, 32, 0, 22016, false),
    {0},
};

static const setting qwen3_settings[] = {
    LLAMA_SETTINGS(151936, 32768, 32, 4096, 32, 32, 128, 22016, false),
    {"attention_bias", SETTING_FLAG, FIELD(block.attention_bias), false},
    {0},
};

static const setting smollm3_settings[] = {
    LLAMA_SETTINGS(128256, 32768, 36, 2048, 16, 4, 0, 11008, true),
    {"attention_bias", SETTING_FLAG, FIELD(block.attention_bias), false},
    {"mlp_bias", SETTING_FLAG, FIELD(block.feed_forward_bias), false},
    {0},
};

static const setting gpt_settings[] = {
    {"vocab_size", SETTING_SIZE, FIELD(vocabulary), 50257},
    {"n_positions", SETTING_SIZE, FIELD(context), 1024, "max_position_embeddings"},
    {"n_layer", SETTING_SIZE, FIELD(layers), 12, "num_hidden_layers"},
    {"n_embd", SETTING_SIZE, FIELD(block.width), 768, "hidden_size"},
    {"n_head", SETTING_SIZE, FIELD(block.heads), 12, "num_attention_heads"},
    {"n_inner", SETTING_SIZE, FIELD(block.feed_forward)},
    {"activation_function", SETTING_ACTIVATION, FIELD(block.activation)},
    {"layer_norm_epsilon", SETTING_NUMBER, FIELD(block.norm_epsilon), 1e-5},
    {"tie_word_embeddings", SETTING_NOT_FLAG, FIELD(untied), true},
    {"scale_attn_weights", SETTING_FIXED, .fallback = true},
    {"scale_attn_by_inverse_layer_idx", SETTING_FIXED, .fallback = false},
    {"add_cross_attention", SETTING_FIXED, .fallback = false},
    {0},
};

static const setting deepseek_settings[] = {
    {"vocab_size", SETTING_SIZE, FIELD(vocabulary), 129280},
    {"max_position_embeddings", SETTING_SIZE, FIELD(context), 4096},
    {"num_hidden_layers", SETTING_SIZE, FIELD(layers), 61},
    {"hidden_size", SETTING_SIZE, FIELD(block.width), 7168},
    {"num_attention_heads", SETTING_SIZE, FIELD(block.heads), 128},
    {"num_key_value_heads", SETTING_SIZE, FIELD(block.kv_heads)},
    {"q_lora_rank", SETTING_RANK, FIELD(block.query_rank), 1536},
    {"kv_lora_rank", SETTING_SIZE, FIELD(block.kv_rank), 512},
    {"qk_nope_head_dim", SETTING_SIZE, FIELD(block.head_width), 128},
    {"qk_rope_head_dim", SETTING_SIZE, FIELD(block.rotary_width), 64},
    {"v_head_dim", SETTING_SIZE, FIELD(block.value_width), 128},
    {"rope_interleave", SETTING_NOT_FLAG, FIELD(block.rotary_halves), true},
    {"intermediate_size", SETTING_SIZE, FIELD(block.feed_forward), 18432},
    {"hidden_act", SETTING_ACTIVATION, FIELD(block.activation)},
    {"rms_norm_eps", SETTING_NUMBER, FIELD(block.norm_epsilon), 1e-6},
    {"attention_bias", SETTING_FLAG, FIELD(block.attention_bias), false},
    {"tie_word_embeddings", SETTING_NOT_FLAG, FIELD(untied), false},
    {0},
};

static const renaming gpt_layers[] = {
    {"tokens", "wte"},
    {"positions", "wpe"},
    {"norm", "ln_f"},
    {"attention_norm", "ln_1"},
    {"attention.query_key_value", "attn.c_attn"},
    {"attention.output", "attn.c_proj"},
    {"feed_forward_norm", "ln_2"},
    {"feed_forward.up", "mlp.c_fc"},
    {"feed_forward.down", "mlp.c_proj"},
    {0},
};

// What all the other families share.
// clang-format off
#define LLAMA_LAYERS \
    {"tokens", "embed_tokens"}, \
    {"norm", "norm"}, \
    {"attention_norm", "input_layernorm"}, \
    {"attention.query", "self_attn.q_proj"}, \
    {"attention.output", "self_attn.o_proj"}, \
    {"feed_forward_norm", "post_attention_layernorm"}, \
    {"feed_forward.gate", "mlp.gate_proj"}, \
    {"feed_forward.up", "mlp.up_proj"}, \
    {"feed_forward.down", "mlp.down_proj"}
// clang-format on

static const renaming llama_layers[] = {
    LLAMA_LAYERS,
    {"attention.key", "self_attn.k_proj"},
    {"attention.value", "self_attn.v_proj"},
    {"attention.query_norm", "self_attn.q_norm"},
    {"attention.key_norm", "self_attn.k_norm"},
    {0},
};

static const renaming deepseek_layers[] = {
    LLAMA_LAYERS,
    {"attention.query_down", "self_attn.q_a_proj"},
    {"attention.query_norm", "self_attn.q_a_layernorm"},
    {"attention.query_up", "self_attn.q_b_proj"},
    {"attention.latent", "self_attn.kv_a_proj_with_mqa"},
    {"attention.latent_norm", "self_attn.kv_a_layernorm"},
    {"attention.latent_up", "self_attn.kv_b_proj"},
    {0},
};

#define LLAMA_NAMES "model.", "layers.", llama_layers

const hub_family hub_families[FAMILY_COUNT] = {
    [TD_LLAMA] = {"llama", "LlamaForCausalLM", llama_settings, LLAMA_NAMES},
    [TD_GPT] = {"gpt2", "GPT2LMHeadModel", gpt_settings, "transformer.", "h.", gpt_layers, true},
    [TD_DEEPSEEK] = {"deepseek_v3", "DeepseekV3ForCausalLM", deepseek_settings, "model.", "layers.",
                     deepseek_layers},
    [TD_MISTRAL] = {"mistral", "MistralForCausalLM", mistral_settings, LLAMA_NAMES,
                    .window = WINDOW_EVERYWHERE},
    [TD_QWEN2] = {"qwen2", "Qwen2ForCausalLM", qwen2_settings, LLAMA_NAMES, .window = WINDOW_IN_LATER_LAYERS},
    [TD_QWEN3] = {"qwen3", "Qwen3ForCausalLM", qwen3_settings, LLAMA_NAMES, .window = WINDOW_IN_LATER_LAYERS},
    [TD_SMOLLM3] = {"smollm3", "SmolLM3ForCausalLM", smollm3_settings, LLAMA_NAMES,
                    .window = WINDOW_IN_UNTURNED_LAYERS, .rotary_base = 2e6},
};

// A name is ["blocks." NUMBER "."] LAYER "." PARAMETER.
void rename_parameter(char *text, size_t size, const char *name, const char *prefix, const char *blocks,
                      const renaming *layers) {
    const char *number = name_is_in_block(name) ? strchr(name, '.') + 1 : name;
    const char *layer = number == name ? name : strchr(number, '.') + 1, *parameter = strrchr(name, '.');
    size_t length = (size_t)(parameter - layer);
    text[0] = '\0';
    for (const renaming *r = layers; r->ours && !text[0]; r++)
        if (strlen(r->ours) == length && memcmp(r->ours, layer, length) == 0)
            snprintf(text, size, "%s%s%.*s%s%s", prefix, number == name ? "" : blocks, (int)(layer - number),
                     number, r->theirs, parameter);
}

hub_name hub_name_of(td_family family, const char *name, bool prefixed) {
    const hub_family *hub = &hub_families[family];
    hub_name result = {HUB_OUTPUT_NAME};
    if (strcmp(name, "output.weight") != 0)
        rename_parameter(result.text, sizeof result.text, name, prefixed ? hub->prefix : "", hub->blocks,
                         hub->layers);
    return result;
}

bool hub_transposes(td_family family, const char *name, int rank) {
    return hub_families[family].transposed_matrices && rank == 2 && name_is_in_block(name);
}

bool hub_name_is_buffer(const char *name) {
    return path_ends_with(name, ".attn.bias") || path_ends_with(name, ".attn.masked_bias") ||
           path_ends_with(name, "rotary_emb.inv_freq");
}
