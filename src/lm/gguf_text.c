// What a GGUF file says about text: the tokenizer, the special ids, the chat template and the sampling.
#include <string.h>

#include "base/numbers.h"
#include "lm/folder.h"
#include "lm/gguf.h"
#include "text/tokenizer.h"

#define TEMPLATE_KEY "tokenizer.chat_template"
#define TOOLS_TEMPLATE_KEY TEMPLATE_KEY "." TOOLS_TEMPLATE
#define TOKENIZER_KIND_KEY "tokenizer.ggml.model"
#define START_KEY "tokenizer.ggml.bos_token_id"
#define PADDING_KEY "tokenizer.ggml.padding_token_id"
#define ALL_ENDS_KEY "tokenizer.ggml.eos_token_ids"

// llama.cpp has no use for the list of all end ids. It takes these three, and tokens with such names.
static const char *const end_keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
static const char *const end_names[] = {
    "<|eot_id|>",    "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>",
    "<end_of_turn>", "</s>",       "<eos>",           "<EOT>",      "[EOS]",         "<｜end▁of▁sentence｜>"};

// -1 unless it lies inside the vocabulary.
static int32_t read_id(gguf_value v, const td_model *model) {
    int64_t id = gguf_integer_or(v, INT64_MIN, INT64_MAX, -1);
    return id >= 0 && id < model->config.vocabulary ? (int32_t)id : -1;
}

static bool is_named_as_an_end(const td_tokenizer *tokenizer, int32_t id) {
    size_t length;
    const char *bytes = td_token_bytes(tokenizer, id, &length);
    for (size_t i = 0; i < LENGTH(end_names); i++)
        if (length == strlen(end_names[i]) && memcmp(bytes, end_names[i], length) == 0) return true;
    return false;
}

static void read_end_ids(failure *f, const gguf_metadata *m, td_model *model) {
    for (size_t i = 0; i < LENGTH(end_keys); i++)
        model_add_end_id(f, model, read_id(gguf_find(f, m, "%s", end_keys[i]), model));
    gguf_value all = gguf_find(f, m, ALL_ENDS_KEY);
    if (gguf_present(all)) {
        for (gguf_items ends = gguf_items_of(all); gguf_next(&ends);)
            model_add_end_id(f, model, read_id(ends.item, model));
        return;
    }
    for (int32_t id = 0; id < td_tokenizer_size(model->tokenizer); id++)
        if (td_token_is_special(model->tokenizer, id) && is_named_as_an_end(model->tokenizer, id))
            model_add_end_id(f, model, id);
}

static double read_within(failure *f, const gguf_metadata *m, const char *name, double most) {
    gguf_value v = gguf_find(f, m, "general.sampling.%s", name);
    double number = gguf_number_or(v, 0);
    if (!(number >= 0 && number <= most)) gguf_fail(v, TD_ERROR_FORMAT, "must be from 0 to %g", most);
    return number;
}

// As in a folder, a model is greedy unless it asks to be sampled.
static td_sampling read_sampling(failure *f, const gguf_metadata *m) {
    td_sampling s = {
        .repeat_penalty = read_within(f, m, "penalty_repeat", 1e9),
        .temperature = read_within(f, m, "temp", 1e9),
        .top_k = larger(gguf_integer_or(gguf_find(f, m, "general.sampling.top_k"), -1, INT64_MAX, 0), 0),
        .top_p = read_within(f, m, "top_p", 1),
        .min_p = read_within(f, m, "min_p", 1),
    };
    bool has_temperature = gguf_present(gguf_find(f, m, "general.sampling.temp"));
    s.greedy = has_temperature ? s.temperature == 0 : s.top_k == 0 && s.top_p == 0 && s.min_p == 0;
    return s;
}

static void write_sampling(failure *f, gguf_metadata *m, const td_sampling *s) {
    if (s->repeat_penalty != 0) gguf_put_number(f, m, "general.sampling.penalty_repeat", s->repeat_penalty);
    if (s->greedy) return;
    gguf_put_number(f, m, "general.sampling.temp", OR_DEFAULT(s->temperature, 1));
    gguf_put_integer(f, m, "general.sampling.top_k", GGUF_I32, smaller(s->top_k, INT32_MAX));
    if (s->top_p != 0) gguf_put_number(f, m, "general.sampling.top_p", s->top_p);
    if (s->min_p != 0) gguf_put_number(f, m, "general.sampling.min_p", s->min_p);
}

