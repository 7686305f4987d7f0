// Datasets from memory, and the shuffled batches of any dataset.
#include "text/dataset.h"

#include <stdatomic.h>
#include <string.h>

#include "base/numbers.h"
#include "base/random.h"
#include "tensor/context.h"

// A shift leaves out up to one window's worth of an epoch, which only a text of this many can spare.
enum { WINDOWS_TO_SHIFT = 64 };

td_dataset *dataset_over(td_context *c, snapshot *s, td_dataset_summary summary) {
    td_dataset *dataset =
        s && snapshot_finish(&c->failure, s) ? allocate(&c->failure, sizeof *dataset) : NULL;
    if (!dataset) {
        snapshot_release(s);
        return NULL;
    }
    summary.tokens = s->count;
    summary.hash = s->hash;
    *dataset = (td_dataset){s, 0, summary};
    return dataset;
}

td_dataset *dataset_beside(td_context *c, const td_dataset *dataset) {
    td_dataset *other = allocate(&c->failure, sizeof *other);
    if (!other) return NULL;
    atomic_fetch_add(&dataset->snapshot->references, 1);
    *other = (td_dataset){dataset->snapshot, dataset->start, dataset->summary, .ending = dataset->ending,
                          dataset->chatml};
    return other;
}

td_dataset *dataset_if_whole(td_context *c, td_dataset *dataset) {
    if (context_ok(c)) return dataset;
    td_dataset_destroy(dataset);
    return NULL;
}

static td_dataset *from_memory(td_context *c, const int32_t *ids, size_t count, size_t bytes) {
    snapshot *s = snapshot_create(&c->failure, NULL, INT32_MAX);
    if (s) snapshot_append(&c->failure, s, ids, count, true);
    return dataset_over(c, s, (td_dataset_summary){.bytes = (int64_t)bytes});
}

td_dataset *td_dataset_from_ids(td_context *c, const int32_t *ids, int64_t count) {
    if (!context_ok(c)) return NULL;
    if (!ids) return refuse(c, "dataset_from_ids: ids is NULL");
    if (count < 1) return refuse(c, "dataset_from_ids: count is %lld", (long long)count);
    for (int64_t i = 0; i < count; i++)
        if (ids[i] < 0) return refuse(c, "dataset_from_ids: id %lld is %d", (long long)i, ids[i]);
    return from_memory(c, ids, (size_t)count, 0);
}

td_dataset *td_dataset_from_text(td_context *c, const td_tokenizer *tokenizer, const char *text,
                                 size_t size) {
    if (!context_ok(c)) return NULL;
    if (!tokenizer || !text) return refuse(c, "dataset_from_text: %s is NULL", text ? "tokenizer" : "text");
    if (!check_count(c, "dataset_from_text", "size", size)) return NULL;
    if (size == 0) return refuse(c, "dataset_from_text: the text is empty");
    size_t count = 0;
    int32_t *ids = td_tokenize(c, tokenizer, text, size, &count, (td_tokenize_options){0});
    td_dataset *dataset = ids ? from_memory(c, ids, count, size) : NULL;
    td_free(ids);
    return dataset;
}

void td_dataset_destroy(td_dataset *dataset) {
    if (!dataset) return;
    snapshot_release(dataset->snapshot);
    spool_free(&dataset->examples);
    spool_free(&dataset->order);
    spool_free(&dataset->row_starts);
    td_free(dataset);
}

td_dataset_summary td_dataset_describe(const td_dataset *dataset) {
    return dataset ? dataset->summary : (td_dataset_summary){0};
}

td_dataset *td_dataset_hold_out(td_context *c, td_dataset *dataset, int64_t tokens) {
    if (!context_ok(c)) return NULL;
    if (!dataset) return refuse(c, "dataset_hold_out: dataset is NULL");
    if (tokens < 1 || tokens >= dataset->summary.tokens)
        return refuse(c, "dataset_hold_out: cannot hold out %lld of %lld tokens", (long long)tokens,
                      (long long)dataset->summary.tokens);
    if (dataset->examples.count)
        return refuse(c, "dataset_hold_out: for records use td_dataset_hold_out_records");
    td_dataset *tail = dataset_beside(c, dataset);
    if (!tail) return NULL;
    dataset->summary.tokens -= tokens;
    tail->start += dataset->summary.tokens;
    tail->summary.tokens = tokens;
    return tail;
}

