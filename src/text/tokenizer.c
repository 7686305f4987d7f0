// The byte tokenizer: each byte is its own token, and one more token ends a document.
#include "text/tokenizer.h"

#include <stdatomic.h>
#include <string.h>

#include "tensor/context.h"
#include "text/stream.h"

enum { END_LENGTH = sizeof END_TOKEN - 1 };

struct td_tokenizer {
    _Atomic int64_t references;
    char bytes[BYTE_END_ID]; // the text of each ordinary token
};

td_tokenizer *td_tokenizer_bytes(td_context *c) {
    td_tokenizer *tokenizer = c ? allocate(&c->failure, sizeof *tokenizer) : NULL;
    if (!tokenizer) return NULL;
    atomic_init(&tokenizer->references, 1);
    for (int id = 0; id < BYTE_END_ID; id++)
        tokenizer->bytes[id] = (char)id;
    return tokenizer;
}

td_tokenizer *tokenizer_retain(const td_tokenizer *tokenizer) {
    td_tokenizer *shared = (td_tokenizer *)tokenizer;
    if (shared) atomic_fetch_add(&shared->references, 1);
    return shared;
}

void td_tokenizer_destroy(td_tokenizer *tokenizer) {
    if (tokenizer && atomic_fetch_sub(&tokenizer->references, 1) == 1) td_free(tokenizer);
}

int32_t td_tokenizer_size(const td_tokenizer *tokenizer) {
    return tokenizer ? BYTE_VOCABULARY : 0;
}

int32_t td_tokenizer_end(const td_tokenizer *tokenizer) {
    return tokenizer ? BYTE_END_ID : -1;
}

int32_t *td_tokenize(td_context *c, const td_tokenizer *tokenizer, const char *text, size_t length,
                     size_t *count, td_tokenize_options options) {
    if (count) *count = 0;
    if (!context_ok(c)) return NULL;
    if (!tokenizer || !count || (!text && length > 0))
        return refuse(c, "tokenize: %s is NULL", !tokenizer ? "tokenizer" : !count ? "count" : "text");
    int32_t *ids = allocate_zeroed(&c->failure, length ? length : 1, sizeof *ids);
    if (!ids) return NULL;
    size_t made = 0;
    for (size_t i = 0; i < length; made++) {
        bool is_end = !options.literal && text[i] == END_TOKEN[0] && length - i >= END_LENGTH &&
                      memcmp(text + i, END_TOKEN, END_LENGTH) == 0;
        ids[made] = is_end ? BYTE_END_ID : (unsigned char)text[i];
        i += is_end ? END_LENGTH : 1;
    }
    *count = made;
    return ids;
}

size_t td_tokenizer_settled(const td_tokenizer *tokenizer, const char *text, size_t length) {
    return tokenizer && text ? length - begun_at_end(text, length, END_TOKEN) : 0;
}

const char *td_token_bytes(const td_tokenizer *tokenizer, int32_t id, size_t *length) {
    bool known = id >= 0 && id < td_tokenizer_size(tokenizer);
    if (length) *length = !known ? 0 : id == BYTE_END_ID ? END_LENGTH : 1;
    return !known ? "" : id == BYTE_END_ID ? END_TOKEN : &tokenizer->bytes[id];
}

bool td_token_is_special(const td_tokenizer *tokenizer, int32_t id) {
    return tokenizer && id == BYTE_END_ID;
}

char *td_detokenize(td_context *c, const td_tokenizer *tokenizer, const int32_t *ids, size_t count,
                    size_t *length) {
    if (length) *length = 0;
    if (!context_ok(c) || !check_count(c, "detokenize", "count", count)) return NULL;
    if (!tokenizer || (!ids && count > 0))
        return refuse(c, "detokenize: %s is NULL", tokenizer ? "ids" : "tokenizer");
    text_stream stream = text_stream_begin(&c->failure, NULL, 0);
    for (size_t i = 0; i < count; i++) {
        size_t size;
        const char *bytes = td_token_bytes(tokenizer, ids[i], &size);
        text_stream_add(&c->failure, &stream, bytes, size);
    }
    if (!context_ok(c)) {
        td_free(stream.text.items);
        return NULL;
    }
    text_stream_end(&stream);
    if (length) *length = stream.text.count;
    return stream.text.items;
}
