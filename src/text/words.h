// A hash table of words: the cache of an encoder, and the counts of a trainer.
#pragma once

#include "text/unicode.h"

enum { INLINE_WORD = 15, LONG_WORD_TAG = 0xff };

// A short word is its own key: its bytes, zeros, and last its length. A long word's key is where it is
// stored, and its hash under LONG_WORD_TAG. `high` is never 0.
typedef struct word_key {
    uint64_t low, high;
} word_key;

typedef struct word_ids {
    int32_t ids[3]; // or, with more than these, where the encoder keeps them
    int32_t count;
} word_ids;

typedef struct word_entry {
    word_key key;
    union {
        word_ids known;
        uint64_t occurrences;
    };
} word_entry;

// words_clear makes it ready, and words_free releases it.
typedef struct word_table {
    word_entry *entries;
    size_t count, capacity;
    int shift;            // from a hash to a place
    byte_list long_words; // each after its length
} word_table;

// Empties the table, and gives it `capacity` places: a power of two, and at least 2.
bool words_clear(failure *f, word_table *t, size_t capacity);
void words_free(word_table *t);

// The key of a word of up to INLINE_WORD bytes, where 16 bytes can be read.
static inline word_key short_word_key(const char *bytes, size_t length) {
    static const uint8_t masks[32] = {255, 255, 255, 255, 255, 255, 255, 255,
                                      255, 255, 255, 255, 255, 255, 255, 255};
    word_key key, mask;
    memcpy(&key, bytes, sizeof key);
    memcpy(&mask, masks + sizeof mask - length, sizeof mask);
    return (word_key){key.low & mask.low, (key.high & mask.high) | (uint64_t)length << 56};
}

static inline word_entry *short_word_home(const word_table *t, word_key key) {
    return &t->entries[(key.low * 0x9e3779b97f4a7c15 + key.high * 0xc2b2ae3d27d4eb4f) >> t->shift];
}

// The entry of the word from `start` to `end` of a text, if it is short and lies in its first place, as most
// do. Otherwise NULL.
static inline word_entry *words_glance(const word_table *t, span text, size_t start, size_t end) {
    if (end - start > INLINE_WORD || text.length - start < sizeof(word_key)) return NULL;
    word_key key = short_word_key(text.bytes + start, end - start);
    word_entry *entry = short_word_home(t, key);
    return ((entry->key.low ^ key.low) | (entry->key.high ^ key.high)) == 0 ? entry : NULL;
}

// Starts fetching the entries that words_glance will read.
static inline void words_prefetch(const word_table *t, span text, const size_t *bounds, size_t count) {
    for (size_t i = 0; i < count && text.length - bounds[i] >= sizeof(word_key); i++)
        __builtin_prefetch(short_word_home(
            t, short_word_key(text.bytes + bounds[i], (bounds[i + 1] - bounds[i]) & INLINE_WORD)));
}

// The entry of any word that is not empty. A new one is made with a value of zeros, which may move the
// others.
word_entry *words_enter(failure *f, word_table *t, span word, bool *is_new);

// The word of an entry that is in use, which is one whose `key.high` is not 0.
span words_text(const word_table *t, const word_entry *entry);
