// Byte-pair encoding: a vocabulary, its merges, and the ids of one word.
#pragma once

#include "base/table.h"
#include "text/unicode.h"
#include "treadle/tokenizer.h"

// Two ids and a rank fit in 64 bits.
enum { ID_BITS = 21, RANK_BITS = 22, MAX_TOKENS = 1 << ID_BITS, MAX_MERGES = (1 << RANK_BITS) - 1 };

_Static_assert(MAX_TOKENS == TD_MOST_TOKENS, "the public limit is this one");

enum { NO_TOKEN = -1, NO_RANK = MAX_MERGES, BYTE_COUNT = 256 };

// Part of a bpe's `text`, with a NUL after it.
typedef struct stored_text {
    uint32_t start, length;
} stored_text;

typedef struct token {
    stored_text spelling; // as the vocabulary has it
    stored_text bytes;    // what it decodes to
    bool in_model;        // the BPE may give it. An id that is neither this nor added is unused
    bool added, special;
} token;

typedef struct merge {
    int32_t left, right, merged;
} merge;

typedef LIST(int32_t) id_list;

static inline bool append_ids(failure *f, id_list *list, const int32_t *ids, size_t count) {
    if (count == 0) return true;
    if (!LIST_RESERVE(f, *list, count)) return false;
    memcpy(list->items + list->count, ids, count * sizeof *ids);
    list->count += count;
    return true;
}

// Its zero value is empty, and bpe_free releases it.
typedef struct bpe {
    byte_list text;
    LIST(token) tokens; // by id
    table ids;          // by the hash of the spelling
    size_t longest;     // spelling, in bytes
    LIST(merge) merges; // by rank

    bool byte_level; // words are bytes, and not characters
    bool ignore_merges, byte_fallback, fuse_unknown;
    int32_t unknown;

    // What bpe_finish makes.
    uint64_t *ranks; // a hash table of left, right and rank
    int rank_shift;  // from a 64-bit hash to a place in it
    int32_t byte_ids[BYTE_COUNT], fallback_ids[BYTE_COUNT];
} bpe;

stored_text bpe_store(failure *f, bpe *b, span text);

static inline span bpe_text(const bpe *b, stored_text text) {
    return (span){b->text.items + text.start, text.length};
}

static inline span bpe_spelling(const bpe *b, int32_t id) {
    return bpe_text(b, b->tokens.items[id].spelling);
}

static inline bool bpe_has_id(const bpe *b, int64_t id) {
    return id >= 0 && (size_t)id < b->tokens.count &&
           (b->tokens.items[id].in_model || b->tokens.items[id].added);
}

// Makes token `id`, which is under MAX_TOKENS and unused so far. One that is not in the model is added.
bool bpe_add_token(failure *f, bpe *b, int32_t id, span spelling, bool in_model);

// The model's token of that spelling, or NO_TOKEN.
int32_t bpe_find(const bpe *b, span spelling);

// The two spellings of "left right". Returns false if there are not two.
bool split_merge(span both, span pair[2]);

// Gives the merge of two spellings the next rank. Returns false if the model lacks either, or their result.
bool bpe_add_merge(failure *f, bpe *b, const span pair[2], byte_list *scratch);

// The byte that a spelling such as <0x0A> falls back to, or -1.
int fallback_byte(span spelling);

// Call it once the tokens, merges and options are set.
bool bpe_finish(failure *f, bpe *b);
void bpe_free(bpe *b);

static inline uint64_t pair_of(int32_t left, int32_t right) {
    return (uint64_t)left << ID_BITS | (uint64_t)right;
}

// A pair lies in one of two places, so finding it takes no branch.
static inline uint64_t *rank_place(const bpe *b, uint64_t pair, int which) {
    uint64_t hash = pair * 0x9e3779b97f4a7c15;
    return &b->ranks[(which ? (hash ^ hash >> 32) * 0xc2b2ae3d27d4eb4f : hash) >> b->rank_shift];
}

static inline uint32_t rank_of(const bpe *b, int32_t left, int32_t right) {
    uint64_t pair = pair_of(left, right), key = pair << RANK_BITS;
    uint64_t first = *rank_place(b, pair, 0) ^ key, second = *rank_place(b, pair, 1) ^ key;
    uint64_t rank = first < second ? first : second;
    return rank < NO_RANK ? (uint32_t)rank : NO_RANK;
}

// Working memory for bpe_encode. Its zero value is empty.
typedef struct bpe_scratch {
    byte_list spelling;
    LIST(struct link) links;
    LIST(uint64_t) heap;
} bpe_scratch;

enum { MERGED_TOGETHER = 32 };

// Appends the ids of up to MERGED_TOGETHER words. Those of word i run from bounds[i] to bounds[i + 1] of the
// list. A word of n symbols takes n log n steps.
bool bpe_encode(failure *f, const bpe *b, const span *words, size_t count, bpe_scratch *scratch, id_list *ids,
                size_t *bounds);
void bpe_scratch_free(bpe_scratch *scratch);
