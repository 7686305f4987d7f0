// What the element ops and their gradients share.
#pragma once

#include "expr/functions.h"
#include "graph/op.h"

// Applies any row of the table, helpers included, to as many operands as it takes. `out` may be FRESH.
td_tensor *element_apply(td_context *c, function_id id, td_tensor *out, td_tensor *const *operands);

gradient_function element_gradient;
