// A tokenizer from a GGUF file's metadata, and back. Its "gpt2" model is a byte-level BPE, and its "llama"
// model is SentencePiece's, which has a score for each token in place of merges.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tensor/context.h"
#include "text/gguf_splitters.h"
#include "text/tokenizer.h"

#define KEY(name) "tokenizer.ggml." name

// The format's own numbers.
enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

typedef struct importing {
    failure *f;
    const gguf_metadata *metadata;
    bpe *bpe;
    json description;
} importing;

static gguf_value find(const importing *in, const char *name) {
    return gguf_find(in->f, in->metadata, KEY("%s"), name);
}

static span text_of(gguf_value v) {
    span text = {0};
    text.bytes = gguf_text_bytes(v, &text.length);
    return text;
}

// An array with an item for each token. One that is absent has no items.
static gguf_items beside_tokens(const importing *in, const char *name) {
    if (!gguf_present(find(in, name))) return (gguf_items){.item.f = in->f};
    gguf_items items = gguf_items_of(find(in, name));
    int64_t tokens = gguf_items_of(find(in, "tokens")).count;
    if (items.count != tokens)
        gguf_fail(find(in, name), TD_ERROR_FORMAT, "has %lld items for %lld tokens", (long long)items.count,
                  (long long)tokens);
    return items;
}

static void import_tokens(importing *in) {
    json added = json_put_array(in->description, "added_tokens");
    gguf_items tokens = gguf_items_of(find(in, "tokens")), types = beside_tokens(in, "token_type");
    if (tokens.count > MAX_TOKENS)
        gguf_fail(find(in, "tokens"), TD_ERROR_UNSUPPORTED, "has over %d items", MAX_TOKENS);
    while (gguf_next(&tokens)) {
        int64_t type = gguf_next(&types) ? gguf_integer(types.item, 0, BYTE) : NORMAL;
        span spelling = text_of(tokens.item);
        if (type == UNUSED || spelling.length == 0) continue;
        if (utf8_valid_length(spelling.bytes, spelling.length) < spelling.length)
            gguf_fail(find(in, "tokens"), TD_ERROR_FORMAT, "is not UTF-8 at item %lld",
                      (long long)tokens.index);
        bpe_add_token(in->f, in->bpe, (int32_t)tokens.index, spelling, true);
        if (type == UNKNOWN || type == CONTROL || type == USER_DEFINED)
            describe_added_token(added, (int32_t)tokens.index, spelling, type != USER_DEFINED);
    }
    if (in->bpe->tokens.count == 0) gguf_fail(find(in, "tokens"), TD_ERROR_FORMAT, "is empty");
}

static int32_t import_id(const importing *in, const char *name, int32_t fallback) {
    int64_t id = gguf_integer_or(find(in, name), -1, UINT32_MAX, fallback);
    if (id >= gguf_items_of(find(in, "tokens")).count && id != UINT32_MAX && id != fallback)
        gguf_fail(find(in, name), TD_ERROR_FORMAT, "is %lld, past the last token", (long long)id);
    return bpe_has_id(in->bpe, id) ? (int32_t)id : NO_TOKEN;
}

static json put_stage(json parent, const char *key, const char *type) {
    json stage = json_put_object(parent, key);
    json_put_text(stage, "type", type);
    return stage;
}

static void describe_splitters(json list, const char *const *patterns) {
    for (; *patterns && strcmp(*patterns, GPT2_PATTERN) != 0; patterns++) {
        if (strcmp(*patterns, EACH_DIGIT) == 0) {
            json_put_boolean(put_stage(list, NULL, "Digits"), "individual_digits", true);
            continue;
        }
        json stage = put_stage(list, NULL, "Split");
        json_put_text(json_put_object(stage, "pattern"), "Regex", *patterns);
        json_put_text(stage, "behavior", "Isolated");
        json_put_boolean(stage, "invert", false);
    }
    describe_byte_level(json_put_object(list, NULL), *patterns);
}

