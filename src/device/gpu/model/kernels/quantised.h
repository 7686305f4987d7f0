// How quantised weights lie on a GPU. It takes about the room of a file's blocks, but is aligned.
//
// A row has each field of all its blocks together. A slice of 32 codes stands for 8 words of 4 codes, which
// are cut into a low plane of 8, 4 or 2 bits and a high plane of the rest. A plane of n bits is n words: word
// w is in number w % n, shifted up by w / n * n. Codes of 8 bits are signed.
#pragma once

typedef struct quantised_rows {
    // In bytes. The low plane is first.
    int64_t pitch, high_at, scales_at, minima_at, group_scales_at, group_minima_at;
    int32_t bits, zero, has_minimum;
    int32_t block_slices, slice_groups; // 1 or 8, and 1 or 2
} quantised_rows;

// A file's block, as base/block_layout.h has it.
typedef struct stored_plane {
    int32_t offset, bits, run;
} stored_plane;

typedef struct stored_blocks {
    int32_t bytes, scale, minimum, groups;
    stored_plane low, high;
} stored_blocks;