static void read_template(failure *f, const gguf_metadata *m, const char *key, td_model *model,
                          const char *file) {
    gguf_value template = gguf_find(f, m, "%s", key);
    if (!gguf_present(template)) return;
    size_t size = 0;
    const char *text = gguf_text_bytes(template, &size);
    companion_set(f, model, file, allocate_copy(f, text, size + 1), size);
}

static void put_template_file(failure *f, gguf_metadata *m, const char *key, const companion *file) {
    span source = without_byte_order_mark((span){file->bytes, file->size});
    gguf_put_text_bytes(f, m, key, source.bytes, source.length);
}

// tokenizer_config.json may hold one template, or a list of them with names.
static void write_template(failure *f, gguf_metadata *m, const td_model *model) {
    const companion *file = companion_named(model, TEMPLATE_FILE);
    if (file) {
        put_template_file(f, m, TEMPLATE_KEY, file);
        file = companion_named(model, TOOLS_TEMPLATE_FILE);
        if (file) put_template_file(f, m, TOOLS_TEMPLATE_KEY, file);
        return;
    }
    json root = companion_json(f, model, TOKENIZER_CONFIG_FILE), given = json_field(root, "chat_template");
    if (json_is(given, json_type_string)) gguf_put_text(f, m, TEMPLATE_KEY, json_text(given));
    for (size_t i = 0; json_is(given, json_type_array) && i < json_count(given); i++) {
        const char *name = json_text(json_field(json_item(given, i), "name"));
        gguf_put_text(f, m, strcmp(name, "default") == 0 ? TEMPLATE_KEY : gguf_key(TEMPLATE_KEY, name).text,
                      json_text(json_field(json_item(given, i), "template")));
    }
    json_release(root);
}

void gguf_read_text_settings(td_context *c, const gguf_metadata *m, td_model *model) {
    failure *f = &c->failure;
    if (!context_ok(c)) return;
    model_take_tokenizer(c, model, m->source, tokenizer_from_gguf(c, m));
    model->start_id = read_id(gguf_find(f, m, START_KEY), model);
    model->padding_id = read_id(gguf_find(f, m, PADDING_KEY), model);
    read_end_ids(f, m, model);
    read_template(f, m, TEMPLATE_KEY, model, TEMPLATE_FILE);
    read_template(f, m, TOOLS_TEMPLATE_KEY, model, TOOLS_TEMPLATE_FILE);
    model->sampling = read_sampling(f, m);
}

static void put_id(failure *f, gguf_metadata *m, const char *key, int32_t id) {
    if (id >= 0) gguf_put_integer(f, m, key, GGUF_U32, id);
}

// The tokenizer's own end stays the first if it is added to texts, or is one of the model's: chat templates
// spell it.
static void write_end_ids(failure *f, gguf_metadata *m, const td_model *model) {
    int32_t own = read_id(gguf_find(f, m, "%s", end_keys[0]), model);
    size_t count = model->end_ids.count, first = 0;
    gguf_put_array(f, m, ALL_ENDS_KEY, GGUF_I32);
    for (size_t i = 0; i < count; i++) {
        gguf_put_integer(f, m, NULL, GGUF_I32, model->end_ids.items[i]);
        if (model->end_ids.items[i] == own) first = i;
    }
    size_t kept = gguf_boolean_or(gguf_find(f, m, "tokenizer.ggml.add_eos_token"), false);
    for (size_t i = 0; i < count && kept + i < LENGTH(end_keys); i++)
        put_id(f, m, end_keys[kept + i], model->end_ids.items[i == 0 ? first : i - (i <= first)]);
}

void gguf_write_text_settings(failure *f, gguf_metadata *m, const td_model *model) {
    if (model->tokenizer)
        tokenizer_to_gguf(f, m, model->tokenizer, model->config.vocabulary);
    else if (model_has_tokenizer_files(model))
        fail(f, model->no_tokenizer.status, "%s", model->no_tokenizer.message);
    else
        gguf_put_text(f, m, TOKENIZER_KIND_KEY, "none");
    // A tokenizer that adds a start token knows better than the config which it is.
    if (!gguf_boolean_or(gguf_find(f, m, "tokenizer.ggml.add_bos_token"), false))
        put_id(f, m, START_KEY, model->start_id);
    put_id(f, m, PADDING_KEY, model->padding_id);
    write_end_ids(f, m, model);
    write_template(f, m, model);
    write_sampling(f, m, &model->sampling);
}
