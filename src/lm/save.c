// Writing a model as a Hugging Face folder.
#include <string.h>

#include "format/safetensors.h"
#include "lm/adapter.h"
#include "lm/folder.h"
#include "text/tokenizer.h"
#include "treadle/view.h"

typedef struct saving {
    failure *f;
    const char *folder;
    const td_model *model;
    td_convert_options options;
    td_dtype dtype;
    staging files; // the weights last
    output *mark;  // the config, without which the folder is no model
} saving;

static output *begin_file(saving *s, const char *name) {
    char *path = path_join(s->f, s->folder, name);
    output *out = path ? staging_add(s->f, &s->files, path) : NULL;
    td_free(path);
    return out;
}

static void write_mark(saving *s, const char *name, json root) {
    char *path = path_join(s->f, s->folder, name);
    s->mark = output_begin(s->f, path);
    if (s->mark) json_write(root, s->mark);
    json_release(root);
    td_free(path);
}

static void add_document(saving *s, const char *name, json root) {
    output *out = begin_file(s, name);
    if (out) json_write(root, out);
    json_release(root);
}

// Whether a file of that name is written from the model's own state.
static bool is_made_anew(const td_model *model, const char *name) {
    if (strcmp(name, GENERATION_FILE) == 0) return !companion_named(model, name);
    bool is_tokenizers = strcmp(name, TOKENIZER_FILE) == 0 || strcmp(name, TOKENIZER_CONFIG_FILE) == 0;
    return is_tokenizers && model->tokenizer && !companion_named(model, name);
}

static void add_companions(saving *s, const td_model *model) {
    char *inner =
        companion_named(model, TOOLS_TEMPLATE_FILE) ? path_join(s->f, s->folder, TEMPLATES_FOLDER) : NULL;
    if (inner) folder_make(s->f, inner);
    td_free(inner);
    for (size_t i = 0; i < model->companions.count; i++) {
        const companion *file = &model->companions.items[i];
        output *out = begin_file(s, file->name);
        if (out) output_write(s->f, out, file->bytes, file->size);
    }
    if (is_made_anew(model, GENERATION_FILE))
        add_document(s, GENERATION_FILE, generation_to_json(s->f, model));
    if (is_made_anew(model, TOKENIZER_FILE))
        add_document(s, TOKENIZER_FILE, tokenizer_to_json(s->f, model->tokenizer));
    if (is_made_anew(model, TOKENIZER_CONFIG_FILE))
        add_document(s, TOKENIZER_CONFIG_FILE,
                     tokenizer_config_json(s->f, model->tokenizer, model->config.context));
}

// `x`, which stands for parameter number `index`, as the file lays it out.
static td_tensor *as_stored(td_context *c, const td_model *model, size_t index, td_tensor *x) {
    const char *name = td_map_name(td_model_parameters(model), index);
    return hub_transposes(model->config.block.family, name, td_rank(x)) ? td_transpose(c, x, 0, 1) : x;
}

static td_tensor *stored_values(td_context *c, size_t index, const void *user) {
    const saving *s = user;
    const td_map *parameters = td_model_parameters(s->model);
    if (s->options.progress)
        s->options.progress((double)index / (double)td_map_count(parameters), s->options.user);
    td_tensor *x = model_values(c, s->model, index);
    check_storable(c, s->folder, td_map_name(parameters, index), x, encoding_of_floats(s->dtype));
    return as_stored(c, s->model, index, x);
}

static void add_weights(td_context *c, saving *s, const td_model *model) {
    const td_map *parameters = td_model_parameters(model);
    td_map *stored = td_map_create(c);
    td_scope scope = td_scope_begin(c);
    for (size_t i = 0; i < td_map_count(parameters); i++)
        td_map_add(c, stored, hub_name_of(model->config.block.family, td_map_name(parameters, i), true).text,
                   as_stored(c, model, i, placeholder(c, td_shape_of(td_map_tensor(parameters, i)))));
    td_safetensors_options options = {.metadata = &(td_metadata){"format", "pt"},
                                      .metadata_count = 1,
                                      .convert_floats = true,
                                      .float_dtype = s->dtype};
    output *out = begin_file(s, WEIGHTS_FILE);
    if (out) safetensors_write_made(c, out, stored, options, stored_values, s);
    td_scope_end(c, scope);
    td_map_destroy(c, stored);
}

static void add_config(saving *s) {
    static const char *const dtype_names[] = {
        [TD_F32] = "float32", [TD_F16] = "float16", [TD_BF16] = "bfloat16"};
    json root = settings_to_json(s->f, s->model);
    json_put_text(root, "dtype", dtype_names[s->dtype]);
    json_put_text(root, "torch_dtype", dtype_names[s->dtype]);
    write_mark(s, CONFIG_FILE, root);
}

static bool folder_holds(saving *s, const char *name) {
    return path_exists_in(s->f, s->folder, name);
}

static void list_if_present(saving *s, names *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(name, list->items[i]) == 0) return;
    char *copy = folder_holds(s, name) ? allocate_text(s->f, "%s", name) : NULL;
    if (copy && !LIST_PUSH(s->f, *list, copy)) td_free(copy);
}

static void remove_if_present(saving *s, const char *name) {
    char *path = folder_holds(s, name) ? path_join(s->f, s->folder, name) : NULL;
    if (path) file_remove(s->f, path);
    td_free(path);
}

