// The byte tokenizer as the `tokenizers` library spells it: a byte-level BPE with no merges.
#include <string.h>

#include "tensor/context.h"
#include "text/tokenizer.h"

typedef struct spelling {
    char text[3];
} spelling;

// In a byte-level vocabulary, a byte that prints in Latin-1 is that character, and the rest take the code
// points from U+0100 in order.
static spelling spell_byte(int byte) {
    int point = byte <= ' '                    ? 0x100 + byte
                : byte >= 0x7f && byte <= 0xa0 ? 0x121 + byte - 0x7f
                : byte == 0xad                 ? 0x143
                                               : byte;
    if (point < 0x80) return (spelling){{(char)point}};
    return (spelling){{(char)(0xc0 | point >> 6), (char)(0x80 | (point & 0x3f))}};
}

static void put_byte_level(json root, const char *stage) {
    json step = json_put_object(root, stage);
    json_put_text(step, "type", "ByteLevel");
    json_put_boolean(step, "add_prefix_space", false);
    json_put_boolean(step, "trim_offsets", true);
    json_put_boolean(step, "use_regex", true);
}

json tokenizer_to_json(failure *f, const td_tokenizer *tokenizer) {
    json root = json_new(f);
    json_put_text(root, "version", "1.0");
    json_put_null(root, "truncation");
    json_put_null(root, "padding");

    json end = json_put_object(json_put_array(root, "added_tokens"), NULL);
    json_put_integer(end, "id", td_tokenizer_end(tokenizer));
    json_put_text(end, "content", END_TOKEN);
    json_put_boolean(end, "single_word", false);
    json_put_boolean(end, "lstrip", false);
    json_put_boolean(end, "rstrip", false);
    json_put_boolean(end, "normalized", false);
    json_put_boolean(end, "special", true);

    json_put_null(root, "normalizer");
    put_byte_level(root, "pre_tokenizer");
    json_put_null(root, "post_processor");
    put_byte_level(root, "decoder");

    json model = json_put_object(root, "model");
    json_put_text(model, "type", "BPE");
    json vocabulary = json_put_object(model, "vocab");
    for (int byte = 0; byte < BYTE_END_ID; byte++)
        json_put_integer(vocabulary, spell_byte(byte).text, byte);
    json_put_integer(vocabulary, END_TOKEN, BYTE_END_ID);
    json_put_array(model, "merges");
    return root;
}

json tokenizer_config_json(failure *f, const td_tokenizer *tokenizer, int64_t context) {
    const char *end = td_token_bytes(tokenizer, td_tokenizer_end(tokenizer), NULL);
    json root = json_new(f);
    // Under any other class, transformers replaces the pipeline with that of the model's family.
    json_put_text(root, "tokenizer_class", "PreTrainedTokenizerFast");
    json_put_text(root, "bos_token", end);
    json_put_text(root, "eos_token", end);
    json_put_integer(root, "model_max_length", context);
    json_put_boolean(root, "clean_up_tokenization_spaces", false);
    json inputs = json_put_array(root, "model_input_names");
    json_put_text(inputs, NULL, "input_ids");
    json_put_text(inputs, NULL, "attention_mask");
    return root;
}

static void differs(json j, const char *how) {
    json_fail(j, TD_ERROR_UNSUPPORTED, "%s, so this is not the byte tokenizer, the only one that Treadle has",
              how);
}

static bool has_type(json stage, const char *type) {
    return strcmp(json_text_or(json_field(stage, "type"), ""), type) == 0;
}

static void check_model(json model) {
    if (!json_expect(model, json_type_object)) return;
    if (strcmp(json_text_or(json_field(model, "type"), "BPE"), "BPE") != 0)
        differs(json_field(model, "type"), "is not BPE");
    if (json_count(json_field(model, "merges")) > 0) differs(json_field(model, "merges"), "holds BPE merges");
    if (*json_text_or(json_field(model, "continuing_subword_prefix"), "") ||
        *json_text_or(json_field(model, "end_of_word_suffix"), ""))
        differs(model, "marks parts of words");

    json vocabulary = json_field(model, "vocab"), end = json_field(vocabulary, END_TOKEN);
    if (!json_expect(vocabulary, json_type_object)) return;
    bool same = json_object_object_length(vocabulary.value) == BYTE_END_ID + json_present(end) &&
                json_integer_or(end, 0, INT32_MAX, BYTE_END_ID) == BYTE_END_ID;
    for (int byte = 0; same && byte < BYTE_END_ID; byte++)
        same = json_integer_or(json_field(vocabulary, spell_byte(byte).text), 0, INT32_MAX, -1) == byte;
    if (!same) differs(vocabulary, "is not the 256 bytes in order");
}

static void check_added_tokens(json added) {
    json end = json_count(added) == 1 ? json_item(added, 0) : (json){.f = added.f};
    if (!json_present(end) || json_integer(json_field(end, "id"), 0, INT32_MAX) != BYTE_END_ID ||
        strcmp(json_text(json_field(end, "content")), END_TOKEN) != 0)
        differs(added, "is not " END_TOKEN " alone, with id 256");
    else if (json_boolean_or(json_field(end, "lstrip"), false) ||
             json_boolean_or(json_field(end, "rstrip"), false) ||
             json_boolean_or(json_field(end, "single_word"), false))
        differs(added, "depends on the text around it");
}

// transformers writes a template that adds nothing when it saves a tokenizer that had no such stage.
static bool adds_nothing(json post_processor) {
    return !json_present(post_processor) || has_type(post_processor, "ByteLevel") ||
           (has_type(post_processor, "TemplateProcessing") &&
            json_count(json_field(post_processor, "single")) == 1);
}

td_tokenizer *tokenizer_from_json(td_context *c, json root) {
    check_model(json_field(root, "model"));
    check_added_tokens(json_field(root, "added_tokens"));
    json normalizer = json_field(root, "normalizer"), splitter = json_field(root, "pre_tokenizer");
    json post_processor = json_field(root, "post_processor"), decoder = json_field(root, "decoder");
    if (json_present(normalizer)) differs(normalizer, "is set");
    if (!has_type(splitter, "ByteLevel")) differs(splitter, "is not ByteLevel");
    if (json_boolean_or(json_field(splitter, "add_prefix_space"), true)) differs(splitter, "adds a space");
    if (!adds_nothing(post_processor)) differs(post_processor, "adds tokens");
    if (!has_type(decoder, "ByteLevel")) differs(decoder, "is not ByteLevel");
    return td_tokenizer_bytes(c);
}

td_tokenizer *td_tokenizer_load(td_context *c, const char *path) {
    if (!context_ok(c)) return NULL;
    if (!path) return refuse(c, "tokenizer_load: path is NULL");
    char *inside = path_kind_of(path) == PATH_FOLDER ? path_join(&c->failure, path, "tokenizer.json") : NULL;
    json root = json_read(&c->failure, inside ? inside : path);
    td_tokenizer *tokenizer = context_ok(c) ? tokenizer_from_json(c, root) : NULL;
    json_release(root);
    td_free(inside);
    return tokenizer;
}
