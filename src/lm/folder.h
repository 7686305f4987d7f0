// The files of a Hugging Face folder.
#pragma once

#include "lm/family.h"

#define CONFIG_FILE "config.json"
#define WEIGHTS_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"
#define GENERATION_FILE "generation_config.json"
#define TOKENIZER_FILE "tokenizer.json"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define TEMPLATE_FILE "chat_template.jinja"

// The files that go with a model's weights and that training does not change. NULL ends the list.
extern const char *const companion_names[];

// The model's copy of that file, or NULL.
const companion *companion_named(const td_model *model, const char *name);
