// From a file's bytes to pieces of text, and on to ids.
#include "text/reader.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "tensor/context.h"

enum {
    PIECE_BYTES = 1 << 20, // for each thread
    LANDMARK_BYTES = 4 << 20,
    LONGEST_UNCUT = 1 << 20, // of the text before a landmark, with no place where it can be cut exactly
    SNIFFED_BYTES = 8 << 10,
};

typedef enum content { CONTENT_TEXT, CONTENT_UTF16, CONTENT_BINARY, CONTENT_SOME_ZEROS } content;

// What a file's first bytes look like. Text in a one-byte encoding counts as text, to be refused by offset.
static content sniff(const char *bytes, size_t size) {
    size = (size_t)smaller((int64_t)size, SNIFFED_BYTES);
    span start = {bytes, size};
    if (span_starts_with(start, span_of("\xFF\xFE")) || span_starts_with(start, span_of("\xFE\xFF")))
        return CONTENT_UTF16;
    size_t zeros = 0, controls = 0;
    for (size_t i = 0; i < size; i++) {
        zeros += bytes[i] == 0;
        controls +=
            (unsigned char)bytes[i] < ' ' && (bytes[i] < '\t' || bytes[i] > '\r') && bytes[i] != '\x1B';
    }
    bool is_utf8 =
        utf8_valid_length(bytes, size) + (size == SNIFFED_BYTES ? LONGEST_CHARACTER - 1 : 0) >= size;
    if (zeros > size / 4 || (!is_utf8 && (controls > 0 || span_starts_with(start, span_of("%PDF-")))))
        return CONTENT_BINARY;
    return zeros > 0 ? CONTENT_SOME_ZEROS : CONTENT_TEXT;
}

static void refuse_encoding(td_context *c, const input *in, int64_t offset, content kind) {
    const char *advice = kind == CONTENT_UTF16 ? "it is UTF-16: convert it with iconv -f UTF-16 -t UTF-8"
                         : kind == CONTENT_BINARY
                             ? "it is binary, or UTF-16, which iconv -f UTF-16LE -t UTF-8 converts"
                             : "convert it, for example with iconv -f WINDOWS-1252 -t UTF-8";
    td_fail(c, TD_ERROR_FORMAT, "%s: not UTF-8 text at byte offset %lld; %s", in->path, (long long)offset,
            advice);
}

// Removes each CR that stands before an LF, and returns the new size.
static size_t join_line_ends(char *text, size_t size) {
    const char *first = memchr(text, '\r', size);
    size_t kept = first ? (size_t)(first - text) : size;
    for (size_t i = kept; i < size; i++)
        if (text[i] != '\r' || i + 1 == size || text[i + 1] != '\n') text[kept++] = text[i];
    return kept;
}

typedef struct pieces {
    LIST(char) bytes; // `clean` bytes of text that wait to be tokenised, then raw ones from the file
    size_t clean;
    int64_t read;    // from the file so far
    size_t searched; // of the clean bytes, in vain, for a place to cut
    text_manner manner;
    bool continued, ended;
} pieces;

static bool cleans(const pieces *p) {
    return p->manner == TEXT_CLEANED || p->manner == TEXT_CLEANED_IF_TEXT;
}

static void cut(pieces *p, size_t start, size_t count) {
    if (count == 0) return;
    memmove(p->bytes.items + start, p->bytes.items + start + count, p->bytes.count - start - count);
    p->bytes.count -= count;
}

static bool read_piece(td_context *c, input *in, pieces *p) {
    int64_t most = PIECE_BYTES * (int64_t)threads_for_text(c, (span){NULL, SIZE_MAX});
    if (in->size >= 0) most = clamped(in->size + 1, SNIFFED_BYTES, most);
    size_t wanted = (size_t)smaller(most, LANDMARK_BYTES - p->read % LANDMARK_BYTES);
    if (!context_may_run(c) || !LIST_RESERVE(&c->failure, p->bytes, wanted)) return false;
    size_t got = input_read_next(&c->failure, in, p->bytes.items + p->bytes.count, wanted);
    p->bytes.count += got;
    p->read += (int64_t)got;
    p->ended = got < wanted;
    return context_ok(c);
}

// Cleans the raw bytes, but for a last character or CR that the next piece may complete.
static bool clean_piece(td_context *c, const input *in, pieces *p) {
    char *raw = p->bytes.items + p->clean;
    size_t size = p->bytes.count - p->clean, valid = utf8_valid_length(raw, size);
    if (size - valid >= (p->ended ? 1 : LONGEST_CHARACTER)) {
        refuse_encoding(c, in, p->read - (int64_t)(size - valid), CONTENT_TEXT);
        return false;
    }
    if (!p->ended && valid > 0 && raw[valid - 1] == '\r') valid--;
    size_t joined = cleans(p) ? join_line_ends(raw, valid) : valid;
    p->clean += joined;
    cut(p, p->clean, valid - joined);
    return true;
}

