// From ids to text. A decoder's work on each token is done once, when the tokenizer is made.
#include "tensor/context.h"
#include "text/tokenizer.h"

typedef struct decoding {
    bool byte_level, byte_fallback;
    bool separated;   // a space goes between tokens
    span sign, meant; // each `sign` in a token stands for `meant`
    bool fused;       // the stages so far have made the tokens one
    opening opening;
} decoding;

// The order is held to one in which each token can be decoded by itself.
static void read_stage(decoding *d, json stage) {
    bool is_first = !d->byte_level && !d->byte_fallback && !d->sign.length && !d->fused;
    if (stage_is(stage, "Sequence")) {
        json list = json_field(stage, "decoders");
        for (size_t i = 0; i < json_count(list); i++)
            read_stage(d, json_item(list, i));
    } else if (stage_is(stage, "ByteLevel") && is_first) {
        d->byte_level = d->fused = true;
    } else if (stage_is(stage, "Replace") && is_first &&
               json_present(json_field(json_field(stage, "pattern"), "String"))) {
        d->sign = json_span(json_field(json_field(stage, "pattern"), "String"));
        d->meant = json_span(json_field(stage, "content"));
    } else if (stage_is(stage, "Metaspace") && is_first) {
        d->sign = json_span(json_field(stage, "replacement"));
        d->meant = span_of(" ");
        if (strcmp(json_text_or(json_field(stage, "prepend_scheme"), ""), "never") != 0 &&
            json_boolean_or(json_field(stage, "add_prefix_space"), true))
            d->opening = DROP_FIRST_TOKENS_SPACES;
    } else if (stage_is(stage, "ByteFallback") && !d->fused) {
        d->byte_fallback = true;
    } else if (stage_is(stage, "Fuse")) {
        d->fused = true;
    } else if (stage_is(stage, "Strip") && d->fused && !d->opening &&
               strcmp(json_text(json_field(stage, "content")), " ") == 0) {
        json_integer(json_field(stage, "stop"), 0, 0);
        if (json_integer(json_field(stage, "start"), 0, 1)) d->opening = DROP_ONE_SPACE;
    } else {
        stage_refuse(stage,
                     "ByteLevel, Metaspace or Replace, and then ByteFallback, Fuse and Strip of a space");
    }
}

// A token with a character that spells no byte stands for itself.
static void append_unspelled(failure *f, byte_list *out, span spelling) {
    for (size_t at = 0; at < spelling.length;) {
        character next = character_at(spelling.bytes + at);
        int byte = spelled_byte(next.point);
        if (byte < 0) {
            out->count = 0;
            append_bytes(f, out, spelling);
        }
        if (byte < 0 || !LIST_PUSH(f, *out, (char)byte)) return;
        at += (size_t)next.length;
    }
}

static void decode_token(failure *f, const decoding *d, span spelling, bool added, byte_list *out) {
    if (d->separated) append_bytes(f, out, span_of(" "));
    if (d->byte_level && !added) {
        append_unspelled(f, out, spelling);
    } else if (d->byte_fallback && fallback_byte(spelling) >= 0) {
        (void)LIST_PUSH(f, *out, (char)fallback_byte(spelling));
    } else {
        for (size_t at = 0; at < spelling.length;) {
            bool is_sign =
                d->sign.length && span_starts_with(span_part(spelling, at, spelling.length), d->sign);
            append_bytes(f, out, is_sign ? d->meant : span_part(spelling, at, at + 1));
            at += is_sign ? d->sign.length : 1;
        }
    }
}

void decoder_read(td_tokenizer *tokenizer, json decoder) {
    decoding d = {0};
    if (json_present(decoder))
        read_stage(&d, decoder);
    else
        d = (decoding){.separated = true, .opening = DROP_ONE_SPACE};
    tokenizer->opening = d.opening;

    bpe *b = &tokenizer->bpe;
    byte_list bytes = {0};
    for (int32_t id = 0; (size_t)id < b->tokens.count && !failed(decoder.f); id++, bytes.count = 0) {
        token *t = &b->tokens.items[id];
        decode_token(decoder.f, &d, bpe_spelling(b, id), t->added, &bytes);
        bool same = span_equals(span_of_list(&bytes), bpe_spelling(b, id));
        t->bytes = same ? t->spelling : bpe_store(decoder.f, b, span_of_list(&bytes));
    }
    td_free(bytes.items);
}

void text_stream_add_token(failure *f, text_stream *s, const td_tokenizer *tokenizer, int32_t id,
                           bool opens) {
    size_t length;
    const char *bytes = td_token_bytes(tokenizer, id, &length);
    if (opens && tokenizer->opening == DROP_FIRST_TOKENS_SPACES) {
        for (size_t i = 0; i < length; i++)
            if (bytes[i] != ' ') text_stream_add(f, s, bytes + i, 1);
        return;
    }
    size_t dropped = opens && tokenizer->opening == DROP_ONE_SPACE && bytes[0] == ' ';
    text_stream_add(f, s, bytes + dropped, length - dropped);
}

static bool holds_at(const int32_t *ids, const id_list *part) {
    return memcmp(ids, part->items, part->count * sizeof *ids) == 0;
}

char *td_detokenize(td_context *c, const td_tokenizer *tokenizer, const int32_t *ids, size_t count,
                    size_t *length) {
    if (length) *length = 0;
    if (!context_ok(c) || !check_count(c, "detokenize", "count", count)) return NULL;
    if (!tokenizer || (!ids && count > 0))
        return refuse(c, "detokenize: %s is NULL", tokenizer ? "ids" : "tokenizer");
    const id_list *before = &tokenizer->before, *after = &tokenizer->after;
    if (before->count > 0 && count >= before->count && holds_at(ids, before))
        ids += before->count, count -= before->count;
    if (after->count > 0 && count >= after->count && holds_at(ids + count - after->count, after))
        count -= after->count;

    text_stream stream = text_stream_begin(&c->failure, NULL, 0);
    for (size_t i = 0; i < count; i++)
        text_stream_add_token(&c->failure, &stream, tokenizer, ids[i], i == 0);
    if (!context_ok(c)) {
        td_free(stream.text.items);
        return NULL;
    }
    text_stream_end(&stream);
    if (length) *length = stream.text.count;
    return stream.text.items;
}
