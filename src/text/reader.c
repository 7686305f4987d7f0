// From a file's bytes to clean text, and on to ids.
#include "text/reader.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "tensor/context.h"

enum {
    PIECE_BYTES = 1 << 20,
    SNIFFED_BYTES = 8 << 10,
    LONGEST_CHARACTER = 4,
};

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

typedef enum content { CONTENT_TEXT, CONTENT_UTF16, CONTENT_BINARY, CONTENT_SOME_ZEROS } content;

static bool starts_with(const char *bytes, size_t size, const char *start) {
    return size >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0;
}

// What a file's first bytes look like. Text in a one-byte encoding counts as text, to be refused by offset.
static content sniff(const char *bytes, size_t size) {
    size = (size_t)smaller((int64_t)size, SNIFFED_BYTES);
    if (starts_with(bytes, size, "\xFF\xFE") || starts_with(bytes, size, "\xFE\xFF")) return CONTENT_UTF16;
    size_t zeros = 0, controls = 0;
    for (size_t i = 0; i < size; i++) {
        zeros += bytes[i] == 0;
        controls +=
            (unsigned char)bytes[i] < ' ' && (bytes[i] < '\t' || bytes[i] > '\r') && bytes[i] != '\x1B';
    }
    bool is_utf8 =
        utf8_valid_length(bytes, size) + (size == SNIFFED_BYTES ? LONGEST_CHARACTER - 1 : 0) >= size;
    if (zeros > size / 4 || (!is_utf8 && (controls > 0 || starts_with(bytes, size, "%PDF-"))))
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
    int64_t read; // from the file so far
    bool ended;
} pieces;

static void cut(pieces *p, size_t start, size_t count) {
    memmove(p->bytes.items + start, p->bytes.items + start + count, p->bytes.count - start - count);
    p->bytes.count -= count;
}

static bool read_piece(td_context *c, input *in, pieces *p) {
    size_t wanted = in->size < 0 ? PIECE_BYTES : (size_t)clamped(in->size + 1, SNIFFED_BYTES, PIECE_BYTES);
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
    size_t joined = join_line_ends(raw, valid);
    p->clean += joined;
    cut(p, p->clean, valid - joined);
    return true;
}

static void tokenize_piece(td_context *c, const td_tokenizer *tokenizer, pieces *p, text_reading reading) {
    size_t settled = p->ended ? p->clean : td_tokenizer_settled(tokenizer, p->bytes.items, p->clean),
           count = 0;
    int32_t *ids = td_tokenize(c, tokenizer, p->bytes.items, settled, &count, (td_tokenize_options){0});
    if (ids && count > 0) reading.take(c, ids, count, p->read, reading.user);
    td_free(ids);
    cut(p, 0, settled);
    p->clean -= settled;
}

bool read_text(td_context *c, const td_tokenizer *tokenizer, input *in, text_reading reading) {
    pieces p = {0};
    if (!read_piece(c, in, &p) || !p.bytes.items) {
        td_free(p.bytes.items);
        return true;
    }
    content kind = sniff(p.bytes.items, p.bytes.count);
    bool skipped = reading.skip_binary && (kind == CONTENT_BINARY || kind == CONTENT_SOME_ZEROS);
    if (!skipped && (kind == CONTENT_UTF16 || kind == CONTENT_BINARY)) {
        size_t before_zero = strnlen(p.bytes.items, p.bytes.count);
        refuse_encoding(c, in, (int64_t)utf8_valid_length(p.bytes.items, before_zero), kind);
    }
    if (starts_with(p.bytes.items, p.bytes.count, BYTE_ORDER_MARK)) cut(&p, 0, strlen(BYTE_ORDER_MARK));
    while (!skipped && context_ok(c) && clean_piece(c, in, &p)) {
        tokenize_piece(c, tokenizer, &p, reading);
        if (p.ended) break;
        read_piece(c, in, &p);
    }
    td_free(p.bytes.items);
    return !skipped;
}
