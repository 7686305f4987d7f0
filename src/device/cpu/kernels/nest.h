// A product as the loop nest sees it, and the blocks that it is cut into.
#pragma once

#include "device/cpu/kernels/encode.h"

#define choose_blocks ISA(choose_blocks)

enum {
    SLAB_LINES = 512,  // about the most lines, of either side, whose sums a task keeps between slabs
    MOST_STRIP = 96,   // lines
    SLAB_BYTES = 8192, // the most of one packed line
    STRIP_BYTES = MOST_STRIP * SLAB_BYTES * 9 / 8,
    SUMS_BYTES = (SLAB_LINES + MOST_STRIP) * (SLAB_LINES + MOST_STRIP) * 8,
};

typedef struct nest {
    const tiling *tiling;
    const program *epilogue;
    int64_t lines[2], depth;
    encoding right_encoding;
    bool symmetric;
    bool accumulate; // whether the sums start from the output, which the epilogue only copies them to
    const launch *convolution; // or NULL for any other product
    decoded_factor decoded;    // the right factor, if it is decoded as it is packed

    side held, streamed;
    int64_t chunk, strip, slab; // lines held, lines packed at a time, depth packed at a time
    int64_t chunks, runs;       // a task is one chunk against one run of strips
    int64_t unit;               // runs are cut at multiples of this many lines
} nest;

// Sets `held` and the fields after it, for so many threads to each product.
void choose_blocks(nest *n, const cpu *machine, int64_t threads);
