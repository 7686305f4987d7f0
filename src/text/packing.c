// Fitting examples to a context, and packing them into rows.
#include <stdlib.h>

#include "base/numbers.h"
#include "base/random.h"
#include "tensor/context.h"
#include "text/dataset.h"
#include "text/tokenizer.h"

enum { PACKED_TOGETHER = 1 << 16 }; // examples: enough to fill rows well, and all that memory holds of them

// An example takes one place fewer than it has tokens, since its last is only a target. One with no targets
// left is dropped.
static example cut_to_context(td_context *c, const snapshot *s, example e, int64_t context, id_list *ids) {
    if (e.length <= context) return e;
    example cut = {e.start, 0, e.record};
    if (!LIST_RESERVE(&c->failure, *ids, (size_t)context + 1) ||
        !snapshot_read(&c->failure, s, e.start, ids->items, context + 1))
        return cut;
    for (int64_t at = 1; at <= context; at++)
        if (is_trained(ids->items[at]) && (at < context || cut.targets > 0))
            cut.targets++, cut.length = at + 1;
    return cut;
}

static void split_text(td_context *c, td_dataset *to, example e, int64_t context) {
    for (int64_t at = 0; at + 1 < e.length && context_ok(c); at += context) {
        int64_t length = smaller(e.length - at, context + 1);
        dataset_keep(c, to, (example){e.start + at, length, e.record, length - 1, true});
    }
}

static void fit_examples(td_context *c, td_dataset *to, const td_dataset *from, int64_t context) {
    int64_t shortened = 0, last_shortened = NO_RECORD;
    id_list ids = {0};
    example_walk walk = {from};
    for (example e; next_example(c, &walk, &e);) {
        if (e.is_text) {
            split_text(c, to, e, context);
            continue;
        }
        example cut = cut_to_context(c, from->snapshot, e, context, &ids);
        if (cut.targets > 0) dataset_keep(c, to, cut);
        if (cut.length < e.length && e.record != last_shortened) shortened++, last_shortened = e.record;
    }
    td_free(ids.items);
    spool_finish(&c->failure, &to->examples);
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

// Lines up the next examples, and last an entry that stands for none. Returns how many examples.
static int64_t queue_up(td_context *c, example_walk *walk, waiting *queue) {
    int64_t count = 0;
    for (example e; count < PACKED_TOGETHER && next_example(c, walk, &e);)
        queue[count++] = (waiting){e.length - 1, random_bits(0, (uint64_t)walk->taken - 1), walk->taken - 1};
    qsort(queue, (size_t)count, sizeof *queue, longest_first);
    for (int64_t i = 0; i <= count; i++)
        queue[i].next = i;
    return count;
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
static void fill_row(failure *f, td_dataset *d, waiting *queue, int64_t count) {
    for (int64_t room = d->row_tokens, at; (at = longest_fitting(queue, count, room)) < count;) {
        spool_append(f, &d->order, &queue[at].example, 1);
        room -= queue[at].places;
        queue[at].next = at + 1;
    }
    spool_append(f, &d->row_starts, &d->order.count, 1);
    d->rows++;
}

void dataset_fill_rows(td_context *c, td_dataset *d, int64_t row_tokens) {
    failure *f = &c->failure;
    d->row_tokens = larger(row_tokens, d->longest - 1);
    d->order = d->row_starts = (spool){d->snapshot->folder, sizeof(int64_t)};
    spool_append(f, &d->row_starts, &d->order.count, 1);
    waiting *queue = allocate(f, (size_t)(smaller(d->examples.count, PACKED_TOGETHER) + 1) * sizeof *queue);
    example_walk walk = {d};
    for (int64_t count; queue && (count = queue_up(c, &walk, queue)) > 0;)
        while (d->order.count < walk.taken && !failed(f))
            fill_row(f, d, queue, count);
    td_free(queue);
    spool_finish(f, &d->order);
    spool_finish(f, &d->row_starts);
}

td_dataset *dataset_pack(td_context *c, const td_dataset *dataset, int64_t context, int64_t row_tokens) {
    if (!dataset->examples.count) return dataset_beside(c, dataset);
    td_dataset *packed = dataset_without_examples(c, dataset);
    if (!packed) return NULL;
    fit_examples(c, packed, dataset, context);
    if (packed->examples.count == 0)
        td_fail(
            c, TD_ERROR_FORMAT,
            "%s: every prompt fills the context of %lld tokens, so no reply is left; shorten the prompts, "
            "or raise --context if the model takes more",
            dataset->snapshot->source, (long long)context);
    dataset_fill_rows(c, packed, row_tokens);
    return dataset_if_whole(c, packed);
}

td_dataset *td_dataset_pack(td_context *c, const td_dataset *dataset, int64_t context) {
    if (!dataset) return refuse(c, "dataset_pack: dataset is NULL");
    if (context < 1 || context > INT32_MAX)
        return refuse(c, "dataset_pack: context is %lld", (long long)context);
    return context_ok(c) ? dataset_pack(c, dataset, context, context) : NULL;
}

// Returns the places that it takes.
static int64_t place_example(failure *f, const td_dataset *d, int64_t turn, int32_t *ids, int32_t *targets,
                             int32_t *positions) {
    int64_t number;
    example e;
    int32_t before;
    if (!spool_read(f, &d->order, turn, &number, 1) || !spool_read(f, &d->examples, number, &e, 1) ||
        !snapshot_read(f, d->snapshot, e.start, &before, 1) ||
        !snapshot_read(f, d->snapshot, e.start + 1, targets, e.length - 1))
        return 0;
    for (int32_t at = 0; at < e.length - 1; at++) {
        ids[at] = id_of(before);
        positions[at] = at;
        before = targets[at];
        if (!is_trained(before)) targets[at] = -1;
    }
    return e.length - 1;
}

int64_t dataset_row(td_context *c, const td_dataset *d, int64_t row, int32_t *ids, int32_t *targets,
                    int32_t *positions) {
    int64_t used = 0, turns[2] = {0};
    spool_read(&c->failure, &d->row_starts, row, turns, 2);
    for (int64_t turn = turns[0]; turn < turns[1] && context_ok(c); turn++)
        used += place_example(&c->failure, d, turn, ids + used, targets + used, positions + used);
    for (int64_t at = used; at < d->row_tokens; at++)
        ids[at] = positions[at] = 0, targets[at] = -1;
    return used;
}
