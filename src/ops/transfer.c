// Moving values between tensors and the caller's memory: whole tensors, and single elements.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/shared.h"
#include "treadle/create.h"
#include "treadle/element.h"

static bool check_transfer(td_context *c, const char *name, td_tensor *x, td_dtype dtype, const void *values,
                           int64_t count) {
    if (!check_tensor(c, name, "x", x) || !check_shape(c, name, dtype, x->layout.rank, x->layout.sizes))
        return false;
    if (!tensor_allows_reading(c, name, x)) return false;
    if (count != td_count(x))
        return refuse(c, "%s: %" PRId64 " values, but %s has %" PRId64, name, count, SHAPE_TEXT(x),
                      td_count(x));
    if (count > 0 && !values) return refuse(c, "%s: values is NULL", name);
    return true;
}

static bool check_writable(td_context *c, const char *name, const td_tensor *x) {
    return !x->storage->read_only || refuse(c, "%s: this %s tensor is read-only", name, SHAPE_TEXT(x));
}

// Whether an op can work on the caller's memory itself.
static bool can_wrap(const td_context *c, const void *values, td_dtype dtype) {
    return !c->device->memory && (uintptr_t)values % td_dtype_size(dtype) == 0;
}

static void read_values(td_context *c, const char *name, td_tensor *x, td_dtype dtype, void *values,
                        int64_t count) {
    if (!check_transfer(c, name, x, dtype, values, count) || count == 0) return;
    td_scope scope = td_scope_begin(c);
    bool as_it_lies = dtype == x->layout.dtype && td_is_contiguous(x);
    if (!as_it_lies) x = td_to_device(c, x);
    if (!as_it_lies && can_wrap(c, values, dtype)) {
        copy_untracked(c, td_wrap(c, dtype, td_shape_of(x), values, (td_wrap_options){0}), x);
    } else if (x) {
        td_tensor *dense = as_it_lies ? x : tensor_new(c, dtype, x->layout.rank, x->layout.sizes);
        if (as_it_lies || op_copy(c, dense, x)) tensor_get(c, dense, values, count);
    }
    td_scope_end(c, scope);
}

void td_read(td_context *c, td_tensor *x, td_dtype dtype, void *values, int64_t count) {
    read_values(c, "read", x, dtype, values, count);
}

void td_write(td_context *c, td_tensor *x, td_dtype dtype, const void *values, int64_t count) {
    if (!check_transfer(c, "write", x, dtype, values, count) || !check_writable(c, "write", x) || count == 0)
        return;
    if (dtype == x->layout.dtype && td_is_contiguous(x)) {
        x->storage->version++;
        tensor_put(c, x, values, count);
        return;
    }
    if (layout_may_repeat(&x->layout))
        refuse(c, "write: this %s view may hold an element twice", SHAPE_TEXT(x));
    td_scope scope = td_scope_begin(c);
    copy_untracked(
        c, x,
        dtype != TD_BOOL && can_wrap(c, values, dtype)
            ? td_wrap(c, dtype, td_shape_of(x), (void *)values, (td_wrap_options){.read_only = true})
            : td_from_array(c, dtype, td_shape_of(x), values));
    td_scope_end(c, scope);
}

// All that x's strides reach goes across, and the copy kernel then picks its elements.
td_tensor *td_to_device(td_context *c, td_tensor *x) {
    if (!x) return refuse(c, "to_device: x is NULL");
    if (!context_ok(c) || x->storage->memory == c->device->memory) return context_ok(c) ? x : NULL;
    if (!check_tensor(c, "to_device", "x", x)) return NULL;
    if (x->storage->source || x->storage->capture_id)
        return refuse(c, "to_device: this %s tensor has no values yet on %s", SHAPE_TEXT(x), td_device_of(x));
    td_scope scope = td_scope_begin(c);
    const char *values = tensor_on_host(c, x);
    layout l = x->layout;
    if (!values || td_is_contiguous(x) || td_count(x) == 0)
        return td_scope_return(c, scope, td_from_array(c, l.dtype, td_shape_of(x), values));
    extent reach = layout_extent(&l);
    l.offset -= reach.first;
    td_tensor *all =
        td_from_array(c, l.dtype, TD_SHAPE(reach.end - reach.first), values - l.offset * dtype_size(l.dtype));
    return td_scope_return(c, scope, all ? td_copy(c, tensor_view(c, all, &l)) : NULL);
}

static double value_of(td_context *c, const char *name, td_tensor *x) {
    float narrow = NAN;
    double wide = NAN;
    if (td_dtype_of(x) == TD_F32) {
        read_values(c, name, x, TD_F32, &narrow, 1);
        return narrow;
    }
    read_values(c, name, x, TD_F64, &wide, 1);
    return wide;
}

double td_item(td_context *c, td_tensor *x) {
    if (td_count(x) != 1) refuse(c, "item: x is %s, not one element", SHAPE_TEXT(x));
    return value_of(c, "item", x);
}

static td_tensor *element_at(td_context *c, const char *name, td_tensor *x, const int64_t *index,
                             size_t count) {
    layout element = {td_dtype_of(x)};
    return check_index(c, name, x, index, count, &element.offset) ? tensor_view(c, x, &element) : NULL;
}

double td_get(td_context *c, td_tensor *x, const int64_t *index, size_t count) {
    td_scope scope = td_scope_begin(c);
    double value = value_of(c, "get", element_at(c, "get", x, index, count));
    td_scope_end(c, scope);
    return value;
}

void td_set(td_context *c, td_tensor *x, const int64_t *index, size_t count, double value) {
    td_scope scope = td_scope_begin(c);
    td_tensor *element = element_at(c, "set", x, index, count);
    if (element && check_writable(c, "set", x)) op_copy(c, element, td_scalar(c, value));
    td_scope_end(c, scope);
}
