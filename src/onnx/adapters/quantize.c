// Linear quantisation.
#include "onnx/adapter.h"

static td_quantize_options quantization(const onnx_call *n) {
    bool has_axis = td_count(n->in[1]) != 1 || (n->in[2] && td_count(n->in[2]) != 1);
    return (td_quantize_options){n->in[2], has_axis ? attribute_axis(n, "axis", 1, td_rank(n->in[0])) : 0,
                                 attribute_int(n, "block_size", 0)};
}

static td_tensor *quantize(td_context *c, onnx_call *n) {
    td_dtype dtype = attribute_dtype(n, "output_dtype", n->in[2] ? td_dtype_of(n->in[2]) : TD_U8);
    td_dtype division = attribute_dtype(n, "precision", td_dtype_of(n->in[1]));
    return td_quantize(c, td_cast(c, n->in[0], division), td_cast(c, n->in[1], division), dtype,
                       quantization(n));
}

static td_tensor *dequantize(td_context *c, onnx_call *n) {
    td_tensor *y = td_dequantize(c, n->in[0], widened(c, n->in[1]), quantization(n));
    return td_cast(c, y, attribute_dtype(n, "output_dtype", td_dtype_of(n->in[1])));
}

static td_tensor *dynamic_quantize(td_context *c, onnx_call *n) {
    td_tensor *x = n->in[0], *zero = td_scalar(c, 0),
              *some = td_count(x) ? x : td_zeros(c, TD_F32, TD_SHAPE(1));
    td_tensor *low = td_minimum(c, td_min(c, some, (td_reduce_options){0}), zero);
    td_tensor *range = td_subtract(c, td_maximum(c, td_max(c, some, (td_reduce_options){0}), zero), low);
    n->out[1] =
        td_where(c, td_equal(c, range, zero), td_scalar(c, 1), td_divide(c, range, td_scalar(c, 255)));
    n->out[2] = td_quantize(c, td_negative(c, low), n->out[1], TD_U8, (td_quantize_options){0});
    return td_quantize(c, x, n->out[1], TD_U8, (td_quantize_options){n->out[2]});
}

const onnx_operator quantize_operators[] = {
    {"QuantizeLinear", quantize, 2, 10, .untrained = 1 << 1},
    {"DequantizeLinear", dequantize, 2, 10, .untrained = 1 << 1},
    {"DynamicQuantizeLinear", dynamic_quantize, 1},
    {0},
};
