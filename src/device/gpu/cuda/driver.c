// The CUDA driver: NVIDIA's driver API, in the device's primary context, which other libraries share.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/library.h"
#include "base/memory.h"
#include "device/gpu/card.h"
#include "device/gpu/cuda/compiler.h"

// clang-format off
#define CUDA_FUNCTIONS(X)                                                                                    \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet)                   \
    X(cuDeviceGetName) X(cuDeviceTotalMem) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain)               \
    X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuStreamCreate)                    \
    X(cuStreamDestroy) X(cuStreamSynchronize) X(cuMemPoolCreate) X(cuMemPoolDestroy)                         \
    X(cuMemPoolSetAttribute) X(cuMemPoolGetAttribute) X(cuMemPoolTrimTo) X(cuMemAllocFromPoolAsync)          \
    X(cuMemFreeAsync) X(cuMemGetInfo) X(cuMemHostAlloc) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync)            \
    X(cuMemsetD8Async) X(cuPointerGetAttribute) X(cuModuleLoadData) X(cuModuleGetFunction)                   \
    X(cuLaunchKernel) X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags)           \
    X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)
// clang-format on

static struct { CUDA_FUNCTIONS(LIBRARY_POINTER) } cu;

enum { STAGING_BYTES = 16 << 20, MOST_ARGUMENTS = 256, OLDEST_CAPABILITY = 75 };

typedef struct cuda_card {
    card card;
    CUcontext context;
    CUmemoryPool pool;
    char *staging; // page-locked, since only a copy from such memory is sure not to wait
    size_t staged; // bytes of it that queued copies may yet read
} cuda_card;

static CUdeviceptr pointer(const void *address) {
    return (uintptr_t)address;
}

static bool check(failure *f, const char *doing, CUresult result) {
    const char *cause = NULL;
    if (result == CUDA_SUCCESS) return true;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return fail(
            f, TD_ERROR_MEMORY,
            "CUDA is out of memory at %s; use a smaller batch, context or model, or stop other programs "
            "on the GPU",
            doing);
    cu.cuGetErrorString(result, &cause);
    return fail(f, TD_ERROR_DEVICE, "CUDA failed at %s: %s (error %d)", doing,
                cause ? cause : "no reason given", (int)result);
}

static int count_devices(failure *f) {
    static const char advice[] = "install NVIDIA's driver, and check that nvidia-smi lists the GPU";
    if (!library_load(f, "libcuda.so.1", advice, LIBRARY_NAMES(CUDA_FUNCTIONS), &cu)) return 0;
    int count = 0;
    CUresult result = cu.cuInit(0);
    if (result == CUDA_SUCCESS) result = cu.cuDeviceGetCount(&count);
    if (count > 0) return count;
    const char *cause = NULL;
    if (result != CUDA_SUCCESS) cu.cuGetErrorString(result, &cause);
    return fail(f, TD_ERROR_UNSUPPORTED, "no NVIDIA GPU was found (%s); %s",
                cause ? cause : "the driver lists none", advice);
}

static int attribute(CUdevice id, CUdevice_attribute which) {
    int value = 0;
    cu.cuDeviceGetAttribute(&value, which, id);
    return value;
}

