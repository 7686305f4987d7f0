// Hub names: which files of a model a command needs, and whether the cache has them already.
#include "hub.h"

#include <errno.h>
#include <json-c/json_util.h>
#include <json-c/linkhash.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define TOKENIZER "tokenizer.json"
#define WEIGHTS "model.safetensors"
#define ADAPTER_CONFIG "adapter_config.json"
#define INDEX "model.safetensors.index.json"

// These change a model's results where the hub has them, so the cache must know whether it does.
static const char *const settings_files[] = {"generation_config.json", TOKENIZER, NULL};

// So do these, in a conversation.
static const char *const tokenizer_files[] = {"tokenizer_config.json", "special_tokens_map.json",
                                              "chat_template.jinja", NULL};

// Treadle reads none of these. Without them, a model that has no tokenizer.json would be converted as if it
// had no tokenizer at all.
static const char *const older_tokenizer_files[] = {"tokenizer.model", "vocab.json", "merges.txt",
                                                    "added_tokens.json", NULL};

// Plain names with slashes between them.
static bool is_plain_path(const char *text) {
    size_t length = strcspn(text, "/");
    return is_plain_name(text, length) && (!text[length] || is_plain_path(text + length + 1));
}

// OWNER/NAME[/FILE.gguf][@REVISION]. The cache's folders have "--" between the first two.
static bool parse_name(const char *text, repository *r, path_text *file) {
    size_t length = strcspn(text, "@");
    const char *revision = text[length] ? text + length + 1 : "main";
    path_text path = path_format("%.*s", (int)length, text);
    const char *name = strchr(path.text, '/');
    if (!name++ || !is_plain_path(path.text) || !is_plain_name(revision, strlen(revision))) return false;
    size_t name_length = strcspn(name, "/");
    snprintf(r->owner, sizeof r->owner, "%.*s", (int)(name - 1 - path.text), path.text);
    snprintf(r->name, sizeof r->name, "%.*s", (int)name_length, name);
    snprintf(r->revision, sizeof r->revision, "%s", revision);
    *file = path_format("%s", name[name_length] ? name + name_length + 1 : "");
    if (strstr(r->owner, "--") || strstr(r->name, "--")) return false;
    if (file->text[0]) return ends_with(file->text, ".gguf");
    return !ends_with(name, ".gguf") && !ends_with(name, ".safetensors") && !ends_with(name, ".json") &&
           !ends_with(name, ".npy"); // a mistyped path
}

// One walk over the files that are needed. Without a client, it only looks in the cache.
typedef struct gathering {
    td_context *c;
    repository repository;
    hub_client *client;
    const char *missing; // the first file that it cannot do without and did not get
    bool unsure;         // the cache cannot say whether the hub has a file that changes the results
    path_text shard;     // room for `missing`
} gathering;

static bool obtain(gathering *g, const char *file) {
    if (td_error(g->c) || g->missing) return false;
    presence known = cache_presence(&g->repository, file);
    if (known == PRESENT || !g->client) return known == PRESENT;
    return hub_download(g->c, g->client, &g->repository, file);
}

static void require(gathering *g, const char *file) {
    if (!obtain(g, file) && !g->missing) g->missing = file;
}

static void obtain_all(gathering *g, const char *const *files) {
    for (; *files; files++)
        obtain(g, *files);
}

static void obtain_tokenizer_files(gathering *g) {
    obtain_all(g, tokenizer_files);
    if (cache_presence(&g->repository, "chat_template.jinja") == PRESENT)
        obtain(g, "additional_chat_templates/tool_use.jinja");
}

static bool is_any_unknown(const gathering *g, const char *const *files) {
    while (*files && cache_presence(&g->repository, *files) != PRESENCE_UNKNOWN)
        files++;
    return *files != NULL;
}

static void require_shards(gathering *g) {
    path_text path = cache_file(&g->repository, INDEX);
    json_object *index = json_object_from_file(path.text),
                *shards = json_object_object_get(index, "weight_map");
    if (json_object_is_type(shards, json_type_object)) {
        json_object_object_foreach(shards, tensor, value) {
            if (g->missing || td_error(g->c)) break;
            g->shard = path_format(
                "%s", json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "");
            if (!is_plain_name(g->shard.text, strlen(g->shard.text)))
                td_fail(g->c, TD_ERROR_FORMAT, "%s: \"%s\" is put in \"%s\", which is no plain file name",
                        path.text, tensor, g->shard.text);
            require(g, g->shard.text);
        }
    }
    json_object_put(index); // the loader says what is wrong with one that cannot be read
}

