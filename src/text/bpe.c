// A BPE's tables: tokens by id and by spelling, and merges by rank and by pair.
#include "text/bpe.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

enum { MOST_MOVES = 256 };

#define EMPTY UINT64_MAX // it reads as NO_RANK for every pair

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
    int32_t likely = b->merges.count ? b->merges.items[b->merges.count - 1].merged + 1 : 0;
    bool in_order = bpe_has_id(b, likely) && span_equals(bpe_spelling(b, likely), span_of_list(scratch));
    merge m = {bpe_find(b, pair[0]), bpe_find(b, pair[1]),
               in_order ? likely : bpe_find(b, span_of_list(scratch))};
    return m.left != NO_TOKEN && m.right != NO_TOKEN && m.merged != NO_TOKEN && LIST_PUSH(f, b->merges, m);
}

int fallback_byte(span spelling) {
    bool shaped = spelling.length == strlen("<0x00>") && span_starts_with(spelling, span_of("<0x")) &&
                  spelling.bytes[5] == '>' && strspn(spelling.bytes + 3, "0123456789ABCDEFabcdef") == 2;
    return shaped ? (int)strtol(spelling.bytes + 3, NULL, 16) : -1;
}

// Cuckoo hashing: an entry that is pushed out goes to its other place. Returns false if that does not end.
static bool put_rank(bpe *b, uint64_t pair, uint64_t rank) {
    uint64_t entry = pair << RANK_BITS | rank, *place = rank_place(b, pair, 0);
    if (*rank_place(b, pair, 1) >> RANK_BITS == pair) place = rank_place(b, pair, 1);
    for (int moves = 0; moves < MOST_MOVES; moves++) {
        uint64_t pushed = *place;
        *place = entry;
        if (pushed == EMPTY || pushed >> RANK_BITS == entry >> RANK_BITS) return true;
        entry = pushed;
        place = rank_place(b, entry >> RANK_BITS, place == rank_place(b, entry >> RANK_BITS, 0));
    }
    return false;
}

static bool fill_ranks(failure *f, bpe *b, int bits) {
    size_t bytes = sizeof *b->ranks << bits;
    b->rank_shift = 64 - bits;
    td_free(b->ranks);
    if (!(b->ranks = allocate(f, bytes))) return false;
    memset(b->ranks, 0xff, bytes);
    for (size_t rank = 0; rank < b->merges.count; rank++)
        if (!put_rank(b, pair_of(b->merges.items[rank].left, b->merges.items[rank].right), rank))
            return false;
    return true;
}

bool bpe_finish(failure *f, bpe *b) {
    if (b->merges.count > MAX_MERGES)
        return fail(f, TD_ERROR_UNSUPPORTED, "a tokenizer has at most %d merges", MAX_MERGES);
    int bits = 1;
    while (((size_t)1 << bits) < 9 * b->merges.count / 4)
        bits++;
    while (!failed(f) && !fill_ranks(f, b, bits))
        if (++bits > RANK_BITS + 4) fail(f, TD_ERROR_UNSUPPORTED, "a tokenizer's merges cannot be hashed");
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
