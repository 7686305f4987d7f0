// Muon: Nesterov momentum, and five Newton-Schulz steps that bring its singular values near 1.
#include "nn/muon.h"

#include <math.h>

#include "base/numbers.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/product.h"
#include "treadle/view.h"

int muon_batch_limit(const td_tensor *weight) {
    return (int)clamped((1 << 20) / larger(td_count(weight), 1), 1, MUON_BATCH);
}

static td_tensor *times(td_context *c, td_tensor *x, double factor) {
    return td_multiply(c, x, td_scalar(c, factor));
}

// x [count, rows, columns], each of norm at most 1 -> `scale` times the orthogonal factors.
//
// A step is X = (a + b G + c G^2) X, with G = X X^T on the shorter side. With the square completed, that is
// (c (G + b / 2c)^2 + a - b^2 / 4c) X: three products, two of them symmetric, whose results only products
// read.
static td_tensor *orthogonalise(td_context *c, td_tensor *x, double scale, td_precision precision) {
    enum { STEPS = 5 };
    const double linear = 3.4445, cubic = -4.7750, quintic = 2.0315;
    bool wide = td_size(x, 1) <= td_size(x, 2);
    td_matmul_options plain = {precision}, symmetric = {precision, .symmetric = true};
    td_tensor *identity = td_eye(c, TD_F32, td_size(x, wide ? 1 : 2), td_size(x, wide ? 1 : 2));
    td_tensor *shift = times(c, identity, cubic / (2 * quintic));
    td_tensor *rest = times(c, identity, linear - cubic * cubic / (4 * quintic));
    for (int step = 1; step <= STEPS; step++) {
        td_scope scope = td_scope_begin(c);
        td_tensor *turned = td_transpose(c, x, 1, 2);
        td_tensor *gram =
            td_add(c, td_matmul_with(c, wide ? x : turned, wide ? turned : x, symmetric), shift);
        td_tensor *factor = td_add(c, times(c, td_matmul_with(c, gram, gram, symmetric), quintic), rest);
        if (step == STEPS) factor = times(c, factor, scale);
        x = td_scope_return(c, scope, td_matmul_with(c, wide ? factor : x, wide ? x : factor, plain));
    }
    return x;
}

void muon_update(td_context *c, const muon_batch *batch, const muon_step *step) {
    td_scope scope = td_scope_begin(c);
    int64_t rows = td_size(batch->weights[0], 0), columns = td_size(batch->weights[0], 1);
    td_tensor *directions = td_empty(c, TD_F32, TD_SHAPE(batch->count, rows, columns));
    td_tensor *squares = td_empty(c, TD_F32, TD_SHAPE(batch->count, 1, 1));
    for (int i = 0; i < batch->count; i++) {
        td_tensor *gradient = td_multiply(c, batch->gradients[i], step->factor), *old = batch->momenta[i];
        td_tensor *momentum = td_add(c, times(c, old, step->momentum), gradient);
        td_tensor *direction = td_slice(c, directions, TD_AT(i));
        td_copy_into(c, direction, td_add(c, times(c, momentum, step->momentum), gradient));
        td_copy_into(c, old, td_where(c, step->finite, momentum, old));
        squares_into(c, td_slice(c, squares, TD_AT(i), TD_AT(0), TD_AT(0)), direction);
    }

    td_tensor *factors = td_reciprocal(c, td_add(c, td_sqrt(c, squares), td_scalar(c, 1e-7)));
    td_tensor *updates = orthogonalise(c, td_multiply(c, directions, factors),
                                       0.2 * sqrt((double)larger(rows, columns)), step->precision);
    for (int i = 0; i < batch->count; i++)
        apply_update(c, batch->weights[i], NULL, NULL, td_slice(c, updates, TD_AT(i)), step->scalars,
                     (update_options){.weight_decay = step->weight_decay});
    td_scope_end(c, scope);
}
