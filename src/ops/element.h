// What the element ops, their gradients and the casts share.
#pragma once

#include <string.h>

#include "expr/functions.h"
#include "graph/op.h"

#define ELEMENT_OP(name, gradient)                                                                           \
    { name, KERNEL_MAP, sizeof(program), gradient, OUTPUTS_ANY_STRIDES, .in_place = ~0u, .cheap = true }

static inline bool layout_has_shape(const layout *l, const td_shape *shape) {
    return l->rank == shape->rank && memcmp(l->sizes, shape->sizes, (size_t)l->rank * sizeof(int64_t)) == 0;
}

// op_apply for a map, whose new result is laid out as its operands are.
td_tensor *apply_map(td_context *c, const op *o, const program *p, td_tensor *const *operands, td_tensor *out,
                     td_dtype dtype, int rank, const int64_t *sizes);

// Applies any row of the table, helpers included, to as many operands as it takes. `out` may be FRESH.
td_tensor *element_apply(td_context *c, function_id id, td_tensor *out, td_tensor *const *operands);

gradient_function element_gradient;
