// Reading a tokenizer.json.
#include "base/numbers.h"
#include "format/tensor_file.h"
#include "tensor/context.h"
#include "text/tokenizer.h"

// A key as it was in the file.
static span key_text(failure *f, const char *key, byte_list *scratch) {
    if (!strchr(key, JSON_KEY_NUL[0])) return span_of(key);
    for (scratch->count = 0; *key; key++)
        (void)LIST_PUSH(f, *scratch, *key == JSON_KEY_NUL[0] ? (key++, '\0') : *key);
    return span_of_list(scratch);
}

// These two loops go to json-c directly, and make a path for a message only when something is wrong.
static void read_vocabulary(bpe *b, json vocabulary, byte_list *scratch) {
    JSON_EACH_KEY(vocabulary, key) {
        json_object *value = lh_entry_v(key_entry);
        int64_t id = json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : -1;
        if (id < 0 || id >= MAX_TOKENS) id = json_integer(json_field(vocabulary, key), 0, MAX_TOKENS - 1);
        if (bpe_has_id(b, id))
            json_fail(vocabulary, TD_ERROR_FORMAT, "gives id %lld to two tokens", (long long)id);
        else
            bpe_add_token(vocabulary.f, b, (int32_t)id, key_text(vocabulary.f, key, scratch), true);
    }
}

// From "left right" or ["left", "right"].
static bool read_pair(json_object *item, span pair[2]) {
    if (json_object_is_type(item, json_type_string)) {
        span both = {json_object_get_string(item), (size_t)json_object_get_string_len(item)};
        return split_merge(both, pair);
    }
    if (!json_object_is_type(item, json_type_array) || json_object_array_length(item) != 2) return false;
    for (size_t i = 0; i < 2; i++) {
        json_object *part = json_object_array_get_idx(item, i);
        if (!json_object_is_type(part, json_type_string)) return false;
        pair[i] = (span){json_object_get_string(part), (size_t)json_object_get_string_len(part)};
    }
    return true;
}

static void read_merges(bpe *b, json merges, byte_list *scratch) {
    size_t count = json_count(merges);
    if (!LIST_RESERVE(merges.f, b->merges, count)) return;
    for (size_t i = 0; i < count && !failed(merges.f); i++) {
        span pair[2];
        if (!read_pair(json_object_array_get_idx(merges.value, i), pair)) {
            json_fail(json_item(merges, i), TD_ERROR_FORMAT, "must be two tokens");
            return;
        }
        if (!bpe_add_merge(merges.f, b, pair, scratch))
            json_fail(json_item(merges, i), TD_ERROR_FORMAT,
                      "joins \"%.*s\" and \"%.*s\", but the vocabulary lacks one of them or the result",
                      (int)pair[0].length, pair[0].bytes, (int)pair[1].length, pair[1].bytes);
    }
}

static void read_model_options(bpe *b, json model) {
    json unknown = json_field(model, "unk_token"), dropout = json_field(model, "dropout");
    b->ignore_merges = json_boolean_or(json_field(model, "ignore_merges"), false);
    b->byte_fallback = json_boolean_or(json_field(model, "byte_fallback"), false);
    b->fuse_unknown = json_boolean_or(json_field(model, "fuse_unk"), false);
    b->unknown = json_present(unknown) ? bpe_find(b, json_span(unknown)) : NO_TOKEN;
    if (json_present(unknown) && b->unknown == NO_TOKEN && !b->byte_level)
        json_fail(unknown, TD_ERROR_FORMAT, "is not in the vocabulary");
    if (json_number_or(dropout, 0) != 0)
        json_fail(dropout, TD_ERROR_UNSUPPORTED, "is set, and Treadle does not drop merges at random");
    json affixes[] = {json_field(model, "continuing_subword_prefix"),
                      json_field(model, "end_of_word_suffix")};
    for (size_t i = 0; i < LENGTH(affixes); i++)
        if (*json_text_or(affixes[i], ""))
            json_fail(affixes[i], TD_ERROR_UNSUPPORTED, "is set, and Treadle does not mark parts of words");
}

