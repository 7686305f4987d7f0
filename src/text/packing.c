// Examples: fitting them to a context, packing them into rows, and holding some out.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/random.h"
#include "tensor/context.h"
#include "text/dataset.h"

enum {
    CONTEXT_UNIT = 32,
    SHORTEST_CONTEXT = 128,      // in which short examples still pack well
    LONGEST_TEXT_CONTEXT = 1024, // a longer text is split, which loses no token
    USUAL_PERCENT = 99,
};

void dataset_count(td_dataset *d) {
    td_dataset_summary *s = &d->summary;
    s->tokens = s->targets = s->records = 0;
    for (size_t i = 0; i < d->examples.count; i++) {
        const example *e = &d->examples.items[i];
        s->tokens += e->length;
        s->records = larger(s->records, e->record + 1);
        for (int64_t at = 1; at < e->length; at++)
            s->targets += snapshot_is_trained(d->snapshot, e->start + at);
    }
}

// Records are numbered afresh. `last` is the old number of the last one that was kept, and starts as
// NO_RECORD.
static void keep(td_context *c, td_dataset *d, example e, int64_t *last) {
    if (e.record != NO_RECORD) {
        d->summary.records += e.record != *last;
        *last = e.record;
        e.record = d->summary.records - 1;
    }
    (void)LIST_PUSH(&c->failure, d->examples, e);
}

// An example takes one place fewer than it has tokens, since its last is only a target. 0: it is dropped.
static int64_t fitted_length(const snapshot *s, example e, int64_t context) {
    int64_t prompt = 1, length = smaller(e.length, context + 1);
    while (prompt < length && !snapshot_is_trained(s, e.start + prompt))
        prompt++;
    if (prompt >= smaller(length, context)) return 0;
    while (!snapshot_is_trained(s, e.start + length - 1))
        length--;
    return length;
}

static void fit_examples(td_context *c, td_dataset *to, const td_dataset *from, int64_t context) {
    int64_t last = NO_RECORD, shortened = 0, last_shortened = NO_RECORD;
    for (size_t i = 0; i < from->examples.count && context_ok(c); i++) {
        example e = from->examples.items[i];
        for (int64_t at = 0; e.is_text && at + 1 < e.length; at += context)
            keep(c, to, (example){e.start + at, smaller(e.length - at, context + 1), e.record, true}, &last);
        if (e.is_text) continue;
        int64_t length = fitted_length(from->snapshot, e, context);
        if (length) keep(c, to, (example){e.start, length, e.record}, &last);
        if (length < e.length && e.record != last_shortened) shortened++, last_shortened = e.record;
    }
    int64_t dropped = from->summary.records - to->summary.records;
    to->summary.dropped += dropped;
    to->summary.cut += shortened - dropped;
}

typedef struct waiting {
    int64_t places;
    uint64_t lot; // so that neighbours in the file do not become neighbours in a row
    int64_t example;
    int64_t next; // its own index until it is packed, and then that of a later one
} waiting;

static int longest_first(const void *first, const void *second) {
    const waiting *a = first, *b = second;
    if (a->places != b->places) return a->places > b->places ? -1 : 1;
    return (a->lot > b->lot) - (a->lot < b->lot);
}

// The examples, and last an entry that stands for none. It is yours to td_free.
static waiting *queue_up(td_context *c, const td_dataset *d) {
    int64_t count = (int64_t)d->examples.count;
    waiting *queue = allocate_zeroed(&c->failure, (size_t)count + 1, sizeof *queue);
    if (!queue) return NULL;
    for (int64_t i = 0; i < count; i++)
        queue[i] = (waiting){d->examples.items[i].length - 1, random_bits(0, (uint64_t)i), i};
    qsort(queue, (size_t)count, sizeof *queue, longest_first);
    for (int64_t i = 0; i <= count; i++)
        queue[i].next = i;
    return queue;
}

// The longest example that is still to pack and fits in `room`, or `count`.
static int64_t longest_fitting(waiting *queue, int64_t count, int64_t room) {
    int64_t at = 0;
    for (int64_t end = count; at < end;) {
        int64_t middle = at + (end - at) / 2;
        if (queue[middle].places > room)
            at = middle + 1;
        else
            end = middle;
    }
    while (queue[at].next != at)
        at = queue[at].next = queue[queue[at].next].next;
    return at;
}

// First fit, longest first.
static void fill_rows(td_context *c, td_dataset *d, int64_t row_tokens) {
    int64_t count = (int64_t)d->examples.count, packed = 0;
    waiting *queue = queue_up(c, d);
    d->order = allocate_zeroed(&c->failure, (size_t)count + 1, sizeof *d->order);
    d->row_starts = allocate_zeroed(&c->failure, (size_t)count + 1, sizeof *d->row_starts);
    if (queue && d->order && d->row_starts) {
        d->row_tokens = larger(row_tokens, queue[0].places);
        while (packed < count) {
            for (int64_t room = d->row_tokens, at; (at = longest_fitting(queue, count, room)) < count;) {
                d->order[packed++] = queue[at].example;
                room -= queue[at].places;
                queue[at].next = at + 1;
            }
            d->row_starts[++d->rows] = packed;
        }
    }
    td_free(queue);
    dataset_count(d);
}

static td_dataset *without_examples(td_context *c, const td_dataset *dataset) {
    td_dataset *empty = dataset_beside(c, dataset);
    if (empty) empty->summary.records = 0;
    return empty;
}

