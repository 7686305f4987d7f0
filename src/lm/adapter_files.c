// An adapter's two files, as PEFT writes and reads them.
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "format/safetensors.h"
#include "format/tensor_file.h"
#include "lm/adapter.h"
#include "lm/family.h"
#include "treadle/adapter.h"
#include "treadle/product.h"

#define TOKENS_KEY "trainable_token_indices"
#define BASE_KEY "base_model_name_or_path"

// These are read, or make no difference once the adapter is trained. Any other setting must be off, so that
// one which PEFT gains later is refused too.
static const char *const harmless_keys[] = {
    "peft_type",
    "r",
    "lora_alpha",
    "use_rslora",
    TOKENS_KEY,
    BASE_KEY,
    "bias",
    "init_lora_weights",
    "task_type",
    "auto_mapping",
    "peft_version",
    "revision",
    "inference_mode",
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
    "lora_dropout",
    "fan_in_fan_out",
    "megatron_core",
    "qalora_group_size",
    "eva_config",
    "runtime_config",
    "ensure_weight_tying",
};

// The other ways to start an adapter also change the base's weights.
static const char *const harmless_starts[] = {"gaussian", "eva", "orthogonal"};

static const struct {
    const char *key;
    size_t offset, size;
} identity_fields[] = {
#define FIELD(name)                                                                                          \
    { "base_" #name, offsetof(base_identity, name), sizeof((base_identity *)0)->name }
    FIELD(hash),
    FIELD(storage),
    FIELD(sample),
#undef FIELD
};

static bool is_among(const char *text, const char *const *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(text, list[i]) == 0) return true;
    return false;
}

static bool is_off(json j) {
    if (json_is(j, json_type_object)) return json_object_object_length(j.value) == 0;
    if (json_is(j, json_type_array)) return json_count(j) == 0;
    return !json_object_get_boolean(j.value);
}

static void refuse_setting(json j) {
    char *value = json_format(j);
    if (value)
        json_fail(j, TD_ERROR_UNSUPPORTED, "is %.60s, which Treadle lacks; merge the adapter with PEFT first",
                  value);
    td_free(value);
}

static void check_settings(json root) {
    json kind = json_field(root, "peft_type"), bias = json_field(root, "bias");
    json start = json_field(root, "init_lora_weights"), task = json_field(root, "task_type");
    if (strcmp(json_text(kind), "LORA") != 0) refuse_setting(kind);
    if (strcmp(json_text_or(task, "CAUSAL_LM"), "CAUSAL_LM") != 0) refuse_setting(task);
    if (strcmp(json_text_or(bias, "none"), "none") != 0) refuse_setting(bias);
    if (json_is(start, json_type_string) &&
        !is_among(json_text(start), harmless_starts, LENGTH(harmless_starts)))
        refuse_setting(start);
    JSON_EACH_KEY(root, key) {
        if (!is_among(key, harmless_keys, LENGTH(harmless_keys)) && !is_off(json_field(root, key)))
            refuse_setting(json_field(root, key));
    }
}

bool is_adapter_folder(failure *f, const char *path) {
    return path_kind_of(path) == PATH_FOLDER && path_exists_in(f, path, ADAPTER_CONFIG_FILE);
}

char *adapter_inspect(td_context *c, const char *folder) {
    if (!path_exists_in(&c->failure, folder, ADAPTER_WEIGHTS_FILE) &&
        path_exists_in(&c->failure, folder, "adapter_model.bin"))
        td_fail(c, TD_ERROR_UNSUPPORTED,
                "%s: the weights are a PyTorch pickle, with no " ADAPTER_WEIGHTS_FILE
                "; save the adapter again with PEFT",
                folder);
    char *path = path_join(&c->failure, folder, ADAPTER_CONFIG_FILE);
    json root = json_read(&c->failure, path);
    check_settings(root);
    const char *name = json_text_or(json_field(root, BASE_KEY), "");
    bool is_on_hub = *name && path_kind_of(name) == PATH_MISSING;
    const char *revision = is_on_hub ? json_text_or(json_field(root, "revision"), "") : "";
    char *base = allocate_text(&c->failure, "%s%s%s", name, *revision ? "@" : "", revision);
    json_release(root);
    td_free(path);
    return base;
}

char *td_adapter_base(td_context *c, const char *path) {
    if (!path) return refuse(c, "adapter_base: path is NULL");
    return context_ok(c) && is_adapter_folder(&c->failure, path) ? adapter_inspect(c, path) : NULL;
}

static hub_name hub_name_at(const td_model *model, size_t index) {
    return hub_name_of(model->config.block.family, td_map_name(td_model_parameters(model), index), true);
}

static part_name stored_name(const td_model *model, size_t index, adapter_part part) {
    part_name weight;
    snprintf(weight.text, sizeof weight.text, "base_model.model.%s", hub_name_at(model, index).text);
    return name_of_part(weight.text, part);
}

