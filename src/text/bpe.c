// A BPE's tables, and merging a word: always the pair of the lowest rank, and of those the leftmost.
#include "text/bpe.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

// Up to this many symbols, looking through them all for the best pair beats a heap.
enum { SHORT_WORD = 48 };

#define NO_RANK UINT32_MAX

stored_text bpe_store(failure *f, bpe *b, span text) {
    stored_text stored = {(uint32_t)b->text.count, (uint32_t)text.length};
    if (b->text.count + text.length >= UINT32_MAX)
        fail(f, TD_ERROR_UNSUPPORTED, "a tokenizer's tokens take 4 GiB or more");
    bool whole = !failed(f) && append_bytes(f, &b->text, text) && LIST_PUSH(f, b->text, '\0');
    return whole ? stored : (stored_text){0};
}

bool bpe_add_token(failure *f, bpe *b, int32_t id, span spelling, bool in_model) {
    while (b->tokens.count <= (size_t)id)
        if (!LIST_PUSH(f, b->tokens, (token){0})) return false;
    b->tokens.items[id] = (token){bpe_store(f, b, spelling), .in_model = in_model, .added = !in_model};
    if (spelling.length > b->longest) b->longest = spelling.length;
    return !failed(f) &&
           (!in_model || table_put(f, &b->ids, XXH3_64bits(spelling.bytes, spelling.length), id));
}

int32_t bpe_find(const bpe *b, span spelling) {
    int32_t id = (int32_t)table_find(&b->ids, XXH3_64bits(spelling.bytes, spelling.length));
    return id != ABSENT && span_equals(bpe_spelling(b, id), spelling) ? id : NO_TOKEN;
}

bool split_merge(span both, span pair[2]) {
    const char *space = memchr(both.bytes, ' ', both.length);
    if (!space) return false;
    pair[0] = span_part(both, 0, (size_t)(space - both.bytes));
    pair[1] = span_part(both, pair[0].length + 1, both.length);
    return true;
}

bool bpe_add_merge(failure *f, bpe *b, const span pair[2], byte_list *scratch) {
    scratch->count = 0;
    if (!append_bytes(f, scratch, pair[0]) || !append_bytes(f, scratch, pair[1])) return false;
    merge m = {bpe_find(b, pair[0]), bpe_find(b, pair[1]), bpe_find(b, span_of_list(scratch))};
    return m.left != NO_TOKEN && m.right != NO_TOKEN && m.merged != NO_TOKEN && LIST_PUSH(f, b->merges, m);
}

int fallback_byte(span spelling) {
    bool shaped = spelling.length == strlen("<0x00>") && span_starts_with(spelling, span_of("<0x")) &&
                  spelling.bytes[5] == '>' && strspn(spelling.bytes + 3, "0123456789ABCDEFabcdef") == 2;
    return shaped ? (int)strtol(spelling.bytes + 3, NULL, 16) : -1;
}

// The place that holds a pair, or the empty one where it would go.
static inline uint64_t *place_of(const bpe *b, uint64_t pair) {
    uint64_t at = pair * 0x9e3779b97f4a7c15 >> b->rank_shift;
    while (b->ranks[at] && b->ranks[at] >> RANK_BITS != pair)
        at = (at + 1) & UINT64_MAX >> b->rank_shift;
    return &b->ranks[at];
}

static inline uint64_t pair_of(int32_t left, int32_t right) {
    return (uint64_t)left << ID_BITS | (uint64_t)right;
}

static inline uint32_t rank_of(const bpe *b, int32_t left, int32_t right) {
    return (uint32_t)(*place_of(b, pair_of(left, right)) & MAX_MERGES) - 1;
}

