// The OpenCL driver: any device of OpenCL 1.2 that has doubles, through the system's loader.
#include "device/gpu/opencl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/library.h"
#include "base/memory.h"
#include "device/gpu/card.h"

// clang-format off
#define OPENCL_FUNCTIONS(X)                                                                                  \
    X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext) X(clReleaseContext)          \
    X(clCreateCommandQueue) X(clCreateBuffer) X(clRetainMemObject) X(clReleaseMemObject)                     \
    X(clGetMemObjectInfo) X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer) X(clEnqueueCopyBuffer)              \
    X(clEnqueueFillBuffer) X(clCreateProgramWithSource) X(clBuildProgram) X(clGetProgramBuildInfo)           \
    X(clReleaseProgram) X(clCreateKernel) X(clSetKernelArg) X(clEnqueueNDRangeKernel) X(clFlush) X(clFinish)
// clang-format on

static struct { OPENCL_FUNCTIONS(LIBRARY_POINTER) } cl;

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64, LARGE_WRITE = 1 << 20 };

typedef struct opencl_card {
    card card;
    cl_device_id device;
    cl_context context;
    size_t largest_buffer, allocated;
} opencl_card;

// OpenCL 1.2 has no addresses, so each memory object gets a range of made-up ones, where the host has none.
enum { OFFSET_BITS = 40, MOST_RANGES = 1 << 22 };
static const uint64_t FIRST_ADDRESS = (uint64_t)1 << 62;

typedef struct range {
    cl_mem memory;
    int users, next_free;
} range;

static struct {
    pthread_mutex_t lock;
    range *all;
    int count, first_free; // which is `count` when none is free
} ranges = {PTHREAD_MUTEX_INITIALIZER};

static uint64_t range_number(const void *address) {
    return ((uintptr_t)address - FIRST_ADDRESS) >> OFFSET_BITS;
}

static bool add_ranges(void) {
    int count = ranges.count ? 2 * ranges.count : 256;
    range *all = count <= MOST_RANGES ? realloc(ranges.all, (size_t)count * sizeof *all) : NULL;
    if (!all) return false;
    for (ranges.all = all; ranges.count < count; ranges.count++)
        all[ranges.count] = (range){.next_free = ranges.count + 1};
    return true;
}

// Takes over a reference to `memory`. If that may have a range already, it is shared, so overlaps are seen.
static char *range_take(failure *f, cl_mem memory, bool may_have_one) {
    pthread_mutex_lock(&ranges.lock);
    int number = may_have_one ? 0 : ranges.count;
    while (number < ranges.count && ranges.all[number].memory != memory)
        number++;
    if (number == ranges.count && (ranges.first_free < ranges.count || add_ranges())) {
        number = ranges.first_free;
        ranges.first_free = ranges.all[number].next_free;
        ranges.all[number].memory = memory;
    }
    bool found = number < ranges.count;
    if (found) ranges.all[number].users++;
    pthread_mutex_unlock(&ranges.lock);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed
    if (found) return (char *)(uintptr_t)(FIRST_ADDRESS + ((uint64_t)number << OFFSET_BITS));
    cl.clReleaseMemObject(memory);
    fail(f, TD_ERROR_MEMORY, "out of memory: no room to list another OpenCL buffer");
    return NULL;
}

static void range_give(card *c, void *address) {
    (void)c;
    pthread_mutex_lock(&ranges.lock);
    int number = (int)range_number(address);
    cl_mem memory = ranges.all[number].memory;
    if (--ranges.all[number].users == 0) {
        ranges.all[number] = (range){.next_free = ranges.first_free};
        ranges.first_free = number;
    }
    pthread_mutex_unlock(&ranges.lock);
    cl.clReleaseMemObject(memory);
}

cl_mem opencl_memory(const void *address, size_t *offset) {
    pthread_mutex_lock(&ranges.lock);
    uint64_t number = range_number(address);
    cl_mem memory = number < (uint64_t)ranges.count ? ranges.all[number].memory : NULL;
    pthread_mutex_unlock(&ranges.lock);
    *offset = (uintptr_t)address & (((uint64_t)1 << OFFSET_BITS) - 1);
    return memory;
}

// A driver may put off finding a buffer's memory until its first use, so any call can run out.
static bool check(failure *f, const char *doing, cl_int status) {
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY)
        return fail(f, TD_ERROR_MEMORY,
                    "OpenCL is out of memory at %s; use a smaller batch, context or model", doing);
    return status == CL_SUCCESS ||
           fail(f, TD_ERROR_DEVICE, "OpenCL failed at %s, with error %d", doing, status);
}

