// What the files that read and write config.json share.
#pragma once

#include "lm/family.h"

// The first of two fields that is present.
static inline json either(json first, json second) {
    return json_present(first) ? first : second;
}

// Whether the key is there with the value null, which is not always the same as leaving it out.
static inline bool is_null(json object, const char *key) {
    return !json_present(json_field(object, key)) && json_object_object_get_ex(object.value, key, NULL);
}

double read_positive(json j, double fallback);

// The rotary base and scaling (settings_rotary.c). Reading needs the family's table read first.
void read_rotary(json root, td_model_config *config);
void write_rotary(json root, const td_model_config *config);

// The window, and the layers that lack it or rotation (settings_layers.c). Likewise.
void read_layer_kinds(json root, td_model_config *config);
void write_layer_kinds(json root, const td_model_config *config);

// The special ids and the sampling (settings_generation.c). Reading needs the vocabulary's size.
void read_ids_and_sampling(td_model *model, json config, json generation);
void put_special_ids(json root, const td_model *model);
