// Moving the fields of a GGUF file's blocks in and out.
#include "base/encoding.h"

#include <string.h>

#include "base/block_layout.h"
#include "base/half.h"
#include "base/numbers.h"

#define EACH_BYTE 0x0101010101010101u

// Sixteen bytes, shifted as two words and then masked.
typedef uint64_t sixteen __attribute__((vector_size(16)));

static inline sixteen load_sixteen(const uint8_t *bytes) {
    sixteen x;
    memcpy(&x, bytes, sizeof x);
    return x;
}

// Eight bits as eight bytes of 0 or 1.
static inline uint64_t spread_bits(uint8_t bits) {
    return ((bits * EACH_BYTE & 0x8040201008040201u) + 0x7f * EACH_BYTE) >> 7 & EACH_BYTE;
}

// Puts a plane's bits in the codes of a block, above the `below` bits that they have so far.
static inline __attribute__((always_inline)) void read_plane(uint8_t *codes, const uint8_t *block, plane p,
                                                             int count, int below) {
    const uint8_t *bytes = block + p.offset;
    uint64_t mask = ((1u << p.bits) - 1) * EACH_BYTE;
#pragma GCC unroll 16
    for (int i = 0; i < count; i += 16) {
        int run = i / p.run, fields = 8 / p.bits;
        const uint8_t *from = bytes + run / fields * p.run + i % p.run;
        sixteen field = p.run == 1 ? (sixteen){spread_bits(from[0]), spread_bits(from[1])}
                                   : load_sixteen(from) >> (run % fields * p.bits) & mask;
        if (below) field = field << below | load_sixteen(codes + i);
        memcpy(codes + i, &field, sizeof field);
    }
}

static inline __attribute__((always_inline)) void
write_plane(uint8_t *restrict block, const uint8_t *restrict codes, plane p, int count, int below) {
    for (uint8_t *bytes = block + p.offset; count > 0; bytes += p.run)
        for (int shift = 0; shift < 8; shift += p.bits, codes += p.run, count -= p.run)
            for (int i = 0; i < p.run; i++)
                bytes[i] |= (uint8_t)((codes[i] >> below & ((1 << p.bits) - 1)) << shift);
}

static inline void read_groups(quantised *restrict to, encoding e, const uint8_t *restrict bytes) {
    if (e == ENCODING_Q6_K) {
        memcpy(to->group_scales, bytes, 16);
    } else if (e == ENCODING_Q2_K) {
        for (int g = 0; g < 16; g++) {
            to->group_scales[g] = (int8_t)(bytes[g] & 15);
            to->group_minima[g] = (int8_t)(bytes[g] >> 4);
        }
    } else if (e == ENCODING_Q3_K) { // six bits, from -32: a plane of four bits, then one of two
        for (int g = 0; g < 16; g++) {
            int low = bytes[g % 8] >> g / 8 * 4 & 15, high = bytes[8 + g % 4] >> g / 4 * 2 & 3;
            to->group_scales[g] = (int8_t)((low | high << 4) - 32);
        }
    } else { // six bits. The last four groups keep their top two above the first four's
        for (int g = 0; g < 4; g++) {
            to->group_scales[g] = (int8_t)(bytes[g] & 63);
            to->group_minima[g] = (int8_t)(bytes[4 + g] & 63);
            to->group_scales[4 + g] = (int8_t)((bytes[8 + g] & 15) | bytes[g] >> 6 << 4);
            to->group_minima[4 + g] = (int8_t)(bytes[8 + g] >> 4 | bytes[4 + g] >> 6 << 4);
        }
    }
}

static void write_groups(uint8_t *bytes, encoding e, const quantised *from) {
    const int8_t *scales = from->group_scales, *minima = from->group_minima;
    if (e == ENCODING_Q6_K) {
        memcpy(bytes, scales, 16);
    } else if (e == ENCODING_Q2_K) {
        for (int g = 0; g < 16; g++)
            bytes[g] = (uint8_t)(scales[g] | minima[g] << 4);
    } else if (e == ENCODING_Q3_K) {
        for (int g = 0; g < 16; g++) {
            bytes[g % 8] |= (uint8_t)(((scales[g] + 32) & 15) << g / 8 * 4);
            bytes[8 + g % 4] |= (uint8_t)((scales[g] + 32) >> 4 << g / 4 * 2);
        }
    } else {
        for (int g = 0; g < 4; g++) {
            bytes[g] = (uint8_t)(scales[g] | scales[4 + g] >> 4 << 6);
            bytes[4 + g] = (uint8_t)(minima[g] | minima[4 + g] >> 4 << 6);
            bytes[8 + g] = (uint8_t)((scales[4 + g] & 15) | (minima[4 + g] & 15) << 4);
        }
    }
}

