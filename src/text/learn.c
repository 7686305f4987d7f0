// The distinct words lie end to end, a cell for each byte, and each pair lists the cells where it begins. So
// a merge costs only its own occurrences, however long the words are. All occurrences of a pair arise in the
// merge that makes its newer token, so its list is written once and no pair is ever looked up by its tokens.
#include "text/learn.h"

#include "tensor/context.h"
#include "text/word_counts.h"

_Static_assert(MOST_WORD_BYTES < UINT32_MAX / 3, "a cell is listed in at most three places");

enum { NO_PAIR = 0, LOOKAHEAD = 8 };

// A token is noted in its first cell and its last. A cell between words holds NO_TOKEN.
typedef struct cell {
    int32_t token;
    uint32_t pair; // that begins here
    uint32_t word;
} cell;

typedef struct pair {
    uint64_t count;
    int32_t left, right;
    uint32_t first, length; // in `places`. Some of those cells may have moved on to other pairs
} pair;

// A pair's count only falls, so one in the heap is at least the true one.
typedef struct candidate {
    uint64_t count;
    uint32_t pair;
} candidate;

typedef struct token_facts {
    uint32_t length;
    uint32_t order;         // among equal counts, pairs go by this, as they do in `tokenizers`
    uint32_t before, after; // its latest pair as the left token, and as the right
} token_facts;

typedef struct learner {
    failure *f;
    cell *cells;
    uint64_t *weights; // by word
    token_facts *tokens;
    LIST(pair) pairs;
    LIST(uint32_t) places;
    LIST(uint32_t) changed; // the cells whose pair is new, in order
    LIST(candidate) heap;
} learner;

static bool beats(const learner *l, candidate a, candidate b) {
    if (a.count != b.count) return a.count > b.count;
    const pair *x = &l->pairs.items[a.pair], *y = &l->pairs.items[b.pair];
    return x->left != y->left ? l->tokens[x->left].order < l->tokens[y->left].order
                              : l->tokens[x->right].order < l->tokens[y->right].order;
}

static void offer(learner *l, uint32_t number) {
    candidate entry = {l->pairs.items[number].count, number};
    if (entry.count == 0 || !LIST_RESERVE(l->f, l->heap, 1)) return;
    size_t hole = l->heap.count++;
    for (; hole > 0 && beats(l, entry, l->heap.items[(hole - 1) / 2]); hole = (hole - 1) / 2)
        l->heap.items[hole] = l->heap.items[(hole - 1) / 2];
    l->heap.items[hole] = entry;
}