// As in `tokenizers`, a token that the model has keeps that id, and the others are numbered on from the
// model.
static void read_added_tokens(td_tokenizer *t, json list) {
    stages_run run = {list.f, &t->stages};
    int32_t next_id = (int32_t)t->bpe.ids.count;
    for (size_t i = 0; i < json_count(list) && !failed(list.f); i++) {
        json item = json_item(list, i);
        span content = json_span(json_field(item, "content"));
        added_token added = {
            bpe_find(&t->bpe, content),
            json_boolean_or(json_field(item, "special"), false),
            json_boolean_or(json_field(item, "single_word"), false),
            json_boolean_or(json_field(item, "lstrip"), false),
            json_boolean_or(json_field(item, "rstrip"), false),
        };
        if (content.length == 0) continue;
        if (added.id == NO_TOKEN) {
            added.id = next_id;
            if (added.id >= MAX_TOKENS || bpe_has_id(&t->bpe, added.id))
                json_fail(item, TD_ERROR_FORMAT, "comes next at id %d, which is not free", added.id);
            if (failed(list.f) || !bpe_add_token(list.f, &t->bpe, added.id, content, false)) break;
        }
        if (added.id >= next_id) next_id = added.id + 1;
        t->bpe.tokens.items[added.id].added = true;
        t->bpe.tokens.items[added.id].special = added.special;
        if (json_boolean_or(json_field(item, "normalized"), !added.special))
            added_insert(list.f, &t->normalised_added, normalise(&run, content, false, &(bool){true}), added);
        else
            added_insert(list.f, &t->raw_added, content, added);
    }
    stages_run_free(&run);
}

static void push_id(const td_tokenizer *t, id_list *ids, json id) {
    int64_t value = json_integer(id, 0, INT32_MAX);
    if (!bpe_has_id(&t->bpe, value)) json_fail(id, TD_ERROR_FORMAT, "is not the id of a token");
    (void)LIST_PUSH(id.f, *ids, (int32_t)value);
}

static void read_template(td_tokenizer *t, json stage) {
    json single = json_field(stage, "single");
    int texts = 0;
    for (size_t i = 0; i < json_count(single); i++) {
        json special = json_field(json_item(single, i), "SpecialToken");
        texts += !json_present(special);
        if (!json_present(special)) continue;
        const char *name = json_text(json_field(special, "id"));
        json ids = json_field(json_field(json_field(stage, "special_tokens"), name), "ids");
        for (size_t k = 0; json_expect(ids, json_type_array) && k < json_count(ids); k++)
            push_id(t, texts ? &t->after : &t->before, json_item(ids, k));
    }
    if (texts != 1) json_fail(single, TD_ERROR_UNSUPPORTED, "must hold the text once");
}

static void read_post_processor(td_tokenizer *t, json stage) {
    if (!json_present(stage) || stage_is(stage, "ByteLevel")) return; // which only moves offsets
    if (stage_is(stage, "Sequence")) {
        json list = json_field(stage, "processors");
        for (size_t i = 0; i < json_count(list); i++)
            read_post_processor(t, json_item(list, i));
    } else if (t->before.count || t->after.count) {
        json_fail(stage, TD_ERROR_UNSUPPORTED, "is a second stage that adds tokens");
    } else if (stage_is(stage, "TemplateProcessing")) {
        read_template(t, stage);
    } else if (stage_is(stage, "RobertaProcessing") || stage_is(stage, "BertProcessing")) {
        push_id(t, &t->before, json_item(json_field(stage, "cls"), 1));
        push_id(t, &t->after, json_item(json_field(stage, "sep"), 1));
    } else {
        stage_refuse(stage, "ByteLevel, TemplateProcessing, RobertaProcessing and BertProcessing");
    }
}

static int32_t first_found(const td_tokenizer *t, const char *const *spellings) {
    for (; *spellings; spellings++) {
        int32_t id = tokenizer_find(t, span_of(*spellings));
        if (id != NO_TOKEN && t->bpe.tokens.items[id].added) return id;
    }
    return NO_TOKEN;
}

static void guess_start_and_end(td_tokenizer *t) {
    static const char *const ends[] = {
        END_TOKEN, "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>", "[EOS]", NULL};
    t->start = t->before.count ? t->before.items[0] : NO_TOKEN;
    t->end = t->after.count ? t->after.items[t->after.count - 1] : first_found(t, ends);
}

