// The ids behind a dataset, which the datasets made from it share.
#pragma once

#include "text/spool.h"
#include "treadle/dataset.h"

// An id that is never a target is stored as its complement, which is negative.
typedef struct snapshot {
    _Atomic int references;
    char *source; // for errors: the first file or folder that it was read from; or NULL
    char *folder; // where its spool, and those of its datasets, may go; or NULL
    int64_t count;
    uint64_t hash;
    bool has_untrained;

    LIST(int32_t) block; // the latest ids, which are hashed and spooled together
    spool ids;           // of 16 bits where the vocabulary allows, and else 32
} snapshot;

snapshot *snapshot_create(failure *f, const char *folder, int32_t vocabulary);
bool snapshot_append(failure *f, snapshot *s, const int32_t *ids, size_t count, bool trained);
bool snapshot_finish(failure *f, snapshot *s);

// Gives the ids as they are stored.
bool snapshot_read(failure *f, const snapshot *s, int64_t start, int32_t *ids, int64_t count);
void snapshot_release(snapshot *s); // accepts NULL

static inline bool is_trained(int32_t stored) {
    return stored >= 0;
}

static inline int32_t id_of(int32_t stored) {
    return is_trained(stored) ? stored : ~stored;
}