// GPUs come first, so that "opencl" is one if there is any.
static int list_devices(failure *f, cl_device_id *found) {
    static const cl_device_type types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                           CL_DEVICE_TYPE_CPU};
    static const char advice[] = "install your GPU's OpenCL driver, or pocl-opencl-icd to run on the CPU";
    if (!library_load(f, "libOpenCL.so.1", advice, LIBRARY_NAMES(OPENCL_FUNCTIONS), &cl)) return 0;
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0, count = 0;
    if (cl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) platform_count = 0;
    for (size_t t = 0; t < LENGTH(types); t++)
        for (cl_uint p = 0, more; p < platform_count && p < MOST_PLATFORMS && count < MOST_DEVICES; p++)
            if (cl.clGetDeviceIDs(platforms[p], types[t], MOST_DEVICES - count, found + count, &more) ==
                CL_SUCCESS)
                count = (cl_uint)smaller(count + more, MOST_DEVICES);
    if (count == 0) fail(f, TD_ERROR_UNSUPPORTED, "no OpenCL device was found; %s", advice);
    return (int)count;
}

static int count_devices(failure *f) {
    cl_device_id found[MOST_DEVICES];
    return list_devices(f, found);
}

static cl_device_id device_at(failure *f, int index) {
    cl_device_id found[MOST_DEVICES];
    return index < list_devices(f, found) ? found[index] : NULL;
}

// Any number, on a little-endian host; 0 if the device does not say.
static uint64_t number_of(cl_device_id id, cl_device_info what) {
    uint64_t value = 0;
    cl.clGetDeviceInfo(id, what, sizeof value, &value, NULL);
    return value;
}

static void describe(failure *f, int index, td_device_info *info) {
    cl_device_id id = device_at(f, index);
    char name[1024] = "", version[1024] = "";
    cl.clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof name, name, NULL);
    cl.clGetDeviceInfo(id, CL_DEVICE_VERSION, sizeof version, version, NULL);
    snprintf(info->description, sizeof info->description, "%.100s, %.10s", name, version);
    info->memory = (int64_t)number_of(id, CL_DEVICE_GLOBAL_MEM_SIZE);
    const char *lack = strncmp(version, "OpenCL 1.2", 10) < 0         ? "OpenCL 1.2"
                       : !number_of(id, CL_DEVICE_COMPILER_AVAILABLE) ? "a compiler"
                       : !number_of(id, CL_DEVICE_DOUBLE_FP_CONFIG)   ? "doubles"
                       : number_of(id, CL_DEVICE_MAX_WORK_GROUP_SIZE) < GROUP_THREADS
                           ? "groups of 256 threads"
                           : NULL;
    if (lack) fail(f, TD_ERROR_UNSUPPORTED, "it lacks %s; update its driver, or use another device", lack);
}

static card *open_card(failure *f, int index) {
    opencl_card *o = card_keep(f, sizeof *o);
    if (!o) return NULL;
    o->device = device_at(f, index);
    o->card.processors = (int)number_of(o->device, CL_DEVICE_MAX_COMPUTE_UNITS);
    o->largest_buffer = (size_t)smaller((int64_t)number_of(o->device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                                        ((int64_t)1 << OFFSET_BITS) - 1);
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                          (cl_context_properties)number_of(o->device, CL_DEVICE_PLATFORM), 0};
    cl_int status;
    o->context = cl.clCreateContext(properties, 1, &o->device, NULL, NULL, &status);
    if (o->context) o->card.queue = cl.clCreateCommandQueue(o->context, o->device, 0, &status);
    if (check(f, "opening the device", status)) return &o->card;
    if (o->context) cl.clReleaseContext(o->context);
    free(o);
    return NULL;
}

// OpenCL does not say what other programs use.
static int64_t available(card *c) {
    return larger(c->info.memory - (int64_t)((opencl_card *)c)->allocated, 0);
}

static void *allocate_buffer(card *c, failure *f, size_t bytes) {
    opencl_card *o = (opencl_card *)c;
    if (bytes > (size_t)available(c)) return card_out_of_memory(c, f, bytes);
    if (bytes > o->largest_buffer) {
        fail(f, TD_ERROR_MEMORY,
             "%s: out of memory: a buffer of %zu MB is needed, and its largest is %zu MB; use a smaller "
             "batch, context or model",
             c->info.name, bytes / 1000000, o->largest_buffer / 1000000);
        return NULL;
    }
    cl_int status;
    cl_mem memory = cl.clCreateBuffer(o->context, CL_MEM_READ_WRITE, bytes ? bytes : 1, NULL, &status);
    void *buffer = check(f, "making a buffer", status) ? range_take(f, memory, false) : NULL;
    if (buffer) o->allocated += bytes;
    return buffer;
}

static void release_buffer(card *c, void *buffer, size_t bytes) {
    ((opencl_card *)c)->allocated -= bytes;
    range_give(c, buffer);
}

static void *bind(card *c, failure *f, td_device_buffer buffer, int64_t first, int64_t end) {
    cl_context context = NULL;
    size_t size = 0;
    cl.clGetMemObjectInfo(buffer.handle, CL_MEM_CONTEXT, sizeof(cl_context), &context, NULL);
    cl.clGetMemObjectInfo(buffer.handle, CL_MEM_SIZE, sizeof size, &size, NULL);
    if (context != ((opencl_card *)c)->context)
        fail(f, TD_ERROR_ARGUMENT, "the cl_mem is not of the cl_context that td_device_queue belongs to");
    else if (buffer.offset > size || (int64_t)buffer.offset + first < 0 || buffer.offset + (size_t)end > size)
        fail(f, TD_ERROR_ARGUMENT, "the tensor reaches outside the cl_mem's %zu bytes", size);
    if (failed(f) || !check(f, "binding a buffer", cl.clRetainMemObject(buffer.handle))) return NULL;
    char *start = range_take(f, buffer.handle, true);
    return start ? start + buffer.offset + first : NULL;
}