// The layer that holds a parameter, such as "model.embed_tokens".
static hub_name module_at(const td_model *model, size_t index) {
    hub_name name = hub_name_at(model, index);
    *strrchr(name.text, '.') = '\0';
    return name;
}

// A list is for the token embedding. An object has a list for each layer, named by the end of its path.
static json tokens_listed(json given, const td_model *model, size_t index) {
    json none = {given.f};
    if (!json_is(given, json_type_object))
        return strcmp(hub_name_at(model, index).text, HUB_OUTPUT_NAME) == 0 ? none : given;
    JSON_EACH_KEY(given, key) {
        if (path_ends_with(module_at(model, index).text, key)) return json_field(given, key);
    }
    return none;
}

static td_tensor *read_tokens(td_context *c, json list, int64_t vocabulary) {
    size_t count = json_count(list);
    int32_t *ids = count ? allocate(&c->failure, count * sizeof *ids) : NULL;
    bool *seen = ids ? allocate_zeroed(&c->failure, (size_t)vocabulary, sizeof *seen) : NULL;
    for (size_t i = 0; seen && i < count && context_ok(c); i++) {
        ids[i] = (int32_t)json_integer(json_item(list, i), 0, vocabulary - 1);
        if (seen[ids[i]]) json_fail(list, TD_ERROR_FORMAT, "has the token %d twice", ids[i]);
        seen[ids[i]] = true;
    }
    td_tensor *tokens = ids ? td_from_array(c, TD_I32, TD_SHAPE((int64_t)count), ids) : NULL;
    td_free(seen);
    td_free(ids);
    return tokens;
}

typedef struct reading {
    const td_model *model;
    adapter *adapter;
    td_tensor_file *file;
    td_map *taken; // by their names in the file
} reading;

static void read_part(td_context *c, const reading *r, size_t index, adapter_part part) {
    part_name name = stored_name(r->model, index, part);
    td_shape shape = shape_of_part(r->adapter, r->model, index, part);
    const td_tensor_entry *entry = td_tensor_file_find(r->file, name.text);
    if (entry && !entry_has_shape(entry, shape))
        td_fail(c, TD_ERROR_FORMAT, "%s: \"%s\" is %s, but its rank and the base %s make it %s", entry->path,
                name.text, shape_text(entry->shape.rank, entry->shape.sizes).text, r->model->path,
                shape_text(2, shape.sizes).text);
    td_tensor *x = td_tensor_file_read_into(c, td_empty(c, TD_F32, shape), r->file, name.text);
    if (part != PART_ROWS && td_is_encoded(td_map_tensor(td_model_parameters(r->model), index)))
        x = td_encode(c, x);
    adapter_put(c, r->adapter, r->model, index, part, td_map_add(c, r->taken, name.text, x));
}

static void read_change(td_context *c, const reading *r, size_t index, json tokens) {
    td_scope scope = td_scope_begin(c);
    change *own = &r->adapter->changes[index];
    if (takes_rows(r->model, index))
        own->tokens =
            td_retain(c, read_tokens(c, tokens_listed(tokens, r->model, index), r->model->config.vocabulary));
    if (own->tokens) read_part(c, r, index, PART_ROWS);
    if (takes_low_rank(r->model, index) &&
        td_tensor_file_find(r->file, stored_name(r->model, index, PART_DOWN).text)) {
        read_part(c, r, index, PART_DOWN);
        read_part(c, r, index, PART_UP);
    }
    td_scope_end(c, scope);
}

static void check_all_taken(td_context *c, const reading *r, const char *path) {
    for (size_t i = 0; i < td_tensor_file_count(r->file); i++) {
        const char *name = td_tensor_file_entry(r->file, i)->name;
        if (!td_map_find(r->taken, name))
            td_fail(c, TD_ERROR_UNSUPPORTED,
                    "%s: \"%s\" adapts no linear layer in the blocks of %s; check the base, or merge the "
                    "adapter with PEFT first",
                    path, name, r->model->path);
    }
    if (td_map_count(r->taken) == 0) td_fail(c, TD_ERROR_FORMAT, "%s: it holds no tensors", path);
}

