// The files of a Hugging Face folder.
#pragma once

#include "format/file_names.h"
#include "lm/family.h"

// The files that go with a model's weights and that training does not change. NULL ends the list.
extern const char *const companion_names[];

// Makes `bytes`, which it takes over, the model's copy of that file. `name` must outlive the model. Returns
// whether they differ from what it had.
bool companion_set(failure *f, td_model *model, const char *name, char *bytes, size_t size);

// The model's copy of that file, or NULL.
const companion *companion_named(const td_model *model, const char *name);

// The object in its copy of the file that `path` ends in, or an absent value. `path` must outlive it.
json companion_json(failure *f, const td_model *model, const char *path);

// td_model_save with `overwrite`, for a caller that holds the folder's lock (save.c).
void model_save_under_lock(td_context *c, const td_model *model, const char *folder);

// Reads a folder into a model that has just been begun (load.c).
void folder_load(td_context *c, td_model *model, const char *folder, weights_use use);

// The part of that which makes its network, once it has its config (load_weights.c).
void folder_read_weights(td_context *c, td_model *model, const char *folder, weights_use use);

// Gives a loaded model the companions that an adapter's folder has, in place of its own.
void folder_load_companions(td_context *c, td_model *model, const char *folder);