static td_device_buffer handle(const void *address) {
    td_device_buffer buffer;
    buffer.handle = opencl_memory(address, &buffer.offset);
    return buffer;
}

// A write that does not wait reads its source later, so a small one goes through a buffer of its own.
static void write_bytes(card *c, failure *f, void *to, const void *from, size_t bytes) {
    td_device_buffer b = handle(to);
    cl_int status;
    if (bytes >= LARGE_WRITE) {
        status = cl.clEnqueueWriteBuffer(c->queue, b.handle, CL_TRUE, b.offset, bytes, from, 0, NULL, NULL);
    } else {
        cl_mem copy = cl.clCreateBuffer(((opencl_card *)c)->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                        bytes, (void *)from, &status);
        if (copy)
            status = cl.clEnqueueCopyBuffer(c->queue, copy, b.handle, 0, b.offset, bytes, 0, NULL, NULL);
        if (copy) cl.clReleaseMemObject(copy);
    }
    check(f, "a write", status);
}

static void read_bytes(card *c, failure *f, void *to, const void *from, size_t bytes) {
    td_device_buffer b = handle(from);
    check(f, "a read",
          cl.clEnqueueReadBuffer(c->queue, b.handle, CL_TRUE, b.offset, bytes, to, 0, NULL, NULL));
}

static void zero(card *c, failure *f, void *address, size_t bytes) {
    td_device_buffer b = handle(address);
    size_t unit = (b.offset | bytes) % 4 ? 1 : 4;
    check(f, "a fill",
          cl.clEnqueueFillBuffer(c->queue, b.handle, &(cl_int){0}, unit, b.offset, bytes, 0, NULL, NULL));
}

static void wait_for_queue(card *c, failure *f) {
    check(f, "waiting for its work", cl.clFinish(c->queue));
}

static void flush(card *c) {
    cl.clFlush(c->queue);
}

// The vendors' drivers keep what they compile on disk themselves.
static void *compile(card *c, failure *f, const char *label, const char *text) {
    opencl_card *o = (opencl_card *)c;
    cl_int status;
    cl_program built = cl.clCreateProgramWithSource(o->context, 1, &text, NULL, &status);
    if (!check(f, label, status)) return NULL;
    bool exact = number_of(o->device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    const char *options =
        exact ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
    if (cl.clBuildProgram(built, 1, &o->device, options, NULL, NULL) == CL_SUCCESS) return built;

    size_t size = 0;
    cl.clGetProgramBuildInfo(built, o->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = allocate_zeroed(f, size + 1, 1);
    if (log) cl.clGetProgramBuildInfo(built, o->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    if (log) fail(f, TD_ERROR_DEVICE, "%s could not compile the kernel %s: %s", c->info.name, label, log);
    td_free(log);
    cl.clReleaseProgram(built);
    return NULL;
}

static void *find(failure *f, void *module, const char *name) {
    cl_int status;
    cl_kernel kernel = cl.clCreateKernel(module, name, &status);
    return check(f, name, status) ? kernel : NULL;
}

static void launch_kernel(card *c, failure *f, const gpu_kernel *k, gpu_grid grid,
                          const gpu_argument *arguments, size_t count) {
    cl_int status = CL_SUCCESS;
    cl_uint next = 0;
    for (const gpu_argument *a = arguments; a < arguments + count && status == CL_SUCCESS; a++) {
        if (a->bytes) {
            status = cl.clSetKernelArg(k->handle, next++, a->bytes, a->address);
            continue;
        }
        td_device_buffer b = handle(a->address);
        cl_long offset = b.handle ? (cl_long)b.offset : -1;
        status = cl.clSetKernelArg(k->handle, next++, sizeof(cl_mem), &b.handle);
        if (status == CL_SUCCESS) status = cl.clSetKernelArg(k->handle, next++, sizeof offset, &offset);
    }
    size_t group[] = {(size_t)grid.threads, 1};
    size_t all[] = {(size_t)grid.x * group[0], (size_t)grid.y};
    if (status == CL_SUCCESS)
        status = cl.clEnqueueNDRangeKernel(c->queue, k->handle, 2, NULL, all, group, 0, NULL, NULL);
    check(f, k->name, status);
}

const driver opencl_driver = {
    .name = "opencl",
    .prelude = "prelude_opencl.cl",
    .kind = GPU_OPENCL,
    .count = count_devices,
    .describe = describe,
    .open = open_card,
    .allocate = allocate_buffer,
    .release = release_buffer,
    .available = available,
    .bind = bind,
    .unbind = range_give,
    .handle = handle,
    .write = write_bytes,
    .read = read_bytes,
    .zero = zero,
    .wait = wait_for_queue,
    .flush = flush,
    .compile = compile,
    .find = find,
    .launch = launch_kernel,
};
