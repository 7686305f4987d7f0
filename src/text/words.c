// Open addressing, at most half full.
#include "text/words.h"

#include <xxhash.h>

static bool is_long(word_key key) {
    return key.high >> 56 == LONG_WORD_TAG;
}

static bool make_entries(failure *f, word_table *t, size_t capacity) {
    word_entry *entries = allocate_zeroed(f, capacity, sizeof *entries);
    if (!entries) return false;
    t->entries = entries;
    t->capacity = capacity;
    t->shift = __builtin_clzll(capacity) + 1;
    return true;
}

bool words_clear(failure *f, word_table *t, size_t capacity) {
    word_entry *old = t->entries;
    if (!make_entries(f, t, capacity)) return false;
    td_free(old);
    t->count = t->long_words.count = 0;
    return true;
}

void words_free(word_table *t) {
    td_free(t->entries);
    td_free(t->long_words.items);
    *t = (word_table){0};
}

span words_text(const word_table *t, const word_entry *entry) {
    if (!is_long(entry->key)) return (span){(const char *)&entry->key, entry->key.high >> 56};
    span word = {t->long_words.items + entry->key.low + sizeof word.length};
    memcpy(&word.length, t->long_words.items + entry->key.low, sizeof word.length);
    return word;
}

static word_entry *home_of(const word_table *t, word_key key) {
    return short_word_home(t, (word_key){is_long(key) ? 0 : key.low, key.high});
}

static word_entry *after(const word_table *t, word_entry *entry) {
    return entry + 1 < t->entries + t->capacity ? entry + 1 : t->entries;
}

static bool grow(failure *f, word_table *t) {
    word_table old = *t;
    if (!make_entries(f, t, 2 * old.capacity)) return false;
    for (size_t i = 0; i < old.capacity; i++) {
        if (!old.entries[i].key.high) continue;
        word_entry *place = home_of(t, old.entries[i].key);
        while (place->key.high)
            place = after(t, place);
        *place = old.entries[i];
    }
    td_free(old.entries);
    return true;
}

static word_key key_of(const word_table *t, span word) {
    if (word.length > INLINE_WORD)
        return (word_key){t->long_words.count,
                          XXH3_64bits(word.bytes, word.length) | (uint64_t)LONG_WORD_TAG << 56};
    word_key key = {0, (uint64_t)word.length << 56};
    memcpy(&key, word.bytes, word.length);
    return key;
}

word_entry *words_enter(failure *f, word_table *t, span word, bool *is_new) {
    if (2 * t->count >= t->capacity && !grow(f, t)) return NULL;
    word_key key = key_of(t, word);
    word_entry *home = home_of(t, key), *entry = home;
    while (entry->key.high &&
           (entry->key.high != key.high ||
            (is_long(key) ? !span_equals(words_text(t, entry), word) : entry->key.low != key.low)))
        entry = after(t, entry);
    *is_new = !entry->key.high;
    if (*is_new) {
        if (is_long(key) &&
            !(append_bytes(f, &t->long_words, (span){(const char *)&word.length, sizeof word.length}) &&
              append_bytes(f, &t->long_words, word)))
            return NULL;
        entry->key = key;
        t->count++;
        return entry;
    }
    // A word that comes again takes its first place. The word that was there stays within its own run.
    word_entry found = *entry;
    *entry = *home;
    *home = found;
    return home;
}
