// Exact products of unsigned bytes on the left and signed ones on the right. Four adjacent bytes of a line
// make a word, which is packed and encoded as if it were a float.
#include "device/cpu/vector/vector.h"

enum { TILE_ROWS = VECTOR_REGISTERS == 32 ? 12 : 6, TILE_COLUMNS = 2 * LANES, PER_WORD = 1, HEADER = 0 };
typedef uint32_t word;
typedef uvec words;

#include "device/cpu/tilings/packer.h"
#include "device/cpu/tilings/tile.h"

INLINE vec make_words(vec first, vec second, int part, int parts) {
    (void)second, (void)part, (void)parts;
    return first;
}

static void pack_left(panels to, matrix from, int64_t lines, int64_t depth) {
    pack(to, (packing){LEFT, 1, TD_F32, from}, lines, depth);
}

#ifdef USE_VNNI
INLINE words multiply_add(words sum, words a, words b) {
#if VECTOR_BYTES == 64
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
    return sum;
}
#else
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));

// The sums of adjacent products, each of which fits in 16 bits.
INLINE words pair_sums(shorts a, shorts b) {
#ifdef __AVX2__
    words sums;
    __asm__("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(a), "v"(b));
    return sums;
#else
    words products = (words)(a * b);
    return (words)(((ivec)(products << 16) >> 16) + ((ivec)products >> 16));
#endif
}

INLINE words multiply_add(words sum, words a, words b) {
    return sum + pair_sums((shorts)(a & 0x00ff00ff), (shorts)(b << 8) >> 8) +
           pair_sums((shorts)(a >> 8 & 0x00ff00ff), (shorts)b >> 8);
}
#endif

const tiling ISA(byte_tiling) = {
    .width = {TILE_ROWS, TILE_COLUMNS},
    .sums = TD_I32,
    .element_bytes = sizeof(word),
    .depth_unit = DEPTH_UNIT,
    .depth_block = 256,
    .pack = {pack_left},
    .multiply = multiply,
};