static int capability_of(CUdevice id) {
    return 10 * attribute(id, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute(id, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

// A driver runs the cubins of any toolkit of its own major version or an earlier one.
static void describe(failure *f, int index, td_device_info *info) {
    CUdevice id;
    char name[100] = "";
    size_t bytes = 0;
    int version = 0;
    if (!check(f, "finding the GPU", cu.cuDeviceGet(&id, index))) return;
    cu.cuDeviceGetName(name, sizeof name - 1, id);
    cu.cuDeviceTotalMem(&bytes, id);
    cu.cuDriverGetVersion(&version);
    snprintf(info->description, sizeof info->description, "%s, sm_%d", name, capability_of(id));
    info->memory = (int64_t)bytes;
    if (capability_of(id) < OLDEST_CAPABILITY)
        fail(f, TD_ERROR_UNSUPPORTED, "it is older than sm_%d; try the device opencl", OLDEST_CAPABILITY);
    else if (version / 1000 < CUDA_VERSION / 1000)
        fail(f, TD_ERROR_UNSUPPORTED,
             "its driver is for CUDA %d, and this build for CUDA %d; update the driver, or build with an "
             "older toolkit",
             version / 1000, CUDA_VERSION / 1000);
    else if (!attribute(id, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
        fail(f, TD_ERROR_UNSUPPORTED, "it has no memory pools; on a virtual GPU, enable unified memory");
    cuda_compiler_load(f, capability_of(id));
}

static void enter(card *c) {
    cu.cuCtxPushCurrent(((cuda_card *)c)->context);
}

static void leave(card *c) {
    (void)c;
    cu.cuCtxPopCurrent(&(CUcontext){0});
}

// The pool is our own, so that keeping freed memory in it changes nothing for the host program.
static bool furnish(failure *f, cuda_card *c, int index) {
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = index}};
    CUstream stream = NULL;
    CUresult result = cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result == CUDA_SUCCESS) result = cu.cuMemPoolCreate(&c->pool, &properties);
    if (result == CUDA_SUCCESS)
        result =
            cu.cuMemPoolSetAttribute(c->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX});
    if (result == CUDA_SUCCESS) result = cu.cuMemHostAlloc((void **)&c->staging, STAGING_BYTES, 0);
    c->card.queue = stream;
    if (check(f, "opening the GPU", result)) return true;
    if (c->pool) cu.cuMemPoolDestroy(c->pool);
    if (stream) cu.cuStreamDestroy(stream);
    return false;
}

static card *open_card(failure *f, int index) {
    CUdevice id;
    cuda_card *c = card_keep(f, sizeof *c);
    if (c && check(f, "finding the GPU", cu.cuDeviceGet(&id, index)) &&
        check(f, "opening the GPU", cu.cuDevicePrimaryCtxRetain(&c->context, id))) {
        c->card.capability = capability_of(id);
        c->card.processors = attribute(id, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        enter(&c->card);
        bool ready = furnish(f, c, index);
        leave(&c->card);
        if (ready) return &c->card;
        cu.cuDevicePrimaryCtxRelease(id);
    }
    free(c);
    return NULL;
}

static void wait_for_queue(card *c, failure *f) {
    if (check(f, "running its work", cu.cuStreamSynchronize(c->queue))) ((cuda_card *)c)->staged = 0;
}

static void trim(card *c) {
    cu.cuMemPoolTrimTo(((cuda_card *)c)->pool, 0);
}

static int64_t available(card *c) {
    size_t unused = 0, total = 0;
    cuuint64_t pooled = 0, in_use = 0;
    cu.cuMemGetInfo(&unused, &total);
    cu.cuMemPoolGetAttribute(((cuda_card *)c)->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &pooled);
    cu.cuMemPoolGetAttribute(((cuda_card *)c)->pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &in_use);
    return (int64_t)(unused + pooled - in_use);
}

static void *allocate_buffer(card *c, failure *f, size_t bytes) {
    CUdeviceptr buffer = 0;
    CUresult result =
        cu.cuMemAllocFromPoolAsync(&buffer, bytes ? bytes : 1, ((cuda_card *)c)->pool, c->queue);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return card_out_of_memory(c, f, bytes);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver API has addresses as integers
    return check(f, "making a buffer", result) ? (void *)(uintptr_t)buffer : NULL;
}

static void release_buffer(card *c, void *buffer, size_t bytes) {
    (void)bytes;
    cu.cuMemFreeAsync(pointer(buffer), c->queue);
}

static void *bind(card *c, failure *f, td_device_buffer buffer, int64_t first, int64_t end) {
    (void)end;
    char *address = (char *)buffer.handle + buffer.offset + first;
    int index = -1;
    cu.cuPointerGetAttribute(&index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer(address));
    if (index == c->memory.index) return address;
    fail(f, TD_ERROR_ARGUMENT, "%p is not memory of %s", buffer.handle, c->info.name);
    return NULL;
}

static td_device_buffer handle(const void *address) {
    return (td_device_buffer){(void *)address, 0};
}

static void write_bytes(card *c, failure *f, void *to, const void *from, size_t bytes) {
    cuda_card *own = (cuda_card *)c;
    for (size_t done = 0, piece; done < bytes; done += piece) {
        if (own->staged == STAGING_BYTES) wait_for_queue(c, f);
        if (failed(f)) return;
        piece = (size_t)smaller((int64_t)(bytes - done), (int64_t)(STAGING_BYTES - own->staged));
        void *staged = memcpy(own->staging + own->staged, (const char *)from + done, piece);
        own->staged += (size_t)round_up((int64_t)piece, CACHE_LINE);
        check(f, "a write", cu.cuMemcpyHtoDAsync(pointer(to) + done, staged, piece, c->queue));
    }
}

static void read_bytes(card *c, failure *f, void *to, const void *from, size_t bytes) {
    if (check(f, "a read", cu.cuMemcpyDtoHAsync(to, pointer(from), bytes, c->queue))) wait_for_queue(c, f);
}

static void zero(card *c, failure *f, void *address, size_t bytes) {
    check(f, "a fill", cu.cuMemsetD8Async(pointer(address), 0, bytes, c->queue));
}

static void *compile(card *c, failure *f, const char *label, const char *text) {
    size_t size;
    char *cubin = cuda_compile(f, label, text, c->capability, &size);
    CUmodule module = NULL;
    bool loaded = cubin && check(f, label, cu.cuModuleLoadData(&module, cubin));
    td_free(cubin);
    return loaded ? module : NULL;
}

static void *find(failure *f, void *module, const char *name) {
    CUfunction function = NULL;
    return check(f, name, cu.cuModuleGetFunction(&function, module, name)) ? function : NULL;
}

// The driver copies the parameters, and takes their sizes from the kernel.
static void launch_kernel(card *c, failure *f, const gpu_kernel *k, gpu_grid grid,
                          const gpu_argument *arguments, size_t count) {
    const void *values[MOST_ARGUMENTS];
    for (size_t i = 0; i < count && i < MOST_ARGUMENTS; i++)
        values[i] = arguments[i].bytes ? arguments[i].address : &arguments[i].address;
    check(f, k->name,
          cu.cuLaunchKernel(k->handle, (unsigned)grid.x, (unsigned)grid.y, 1, (unsigned)grid.threads, 1, 1, 0,
                            c->queue, (void **)values, NULL));
}

// The relaxed mode forbids nothing to the host program's other threads, or to a vendor's library on this one.
static void record(card *c, failure *f) {
    check(f, "recording a graph", cu.cuStreamBeginCapture(c->queue, CU_STREAM_CAPTURE_MODE_RELAXED));
}

static void *end_record(card *c, failure *f) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    check(f, "recording a graph", cu.cuStreamEndCapture(c->queue, &graph));
    if (!failed(f)) check(f, "preparing a graph", cu.cuGraphInstantiateWithFlags(&executable, graph, 0));
    if (graph) cu.cuGraphDestroy(graph);
    return failed(f) ? NULL : executable;
}

static void play(card *c, failure *f, void *recorded) {
    check(f, "starting a graph", cu.cuGraphLaunch(recorded, c->queue));
}

// One that is still running is freed when it ends.
static void discard(void *recorded) {
    cu.cuGraphExecDestroy(recorded);
}

const driver cuda_driver = {
    .name = "cuda",
    .prelude = "prelude_cuda.cl",
    .kind = GPU_CUDA,
    .count = count_devices,
    .describe = describe,
    .open = open_card,
    .enter = enter,
    .leave = leave,
    .trim = trim,
    .allocate = allocate_buffer,
    .release = release_buffer,
    .available = available,
    .bind = bind,
    .handle = handle,
    .write = write_bytes,
    .read = read_bytes,
    .zero = zero,
    .wait = wait_for_queue,
    .compile = compile,
    .find = find,
    .launch = launch_kernel,
    .record = record,
    .end_record = end_record,
    .play = play,
    .discard = discard,
};