// How much of the text the tokenizer can encode apart from what follows.
static size_t settled_length(const td_tokenizer *tokenizer, const pieces *p) {
    if (!tokenizer || p->ended) return p->clean;
    size_t again = 2 * (size_t)LONGEST_CHARACTER; // a place shows only with the characters on both sides
    size_t from = tokenizer->bytewise || p->searched < again ? 0 : p->searched - again;
    size_t found = td_tokenizer_settled(tokenizer, p->bytes.items + from, p->clean - from);
    return found ? from + found : 0;
}

// This cut may change a token or two.
static size_t forced_length(const pieces *p) {
    const char *line_end = memrchr(p->bytes.items + p->clean - LONGEST_UNCUT, '\n', LONGEST_UNCUT);
    return line_end ? (size_t)(line_end - p->bytes.items) + 1 : p->clean;
}

static void hand_over(td_context *c, const td_tokenizer *tokenizer, pieces *p, piece_taker *take,
                      void *user) {
    size_t settled = settled_length(tokenizer, p);
    bool is_landmark = p->ended || p->read % LANDMARK_BYTES == 0;
    if (is_landmark && p->manner != TEXT_EXACT && p->clean - settled > LONGEST_UNCUT)
        settled = forced_length(p);
    td_tokenize_options place = {.continued = p->continued, .unfinished = !p->ended};
    if (settled > 0 || p->ended || (is_landmark && p->continued))
        take(c, (text_piece){{p->bytes.items, settled}, place, p->read, is_landmark}, user);
    p->continued |= settled > 0;
    cut(p, 0, settled);
    p->searched = p->clean -= settled;
}

bool read_pieces(td_context *c, const td_tokenizer *tokenizer, input *in, text_manner manner,
                 piece_taker *take, void *user) {
    pieces p = {.manner = manner};
    if (!read_piece(c, in, &p) || !p.bytes.items) {
        td_free(p.bytes.items);
        return true;
    }
    content kind = sniff(p.bytes.items, p.bytes.count);
    if (!cleans(&p) &&
        utf8_valid_length(p.bytes.items, p.bytes.count) + (p.ended ? 0 : LONGEST_CHARACTER - 1) >=
            p.bytes.count)
        kind = CONTENT_TEXT;
    bool skipped = manner == TEXT_CLEANED_IF_TEXT && (kind == CONTENT_BINARY || kind == CONTENT_SOME_ZEROS);
    if (!skipped && (kind == CONTENT_UTF16 || kind == CONTENT_BINARY)) {
        size_t before_zero = strnlen(p.bytes.items, p.bytes.count);
        refuse_encoding(c, in, (int64_t)utf8_valid_length(p.bytes.items, before_zero), kind);
    }
    if (cleans(&p))
        cut(&p, 0, p.bytes.count - without_byte_order_mark((span){p.bytes.items, p.bytes.count}).length);
    while (!skipped && context_ok(c) && clean_piece(c, in, &p)) {
        hand_over(c, tokenizer, &p, take, user);
        if (p.ended) break;
        read_piece(c, in, &p);
    }
    td_free(p.bytes.items);
    return !skipped;
}

typedef struct encoded_reading {
    encoder *encoder;
    text_reading reading;
} encoded_reading;

static void encode_piece(td_context *c, text_piece piece, void *user) {
    const encoded_reading *r = user;
    const id_list *ids = encode(c, r->encoder, piece.text, piece.place);
    if (ids && ids->count > 0) r->reading.take(c, ids->items, ids->count, piece.bytes, r->reading.user);
}

void read_text(td_context *c, const td_tokenizer *tokenizer, input *in, text_reading reading) {
    encoded_reading r = {encoder_create(c, tokenizer), reading};
    if (r.encoder) read_pieces(c, tokenizer, in, reading.manner, encode_piece, &r);
    encoder_destroy(r.encoder);
}

typedef struct id_taker {
    void (*take)(const int32_t *ids, size_t count, void *user);
    void *user;
} id_taker;

static void pass_ids(td_context *c, const int32_t *ids, size_t count, int64_t bytes, void *user) {
    (void)c, (void)bytes;
    const id_taker *taker = user;
    taker->take(ids, count, taker->user);
}

void td_tokenize_file(td_context *c, const td_tokenizer *tokenizer, const char *path,
                      void (*take)(const int32_t *ids, size_t count, void *user), void *user) {
    if (!tokenizer || !path || !take)
        refuse(c, "tokenize_file: %s is NULL", !tokenizer ? "tokenizer" : !path ? "path" : "take");
    input *in = context_ok(c) ? input_open(&c->failure, path) : NULL;
    if (in) read_text(c, tokenizer, in, (text_reading){TEXT_EXACT, pass_ids, &(id_taker){take, user}});
    input_close(in);
}