void adapter_read(td_context *c, td_model *model, const char *folder, bool base_was_chosen) {
    char *config_path = path_join(&c->failure, folder, ADAPTER_CONFIG_FILE);
    char *weights_path = path_join(&c->failure, folder, ADAPTER_WEIGHTS_FILE);
    json root = json_read(&c->failure, config_path);
    reading r = {model, adapter_begin(c, model), td_tensor_file_open(c, weights_path), td_map_create(c)};
    if (r.adapter && context_ok(c)) {
        r.adapter->rank = json_integer_or(json_field(root, "r"), 1, TD_MAX_ADAPTER_RANK, 8);
        r.adapter->alpha = json_number_or(json_field(root, "lora_alpha"), 8);
        r.adapter->stabilised = json_boolean_or(json_field(root, "use_rslora"), false);
        for (size_t i = 0; i < LENGTH(identity_fields); i++) {
            const char *text = td_tensor_file_find_metadata(r.file, identity_fields[i].key);
            snprintf((char *)&r.adapter->base + identity_fields[i].offset, identity_fields[i].size, "%s",
                     text ? text : "");
        }
        check_base(c, model, folder, &r.adapter->base, base_was_chosen);
        for (size_t i = 0; i < r.adapter->count && context_ok(c); i++)
            read_change(c, &r, i, json_field(root, TOKENS_KEY));
        check_all_taken(c, &r, weights_path);
    }
    model_take_adapter(c, model, r.adapter);
    td_map_destroy(c, r.taken);
    td_tensor_file_close(r.file);
    json_release(root);
    td_free(weights_path);
    td_free(config_path);
}

void adapter_write_weights(td_context *c, const td_model *model, output *out) {
    const adapter *a = model->adapter;
    td_scope scope = td_scope_begin(c);
    td_map *stored = td_map_create(c);
    for (size_t i = 0; i < a->count; i++)
        for (adapter_part part = 0; part < PART_COUNT; part++)
            if (a->changes[i].parts[part])
                td_map_add(c, stored, stored_name(model, i, part).text,
                           plain_values(c, a->changes[i].parts[part]));

    td_metadata metadata[1 + LENGTH(identity_fields)] = {{"format", "pt"}};
    for (size_t i = 0; i < LENGTH(identity_fields); i++)
        metadata[1 + i] =
            (td_metadata){identity_fields[i].key, (const char *)&a->base + identity_fields[i].offset};
    safetensors_write(c, out, stored,
                      (td_safetensors_options){.metadata = metadata, .metadata_count = LENGTH(metadata)});
    td_map_destroy(c, stored);
    td_scope_end(c, scope);
}

static const char *last_name(const char *module) {
    return strrchr(module, '.') ? strrchr(module, '.') + 1 : module;
}

// PEFT adapts every layer whose path ends in a listed name, so the short names serve unless some are left
// out.
static void put_targets(json list, const td_model *model) {
    const adapter *a = model->adapter;
    bool all = true;
    for (size_t i = 0; i < a->count; i++)
        all &= !takes_low_rank(model, i) || a->changes[i].parts[PART_DOWN];
    for (size_t i = 0; i < a->count; i++) {
        if (!a->changes[i].parts[PART_DOWN]) continue;
        hub_name module = module_at(model, i);
        const char *name = all ? last_name(module.text) : module.text;
        bool listed = false;
        for (size_t j = 0; all && j < json_count(list); j++)
            listed |= strcmp(json_text(json_item(list, j)), name) == 0;
        if (!listed) json_put_text(list, NULL, name);
    }
}

static void put_tokens(td_context *c, json root, const td_model *model) {
    for (size_t i = 0; i < model->adapter->count; i++) {
        td_tensor *tokens = model->adapter->changes[i].tokens;
        if (!tokens) continue;
        if (!json_present(json_field(root, TOKENS_KEY))) json_put_object(root, TOKENS_KEY);
        json list = json_put_array(json_field(root, TOKENS_KEY), last_name(module_at(model, i).text));
        td_scope scope = td_scope_begin(c);
        const int32_t *ids = td_const_data(c, tokens);
        for (int64_t j = 0; ids && j < td_count(tokens); j++)
            json_put_integer(list, NULL, ids[j]);
        td_scope_end(c, scope);
    }
}

json adapter_to_json(td_context *c, const td_model *model) {
    const adapter *a = model->adapter;
    json root = json_new(&c->failure);
    json_put_text(root, "peft_type", "LORA");
    json_put_text(root, "task_type", "CAUSAL_LM");
    bool is_text = utf8_valid_length(model->path, strlen(model->path)) == strlen(model->path);
    json_put_text(root, BASE_KEY, is_text ? model->path : NULL);
    json_put_integer(root, "r", a->rank);
    if (a->alpha < INT32_MAX && a->alpha > 0 && a->alpha == (int32_t)a->alpha)
        json_put_integer(root, "lora_alpha", (int32_t)a->alpha);
    else
        json_put_number(root, "lora_alpha", a->alpha);
    json_put_boolean(root, "use_rslora", a->stabilised);
    json_put_number(root, "lora_dropout", 0);
    json_put_text(root, "bias", "none");
    json_put_boolean(root, "fan_in_fan_out", hub_families[model->config.block.family].transposed_matrices);
    json_put_boolean(root, "inference_mode", true);
    put_targets(json_put_array(root, "target_modules"), model);
    put_tokens(c, root, model);
    return root;
}
