// Training a tokenizer: every thread counts the words of its part of each piece, and only the counts are
// kept.
#include <errno.h>
#include <unistd.h>

#include "base/pool.h"
#include "base/text.h"
#include "tensor/context.h"
#include "text/corpus.h"
#include "text/learn.h"
#include "text/turns.h"
#include "text/word_counts.h"

typedef struct counter {
    _Alignas(CACHE_LINE) failure failure;
    word_counts counts;
} counter;

typedef struct counting {
    td_tokenizer *splitter; // has the result's stages and end token
    pool *pool;
    int threads;
    output *copy; // if not NULL, it receives the text with END_TOKEN between files
    corpus corpus;

    span text; // being counted, in `parts` parts
    size_t cuts[MAX_TEXT_THREADS + 1];
    int parts;

    counter counters[];
} counting;

static void count_words(void *user, span text, const size_t *bounds, size_t count) {
    counter *k = user;
    words_prefetch(&k->counts.words, text, bounds, count);
    for (size_t i = 0; i < count; i++) {
        word_entry *entry = words_glance(&k->counts.words, text, bounds[i], bounds[i + 1]);
        if (entry)
            entry->occurrences++;
        else
            counts_add(&k->failure, &k->counts, span_part(text, bounds[i], bounds[i + 1]), 1);
    }
}

static void count_parts(team *t, void *argument) {
    counting *all = argument;
    for (int i = t->index; i < all->parts; i += t->count) {
        stages_run run = {&all->counters[i].failure, &all->splitter->stages, count_words, &all->counters[i]};
        for (added_search s = {span_part(all->text, all->cuts[i], all->cuts[i + 1])};
             added_next(&all->splitter->raw_added, &s);)
            split(&run, s.before, false);
        stages_run_free(&run);
    }
}

static void gather_failures(td_context *c, const counting *all) {
    for (const counter *k = all->counters; k < all->counters + all->threads; k++)
        if (failed(&k->failure)) td_fail(c, k->failure.status, "%s", k->failure.message);
}

static void count_text(td_context *c, counting *all, span text) {
    all->text = text, all->parts = threads_for_text(c, text);
    cut_evenly(all->splitter, text, all->cuts, all->parts);
    if (all->parts > 1)
        pool_run(all->pool, count_parts, all);
    else
        count_parts(&TEAM_OF_ONE, all);
    gather_failures(c, all);
}

static void join_counts(td_context *c, counting *all) {
    for (int i = 1; i < all->threads && context_ok(c); i++)
        counts_take_over(&c->failure, &all->counters[0].counts, &all->counters[i].counts);
}

// The result is the same at any number of threads, if this is called at the same places in the text.
static void bound_counts(td_context *c, counting *all) {
    size_t bytes = 0;
    for (int i = 0; i < all->threads; i++)
        bytes += all->counters[i].counts.bytes;
    if (bytes > MOST_WORD_BYTES) join_counts(c, all);
    word_counts *counts = &all->counters[0].counts;
    if (counts->bytes > MOST_WORD_BYTES && context_ok(c)) counts_thin(&c->failure, counts);
}

static void count_piece(td_context *c, text_piece piece, void *user) {
    counting *all = user;
    if (all->copy && !piece.place.continued && all->corpus.summary.files > 1)
        output_write(&c->failure, all->copy, END_TOKEN, strlen(END_TOKEN));
    if (all->copy) output_write(&c->failure, all->copy, piece.text.bytes, piece.text.length);
    if (context_ok(c)) count_text(c, all, piece.text);
    if (piece.is_landmark) bound_counts(c, all);
}

static void count_record(td_context *c, const record *r, void *user) {
    if (r->kind == RECORD_TEXT) count_text(c, user, r->text);
    for (size_t i = 0; i < r->count; i++)
        count_text(c, user, content_of(&r->messages[i]));
    bound_counts(c, user);
}

