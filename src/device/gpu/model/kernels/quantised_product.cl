// Products with quantised weights. As on the CPU, the left factor is first rounded to 8 bits with a scale for
// each slice. A thread unpacks a slice of weights once for all the group's rows.
//
// CUDA variant: ONE_ROW=1
#include "product_parts.cl"
#include "quantised.cl"

#ifndef CODE_BITS
#define CODE_BITS 6
#endif

// A slice's measures are its scale, and the sum of each half of its codes.
KERNEL void round_slices(BUFFER(codes), BUFFER(measures), BUFFER(a), product_shape p) {
    int64_t slices = p.depth / SLICE;
    FOR_EACH(i, p.batch * p.rows * slices) {
        corner c = {i / slices / p.rows, 0, 0};
        GLOBAL const float *from =
            DATA(float, a) + element_at(p.a, c, i / slices % p.rows, i % slices * SLICE);
        float x[SLICE];
        uint32_t largest = bits_of_float(0x1p-110f); // among magnitudes' bits, NaN is the largest
        UNROLLED for (int j = 0; j < SLICE; j++) largest = max(largest, bits_of_float(fabs(x[j] = from[j])));
        float factor = 127 / float_of_bits(largest), sums[2] = {0, 0};
        UNROLLED for (int word = 0; word < SLICE_WORDS; word++) {
            uint32_t bytes = 0;
            UNROLLED for (int j = 0; j < 4; j++) {
                float code = fmax(rint(x[4 * word + j] * factor), -127.0f);
                sums[word / 4] += code;
                bytes |= ((uint32_t)(int)code & 0xff) << 8 * j;
            }
            DATA(uint32_t, codes)[i * SLICE_WORDS + word] = bytes;
        }
        DATA(float4, measures)[i] = make_float4(float_of_bits(largest) * (1.0f / 127), sums[0], sums[1], 0);
    }
}

// The sum of four products of signed bytes, added to `sum`.
static inline int dot_bytes(uint32_t a, uint32_t b, int sum) {
#if __CUDA_ARCH__ >= 610
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
    UNROLLED for (int shift = 0; shift < 32; shift += 8) sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
#endif
    return sum;
}

// Item `index` of an array whose items are `count` words.
INLINE void load_words(uint32_t *to, GLOBAL const char *array, int64_t index, int count) {
    GLOBAL const uint32_t *from = (GLOBAL const uint32_t *)array + index * count;
    UNROLLED for (int i = 0; i < count; i += count < 4 ? 1 : 4) {
        if (count < 4) {
            to[i] = from[i];
        } else {
            uint4 four = *(GLOBAL const uint4 *)(from + i);
            to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
        }
    }
}

INLINE void unpack_slice(uint32_t *words, GLOBAL const char *row, const quantised_rows *q, int slice) {
    const int low = low_bits(CODE_BITS), high = CODE_BITS - low;
    uint32_t plane[SLICE_WORDS];
    load_words(plane, row, slice, low);
    UNROLLED for (int word = 0; word < SLICE_WORDS; word++) words[word] =
        plane_codes(plane[word % low], low, word);
    if (high == 0) return;
    load_words(plane, row + q->high_at, slice, high);
    UNROLLED for (int word = 0; word < SLICE_WORDS; word++) words[word] |=
        plane_codes(plane[word % high], high, word) << low;
}

KERNEL void multiply_quantised(BUFFER(codes), BUFFER(measures), BUFFER(b), quantised_rows q, PRODUCT_ENDING) {
    SHARED float room[STRAND_ROOM];
    corner c = group_corner(&p, THIN_ROWS, THIN_COLUMNS);
    GLOBAL const char *weights = DATA(char, b) + smaller(c.column + OWN_COLUMN, p.columns - 1) * q.pitch;
    int slices = (int)(p.depth / SLICE);
    float sums[THIN_ROWS];
    FOR_THIN_ROWS(row)
        sums[row] = 0;

    for (int slice = OWN_STRAND; slice < slices; slice += STRANDS) {
        uint32_t words[SLICE_WORDS], x[SLICE_WORDS];
        unpack_slice(words, weights, &q, slice);
        group_scale first = scale_of(weights, &q, slice, 0), second = first;
        if (q.slice_groups > 1) second = scale_of(weights, &q, slice, 1);
        float first_offset = fma(first.scale, (float)-q.zero, first.minimum);
        float second_offset = fma(second.scale, (float)-q.zero, second.minimum);

        FOR_THIN_ROWS(row) {
            if (c.row + row >= p.rows) break;
            int64_t index = (c.batch * p.rows + c.row + row) * slices + slice;
            float4 measure = DATA(float4, measures)[index];
            load_words(x, DATA(char, codes), index, SLICE_WORDS);
            int dots[2] = {0, 0};
            UNROLLED for (int word = 0; word < SLICE_WORDS; word++) dots[word / 4] =
                dot_bytes(words[word], x[word], dots[word / 4]);
            float sum = fma(first.scale, (float)dots[0], first_offset * measure.y) +
                        fma(second.scale, (float)dots[1], second_offset * measure.z);
            sums[row] = fma(sum, measure.x, sums[row]);
        }
    }
    finish_strands(ENDING, c, room, sums);
}
