// Recording ops instead of running them.
#pragma once

#include "graph/op.h"

// Appends a step to the capture in progress.
bool capture_step(td_context *c, const op *o, const void *options, td_tensor *const *inputs, int input_count,
                  td_tensor *const *outputs, int output_count);

// Tells the capture in progress, if any, whether the steps from here on belong to a backward pass.
void capture_mark_backward(td_context *c, bool backward);
