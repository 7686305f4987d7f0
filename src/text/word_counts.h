// How often each word occurs, in bounded memory.
#pragma once

#include "text/words.h"

// Of the different words, with a byte between each two. Learning merges takes some 30 bytes for each.
enum { MOST_WORD_BYTES = 16 << 20 };

typedef struct word_counts {
    word_table words;
    size_t bytes;       // as MOST_WORD_BYTES counts them
    uint64_t thinnings; // so far
} word_counts;

bool counts_clear(failure *f, word_counts *counts); // also makes the zero value ready
void counts_add(failure *f, word_counts *counts, span word, uint64_t occurrences);

// Adds `more` to `counts`, and clears it.
void counts_take_over(failure *f, word_counts *counts, word_counts *more);

// Leaves a sample of at most half of MOST_WORD_BYTES, in which each word's expected count is its true one.
void counts_thin(failure *f, word_counts *counts);
