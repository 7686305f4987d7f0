// A hash table from 64-bit keys, such as addresses or hashes, to positions in some array.
#pragma once

#include "base/failure.h"

// Its zero value is empty, and table_free releases it.
typedef struct table {
    struct table_entry *entries;
    size_t count, capacity;
} table;

enum { ABSENT = -1 };

// The position stored under `key`, or ABSENT.
int64_t table_find(const table *t, uint64_t key);

// Stores or replaces a position, which is not negative.
bool table_put(failure *f, table *t, uint64_t key, int64_t position);

void table_free(table *t);
