// DLPack 1: lending a tensor's storage, and wrapping another library's.
#include "treadle/dlpack.h"

#include <stdlib.h>

#include "graph/op.h"

enum { DLPACK_VERSION = 1 };
enum { DEVICE_CPU = 1, DEVICE_CUDA = 2, DEVICE_OPENCL = 4 };
enum { DEVICE_CUDA_HOST = 3, DEVICE_ROCM_HOST = 11 }; // pinned host memory
enum { CODE_INT = 0, CODE_UINT = 1, CODE_FLOAT = 2, CODE_BFLOAT = 4, CODE_BOOL = 6 };

static uint8_t type_code(td_dtype dtype) {
    if (dtype == TD_BOOL) return CODE_BOOL;
    if (dtype_is_float(dtype)) return dtype == TD_BF16 ? CODE_BFLOAT : CODE_FLOAT;
    return dtype_is_signed_integer(dtype) ? CODE_INT : CODE_UINT;
}

// It holds the storage rather than the tensor, whose tape only a context can release.
typedef struct loan {
    td_dlpack lent;
    storage *storage;
    layout layout;
} loan;

static void end_loan(td_dlpack *lent) {
    loan *l = lent->manager;
    storage_release_alone(l->storage);
    td_free(l);
}

static bool runs_backwards(const layout *l) {
    for (int axis = 0; axis < l->rank; axis++)
        if (l->strides[axis] < 0 && l->sizes[axis] > 1) return true;
    return false;
}

static int32_t device_type(const device_memory *memory) {
    return !memory ? DEVICE_CPU : memory->is_cuda ? DEVICE_CUDA : DEVICE_OPENCL;
}

static td_dlpack *lend(td_context *c, td_tensor *x, uint64_t flags) {
    if (!tensor_allows_reading(c, "to_dlpack", x)) return NULL;
    device_memory *memory = x->storage->memory;
    if (memory) td_wait(c);
    td_device_buffer place = {0}; // as DLPack asks of an empty tensor
    if (td_count(x) > 0)
        place = memory ? memory->place_of(tensor_address(x)) : (td_device_buffer){tensor_address(x)};
    loan *l = allocate(&c->failure, sizeof *l);
    if (!l) return NULL;
    l->storage = storage_retain(x->storage);
    l->layout = x->layout;
    for (int axis = 0; axis < l->layout.rank; axis++)
        if (l->layout.sizes[axis] <= 1) l->layout.strides[axis] = llabs(l->layout.strides[axis]);
    l->lent = (td_dlpack){
        .major_version = DLPACK_VERSION,
        .manager = l,
        .deleter = end_loan,
        .flags = flags | (x->storage->read_only ? TD_DLPACK_READ_ONLY : 0),
        .data = place.handle,
        .byte_offset = place.offset,
        .device_type = device_type(memory),
        .device_id = memory ? memory->index : 0,
        .rank = l->layout.rank,
        .type_code = type_code(l->layout.dtype),
        .type_bits = (uint8_t)(8 * dtype_size(l->layout.dtype)),
        .type_lanes = 1,
        .shape = l->layout.sizes,
        .strides = l->layout.strides,
    };
    return &l->lent;
}

td_dlpack *td_to_dlpack(td_context *c, td_tensor *x, td_dlpack_options options) {
    if (!check_tensor(c, "to_dlpack", "x", x)) return NULL;
    if (c->capture) {
        td_fail(c, TD_ERROR_STATE, "to_dlpack: a tensor cannot be lent under capture");
        return NULL;
    }
    bool downloads = options.on_host && x->storage->memory;
    if (!options.copy && !downloads && (options.negative_strides || !runs_backwards(&x->layout)))
        return lend(c, x, 0);
    td_scope scope = td_scope_begin(c);
    td_tensor *copy =
        (downloads ? tensor_new_on_host : tensor_new)(c, x->layout.dtype, x->layout.rank, x->layout.sizes);
    if (copy && downloads)
        td_read(c, x, x->layout.dtype, tensor_address(copy), td_count(x));
    else
        op_copy(c, copy, x);
    td_dlpack *lent = copy && context_ok(c) ? lend(c, copy, TD_DLPACK_IS_COPIED) : NULL;
    td_scope_end(c, scope);
    return lent;
}

static void give_back(void *owner) {
    td_dlpack *lent = owner;
    if (lent && lent->deleter) lent->deleter(lent);
}

static bool find_dtype(failure *f, const td_dlpack *lent, td_dtype *dtype) {
    for (*dtype = 0; dtype_is_valid(*dtype); ++*dtype)
        if (lent->type_code == type_code(*dtype) && lent->type_bits == 8 * dtype_size(*dtype) &&
            lent->type_lanes == 1)
            return true;
    return fail(f, TD_ERROR_UNSUPPORTED, "from_dlpack: no dtype has type code %d, %d bits and %d lanes",
                lent->type_code, lent->type_bits, lent->type_lanes);
}

static bool is_on_host(const td_dlpack *lent) {
    int32_t type = lent->device_type;
    return type == DEVICE_CPU || type == DEVICE_CUDA_HOST || type == DEVICE_ROCM_HOST;
}

// Of another major version, only the deleter may be touched.
static bool check_origin(td_context *c, const td_dlpack *lent) {
    failure *f = &c->failure;
    if (lent->major_version != DLPACK_VERSION)
        return fail(f, TD_ERROR_UNSUPPORTED, "from_dlpack: DLPack version %u; Treadle takes %d",
                    lent->major_version, DLPACK_VERSION);
    const device_memory *own = c->device->memory;
    return is_on_host(lent) ||
           (own && lent->device_type == device_type(own) && lent->device_id == own->index) ||
           fail(f, TD_ERROR_UNSUPPORTED,
                "from_dlpack: the tensor is on a device of type %d, number %d, and the context on %s; move "
                "it to the CPU first",
                lent->device_type, lent->device_id, td_context_device(c));
}

static td_tensor *borrow(td_context *c, td_dlpack *lent) {
    td_dtype dtype;
    if (!lent) return refuse(c, "from_dlpack: lent is NULL");
    if (!check_origin(c, lent) || !find_dtype(&c->failure, lent, &dtype)) return NULL;
    if (lent->rank > 0 && !lent->shape)
        return refuse(c, "from_dlpack: shape is NULL for %d axes", lent->rank);
    if (!check_shape(c, "from_dlpack", dtype, lent->rank, lent->shape)) return NULL;

    layout l = layout_dense(dtype, lent->rank, lent->shape);
    td_wrap_options options = {lent->strides, lent->flags & TD_DLPACK_READ_ONLY, give_back, lent};
    if (!is_on_host(lent))
        return td_wrap_device(c, dtype, layout_shape(&l), (td_device_buffer){lent->data, lent->byte_offset},
                              options);
    bool empty = layout_count(&l) == 0;
    char *data = lent->data && !empty ? (char *)lent->data + lent->byte_offset : NULL;
    if (!empty && (!data || (uintptr_t)data % (uintptr_t)dtype_size(dtype) != 0))
        return refuse(c, "from_dlpack: %s data cannot be at %p; lend an aligned copy", td_dtype_name(dtype),
                      (void *)data);
    return td_wrap(c, dtype, layout_shape(&l), data, options);
}

td_tensor *td_from_dlpack(td_context *c, td_dlpack *lent) {
    td_tensor *x = context_ok(c) ? borrow(c, lent) : NULL;
    if (!x) give_back(lent);
    return x;
}
