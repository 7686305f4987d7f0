// Exact products of bytes. The kernel takes a row's bytes in words, which it moves as if they were floats.
#include "ops/byte_product.h"

#include "base/numbers.h"
#include "ops/operands.h"
#include "treadle/index.h"
#include "treadle/product.h"
#include "treadle/tensor.h"
#include "treadle/view.h"

static td_tensor *in_whole_words(td_context *c, td_tensor *rows) {
    int64_t lacking = round_up(td_size(rows, 1), sizeof(float)) - td_size(rows, 1);
    return td_contiguous(c, lacking ? td_pad(c, rows, (td_pad_options){.after = {0, lacking}}) : rows);
}

td_tensor *encode_bytes(td_context *c, td_tensor *weight) {
    td_scope scope = td_scope_begin(c);
    td_tensor *rows = in_whole_words(c, weight);
    td_shape words = TD_SHAPE(td_size(rows, 0), td_size(rows, 1) / (int64_t)sizeof(float));
    return td_scope_return(c, scope, td_encode(c, td_from_array(c, TD_F32, words, td_const_data(c, rows))));
}

td_tensor *byte_product(td_context *c, td_tensor *x, td_tensor *encoded) {
    static const op product = {"byte_product", KERNEL_PRODUCT, sizeof(product_options), NULL,
                               OUTPUTS_ANY_STRIDES};
    product_options options = {.b_is_weight = true};
    program_copy(&options.epilogue, TD_I32, TD_I32);
    int64_t outputs = td_size(encoded, 0), words = td_size(encoded, 1);
    td_scope scope = td_scope_begin(c);
    td_tensor *a = in_whole_words(c, x);
    td_tensor *b = tensor_view(c, encoded, &(layout){TD_F32, 2, 0, {words, outputs}, {1, words}});
    td_tensor *y = context_ok(c) ? op_apply(c, &product, &options, TENSORS(a, b), FRESH, TD_I32, 2,
                                            (int64_t[]){td_size(a, 0), outputs})
                                 : NULL;
    return td_scope_return(c, scope, y);
}
