// The ids behind a dataset: in memory while they are few, and else in a file with no name.
#pragma once

#include "base/file.h"
#include "treadle/dataset.h"

typedef struct snapshot {
    _Atomic int references;
    LIST(int32_t) ids; // all of them, or with a file those not written to it yet
    int64_t count;
    uint64_t hash;

    const char *folder; // while it is built: where the file may go; NULL keeps every id in memory
    bool narrow;        // whether the file holds 16 bits an id, not 32
    output *writer;
    input *file;
} snapshot;

// For both, the folder need not exist: the nearest one above it is used.
output *scratch_near(failure *f, const char *folder);
snapshot *snapshot_create(failure *f, const char *folder, int32_t vocabulary);
bool snapshot_append(failure *f, snapshot *s, const int32_t *ids, size_t count);
bool snapshot_finish(failure *f, snapshot *s);

bool snapshot_read(failure *f, const snapshot *s, int64_t start, int32_t *ids, int64_t count);
void snapshot_release(snapshot *s); // accepts NULL

// Finishes `s` and makes a dataset of it, which takes over the reference, on failure too.
td_dataset *dataset_over(td_context *c, snapshot *s, td_dataset_summary summary);
