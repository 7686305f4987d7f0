// From text to ids: added tokens, the stages, and then each word's merges, which a cache remembers.
#include "text/encode.h"

#include "base/numbers.h"
#include "base/pool.h"
#include "base/text.h"
#include "tensor/context.h"
#include "text/words.h"

enum {
    THREAD_BYTES = 64 << 10, // of text, at least
    FEWEST_CACHE_PLACES = 64,
    MOST_CACHE_PLACES = 1 << 19, // 16 MiB
    MOST_SPILLED_IDS = 1 << 20,
    LONGEST_CACHED_WORD = 256,
    INLINE_IDS = 3,
    NOT_YET_KNOWN = INT32_MAX, // as a word's count of ids
    COPIED_IDS = 4,            // an entry's ids are copied with their count, as one vector
};

// What one thread keeps.
typedef struct worker {
    _Alignas(CACHE_LINE) failure failure;
    const td_tokenizer *tokenizer;
    stages_run run;
    bpe_scratch scratch;
    word_table cache;
    id_list spilled; // the ids of cached words that have more than INLINE_IDS
    id_list ids;
} worker;

struct encoder {
    pool *pool; // made for the first long text
    int worker_count;

    span text; // being encoded, in `parts` parts
    td_tokenize_options options;
    size_t cuts[MAX_TEXT_THREADS + 1];
    int parts;

    worker workers[];
};

static void remember(worker *w, const span *words, size_t count) {
    failure *f = &w->failure;
    size_t bounds[MERGED_TOGETHER + 1];
    if (!bpe_encode(f, &w->tokenizer->bpe, words, count, &w->scratch, &w->ids, bounds)) return;
    for (size_t i = 0; i < count; i++) {
        word_entry *entry = words_enter(f, &w->cache, words[i], &(bool){false});
        if (!entry) return;
        const int32_t *ids = w->ids.items + bounds[i];
        entry->known.count = (int32_t)(bounds[i + 1] - bounds[i]);
        entry->known.ids[0] = (int32_t)w->spilled.count;
        if (entry->known.count > INLINE_IDS)
            append_ids(f, &w->spilled, ids, (size_t)entry->known.count);
        else
            memcpy(entry->known.ids, ids, (size_t)entry->known.count * sizeof *ids);
    }
    w->ids.count = bounds[0];
}

// Brings the cache to hold every one of these words that is not too long for it, and notes what it held
// before. A cache that is full starts again, which also lets it follow a text whose words change.
static bool learn_words(worker *w, span text, const size_t *bounds, size_t count, word_ids *found) {
    if (2 * (w->cache.count + WORD_BATCH) >= MOST_CACHE_PLACES ||
        w->spilled.count + w->cache.long_words.count / sizeof(int32_t) > MOST_SPILLED_IDS) {
        if (!words_clear(&w->failure, &w->cache, w->cache.capacity)) return false;
        w->spilled.count = 0;
    }
    words_prefetch(&w->cache, text, bounds, count);
    span unknown[MERGED_TOGETHER];
    size_t unknown_count = 0;
    for (size_t i = 0; i < count; i++) {
        word_entry *entry = words_glance(&w->cache, text, bounds[i], bounds[i + 1]);
        span word = span_part(text, bounds[i], bounds[i + 1]);
        bool is_new = false;
        if (!entry && word.length <= LONGEST_CACHED_WORD)
            entry = words_enter(&w->failure, &w->cache, word, &is_new);
        if (is_new && entry) entry->known.count = NOT_YET_KNOWN, unknown[unknown_count++] = word;
        found[i] = entry ? entry->known : (word_ids){.count = NOT_YET_KNOWN};
        if (unknown_count == MERGED_TOGETHER) remember(w, unknown, unknown_count), unknown_count = 0;
    }
    if (unknown_count > 0) remember(w, unknown, unknown_count);
    return !failed(&w->failure);
}

static bool take_other_word(worker *w, span word, word_ids found) {
    failure *f = &w->failure;
    if (word.length > LONGEST_CACHED_WORD)
        return bpe_encode(f, &w->tokenizer->bpe, &word, 1, &w->scratch, &w->ids, (size_t[2]){0});
    if (found.count == NOT_YET_KNOWN) {
        const word_entry *entry = words_enter(f, &w->cache, word, &(bool){false});
        if (!entry) return false;
        found = entry->known;
    }
    return append_ids(f, &w->ids, found.count > INLINE_IDS ? w->spilled.items + found.ids[0] : found.ids,
                      (size_t)found.count);
}

static void take_words(void *user, span text, const size_t *bounds, size_t count) {
    worker *w = user;
    word_ids found[WORD_BATCH];
    if (!learn_words(w, text, bounds, count, found)) return;
    for (size_t i = 0;
         i < count && !failed(&w->failure) && LIST_RESERVE(&w->failure, w->ids, COPIED_IDS * (count - i));
         i++) {
        int32_t *out = w->ids.items + w->ids.count;
        for (; i < count && found[i].count <= INLINE_IDS; out += found[i++].count)
            memcpy(out, &found[i], sizeof *found);
        w->ids.count = (size_t)(out - w->ids.items);
        if (i < count) take_other_word(w, span_part(text, bounds[i], bounds[i + 1]), found[i]);
    }
}

static void take_bytes(worker *w, span text) {
    if (!LIST_RESERVE(&w->failure, w->ids, text.length)) return;
    for (size_t i = 0; i < text.length; i++)
        w->ids.items[w->ids.count + i] = w->tokenizer->bpe.byte_ids[(uint8_t)text.bytes[i]];
    w->ids.count += text.length;
}

