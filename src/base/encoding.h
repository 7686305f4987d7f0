// The encodings of weights, and the blocks that GGUF files store them in.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "treadle/common.h"

// How a buffer holds its elements. All but the first are read-only, in a layout that the device picks.
typedef enum encoding {
    ENCODING_PLAIN,
    ENCODING_F32,
    ENCODING_F16,
    ENCODING_BF16,
    ENCODING_Q8_0,
    ENCODING_Q4_0,
    ENCODING_Q4_1,
    ENCODING_Q5_0,
    ENCODING_Q5_1,
    ENCODING_Q2_K,
    ENCODING_Q3_K,
    ENCODING_Q4_K,
    ENCODING_Q5_K,
    ENCODING_Q6_K,
    ENCODING_COUNT
} encoding;

enum { SMALL_BLOCK = 32, LARGE_BLOCK = 256 };

typedef struct encoding_form {
    const char *name;
    int block, bytes; // a block's elements, and its size in a file
    int bits;         // of a code; 0 for floats
    int group;        // elements that share a scale. Only a large block has several groups
    int zero;         // the code that stands for 0, where there is no minimum
    bool has_minimum;
} encoding_form;

// Each file has its own copy, so that kernels see constants.
static const encoding_form encoding_forms[ENCODING_COUNT] = {
    [ENCODING_F32] = {"f32", 1, 4},
    [ENCODING_F16] = {"f16", 1, 2},
    [ENCODING_BF16] = {"bf16", 1, 2},
    [ENCODING_Q8_0] = {"q8_0", SMALL_BLOCK, 34, 8, 32, 128},
    [ENCODING_Q4_0] = {"q4_0", SMALL_BLOCK, 18, 4, 32, 8},
    [ENCODING_Q4_1] = {"q4_1", SMALL_BLOCK, 20, 4, 32, 0, true},
    [ENCODING_Q5_0] = {"q5_0", SMALL_BLOCK, 22, 5, 32, 16},
    [ENCODING_Q5_1] = {"q5_1", SMALL_BLOCK, 24, 5, 32, 0, true},
    [ENCODING_Q2_K] = {"q2_k", LARGE_BLOCK, 84, 2, 16, 0, true},
    [ENCODING_Q3_K] = {"q3_k", LARGE_BLOCK, 110, 3, 16, 4},
    [ENCODING_Q4_K] = {"q4_k", LARGE_BLOCK, 144, 4, 32, 0, true},
    [ENCODING_Q5_K] = {"q5_k", LARGE_BLOCK, 176, 5, 32, 0, true},
    [ENCODING_Q6_K] = {"q6_k", LARGE_BLOCK, 210, 6, 16, 32},
};

static inline bool encoding_is_quantised(encoding e) {
    return encoding_forms[e].bits > 0;
}

// The encoding that keeps a dtype's values, and the other way round. Any other stands with f32.
static inline encoding encoding_of_floats(td_dtype dtype) {
    return dtype == TD_F16 ? ENCODING_F16 : dtype == TD_BF16 ? ENCODING_BF16 : ENCODING_F32;
}

static inline td_dtype encoding_dtype(encoding e) {
    return e == ENCODING_F16 ? TD_F16 : e == ENCODING_BF16 ? TD_BF16 : TD_F32;
}

// The bytes in a file of `count` elements, which are whole blocks.
static inline int64_t encoding_bytes(encoding e, int64_t count) {
    return count / encoding_forms[e].block * encoding_forms[e].bytes;
}

// Up to LARGE_BLOCK quantised elements, with their bit fields taken apart: one large block, or a run of small
// ones. Element i, of block b and group g, is
//
//   in small blocks: scales[b] * (codes[i] - zero) + minima[b]
//   in a large one:  scales[0] * group_scales[g] * (codes[i] - zero) - minima[0] * group_minima[g]
//
// Fields that the encoding lacks are left alone.
typedef struct quantised {
    uint8_t codes[LARGE_BLOCK];
    uint16_t scales[LARGE_BLOCK / SMALL_BLOCK], minima[LARGE_BLOCK / SMALL_BLOCK]; // f16
    int8_t group_scales[16], group_minima[16];
} quantised;

// From and to a file's bytes, at any alignment. `count` is whole blocks, and at most LARGE_BLOCK.
void quantised_read(quantised *to, encoding e, const void *bytes, int count);
void quantised_write(void *bytes, encoding e, const quantised *from, int count);

// The values that a file's bytes stand for, with the bits that the gguf package gives. It takes any encoding
// but the plain one, and any number of whole blocks.
void encoding_decode(float *to, encoding e, const void *bytes, int64_t count);
