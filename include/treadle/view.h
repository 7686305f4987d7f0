// Views: tensors that share their parent's storage. Making one copies nothing, writes to it reach the parent,
// gradients pass through it, and every op takes one. A view keeps its parent alive.
#ifndef TREADLE_VIEW_H
#define TREADLE_VIEW_H

#include "treadle/common.h"

TD_API_BEGIN

// What a slice takes from one axis. Negative positions count from the end. As in Python, a range leaves out
// its stop and is cut to the axis, and a single index drops the axis and must lie inside it.
typedef struct td_selector {
    int64_t start, stop, step;
    bool single;
} td_selector;

// A start or stop left open: TD_STEP(TD_END, TD_END, -1) is Python's [::-1].
#define TD_END INT64_MIN

#define TD_AT(index) TD_STRUCT(td_selector, index, 0, 1, true)
#define TD_RANGE(start, stop) TD_STEP(start, stop, 1)
#define TD_STEP(start, stop, step) TD_STRUCT(td_selector, start, stop, step, false)
#define TD_ALL TD_RANGE(TD_END, TD_END)

// td_slice(c, image, TD_AT(0), TD_RANGE(0, 8), TD_STEP(0, 16, 2)). Axes past the selectors are kept whole.
#define td_slice(c, x, ...) td_slice_by(c, x, TD_LIST(td_selector, __VA_ARGS__))
td_tensor *td_slice_by(td_context *c, td_tensor *x, const td_selector *selectors, size_t count);

// `length` positions of an axis from `start`, all of which must exist.
td_tensor *td_narrow(td_context *c, td_tensor *x, int axis, int64_t start, int64_t length);

// Cuts an axis into `count` parts of these sizes, which add up to its own. The parts are NULL on failure.
void td_split(td_context *c, td_tensor *x, int axis, const int64_t *sizes, td_tensor **parts, size_t count);

// Copies those parts in order into `outs`, which have their shapes and x's dtype, and may overlap x.
// It cannot run in place.
void td_split_into(td_context *c, td_tensor *const *outs, td_tensor *x, int axis, const int64_t *sizes,
                   size_t count);

// Axis i of the result is x's axes.list[i]: td_permute(c, x, TD_AXES(2, 0, 1)).
td_tensor *td_permute(td_context *c, td_tensor *x, td_axes axes);

// Swaps two axes.
td_tensor *td_transpose(td_context *c, td_tensor *x, int first, int second);

// The same elements in row-major order under another shape, one size of which may be -1 for "the rest".
// It is a view whenever strides can express it, and otherwise a copy.
td_tensor *td_reshape(td_context *c, td_tensor *x, td_shape shape);

// Broadcasts x to `shape`, where -1 keeps an axis's size. An op cannot write to the repeated elements.
td_tensor *td_expand(td_context *c, td_tensor *x, td_shape shape);

// Reverses these axes; all of them if none is given.
td_tensor *td_flip(td_context *c, td_tensor *x, td_axes axes);

// Drops these axes, which have size 1; all such axes if none is given.
td_tensor *td_squeeze(td_context *c, td_tensor *x, td_axes axes);

// Adds an axis of size 1, which is number `axis` of the result.
td_tensor *td_unsqueeze(td_context *c, td_tensor *x, int axis);

// Windows of `size` along an axis, one every `step`. That axis then counts the windows, and a new last axis
// runs within each, as in PyTorch's unfold.
td_tensor *td_sliding_windows(td_context *c, td_tensor *x, int axis, int64_t size, int64_t step);

// The tensor that a view's storage was made for, through any views between, borrowed from the view. NULL if
// `x` is no view.
td_tensor *td_parent(const td_tensor *x);

// Sets `parent_index`, which has room for the parent's rank, to where x's element `index` lies in its parent.
// A tensor that is no view maps to itself. It fails if the parent is wrapped memory whose strides interleave.
void td_parent_index(td_context *c, td_tensor *x, const int64_t *index, size_t count, int64_t *parent_index);

typedef enum td_contiguity_reason {
    TD_CONTIGUOUS,
    TD_GAPS,      // elements are skipped, as by a step or a range of columns
    TD_REORDERED, // axes are permuted
    TD_REVERSED,  // an axis runs backward
    TD_REPEATED,  // elements may appear twice, as after a broadcast or in sliding windows
} td_contiguity_reason;

typedef struct td_contiguity {
    td_contiguity_reason reason; // the last in the list above that applies
    const char *explanation;     // the reason in words; a constant
    int64_t run;                 // how many elements at a time follow each other in memory
    double coverage;             // the share of the parent's elements that it names; a bound if TD_REPEATED
} td_contiguity;

td_contiguity td_analyze_contiguity(td_context *c, td_tensor *x);

// `x` itself if it is contiguous, and otherwise a copy that is.
td_tensor *td_contiguous(td_context *c, td_tensor *x);

typedef enum td_materialize_strategy {
    TD_COPY_NOW,
    TD_COPY_AT_FIRST_USE, // it gets the values that x has when it is first read or written
} td_materialize_strategy;

typedef struct td_materialize_options {
    td_materialize_strategy strategy;
    size_t budget; // the most bytes that it may cost; default: no limit
} td_materialize_options;

// A contiguous copy with storage of its own. Over the budget, it fails with TD_ERROR_MEMORY. Under capture,
// or when x is tracked, it is always copied now. Use a deferred copy once before threads share it.
td_tensor *td_materialize(td_context *c, td_tensor *x, td_materialize_options options);

// The bytes of the copy's elements, each repeated one counted again. A deferred copy reserves them at once
// and touches them at its first use.
size_t td_materialize_cost(const td_tensor *x);

// Whether that cost is at most `budget`.
bool td_can_materialize(const td_tensor *x, size_t budget);

TD_API_END
#endif