// Returns whether a start token is added by default.
static bool import_byte_level(importing *in, json model) {
    const named_stages *named = stages_named(gguf_text(find(in, "pre")));
    if (!named)
        return gguf_fail(find(in, "pre"), TD_ERROR_UNSUPPORTED,
                         "is %.60s, a way to split text that Treadle lacks", gguf_text(find(in, "pre")));
    if (named->composes) put_stage(in->description, "normalizer", "NFC");
    describe_splitters(
        json_put_array(put_stage(in->description, "pre_tokenizer", "Sequence"), "pretokenizers"),
        named->patterns);
    describe_byte_level(json_put_object(in->description, "decoder"), true);
    json_put_boolean(model, "ignore_merges", named->ignore_merges);

    // The gguf package leaves out an empty list, which is what a tokenizer of single bytes has.
    if (!gguf_present(find(in, "merges")) && in->bpe->tokens.count <= BYTE_VOCABULARY)
        return named->adds_start;
    byte_list scratch = {0};
    span pair[2];
    for (gguf_items merges = gguf_items_of(find(in, "merges")); gguf_next(&merges);)
        if (!split_merge(text_of(merges.item), pair) || !bpe_add_merge(in->f, in->bpe, pair, &scratch))
            gguf_fail(find(in, "merges"), TD_ERROR_FORMAT, "at item %lld is not two tokens that make a third",
                      (long long)merges.index);
    td_free(scratch.items);
    return named->adds_start;
}

typedef struct scored_merge {
    double score;
    size_t left_length;
    merge merge;
} scored_merge;

static int best_first(const void *first, const void *second) {
    const scored_merge *a = first, *b = second;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    if (a->merge.merged != b->merge.merged) return a->merge.merged < b->merge.merged ? -1 : 1;
    return a->left_length > b->left_length ? -1 : 1;
}

// SentencePiece joins any two tokens that spell a third, and first those whose result scores highest.
static void merges_from_scores(importing *in) {
    bpe *b = in->bpe;
    LIST(scored_merge) all = {0};
    gguf_items scores = beside_tokens(in, "scores");
    for (int32_t id = 0; (size_t)id < b->tokens.count && !failed(in->f); id++) {
        double score = gguf_next(&scores) ? gguf_number(scores.item) : 0;
        if (isnan(score)) gguf_fail(find(in, "scores"), TD_ERROR_FORMAT, "is NaN at item %d", id);
        span whole = bpe_spelling(b, id);
        for (size_t cut = 1; cut < whole.length; cut++) {
            merge m = {bpe_find(b, span_part(whole, 0, cut)), NO_TOKEN, id};
            if (m.left != NO_TOKEN) m.right = bpe_find(b, span_part(whole, cut, whole.length));
            if (m.right != NO_TOKEN) (void)LIST_PUSH(in->f, all, (scored_merge){score, cut, m});
        }
    }
    if (all.count > 0) qsort(all.items, all.count, sizeof *all.items, best_first);
    for (size_t i = 0; i < all.count; i++)
        (void)LIST_PUSH(in->f, b->merges, all.items[i].merge);
    td_free(all.items);
}

static void describe_replace(json list, const char *from, const char *to) {
    json stage = put_stage(list, NULL, "Replace");
    json_put_text(json_put_object(stage, "pattern"), "String", from);
    json_put_text(stage, "content", to);
}

static void import_sentencepiece(importing *in, json model) {
    bool prefixed = gguf_boolean_or(find(in, "add_space_prefix"), true);
    json normalisers = json_put_array(put_stage(in->description, "normalizer", "Sequence"), "normalizers");
    if (prefixed) json_put_text(put_stage(normalisers, NULL, "Prepend"), "prepend", SPACE_MARK);
    describe_replace(normalisers, " ", SPACE_MARK);

    json decoders = json_put_array(put_stage(in->description, "decoder", "Sequence"), "decoders");
    describe_replace(decoders, SPACE_MARK, " ");
    put_stage(decoders, NULL, "ByteFallback");
    put_stage(decoders, NULL, "Fuse");
    json strip = put_stage(decoders, NULL, "Strip");
    json_put_text(strip, "content", " ");
    json_put_integer(strip, "start", prefixed);
    json_put_integer(strip, "stop", 0);

    int32_t unknown = import_id(in, "unknown_token_id", 0);
    if (unknown != NO_TOKEN) json_put_span(model, "unk_token", bpe_spelling(in->bpe, unknown));
    json_put_boolean(model, "fuse_unk", true);
    json_put_boolean(model, "byte_fallback", true);
    merges_from_scores(in);
}

static void describe_piece(json list, const char *kind, const char *name) {
    json piece = json_put_object(json_put_object(list, NULL), kind);
    json_put_text(piece, "id", name);
    json_put_integer(piece, "type_id", 0);
}

