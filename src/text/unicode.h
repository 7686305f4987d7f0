// Characters of valid UTF-8, and the classes that splitters sort them into.
#pragma once

#include <string.h>

#include "base/memory.h"

// Borrowed bytes.
typedef struct span {
    const char *bytes;
    size_t length;
} span;

static inline span span_of(const char *text) {
    return (span){text, strlen(text)};
}

static inline span span_part(span s, size_t start, size_t end) {
    return (span){s.bytes + start, end - start};
}

static inline bool span_starts_with(span s, span start) {
    return s.length >= start.length && memcmp(s.bytes, start.bytes, start.length) == 0;
}

static inline bool span_ends_with(span s, span end) {
    return s.length >= end.length && memcmp(s.bytes + s.length - end.length, end.bytes, end.length) == 0;
}

static inline bool span_equals(span a, span b) {
    return a.length == b.length && span_starts_with(a, b);
}

static inline span without_byte_order_mark(span text) {
    span mark = span_of("\ufeff");
    return span_part(text, span_starts_with(text, mark) ? mark.length : 0, text.length);
}

typedef LIST(char) byte_list;

static inline span span_of_list(const byte_list *list) {
    return (span){list->items ? list->items : "", list->count};
}

bool append_bytes(failure *f, byte_list *list, span bytes);

typedef struct character {
    int32_t point;
    int length; // in bytes
} character;

static inline character character_at(const char *text) {
    const uint8_t *b = (const uint8_t *)text;
    if (b[0] < 0x80) return (character){b[0], 1};
    if (b[0] < 0xe0) return (character){(b[0] & 0x1f) << 6 | (b[1] & 0x3f), 2};
    if (b[0] < 0xf0) return (character){(b[0] & 0xf) << 12 | (b[1] & 0x3f) << 6 | (b[2] & 0x3f), 3};
    return (character){(b[0] & 7) << 18 | (b[1] & 0x3f) << 12 | (b[2] & 0x3f) << 6 | (b[3] & 0x3f), 4};
}

static inline bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

// The character that ends at `end`.
static inline character character_before(const char *end) {
    do
        end--;
    while (continues_character(*end));
    return character_at(end);
}

// \p{L}, \p{N}, \s and the rest.
typedef enum character_class { CLASS_OTHER, CLASS_LETTER, CLASS_NUMBER, CLASS_SPACE } character_class;

character_class class_beyond_ascii(int32_t point);

static inline character_class class_of(int32_t point) {
    if ((uint32_t)(point | 0x20) - 'a' < 26) return CLASS_LETTER;
    if (point >= 0x80) return class_beyond_ascii(point);
    if (point == ' ' || (uint32_t)point - '\t' <= '\r' - '\t') return CLASS_SPACE;
    return (uint32_t)point - '0' < 10 ? CLASS_NUMBER : CLASS_OTHER;
}

bool is_number(int32_t point);
bool is_white_space(int32_t point);
bool is_word_character(int32_t point); // \w
bool is_punctuation(int32_t point);    // \p{P}, and ASCII's symbols

// The bytes of white space at either end.
size_t leading_space(span text);
size_t trailing_space(span text);

static inline span trimmed(span text) {
    text = span_part(text, leading_space(text), text.length);
    return span_part(text, 0, text.length - trailing_space(text));
}

// A byte-level vocabulary spells each byte as a character that prints.
bool append_spelling(failure *f, byte_list *list, span bytes);
int32_t spelling_of_byte(int byte);
int spelled_byte(int32_t point); // -1 if it spells none
