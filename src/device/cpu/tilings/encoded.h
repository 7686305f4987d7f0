// How an encoded matrix lies in memory: as a tiling's right panels, each at the matrix's whole depth.
//
// Floats are packed as packer.h says, in their own dtype. A quantised panel is a run of slices, each 32 deep,
// in which a lane is a line:
//
//   codes   [bits][PANEL_VECTORS] vectors. A lane's four bytes belong to four adjacent depths. Codes narrower
//           than a byte are cut into planes of 4, 2 and 1 bits, whose vectors each serve several such fours.
//   scales  for small blocks: [PANEL_LINES] f16, and as many minima if there are any.
//
// For large blocks, eight slices share a header: the groups' scales and then their minima, four to a lane,
// and then the f16 scales and minima. So a panel is within 3% of its size in a file.
#pragma once

#include "device/cpu/kernels/rows.h"
#include "device/cpu/tilings/tiling.h"

#define PANEL_VECTORS (VECTOR_REGISTERS == 32 ? 2 : 1)
#define PANEL_LINES (PANEL_VECTORS * LANES)

enum { SLICE = SMALL_BLOCK, SLICE_WORDS = SLICE / 4 };

// The panels from `line`, a multiple of their width, and from `at`, a multiple of LARGE_BLOCK.
static inline panels encoded_panels(void *buffer, encoding e, int64_t depth, int64_t line, int64_t at) {
    int64_t width = encoding_is_quantised(e) ? PANEL_LINES : 2 * LANES, bytes = encoded_line_bytes(e, depth);
    return (panels){(char *)buffer + line * bytes + width * encoded_line_bytes(e, at), width * bytes};
}

// Where the parts of one slice are, for the first vector of lines.
typedef struct slice {
    char *codes, *scales, *minima;
    char *group_scales, *group_minima;
    int first_group; // in its block
} slice;

INLINE slice slice_of(char *panel, encoding e, int64_t index) {
    const encoding_form f = encoding_forms[e];
    const int64_t slices = f.block / SLICE, codes = f.bits * PANEL_LINES * 4, groups = f.block / f.group;
    char *block =
        panel + (uint64_t)index / (uint64_t)slices * (uint64_t)(PANEL_LINES * encoded_line_bytes(e, f.block));
    if (slices == 1) return (slice){block, block + codes, block + codes + 2 * PANEL_LINES};
    int64_t part = (int64_t)((uint64_t)index % (uint64_t)slices);
    char *scales = block + groups * PANEL_LINES * (1 + f.has_minimum);
    return (slice){scales + 2 * PANEL_LINES * (1 + f.has_minimum) + part * codes,
                   scales,
                   scales + 2 * PANEL_LINES,
                   block,
                   block + groups * PANEL_LINES,
                   (int)part * SLICE / f.group};
}

// The bits of a code that its first plane holds. A second holds the rest.
INLINE int low_plane(int bits) {
    return bits == 8 ? 8 : bits >= 4 ? 4 : 2;
}

// Of the plane that begins at vector `first`: the vector that holds `word`, and the bit at which it does.
INLINE char *plane_vector(slice s, int first, int width, int word, int vector) {
    return s.codes + ((first + word % width) * PANEL_VECTORS + vector) * VECTOR_BYTES;
}

INLINE int plane_shift(int width, int word) {
    return word / width * width;
}

INLINE uint32_t plane_mask(int width) {
    return 0x01010101u * ((1u << width) - 1);
}

// The codes of depths 4 * word to 4 * word + 3, a byte each.
INLINE uvec slice_codes(slice s, encoding e, int word, int vector) {
    const int low = low_plane(encoding_forms[e].bits), high = encoding_forms[e].bits - low;
    uvec codes =
        (uvec)vec_load(plane_vector(s, 0, low, word, vector)) >> plane_shift(low, word) & plane_mask(low);
    if (high == 0) return codes;
    uvec rest = (uvec)vec_load(plane_vector(s, low, high, word, vector));
    int left = low - plane_shift(high, word);
    return codes | ((left >= 0 ? rest << left : rest >> -left) & plane_mask(high) << low);
}

INLINE char *group_vector(char *bytes, int group, int vector) {
    return bytes + (group / 4 * PANEL_VECTORS + vector) * VECTOR_BYTES;
}

INLINE vec group_factors(char *bytes, int group, int vector) {
    uvec four = (uvec)vec_load(group_vector(bytes, group, vector));
    return __builtin_convertvector((ivec)(four << (24 - (group & 3) * 8)) >> 24, vec);
}

// An element of the slice's group `group` is scale * (code - zero) + minimum.
INLINE vec slice_scale(slice s, encoding e, int group, int vector) {
    vec scale = vec_load_f16(s.scales + vector * LANES * 2);
    return encoding_forms[e].block > SLICE
               ? scale * group_factors(s.group_scales, s.first_group + group, vector)
               : scale;
}

INLINE vec slice_minimum(slice s, encoding e, int group, int vector) {
    vec minimum = vec_load_f16(s.minima + vector * LANES * 2);
    return encoding_forms[e].block > SLICE
               ? -minimum * group_factors(s.group_minima, s.first_group + group, vector)
               : minimum;
}
