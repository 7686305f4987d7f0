// Ramps and random draws. A draw takes the same bits as on the CPU, so one seed serves every device.
#include "values.cl"

KERNEL void ramp(BUFFER(y), int32_t dtype, int64_t count, int32_t whole, double start, double step,
                 double last) {
    FOR_EACH(i, count) {
        if (whole)
            store_i64(DATA(char, y), dtype, i,
                      (int64_t)((word)(int64_t)start + (word)i * (word)(int64_t)step));
        else
            store_f64(DATA(char, y), dtype, i, i + 1 == count ? last : start + (double)i * step);
    }
}

// As in device/tensor_kernels.h.

typedef struct random_options {
    int64_t distribution;
    double offset, scale, lowest, highest;
    uint64_t first, range;
} random_options;

// Threefry-2x32 with 20 rounds, whose eight rotations are a byte each here.
static inline uint64_t random_bits(uint64_t key, uint64_t counter) {
    uint32_t keys[3] = {(uint32_t)key, (uint32_t)(key >> 32), (uint32_t)(key ^ key >> 32) ^ 0x1bd11bda};
    uint32_t low = (uint32_t)counter + keys[0], high = (uint32_t)(counter >> 32) + keys[1];
#pragma unroll
    for (uint32_t round = 1; round <= 20; round++) {
        uint32_t by = (uint32_t)(0x18101d11061a0f0d >> (round - 1) % 8 * 8) & 31;
        low += high;
        high = (high << by | high >> (32 - by)) ^ low;
        if (round % 4 == 0) low += keys[round / 4 % 3], high += keys[(round / 4 + 1) % 3] + round / 4;
    }
    return (uint64_t)high << 32 | low;
}

// Number i of the key's sequence when that is cut into numbers of 32 bits.
static inline uint32_t random_word(uint64_t key, int64_t i) {
    return (uint32_t)(random_bits(key, i / 2) >> i % 2 * 32);
}

// Box and Muller's transform. Elements 16 apart are the cosine and sine of one pair of numbers.
static inline double normal_f64(uint64_t key, int64_t i, const random_options *o) {
    double radius = sqrt(-2 * log((double)((random_bits(key, i & ~16) >> 11) + 1) * 0x1p-53)) * o->scale;
    double angle = (double)(int64_t)random_bits(key, i | 16) * 0x1p-63 * 3.14159265358979323846;
    return radius * (i & 16 ? sin(angle) : cos(angle)) + o->offset;
}

static inline float normal_f32(uint64_t key, int64_t i, const random_options *o) {
    float unit = ((float)(random_word(key, i & ~16) >> 1) + 0.5f) * 0x1p-31f;
    float radius = sqrt(-2 * log(unit)) * (float)o->scale;
    float angle = (float)(int32_t)random_word(key, i | 16) * 0x1p-31f * 3.14159265358979323846f;
    return radius * (i & 16 ? sin(angle) : cos(angle)) + (float)o->offset;
}

static inline double uniform_f64(uint64_t key, int64_t i, const random_options *o) {
    return fmin(o->offset + (double)(random_bits(key, i) >> 11) * 0x1p-53 * o->scale, o->highest);
}

static inline float uniform_f32(uint64_t key, int64_t i, const random_options *o) {
    float x = (float)(o->offset + (double)(random_word(key, i) >> 8) * 0x1p-24 * o->scale);
    return fmax(fmin(x, (float)o->highest), (float)o->lowest);
}

KERNEL void draw(BUFFER(state), BUFFER(y), int32_t dtype, int64_t count, random_options o) {
    uint64_t key = random_bits(DATA(uint64_t, state)[0], DATA(uint64_t, state)[1]);
    bool normal = o.distribution == RANDOM_NORMAL;
    FOR_EACH(i, count) {
        if (o.distribution == RANDOM_MASK)
            DATA(uint8_t, y)[i] = (random_bits(key, i / 4) >> i % 4 * 16 & 0xffff) < o.range;
        else if (o.distribution == RANDOM_INTEGERS)
            DATA(uint64_t, y)[i] = o.first + multiply_high(random_bits(key, i), o.range);
        else if (dtype == TD_F64)
            DATA(double, y)[i] = normal ? normal_f64(key, i, &o) : uniform_f64(key, i, &o);
        else
            store_float(DATA(char, y), dtype, i, normal ? normal_f32(key, i, &o) : uniform_f32(key, i, &o));
    }
}

// Fisher and Yates's shuffle, from the inside out. It is one thread's work.
KERNEL void permute(BUFFER(state), BUFFER(y), int64_t count) {
    uint64_t key = random_bits(DATA(uint64_t, state)[0], DATA(uint64_t, state)[1]);
    for (uint64_t next = 0; next < (uint64_t)count; next++) {
        uint64_t other = multiply_high(random_bits(key, next), next + 1);
        DATA(uint64_t, y)[next] = other == next ? next : DATA(uint64_t, y)[other];
        DATA(uint64_t, y)[other] = next;
    }
}