bool bpe_finish(failure *f, bpe *b) {
    if (b->merges.count > MAX_MERGES)
        return fail(f, TD_ERROR_UNSUPPORTED, "a tokenizer has at most %d merges", MAX_MERGES);
    b->rank_shift = __builtin_clzll(2 * b->merges.count + 1);
    b->ranks = allocate_zeroed(f, (UINT64_MAX >> b->rank_shift) + 1, sizeof *b->ranks);
    for (size_t rank = 0; b->ranks && rank < b->merges.count; rank++) {
        uint64_t pair = pair_of(b->merges.items[rank].left, b->merges.items[rank].right);
        *place_of(b, pair) = pair << RANK_BITS | (rank + 1);
    }
    byte_list spelling = {0};
    for (int byte = 0; byte < BYTE_COUNT && !failed(f); byte++, spelling.count = 0) {
        char fallback[sizeof "<0x00>"];
        snprintf(fallback, sizeof fallback, "<0x%02X>", byte);
        b->fallback_ids[byte] = b->byte_fallback ? bpe_find(b, span_of(fallback)) : NO_TOKEN;
        append_spelling(f, &spelling, (span){&(char){(char)byte}, 1});
        b->byte_ids[byte] = bpe_find(b, span_of_list(&spelling));
    }
    td_free(spelling.items);
    return !failed(f);
}

void bpe_free(bpe *b) {
    td_free(b->text.items);
    td_free(b->tokens.items);
    table_free(&b->ids);
    td_free(b->merges.items);
    td_free(b->ranks);
}

static bool spell_bytes(const bpe *b, span word, int32_t *ids) {
    for (size_t i = 0; i < word.length; i++)
        if ((ids[i] = b->byte_ids[(uint8_t)word.bytes[i]]) == NO_TOKEN) return false;
    return true;
}

static bool falls_back(const bpe *b, span letter) {
    for (size_t i = 0; i < letter.length; i++)
        if (b->fallback_ids[(uint8_t)letter.bytes[i]] == NO_TOKEN) return false;
    return true;
}

// A token for each character, or else for each of its bytes, or else the unknown token if there is one.
// As in `tokenizers`, an unknown token waits until after the bytes that follow it.
static size_t spell_characters(const bpe *b, span word, int32_t *ids) {
    size_t count = 0;
    bool unknown_waits = false;
    for (size_t at = 0; at < word.length;) {
        span letter = {word.bytes + at, (size_t)character_at(word.bytes + at).length};
        at += letter.length;
        int32_t id = bpe_find(b, letter);
        if (id == NO_TOKEN && falls_back(b, letter)) {
            for (size_t i = 0; i < letter.length; i++)
                ids[count++] = b->fallback_ids[(uint8_t)letter.bytes[i]];
            continue;
        }
        if (unknown_waits && (id != NO_TOKEN || !b->fuse_unknown)) ids[count++] = b->unknown;
        unknown_waits = id == NO_TOKEN && b->unknown != NO_TOKEN;
        if (id != NO_TOKEN) ids[count++] = id;
    }
    if (unknown_waits) ids[count++] = b->unknown;
    return count;
}

static size_t merge_short(const bpe *b, int32_t *ids, size_t count) {
    uint32_t ranks[SHORT_WORD]; // of each symbol and the next
    for (size_t i = 0; i + 1 < count; i++)
        ranks[i] = rank_of(b, ids[i], ids[i + 1]);
    while (count > 1) {
        uint64_t best = UINT64_MAX;
        for (size_t i = 0; i + 1 < count; i++) {
            uint64_t candidate = (uint64_t)ranks[i] << 32 | i;
            best = candidate < best ? candidate : best;
        }
        if (best >> 32 == NO_RANK) break;
        size_t at = (uint32_t)best;
        ids[at] = b->merges.items[best >> 32].merged;
        count--;
        for (size_t i = at + 1; i < count; i++)
            ids[i] = ids[i + 1], ranks[i - 1] = ranks[i];
        if (at > 0) ranks[at - 1] = rank_of(b, ids[at - 1], ids[at]);
        if (at + 1 < count) ranks[at] = rank_of(b, ids[at], ids[at + 1]);
    }
    return count;
}

