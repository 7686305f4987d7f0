// Loading a tokenizer. A tokenizer.json's vocabulary and merges are scanned, and json-c parses the rest.
#include "base/text.h"
#include "format/json_scan.h"
#include "format/tensor_file.h"
#include "tensor/context.h"
#include "text/tokenizer.h"

// The text of a field of the model, if it is in those brackets.
static json_scan model_part(json_scan model, const char *key, char opening_bracket) {
    json_scan part = json_scan_field(model, key);
    return part.at < part.end && *part.at == opening_bracket ? part : (json_scan){model.end, model.end};
}

// The document with both parts emptied. Their line ends stay, so that an error has its true line.
static json parse_without(failure *f, const char *source, span text, const json_scan parts[2]) {
    byte_list rest = {0};
    const char *done = text.bytes;
    for (int i = 0; i < 2; i++) {
        json_scan part = parts[i ^ (parts[1].at < parts[0].at)];
        if (part.at == part.end) continue;
        append_bytes(f, &rest, (span){done, (size_t)(part.at - done)});
        append_bytes(f, &rest, span_of(*part.at == '{' ? "{}" : "[]"));
        for (done = part.at; done < part.end; done++)
            if (*done == '\n') (void)LIST_PUSH(f, rest, '\n');
    }
    append_bytes(f, &rest, span_part(text, (size_t)(done - text.bytes), text.length));
    json root = json_parse(f, source, span_of_list(&rest).bytes, rest.count);
    td_free(rest.items);
    return root;
}

static bool scan_span(json_scan *s, json *decoded, span *text) {
    return json_scan_text(s, decoded, &text->bytes, &text->length) &&
           utf8_valid_length(text->bytes, text->length) == text->length;
}

// Whether another item follows the `count` so far. After the last, the closing bracket must end the part.
static bool has_item(json place, json_scan *s, size_t count, char closing_bracket) {
    if (failed(place.f) || s->at == s->end) return false;
    if (count == 0) s->at++;
    bool may_follow = count == 0 || json_scan_mark(s, ','), closed = json_scan_mark(s, closing_bracket);
    if (may_follow && !closed) return true;
    if (!closed || json_scan_mark(s, ',') || s->at != s->end)
        json_fail(place, TD_ERROR_FORMAT, "is not valid JSON after item %zu", count);
    return false;
}

static void read_vocabulary(bpe *b, json place, json_scan s) {
    json decoded = {place.f};
    for (size_t i = 0; has_item(place, &s, i, '}'); i++) {
        span spelling;
        int64_t id;
        if (!scan_span(&s, &decoded, &spelling) || !json_scan_mark(&s, ':') || !json_scan_integer(&s, &id))
            json_fail(place, TD_ERROR_FORMAT, "must have a UTF-8 token and a whole number as item %zu",
                      i + 1);
        else if (id < 0 || id >= MAX_TOKENS)
            json_fail(place, TD_ERROR_FORMAT, "has id %lld, but ids run from 0 to %d", (long long)id,
                      MAX_TOKENS - 1);
        else if (bpe_has_id(b, id))
            json_fail(place, TD_ERROR_FORMAT, "gives id %lld to two tokens", (long long)id);
        else
            bpe_add_token(place.f, b, (int32_t)id, spelling, true);
    }
    if (json_expect(place, json_type_object) && b->tokens.count == 0)
        json_fail(place, TD_ERROR_FORMAT, "is empty");
    json_release(decoded);
}

// From "left right" or ["left", "right"].
static bool scan_pair(json_scan *s, json decoded[2], span pair[2]) {
    if (!json_scan_mark(s, '[')) return scan_span(s, decoded, pair) && split_merge(pair[0], pair);
    return scan_span(s, &decoded[0], &pair[0]) && json_scan_mark(s, ',') &&
           scan_span(s, &decoded[1], &pair[1]) && json_scan_mark(s, ']');
}

static void read_merges(bpe *b, json place, json_scan s) {
    json decoded[2] = {{place.f}, {place.f}};
    byte_list scratch = {0};
    for (size_t i = 0; has_item(place, &s, i, ']'); i++) {
        span pair[2];
        if (!scan_pair(&s, decoded, pair))
            json_fail(json_item(place, i), TD_ERROR_FORMAT, "must be two tokens");
        else if (!bpe_add_merge(place.f, b, pair, &scratch))
            json_fail(json_item(place, i), TD_ERROR_FORMAT,
                      "joins \"%.*s\" and \"%.*s\", but the vocabulary lacks one of them or the result",
                      (int)pair[0].length, pair[0].bytes, (int)pair[1].length, pair[1].bytes);
    }
    if (json_count(place) > 0)
        json_fail(place, TD_ERROR_FORMAT, "is given twice, or has escapes in its name");
    json_release(decoded[0]);
    json_release(decoded[1]);
    td_free(scratch.items);
}

// A token is named by its spelling, or by an object with that as its "content".
static void read_named_token(const td_tokenizer *t, json name, int32_t *id) {
    if (json_is(name, json_type_object)) name = json_field(name, "content");
    int32_t found = json_is(name, json_type_string) ? tokenizer_find(t, json_span(name)) : NO_TOKEN;
    if (found != NO_TOKEN) *id = found;
}

td_tokenizer *tokenizer_from_json(td_context *c, const char *source, span text, json config) {
    td_tokenizer *t = tokenizer_begin(c);
    if (!t) return NULL;
    text = without_byte_order_mark(text);
    json_scan model_text = json_scan_field((json_scan){text.bytes, text.bytes + text.length}, "model");
    json_scan parts[] = {model_part(model_text, "vocab", '{'), model_part(model_text, "merges", '[')};
    json root = parse_without(&c->failure, source, text, parts), model = json_field(root, "model");
    if (json_expect(model, json_type_object) && json_present(json_field(model, "type")) &&
        !stage_is(model, "BPE"))
        stage_refuse(model, "BPE");
    if (!json_present(json_field(model, "merges")))
        json_fail(model, TD_ERROR_UNSUPPORTED, "has no merges, so it is not BPE, the model that Treadle has");
    read_vocabulary(&t->bpe, json_field(model, "vocab"), parts[0]);
    read_merges(&t->bpe, json_field(model, "merges"), parts[1]);
    t = tokenizer_finish(c, t, root);
    json_release(root);
    if (!t) return NULL;
    read_named_token(t, json_field(config, "bos_token"), &t->start);
    read_named_token(t, json_field(config, "eos_token"), &t->end);
    return t;
}

static td_tokenizer *load_gguf(td_context *c, const char *path) {
    td_tensor_file *file = td_tensor_file_open(c, path);
    if (file && !tensor_file_is_gguf(file)) td_fail(c, TD_ERROR_FORMAT, "%s: it is not a GGUF file", path);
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
    size_t size = 0;
    char *text = file_read(f, inside ? inside : path, JSON_MAX_BYTES, &size);
    json config = beside && path_kind_of(beside) == PATH_FILE ? json_read(f, beside) : (json){.f = f};
    td_tokenizer *tokenizer = tokenizer_from_json(c, inside ? inside : path, (span){text, size}, config);
    json_release(config);
    td_free(text);
    td_free(beside);
    td_free(inside);
    return tokenizer;
}
