// Matrix products.
#ifndef TREADLE_PRODUCT_H
#define TREADLE_PRODUCT_H

#include "treadle/common.h"

TD_API_BEGIN

// NumPy's matmul: [..., m, k] x [..., k, n] -> [..., m, n]. Leading axes broadcast, and a vector stands for
// a row on the left or a column on the right. Dtypes promote; f16 and bf16 are summed in f32.
// It cannot run in place.
td_tensor *td_matmul(td_context *c, td_tensor *a, td_tensor *b);
td_tensor *td_matmul_into(td_context *c, td_tensor *out, td_tensor *a, td_tensor *b);

typedef struct td_matmul_options {
    td_precision precision; // also that of the gradient's products
    bool symmetric;   // a promise that the result is symmetric, as a x transpose(a) is: saves up to half
    bool b_is_weight; // as in td_linear: a row's bits then do not depend on how many rows `a` has
} td_matmul_options;

td_tensor *td_matmul_with(td_context *c, td_tensor *a, td_tensor *b, td_matmul_options options);

typedef struct td_linear_options {
    td_tensor *bias; // [outputs]
    td_precision precision;
} td_linear_options;

// x [..., inputs] x transpose(weight [outputs, inputs]) + bias. `weight` may be any view, or encoded.
td_tensor *td_linear(td_context *c, td_tensor *x, td_tensor *weight, td_linear_options options);

// A read-only copy of `weight` [outputs, inputs], laid out for inference. f16 and bf16 stay in 16 bits.
// td_linear then gives the same bits as with `weight` cast to f32, and is several times faster on few rows.
// An encoded tensor supports td_linear, td_linear_cross_entropy, td_embedding and td_decode, and has no
// gradient of its own. A quantised model's weights are encoded too; their products round x to 8 bits, with a
// scale for each 32.
td_tensor *td_encode(td_context *c, td_tensor *weight);

// The values of an encoded tensor, as an ordinary one.
td_tensor *td_decode(td_context *c, td_tensor *encoded);

bool td_is_encoded(const td_tensor *x);

TD_API_END
#endif