// The weight files that the folder's index lists. An index that cannot be understood lists none.
static void list_shards(saving *s, names *list) {
    failure reading = {0};
    char *path = folder_holds(s, INDEX_FILE) ? path_join(s->f, s->folder, INDEX_FILE) : NULL;
    if (!path) return;
    json index = json_read(&reading, path), weight_map = json_field(index, "weight_map");
    JSON_EACH_KEY(weight_map, tensor) {
        const char *shard = json_text(json_field(weight_map, tensor));
        if (!strchr(shard, '/') && path_ends_with(shard, ".safetensors") && strcmp(shard, WEIGHTS_FILE) != 0)
            list_if_present(s, list, shard);
    }
    if (reading.status == TD_ERROR_MEMORY || reading.status == TD_ERROR_FILE)
        fail(s->f, reading.status, "%s", reading.message);
    json_release(index);
    td_free(path);
}

// What makes a folder a model's or an adapter's. NULL ends the list.
static const char *const model_files[] = {CONFIG_FILE,         WEIGHTS_FILE,         INDEX_FILE,
                                          ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, NULL};

static void refuse_each_present(saving *s, const char *const *files) {
    for (; *files; files++)
        if (folder_holds(s, *files))
            fail(s->f, TD_ERROR_FILE, "%s: %s exists already; choose another folder, or ask to overwrite",
                 s->folder, *files);
}

// What would be left of an earlier model, and be read as part of this one. An index follows its shards.
static names list_leftovers(saving *s, bool adapter_only) {
    names list = {0};
    bool held_a_model = false;
    for (const char *const *name = model_files; *name; name++)
        held_a_model |= folder_holds(s, *name);
    for (const char *const *name = companion_names; held_a_model && *name; name++)
        if (!companion_named(s->model, *name) && !is_made_anew(s->model, *name))
            list_if_present(s, &list, *name);
    list_shards(s, &list);
    list_if_present(s, &list, INDEX_FILE);
    list_if_present(s, &list, adapter_only ? CONFIG_FILE : ADAPTER_CONFIG_FILE);
    list_if_present(s, &list, adapter_only ? WEIGHTS_FILE : ADAPTER_WEIGHTS_FILE);
    return list;
}

// Nothing earlier is touched until all that is new is on the disk. New weights alone then arrive in one
// rename. If more changes, the folder has no config meanwhile, so that a kill cannot leave two models that
// load as one.
static void replace_files(saving *s, const names *leftovers) {
    bool only_weights = leftovers->count == 0 && output_changes_nothing(s->f, s->mark);
    for (size_t i = 0; i < s->files.count; i++) {
        if (only_weights && i + 1 < s->files.count)
            only_weights = output_changes_nothing(s->f, s->files.items[i]);
        output_sync(s->f, s->files.items[i]);
    }
    if (output_sync(s->f, s->mark) && !only_weights) {
        remove_if_present(s, CONFIG_FILE);
        remove_if_present(s, ADAPTER_CONFIG_FILE);
    }
    staging_end(s->f, &s->files);
    for (size_t i = 0; i < leftovers->count; i++)
        remove_if_present(s, leftovers->items[i]);
    output_end(s->f, s->mark);
}

static void add_model(td_context *c, saving *s, bool adapter_only) {
    add_companions(s, s->model);
    if (adapter_only) {
        output *out = begin_file(s, ADAPTER_WEIGHTS_FILE);
        if (out) adapter_write_weights(c, s->model, out);
        write_mark(s, ADAPTER_CONFIG_FILE, adapter_to_json(c, s->model));
    } else {
        add_weights(c, s, s->model);
        add_config(s);
    }
}

static void save_folder(td_context *c, const td_model *model, const char *folder, td_convert_options options,
                        bool adapter_only) {
    saving s = {&c->failure, folder, model, options};
    s.dtype = options.type == TD_WEIGHTS_F16 ? TD_F16 : options.type == TD_WEIGHTS_BF16 ? TD_BF16 : TD_F32;
    if (!options.overwrite) {
        refuse_each_present(&s, model_files);
        refuse_each_present(&s, companion_names);
    }
    names leftovers = list_leftovers(&s, adapter_only);
    if (context_ok(c)) add_model(c, &s, adapter_only);
    replace_files(&s, &leftovers);
    names_free(&leftovers);
}

static void lock_and_save(td_context *c, const td_model *model, const char *folder,
                          td_convert_options options, bool adapter_only) {
    folder_make(&c->failure, folder);
    folder_lock lock = folder_lock_take(&c->failure, folder);
    save_folder(c, model, folder, options, adapter_only);
    folder_unlock(&lock);
}

void model_save_as(td_context *c, const td_model *model, const char *folder, td_convert_options options) {
    lock_and_save(c, model, folder, options, false);
}

void model_save_under_lock(td_context *c, const td_model *model, const char *folder) {
    save_folder(c, model, folder, (td_convert_options){TD_WEIGHTS_F32, .overwrite = true}, model->adapter);
}

void td_model_save(td_context *c, const td_model *model, const char *folder, td_model_save_options options) {
    if (!check_model(c, "model_save", model)) return;
    if (!folder)
        refuse(c, "model_save: folder is NULL");
    else if (model->adapter && path_holds(folder, model->path) && path_holds(model->path, folder))
        refuse(c, "%s: this is the adapter's base; choose another folder", folder);
    else
        lock_and_save(c, model, folder, (td_convert_options){TD_WEIGHTS_F32, options.overwrite},
                      model->adapter);
}
