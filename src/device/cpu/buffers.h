// Buffers freed lately, kept for the next result of the same size. Fresh memory costs a page fault and a
// clearing for each page, which is more than most ops cost.
#pragma once

#include "base/failure.h"

enum { KEPT_BUFFERS = 32 };

// Its zero value is empty.
typedef struct buffers {
    struct {
        void *memory;
        size_t bytes;
    } kept[KEPT_BUFFERS]; // oldest first
    int count;
    size_t bytes;
} buffers;

void *buffers_take(buffers *b, failure *f, size_t bytes);
void buffers_give(buffers *b, void *memory, size_t bytes);
void buffers_free(buffers *b);