static void copy_fields(json to, json from) {
    JSON_EACH_KEY(from, key) {
        if (strcmp(key, "vocab") != 0 && strcmp(key, "merges") != 0 && strcmp(key, "model") != 0)
            json_put_value(to, key, json_field(from, key));
    }
}

static char *without_vocabulary(json root) {
    json rest = json_new(root.f);
    copy_fields(rest, root);
    copy_fields(json_put_object(rest, "model"), json_field(root, "model"));
    char *text = json_format(rest);
    json_release(rest);
    return text;
}

td_tokenizer *tokenizer_finish(td_context *c, td_tokenizer *t, json description) {
    if (context_ok(c)) {
        stages_read(&t->stages, description);
        t->bpe.byte_level = t->stages.byte_level;
        read_model_options(&t->bpe, json_field(description, "model"));
        read_added_tokens(t, json_field(description, "added_tokens"));
        read_post_processor(t, json_field(description, "post_processor"));
        decoder_read(t, json_field(description, "decoder"));
        t->description = without_vocabulary(description);
    }
    if (context_ok(c) && bpe_finish(&c->failure, &t->bpe)) {
        guess_start_and_end(t);
        cuts_choose(t, json_field(description, "added_tokens"));
    }
    if (context_ok(c)) return t;
    td_tokenizer_destroy(t);
    return NULL;
}

// A token is named by its spelling, or by an object with that as its "content".
static void read_named_token(const td_tokenizer *t, json name, int32_t *id) {
    if (json_is(name, json_type_object)) name = json_field(name, "content");
    int32_t found = json_is(name, json_type_string) ? tokenizer_find(t, json_span(name)) : NO_TOKEN;
    if (found != NO_TOKEN) *id = found;
}

td_tokenizer *tokenizer_from_json(td_context *c, json root, json config) {
    json model = json_field(root, "model");
    if (json_expect(model, json_type_object) && json_present(json_field(model, "type")) &&
        !stage_is(model, "BPE"))
        stage_refuse(model, "BPE");
    if (!json_present(json_field(model, "merges")))
        json_fail(model, TD_ERROR_UNSUPPORTED, "has no merges, so it is not BPE, the model that Treadle has");
    td_tokenizer *t = tokenizer_begin(c);
    if (!t) return NULL;
    byte_list scratch = {0};
    read_vocabulary(&t->bpe, json_field(model, "vocab"), &scratch);
    if (t->bpe.tokens.count == 0) json_fail(json_field(model, "vocab"), TD_ERROR_FORMAT, "is empty");
    read_merges(&t->bpe, json_field(model, "merges"), &scratch);
    td_free(scratch.items);
    t = tokenizer_finish(c, t, root);
    if (!t) return NULL;
    read_named_token(t, json_field(config, "bos_token"), &t->start);
    read_named_token(t, json_field(config, "eos_token"), &t->end);
    return t;
}

static td_tokenizer *load_gguf(td_context *c, const char *path) {
    td_tensor_file *file = td_tensor_file_open(c, path);
    if (file && strcmp(td_tensor_file_format(file), "gguf") != 0)
        td_fail(c, TD_ERROR_FORMAT, "%s: it is not a GGUF file", path);
    td_tokenizer *tokenizer = context_ok(c) ? tokenizer_from_gguf(c, &file->gguf) : NULL;
    td_tensor_file_close(file);
    return tokenizer;
}

td_tokenizer *td_tokenizer_load(td_context *c, const char *path) {
    if (!context_ok(c)) return NULL;
    if (!path) return refuse(c, "tokenizer_load: path is NULL");
    failure *f = &c->failure;
    bool is_folder = path_kind_of(path) == PATH_FOLDER;
    if (!is_folder && path_ends_with(path, ".gguf")) return load_gguf(c, path);
    char *inside = is_folder ? path_join(f, path, "tokenizer.json") : NULL;
    char *beside = is_folder ? path_join(f, path, "tokenizer_config.json") : NULL;
    json root = json_read(f, inside ? inside : path);
    json config = beside && path_kind_of(beside) == PATH_FILE ? json_read(f, beside) : (json){.f = f};
    td_tokenizer *tokenizer = tokenizer_from_json(c, root, config);
    json_release(config);
    json_release(root);
    td_free(beside);
    td_free(inside);
    return tokenizer;
}
