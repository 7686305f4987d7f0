// Draws. The generator's state gives a key, the key gives a sequence of random bits, and each element is made
// from the bits at its own place in that sequence.
#include "base/random.h"

#include "device/cpu/element/floats.h"
#include "device/cpu/kernels/staging.h"

// Normals come in pairs, GROUP / 2 apart: as far as the widest vector needs, so that all instruction sets
// pair them alike.
enum { TILE = 1024, GROUP = 32 };

typedef union tile {
    uint16_t u16[TILE];
    uint32_t u32[2 * TILE];
    uint64_t u64[TILE];
    float f32[TILE];
    double f64[TILE];
} tile;

// `count` numbers of 64 bits from number `first`. They do not cross a multiple of 2^32.
static void fill_bits(tile *t, uint64_t key, uint64_t first, uint32_t count) {
    for (size_t i = 0; i < count; i++) {
        random_words words = threefry(key, (uint32_t)first + (uint32_t)i, (uint32_t)(first >> 32));
        t->u32[2 * i] = words.low, t->u32[2 * i + 1] = words.high;
    }
}

// Box and Muller's transform, from one number in (0, 1] and one in [-1, 1].
#define NORMAL_PAIR(type, first, second, o)                                                                  \
    number_##type radius = sqrt_##type(-2 * log_##type(load_##type(first))) * (scalar_##type)(o)->scale;     \
    number_##type angle = load_##type(second) * (scalar_##type)M_PI;                                         \
    store_##type(first, radius *cos_##type(angle) + (scalar_##type)(o)->offset);                             \
    store_##type(second, radius *sin_##type(angle) + (scalar_##type)(o)->offset)

static void make_normal(tile *t, int64_t count, bool wide, const random_options *o) {
    for (int64_t first = 0; first < count; first += GROUP) {
        int64_t middle = first + GROUP / 2;
        for (int64_t i = first; wide && i < middle; i++) {
            t->f64[i] = (double)(int64_t)((t->u64[i] >> 11) + 1) * 0x1p-53;
            t->f64[i + GROUP / 2] = (double)(int64_t)t->u64[i + GROUP / 2] * 0x1p-63;
        }
        for (int64_t i = first; !wide && i < middle; i++) {
            t->f32[i] = ((float)(int32_t)(t->u32[i] >> 1) + 0.5f) * 0x1p-31f;
            t->f32[i + GROUP / 2] = (float)(int32_t)t->u32[i + GROUP / 2] * 0x1p-31f;
        }
    }
    for (int64_t first = 0; first < count; first += GROUP) {
        for (int64_t i = first; wide && i < first + GROUP / 2; i += LANES / 2) {
            NORMAL_PAIR(f64, t->f64 + i, t->f64 + i + GROUP / 2, o);
        }
        for (int64_t i = first; !wide && i < first + GROUP / 2; i += LANES) {
            NORMAL_PAIR(f32, t->f32 + i, t->f32 + i + GROUP / 2, o);
        }
    }
}

static void make_uniform(tile *t, int64_t count, bool wide, random_options o) {
    for (int64_t i = 0; wide && i < count; i++) {
        double x = o.offset + (double)(int64_t)(t->u64[i] >> 11) * 0x1p-53 * o.scale;
        t->f64[i] = x < o.highest ? x : o.highest;
    }
    float lowest = (float)o.lowest, highest = (float)o.highest;
    for (int64_t i = 0; !wide && i < count; i++) {
        float x = (float)(o.offset + (int32_t)(t->u32[i] >> 8) * 0x1p-24 * o.scale);
        x = x < highest ? x : highest;
        t->f32[i] = x > lowest ? x : lowest;
    }
}

static void draw_tile(worker *w, const random_options *o, uint64_t key, matrix y, int64_t first,
                      int64_t count) {
    tile *t = scratch_after_interpreter(w);
    bool wide = dtype_size(y.dtype) == 8;
    int64_t to_a_number = wide ? 1 : o->distribution == RANDOM_MASK ? 4 : 2;
    fill_bits(t, key, (uint64_t)(first / to_a_number), (uint32_t)(round_up(count, GROUP) / to_a_number));

    uint64_t *restrict numbers = matrix_moved(y, first).data, range = o->range, lowest = o->first;
    uint8_t *restrict mask = matrix_moved(y, first).data;
    switch (o->distribution) {
    case RANDOM_NORMAL: make_normal(t, count, wide, o); break;
    case RANDOM_UNIFORM: make_uniform(t, count, wide, *o); break;
    case RANDOM_INTEGERS:
        for (int64_t i = 0; i < count; i++)
            numbers[i] = lowest + scaled_below(t->u64[i], range);
        return;
    case RANDOM_MASK:
        for (int64_t i = 0; i < count; i++)
            mask[i] = (int32_t)t->u16[i] < (int32_t)range;
        return;
    default: // Fisher and Yates's shuffle, from the inside out
        for (int64_t i = 0; i < count; i++) {
            uint64_t *all = y.data, next = (uint64_t)(first + i), other = scaled_below(t->u64[i], next + 1);
            all[next] = next;
            all[next] = all[other];
            all[other] = next;
        }
        return;
    }
    move_tile(w, matrix_moved(y, first), dense_rows(t, 0, wide ? TD_F64 : TD_F32), 1, count);
}

static void run(worker *w, const launch *l) {
    const random_options *o = l->options;
    const uint64_t *state = operand_data(l->inputs);
    uint64_t key = random_bits(state[0], state[1]);
    matrix y = dense_rows(operand_data(l->outputs), 0, l->outputs->layout->dtype);
    int64_t count = layout_count(l->outputs->layout);
    share mine = team_share(w->team, count, TILE);
    if (o->distribution == RANDOM_PERMUTATION) mine = (share){0, w->team->index == 0 ? count : 0};
    for (int64_t first = mine.first; first < mine.end; first += TILE)
        draw_tile(w, o, key, y, first, smaller(TILE, mine.end - first));
}

static kernel_needs needs(const cpu *machine, const launch *l) {
    (void)machine;
    int64_t kind = ((const random_options *)l->options)->distribution;
    double each = kind == RANDOM_NORMAL ? 80 : kind == RANDOM_MASK ? 16 : 32;
    return (kernel_needs){0, INTERPRETER_SCRATCH + sizeof(tile),
                          each * (double)layout_count(l->outputs->layout), launch_bytes(l)};
}

const cpu_kernel ISA(random_kernel) = {needs, run};
