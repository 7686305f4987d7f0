// What every kernel may use, after prelude_opencl.cl or prelude_cuda.cl has defined these:
//
//   KERNEL void name(...)       an entry point. Other functions are `static inline`
//   BUFFER(x)                   a parameter; in the body DATA(type, x) points at it, and PRESENT(x) tests it
//   GLOBAL, LOCAL               what a pointer into a buffer, or into a group's memory, is qualified with
//   SHARED float tile[64];      a group's memory, declared in an entry point's outermost block. 32 KB in all
//   THREAD, THREADS             this thread's number in its group, and their count, as int
//   GROUP_X, GROUP_Y, GROUPS_X  the group's place in the grid, as int64_t
//   BARRIER()                   which all of a group's threads reach. It orders shared and global memory
//   int8_t to uint64_t, INFINITY, NAN, float4 with make_float4, and C's maths by the names without an f
//   float_of_bits, bits_of_float, double_of_bits, bits_of_double, f16_widen, f16_narrow, multiply_high
//   atomic_swap_if(address, expected, value), on a GLOBAL int32_t; it returns what was there
//
// The subset is what OpenCL C 1.2 and CUDA C++ share: no compound literals or designated initialisers, casts
// from void pointers written out, no pointers in structs that are parameters, and no float atomics. `half`,
// `local`, `global`, `constant` and `kernel` are reserved. A multiply and an add are fused only by fma().
// A line #include "FILE" takes in another file of this folder, once. CUDA is defined there and not on OpenCL.
// The dtypes, TD_F32 and so on, and the host's constants that source.c lists come before all of this.

// Shares `count` items out among the threads of the grid that gpu_items() gives.
#define FOR_EACH(i, count) for (int64_t i = GROUP_X * THREADS + THREAD; i < (count); i += GROUPS_X * THREADS)

// A parameter that lets a kernel report bad data with RAISE, and carry on without touching what it must not.
// The first report stands. FAULTED says whether any kernel has made one that the host has not seen.
#define FAULT BUFFER(fault), int32_t fault_message
#define RAISE(first, second) raise_fault(DATA(int64_t, fault), fault_message, first, second, 0)
#define FAULTED (*DATA(int32_t, fault) != 0)

static inline void raise_fault(GLOBAL int64_t *fault, int32_t message, int64_t first, int64_t second,
                               int64_t third) {
    if (atomic_swap_if((GLOBAL int32_t *)fault, 0, message) != 0) return;
    fault[1] = first;
    fault[2] = second;
    fault[3] = third;
}

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline float bf16_widen(uint16_t h) {
    return float_of_bits((uint32_t)h << 16);
}

static inline uint16_t bf16_narrow(float x) {
    uint32_t bits = bits_of_float(x);
    return (uint16_t)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Element i of f32, f16 or bf16 data. A constant dtype costs nothing.
static inline float load_float(GLOBAL const void *data, int dtype, int64_t i) {
    if (dtype == TD_F32) return ((GLOBAL const float *)data)[i];
    uint16_t h = ((GLOBAL const uint16_t *)data)[i];
    return dtype == TD_BF16 ? bf16_widen(h) : f16_widen(h);
}

static inline void store_float(GLOBAL void *data, int dtype, int64_t i, float x) {
    if (dtype == TD_F32)
        ((GLOBAL float *)data)[i] = x;
    else
        ((GLOBAL uint16_t *)data)[i] = dtype == TD_BF16 ? bf16_narrow(x) : f16_narrow(x);
}
