// The tape: how tracked tensors were made, and what an op's gradient function sees of that.
#pragma once

#include "tensor/tensor.h"

typedef struct gradient_call gradient_call;

// Gives each wanted input its gradient, written as ordinary ops. It runs in a scope of its own, with
// tracking off, and only if some output has a gradient.
typedef void gradient_function(td_context *c, gradient_call *call);

// Whether an op on these inputs goes on the tape.
static inline bool tape_wants(const td_context *c, td_tensor *const *inputs, int count) {
    for (int i = 0; i < count; i++)
        if (inputs[i] && inputs[i]->origin) return c->tracking;
    return false;
}

// If tape_wants, makes the float ones among `outputs`, all new, tracked. Inputs and outputs may be NULL,
// and any number. The options are copied; `name` must last.
bool tape_record(td_context *c, const char *name, gradient_function *gradient, const void *options,
                 size_t options_size, td_tensor *const *inputs, int input_count, td_tensor *const *outputs,
                 int output_count);

const void *call_options(const gradient_call *call);
int call_input_count(const gradient_call *call);
int call_output_count(const gradient_call *call);

// The op's operands. They fail if the values have been overwritten since, so ask only for those you need.
td_tensor *call_input(td_context *c, const gradient_call *call, int input);
td_tensor *call_output(td_context *c, const gradient_call *call, int output);

// Their layouts, which are always at hand. NULL for an absent operand.
const layout *call_input_layout(const gradient_call *call, int input);
const layout *call_output_layout(const gradient_call *call, int output);

// An output's gradient, of its dtype and shape and any strides. NULL if none has reached it.
td_tensor *call_gradient(const gradient_call *call, int output);

// Whether that gradient is the plain 1 that a backward pass starts from.
bool call_gradient_is_one(const gradient_call *call, int output);

bool call_wants(const gradient_call *call, int input);

// Adds to an input's gradient, if it is wanted. Axes that the input was broadcast along are summed, and the
// dtype is converted. `gradient` may be any view, and is never written to.
void call_give(td_context *c, gradient_call *call, int input, td_tensor *gradient);

// Removes and returns the gradient that an input has gathered so far, or NULL. A kernel that can add to it
// on the way saves a pass: give the sum back.
td_tensor *call_take(td_context *c, gradient_call *call, int input);

// What the backward pass needs from the ops, which this folder may not include.
typedef struct backward_ops {
    // total + gradient, fitted to `input`'s dtype and shape. `total` may be NULL.
    td_tensor *(*add)(td_context *c, td_tensor *total, td_tensor *gradient, const layout *input);
    // Receives the finished gradient of target number `target`, or of the parameter whose node that is.
    void (*deliver)(td_context *c, void *user, size_t target, origin *parameter, td_tensor *gradient);
    void *user;
} backward_ops;

// Sends `dy` back from `y` to `targets`, or to every parameter if that is NULL.
void tape_backward(td_context *c, td_tensor *y, td_tensor *dy, bool dy_is_one, td_tensor *const *targets,
                   size_t target_count, backward_ops ops);

// The node of a tensor given to td_track.
typedef struct parameter {
    origin origin;
    bool is_parameter;
    td_tensor *gradient; // retained; kept for reuse while `has_gradient` is off
    bool has_gradient;
} parameter;

// x's parameter node, or NULL if it is not one.
parameter *tape_parameter(const td_tensor *x);
bool tape_make_parameter(td_context *c, td_tensor *x);
