// Where words end under each hand-matched pattern.
#include "text/word_ends.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { WINDOW = 64, LANES = 16, LONGEST_CONTRACTION = 3 };

static inline character_class class_at(span text, size_t at) {
    return class_of(character_at(text.bytes + at).point);
}

static inline size_t after_character(span text, size_t at) {
    return at + (size_t)character_at(text.bytes + at).length;
}

static inline size_t after_run(span text, size_t at, character_class kind) {
    while (at < text.length) {
        character next = character_at(text.bytes + at);
        if (class_of(next.point) != kind) break;
        at += (size_t)next.length;
    }
    return at;
}

// The length of 's, 't, 're, 've, 'm, 'll or 'd at `at`, or 0.
static inline size_t contraction(span text, size_t at, bool any_case) {
    if (text.bytes[at] != '\'' || at + 1 == text.length) return 0;
    int fold = any_case ? 0x20 : 0;
    int first = text.bytes[at + 1] | fold, second = at + 2 < text.length ? text.bytes[at + 2] | fold : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    bool is_long_s = any_case && character_at(text.bytes + at + 1).point == 0x17f;
    return ((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l') || is_long_s
               ? 3
               : 0;
}

// \s+(?!\S)|\s+ on the run of space from `at` to `end`: its last character goes with what follows.
static size_t after_space(span text, size_t at, size_t end) {
    size_t last = end - (size_t)character_before(text.bytes + end).length;
    return end < text.length && last > at ? last : end;
}

static size_t after_gpt2_word(span text, size_t at) {
    size_t length = contraction(text, at, false);
    if (length) return at + length;
    size_t body = at + (text.bytes[at] == ' ' && at + 1 < text.length);
    character_class kind = class_at(text, body);
    size_t end = after_run(text, body, kind);
    return kind == CLASS_SPACE ? after_space(text, at, end) : end;
}

typedef uint8_t lanes __attribute__((vector_size(LANES)));

// The top bit of each lane.
static inline uint64_t bits_of(lanes x) {
#ifdef __SSE2__
    return (uint64_t)_mm_movemask_epi8((__m128i)x);
#else
    uint64_t halves[2];
    memcpy(halves, &x, sizeof x);
    for (int i = 0; i < 2; i++)
        halves[i] = (halves[i] & 0x8080808080808080) * 0x0002040810204081 >> 56;
    return halves[0] | halves[1] << 8;
#endif
}

static inline lanes lanes_at(const char *bytes) {
    lanes x;
    memcpy(&x, bytes, sizeof x);
    return x;
}

// Bit i says that a word begins at byte at + i, for as far as the window from the word at `at` is ASCII.
static inline uint64_t gpt2_starts(span text, size_t at) {
    uint64_t letters = 0, digits = 0, blanks = 0, spaces = 0, quotes = 0, beyond_ascii = 0;
    if (bits_of(lanes_at(text.bytes + at)) & 0xff) return 0;
    for (int i = 0; i < WINDOW; i += LANES) {
        lanes x = lanes_at(text.bytes + at + i);
        letters |= bits_of((lanes)((x | 0x20) - 'a' < 26)) << i;
        digits |= bits_of((lanes)(x - '0' < 10)) << i;
        blanks |= bits_of((lanes)(x == ' ')) << i;
        spaces |= bits_of((lanes)(x - '\t' <= '\r' - '\t')) << i;
        quotes |= bits_of((lanes)(x == '\'')) << i;
        beyond_ascii |= bits_of(x) << i;
    }
    spaces |= blanks;
    uint64_t changes = (letters ^ letters << 1) | (digits ^ digits << 1) | (spaces ^ spaces << 1);
    uint64_t starts = (changes & ~(blanks << 1 & ~spaces)) | (spaces & ~(spaces >> 1)) | 1;
    for (quotes &= starts; quotes; quotes &= quotes - 1) {
        uint64_t quote = quotes & -quotes;
        size_t length = contraction(text, at + (size_t)__builtin_ctzll(quotes), false);
        if (length) starts = (starts & ~(quote << 1)) | quote << length;
    }
    uint64_t ascii = (beyond_ascii & -beyond_ascii) - 1;
    return starts & ascii >> 1 & ~(uint64_t)1; // a start depends on the byte after it too
}

size_t find_gpt2_words(span text, size_t *bounds) {
    size_t count = 0;
    for (size_t at = bounds[0]; at < text.length && count + WINDOW <= WORD_BATCH; at = bounds[count]) {
        uint64_t starts = text.length - at >= WINDOW + LONGEST_CONTRACTION ? gpt2_starts(text, at) : 0;
        if (!starts) bounds[++count] = after_gpt2_word(text, at);
        for (; starts; starts &= starts - 1)
            bounds[++count] = at + (size_t)__builtin_ctzll(starts);
    }
    return count;
}

static inline bool is_line_end(char byte) {
    return byte == '\r' || byte == '\n';
}

// PATTERN_WITH_NUMBERS, for numbers of up to `digits` characters.
static inline size_t after_llama_word(span text, size_t at, int digits) {
    size_t length = contraction(text, at, true), second = after_character(text, at);
    if (length) return at + length;
    character_class kind = class_at(text, at);
    if (kind == CLASS_LETTER) return after_run(text, second, kind);
    if (kind == CLASS_NUMBER) {
        while (--digits > 0 && second < text.length && class_at(text, second) == kind)
            second = after_character(text, second);
        return second;
    }
    character_class following = second < text.length ? class_at(text, second) : CLASS_SPACE;
    if (following == CLASS_LETTER && !is_line_end(text.bytes[at])) return after_run(text, second, following);
    if (kind == CLASS_OTHER || (text.bytes[at] == ' ' && following == CLASS_OTHER)) {
        size_t end = after_run(text, second, CLASS_OTHER);
        while (end < text.length && is_line_end(text.bytes[end]))
            end++;
        return end;
    }
    size_t end = after_run(text, second, CLASS_SPACE);
    for (size_t line_end = end; line_end > at; line_end--)
        if (is_line_end(text.bytes[line_end - 1])) return line_end;
    return after_space(text, at, end);
}

static size_t find_llama_words(span text, size_t *bounds, int digits) {
    size_t count = 0;
    for (; bounds[count] < text.length && count < WORD_BATCH; count++)
        bounds[count + 1] = after_llama_word(text, bounds[count], digits);
    return count;
}

size_t find_llama3_words(span text, size_t *bounds) {
    return find_llama_words(text, bounds, 3);
}

size_t find_qwen2_words(span text, size_t *bounds) {
    return find_llama_words(text, bounds, 1);
}

size_t find_marked_words(span text, size_t *bounds) {
    span mark = span_of(SPACE_MARK);
    size_t count = 0;
    for (size_t at = bounds[0]; at < text.length && count < WORD_BATCH; bounds[++count] = at) {
        while (span_starts_with(span_part(text, at, text.length), mark))
            at += mark.length;
        while (at < text.length && !span_starts_with(span_part(text, at, text.length), mark))
            at++;
    }
    return count;
}
