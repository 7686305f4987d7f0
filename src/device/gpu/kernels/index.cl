// Gathering and scattering, over the host's walk of the selected elements. The indices are checked first, and
// after a fault nothing is moved.
#include "item.cl"
#include "values.cl"
#include "walk.cl"

KERNEL void check_indices(BUFFER(indices), int32_t index_dtype, int64_t count, walk all, int64_t size,
                          FAULT) {
    FOR_EACH(i, count) {
        int64_t index = (int64_t)load_word(DATA(char, indices), index_dtype, walk_offsets(&all, i).of[0]);
        if (index >= size || index < (index_dtype == TD_U64 ? 0 : -size)) RAISE(index, size);
    }
}

static inline int64_t indexed_offset(GLOBAL const char *indices, int dtype, offsets at, int64_t size,
                                     int64_t stride) {
    int64_t index = (int64_t)load_word(indices, dtype, at.of[WALK_INDICES]);
    return at.of[WALK_INDEXED] + (index < 0 ? index + size : index) * stride;
}

KERNEL void gather(BUFFER(x), BUFFER(indices), BUFFER(y), int32_t dtype, int32_t index_dtype, int64_t count,
                   walk selected, int64_t size, int64_t stride, BUFFER(fault)) {
    if (FAULTED) return;
    FOR_EACH(i, count) {
        offsets at = walk_offsets(&selected, i);
        int64_t from = indexed_offset(DATA(char, indices), index_dtype, at, size, stride);
        store_word(DATA(char, y), dtype, at.of[WALK_PLAIN], load_word(DATA(char, x), dtype, from));
    }
}

KERNEL void copy_unless_faulted(BUFFER(x), BUFFER(y), int32_t dtype, int64_t count, walk both,
                                BUFFER(fault)) {
    if (FAULTED) return;
    FOR_EACH(i, count) {
        offsets at = walk_offsets(&both, i);
        store_word(DATA(char, y), dtype, at.of[1], load_word(DATA(char, x), dtype, at.of[0]));
    }
}

// A scatter's writes are sorted by where they go. One thread then makes all those to an element, in order.
KERNEL void list_writes(BUFFER(indices), BUFFER(items), int32_t index_dtype, int64_t count, walk writes,
                        int64_t size, int64_t stride) {
    FOR_EACH(i, count) {
        offsets at = walk_offsets(&writes, i);
        item listed = {(uint64_t)indexed_offset(DATA(char, indices), index_dtype, at, size, stride),
                       at.of[WALK_PLAIN]};
        DATA(item, items)[i] = listed;
    }
}

static inline word sum_of(int dtype, word a, word b) {
    if (dtype == TD_F32) return bits_of_float(float_of_bits(a) + float_of_bits(b));
    if (dtype == TD_F64) return bits_of_double(double_of_bits(a) + double_of_bits(b));
    return dtype == TD_BOOL ? a | b : a + b;
}

// Each write is of a `row` of `width` elements that one index serves.
KERNEL void scatter(BUFFER(source), BUFFER(items), BUFFER(y), int32_t dtype, int32_t adds, int64_t count,
                    int64_t width, walk row, BUFFER(fault)) {
    if (FAULTED) return;
    GLOBAL const item *writes = DATA(item, items);
    FOR_EACH(i, count * width) {
        int64_t next = i / width;
        uint64_t key = writes[next].key;
        if (next > 0 && writes[next - 1].key == key) continue;
        offsets at = walk_offsets(&row, i - next * width);
        word value = load_word(DATA(char, y), dtype, (int64_t)key + at.of[WALK_INDEXED]);
        for (; next < count && writes[next].key == key; next++) {
            word given = load_word(DATA(char, source), dtype, writes[next].position + at.of[WALK_PLAIN]);
            value = adds ? sum_of(dtype, value, given) : given;
        }
        store_word(DATA(char, y), dtype, (int64_t)key + at.of[WALK_INDEXED], value);
    }
}
