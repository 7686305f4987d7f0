// An array that is written once and then read anywhere: in memory while it is small, and else in a file with
// no name.
#pragma once

#include "base/file.h"

// Make it with its first two fields. The zero value is empty.
typedef struct spool {
    const char *folder; // borrowed: where the file may go. NULL keeps every item in memory
    size_t item_size;
    int64_t count;

    LIST(char) held;
    output *writer;
    input *file;
} spool;

// The folder need not exist: the nearest one above it is used.
output *scratch_near(failure *f, const char *folder);

bool spool_append(failure *f, spool *s, const void *items, size_t count);
bool spool_finish(failure *f, spool *s); // after the last append, and before the first read
bool spool_read(failure *f, const spool *s, int64_t first, void *items, int64_t count);
void spool_free(spool *s);
