// The kernels that fusion and models are built on: their operands, as inputs -> outputs, and their options.
// Unless a kernel says otherwise, floats are f32, integers are i32, and the last axis has stride 1.
// Operands marked * may be bf16 instead, and those marked ? may be absent.
#pragma once

#include "expr/program.h"

#define MODEL_KERNELS(X)                                                                                     \
    X(MAP, map)                                                                                              \
    X(PRODUCT, product)                                                                                      \
    X(ENCODE, encode)                                                                                        \
    X(ROWS, rows)                                                                                            \
    X(NORM, norm)                                                                                            \
    X(NORM_GRADIENT, norm_gradient)                                                                          \
    X(ROTARY, rotary)                                                                                        \
    X(ATTENTION, attention)                                                                                  \
    X(ATTENTION_GRADIENT, attention_gradient)                                                                \
    X(CROSS_ENTROPY, cross_entropy)                                                                          \
    X(SQUARES, squares)                                                                                      \
    X(UPDATE, update)

// MAP: the program's inputs -> its outputs. The options are a `program`.
// All outputs have one shape, which the inputs broadcast to; any strides. At each point every input is read
// before any output is written, so an output may be the very view that an input is.

// PRODUCT: a [..., m, k], b [..., k, n], the epilogue's inputs but its first -> the epilogue's outputs.
// The epilogue runs as MAP does, on [..., m, n], and its input 0 is a x b. That is f32 when a and b are f32*,
// and otherwise their own dtype, f64 or i64. Leading axes broadcast. In a and b one of the last two
// axes has stride 1 or size 1; the rest have any strides. `b` may be the transpose of an encoded matrix,
// and `a` then has contiguous rows. The host decodes it if the precision is not f32, and takes it either way.
//
// On the host `a` may be u8 [m, 4 * k] with contiguous rows, if `b` is encoded f32 whose words are four
// signed bytes. Input 0 is then i32.
//
// With `convolves`, which only a device that has_image_kernels is given, `a` is an f32 view [batch,
// positions..., taps..., channels] of any strides, `b` is [groups, k, n] or encoded, and the epilogue runs on
// [batch, groups * n, positions...]. A group's k is the taps by its share of the channels. Where a group has
// one channel and n is 1, `takes_largest` ignores b's values and gives the largest of the taps, or a NaN.
typedef struct product_options {
    uint8_t precision;
    bool symmetric;
    bool b_is_weight; // a row's bits must not depend on m; it also sets the gradient's precision
    bool convolves, takes_largest;
    program epilogue;
} product_options;

// The rounding error of a weight's gradient is passed to no further layer, so bf16 is enough for it.
static inline td_precision weight_gradient_precision(td_precision forward) {
    return forward == TD_PRECISION_F32 ? forward : TD_PRECISION_BF16;
}

// ENCODE: rows -> an encoded matrix, of which it fills that many from the row that the options, an int64_t,
// give. That is a multiple of ENCODED_ROWS_UNIT. Floats are [rows, columns] in the encoding's dtype, strided
// as a product's operand. Quantised rows are u8, as a file has them.
enum { ENCODED_ROWS_UNIT = 32 };

// ROWS: table [rows, columns], encoded or not, ids? [count] -> those rows [count, columns], or all of them.
// The ids may be i64.

// NORM: x [rows, width], weight [width], bias? [width] -> y*. In place on x.
// NORM_GRADIENT: dy, x, weight, addend? -> dx + addend, dweight?, dbias?. In place on dy and addend.
typedef struct norm_options {
    float epsilon;
    int32_t centred; // whether the mean is subtracted first
} norm_options;

// ROTARY: x [tokens, heads, width], cosine and sine [tokens, pairs] -> y*. In place on x.
typedef struct rotary_options {
    int64_t start;
    int32_t interleaved, backward; // backward turns the other way
} rotary_options;

// ATTENTION: q*, k*, v*, bounds?, pages?, sequences? -> y*, log_sums? [queries, heads].
// ATTENTION_GRADIENT: q*, k*, v*, bounds?, y, log_sums, dy -> dq, dk*, dv*.
// The shapes are td_attention's. With pages, in f32 precision, k and v may be f16. log_sums is the base-2
// logarithm of each softmax's divisor. Where a device prefers bf16, the gradient's y, dy and dq are * too.
enum { PAGE_TOKENS = 64 };

typedef struct attention_options {
    int64_t window;
    float scale;
    int16_t causal, precision;
    int64_t sequence_length; // 0 if there is none
} attention_options;

// CROSS_ENTROPY: x* [tokens, width], weight [vocabulary, width], targets [tokens], token_weights [tokens]
//   -> losses [tokens], and the gradients of their weighted sum, dx? and dweight?.
// `weight` is strided as a product's operand, or is encoded when there are no gradients. The options are a
// td_precision. If that is not f32, the host decodes an encoded weight, and can give dx.

// SQUARES: x, contiguous -> the sum of its squares, a scalar.

// UPDATE: gradient, scalars -> weights, first moment?, second moment?; all contiguous, the outputs updated.
// The rule is AdamW with both moments, momentum SGD with one, and plain SGD with none. It does nothing if the
// gradient's factor is not finite, or if a kernel has reported a fault.
enum { UPDATE_RATE, UPDATE_GRADIENT_FACTOR, UPDATE_STEP, UPDATE_SCALARS }; // f64, with steps from 1

typedef struct update_options {
    double beta1, beta2, epsilon, weight_decay;
} update_options;
