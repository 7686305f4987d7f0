// What a device is: buffers, and kernels over plain strided descriptors. It knows nothing of tensors.
#pragma once

#include "base/encoding.h"
#include "base/failure.h"
#include "base/layout.h"
#include "device/image_kernels.h"
#include "device/model_kernels.h"
#include "device/tensor_kernels.h"
#include "treadle/device.h"

// Every kernel, as X(ID, name). The three lists give each one's operands and options.
#define KERNELS(X) TENSOR_KERNELS(X) MODEL_KERNELS(X) IMAGE_KERNELS(X)

#define KERNEL_ID(id, name) KERNEL_##id,
typedef enum kernel_id { KERNELS(KERNEL_ID) KERNEL_COUNT } kernel_id;
#undef KERNEL_ID

extern const char *const kernel_names[KERNEL_COUNT];

enum { MAX_INPUTS = PROGRAM_INPUTS + 1, MAX_OUTPUTS = PROGRAM_OUTPUTS };

typedef struct operand {
    void *buffer;
    const layout *layout; // NULL for an optional operand that is absent
    encoding encoding;
} operand;

// The address of an operand's element [0, 0, ...], or NULL if it is absent.
static inline void *operand_data(const operand *o) {
    return o->layout ? (char *)o->buffer + o->layout->offset * dtype_size(o->layout->dtype) : NULL;
}

// One run of a kernel. At least one output has elements.
typedef struct launch {
    kernel_id kernel;
    int input_count, output_count;
    const operand *inputs, *outputs;
    const void *options;
    float cost;   // the device's own estimate, set by `prepare`
    bool planned; // it is a plan's, and may run many times
} launch;

// A GPU's memory, which outlasts every context. The host may add bytes to an address in it, but not follow
// one.
typedef struct device_memory device_memory;

struct device_memory {
    const char *name; // "cuda:0"
    bool is_cuda;
    int index;
    void *queue; // td_device_queue

    void (*release)(device_memory *m, void *buffer, size_t bytes);

    // The address `first` bytes from a place in the caller's buffer, of which bytes [first, end) will be
    // used.
    void *(*bind)(device_memory *m, failure *f, td_device_buffer place, int64_t first, int64_t end);
    void (*unbind)(device_memory *m, void *address); // waits for the work that is queued

    td_device_buffer (*place_of)(const void *address);
};

typedef struct device device;
typedef struct recording recording;

struct device {
    const char *isa;
    int threads;
    bool has_image_kernels; // those of image_kernels.h, and a product that convolves
    bool has_bf16;          // whether TD_PRECISION_BF16 really rounds to bf16, and so takes bf16 operands
    bool prefers_bf16; // whether TD_PRECISION_MIXED means bf16, and every operand of attention may be bf16
    device_memory *memory; // NULL for the host's

    // Its context's flag. A routine's loop that finds it set gives up, and so do the launches after that one;
    // `run` then clears it, and fails with TD_CANCELLED.
    _Atomic bool *cancelled;

    void (*destroy)(device *d);

    // A buffer can be released through any device of the same memory.
    void *(*allocate)(device *d, failure *f, size_t bytes);
    void (*release)(device *d, void *buffer, size_t bytes);
    int64_t (*available_bytes)(device *d);

    // Where there is a `memory`. A write is queued, and is done with `from` when it returns. The other two
    // wait.
    void (*write)(device *d, failure *f, void *to, const void *from, size_t bytes);
    void (*read)(device *d, failure *f, void *to, const void *from, size_t bytes);
    void (*wait)(device *d, failure *f);

    // Bytes of a [rows, columns] matrix in that encoding.
    size_t (*encoded_bytes)(const device *d, encoding e, int64_t rows, int64_t columns);

    // Reserves what a launch will need, so that `run` allocates nothing. It reads no buffer.
    bool (*prepare)(device *d, failure *f, launch *l);

    // Bytes that `prepare` has reserved so far.
    size_t (*scratch_bytes)(const device *d);

    // Runs prepared launches in order. A fault that a kernel reports, such as an index out of range,
    // becomes the failure: on a GPU, that of the next read or wait.
    void (*run)(device *d, failure *f, const launch *launches, size_t count);

    // `run` for a plan, or NULL. It may keep a recording, which starts as NULL and is to be forgotten when
    // the launches change or end.
    void (*replay)(device *d, failure *f, const launch *launches, size_t count, recording **kept);
    void (*forget)(device *d, recording *r);

    // A shortcut for small ops, or NULL. It applies a row of the element table, which computes in `dtype`, to
    // `count` adjacent elements of each input, at once and on the calling thread.
    void (*apply_flat)(device *d, int function, td_dtype dtype, void *out, void *const *inputs,
                       int64_t count);

    char *(*report)(device *d, failure *f); // td_profile_report
    const char *(*next_notice)(device *d);  // td_device_notice, or NULL
};

// `isa` may be NULL, for the default. A GPU's `threads` are for the host's own work, such as tokenizing.
device *cpu_open(failure *f, int threads, const char *isa, bool profiles);
device *gpu_open(failure *f, const char *name, int threads, bool profiles);

// The CPU's instruction sets that can be used here, the best first: "avx2, generic".
void cpu_list_isas(char *text, size_t size);

// td_devices, but for the CPU.
size_t gpu_list(td_device_info *found, size_t room);