static candidate take_top(learner *l) {
    candidate *heap = l->heap.items, top = heap[0], last = heap[--l->heap.count];
    size_t hole = 0;
    for (size_t child; (child = 2 * hole + 1) < l->heap.count; hole = child) {
        child += beats(l, heap[child + 1], heap[child]);
        if (!beats(l, heap[child], last)) break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return top;
}

static uint32_t commonest_pair(learner *l) {
    while (l->heap.count > 0) {
        candidate top = take_top(l);
        if (top.count == l->pairs.items[top.pair].count) return top.pair;
        offer(l, top.pair);
    }
    return NO_PAIR;
}

// Makes cell `at` an occurrence of a new pair. `known` is where that pair's number is kept.
static void begin_pair(learner *l, uint32_t at, int32_t left, int32_t right, uint32_t *known) {
    const pair *latest = &l->pairs.items[*known];
    if (latest->left != left || latest->right != right) {
        if (!LIST_PUSH(l->f, l->pairs, (pair){0, left, right})) return;
        *known = (uint32_t)l->pairs.count - 1;
    }
    l->cells[at].pair = *known;
    l->pairs.items[*known].count += l->weights[l->cells[at].word];
    (void)LIST_PUSH(l->f, l->changed, at);
}

static void end_pair(learner *l, uint32_t at) {
    l->pairs.items[l->cells[at].pair].count -= l->weights[l->cells[at].word]; // NO_PAIR's count means nothing
    l->cells[at].pair = NO_PAIR;
}

// Lists the places of the pairs from number `oldest` on, and offers them.
static void enrol_pairs(learner *l, size_t oldest) {
    if (failed(l->f) || !LIST_RESERVE(l->f, l->places, l->changed.count)) return;
    for (size_t i = 0; i < l->changed.count; i++)
        l->pairs.items[l->cells[l->changed.items[i]].pair].length++;
    for (size_t number = oldest; number < l->pairs.count; number++) {
        pair *p = &l->pairs.items[number];
        p->first = (uint32_t)l->places.count;
        l->places.count += p->length;
        p->length = 0;
        offer(l, (uint32_t)number);
    }
    for (size_t i = 0; i < l->changed.count; i++) {
        uint32_t at = l->changed.items[i];
        pair *p = &l->pairs.items[l->cells[at].pair];
        if (l->cells[at].pair != NO_PAIR) l->places.items[p->first + p->length++] = at;
    }
    l->changed.count = 0;
}

static void merge_at(learner *l, uint32_t at, merge m) {
    uint32_t middle = at + l->tokens[m.left].length, end = at + l->tokens[m.merged].length;
    int32_t previous = l->cells[at - 1].token, next = l->cells[end].token;
    end_pair(l, at);
    end_pair(l, middle);
    l->cells[at].token = l->cells[end - 1].token = m.merged;
    if (previous != NO_TOKEN) {
        end_pair(l, at - l->tokens[previous].length);
        begin_pair(l, at - l->tokens[previous].length, previous, m.merged, &l->tokens[previous].before);
    }
    if (next != NO_TOKEN) begin_pair(l, at, m.merged, next, &l->tokens[next].after);
}

static merge merge_everywhere(learner *l, uint32_t number, int32_t merged) {
    pair p = l->pairs.items[number];
    merge m = {p.left, p.right, merged};
    l->tokens[merged] =
        (token_facts){l->tokens[p.left].length + l->tokens[p.right].length, (uint32_t)merged + BYTE_COUNT};
    size_t oldest = l->pairs.count;
    const uint32_t *places = l->places.items + p.first;
    for (uint32_t i = 0; i < p.length && !failed(l->f); i++) {
        if (i + LOOKAHEAD < p.length) __builtin_prefetch(&l->cells[places[i + LOOKAHEAD]]);
        if (l->cells[places[i]].pair == number) merge_at(l, places[i], m);
    }
    enrol_pairs(l, oldest);
    return m;
}

// Returns the number of cells.
static uint32_t lay_out(learner *l, const word_table *words) {
    size_t total = 1;
    for (size_t i = 0; i < words->capacity; i++)
        if (words->entries[i].key.high) total += words_text(words, &words->entries[i]).length + 1;
    l->cells = allocate(l->f, total * sizeof *l->cells);
    l->weights = allocate(l->f, words->count * sizeof *l->weights);
    if (failed(l->f)) return 0;
    uint32_t at = 0, word = 0;
    l->cells[at++] = (cell){NO_TOKEN};
    for (const word_entry *entry = words->entries; entry < words->entries + words->capacity; entry++) {
        if (!entry->key.high) continue;
        span text = words_text(words, entry);
        for (size_t i = 0; i < text.length; i++)
            l->cells[at++] = (cell){(uint8_t)text.bytes[i], NO_PAIR, word};
        l->cells[at++] = (cell){NO_TOKEN};
        l->weights[word++] = entry->occurrences;
    }
    return at;
}

static void pair_bytes(learner *l, uint32_t cell_count) {
    uint32_t(*known)[BYTE_COUNT] = allocate_zeroed(l->f, BYTE_COUNT, sizeof *known);
    if (known && LIST_PUSH(l->f, l->pairs, (pair){0, NO_TOKEN, NO_TOKEN}) &&
        LIST_RESERVE(l->f, l->changed, cell_count) && LIST_RESERVE(l->f, l->places, 2 * (size_t)cell_count)) {
        for (int byte = 0; byte < BYTE_COUNT; byte++)
            l->tokens[byte] = (token_facts){1, (uint32_t)spelling_of_byte(byte)};
        for (uint32_t at = 1; at + 1 < cell_count; at++) {
            int32_t left = l->cells[at].token, right = l->cells[at + 1].token;
            if (left != NO_TOKEN && right != NO_TOKEN) begin_pair(l, at, left, right, &known[left][right]);
        }
        enrol_pairs(l, NO_PAIR + 1);
    }
    td_free(known);
}

merge_list learn_merges(td_context *c, word_table *words, size_t most) {
    learner l = {&c->failure};
    merge_list merges = {0};
    uint32_t cell_count = lay_out(&l, words);
    words_free(words);
    l.tokens = allocate(l.f, (BYTE_COUNT + most) * sizeof *l.tokens);
    pair_bytes(&l, cell_count);
    for (uint32_t best;
         merges.count < most && context_may_run(c) && (best = commonest_pair(&l)) != NO_PAIR;) {
        merge m = merge_everywhere(&l, best, (int32_t)(BYTE_COUNT + merges.count));
        (void)LIST_PUSH(l.f, merges, m);
    }
    td_free(l.cells);
    td_free(l.weights);
    td_free(l.tokens);
    td_free(l.pairs.items);
    td_free(l.places.items);
    td_free(l.changed.items);
    td_free(l.heap.items);
    return merges;
}
