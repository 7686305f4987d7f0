// Gradients. An op with a tracked input has a tracked result, and remembers how it was made.
// Into-forms are not differentiated: they refuse tracked tensors unless tracking is off.
#ifndef TREADLE_GRADIENT_H
#define TREADLE_GRADIENT_H

#include "treadle/common.h"

TD_API_BEGIN

// Makes `x`, a float tensor that no tracked op produced, a parameter, and returns it.
td_tensor *td_track(td_context *c, td_tensor *x);

// Undoes td_track and drops the gradient. Optimisers leave a frozen parameter alone.
void td_freeze(td_context *c, td_tensor *x);

bool td_is_tracked(const td_tensor *x);

// A view of `x` that gradients do not pass through.
td_tensor *td_detach(td_context *c, td_tensor *x);

// Turns tracking on or off for this context's ops, and returns the previous setting. It starts on.
bool td_set_tracking(td_context *c, bool on);

// Sends `dy` back from `y`, and adds the result to the gradient of each parameter that y depends on.
// `dy` has y's shape; NULL stands for 1 when y has one element. It fails if a tensor that it needs has been
// overwritten since.
void td_backward(td_context *c, td_tensor *y, td_tensor *dy);

// A parameter's gradient, borrowed from it; NULL if td_backward has not reached it since td_zero_grad.
// The same tensor is written from step to step.
td_tensor *td_grad(const td_tensor *x);

// Forgets the gradient, so that the next td_backward replaces it. It touches no memory, and a capture
// does not record it: whether a plan replaces or adds is settled when its td_backward is captured.
void td_zero_grad(td_context *c, td_tensor *x);

// Like td_backward, but stores nothing: gradients[i] becomes the gradient for inputs[i], which may be
// any tracked tensor. It is zeros where y does not depend on it.
void td_gradients(td_context *c, td_tensor *y, td_tensor *dy, td_tensor *const *inputs, td_tensor **gradients,
                  size_t count);

// An op of your own. Both functions are written with ordinary ops, or with td_data outside a capture.
typedef struct td_custom_op {
    const char *name;
    td_tensor *(*forward)(td_context *c, td_tensor *const *inputs, void *user);
    // Sets gradients[i] to the gradient for inputs[i], or leaves it NULL where there is none.
    void (*backward)(td_context *c, td_tensor *const *inputs, td_tensor *y, td_tensor *dy,
                     td_tensor **gradients, void *user);
    void *user; // must outlive the result, as must `name`
} td_custom_op;

td_tensor *td_apply(td_context *c, td_custom_op custom, td_tensor *const *inputs, size_t count);

TD_API_END
#endif
