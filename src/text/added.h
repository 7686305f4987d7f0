// Added tokens, which are picked out of a text before anything else splits it.
#pragma once

#include "text/bpe.h"

typedef struct added_token {
    int32_t id;
    bool special;
    bool single_word;             // it counts only with no word character on either side
    bool strip_left, strip_right; // it takes the white space on that side with it
} added_token;

// A trie. Its zero value is empty, and added_free releases it.
typedef struct added_tokens {
    LIST(struct added_node) nodes;
    uint32_t roots[BYTE_COUNT]; // by first byte. Nodes count from 1, and 0 is none
    int root_count;
    char last_root;
} added_tokens;

bool added_insert(failure *f, added_tokens *set, span content, added_token added);
void added_free(added_tokens *set);

// Set `text` and `literal`, and leave the rest zero.
typedef struct added_search {
    span text;
    bool literal; // special tokens are passed over
    span before;  // the text between the previous token and this one
    int32_t id;   // NO_TOKEN for the end of the text
    size_t taken, scanned;
    bool ended;
} added_search;

// Moves on to the leftmost token, and of those the longest, or last of all to the end of the text.
bool added_next(const added_tokens *set, added_search *s);
