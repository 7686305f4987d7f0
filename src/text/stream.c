// Streaming text: whole characters, and stop strings that may span tokens.
#include "text/stream.h"

#include <string.h>

#include "base/numbers.h"

#define REPLACEMENT "\xef\xbf\xbd"

enum { REPLACEMENT_LENGTH = sizeof REPLACEMENT - 1 };

// The bytes of the character that `first` begins; 0 if it begins none.
static int character_length(unsigned char first) {
    return first < 0x80 ? 1 : first < 0xc2 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : first < 0xf5 ? 4 : 0;
}

// Whether `next` can be byte number `place` of it. The second byte rules out overlong forms, surrogates and
// whatever lies past U+10FFFF.
static bool continues(unsigned char first, int place, unsigned char next) {
    if (place > 1) return next >= 0x80 && next <= 0xbf;
    return next >= (first == 0xe0   ? 0xa0
                    : first == 0xf0 ? 0x90
                                    : 0x80) &&
           next <= (first == 0xed   ? 0x9f
                    : first == 0xf4 ? 0x8f
                                    : 0xbf);
}

size_t begun_at_end(const char *text, size_t length, const char *word) {
    size_t begun = (size_t)smaller((int64_t)length, (int64_t)strlen(word) - 1);
    while (begun > 0 && memcmp(text + length - begun, word, begun) != 0)
        begun--;
    return begun;
}

// Room for `count` more bytes even if each is replaced, as is one character before and after, and for the
// NUL.
static bool reserve(failure *f, text_stream *s, size_t count) {
    return !failed(f) && LIST_RESERVE(f, s->text, (count + 2) * REPLACEMENT_LENGTH + 1);
}

text_stream text_stream_begin(failure *f, const char *const *stops, size_t stop_count) {
    text_stream s = {.stops = stops, .stop_count = stop_count};
    if (reserve(f, &s, 0)) s.text.items[0] = '\0';
    return s;
}

static void emit(text_stream *s, const void *bytes, size_t count) {
    memcpy(s->text.items + s->text.count, bytes, count);
    s->text.count += count;
    s->begun_count = 0;
}

static void add_byte(text_stream *s, unsigned char byte) {
    if (s->begun_count > 0 && !continues(s->begun[0], s->begun_count, byte))
        emit(s, REPLACEMENT, REPLACEMENT_LENGTH);
    s->begun[s->begun_count++] = byte;
    int length = character_length(s->begun[0]);
    if (length == 0)
        emit(s, REPLACEMENT, REPLACEMENT_LENGTH);
    else if (length == s->begun_count)
        emit(s, s->begun, (size_t)length);
}

// Cuts the text at the earliest stop string, or else holds back an end that may grow into one.
static void apply_stops(text_stream *s) {
    const char *open = s->text.items + s->certain;
    size_t length = s->text.count - s->certain, cut = length, held = 0;
    for (size_t i = 0; i < s->stop_count; i++) {
        const char *found = memmem(open, length, s->stops[i], strlen(s->stops[i]));
        if (found && (size_t)(found - open) < cut) cut = (size_t)(found - open);
        held = (size_t)larger((int64_t)held, (int64_t)begun_at_end(open, length, s->stops[i]));
    }
    s->stopped = cut < length;
    s->text.count = s->certain + cut;
    s->text.items[s->text.count] = '\0';
    s->certain = s->text.count - (s->stopped ? 0 : held);
}

void text_stream_add(failure *f, text_stream *s, const char *bytes, size_t count) {
    if (s->stopped || !reserve(f, s, count)) return;
    for (size_t i = 0; i < count; i++)
        add_byte(s, (unsigned char)bytes[i]);
    apply_stops(s);
}

void text_stream_end(text_stream *s) {
    if (!s->stopped && s->begun_count > 0) {
        emit(s, REPLACEMENT, REPLACEMENT_LENGTH);
        apply_stops(s);
    }
    s->certain = s->text.count;
}
