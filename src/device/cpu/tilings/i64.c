// Products of integers, which wrap around as 64-bit ones do.
#include "device/cpu/vector/vector.h"

typedef uint64_t word;
typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));
#define DTYPE TD_I64
#define TILING ISA(i64_tiling)

#include "device/cpu/tilings/wide.h"

INLINE words multiply_add(words sum, words a, words b) {
    return sum + a * b;
}
