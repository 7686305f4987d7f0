// The two ops that optimisers are made of. Their tensors are contiguous f32, and they have no gradient.
#pragma once

#include "graph/op.h"

// The sum of the squares of x's elements, to `out`, a scalar.
td_tensor *squares_into(td_context *c, td_tensor *out, td_tensor *x);

// The UPDATE kernel. The moments may be NULL.
void apply_update(td_context *c, td_tensor *weights, td_tensor *first_moment, td_tensor *second_moment,
                  td_tensor *gradient, td_tensor *scalars, update_options options);