static counting *counting_begin(td_context *c, const char *op, int64_t vocabulary,
                                td_dataset_options reading) {
    if (!context_ok(c)) return NULL;
    if (vocabulary < BYTE_VOCABULARY || vocabulary > MAX_TOKENS)
        return refuse(c, "%s: the vocabulary is %lld; it must be from %d, the bytes and an end token, to %d",
                      op, (long long)vocabulary, BYTE_VOCABULARY, MAX_TOKENS);
    int threads = threads_for_text(c, (span){NULL, SIZE_MAX});
    counting *all = allocate_zeroed(&c->failure, 1, sizeof *all + (size_t)threads * sizeof(counter));
    if (!all) return NULL;
    all->threads = threads;
    all->pool = pool_create(&c->failure, threads);
    all->splitter = td_tokenizer_bytes(c);
    if (all->splitter) all->splitter->bytewise = false; // so that it cuts a text only between words
    all->corpus = (corpus){all->splitter, reading, count_piece, count_record, all};
    for (int i = 0; i < threads; i++)
        counts_clear(&c->failure, &all->counters[i].counts);
    return all;
}

// Frees `all`, which may be NULL.
static td_tokenizer *counting_end(td_context *c, counting *all, int64_t vocabulary) {
    if (!all) return NULL;
    bound_counts(c, all);
    join_counts(c, all);
    for (int i = 1; i < all->threads; i++)
        words_free(&all->counters[i].counts.words);
    if (all->pool) pool_destroy(all->pool);
    merge_list merges = learn_merges(c, &all->counters[0].counts.words, (size_t)vocabulary - BYTE_VOCABULARY);
    td_tokenizer *tokenizer = tokenizer_of_merges(c, merges.items, merges.count);
    td_free(merges.items);
    td_tokenizer_destroy(all->splitter);
    td_free(all);
    return tokenizer;
}

td_tokenizer *td_tokenizer_from_text(td_context *c, const char *text, size_t size, int64_t vocabulary) {
    if (!context_ok(c) || !check_count(c, "tokenizer_from_text", "size", size)) return NULL;
    if (!text) return refuse(c, "tokenizer_from_text: text is NULL");
    size_t valid = utf8_valid_length(text, size);
    if (valid < size)
        return refuse(c, "tokenizer_from_text: the text is not UTF-8 at byte offset %zu", valid);
    counting *all = counting_begin(c, "tokenizer_from_text", vocabulary, (td_dataset_options){0});
    if (context_ok(c)) count_text(c, all, (span){text, size});
    return counting_end(c, all, vocabulary);
}

td_tokenizer *td_tokenizer_from_files(td_context *c, const char *const *paths, size_t count,
                                      int64_t vocabulary, td_dataset_options options) {
    counting *all = counting_begin(c, "tokenizer_from_files", vocabulary, options);
    if (context_ok(c)) corpus_read(c, "tokenizer_from_files", &all->corpus, paths, count);
    return counting_end(c, all, vocabulary);
}

static void keep_ids(td_context *c, const int32_t *ids, size_t count, int64_t bytes, void *user) {
    (void)bytes;
    snapshot_append(&c->failure, user, ids, count, true);
}

td_dataset *dataset_with_own_tokenizer(td_context *c, const char *const *paths, size_t count,
                                       int64_t vocabulary, td_dataset_options options,
                                       td_tokenizer **tokenizer) {
    failure *f = &c->failure;
    counting *all = counting_begin(c, "--vocab", vocabulary, options);
    if (!all) return NULL;
    output *copy = all->copy = scratch_near(f, corpus_scratch_folder(options));
    if (context_ok(c)) corpus_read(c, "dataset_from_files", &all->corpus, paths, count);
    td_dataset_summary summary = all->corpus.summary;
    bool has_records = all->corpus.has_records, has_pipe = false;
    for (size_t i = 0; has_records && i < count; i++)
        has_pipe |= path_kind_of(paths[i]) == PATH_STREAM;
    if (has_pipe) refuse(c, "--vocab reads records twice, so it cannot take a pipe; save the data to a file");
    *tokenizer = counting_end(c, all, vocabulary);
    if (has_records) {
        output_end(f, copy);
        return td_dataset_from_files(c, *tokenizer, paths, count, options);
    }

    input *text = context_ok(c) ? output_read_back(f, copy) : NULL;
    output_end(f, copy);
    if (text && lseek(text->descriptor, 0, SEEK_SET) < 0) fail_on_file(f, text->path, "read", errno);
    snapshot *ids = snapshot_create(f, corpus_scratch_folder(options), td_tokenizer_size(*tokenizer));
    if (context_ok(c)) read_text(c, *tokenizer, text, (text_reading){TEXT_CLEANED_BEFORE, keep_ids, ids});
    input_close(text);
    return dataset_over(c, ids, summary);
}
