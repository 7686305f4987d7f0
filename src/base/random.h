// Counter-based random numbers. Each is a pure function of a key and a counter, so any thread can make any
// of them in any order, and a sequence resumes from its counter alone.
#pragma once

#include <stdint.h>

typedef struct random_words {
    uint32_t low, high;
} random_words;

// Threefry-2x32 with 20 rounds. It needs only 32-bit adds, rotations and xors, so loops over it vectorise.
static inline __attribute__((always_inline)) random_words threefry(uint64_t key, uint32_t low,
                                                                   uint32_t high) {
    static const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32_t keys[3] = {(uint32_t)key, (uint32_t)(key >> 32), (uint32_t)(key ^ key >> 32) ^ 0x1bd11bda};
    low += keys[0], high += keys[1];
    _Pragma("GCC unroll 20") for (uint32_t round = 1; round <= 20; round++) {
        int by = rotations[(round - 1) % 8];
        low += high;
        high = (high << by | high >> (32 - by)) ^ low;
        if (round % 4 == 0) low += keys[round / 4 % 3], high += keys[(round / 4 + 1) % 3] + round / 4;
    }
    return (random_words){low, high};
}

// 64 random bits. They also serve as the key of an independent sequence, such as one for each epoch.
uint64_t random_bits(uint64_t key, uint64_t counter);

// Uniform in [0, 1), with 53 bits.
double random_unit(uint64_t key, uint64_t counter);

// Random bits as a number in [0, limit).
static inline uint64_t scaled_below(uint64_t bits, uint64_t limit) {
    return (uint64_t)((unsigned __int128)bits * limit >> 64);
}

// Uniform in [0, limit), to within limit / 2^64.
uint64_t random_below(uint64_t key, uint64_t counter, uint64_t limit);

// Item `index` of a shuffle of 0 .. count - 1 that the key picks, with no table. 0 <= index < count.
int64_t random_shuffled(uint64_t key, int64_t index, int64_t count);
