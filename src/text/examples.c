// A dataset's examples: listing them, going through them, and holding some out.
#include <stdlib.h>

#include "base/numbers.h"
#include "base/random.h"
#include "base/table.h"
#include "tensor/context.h"
#include "text/dataset.h"

enum {
    CONTEXT_UNIT = 32,
    SHORTEST_CONTEXT = 128,      // in which short examples still pack well
    LONGEST_TEXT_CONTEXT = 1024, // a longer text is split, which loses no token
    USUAL_PERCENT = 99,
};

bool next_example(td_context *c, example_walk *w, example *e) {
    const spool *all = &w->dataset->examples;
    int64_t place = w->taken % (int64_t)LENGTH(w->ahead);
    int64_t count = smaller(all->count - w->taken, LENGTH(w->ahead));
    if (count == 0 || !context_ok(c)) return false;
    if (place == 0 && !(context_may_run(c) && spool_read(&c->failure, all, w->taken, w->ahead, count)))
        return false;
    *e = w->ahead[place];
    w->taken++;
    return true;
}

td_dataset *dataset_without_examples(td_context *c, const td_dataset *dataset) {
    td_dataset *empty = dataset_beside(c, dataset);
    if (!empty) return NULL;
    empty->summary.tokens = empty->summary.targets = empty->summary.records = 0;
    empty->examples = (spool){dataset->snapshot->folder, sizeof(example)};
    empty->last_record = NO_RECORD;
    return empty;
}

void dataset_keep(td_context *c, td_dataset *d, example e) {
    if (e.record != NO_RECORD) {
        d->summary.records += e.record != d->last_record;
        d->last_record = e.record;
        e.record = d->summary.records - 1;
    }
    d->summary.tokens += e.length;
    d->summary.targets += e.targets;
    d->longest = larger(d->longest, e.length);
    spool_append(&c->failure, &d->examples, &e, 1);
}

// How many examples need so many places. However many examples there are, few lengths differ.
typedef struct tally {
    int64_t places, count;
} tally;

typedef LIST(tally) tally_list;

static int most_places_first(const void *first, const void *second) {
    const tally *a = first, *b = second;
    return (a->places < b->places) - (a->places > b->places);
}

static tally_list tally_lengths(td_context *c, const td_dataset *dataset) {
    tally_list tallies = {0};
    table by_places = {0};
    example_walk walk = {dataset};
    for (example e; next_example(c, &walk, &e);) {
        int64_t places = e.is_text ? smaller(e.length - 1, LONGEST_TEXT_CONTEXT) : e.length;
        int64_t at = table_find(&by_places, (uint64_t)places);
        if (at != ABSENT && tallies.count > 0)
            tallies.items[at].count++;
        else if (LIST_PUSH(&c->failure, tallies, (tally){places, 1}))
            table_put(&c->failure, &by_places, (uint64_t)places, (int64_t)tallies.count - 1);
    }
    table_free(&by_places);
    if (tallies.count) qsort(tallies.items, tallies.count, sizeof(tally), most_places_first);
    return tallies;
}

// A few examples that are far longer than the rest do not count.
int64_t td_dataset_context(td_context *c, const td_dataset *dataset) {
    if (!dataset) refuse(c, "dataset_context: dataset is NULL");
    if (!dataset || !context_ok(c)) return 0;
    tally_list tallies = tally_lengths(c, dataset);
    int64_t longest = tallies.count ? tallies.items[0].places : 0, usual = 0;
    int64_t rare = dataset->examples.count * (100 - USUAL_PERCENT) / 100;
    for (size_t i = 0; i < tallies.count && rare >= 0; rare -= tallies.items[i++].count)
        usual = tallies.items[i].places;
    td_free(tallies.items);
    if (tallies.count == 0 || !context_ok(c)) return 0;
    return round_up(larger(longest <= 2 * usual ? longest : usual, SHORTEST_CONTEXT), CONTEXT_UNIT);
}

td_dataset *td_dataset_hold_out_records(td_context *c, td_dataset *dataset, int64_t count, uint64_t seed) {
    if (!context_ok(c)) return NULL;
    if (!dataset) return refuse(c, "dataset_hold_out_records: dataset is NULL");
    int64_t records = dataset->summary.records;
    if (count < 1 || count >= records)
        return refuse(c, "dataset_hold_out_records: cannot hold out %lld of %lld records", (long long)count,
                      (long long)records);
    td_dataset *kept = dataset_without_examples(c, dataset), *held = dataset_without_examples(c, dataset);
    if (!kept || !held) {
        td_dataset_destroy(kept);
        return dataset_if_whole(c, held);
    }
    example_walk walk = {dataset};
    for (example e; next_example(c, &walk, &e);) {
        bool is_held = e.record != NO_RECORD && random_shuffled(~seed, e.record, records) < count;
        dataset_keep(c, is_held ? held : kept, e);
    }
    for (int i = 0; i < 2; i++) {
        td_dataset *part = i ? held : kept;
        spool_finish(&c->failure, &part->examples);
        if (dataset->rows) dataset_fill_rows(c, part, dataset->row_tokens);
    }
    if (context_ok(c)) {
        td_dataset whole = *dataset;
        *dataset = *kept;
        *kept = whole;
        held->summary.dropped = held->summary.cut = held->summary.unanswered = 0;
    }
    td_dataset_destroy(kept);
    return dataset_if_whole(c, held);
}

td_example td_dataset_example(td_context *c, const td_dataset *dataset, int64_t index) {
    if (!dataset) refuse(c, "dataset_example: dataset is NULL");
    if (!dataset || !context_ok(c)) return (td_example){0};
    if (index < 0) refuse(c, "dataset_example: index is %lld", (long long)index);
    example e;
    if (index >= dataset->examples.count || !spool_read(&c->failure, &dataset->examples, index, &e, 1))
        return (td_example){0};
    int32_t *ids = allocate_zeroed(&c->failure, (size_t)e.length, sizeof(int32_t) + sizeof(bool));
    if (!ids || !snapshot_read(&c->failure, dataset->snapshot, e.start, ids, e.length)) {
        td_free(ids);
        return (td_example){0};
    }
    bool *trained = (bool *)(ids + e.length);
    for (int64_t at = 0; at < e.length; at++) {
        trained[at] = at > 0 && is_trained(ids[at]);
        ids[at] = id_of(ids[at]);
    }
    return (td_example){ids, trained, (size_t)e.length};
}
