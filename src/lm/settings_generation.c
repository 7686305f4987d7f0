// The sampling and the special ids, in generation_config.json and config.json.
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "lm/folder.h"
#include "lm/settings.h"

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

void read_ids_and_sampling(td_model *model, json config, json generation) {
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

void put_special_ids(json root, const td_model *model) {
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
