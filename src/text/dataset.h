// The inside of a dataset, and of the examples that records become.
#pragma once

#include "text/snapshot.h"

enum { NO_RECORD = -1 };

// Tokens that are trained together, and attend to no others.
typedef struct example {
    int64_t start, length; // in the snapshot
    int64_t record;        // counted from 0; NO_RECORD for a text file
    int64_t targets;       // its tokens that are trained. The first never is, and the last always
    bool is_text;          // so that a long one is split, not cut
} example;

struct td_dataset {
    snapshot *snapshot;
    int64_t start; // in the snapshot, of a dataset of text
    td_dataset_summary summary;

    // A dataset of records has examples, in the order that they were read.
    spool examples;
    int64_t longest;     // their greatest length
    int64_t last_record; // for dataset_keep: the old number of the last one
    int32_t ending;      // the token that ends its replies, or else its texts; or -1
    const char *chatml;  // the template that its conversations were given for want of another; or NULL

    // Once they are packed, row r holds the examples order[row_starts[r]] up to order[row_starts[r + 1]].
    int64_t row_tokens, rows;
    spool order, row_starts; // of int64_t
};

// Finishes `s` and makes a dataset of it, which takes over the reference, on failure too.
td_dataset *dataset_over(td_context *c, snapshot *s, td_dataset_summary summary);

// Another on the same snapshot, with the same summary but no examples yet.
td_dataset *dataset_beside(td_context *c, const td_dataset *dataset);

// Returns the dataset, or destroys it after a failure.
td_dataset *dataset_if_whole(td_context *c, td_dataset *dataset);

// A copy that dataset_keep fills, and spool_finish on its examples completes. Records are numbered afresh,
// and the summary counts what is kept.
td_dataset *dataset_without_examples(td_context *c, const td_dataset *dataset);
void dataset_keep(td_context *c, td_dataset *dataset, example e);

// Make it with its first field.
typedef struct example_walk {
    const td_dataset *dataset;
    int64_t taken;
    example ahead[256];
} example_walk;

// Returns false after the last, and on failure.
bool next_example(td_context *c, example_walk *walk, example *e);

// Packs the examples as they are, in rows that are as long as the longest but hold at least `row_tokens`.
void dataset_fill_rows(td_context *c, td_dataset *dataset, int64_t row_tokens);

// td_dataset_pack, in such rows.
td_dataset *dataset_pack(td_context *c, const td_dataset *dataset, int64_t context, int64_t row_tokens);

// Fills three arrays of dataset->row_tokens, and returns how many of their places are not padding.
int64_t dataset_row(td_context *c, const td_dataset *dataset, int64_t row, int32_t *ids, int32_t *targets,
                    int32_t *positions);
