// Launching the optimiser's kernels.
#include "ops/update.h"

td_tensor *squares_into(td_context *c, td_tensor *out, td_tensor *x) {
    static const op squares = {"squares", KERNEL_SQUARES};
    return op_launch(c, &squares, NULL, &x, 1, &out, 1) ? out : NULL;
}

void apply_update(td_context *c, td_tensor *weights, td_tensor *first_moment, td_tensor *second_moment,
                  td_tensor *gradient, td_tensor *scalars, update_options options) {
    static const op update = {"update", KERNEL_UPDATE, sizeof options, .updates = true};
    op_launch(c, &update, &options, TENSORS(gradient, scalars),
              TENSORS(weights, first_moment, second_moment));
}
