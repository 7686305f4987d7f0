// What a CPU kernel is, and what it is given to run with.
//
// The files in kernels/ are compiled once for each instruction set, and name what they export with ISA().
// Every member of the team calls a kernel's `run`. Its results must not depend on the team's size.
#pragma once

#include "base/numbers.h"
#include "base/pool.h"
#include "device/device.h"

// ISA(map_kernel) is map_kernel_avx2 in the build for AVX2.
#define ISA(name) ISA_EXPANDED(name, ISA_NAME)
#define ISA_EXPANDED(name, isa) ISA_JOINED(name, isa)
#define ISA_JOINED(name, isa) name##_##isa

// Every tiling's count of tile columns, and the unit that it pads the depth to, divide this.
enum { WIDEST_TILE = 32 };

typedef struct cpu cpu;

typedef struct worker {
    team *team;
    cpu *cpu;
    char *shared; // scratch that the team has in common, aligned to a cache line and holding anything
    char *own;    // and this member's alone
} worker;

// What a launch takes. The work decides whether one thread runs it, and is what the profile reports.
typedef struct kernel_needs {
    int64_t shared, own; // bytes of scratch
    double flops, bytes; // arithmetic, and memory read and written
} kernel_needs;

typedef struct cpu_kernel {
    kernel_needs (*needs)(const cpu *machine, const launch *l);
    void (*run)(worker *w, const launch *l); // a barrier follows it
    bool flushes_denormals;                  // whether it runs with denormal floats taken as zero
    // For the profile, where the arithmetic depends on the inputs' values. May be NULL.
    double (*count_flops)(const cpu *machine, const launch *l);
    // The map kernel's alone: the device's `apply_flat`.
    void (*apply_flat)(int function, td_dtype dtype, void *out, void *const *inputs, int64_t count);
} cpu_kernel;

enum { PRECISIONS = TD_PRECISION_BF16 + 1 };

struct cpu {
    device device;
    const cpu_kernel *const *kernels;                     // by kernel_id
    const struct tiling *tilings[PRECISIONS];             // the arithmetic of products
    const struct tiling *encoded_tilings[ENCODING_COUNT]; // and of those with encoded weights
    const struct tiling *byte_tiling;
    int64_t cache_size; // bytes of one core's second-level cache
    _Atomic bool faulted;
    char fault[200];
    _Atomic(const launch *) abandoned; // the one that gave up for a cancellation, or NULL
};

// Reports bad data, such as an index out of range. The kernel carries on without touching what it must not.
void cpu_fault(worker *w, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Whether a launch that may never end is to stop now: for a cancellation, or since there has been a fault.
bool cpu_gives_up(worker *w, const launch *l);

// The bytes of all of a launch's operands.
double launch_bytes(const launch *l);

// The bytes that an encoded matrix takes for each of its rows, which are padded to a multiple of WIDEST_TILE.
static inline int64_t encoded_line_bytes(encoding e, int64_t columns) {
    const encoding_form f = encoding_forms[e];
    if (f.block < LARGE_BLOCK) return encoding_bytes(e, round_up(columns, WIDEST_TILE));
    return columns / f.block * (f.block / 8 * f.bits + (f.block / f.group + 2) * (1 + f.has_minimum));
}

// Element [i, j] is at data + i * row_stride + j * column_stride, counted in elements.
typedef struct matrix {
    void *data;
    int64_t row_stride, column_stride;
    td_dtype dtype;
} matrix;

// The part of `m` that begins at [row, column].
static inline matrix matrix_at(matrix m, int64_t row, int64_t column) {
    m.data = (char *)m.data + (row * m.row_stride + column * m.column_stride) * dtype_size(m.dtype);
    return m;
}

static inline matrix matrix_transposed(matrix m) {
    return (matrix){m.data, m.column_stride, m.row_stride, m.dtype};
}

static inline matrix float_rows(const float *data, int64_t row_stride) {
    return (matrix){(void *)data, row_stride, 1, TD_F32};
}
