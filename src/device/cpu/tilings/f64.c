// Products in f64.
#include "device/cpu/vector/vector.h"

typedef double word;
typedef dvec words;
#define DTYPE TD_F64
#define TILING ISA(f64_tiling)

#include "device/cpu/tilings/wide.h"

INLINE words multiply_add(words sum, words a, words b) {
    return dvec_fma(a, b, sum);
}
