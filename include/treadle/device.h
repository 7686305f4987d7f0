// Devices: listing them, moving tensors between them, and sharing a GPU's buffers with other code.
//
// A context computes on the device that it was created with, and the tensors that it makes lie there. An op
// refuses a tensor that lies elsewhere. On a GPU an op only queues its work, and a read waits for that. So
// bad data that a kernel finds, such as an index out of range, fails the next read or td_wait, not the op.
#ifndef TREADLE_DEVICE_H
#define TREADLE_DEVICE_H

#include "treadle/common.h"

TD_API_BEGIN

typedef struct td_device_info {
    char name[24];         // for td_context_options: "cpu", "cuda:0", "opencl:1"
    char description[128]; // a GPU's model, or the CPU's instruction sets, the best first
    int64_t memory;        // a GPU's, or what the CPU has available, in bytes
    char problem[512];     // why it cannot be used and what to do; "" if it can
} td_device_info;

// Lists the CPU and each GPU, as many as `found` has room for, and returns how many there are. A kind of GPU
// of which there is none has one entry, "cuda" or "opencl", with the reason. It loads the drivers.
size_t td_devices(td_device_info *found, size_t room);

// The name of the context's device, and of the one that x lies on. Valid as long as the process.
const char *td_context_device(const td_context *c);
const char *td_device_of(const td_tensor *x);

// x itself if it lies on the context's device, and otherwise an untracked, contiguous copy there. That is how
// to upload wrapped memory, and with a CPU context how to download. Under capture the copy is a constant.
td_tensor *td_to_device(td_context *c, td_tensor *x);

// Waits until all that was queued has run. The CPU queues nothing.
void td_wait(td_context *c);

// A line that says why Treadle's own, slower kernels did work that is meant for cuDNN or cuBLASLt. Each is
// given once for a context, and is valid as long as the process. NULL when there is no more to tell.
const char *td_device_notice(td_context *c);

// A place in a GPU's memory.
typedef struct td_device_buffer {
    void *handle;  // a CUDA device pointer, or a cl_mem
    size_t offset; // bytes from there to element [0, 0, ...]
} td_device_buffer;

// The CUstream, in the GPU's primary context, or the in-order cl_command_queue that all of the GPU's work
// goes to; NULL for the CPU. Your own work on it is ordered with Treadle's. Add none while another thread
// replays a plan.
void *td_device_queue(const td_context *c);

// Where x lies on the context's GPU, for as long as x lives. It does not wait, and counts as a write unless x
// is read-only. Fails on the CPU, under capture and on an encoded tensor.
td_device_buffer td_device_buffer_of(td_context *c, td_tensor *x);

TD_API_END
#endif
