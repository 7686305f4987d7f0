// The inside of an adapter, and its PEFT folder.
#pragma once

#include "format/file_names.h"
#include "format/json.h"
#include "lm/model.h"

// What an adapter records of its base, as text. All are "" where it records nothing.
typedef struct base_identity {
    char hash[24];    // of all its tensors, as they are stored
    char storage[64]; // how they are: the format, a type and the bytes
    char sample[512]; // a few weights, by which it is known in another storage
} base_identity;

typedef enum adapter_part { PART_DOWN, PART_UP, PART_ROWS, PART_COUNT } adapter_part;

// What an adapter does to one parameter of its base. Any part may be NULL.
typedef struct change {
    td_tensor *parts[PART_COUNT]; // held by the adapter's map
    td_tensor *tokens;            // i32: which rows PART_ROWS replaces; retained
} change;

struct adapter {
    int64_t rank;
    double alpha;
    bool stabilised; // the scale is alpha over the rank's root, not over the rank
    base_identity base;
    td_map *parameters;
    size_t count; // of the base's parameters, and so of the changes
    change changes[];
};

// One with no changes yet.
adapter *adapter_begin(td_context *c, const td_model *model);
void adapter_destroy(td_context *c, adapter *a); // accepts NULL

// `weight_name`, which ends in "weight", with that replaced by what PEFT calls the part.
typedef struct part_name {
    char text[160];
} part_name;

part_name name_of_part(const char *weight_name, adapter_part part);
td_shape shape_of_part(const adapter *a, const td_model *model, size_t index, adapter_part part);
void adapter_put(td_context *c, adapter *a, const td_model *model, size_t index, adapter_part part,
                 td_tensor *x);

// Whether a parameter is a linear layer's weight in a block, or a table with a row for each token.
bool takes_low_rank(const td_model *model, size_t index);
bool takes_rows(const td_model *model, size_t index);

// Makes `a`, which may be NULL, the model's in place of any other. After a failure it destroys `a` instead.
void model_take_adapter(td_context *c, td_model *model, adapter *a);

// `x`, the plain values of parameter number `index`, with the model's adapter merged in, if it has one.
td_tensor *adapter_merged(td_context *c, const td_model *model, size_t index, td_tensor *x);

// The base (adapter_base.c).

// Of all the tensors of a folder or file, as they are stored.
uint64_t hash_of_weights(td_context *c, const char *path);

base_identity identify_base(td_context *c, const td_model *model);

// Fails unless the model is the `recorded` base. One that was `chosen` may also be it in another storage.
void check_base(td_context *c, const td_model *model, const char *folder, const base_identity *recorded,
                bool chosen);

// The folder (adapter_files.c).

bool is_adapter_folder(failure *f, const char *path);

// Fails if the folder's settings are beyond Treadle, and otherwise returns its base's name as
// td_adapter_base.
char *adapter_inspect(td_context *c, const char *folder);

void adapter_read(td_context *c, td_model *model, const char *folder, bool base_was_chosen);
void adapter_write_weights(td_context *c, const td_model *model, output *out);
json adapter_to_json(td_context *c, const td_model *model); // yours to json_release
