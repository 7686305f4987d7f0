// A tokenizer from a GGUF file's metadata. Its "gpt2" model is a byte-level BPE, and its "llama"
// model is SentencePiece's, which has a score for each token in place of merges.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tensor/context.h"
#include "text/gguf_splitters.h"
#include "text/tokenizer.h"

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
