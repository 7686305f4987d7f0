// Reading a Hugging Face folder: its settings, its tokenizer, and the other files beside its weights.
#include <string.h>

#include "base/pool.h"
#include "base/system.h"
#include "lm/folder.h"
#include "text/tokenizer.h"

const char *const companion_names[] = {
    GENERATION_FILE,
    TOKENIZER_FILE,
    TOKENIZER_CONFIG_FILE,
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    TEMPLATE_FILE,
    (TOOLS_TEMPLATE_FILE),
    NULL,
};

const companion *companion_named(const td_model *model, const char *name) {
    for (size_t i = 0; i < model->companions.count; i++)
        if (strcmp(model->companions.items[i].name, name) == 0) return &model->companions.items[i];
    return NULL;
}

bool companion_set(failure *f, td_model *model, const char *name, char *bytes, size_t size) {
    companion *file = (companion *)companion_named(model, name);
    if (!bytes) return false;
    if (!file && !LIST_PUSH(f, model->companions, (companion){name, bytes, size})) td_free(bytes);
    if (!file) return true;
    bool differs = size != file->size || memcmp(bytes, file->bytes, size) != 0;
    td_free(file->bytes);
    *file = (companion){name, bytes, size};
    return differs;
}

// Returns whether they bring a new tokenizer.json.
static bool read_companions(failure *f, td_model *model, const char *folder) {
    bool has_new_tokenizer = false;
    for (const char *const *name = companion_names; *name; name++) {
        char *path = path_join(f, folder, *name);
        size_t size = 0;
        char *bytes =
            path && path_kind_of(path) == PATH_FILE ? file_read(f, path, JSON_MAX_BYTES, &size) : NULL;
        has_new_tokenizer |=
            companion_set(f, model, *name, bytes, size) && strcmp(*name, TOKENIZER_FILE) == 0;
        td_free(path);
    }
    return has_new_tokenizer;
}

json companion_json(failure *f, const td_model *model, const char *path) {
    const companion *file = path ? companion_named(model, path_name(path)) : NULL;
    if (!file) return (json){.f = f};
    json root = json_parse(f, path, file->bytes, file->size);
    json_expect(root, json_type_object);
    return root;
}

static void read_settings(td_context *c, td_model *model, const char *folder) {
    char *config_path = path_join(&c->failure, folder, CONFIG_FILE);
    char *generation_path = path_join(&c->failure, folder, GENERATION_FILE);
    if (config_path && path_kind_of(config_path) == PATH_MISSING)
        td_fail(c, TD_ERROR_FILE, "%s: it has no " CONFIG_FILE ", so it is not a model's folder", folder);
    json config = json_read(&c->failure, config_path);
    json generation = companion_json(&c->failure, model, generation_path);
    if (context_ok(c)) settings_read(c, model, config, generation);
    json_release(generation);
    json_release(config);
    td_free(generation_path);
    td_free(config_path);
}

void model_take_tokenizer(td_context *c, td_model *model, const char *path, td_tokenizer *tokenizer) {
    if (td_tokenizer_size(tokenizer) > model->config.vocabulary)
        td_fail(c, TD_ERROR_FORMAT, "%s: it has %d tokens, but the model's vocabulary is %lld", path,
                td_tokenizer_size(tokenizer), (long long)model->config.vocabulary);
    if (tokenizer && context_ok(c)) {
        if (tokenizer->end == NO_TOKEN && model->end_ids.count &&
            bpe_has_id(&tokenizer->bpe, model->end_ids.items[0]))
            tokenizer->end = model->end_ids.items[0];
        model->tokenizer = tokenizer_retain(tokenizer);
    } else if (td_error(c) != TD_ERROR_MEMORY) {
        model->no_tokenizer = c->failure;
        c->failure = (failure){0};
    }
    td_tokenizer_destroy(tokenizer);
}

static bool has_large_tokenizer(const td_model *model) {
    const companion *file = companion_named(model, TOKENIZER_FILE);
    return file && file->size >= 1 << 18;
}

static void read_tokenizer(td_context *c, td_model *model, const char *folder) {
    char *path = path_join(&c->failure, folder, TOKENIZER_FILE);
    if (!path) return;
    char *config_path = path_join(&c->failure, folder, TOKENIZER_CONFIG_FILE);
    json config = companion_json(&c->failure, model, config_path);
    const companion *file = companion_named(model, TOKENIZER_FILE);
    if (!file)
        td_fail(c, TD_ERROR_FILE, "%s: it has no " TOKENIZER_FILE ", which text needs; save one there",
                folder);
    model_take_tokenizer(c, model, path,
                         file ? tokenizer_from_json(c, path, (span){file->bytes, file->size}, config) : NULL);
    json_release(config);
    if (has_large_tokenizer(model)) system_return_memory(); // what its tables left behind as they grew
    td_free(config_path);
    td_free(path);
}

