// Writing a tokenizer as the `tokenizers` library spells it.
#include "tensor/context.h"
#include "text/tokenizer.h"

void json_put_span(json parent, const char *key, span text) {
    json value = {parent.f, json_object_new_string_len(text.bytes, (int)text.length)};
    if (!value.value) fail(parent.f, TD_ERROR_MEMORY, "out of memory: could not build JSON");
    json_put_value(parent, key, value);
    json_release(value);
}

void describe_byte_level(json stage, bool splits) {
    json_put_text(stage, "type", "ByteLevel");
    json_put_boolean(stage, "add_prefix_space", false);
    json_put_boolean(stage, "trim_offsets", true);
    json_put_boolean(stage, "use_regex", splits);
}

void describe_added_token(json list, int32_t id, span content, bool special) {
    json item = json_put_object(list, NULL);
    json_put_integer(item, "id", id);
    json_put_span(item, "content", content);
    json_put_boolean(item, "single_word", false);
    json_put_boolean(item, "lstrip", false);
    json_put_boolean(item, "rstrip", false);
    json_put_boolean(item, "normalized", false);
    json_put_boolean(item, "special", special);
}

static void put_vocabulary(json vocabulary, const bpe *b) {
    byte_list key = {0};
    for (int32_t id = 0; (size_t)id < b->tokens.count; id++, key.count = 0) {
        span spelling = bpe_spelling(b, id);
        for (size_t i = 0; i < spelling.length; i++)
            append_bytes(vocabulary.f, &key,
                         spelling.bytes[i] ? span_part(spelling, i, i + 1) : span_of(JSON_KEY_NUL));
        if (LIST_PUSH(vocabulary.f, key, '\0') && b->tokens.items[id].in_model)
            json_put_integer(vocabulary, key.items, id);
    }
    td_free(key.items);
}

json tokenizer_to_json(failure *f, const td_tokenizer *tokenizer) {
    const bpe *b = &tokenizer->bpe;
    json root = json_parse(f, "the tokenizer", tokenizer->description, strlen(tokenizer->description));
    json model = json_field(root, "model");
    put_vocabulary(json_put_object(model, "vocab"), b);
    json merges = json_put_array(model, "merges");
    for (size_t i = 0; i < b->merges.count; i++) {
        json pair = json_put_array(merges, NULL);
        json_put_span(pair, NULL, bpe_spelling(b, b->merges.items[i].left));
        json_put_span(pair, NULL, bpe_spelling(b, b->merges.items[i].right));
        if (pair.value) json_object_array_shrink(pair.value, 0); // json-c starts with room for 32
    }
    return root;
}

static void put_named_token(json root, const char *key, const td_tokenizer *tokenizer, int32_t id) {
    if (id != NO_TOKEN) json_put_span(root, key, bpe_spelling(&tokenizer->bpe, id));
}

json tokenizer_config_json(failure *f, const td_tokenizer *tokenizer, int64_t context) {
    json root = json_new(f);
    // Under any other class, transformers replaces the pipeline with that of the model's family.
    json_put_text(root, "tokenizer_class", "PreTrainedTokenizerFast");
    put_named_token(root, "bos_token", tokenizer, td_tokenizer_start(tokenizer));
    put_named_token(root, "eos_token", tokenizer, td_tokenizer_end(tokenizer));
    json_put_integer(root, "model_max_length", context);
    json_put_boolean(root, "clean_up_tokenization_spaces", false);
    json inputs = json_put_array(root, "model_input_names");
    json_put_text(inputs, NULL, "input_ids");
    json_put_text(inputs, NULL, "attention_mask");
    return root;
}

static bool holds_a_tokenizer(failure *f, const char *path) {
    failure reading = {0};
    json root = path_kind_of(path) == PATH_FILE ? json_read(&reading, path) : (json){&reading};
    bool holds = json_present(json_field(json_field(root, "model"), "vocab"));
    if (reading.status == TD_ERROR_MEMORY || reading.status == TD_ERROR_FILE)
        fail(f, reading.status, "%s", reading.message);
    json_release(root);
    return holds;
}

void td_tokenizer_save(td_context *c, const td_tokenizer *tokenizer, const char *path,
                       td_tokenizer_save_options options) {
    if (!tokenizer || !path) refuse(c, "tokenizer_save: %s is NULL", tokenizer ? "path" : "tokenizer");
    if (!tokenizer || !path || !context_ok(c)) return;
    failure *f = &c->failure;
    if (path_kind_of(path) != PATH_MISSING && !(options.overwrite && holds_a_tokenizer(f, path)))
        fail(f, TD_ERROR_FILE, "%s: %s", path,
             options.overwrite ? "it is not a tokenizer.json, so it is not overwritten; choose another name"
                               : "it exists already; choose another name, or ask to overwrite");
    json root = tokenizer_to_json(f, tokenizer);
    output *out = output_begin(f, path);
    if (out) json_write(root, out);
    output_end(f, out);
    json_release(root);
}
