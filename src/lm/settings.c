// Reading and writing config.json and generation_config.json.
#include "lm/settings.h"
#include "lm/folder.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

// The first name of each activation is the one that is written.
static const struct {
    const char *name;
    td_activation activation;
} activation_names[] = {
    {"silu", TD_SILU},           {"swish", TD_SILU},         {"gelu", TD_GELU},
    {"gelu_python", TD_GELU},    {"gelu_new", TD_GELU_TANH}, {"gelu_pytorch_tanh", TD_GELU_TANH},
    {"gelu_fast", TD_GELU_TANH}, {"relu", TD_RELU},          {"sigmoid", TD_SIGMOID},
    {"tanh", TD_TANH},
};

static td_activation read_activation(json j) {
    if (!json_present(j)) return TD_ACTIVATION_DEFAULT;
    for (size_t i = 0; i < LENGTH(activation_names); i++)
        if (strcmp(json_text(j), activation_names[i].name) == 0) return activation_names[i].activation;
    json_fail(j, TD_ERROR_UNSUPPORTED, "is \"%s\", an activation that Treadle lacks", json_text(j));
    return TD_ACTIVATION_DEFAULT;
}

static const char *activation_name(td_activation activation) {
    size_t i = 0;
    while (i + 1 < LENGTH(activation_names) && activation_names[i].activation != activation)
        i++;
    return activation_names[i].name;
}

double read_positive(json j, double fallback) {
    double number = json_number_or(j, fallback);
    if (!(number > 0 && isfinite(number))) json_fail(j, TD_ERROR_FORMAT, "must be a number above 0");
    return number;
}

static void read_setting(json root, const setting *s, td_model_config *config) {
    void *field = (char *)config + s->offset;
    json j = json_field(root, s->key);
    if (s->alias) j = either(json_field(root, s->alias), j);
    bool null = is_null(root, s->key), usual = s->fallback != 0 && !null; // Python takes None as false
    switch (s->kind) {
    case SETTING_SIZE:
        *(int64_t *)field = json_integer_or(j, 1, MAX_LAYER_SIZE, null ? 0 : (int64_t)s->fallback);
        break;
    case SETTING_RANK:
        *(int64_t *)field = json_integer_or(j, 1, MAX_LAYER_SIZE, null ? TD_NO_RANK : (int64_t)s->fallback);
        break;
    case SETTING_NUMBER: *(double *)field = read_positive(j, s->fallback); break;
    case SETTING_FLAG: *(bool *)field = json_boolean_or(j, usual); break;
    case SETTING_NOT_FLAG: *(bool *)field = !json_boolean_or(j, usual); break;
    case SETTING_ACTIVATION: *(td_activation *)field = read_activation(j); break;
    case SETTING_FIXED:
        if (json_boolean_or(j, usual) != (s->fallback != 0))
            json_fail(j, TD_ERROR_UNSUPPORTED, "must be %s: Treadle lacks the other form",
                      s->fallback != 0 ? "true" : "false");
        break;
    }
}

static void write_setting(json root, const setting *s, const td_model_config *config) {
    const void *field = (const char *)config + s->offset;
    switch (s->kind) {
    case SETTING_SIZE:
    case SETTING_RANK:
        if (*(const int64_t *)field == TD_NO_RANK)
            json_put_null(root, s->key);
        else
            json_put_integer(root, s->key, *(const int64_t *)field);
        break;
    case SETTING_NUMBER: json_put_number(root, s->key, *(const double *)field); break;
    case SETTING_FLAG: json_put_boolean(root, s->key, *(const bool *)field); break;
    case SETTING_NOT_FLAG: json_put_boolean(root, s->key, !*(const bool *)field); break;
    case SETTING_ACTIVATION:
        json_put_text(root, s->key, activation_name(*(const td_activation *)field));
        break;
    case SETTING_FIXED: json_put_boolean(root, s->key, s->fallback != 0); break;
    }
}

static td_family read_family(json root) {
    json type = json_field(root, "model_type");
    for (int family = 0; family < FAMILY_COUNT; family++)
        if (strcmp(json_text(type), hub_families[family].model_type) == 0) return (td_family)family;
    json_fail(type, TD_ERROR_UNSUPPORTED,
              "is \"%s\", a family that Treadle lacks; it has gpt2, llama, mistral, qwen2, qwen3, smollm3 "
              "and deepseek_v3",
              json_text(type));
    return TD_LLAMA;
}

