// Losses: a scalar from a prediction and its target, with a gradient. Both refuse shapes that do not match;
// nothing is broadcast. For a language model's head, td_linear_cross_entropy needs far less memory.
#ifndef TREADLE_LOSS_H
#define TREADLE_LOSS_H

#include "treadle/common.h"

TD_API_BEGIN

// The mean of (prediction - target)^2 over all elements. The two have one shape.
td_tensor *td_mean_squared_error(td_context *c, td_tensor *prediction, td_tensor *target);

// The mean over examples of -log softmax(logits)[class], for logits [..., classes]. `target` is either
//   integers [...]: each example's class. Examples with a negative one are left out, and if all are, the loss
//     is 0. A class past the last is an error; or
//   floats [..., classes]: each class's probability.
td_tensor *td_cross_entropy(td_context *c, td_tensor *logits, td_tensor *target);

TD_API_END
#endif