void td_dataset_read(td_context *c, const td_dataset *dataset, int64_t start, int32_t *ids, int64_t count) {
    if (!context_ok(c)) return;
    if (!dataset || !ids)
        refuse(c, "dataset_read: %s is NULL", dataset ? "ids" : "dataset");
    else if (dataset->examples.count)
        refuse(c, "dataset_read: for records use td_dataset_example");
    else if (start < 0 || count < 0 || count > dataset->summary.tokens - start)
        refuse(c, "dataset_read: %lld ids from %lld, but there are %lld", (long long)count, (long long)start,
               (long long)dataset->summary.tokens);
    else
        snapshot_read(&c->failure, dataset->snapshot, dataset->start + start, ids, count);
}

int64_t td_dataset_windows(const td_dataset *dataset, int64_t context) {
    if (dataset && dataset->examples.count) return context == dataset->row_tokens ? dataset->rows : 0;
    return dataset && context > 0 ? (dataset->summary.tokens - 1) / context : 0;
}

// The window that is drawn after `drawn` others.
static int64_t window_number(const td_dataset *dataset, td_batching b, int64_t drawn) {
    int64_t windows = larger(td_dataset_windows(dataset, b.context), 1);
    return random_shuffled(random_bits(b.seed, (uint64_t)(drawn / windows)), drawn % windows, windows);
}

static int64_t window_start(const td_dataset *dataset, td_batching b, int64_t drawn) {
    int64_t windows = td_dataset_windows(dataset, b.context), epoch = drawn / windows;
    int64_t last_start = dataset->summary.tokens - 1 - b.context;
    int64_t shifts = windows >= WINDOWS_TO_SHIFT ? b.context : last_start % b.context + 1;
    uint64_t key = random_bits(b.seed, (uint64_t)epoch);
    int64_t shift = epoch == 0 ? 0 : (int64_t)random_below(~key, 0, (uint64_t)shifts);
    return smaller(window_number(dataset, b, drawn) * b.context + shift, last_start);
}

static bool check_batch(td_context *c, const td_dataset *dataset, td_batching b, int64_t step) {
    if (b.batch < 1 || b.context < 1 || step < 1 || step > INT64_MAX / b.batch)
        refuse(c, "dataset_batch: batch %lld, context %lld, step %lld; each must be 1 or more",
               (long long)b.batch, (long long)b.context, (long long)step);
    else if (dataset->examples.count && dataset->row_tokens != b.context)
        refuse(c, "dataset_batch: the records must first be packed for a context of %lld",
               (long long)b.context);
    else if (td_dataset_windows(dataset, b.context) < 1)
        refuse(c,
               "dataset_batch: the dataset has %lld tokens, and a context of %lld needs one more than that",
               (long long)dataset->summary.tokens, (long long)b.context);
    else
        return true;
    return false;
}

static int64_t batch_of_rows(td_context *c, const td_dataset *dataset, td_batching b, int64_t step,
                             int32_t *ids, int32_t *targets, int32_t *positions) {
    if (!positions) refuse(c, "dataset_batch: positions is NULL, and records need them");
    int64_t used = 0;
    for (int64_t row = 0, at = 0; positions && row < b.batch && context_ok(c); row++, at += b.context)
        used += dataset_row(c, dataset, window_number(dataset, b, (step - 1) * b.batch + row), ids + at,
                            targets + at, positions + at);
    return context_ok(c) ? used : 0;
}

int64_t td_dataset_batch(td_context *c, const td_dataset *dataset, td_batching b, int64_t step, int32_t *ids,
                         int32_t *targets, int32_t *positions) {
    if (!dataset || !ids || !targets) {
        refuse(c, "dataset_batch: %s is NULL", !dataset ? "dataset" : !ids ? "ids" : "targets");
        return 0;
    }
    if (!check_batch(c, dataset, b, step)) return 0;
    if (dataset->examples.count) return batch_of_rows(c, dataset, b, step, ids, targets, positions);
    for (int64_t i = 0; positions && i < b.batch * b.context; i++)
        positions[i] = (int32_t)(i % b.context);
    for (int64_t row = 0; row < b.batch && context_ok(c); row++, ids += b.context, targets += b.context) {
        int64_t start = window_start(dataset, b, (step - 1) * b.batch + row);
        td_dataset_read(c, dataset, start, ids, 1);
        td_dataset_read(c, dataset, start + 1, targets, b.context);
        if (context_ok(c)) memcpy(ids + 1, targets, (size_t)(b.context - 1) * sizeof *ids);
    }
    return context_ok(c) ? b.batch * b.context : 0;
}
