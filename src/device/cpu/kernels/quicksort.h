// Sorting signed integer keys of 32 bits or, if `wide`, of 64.
#pragma once

#include "device/cpu/cpu.h"

#define sort_keys ISA(sort_keys)

enum { SORT_PIECES = 256 };

typedef struct sort_job {
    void *keys, *spare; // as much room in each
    bool wide;
    int64_t count;
    int64_t wanted; // only so many of the least need end up in order; the others follow in any
    share *pieces;  // room for SORT_PIECES that the team has in common; unused by a team of one
} sort_job;

// Every member calls it, just after a barrier, and it ends with one.
void sort_keys(team *t, const sort_job *job);
