// How a view lies in its parent, and turning it into a tensor of its own.
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/view.h"

td_tensor *td_parent(const td_tensor *x) {
    return x ? x->base : NULL;
}

// Axes from the longest step to the shortest each take what they can of the distance from the lowest address.
static bool find_index(const layout *parent, int64_t offset, int64_t *index) {
    int64_t distance = offset - layout_extent(parent).first;
    unsigned placed = 0;
    for (int round = 0; round < parent->rank; round++) {
        int next = -1;
        for (int axis = 0; axis < parent->rank; axis++)
            if (!(placed >> axis & 1) &&
                (next < 0 || llabs(parent->strides[axis]) > llabs(parent->strides[next])))
                next = axis;
        placed |= 1u << next;
        int64_t step = llabs(parent->strides[next]), last = parent->sizes[next] - 1;
        int64_t steps = step ? smaller(distance / step, last) : 0;
        distance -= steps * step;
        index[next] = parent->strides[next] < 0 ? last - steps : steps;
    }
    return distance == 0;
}

void td_parent_index(td_context *c, td_tensor *x, const int64_t *index, size_t count, int64_t *parent_index) {
    int64_t offset;
    if (!check_index(c, "parent_index", x, index, count, &offset)) return;
    const layout *parent = x->base ? &x->base->layout : &x->layout;
    if (!parent_index && parent->rank > 0)
        refuse(c, "parent_index: parent_index is NULL");
    else if (!find_index(parent, offset, parent_index))
        td_fail(c, TD_ERROR_UNSUPPORTED, "parent_index: the parent's strides %s interleave",
                shape_text(parent->rank, parent->strides).text);
}

static td_contiguity_reason contiguity_reason(const layout *l) {
    if (layout_is_contiguous(l)) return TD_CONTIGUOUS;
    if (layout_may_repeat(l)) return TD_REPEATED;
    td_contiguity_reason reason = TD_GAPS;
    int64_t outer = INT64_MAX;
    for (int axis = 0; axis < l->rank; axis++) {
        if (l->sizes[axis] == 1) continue;
        if (l->strides[axis] < 0) return TD_REVERSED;
        if (l->strides[axis] > outer) reason = TD_REORDERED;
        outer = l->strides[axis];
    }
    return reason;
}

td_contiguity td_analyze_contiguity(td_context *c, td_tensor *x) {
    static const char *const explanations[] = {
        [TD_CONTIGUOUS] = "the elements follow each other in row-major order",
        [TD_GAPS] = "elements are skipped",
        [TD_REORDERED] = "the axes are permuted",
        [TD_REVERSED] = "an axis runs backward",
        [TD_REPEATED] = "elements may appear more than once",
    };
    if (!check_tensor(c, "analyze_contiguity", "x", x)) return (td_contiguity){.explanation = ""};
    const layout *l = &x->layout;
    int64_t run = 1, distinct = 1, whole = td_count(x->base ? x->base : x);
    for (int axis = l->rank - 1; axis >= 0 && (l->sizes[axis] == 1 || l->strides[axis] == run); axis--)
        run *= l->sizes[axis];
    for (int axis = 0; axis < l->rank; axis++)
        if (l->strides[axis] != 0) distinct *= l->sizes[axis];
    extent reach = layout_extent(l);
    distinct = smaller(distinct, reach.end - reach.first);

    td_contiguity_reason reason = contiguity_reason(l);
    return (td_contiguity){reason, explanations[reason], smaller(run, td_count(x)),
                           x->base && whole ? fmin((double)distinct / (double)whole, 1) : 1};
}

td_tensor *td_contiguous(td_context *c, td_tensor *x) {
    if (!check_tensor(c, "contiguous", "x", x)) return NULL;
    return layout_is_contiguous(&x->layout) ? x : td_copy(c, x);
}

size_t td_materialize_cost(const td_tensor *x) {
    return x ? (size_t)td_count(x) * td_dtype_size(x->layout.dtype) : 0;
}

bool td_can_materialize(const td_tensor *x, size_t budget) {
    return x && td_materialize_cost(x) <= budget;
}

static void copy_at_first_use(td_context *c, storage *s, td_tensor *source) {
    layout dense = layout_dense(source->layout.dtype, source->layout.rank, source->layout.sizes);
    td_scope scope = td_scope_begin(c);
    op_copy(c, tensor_over(c, s, &dense), source);
    td_scope_end(c, scope);
}

td_tensor *td_materialize(td_context *c, td_tensor *x, td_materialize_options options) {
    if (!check_tensor(c, "materialize", "x", x)) return NULL;
    if ((unsigned)options.strategy > TD_COPY_AT_FIRST_USE)
        return refuse(c, "materialize: %d is not a strategy", (int)options.strategy);
    if (options.budget && !td_can_materialize(x, options.budget)) {
        td_fail(c, TD_ERROR_MEMORY, "materialize: %s %s takes %zu bytes, over the budget of %zu",
                td_dtype_name(x->layout.dtype), SHAPE_TEXT(x), td_materialize_cost(x), options.budget);
        return NULL;
    }
    if (options.strategy == TD_COPY_NOW || c->capture || tape_wants(c, &x, 1)) return td_copy(c, x);

    // Taking this copy is a use of x, so deferred copies never form a chain.
    td_tensor *y = tensor_settle(c, "materialize", x)
                       ? tensor_new(c, x->layout.dtype, x->layout.rank, x->layout.sizes)
                       : NULL;
    if (!y) return NULL;
    y->storage->source = td_retain(c, x);
    y->storage->settle = copy_at_first_use;
    return y;
}
