// Thinning is threshold sampling: a word that occurs less often than the threshold stays with that share as
// its chance, and then counts as the threshold. So common words are exact, and no pair's count is biased.
#include "text/word_counts.h"

#include <xxhash.h>

enum { FIRST_PLACES = 1 << 10, THRESHOLDS = 64 };

bool counts_clear(failure *f, word_counts *counts) {
    words_free(&counts->words);
    counts->bytes = 0;
    return words_clear(f, &counts->words, FIRST_PLACES);
}

void counts_add(failure *f, word_counts *counts, span word, uint64_t occurrences) {
    bool is_new = false;
    word_entry *entry = words_enter(f, &counts->words, word, &is_new);
    if (entry) entry->occurrences += occurrences;
    if (is_new) counts->bytes += word.length + 1;
}

void counts_take_over(failure *f, word_counts *counts, word_counts *more) {
    const word_table *words = &more->words;
    for (size_t i = 0; i < words->capacity && !failed(f); i++)
        if (words->entries[i].key.high)
            counts_add(f, counts, words_text(words, &words->entries[i]), words->entries[i].occurrences);
    counts_clear(f, more);
}

// The word stays under thresholds up to 2 to this power. Its lot comes from its text, and so does not depend
// on the order in which threads met the words.
static int last_power(const word_counts *counts, const word_entry *entry) {
    span word = words_text(&counts->words, entry);
    uint64_t lot = XXH3_64bits_withSeed(word.bytes, word.length, counts->thinnings);
    int power = 0;
    while (power + 1 < THRESHOLDS && lot >> (THRESHOLDS - 1 - power) < entry->occurrences)
        power++;
    return power;
}

static int least_sufficient_power(const word_counts *counts) {
    const word_table *words = &counts->words;
    size_t leaving[THRESHOLDS] = {0}; // bytes, past each power
    for (const word_entry *entry = words->entries; entry < words->entries + words->capacity; entry++)
        if (entry->key.high) leaving[last_power(counts, entry)] += words_text(words, entry).length + 1;
    int power = 0;
    for (size_t left = counts->bytes; left > MOST_WORD_BYTES / 2 && power + 1 < THRESHOLDS;)
        left -= leaving[power++];
    return power;
}

void counts_thin(failure *f, word_counts *counts) {
    const word_table *words = &counts->words;
    word_counts sample = {.thinnings = counts->thinnings + 1};
    // Words come in the order of their hashes, and would pile up in a smaller table.
    if (!words_clear(f, &sample.words, words->capacity)) return;
    int power = least_sufficient_power(counts);
    uint64_t threshold = (uint64_t)1 << power;
    for (const word_entry *entry = words->entries; entry < words->entries + words->capacity; entry++)
        if (entry->key.high && !failed(f) && last_power(counts, entry) >= power)
            counts_add(f, &sample, words_text(words, entry),
                       entry->occurrences > threshold ? entry->occurrences : threshold);
    words_free(&counts->words);
    *counts = sample;
}
