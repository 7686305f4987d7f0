// Making, counting and releasing tensors and their storage.
#include "tensor/tensor.h"

#include "base/numbers.h"
#include "tensor/buffer.h"

enum { SLAB_BYTES = 16 * HUGE_PAGE, FEWEST_SLAB_BYTES = 32 << 10 };

enum { MAX_SPARES = REUSE_MEMORY ? 256 : 0 };

static void *take_spare(td_context *c, spares *s, size_t bytes) {
    void *object = s->first;
    if (!object) return allocate(&c->failure, bytes);
    s->first = *(void **)object;
    s->count--;
    return object;
}

static void give_spare(spares *s, void *object) {
    if (s->count >= MAX_SPARES) {
        td_free(object);
        return;
    }
    *(void **)object = s->first;
    s->first = object;
    s->count++;
}

// Drops a reference and says whether it was the last. A sole owner needs no locked instruction.
static bool was_last(_Atomic int64_t *references) {
    return atomic_load_explicit(references, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

static storage *storage_new(td_context *c, size_t bytes) {
    storage *s = take_spare(c, &c->spare_storages, sizeof *s);
    if (!s) return NULL;
    atomic_init(&s->references, 1);
    s->memory = c->device->memory;
    s->buffer = NULL;
    s->bytes = bytes;
    s->version = s->capture_id = 0;
    s->encoding = ENCODING_PLAIN;
    s->read_only = s->wrapped = s->bound = false;
    s->release = NULL;
    s->source = NULL;
    return s;
}

// `d` may be NULL, or of another memory.
static void release_buffer(device *d, storage *s) {
    if (s->bound) s->memory->unbind(s->memory, s->buffer);
    if (s->release) s->release(s->owner);
    if (!s->buffer || s->buffer == s->small || s->wrapped) return;
    if (s->memory)
        s->memory->release(s->memory, s->buffer, s->bytes);
    else if (d && !d->memory)
        d->release(d, s->buffer, s->bytes);
    else
        td_free(s->buffer);
}

void storage_release(td_context *c, storage *s) {
    if (!was_last(&s->references)) return;
    if (s->source) td_release(c, s->source);
    release_buffer(c->device, s);
    give_spare(&c->spare_storages, s);
}

void storage_release_alone(storage *s) {
    if (!was_last(&s->references)) return;
    release_buffer(NULL, s);
    td_free(s);
}

void origin_release(td_context *c, origin *o) {
    if (!was_last(&o->references)) return;
    o->next_dying = c->dying;
    c->dying = o;
    if (c->destroying) return;
    c->destroying = true;
    while ((o = c->dying)) {
        c->dying = o->next_dying;
        o->destroy(c, o);
    }
    c->destroying = false;
}

td_tensor *td_retain(td_context *c, td_tensor *x) {
    (void)c;
    if (x) atomic_fetch_add_explicit(&x->references, 1, memory_order_relaxed);
    return x;
}

void td_release(td_context *c, td_tensor *x) {
    if (!c || !x || !was_last(&x->references)) return;
    if (x->origin) origin_release(c, x->origin);
    if (x->base)
        td_release(c, x->base);
    else
        storage_release(c, x->storage);
    give_spare(&c->spare_tensors, x);
}

td_tensor *tensor_adopt(td_context *c, td_tensor *x) {
    if (LIST_PUSH(&c->failure, c->owned, x)) return x;
    td_release(c, x);
    return NULL;
}

// A tensor of no scope, whose layout is left unset. A view holds its storage through its base.
static td_tensor *tensor_of(td_context *c, storage *s, td_tensor *base) {
    td_tensor *x = take_spare(c, &c->spare_tensors, sizeof *x);
    if (!x) return NULL;
    atomic_init(&x->references, 1);
    x->storage = s;
    x->base = td_retain(c, base);
    x->origin = NULL;
    x->output = 0;
    x->weak = false;
    return x;
}

// Takes over the caller's reference to `s`, which may be NULL after a failure.
static td_tensor *tensor_owning(td_context *c, storage *s) {
    td_tensor *x = s ? tensor_of(c, s, NULL) : NULL;
    if (s && !x) storage_release(c, s);
    return x ? tensor_adopt(c, x) : NULL;
}

td_tensor *tensor_without_buffer(td_context *c, size_t bytes) {
    return tensor_owning(c, storage_new(c, bytes));
}

static td_tensor *tensor_unfilled(td_context *c, td_dtype dtype, int rank, const int64_t *sizes) {
    if (!check_shape(c, "new tensor", dtype, rank, sizes)) return NULL;
    td_tensor *x = tensor_without_buffer(c, 0);
    if (!x) return NULL;
    x->storage->bytes = (size_t)(layout_set_dense(&x->layout, dtype, rank, sizes) * dtype_size(dtype));
    return x;
}

td_tensor *tensor_with_buffer(td_context *c, td_tensor *x) {
    if (!x) return NULL;
    storage *s = x->storage;
    bool is_small = s->bytes <= SMALL_BUFFER && !s->memory;
    s->buffer = is_small ? s->small : c->device->allocate(c->device, &c->failure, s->bytes);
    return s->buffer ? x : NULL;
}

static td_tensor *with_buffer_unless_captured(td_context *c, td_tensor *x) {
    if (!x || !c->capture_id) return tensor_with_buffer(c, x);
    x->storage->capture_id = c->capture_id;
    return x;
}

td_tensor *tensor_new(td_context *c, td_dtype dtype, int rank, const int64_t *sizes) {
    return with_buffer_unless_captured(c, tensor_unfilled(c, dtype, rank, sizes));
}

td_tensor *tensor_new_outside(td_context *c, td_dtype dtype, int rank, const int64_t *sizes) {
    return tensor_with_buffer(c, tensor_unfilled(c, dtype, rank, sizes));
}

td_tensor *tensor_new_on_host(td_context *c, td_dtype dtype, int rank, const int64_t *sizes) {
    td_tensor *x = tensor_unfilled(c, dtype, rank, sizes);
    if (!x || !x->storage->memory) return tensor_with_buffer(c, x);
    x->storage->memory = NULL;
    x->storage->buffer = allocate(&c->failure, x->storage->bytes);
    return x->storage->buffer ? x : NULL;
}

void *scope_memory(td_context *c, size_t bytes) {
    td_tensor *x = tensor_new_on_host(c, TD_U8, 1, &(int64_t){(int64_t)bytes});
    return x ? x->storage->buffer : NULL;
}

static void release_slab(void *slab) {
    storage_release_alone(slab);
}

// Weights are read from memory for every token, which is much faster from huge pages. Those too small for
// pages of their own are cut from a slab, which lives as long as any of them.
static td_tensor *with_part_of_slab(td_context *c, td_tensor *x) {
    storage *s = x->storage;
    if (!c->slab || c->slab_used + s->bytes > SLAB_BYTES) {
        td_scope scope = td_scope_begin(c);
        td_tensor *fresh = tensor_new_outside(c, TD_U8, 1, &(int64_t){SLAB_BYTES});
        if (c->slab) storage_release(c, c->slab);
        c->slab = fresh ? storage_retain(fresh->storage) : NULL;
        c->slab_used = 0;
        td_scope_end(c, scope);
        if (!fresh) return NULL;
    }
    s->buffer = (char *)c->slab->buffer + c->slab_used;
    s->wrapped = true;
    s->release = release_slab;
    s->owner = storage_retain(c->slab);
    c->slab_used += (size_t)round_up((int64_t)s->bytes, CACHE_LINE);
    return x;
}

td_tensor *tensor_new_encoded(td_context *c, encoding e, int64_t rows, int64_t columns) {
    td_tensor *x = tensor_unfilled(c, TD_F32, 2, (int64_t[]){rows, columns});
    if (!x) return NULL;
    x->storage->bytes = c->device->encoded_bytes(c->device, e, rows, columns);
    x->storage->encoding = e;
    x->storage->read_only = true;
    bool shares = !c->capture_id && !x->storage->memory && x->storage->bytes >= FEWEST_SLAB_BYTES &&
                  x->storage->bytes < HUGE_PAGE;
    return shares ? with_part_of_slab(c, x) : with_buffer_unless_captured(c, x);
}

td_tensor *tensor_over(td_context *c, storage *s, const layout *l) {
    td_tensor *x = context_ok(c) ? tensor_owning(c, storage_retain(s)) : NULL;
    if (x) x->layout = *l;
    return x;
}

td_tensor *tensor_view(td_context *c, td_tensor *x, const layout *l) {
    td_tensor *view = context_ok(c) ? tensor_of(c, x->storage, x->base ? x->base : x) : NULL;
    if (!view) return NULL;
    view->layout.dtype = l->dtype, view->layout.rank = l->rank, view->layout.offset = l->offset;
    for (int axis = 0; axis < TD_MAX_RANK && axis < l->rank; axis++)
        view->layout.sizes[axis] = l->sizes[axis], view->layout.strides[axis] = l->strides[axis];
    return tensor_adopt(c, view);
}

bool tensor_settle(td_context *c, const char *op, td_tensor *x) {
    storage *s = x->storage;
    if (s->capture_id && s->capture_id != c->capture_id)
        return fail(
            &c->failure, TD_ERROR_STATE,
            "%s: a %s tensor made under capture has no values outside it; copy it into one made before", op,
            SHAPE_TEXT(x));
    if (s->memory != c->device->memory)
        return refuse(c,
                      "%s: a %s tensor lies on %s, but the context's device is %s; copy it with td_to_device",
                      op, SHAPE_TEXT(x), td_device_of(x), td_context_device(c));
    if (!s->source) return true;

    // The values are taken now and once, even during a capture.
    td_tensor *source = s->source;
    struct capture *capture = c->capture;
    uint64_t capture_id = c->capture_id, version = s->version;
    s->source = NULL, c->capture = NULL, c->capture_id = 0;
    s->settle(c, s, source);
    c->capture = capture, c->capture_id = capture_id, s->version = version;
    if (context_ok(c))
        td_release(c, source);
    else
        s->source = source;
    return context_ok(c);
}

static extent byte_extent(const td_tensor *x) {
    extent e = layout_extent(&x->layout);
    int64_t start = (int64_t)(uintptr_t)x->storage->buffer, size = dtype_size(x->layout.dtype);
    return (extent){start + e.first * size, start + e.end * size};
}

bool tensors_may_overlap(const td_tensor *a, const td_tensor *b) {
    if (a->storage != b->storage &&
        (!(a->storage->wrapped || b->storage->wrapped) || !a->storage->buffer || !b->storage->buffer))
        return false;
    extent first = byte_extent(a), second = byte_extent(b);
    return larger(first.first, second.first) < smaller(first.end, second.end);
}
