// The families' settings and tensor names in Hugging Face folders.
#include "lm/family.h"

#include <stdio.h>
#include <string.h>

#define FIELD(name) offsetof(td_model_config, name)

static const setting llama_settings[] = {
    {"vocab_size", SETTING_SIZE, FIELD(vocabulary), 32000},
    {"max_position_embeddings", SETTING_SIZE, FIELD(context), 2048},
    {"num_hidden_layers", SETTING_SIZE, FIELD(layers), 32},
    {"hidden_size", SETTING_SIZE, FIELD(block.width), 4096},
    {"num_attention_heads", SETTING_SIZE, FIELD(block.heads), 32},
    {"num_key_value_heads", SETTING_SIZE, FIELD(block.kv_heads)},
    {"head_dim", SETTING_SIZE, FIELD(block.head_width)},
    {"intermediate_size", SETTING_SIZE, FIELD(block.feed_forward), 11008},
    {"hidden_act", SETTING_ACTIVATION, FIELD(block.activation)},
    {"rms_norm_eps", SETTING_NUMBER, FIELD(block.norm_epsilon), 1e-6},
    {"attention_bias", SETTING_FLAG, FIELD(block.attention_bias), false},
    {"mlp_bias", SETTING_FLAG, FIELD(block.feed_forward_bias), false},
    {"tie_word_embeddings", SETTING_NOT_FLAG, FIELD(untied), false},
    {0},
};

static const setting gpt_settings[] = {
    {"vocab_size", SETTING_SIZE, FIELD(vocabulary), 50257},
    {"n_positions", SETTING_SIZE, FIELD(context), 1024},
    {"n_layer", SETTING_SIZE, FIELD(layers), 12},
    {"n_embd", SETTING_SIZE, FIELD(block.width), 768},
    {"n_head", SETTING_SIZE, FIELD(block.heads), 12},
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

// DeepSeek's too.
static const renaming llama_layers[] = {
    {"tokens", "embed_tokens"},
    {"norm", "norm"},
    {"attention_norm", "input_layernorm"},
    {"attention.query", "self_attn.q_proj"},
    {"attention.key", "self_attn.k_proj"},
    {"attention.value", "self_attn.v_proj"},
    {"attention.query_down", "self_attn.q_a_proj"},
    {"attention.query_norm", "self_attn.q_a_layernorm"},
    {"attention.query_up", "self_attn.q_b_proj"},
    {"attention.latent", "self_attn.kv_a_proj_with_mqa"},
    {"attention.latent_norm", "self_attn.kv_a_layernorm"},
    {"attention.latent_up", "self_attn.kv_b_proj"},
    {"attention.output", "self_attn.o_proj"},
    {"feed_forward_norm", "post_attention_layernorm"},
    {"feed_forward.gate", "mlp.gate_proj"},
    {"feed_forward.up", "mlp.up_proj"},
    {"feed_forward.down", "mlp.down_proj"},
    {0},
};

const hub_family hub_families[FAMILY_COUNT] = {
    [TD_LLAMA] = {"llama", "LlamaForCausalLM", llama_settings, "model.", "layers.", llama_layers},
    [TD_GPT] = {"gpt2", "GPT2LMHeadModel", gpt_settings, "transformer.", "h.", gpt_layers, true},
    [TD_DEEPSEEK] = {"deepseek_v3", "DeepseekV3ForCausalLM", deepseek_settings, "model.", "layers.",
                     llama_layers},
};

// A name is ["blocks." NUMBER "."] LAYER "." PARAMETER.
hub_name hub_name_of(td_family family, const char *name, bool prefixed) {
    const hub_family *hub = &hub_families[family];
    if (strcmp(name, "output.weight") == 0) return (hub_name){HUB_OUTPUT_NAME};
    const char *number = name_is_in_block(name) ? strchr(name, '.') + 1 : name;
    const char *layer = number == name ? name : strchr(number, '.') + 1, *parameter = strrchr(name, '.');
    size_t length = (size_t)(parameter - layer);

    hub_name result = {""};
    for (const renaming *r = hub->layers; r->ours; r++)
        if (strlen(r->ours) == length && memcmp(r->ours, layer, length) == 0)
            snprintf(result.text, sizeof result.text, "%s%s%.*s%s%s", prefixed ? hub->prefix : "",
                     number == name ? "" : hub->blocks, (int)(layer - number), number, r->theirs, parameter);
    return result;
}

bool hub_transposes(td_family family, const char *name, int rank) {
    return hub_families[family].transposed_matrices && rank == 2 && name_is_in_block(name);
}

bool hub_name_is_buffer(const char *name) {
    return path_ends_with(name, ".attn.bias") || path_ends_with(name, ".attn.masked_bias") ||
           path_ends_with(name, "rotary_emb.inv_freq");
}
