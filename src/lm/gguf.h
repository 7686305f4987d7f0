// Models in GGUF files, as llama.cpp spells them.
#pragma once

#include "format/gguf.h"
#include "format/tensor_file.h"
#include "lm/model.h"

// Tensors (gguf_names.c).

#define GGUF_OUTPUT_NAME "output.weight"
#define GGUF_DIVISORS_NAME "rope_freqs.weight"

// The name in a file of the parameter that the decoder calls `name`.
gguf_name gguf_name_of(td_family family, const char *name);

// Files hold latent attention's "latent_up" as each head's key matrix, transposed, and its value matrix.
// These are their names and shapes, or false for any other parameter.
bool gguf_latent_parts(const td_block_options *o, const char *name, gguf_tensor parts[2]);

// Rotary embedding pairs rows i and i + width / 2 of a head, where most files pair 2i and 2i + 1.
typedef struct row_order {
    int64_t period, width; // the last `width` of each `period` rows are paired; 0: the orders are the same
} row_order;

row_order gguf_row_order(const td_block_options *o, const char *name);
int64_t row_in_file(row_order order, int64_t row);

typedef enum row_direction { TO_FILE, FROM_FILE } row_direction;

td_tensor *reorder_rows(td_context *c, td_tensor *x, row_order order, row_direction direction);

// The config (gguf_settings.c), and its rotary embedding (gguf_rotary.c). `architecture` begins their keys.

void gguf_read_config(td_context *c, const td_tensor_file *file, td_model_config *config);
void gguf_write_config(failure *f, gguf_metadata *m, const td_model_config *config);

void gguf_read_rotary(td_context *c, const td_tensor_file *file, const char *architecture,
                      td_model_config *config);
void gguf_write_rotary(failure *f, gguf_metadata *m, const char *architecture, const td_block_options *o);

// Whether the scaling is written as a tensor of each pair's divisor.
bool gguf_lists_divisors(const td_block_options *o);

// `gguf_key(architecture, "block_count").text` lives to the end of its statement.
gguf_name gguf_key(const char *architecture, const char *setting);

// Fails, saying that GGUF has no form for a model with `what`.
void gguf_refuse(failure *f, const gguf_metadata *m, const char *what);

// The tokenizer, the special ids, the chat template and the sampling (gguf_text.c).

void gguf_read_text_settings(td_context *c, const gguf_metadata *m, td_model *model);
void gguf_write_text_settings(failure *f, gguf_metadata *m, const td_model *model);

// Whole models (gguf_load.c and gguf_save.c).

void gguf_load(td_context *c, td_model *model, const char *path, weights_use use);
td_tensor *gguf_read_parameter(td_context *c, const td_model *model, const char *name, td_shape shape);

// The type is TD_WEIGHTS_SOURCE only for a model whose weights are still in a GGUF file.
void gguf_save(td_context *c, const td_model *model, output *out, td_convert_options options);
