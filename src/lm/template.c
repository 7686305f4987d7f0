// Finding a model's chat template, and the special tokens that it may name.
#include "lm/folder.h"
#include "text/tokenizer.h"
#include "treadle/chat.h"

// NULL if the model has no such file.
static const char *template_in_file(failure *f, const td_model *model, const char *name) {
    const companion *file = companion_named(model, name);
    if (!file) return NULL;
    if (memchr(file->bytes, '\0', file->size))
        fail(f, TD_ERROR_FORMAT, "%s: it holds a NUL; save it again as UTF-8", name);
    span source = without_byte_order_mark((span){file->bytes, file->size});
    if (source.length == 0) fail(f, TD_ERROR_FORMAT, "%s: it is empty; copy it again, or remove it", name);
    return source.bytes;
}

// NULL unless the list has one of that name.
static const char *template_in_list(json list, const char *name) {
    for (size_t i = 0; i < json_count(list); i++)
        if (strcmp(json_text(json_field(json_item(list, i), "name")), name) == 0)
            return json_text(json_field(json_item(list, i), "template"));
    return NULL;
}

// Files hide the config, which may have one template or a list of them with names. NULL if there is none.
static const char *find_sources(const td_model *model, json config, td_template_options *options) {
    const char *source = template_in_file(config.f, model, TEMPLATE_FILE);
    if (source) {
        options->tools_source = template_in_file(config.f, model, TOOLS_TEMPLATE_FILE);
        return source;
    }
    options->name = "chat template of " TOKENIZER_CONFIG_FILE;
    json given = json_field(config, "chat_template");
    if (!json_is(given, json_type_array)) return json_text_or(given, NULL);
    options->tools_source = template_in_list(given, TOOLS_TEMPLATE);
    source = template_in_list(given, "default");
    if (!source) json_fail(given, TD_ERROR_FORMAT, "has no template named \"default\"");
    return source;
}

// A token is its spelling, or an object with that as its "content". Where the config says that there is none,
// the tokenizer's guess must not be printed.
static void put_token(json all, json source, const char *key) {
    json named = json_field(source, key);
    if (json_is(named, json_type_object)) named = json_field(named, "content");
    if (json_is(named, json_type_string)) json_put_value(all, key, named);
    if (!json_present(named) && !json_present(json_field(all, key))) json_put_text(all, key, "");
}

// As in transformers: "bos_token" and every other key that ends so, and the names of "extra_special_tokens".
static void put_tokens(json all, json source) {
    if (!json_present(source)) return;
    JSON_EACH_KEY(source, key) {
        if (path_ends_with(key, "_token")) put_token(all, source, key);
    }
    json extra = json_field(source, "extra_special_tokens");
    if (!json_is(extra, json_type_object)) return;
    JSON_EACH_KEY(extra, key) {
        put_token(all, extra, key);
    }
}

// As JSON.
static char *special_tokens(failure *f, const td_model *model, json config) {
    json older = companion_json(f, model, "special_tokens_map.json"), all = json_new(f);
    put_tokens(all, older);
    put_tokens(all, config);
    char *text = json_format(all);
    json_release(all);
    json_release(older);
    return text;
}

td_template *td_model_template(td_context *c, const td_model *model) {
    if (!check_model(c, "model_template", model)) return NULL;
    failure *f = &c->failure;
    json config = companion_json(f, model, TOKENIZER_CONFIG_FILE);
    td_template_options options = {0};
    const char *source = find_sources(model, config, &options);
    td_template *t = NULL;
    if (source) {
        char *variables = special_tokens(f, model, config);
        options.tokenizer = td_model_tokenizer(c, model), options.variables = variables;
        t = td_template_create(c, source, options);
        td_free(variables);
    }
    json_release(config);
    return t;
}
