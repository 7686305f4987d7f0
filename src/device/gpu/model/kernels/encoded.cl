// Laying out quantised weights, and reading rows of a table, quantised or not.
#include "packs.cl"
#include "quantised.cl"

// A plane's bits of element i of a file's block.
static inline uint32_t stored_bits(GLOBAL const uint8_t *block, stored_plane p, int i) {
    int run = i / p.run, fields = 8 / p.bits;
    return block[p.offset + run / fields * p.run + i % p.run] >> run % fields * p.bits & ((1u << p.bits) - 1);
}

// A plane of the slice that begins at element `first` of the block.
INLINE void copy_plane(GLOBAL uint32_t *to, GLOBAL const uint8_t *block, stored_plane p, int first) {
    for (int holder = 0; holder < p.bits; holder++) {
        uint32_t bits = 0;
        for (int word = holder; word < SLICE_WORDS; word += p.bits)
            for (int j = 0; j < 4; j++)
                bits |= stored_bits(block, p, first + 4 * word + j) << (word - holder + 8 * j);
        to[holder] = bits;
    }
}

// A group's scale, or its minimum, from a large block's field of them. base/encoding.c describes each kind.
static inline int stored_group(GLOBAL const uint8_t *field, int bits, int group, int is_minimum) {
    if (bits == 6) return (int8_t)field[group];
    if (bits == 2) return field[group] >> 4 * is_minimum & 15;
    if (bits == 3)
        return ((field[group % 8] >> group / 8 * 4 & 15) | (field[8 + group % 4] >> group / 4 * 2 & 3) << 4) -
               32;
    int six = field[4 * is_minimum + group % 4];
    return group < 4 ? six & 63 : (field[4 + group] >> 4 * is_minimum & 15) | six >> 6 << 4;
}

KERNEL void encode_blocks(BUFFER(out), quantised_rows q, BUFFER(bytes), int64_t bytes_pitch, stored_blocks s,
                          int64_t rows, int64_t slices) {
    FOR_EACH(i, rows * slices) {
        int slice = (int)(i % slices), number = slice / q.block_slices, part = slice % q.block_slices;
        GLOBAL const uint8_t *block =
            DATA(uint8_t, bytes) + i / slices * bytes_pitch + (int64_t)number * s.bytes;
        GLOBAL uint8_t *row = DATA(uint8_t, out) + i / slices * q.pitch;
        copy_plane((GLOBAL uint32_t *)row + slice * s.low.bits, block, s.low, part * SLICE);
        copy_plane((GLOBAL uint32_t *)(row + q.high_at) + slice * s.high.bits, block, s.high, part * SLICE);
        for (int byte = 0; part == 0 && byte < 2; byte++) {
            row[q.scales_at + 2 * number + byte] = block[s.scale + byte];
            if (q.has_minimum) row[q.minima_at + 2 * number + byte] = block[s.minimum + byte];
        }
        for (int j = 0; q.block_slices > 1 && j < q.slice_groups; j++) {
            int group = part * q.slice_groups + j, index = slice * q.slice_groups + j;
            row[q.group_scales_at + index] = (uint8_t)stored_group(block + s.groups, q.bits, group, 0);
            if (q.has_minimum)
                row[q.group_minima_at + index] = (uint8_t)stored_group(block + s.groups, q.bits, group, 1);
        }
    }
}

static inline float decode(GLOBAL const char *row, const quantised_rows *q, int column) {
    int slice = column / SLICE, word = column % SLICE / 4, low = low_bits(q->bits), high = q->bits - low;
    uint32_t codes = plane_codes(((GLOBAL const uint32_t *)row)[slice * low + word % low], low, word);
    if (high)
        codes |=
            plane_codes(((GLOBAL const uint32_t *)(row + q->high_at))[slice * high + word % high], high, word)
            << low;
    group_scale s = scale_of(row, q, slice, column % SLICE * q->slice_groups / SLICE);
    return s.scale * (float)((int8_t)(codes >> column % 4 * 8) - q->zero) + s.minimum;
}

// A group for each row of `out`. A table of floats has no bits, and a pitch of any sign.
KERNEL void read_rows(BUFFER(out), int64_t out_stride, BUFFER(table), quantised_rows q, int32_t dtype,
                      int64_t rows, int64_t columns, BUFFER(ids), int32_t wide_ids, FAULT) {
    int64_t id = !PRESENT(ids) ? GROUP_X
                 : wide_ids    ? DATA(int64_t, ids)[GROUP_X]
                               : DATA(int32_t, ids)[GROUP_X];
    if (id < 0 || id >= rows) {
        if (THREAD == 0) RAISE(id, 0);
        return;
    }
    GLOBAL const char *row = DATA(char, table) + id * q.pitch;
    GLOBAL float *to = DATA(float, out) + GROUP_X * out_stride;
    for (int64_t column = THREAD; column < columns; column += THREADS)
        to[column] = q.bits ? decode(row, &q, (int)column) : load_float(row, dtype, column);
}
