// Merging words: always the pair of the lowest rank, and of those the leftmost.
#include "text/bpe.h"

// Up to this many symbols, looking through them all for the best pair beats a heap.
enum { SHORT_WORD = 32 };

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

// A rank and a position, so that the least is the pair to merge.
static inline uint32_t choice_at(uint32_t rank, int at) {
    return rank * SHORT_WORD + (uint32_t)at;
}

// A short word being merged. Its symbols stay where they began, and a bit marks each that is left.
typedef struct short_word {
    int32_t *ids;
    uint32_t choices[SHORT_WORD]; // for each symbol and the next
    uint64_t live, pairs;
    uint32_t best;
    int previous, next; // the neighbours of the latest merge; at either end, the merged symbol itself
} short_word;

static void begin_short(const bpe *b, short_word *w, int32_t *ids, size_t count) {
    w->ids = ids;
    w->live = ((uint64_t)1 << count) - 1;
    w->pairs = w->live >> 1;
    for (size_t i = 0; i + 1 < count; i++)
        w->choices[i] = choice_at(rank_of(b, ids[i], ids[i + 1]), (int)i);
}

static bool choose_merge(const bpe *b, short_word *w) {
    uint32_t best = UINT32_MAX;
    for (uint64_t rest = w->pairs; rest; rest &= rest - 1)
        best = w->choices[__builtin_ctzll(rest)] < best ? w->choices[__builtin_ctzll(rest)] : best;
    w->best = best;
    bool found = best / SHORT_WORD < NO_RANK;
    __builtin_prefetch(&b->merges.items[found ? best / SHORT_WORD : 0].merged);
    return found;
}

static void apply_merge(const bpe *b, short_word *w) {
    int at = w->best % SHORT_WORD;
    uint64_t self = (uint64_t)1 << at, before = w->live & (self - 1);
    uint64_t after = w->live & ~(2 * self - 1), beyond = after & (after - 1);
    w->previous = 63 - __builtin_clzll(before | 1);
    w->next = __builtin_ctzll(beyond ? beyond : self);
    w->ids[at] = b->merges.items[w->best / SHORT_WORD].merged;
    w->live ^= after ^ beyond;
    w->choices[__builtin_ctzll(after)] = UINT32_MAX;
    w->ids[__builtin_ctzll(after)] = NO_TOKEN;
    for (int which = 0; which < 2; which++) {
        __builtin_prefetch(rank_place(b, pair_of(w->ids[w->previous], w->ids[at]), which));
        __builtin_prefetch(rank_place(b, pair_of(w->ids[at], w->ids[w->next]), which));
    }
}

static void rank_neighbours(const bpe *b, short_word *w) {
    int at = w->best % SHORT_WORD;
    w->choices[w->previous] = choice_at(rank_of(b, w->ids[w->previous], w->ids[at]), w->previous);
    w->choices[at] = choice_at(rank_of(b, w->ids[at], w->ids[w->next]), at) | -(uint32_t)(w->next == at);
}

// Each step of a merge waits on memory, so all of the words take each step together. A symbol that has been
// merged away becomes NO_TOKEN.
static void merge_short(const bpe *b, short_word *words, size_t count) {
    short_word *active[MERGED_TOGETHER];
    for (size_t i = 0; i < count; i++)
        active[i] = &words[i];
    while (count > 0) {
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            active[kept] = active[i];
            kept += choose_merge(b, active[i]);
        }
        count = kept;
        for (size_t i = 0; i < count; i++)
            apply_merge(b, active[i]);
        for (size_t i = 0; i < count; i++)
            rank_neighbours(b, active[i]);
    }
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

// Appends a word's first symbols, or its ids if it is not to be merged as a short word. Returns which.
static bool begin_word(failure *f, const bpe *b, span word, bpe_scratch *s, id_list *ids) {
    int32_t whole =
        b->ignore_merges && word.length <= b->longest ? bpe_find(b, spelled(f, b, word, s)) : NO_TOKEN;
    if (whole != NO_TOKEN) (void)LIST_PUSH(f, *ids, whole);
    if (whole != NO_TOKEN || !LIST_RESERVE(f, *ids, word.length)) return false;
    size_t count = word.length;
    if (!b->byte_level || !spell_bytes(b, word, ids->items + ids->count)) {
        word = spelled(f, b, word, s);
        if (!LIST_RESERVE(f, *ids, word.length)) return false;
        count = spell_characters(b, word, ids->items + ids->count);
    }
    ids->count += count <= SHORT_WORD ? count : merge_long(f, b, s, ids->items + ids->count, count);
    return count <= SHORT_WORD && b->merges.count > 0;
}

bool bpe_encode(failure *f, const bpe *b, const span *words, size_t count, bpe_scratch *s, id_list *ids,
                size_t *bounds) {
    bool is_short[MERGED_TOGETHER];
    bounds[0] = ids->count;
    for (size_t i = 0; i < count; i++) {
        is_short[i] = begin_word(f, b, words[i], s, ids);
        bounds[i + 1] = ids->count;
    }
    if (failed(f)) return false;
    short_word waiting[MERGED_TOGETHER];
    size_t waiting_count = 0;
    for (size_t i = 0; i < count; i++)
        if (is_short[i])
            begin_short(b, &waiting[waiting_count++], ids->items + bounds[i], bounds[i + 1] - bounds[i]);
    merge_short(b, waiting, waiting_count);

    ids->count = bounds[0];
    for (size_t i = 0, at = bounds[0]; i < count; bounds[++i] = ids->count)
        for (; at < bounds[i + 1]; at++) {
            ids->items[ids->count] = ids->items[at];
            ids->count += ids->items[at] != NO_TOKEN;
        }
    return true;
}

void bpe_scratch_free(bpe_scratch *s) {
    td_free(s->spelling.items);
    td_free(s->links.items);
    td_free(s->heap.items);
}