static void read_config(td_context *c, json root, td_model_config *config) {
    td_family family = config->block.family = read_family(root);
    for (const setting *s = hub_families[family].settings; s->key; s++)
        read_setting(root, s, config);
    if (block_styles[family].rotary) read_rotary(root, config);
    read_layer_kinds(root, config);

    json dense = json_field(root, "first_k_dense_replace"),
         quantized = json_field(root, "quantization_config");
    if (block_styles[family].latent && json_integer_or(dense, 0, INT64_MAX, 3) < config->layers)
        json_fail(dense, TD_ERROR_UNSUPPORTED,
                  "leaves layers with a mixture of experts, which Treadle lacks");
    if (json_present(quantized))
        json_fail(quantized, TD_ERROR_UNSUPPORTED,
                  "is set, but Treadle reads only f32, f16 and bf16 weights from a folder");
    json overrides = json_field(root, "per_layer_config");
    if (json_is(overrides, json_type_object) && json_first_entry(overrides))
        json_fail(overrides, TD_ERROR_UNSUPPORTED, "is set, but Treadle's layers all have the same sizes");
    json causal = json_field(root, "is_causal");
    if (!json_boolean_or(causal, true)) json_fail(causal, TD_ERROR_UNSUPPORTED, "must be true in a decoder");
    if (context_ok(c) && !config_resolve(c, root.source, config)) c->failure.status = TD_ERROR_FORMAT;
}

// A token id that lies inside the vocabulary, or else -1: configs often keep a default that does not.
static int32_t read_id(json j, const td_model *model) {
    int64_t id = json_integer_or(j, INT32_MIN, INT32_MAX, -1);
    return id >= 0 && id < model->config.vocabulary ? (int32_t)id : -1;
}

void model_add_end_id(failure *f, td_model *model, int32_t id) {
    for (size_t i = 0; i < model->end_ids.count; i++)
        if (model->end_ids.items[i] == id) return;
    if (id >= 0) (void)LIST_PUSH(f, model->end_ids, id);
}

static void read_end_ids(json root, td_model *model) {
    json ends = json_field(root, "eos_token_id");
    bool is_list = json_is(ends, json_type_array);
    for (size_t i = 0; i < (is_list ? json_count(ends) : 1); i++)
        model_add_end_id(root.f, model, read_id(is_list ? json_item(ends, i) : ends, model));
}

static double read_within(json j, double most) {
    double number = json_number_or(j, 0);
    if (!(number >= 0 && number <= most)) json_fail(j, TD_ERROR_FORMAT, "must be from 0 to %g", most);
    return number;
}

// As in transformers, a model is greedy unless it asks to be sampled.
static td_sampling read_sampling(json root) {
    json temperature = json_field(root, "temperature");
    return (td_sampling){
        .repeat_penalty = read_within(json_field(root, "repetition_penalty"), 1e9),
        .greedy =
            !json_boolean_or(json_field(root, "do_sample"), false) || json_number_or(temperature, 1) == 0,
        .temperature = read_within(temperature, 1e9),
        .top_k = larger(json_integer_or(json_field(root, "top_k"), -1, INT64_MAX, 0), 0),
        .top_p = read_within(json_field(root, "top_p"), 1),
        .min_p = read_within(json_field(root, "min_p"), 1),
    };
}

// Settings that change which tokens transformers generates, each with the number at which it does nothing.
// Lists do nothing when empty, and all of them when null or false.
static const struct {
    const char *key;
    double neutral;
    bool of_sampling; // it does nothing to a greedy model
} lacking_settings[] = {
    {"num_beams", 1},
    {"penalty_alpha", 0},
    {"guidance_scale", 1},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"typical_p", 1, true},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
    {"top_h", NAN, true},
    {"forced_bos_token_id", NAN},
    {"forced_eos_token_id", NAN},
    {"suppress_tokens", NAN},
    {"begin_suppress_tokens", NAN},
    {"bad_words_ids", NAN},
    {"force_words_ids", NAN},
    {"sequence_bias", NAN},
    {"exponential_decay_length_penalty", NAN},
    {"stop_strings", NAN},
    {"dola_layers", NAN},
    {"token_healing", NAN},
    {"watermarking_config", NAN},
};

