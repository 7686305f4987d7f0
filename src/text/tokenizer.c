// A tokenizer's life, and what it says of its tokens.
#include "text/tokenizer.h"

#include <stdatomic.h>

#include "tensor/context.h"

td_tokenizer *tokenizer_begin(td_context *c) {
    td_tokenizer *tokenizer = c ? allocate_zeroed(&c->failure, 1, sizeof *tokenizer) : NULL;
    if (!tokenizer) return NULL;
    atomic_init(&tokenizer->references, 1);
    bpe_store(&c->failure, &tokenizer->bpe, span_of("")); // the text of unused ids
    return tokenizer;
}

td_tokenizer *tokenizer_retain(const td_tokenizer *tokenizer) {
    td_tokenizer *shared = (td_tokenizer *)tokenizer;
    if (shared) atomic_fetch_add(&shared->references, 1);
    return shared;
}

void td_tokenizer_destroy(td_tokenizer *tokenizer) {
    if (!tokenizer || atomic_fetch_sub(&tokenizer->references, 1) > 1) return;
    td_free(tokenizer->description);
    added_free(&tokenizer->raw_added);
    added_free(&tokenizer->normalised_added);
    stages_free(&tokenizer->stages);
    bpe_free(&tokenizer->bpe);
    td_free(tokenizer->before.items);
    td_free(tokenizer->after.items);
    td_free(tokenizer);
}

static void spell_tokens(failure *f, bpe *b, const merge *merges, size_t count) {
    byte_list spelling = {0};
    for (size_t id = 0; id < BYTE_COUNT + count && !failed(f); id++, spelling.count = 0) {
        if (id < BYTE_COUNT) {
            append_spelling(f, &spelling, (span){&(char){(char)id}, 1});
        } else if (LIST_PUSH(f, b->merges, merges[id - BYTE_COUNT])) {
            append_bytes(f, &spelling, bpe_spelling(b, merges[id - BYTE_COUNT].left));
            append_bytes(f, &spelling, bpe_spelling(b, merges[id - BYTE_COUNT].right));
        }
        bpe_add_token(f, b, (int32_t)id, span_of_list(&spelling), true);
    }
    td_free(spelling.items);
}

td_tokenizer *tokenizer_of_merges(td_context *c, const merge *merges, size_t count) {
    td_tokenizer *tokenizer = tokenizer_begin(c);
    if (!tokenizer) return NULL;
    int32_t end = (int32_t)(BYTE_COUNT + count);
    spell_tokens(&c->failure, &tokenizer->bpe, merges, count);
    bpe_add_token(&c->failure, &tokenizer->bpe, end, span_of(END_TOKEN), true);

    json root = json_new(&c->failure);
    json_put_text(root, "version", "1.0");
    describe_added_token(json_put_array(root, "added_tokens"), end, span_of(END_TOKEN), true);
    describe_byte_level(json_put_object(root, "pre_tokenizer"), true);
    describe_byte_level(json_put_object(root, "decoder"), true);
    json_put_text(json_put_object(root, "model"), "type", "BPE");
    tokenizer = tokenizer_finish(c, tokenizer, root);
    json_release(root);
    return tokenizer;
}

td_tokenizer *td_tokenizer_bytes(td_context *c) {
    return tokenizer_of_merges(c, NULL, 0);
}

int32_t td_tokenizer_size(const td_tokenizer *tokenizer) {
    return tokenizer ? (int32_t)tokenizer->bpe.tokens.count : 0;
}

int32_t td_tokenizer_start(const td_tokenizer *tokenizer) {
    return !tokenizer ? NO_TOKEN : tokenizer->start != NO_TOKEN ? tokenizer->start : tokenizer->end;
}

int32_t td_tokenizer_end(const td_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->end : NO_TOKEN;
}

static span bytes_of(const td_tokenizer *tokenizer, int32_t id) {
    bool known = tokenizer && bpe_has_id(&tokenizer->bpe, id);
    return known ? bpe_text(&tokenizer->bpe, tokenizer->bpe.tokens.items[id].bytes) : span_of("");
}

const char *td_token_bytes(const td_tokenizer *tokenizer, int32_t id, size_t *length) {
    if (length) *length = bytes_of(tokenizer, id).length;
    return bytes_of(tokenizer, id).bytes;
}

bool td_token_is_special(const td_tokenizer *tokenizer, int32_t id) {
    return tokenizer && bpe_has_id(&tokenizer->bpe, id) && tokenizer->bpe.tokens.items[id].special;
}

bool tokenizers_agree(const td_tokenizer *a, const td_tokenizer *b) {
    bool same = td_tokenizer_size(a) == td_tokenizer_size(b);
    for (int32_t id = 0; same && id < td_tokenizer_size(a); id++)
        same = span_equals(bytes_of(a, id), bytes_of(b, id));
    return same;
}

int32_t tokenizer_find(const td_tokenizer *tokenizer, span spelling) {
    const bpe *b = &tokenizer->bpe;
    int32_t found = bpe_find(b, spelling);
    for (int32_t id = (int32_t)b->tokens.count - 1; found == NO_TOKEN && id >= 0; id--)
        if (b->tokens.items[id].added && span_equals(bpe_spelling(b, id), spelling)) found = id;
    return found;
}
