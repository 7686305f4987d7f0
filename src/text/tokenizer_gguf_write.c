// A tokenizer as a GGUF file's metadata, if llama.cpp would give the same ids from that.
#include <stdio.h>

#include "text/gguf_splitters.h"
#include "text/tokenizer.h"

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
