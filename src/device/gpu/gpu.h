// What a GPU kernel's host function is, and what it is given to work with.
//
// The kernel itself is a file in kernels/, NAME.cl, in the C subset that kernels/prelude.cl describes. Its
// host function reads a launch and queues one or more kernels. It is called first as a rehearsal, in which
// sources are compiled and scratch is measured but nothing is queued, and then for real. So it asks for the
// same scratch each time, and never reads a buffer. Failures are sticky: after one, these calls do nothing.
#pragma once

#include "base/numbers.h"
#include "device/device.h"

// Every device runs groups of this many threads.
enum { GROUP_THREADS = 256 };

typedef enum gpu_kind { GPU_CUDA, GPU_OPENCL } gpu_kind;

// A context's use of a GPU. While a host function runs, no other thread uses that GPU, and on CUDA its
// context is current.
typedef struct gpu {
    device device;
    gpu_kind kind;
    int capability;   // CUDA's, such as 90; 0 on OpenCL
    int processors;   // multiprocessors or compute units
    void *queue;      // a CUstream or a cl_command_queue, for a vendor's library
    failure *failure; // of the launch in hand
    bool rehearsing;  // a vendor's library may be loaded and asked for plans, but must not be run
    bool planned; // the launch is a plan's, so it is worth compiling for. On CUDA it is recorded in a graph
    int64_t scratch_used; // set it back to an earlier value, and gpu_scratch gives that memory again
} gpu;

// The host functions, gpu_map and so on. kernels/table.c lists those that exist.
typedef void gpu_function(gpu *g, const launch *l);
#define GPU_FUNCTION(id, name) gpu_function gpu_##name;
KERNELS(GPU_FUNCTION)
#undef GPU_FUNCTION

extern gpu_function *const gpu_functions[KERNEL_COUNT];

// Whether to call a vendor's library now.
static inline bool gpu_is_live(const gpu *g) {
    return !g->rehearsing && !failed(g->failure);
}

// A buffer is an address that the host may add bytes to, but not follow. On CUDA it is the device pointer,
// and on OpenCL opencl_memory() turns it into a cl_mem and an offset. Whole buffers are aligned to 256 bytes.

// Memory that holds anything, until the launch ends. Each call gives more, aligned to 256 bytes. Never NULL.
char *gpu_scratch(gpu *g, int64_t bytes);

// Zeroed host memory that lasts as long as the process: the same for the same GPU and bytes of `key`. It is
// for the handles and plans of a vendor's library. NULL on failure.
void *gpu_remembered(gpu *g, const void *key, size_t key_bytes, size_t bytes);

// Keeps a constant text for td_device_notice, unless that has had it before.
void gpu_notice(gpu *g, const char *text);

typedef struct gpu_kernel gpu_kernel;

// The kernel `name` in kernels/FILE.cl, compiled once for each text of `defines`. That is NULL or a format
// for words such as "WIDTH=%d CAUSAL=1". A file also compiles with none.
gpu_kernel *gpu_kernel_in(gpu *g, const char *file, const char *name, const char *defines, ...)
    __attribute__((format(printf, 4, 5)));

// The kernel `name` in `text`, which was printed at run time. Its lines #include "FILE.cl" work as a file's.
gpu_kernel *gpu_kernel_printed(gpu *g, const char *text, const char *name);

// One parameter of a kernel: a BUFFER, which may be NULL, or the bytes of a value.
typedef struct gpu_argument {
    const void *address;
    size_t bytes; // 0 for a buffer
} gpu_argument;

#define BUFFER(address) ((gpu_argument){address, 0})
#define OPERAND(o) BUFFER(operand_data(o))
#define INT32(x) ((gpu_argument){&(int32_t){(int32_t)(x)}, 4})
#define INT64(x) ((gpu_argument){&(int64_t){(int64_t)(x)}, 8})
#define FLOAT(x) ((gpu_argument){&(float){(float)(x)}, 4})
#define DOUBLE(x) ((gpu_argument){&(double){(double)(x)}, 8})
#define STRUCT(x) ((gpu_argument){&(x), sizeof(x)})

// Groups of threads. x is below 2^31, and y below 2^16. Nothing runs if x is 0.
typedef struct gpu_grid {
    int64_t x, y; // 0 for y means 1
    int threads;  // of a group, at most and by default GROUP_THREADS
} gpu_grid;

// The grid for a kernel that goes over `count` items with FOR_EACH.
static inline gpu_grid gpu_items(int64_t count) {
    return (gpu_grid){smaller(divide_up(count, GROUP_THREADS), 1 << 20)};
}

// Queues a kernel, which may be NULL after a failure. The arguments take at most 1,024 bytes, 16 a buffer.
void gpu_launch(gpu *g, gpu_kernel *k, gpu_grid grid, const gpu_argument *arguments, size_t count);
#define GPU_LAUNCH(g, k, grid, ...) gpu_launch(g, k, grid, TD_LIST(gpu_argument, __VA_ARGS__))

// For a kernel's FAULT parameter, which is two arguments: GPU_LAUNCH(..., FAULT(g, "%s: id {} of {}", op)).
// If the kernel calls RAISE(a, b), the next read fails with this message, with a and b in place of each {},
// or of {u} for one that is unsigned.
#define FAULT(g, ...) BUFFER(gpu_fault_flag(g)), INT32(gpu_fault_message(g, __VA_ARGS__))
void *gpu_fault_flag(gpu *g); // an int32_t that is not 0 from a fault until the host has seen it
int gpu_fault_message(gpu *g, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Runs a program as the map kernel does: an epilogue, say. An operand's buffer may be scratch.
void gpu_run_program(gpu *g, const program *code, const operand *inputs, const operand *outputs);

// Copies, converting and broadcasting.
void gpu_copy(gpu *g, const operand *to, const operand *from);

void gpu_zero(gpu *g, void *address, int64_t bytes);

// Waits for the queue and copies to the host, unless this is a rehearsal. A plan that does so is never
// recorded.
void gpu_read_now(gpu *g, void *to, const void *from, size_t bytes);
