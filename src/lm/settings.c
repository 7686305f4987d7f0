// Reading and writing config.json.
#include "lm/settings.h"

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

void settings_read(td_context *c, td_model *model, json config, json generation) {
    read_config(c, config, &model->config);
    read_ids_and_sampling(model, config, generation);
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
