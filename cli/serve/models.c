// The models that are served, and their names.
#include <stdlib.h>
#include <string.h>

#include "serve.h"
#include "treadle/chat.h"

#define CACHE_SHARE 0.25 // of the free memory, for all the models

// The last name in its path. "." and ".." have none of their own.
static char *id_of(const char *argument) {
    char *path = or_exit(strdup(argument));
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    char resolved[PATH_MAX];
    const char *name = basename(path);
    if ((strcmp(name, ".") == 0 || strcmp(name, "..") == 0) && realpath(path, resolved))
        name = basename(resolved);
    char *id = or_exit(strdup(name));
    free(path);
    return id;
}

void name_models(server *s, text_list names) {
    s->models = or_exit(calloc(names.count, sizeof *s->models));
    for (; s->model_count < names.count; s->model_count++) {
        served *m = &s->models[s->model_count];
        *m = (served){names.items[s->model_count], id_of(names.items[s->model_count])};
        for (const served *other = s->models; other < m; other++)
            if (strcmp(other->id, m->id) == 0)
                usage_error(
                    "%s and %s would both have the id \"%s\"; give one through a link of another name",
                    other->argument, m->argument, m->id);
    }
}

void load_models(td_context *c, server *s, const char *base, int64_t parallel, double cache_bytes) {
    double share = 1.0 / (double)s->model_count;
    td_batcher_options options = {parallel, (int64_t)(cache_bytes * share), CACHE_SHARE * share};
    for (served *m = s->models; m < s->models + s->model_count && !td_error(c); m++) {
        m->model = load_model(c, m->argument, base);
        m->tokenizer = td_model_tokenizer(c, m->model);
        m->chat_template = td_model_template(c, m->model);
        m->batcher = td_batcher_create(c, m->model, options);
        td_model_config config = td_model_config_of(m->model);
        m->parallel = parallel;
        m->vocabulary = config.vocabulary;
        m->context = td_batcher_describe(m->batcher).context;
        if (m->batcher && m->context < config.context)
            note("%s: the cache holds %lld tokens of a context of %lld. A larger --cache-mb allows longer "
                 "requests.",
                 m->id, (long long)m->context, (long long)config.context);
    }
}

void release_models(td_context *c, server *s) {
    for (served *m = s->models; m < s->models + s->model_count; m++) {
        td_batcher_destroy(c, m->batcher);
        td_template_destroy(m->chat_template);
        td_model_destroy(c, m->model);
        free(m->id);
    }
    free(s->models);
}

// A model also goes by the argument that named it, and a file by its name less ".gguf".
const served *find_served(const server *s, const char *name, refusal *r) {
    for (size_t i = 0; i < s->model_count; i++)
        if (strcmp(name, s->models[i].id) == 0) return &s->models[i];
    for (const served *m = s->models; m < s->models + s->model_count; m++)
        if (strcmp(name, m->argument) == 0 ||
            (strncmp(name, m->id, strlen(name)) == 0 && strcmp(m->id + strlen(name), ".gguf") == 0))
            return m;
    refuse_with(r, 404, "model_not_found", "model",
                "the model \"%.200s\" is not served here; GET /v1/models lists those that are", name);
    return NULL;
}