// A file holds eight-bit codes as signed numbers.
static inline void flip_signs(uint8_t *codes) {
    for (int i = 0; i < SMALL_BLOCK; i++)
        codes[i] ^= 0x80;
}

static inline __attribute__((always_inline)) void read_blocks(quantised *restrict to, encoding e,
                                                              const uint8_t *restrict block, int count) {
    const encoding_form *form = &encoding_forms[e];
    const block_layout *l = &block_layouts[e];
    uint8_t *codes = to->codes;
    for (int b = 0; b < count / form->block; b++, block += form->bytes, codes += form->block) {
        memcpy(&to->scales[b], block + l->scale, sizeof(uint16_t));
        if (form->has_minimum) memcpy(&to->minima[b], block + l->minimum, sizeof(uint16_t));
        if (form->block == LARGE_BLOCK) read_groups(to, e, block + l->groups);
        read_plane(codes, block, l->low, form->block, 0);
        if (l->high.bits) read_plane(codes, block, l->high, form->block, l->low.bits);
        if (e == ENCODING_Q8_0) flip_signs(codes);
    }
}

// Loading a model runs through here, so each encoding gets a copy in which its layout is constant.
void quantised_read(quantised *to, encoding e, const void *bytes, int count) {
#pragma GCC unroll 16
    for (encoding constant = ENCODING_Q8_0; constant < ENCODING_COUNT; constant++)
        if (e == constant) read_blocks(to, constant, bytes, count);
}

static inline __attribute__((always_inline)) void write_blocks(void *bytes, encoding e, const quantised *from,
                                                               int count) {
    const encoding_form *form = &encoding_forms[e];
    const block_layout *l = &block_layouts[e];
    const uint8_t *codes = from->codes;
    uint8_t *block = memset(bytes, 0, (size_t)encoding_bytes(e, count));
    for (int b = 0; b < count / form->block; b++, block += form->bytes, codes += form->block) {
        memcpy(block + l->scale, &from->scales[b], sizeof(uint16_t));
        if (form->has_minimum) memcpy(block + l->minimum, &from->minima[b], sizeof(uint16_t));
        if (form->block == LARGE_BLOCK) write_groups(block + l->groups, e, from);
        write_plane(block, codes, l->low, form->block, 0);
        if (l->high.bits) write_plane(block, codes, l->high, form->block, l->low.bits);
        if (e == ENCODING_Q8_0) flip_signs(block + l->low.offset);
    }
}

void quantised_write(void *bytes, encoding e, const quantised *from, int count) {
#pragma GCC unroll 16
    for (encoding constant = ENCODING_Q8_0; constant < ENCODING_COUNT; constant++)
        if (e == constant) write_blocks(bytes, constant, from, count);
}

static void quantised_decode(float *to, encoding e, const quantised *from, int count) {
    const encoding_form *form = &encoding_forms[e];
    bool large = form->block == LARGE_BLOCK;
    for (int g = 0, first = 0; first < count; g++, first += form->group) {
        float scale =
            large ? f16_widen(from->scales[0]) * (float)from->group_scales[g] : f16_widen(from->scales[g]);
        float minimum = !form->has_minimum ? -0.0F // which changes nothing that it is added to
                        : large            ? -(f16_widen(from->minima[0]) * (float)from->group_minima[g])
                                           : f16_widen(from->minima[g]);
        for (int i = first, end = first + form->group, zero = form->zero; i < end; i++)
            to[i] = scale * (float)(from->codes[i] - zero) + minimum;
    }
}

void encoding_decode(float *to, encoding e, const void *bytes, int64_t count) {
    if (e == ENCODING_F32) {
        memcpy(to, bytes, (size_t)count * sizeof(float));
    } else if (!encoding_is_quantised(e)) {
        for (int64_t i = 0; i < count; i++) {
            uint16_t half;
            memcpy(&half, (const char *)bytes + 2 * i, sizeof half);
            to[i] = e == ENCODING_F16 ? f16_widen(half) : bf16_widen(half);
        }
    } else {
        quantised q = {0};
        for (int64_t first = 0; first < count; first += LARGE_BLOCK) {
            int run = (int)smaller(LARGE_BLOCK, count - first);
            quantised_read(&q, e, (const char *)bytes + encoding_bytes(e, first), run);
            quantised_decode(to + first, e, &q, run);
        }
    }
}
