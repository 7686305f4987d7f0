// Single random numbers for the host, and shuffles without a table.
#include "base/random.h"

uint64_t random_bits(uint64_t key, uint64_t counter) {
    random_words words = threefry(key, (uint32_t)counter, (uint32_t)(counter >> 32));
    return (uint64_t)words.high << 32 | words.low;
}

double random_unit(uint64_t key, uint64_t counter) {
    return (double)(random_bits(key, counter) >> 11) * 0x1p-53;
}

uint64_t random_below(uint64_t key, uint64_t counter, uint64_t limit) {
    return scaled_below(random_bits(key, counter), limit);
}

// A Feistel network permutes the numbers of 2 * half bits; following it until it lands below `count`
// permutes those. Narrow networks mix poorly, hence the least width.
int64_t random_shuffled(uint64_t key, int64_t index, int64_t count) {
    int half = 3;
    while (half < 32 && (uint64_t)count >> 2 * half)
        half++;
    uint32_t mask = UINT32_MAX >> (32 - half);
    uint64_t position = (uint64_t)index;
    do {
        uint32_t left = (uint32_t)(position >> half), right = (uint32_t)position & mask;
        for (uint32_t round = 0; round < 8; round += 2) {
            left ^= threefry(key, right, round).low & mask;
            right ^= threefry(key, left, round + 1).low & mask;
        }
        position = (uint64_t)left << half | right;
    } while (position >= (uint64_t)count);
    return (int64_t)position;
}