// `around` is the token before a text and the one after it, or NO_TOKEN.
static void describe_template(importing *in, const int32_t around[2]) {
    json stage = put_stage(in->description, "post_processor", "TemplateProcessing");
    json single = json_put_array(stage, "single"), pair = json_put_array(stage, "pair");
    json specials = json_put_object(stage, "special_tokens");
    for (int text = 0; text < 3; text++) { // the single one, and the two of a pair
        for (int side = 0; side < 2; side++) {
            if (side == 1) describe_piece(text ? pair : single, "Sequence", text == 2 ? "B" : "A");
            if (around[side] == NO_TOKEN) continue;
            const char *name = bpe_spelling(in->bpe, around[side]).bytes;
            describe_piece(text ? pair : single, "SpecialToken", name);
            json special = json_put_object(specials, name);
            json_put_text(special, "id", name);
            json_put_integer(json_put_array(special, "ids"), NULL, around[side]);
            json_put_text(json_put_array(special, "tokens"), NULL, name);
        }
    }
}

td_tokenizer *tokenizer_from_gguf(td_context *c, const gguf_metadata *metadata) {
    td_tokenizer *t = tokenizer_begin(c);
    if (!t) return NULL;
    importing in = {&c->failure, metadata, &t->bpe, json_new(&c->failure)};
    in.description.source = metadata->source;
    const char *kind = gguf_text(find(&in, "model"));
    bool has_scores = strcmp(kind, "llama") == 0, adds_start = true;
    if (!has_scores && strcmp(kind, "gpt2") != 0)
        gguf_fail(find(&in, "model"), TD_ERROR_UNSUPPORTED,
                  "is %.60s, which Treadle lacks; it has gpt2 and llama", kind);
    json_put_text(in.description, "version", "1.0");
    import_tokens(&in);
    json model = put_stage(in.description, "model", "BPE");
    if (has_scores)
        import_sentencepiece(&in, model);
    else
        adds_start = import_byte_level(&in, model);

    int32_t start = import_id(&in, "bos_token_id", has_scores ? 1 : NO_TOKEN);
    int32_t end = import_id(&in, "eos_token_id", has_scores ? 2 : NO_TOKEN);
    int32_t around[] = {gguf_boolean_or(find(&in, "add_bos_token"), adds_start) ? start : NO_TOKEN,
                        gguf_boolean_or(find(&in, "add_eos_token"), false) ? end : NO_TOKEN};
    if (context_ok(c) && (around[0] != NO_TOKEN || around[1] != NO_TOKEN)) describe_template(&in, around);
    t = tokenizer_finish(c, t, in.description);
    json_release(in.description);
    if (t && start != NO_TOKEN) t->start = start;
    if (t && end != NO_TOKEN) t->end = end;
    return t;
}

static bool cannot_hold(failure *f, const char *what) {
    return fail(f, TD_ERROR_UNSUPPORTED, "GGUF cannot hold this tokenizer: %s", what);
}

static int type_of(const bpe *b, int32_t id) {
    if (!bpe_has_id(b, id)) return UNUSED;
    if (id == b->unknown && !b->byte_level) return UNKNOWN;
    if (b->tokens.items[id].added) return b->tokens.items[id].special ? CONTROL : USER_DEFINED;
    return b->byte_fallback && fallback_byte(bpe_spelling(b, id)) >= 0 ? BYTE : NORMAL;
}

static void export_tokens(failure *f, gguf_metadata *m, const bpe *b, int64_t vocabulary) {
    gguf_put_array(f, m, KEY("tokens"), GGUF_TEXT);
    for (int32_t id = 0; id < vocabulary; id++) {
        char padding[32];
        snprintf(padding, sizeof padding, "[PAD%d]", id);
        span spelling = bpe_has_id(b, id) ? bpe_spelling(b, id) : span_of(padding);
        if (memchr(spelling.bytes, 0, spelling.length)) cannot_hold(f, "a token's spelling holds a NUL");
        gguf_put_text_bytes(f, m, NULL, spelling.bytes, spelling.length);
    }
    gguf_put_array(f, m, KEY("token_type"), GGUF_I32);
    for (int32_t id = 0; id < vocabulary; id++)
        gguf_put_integer(f, m, NULL, GGUF_I32, type_of(b, id));
}