// A symbol of a long word. The heap holds ranks and positions, and an entry whose rank has changed is stale.
struct link {
    uint32_t previous, next, rank;
};

static bool offer_pair(failure *f, const bpe *b, bpe_scratch *s, const int32_t *ids, uint32_t at) {
    struct link *link = &s->links.items[at];
    link->rank = link->next < s->links.count ? rank_of(b, ids[at], ids[link->next]) : NO_RANK;
    if (link->rank == NO_RANK) return true;
    if (!LIST_RESERVE(f, s->heap, 1)) return false;
    uint64_t *heap = s->heap.items, entry = (uint64_t)link->rank << 32 | at;
    size_t hole = s->heap.count++;
    for (; hole > 0 && heap[(hole - 1) / 2] > entry; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = entry;
    return true;
}

static uint64_t take_best(bpe_scratch *s) {
    uint64_t *heap = s->heap.items, best = heap[0], last = heap[--s->heap.count];
    size_t hole = 0;
    for (size_t child; (child = 2 * hole + 1) < s->heap.count; hole = child) {
        child += heap[child + 1] < heap[child]; // past the end lies `last`, which stops the descent
        if (heap[child] >= last) break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return best;
}

static size_t merge_long(failure *f, const bpe *b, bpe_scratch *s, int32_t *ids, size_t count) {
    s->links.count = s->heap.count = 0;
    if (count >= UINT32_MAX) return fail(f, TD_ERROR_UNSUPPORTED, "tokenize: a word is 4 GiB or longer");
    if (!LIST_RESERVE(f, s->links, count)) return 0;
    s->links.count = count;
    struct link *links = s->links.items;
    for (uint32_t at = 0; at < count; at++) {
        links[at] = (struct link){at - 1, at + 1};
        if (!offer_pair(f, b, s, ids, at)) return 0;
    }
    while (s->heap.count > 0) {
        uint64_t best = take_best(s);
        uint32_t at = (uint32_t)best;
        if (links[at].rank != best >> 32) continue;
        struct link *gone = &links[links[at].next];
        ids[at] = b->merges.items[best >> 32].merged;
        gone->rank = NO_RANK;
        links[at].next = gone->next;
        if (gone->next < count) links[gone->next].previous = at;
        if (!offer_pair(f, b, s, ids, at) || (at > 0 && !offer_pair(f, b, s, ids, links[at].previous)))
            return 0;
    }
    size_t kept = 0;
    for (uint32_t at = 0; at < count; at = links[at].next)
        ids[kept++] = ids[at];
    return kept;
}

// The word as the vocabulary would spell it.
static span spelled(failure *f, const bpe *b, span word, bpe_scratch *s) {
    if (!b->byte_level) return word;
    s->spelling.count = 0;
    append_spelling(f, &s->spelling, word);
    return span_of_list(&s->spelling);
}

bool bpe_encode(failure *f, const bpe *b, span word, bpe_scratch *s, id_list *ids) {
    if (b->ignore_merges && word.length <= b->longest) {
        int32_t whole = bpe_find(b, spelled(f, b, word, s));
        if (whole != NO_TOKEN) return LIST_PUSH(f, *ids, whole);
    }
    if (!LIST_RESERVE(f, *ids, word.length)) return false;
    size_t count = word.length;
    if (!b->byte_level || !spell_bytes(b, word, ids->items + ids->count)) {
        word = spelled(f, b, word, s);
        if (!LIST_RESERVE(f, *ids, word.length)) return false;
        count = spell_characters(b, word, ids->items + ids->count);
    }
    int32_t *symbols = ids->items + ids->count;
    ids->count += b->merges.count == 0  ? count
                  : count <= SHORT_WORD ? merge_short(b, symbols, count)
                                        : merge_long(f, b, s, symbols, count);
    return !failed(f);
}

void bpe_scratch_free(bpe_scratch *s) {
    td_free(s->spelling.items);
    td_free(s->links.items);
    td_free(s->heap.items);
}