static bool has_effect(json j, double neutral) {
    if (json_is(j, json_type_array)) return json_count(j) > 0;
    if (json_is(j, json_type_boolean)) return json_boolean(j);
    if (json_is(j, json_type_int) || json_is(j, json_type_double)) return json_number(j) != neutral;
    return json_present(j);
}

// A setting that is lacking stops only generation: scores and training do not depend on it.
static void read_generation(td_model *model, json root) {
    model->sampling = read_sampling(root);
    model->no_generation = (failure){0};
    root.f = &model->no_generation;
    for (size_t i = 0; i < LENGTH(lacking_settings); i++) {
        json j = json_field(root, lacking_settings[i].key);
        if (has_effect(j, lacking_settings[i].neutral) &&
            !(lacking_settings[i].of_sampling && model->sampling.greedy))
            json_fail(j, TD_ERROR_UNSUPPORTED,
                      "asks for a way of generating that Treadle lacks; remove it to generate without it");
    }
}

// config.json is written anew when a model is saved, so such settings move to a file that is kept as it is.
static void keep_lacking_settings(td_model *model, json config) {
    json root = generation_to_json(config.f, model);
    for (size_t i = 0; i < LENGTH(lacking_settings); i++) {
        json j = json_field(config, lacking_settings[i].key);
        if (has_effect(j, lacking_settings[i].neutral)) json_put_value(root, lacking_settings[i].key, j);
    }
    char *text = json_format(root);
    if (text) companion_set(config.f, model, GENERATION_FILE, text, strlen(text));
    json_release(root);
}

void settings_read(td_context *c, td_model *model, json config, json generation) {
    read_config(c, config, &model->config);
    read_generation(model, either(generation, config));
    model->start_id =
        read_id(either(json_field(config, "bos_token_id"), json_field(generation, "bos_token_id")), model);
    model->padding_id = read_id(json_field(config, "pad_token_id"), model);
    read_end_ids(config, model);
    read_end_ids(generation, model);
    if (failed(&model->no_generation) && !json_present(generation)) keep_lacking_settings(model, config);
}

void generation_read(td_model *model, json generation) {
    read_generation(model, generation);
    read_end_ids(generation, model);
}

static void put_id(json root, const char *key, int32_t id) {
    if (id < 0)
        json_put_null(root, key);
    else
        json_put_integer(root, key, id);
}

static void put_special_ids(json root, const td_model *model) {
    put_id(root, "bos_token_id", model->start_id);
    put_id(root, "pad_token_id", model->padding_id);
    if (model->end_ids.count <= 1) {
        put_id(root, "eos_token_id", model->end_ids.count ? model->end_ids.items[0] : -1);
        return;
    }
    json ends = json_put_array(root, "eos_token_id");
    for (size_t i = 0; i < model->end_ids.count; i++)
        json_put_integer(ends, NULL, model->end_ids.items[i]);
}

json settings_to_json(failure *f, const td_model *model) {
    const td_model_config *config = &model->config;
    const hub_family *hub = &hub_families[config->block.family];
    const block_style *style = &block_styles[config->block.family];
    json root = json_new(f);
    json_put_text(json_put_array(root, "architectures"), NULL, hub->architecture);
    json_put_text(root, "model_type", hub->model_type);
    for (const setting *s = hub->settings; s->key; s++)
        write_setting(root, s, config);
    if (style->rotary) write_rotary(root, config);
    write_layer_kinds(root, config);
    if (style->latent) {
        json_put_integer(root, "first_k_dense_replace", config->layers);
        json_put_integer(root, "num_nextn_predict_layers", 0);
    }
    put_special_ids(root, model);
    return root;
}

json generation_to_json(failure *f, const td_model *model) {
    json root = json_new(f);
    const td_sampling *s = &model->sampling;
    put_special_ids(root, model);
    json_put_boolean(root, "do_sample", !s->greedy);
    if (s->repeat_penalty != 0) json_put_number(root, "repetition_penalty", s->repeat_penalty);
    if (s->greedy) return root;
    json_put_number(root, "temperature", OR_DEFAULT(s->temperature, 1));
    json_put_integer(root, "top_k", s->top_k); // left out, transformers would take 50
    if (s->top_p != 0) json_put_number(root, "top_p", s->top_p);
    if (s->min_p != 0) json_put_number(root, "min_p", s->min_p);
    return root;
}