static void require_weights(gathering *g) {
    if (cache_presence(&g->repository, INDEX) != PRESENT && obtain(g, WEIGHTS)) return;
    if (obtain(g, INDEX))
        require_shards(g);
    else if (!g->missing)
        g->missing = WEIGHTS;
}

static bool is_adapter(gathering *g) {
    bool known = cache_presence(&g->repository, ADAPTER_CONFIG) == PRESENT;
    return (known || !obtain(g, "config.json")) && obtain(g, ADAPTER_CONFIG);
}

// The weights come last: a model that Treadle cannot run is refused before them, and one that has them is
// whole.
static void gather(gathering *g, const char *file, model_need need) {
    if (file[0]) {
        require(g, file);
        return;
    }
    if (need == NEED_TOKENIZER) {
        if (!obtain(g, TOKENIZER) && !obtain(g, ADAPTER_CONFIG)) g->missing = TOKENIZER;
        obtain_tokenizer_files(g);
    } else if (is_adapter(g)) {
        obtain_all(g, settings_files);
        obtain_tokenizer_files(g);
        require(g, "adapter_model.safetensors");
    } else {
        require(g, "config.json");
        if (g->client && !g->missing && need == NEED_MODEL)
            td_model_config_load(g->c, cache_snapshot(&g->repository).text);
        obtain_all(g, settings_files);
        obtain_tokenizer_files(g);
        if (cache_presence(&g->repository, TOKENIZER) == ABSENT) obtain_all(g, older_tokenizer_files);
        require_weights(g);
    }
    g->unsure = cache_presence(&g->repository, TOKENIZER) == PRESENCE_UNKNOWN ||
                is_any_unknown(g, tokenizer_files) ||
                (need != NEED_TOKENIZER && is_any_unknown(g, settings_files));
}

// A revision that is only partly in the cache is looked up afresh. `cached` is left alone after a failure.
static void fetch(td_context *c, const char *name, repository *cached, bool same_commit, const char *file,
                  model_need need) {
    leave_at_stop_signals();
    gathering g = {c, *cached, client_open(c)};
    if (!same_commit && !is_commit(cached->revision)) g.repository.commit[0] = 0;
    gather(&g, file, need);
    if (g.missing && !td_error(c))
        td_fail(c, TD_ERROR_FILE, "%s: no such file or folder, and %s has no %s under that name%s", name,
                client_endpoint(g.client), g.missing,
                strcmp(g.missing, "config.json") == 0 ? "; a GGUF file goes by OWNER/NAME/FILE.gguf" : "");
    if (!same_commit) cache_write_commit(c, &g.repository);
    if (!td_error(c)) *cached = g.repository;
    client_close(g.client);
}

path_text find_model(td_context *c, const char *name, model_need need) {
    gathering g = {c};
    path_text file;
    struct stat status;
    bool is_path = lstat(name, &status) == 0 || (errno != ENOENT && errno != ENOTDIR);
    if (td_error(c) || is_path || !parse_name(name, &g.repository, &file)) return path_format("%s", name);

    cache_read_commit(&g.repository);
    gather(&g, file.text, need);
    if (environment_flag("HF_HUB_OFFLINE") || environment_flag("TRANSFORMERS_OFFLINE")) {
        if (g.missing)
            td_fail(
                c, TD_ERROR_FILE,
                "%s: no such file or folder, and the cache lacks its %s; unset HF_HUB_OFFLINE to download it",
                name, g.missing);
    } else if (!td_error(c) && (g.missing || g.unsure)) {
        fetch(c, name, &g.repository, !g.missing, file.text, need);
        if (!g.missing && td_error(c)) {
            note("Using what the cache has. %s", td_error_message(c));
            td_clear_error(c);
        }
    }
    return file.text[0] ? cache_file(&g.repository, file.text) : cache_snapshot(&g.repository);
}