td_dataset *dataset_pack(td_context *c, const td_dataset *dataset, int64_t context, int64_t row_tokens) {
    td_dataset *packed = without_examples(c, dataset);
    if (!packed || !dataset->examples.count) return packed;
    fit_examples(c, packed, dataset, context);
    if (packed->examples.count == 0)
        td_fail(c, TD_ERROR_FORMAT,
                "every prompt fills the context of %lld tokens, so no reply is left; shorten the prompts, or "
                "raise --context if the model takes more",
                (long long)context);
    fill_rows(c, packed, row_tokens);
    return dataset_if_whole(c, packed);
}

td_dataset *td_dataset_pack(td_context *c, const td_dataset *dataset, int64_t context) {
    if (!dataset) return refuse(c, "dataset_pack: dataset is NULL");
    if (context < 1 || context > INT32_MAX)
        return refuse(c, "dataset_pack: context is %lld", (long long)context);
    return context_ok(c) ? dataset_pack(c, dataset, context, context) : NULL;
}

// A few examples that are far longer than the rest do not count.
int64_t td_dataset_context(td_context *c, const td_dataset *dataset) {
    if (!dataset) refuse(c, "dataset_context: dataset is NULL");
    int64_t count = dataset && context_ok(c) ? (int64_t)dataset->examples.count : 0;
    waiting *queue = count ? allocate_zeroed(&c->failure, (size_t)count, sizeof *queue) : NULL;
    if (!queue) return 0;
    for (int64_t i = 0; i < count; i++) {
        const example *e = &dataset->examples.items[i];
        queue[i].places = e->is_text ? smaller(e->length - 1, LONGEST_TEXT_CONTEXT) : e->length;
    }
    qsort(queue, (size_t)count, sizeof *queue, longest_first);
    int64_t usual = queue[count * (100 - USUAL_PERCENT) / 100].places, longest = queue[0].places;
    td_free(queue);
    return round_up(larger(longest <= 2 * usual ? longest : usual, SHORTEST_CONTEXT), CONTEXT_UNIT);
}

td_dataset *td_dataset_hold_out_records(td_context *c, td_dataset *dataset, int64_t count, uint64_t seed) {
    if (!context_ok(c)) return NULL;
    if (!dataset) return refuse(c, "dataset_hold_out_records: dataset is NULL");
    int64_t records = dataset->summary.records;
    if (count < 1 || count >= records)
        return refuse(c, "dataset_hold_out_records: cannot hold out %lld of %lld records", (long long)count,
                      (long long)records);
    td_dataset *parts[2] = {without_examples(c, dataset), without_examples(c, dataset)}; // kept, and held out
    if (!parts[0] || !parts[1]) {
        td_dataset_destroy(parts[0]);
        return dataset_if_whole(c, parts[1]);
    }
    int64_t last[2] = {NO_RECORD, NO_RECORD};
    for (size_t i = 0; i < dataset->examples.count; i++) {
        example e = dataset->examples.items[i];
        bool held = e.record != NO_RECORD && random_shuffled(~seed, e.record, records) < count;
        keep(c, parts[held], e, &last[held]);
    }
    for (int i = 0; i < 2; i++)
        dataset->rows ? fill_rows(c, parts[i], dataset->row_tokens) : dataset_count(parts[i]);
    if (context_ok(c)) {
        td_dataset whole = *dataset;
        *dataset = *parts[0];
        *parts[0] = whole;
        parts[1]->summary.dropped = parts[1]->summary.cut = parts[1]->summary.unanswered = 0;
    }
    td_dataset_destroy(parts[0]);
    return dataset_if_whole(c, parts[1]);
}

int64_t dataset_row(td_context *c, const td_dataset *d, int64_t row, int32_t *ids, int32_t *targets,
                    int32_t *positions) {
    int64_t used = 0;
    for (int64_t i = d->row_starts[row]; i < d->row_starts[row + 1]; i++) {
        const example *e = &d->examples.items[d->order[i]];
        if (!snapshot_read(&c->failure, d->snapshot, e->start, ids + used, 1) ||
            !snapshot_read(&c->failure, d->snapshot, e->start + 1, targets + used, e->length - 1))
            break;
        memcpy(ids + used + 1, targets + used, (size_t)(e->length - 2) * sizeof *ids);
        for (int32_t at = 0; at < e->length - 1; at++, used++) {
            positions[used] = at;
            if (!snapshot_is_trained(d->snapshot, e->start + at + 1)) targets[used] = -1;
        }
    }
    for (int64_t at = used; at < d->row_tokens; at++)
        ids[at] = positions[at] = 0, targets[at] = -1;
    return used;
}

td_example td_dataset_example(td_context *c, const td_dataset *dataset, int64_t index) {
    if (!dataset) refuse(c, "dataset_example: dataset is NULL");
    if (!dataset || !context_ok(c)) return (td_example){0};
    if (index < 0) refuse(c, "dataset_example: index is %lld", (long long)index);
    if ((size_t)index >= dataset->examples.count) return (td_example){0};
    const example *e = &dataset->examples.items[index];
    size_t count = (size_t)e->length;
    int32_t *ids = allocate_zeroed(&c->failure, count, sizeof(int32_t) + sizeof(bool));
    if (!ids || !snapshot_read(&c->failure, dataset->snapshot, e->start, ids, e->length)) {
        td_free(ids);
        return (td_example){0};
    }
    bool *trained = (bool *)(ids + count);
    for (int64_t at = 1; at < e->length; at++)
        trained[at] = snapshot_is_trained(dataset->snapshot, e->start + at);
    return (td_example){ids, trained, count};
}