static void export_byte_level(failure *f, gguf_metadata *m, const td_tokenizer *t) {
    const bpe *b = &t->bpe;
    const named_stages *named =
        t->bytewise ? stages_named("gpt-2") : stages_like(&t->stages, b->ignore_merges);
    if (!named) {
        cannot_hold(f, "llama.cpp has no name for its normalizer, pre_tokenizer and ignore_merges together");
        return;
    }
    gguf_put_text(f, m, KEY("model"), "gpt2");
    gguf_put_text(f, m, KEY("pre"), named->names[0]);
    gguf_put_array(f, m, KEY("merges"), GGUF_TEXT);
    byte_list both = {0};
    for (size_t i = 0; i < b->merges.count; i++, both.count = 0) {
        append_bytes(f, &both, bpe_spelling(b, b->merges.items[i].left));
        append_bytes(f, &both, span_of(" "));
        append_bytes(f, &both, bpe_spelling(b, b->merges.items[i].right));
        gguf_put_text_bytes(f, m, NULL, both.items, both.count);
    }
    td_free(both.items);
}

// Whether the stages do no more than turn spaces into SPACE_MARK, and perhaps put one in front.
static bool only_marks_spaces(const stages *all, bool *prefixed) {
    bool marked = false, plain = true;
    for (const normaliser *n = all->normalisers; n < all->normalisers + all->normaliser_count; n++) {
        bool prepends = n->kind == PREPEND && span_equals(span_of_list(&n->content), span_of(SPACE_MARK));
        plain &= prepends || marks_spaces(n);
        marked |= !prepends, *prefixed |= prepends;
    }
    bool apart =
        all->splitter_count > 0 && all->splitters[all->splitter_count - 1].find_words == find_marked_words;
    for (const splitter *s = all->splitters; s < all->splitters + all->splitter_count - apart; s++) {
        plain &= strcmp(s->mark, SPACE_MARK) == 0 && (apart || !s->pattern.source);
        marked = true, *prefixed |= s->prefix != PREFIX_NEVER;
    }
    return plain && marked;
}

// A token scores by the first merge that makes it.
static void export_sentencepiece(failure *f, gguf_metadata *m, const td_tokenizer *t, int64_t vocabulary) {
    const bpe *b = &t->bpe;
    bool prefixed = false;
    if (!only_marks_spaces(&t->stages, &prefixed))
        cannot_hold(f, "its normalizer and pre_tokenizer are neither ByteLevel's nor SentencePiece's");
    if (!b->byte_fallback || b->ignore_merges)
        cannot_hold(f, "without ByteLevel it needs byte_fallback, and cannot have ignore_merges");
    gguf_put_text(f, m, KEY("model"), "llama");
    gguf_put_text(f, m, KEY("pre"), "default");
    gguf_put_boolean(f, m, KEY("add_space_prefix"), prefixed);
    if (b->unknown != NO_TOKEN) gguf_put_integer(f, m, KEY("unknown_token_id"), GGUF_U32, b->unknown);
    size_t *places = allocate_zeroed(f, (size_t)vocabulary, sizeof *places); // rank + 1, or 0
    for (size_t place = b->merges.count; places && place > 0; place--)
        places[b->merges.items[place - 1].merged] = place;
    gguf_put_array(f, m, KEY("scores"), GGUF_F32);
    for (int64_t id = 0; places && id < vocabulary; id++)
        gguf_put_number(f, m, NULL, -(double)(places[id] ? places[id] : b->merges.count + 1));
    td_free(places);
}

void tokenizer_to_gguf(failure *f, gguf_metadata *m, const td_tokenizer *t, int64_t vocabulary) {
    if (vocabulary < td_tokenizer_size(t)) vocabulary = td_tokenizer_size(t);
    if (t->before.count > 1 || t->after.count > 1)
        cannot_hold(f, "its post_processor adds several tokens in a row");
    if (t->added_look_around) cannot_hold(f, "it has added tokens with lstrip, rstrip or single_word");
    if (t->bpe.byte_level)
        export_byte_level(f, m, t);
    else
        export_sentencepiece(f, m, t, vocabulary);
    export_tokens(f, m, &t->bpe, vocabulary);
    int32_t start = t->before.count ? t->before.items[0] : td_tokenizer_start(t);
    int32_t end = t->after.count ? t->after.items[0] : t->end;
    if (start != NO_TOKEN) gguf_put_integer(f, m, KEY("bos_token_id"), GGUF_U32, start);
    if (end != NO_TOKEN) gguf_put_integer(f, m, KEY("eos_token_id"), GGUF_U32, end);
    gguf_put_boolean(f, m, KEY("add_bos_token"), t->before.count > 0);
    gguf_put_boolean(f, m, KEY("add_eos_token"), t->after.count > 0);
}