bool model_has_tokenizer_files(const td_model *model) {
    return companion_named(model, TOKENIZER_FILE) || companion_named(model, "vocab.json") ||
           companion_named(model, "tokenizer.model");
}

void model_give_tokenizer(td_context *c, td_model *model, const char *folder, const td_tokenizer *tokenizer) {
    if (model->tokenizer && tokenizers_agree(model->tokenizer, tokenizer)) return;
    if (model->tokenizer || model_has_tokenizer_files(model))
        refuse(c, "%s: it has a tokenizer of its own, so it cannot take another", folder);
    else if (td_tokenizer_size(tokenizer) > model->config.vocabulary)
        refuse(c, "%s: its vocabulary is %lld, but the tokenizer has %d tokens", folder,
               (long long)model->config.vocabulary, td_tokenizer_size(tokenizer));
    else
        model->tokenizer = tokenizer_retain(tokenizer);
}

typedef struct loading {
    td_context *weights_context, *tokenizer_context;
    td_model *model;
    const char *folder;
    weights_use use;
} loading;

// The two fill in different fields of the model.
static void read_side_by_side(team *t, void *argument) {
    const loading *l = argument;
    if (t->index == t->count - 1) read_tokenizer(l->tokenizer_context, l->model, l->folder);
    if (t->index == 0) folder_read_weights(l->weights_context, l->model, l->folder, l->use);
}

// A published tokenizer takes about as long to read as a small model's weights, so it gets its own thread.
static void read_tokenizer_and_weights(td_context *c, td_model *model, const char *folder, weights_use use) {
    if (!context_ok(c) || !has_large_tokenizer(model) || td_context_threads(c) == 1) {
        read_side_by_side(&TEAM_OF_ONE, &(loading){c, c, model, folder, use});
        return;
    }
    td_context *side = td_context_create((td_context_options){.threads = 1});
    pool *pair = pool_create(&c->failure, 2);
    if (pair && !td_error(side)) pool_run(pair, read_side_by_side, &(loading){c, side, model, folder, use});
    if (td_error(side)) td_fail(c, td_error(side), "%s", td_error_message(side));
    pool_destroy(pair);
    td_context_destroy(side);
}

void folder_load(td_context *c, td_model *model, const char *folder, weights_use use) {
    if (!context_ok(c)) return;
    read_companions(&c->failure, model, folder);
    read_settings(c, model, folder);
    read_tokenizer_and_weights(c, model, folder, use);
}

// The base's chat_template.jinja would hide a template in the adapter's tokenizer_config.json.
static void prefer_configured_template(failure *f, td_model *model, const char *folder) {
    char *path = companion_named(model, TEMPLATE_FILE) ? path_join(f, folder, TOKENIZER_CONFIG_FILE) : NULL;
    json config = path && path_kind_of(path) == PATH_FILE ? json_read(f, path) : (json){.f = f};
    json given = json_field(config, "chat_template");
    if (json_is(given, json_type_string))
        companion_set(f, model, TEMPLATE_FILE, allocate_text(f, "%s", json_text(given)),
                      strlen(json_text(given)));
    json_release(config);
    td_free(path);
}

void folder_load_companions(td_context *c, td_model *model, const char *folder) {
    if (!context_ok(c)) return;
    prefer_configured_template(&c->failure, model, folder);
    bool has_other_tokenizer = read_companions(&c->failure, model, folder);
    char *path = path_join(&c->failure, folder, GENERATION_FILE);
    json generation =
        path && path_kind_of(path) == PATH_FILE ? companion_json(&c->failure, model, path) : (json){0};
    if (json_present(generation)) generation_read(model, generation);
    json_release(generation);
    td_free(path);
    if (!has_other_tokenizer) return;
    td_tokenizer_destroy(model->tokenizer);
    model->tokenizer = NULL;
    read_tokenizer(c, model, folder);
}

td_model_config td_model_config_load(td_context *c, const char *folder) {
    if (!folder) refuse(c, "model_config_load: folder is NULL");
    td_model *model = model_begin(c);
    if (model) read_settings(c, model, folder);
    td_model_config config = td_model_config_of(context_ok(c) ? model : NULL);
    td_model_destroy(c, model);
    return config;
}