static void encode_normalised(worker *w, span text, bool literal, bool at_start) {
    for (added_search s = {text, literal};
         !failed(&w->failure) && added_next(&w->tokenizer->normalised_added, &s);) {
        if (w->tokenizer->bytewise)
            take_bytes(w, s.before);
        else
            split(&w->run, s.before, at_start && s.before.bytes == text.bytes);
        if (s.id != NO_TOKEN) (void)LIST_PUSH(&w->failure, w->ids, s.id);
    }
}

static void encode_part(worker *w, span text, bool literal, bool continued) {
    size_t places = FEWEST_CACHE_PLACES;
    while (!w->tokenizer->bytewise && places < MOST_CACHE_PLACES / 2 && places < text.length / 32)
        places *= 2;
    if (!w->cache.entries && !words_clear(&w->failure, &w->cache, places)) return;
    if (!LIST_RESERVE(&w->failure, w->ids, text.length / 2 + 1)) return;
    for (added_search s = {text, literal};
         !failed(&w->failure) && added_next(&w->tokenizer->raw_added, &s);) {
        bool is_first = s.before.bytes == text.bytes, at_start = is_first && !continued;
        span normalised = normalise(&w->run, s.before, is_first && continued, &at_start);
        encode_normalised(w, normalised, literal, at_start);
        if (s.id != NO_TOKEN) (void)LIST_PUSH(&w->failure, w->ids, s.id);
    }
}

static void encode_parts(team *t, void *argument) {
    encoder *e = argument;
    for (int i = t->index; i < e->parts; i += t->count)
        encode_part(&e->workers[i], span_part(e->text, e->cuts[i], e->cuts[i + 1]), e->options.literal,
                    e->options.continued || e->cuts[i] > 0);
}

int threads_for_text(const td_context *c, span text) {
    return (int)clamped((int64_t)(text.length / THREAD_BYTES), 1,
                        smaller(c->device->threads, MAX_TEXT_THREADS));
}

void cut_evenly(const td_tokenizer *tokenizer, span text, size_t *cuts, int count) {
    cuts[0] = 0;
    for (int i = 1; i < count; i++) {
        size_t end = text.length / (size_t)count * (size_t)i;
        cuts[i] = cuts[i - 1] + td_tokenizer_settled(tokenizer, text.bytes + cuts[i - 1], end - cuts[i - 1]);
    }
    cuts[count] = text.length;
}

encoder *encoder_create(td_context *c, const td_tokenizer *tokenizer) {
    if (!context_ok(c)) return NULL;
    int count = threads_for_text(c, (span){NULL, SIZE_MAX});
    encoder *e = allocate_zeroed(&c->failure, 1, sizeof *e + (size_t)count * sizeof(worker));
    if (!e) return NULL;
    e->worker_count = count;
    for (worker *w = e->workers; w < e->workers + count; w++) {
        w->tokenizer = tokenizer;
        w->run = (stages_run){&w->failure, &tokenizer->stages, take_words, w};
    }
    return e;
}

void encoder_destroy(encoder *e) {
    if (!e) return;
    for (worker *w = e->workers; w < e->workers + e->worker_count; w++) {
        stages_run_free(&w->run);
        bpe_scratch_free(&w->scratch);
        words_free(&w->cache);
        td_free(w->spilled.items);
        td_free(w->ids.items);
    }
    if (e->pool) pool_destroy(e->pool);
    td_free(e);
}

const id_list *encode(td_context *c, encoder *e, span text, td_tokenize_options options) {
    if (!context_ok(c)) return NULL;
    const td_tokenizer *t = e->workers[0].tokenizer;
    id_list *ids = &e->workers[0].ids;
    e->text = text, e->options = options, e->parts = threads_for_text(c, text);
    cut_evenly(t, text, e->cuts, e->parts);
    for (int i = 0; i < e->parts; i++)
        e->workers[i].ids.count = 0;
    if (!options.bare && !options.continued) append_ids(&c->failure, ids, t->before.items, t->before.count);
    if (e->parts > 1 && !e->pool) e->pool = pool_create(&c->failure, e->worker_count);
    if (!context_ok(c)) return NULL;

    if (e->parts > 1)
        pool_run(e->pool, encode_parts, e);
    else
        encode_parts(&TEAM_OF_ONE, e);
    for (const worker *w = e->workers; w < e->workers + e->parts; w++) {
        if (failed(&w->failure)) td_fail(c, w->failure.status, "%s", w->failure.message);
        if (w > e->workers) append_ids(&c->failure, ids, w->ids.items, w->ids.count);
    }
    if (!options.bare && !options.unfinished) append_ids(&c->failure, ids, t->after.items, t->after.count);
    return context_ok(c) ? ids : NULL;
}

int32_t *td_tokenize(td_context *c, const td_tokenizer *tokenizer, const char *text, size_t length,
                     size_t *count, td_tokenize_options options) {
    if (count) *count = 0;
    if (!context_ok(c) || !check_count(c, "tokenize", "length", length)) return NULL;
    if (!tokenizer || !count || (!text && length > 0))
        return refuse(c, "tokenize: %s is NULL", !tokenizer ? "tokenizer" : !count ? "count" : "text");
    size_t valid = tokenizer->bytewise ? length : utf8_valid_length(text, length);
    if (valid < length) return refuse(c, "tokenize: the text is not UTF-8 at byte offset %zu", valid);
    encoder *e = encoder_create(c, tokenizer);
    int32_t *ids = NULL;
    if (e && encode(c, e, (span){text ? text : "", length}, options)) {
        ids = e->workers[0].ids.items, *count = e->workers[0].ids.count;
        e->workers[0].ids.items = NULL;
    }
    encoder_destroy(e);
    return ids;
}
