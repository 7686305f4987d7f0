// Weighted sums of slices, which resizing and sampling are built on.
#pragma once

#include "ops/shared.h"

// Slice i of the result along `axis` is the sum over the taps of weights[tap, i] times slice slices[tap, i]
// of x. `slices` is i64 and in range, and there is at least one tap. The weights have x's dtype.
td_tensor *blend(td_context *c, td_tensor *x, int axis, td_tensor *slices, td_tensor *weights);
