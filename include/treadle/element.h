// Element functions: each element of the result depends only on the operands' elements at that position.
//
// Operands may be any views. They broadcast as in NumPy, and their dtypes promote as in PyTorch; f16 and bf16
// compute in f32 and are rounded once. Integers wrap around, and nothing traps. Every function with a float
// result has a gradient. docs/elements.md gives each one's dtypes and accuracy.
//
// td_NAME returns a new tensor of the current scope, without gaps. As in NumPy it keeps the operands' layout:
// if all that are not broadcast have their axes in one order in memory, so has the result. Otherwise it is
// contiguous.
//
// td_NAME_into writes the same values to `out` and returns it: `out` has the result's dtype and shape and any
// strides, and may overlap the operands in any way. An into-form has no gradient, so it refuses tracked
// tensors while tracking is on.
//
// Both fail on a NULL or encoded operand, shapes that do not broadcast, or dtypes that the function lacks.
#ifndef TREADLE_ELEMENT_H
#define TREADLE_ELEMENT_H

#include "treadle/common.h"

TD_API_BEGIN

// TD_UNARY(exp) declares td_exp(c, x) and td_exp_into(c, out, x), and likewise the other two.
#define TD_UNARY(name)                                                                                       \
    td_tensor *td_##name(td_context *c, td_tensor *x);                                                       \
    td_tensor *td_##name##_into(td_context *c, td_tensor *out, td_tensor *x)
#define TD_BINARY(name, a, b)                                                                                \
    td_tensor *td_##name(td_context *c, td_tensor *a, td_tensor *b);                                         \
    td_tensor *td_##name##_into(td_context *c, td_tensor *out, td_tensor *a, td_tensor *b)
#define TD_TERNARY(name, x, a, b)                                                                            \
    td_tensor *td_##name(td_context *c, td_tensor *x, td_tensor *a, td_tensor *b);                           \
    td_tensor *td_##name##_into(td_context *c, td_tensor *out, td_tensor *x, td_tensor *a, td_tensor *b)

// Arithmetic. The three integer divisions give 0 for a zero integer divisor.
TD_BINARY(add, a, b);
TD_BINARY(subtract, a, b);
TD_BINARY(multiply, a, b);
TD_BINARY(divide, a, b);          // true division: integers give f32
TD_BINARY(truncate_divide, a, b); // rounds toward zero, as C and ONNX do
TD_BINARY(floor_divide, a, b);    // rounds down, as Python does
TD_BINARY(remainder, a, b);       // of floor_divide: it has b's sign
TD_BINARY(fmod, a, b);            // of truncate_divide: it has a's sign
TD_BINARY(power, a, b);           // an integer to a negative power is truncated toward zero
TD_UNARY(negative);
TD_UNARY(abs);
TD_UNARY(sign); // -1, 0, 1, or NaN for NaN
TD_UNARY(square);
TD_UNARY(sqrt);
TD_UNARY(rsqrt); // 1 / sqrt(x)
TD_UNARY(reciprocal);

// A NaN operand gives NaN. Equal operands of minimum and maximum share the gradient.
TD_BINARY(minimum, a, b);
TD_BINARY(maximum, a, b);
TD_TERNARY(clip, x, low, high); // minimum(maximum(x, low), high)

// Integers and bools give f32 in these three groups.
TD_UNARY(sin);
TD_UNARY(cos);
TD_UNARY(tan);
TD_UNARY(arcsin);
TD_UNARY(arccos);
TD_UNARY(arctan);
TD_BINARY(arctan2, y, x);

TD_UNARY(sinh);
TD_UNARY(cosh);
TD_UNARY(tanh);
TD_UNARY(arcsinh);
TD_UNARY(arccosh);
TD_UNARY(arctanh);

TD_UNARY(exp);
TD_UNARY(exp2);
TD_UNARY(expm1);
TD_UNARY(log);
TD_UNARY(log2);
TD_UNARY(log10);
TD_UNARY(log1p);
TD_UNARY(erf);
TD_UNARY(erfc);

// Rounding keeps the dtype, and has a zero gradient.
TD_UNARY(floor);
TD_UNARY(ceil);
TD_UNARY(trunc);
TD_UNARY(round); // halves go to the even neighbour

// These give bool. The logical functions take any dtype, and all but zero as true.
TD_BINARY(equal, a, b);
TD_BINARY(not_equal, a, b);
TD_BINARY(less, a, b);
TD_BINARY(less_equal, a, b);
TD_BINARY(greater, a, b);
TD_BINARY(greater_equal, a, b);
TD_UNARY(isnan);
TD_UNARY(isinf);
TD_UNARY(isfinite);
TD_BINARY(logical_and, a, b);
TD_BINARY(logical_or, a, b);
TD_BINARY(logical_xor, a, b);
TD_UNARY(logical_not);

// For integers and, but for the shifts, bools. A negative count, or one past the width, shifts every bit out.
TD_BINARY(bitwise_and, a, b);
TD_BINARY(bitwise_or, a, b);
TD_BINARY(bitwise_xor, a, b);
TD_UNARY(bitwise_not);
TD_BINARY(left_shift, x, count);
TD_BINARY(right_shift, x, count); // a signed integer keeps its sign

// `a` where `condition`, a bool tensor, is true, and `b` elsewhere.
TD_TERNARY(where, condition, a, b);

// Activations.
TD_UNARY(relu);
TD_BINARY(leaky_relu, x, slope); // x * slope below zero
TD_UNARY(sigmoid);
TD_UNARY(softplus);          // log(1 + exp(x))
TD_UNARY(silu);              // x * sigmoid(x)
TD_UNARY(gelu);              // x times the normal distribution's share below x
TD_UNARY(gelu_tanh);         // its approximation by tanh, as in GPT-2
TD_BINARY(swiglu, gate, up); // silu(gate) * up

#undef TD_UNARY
#undef TD_BINARY
#undef TD_TERNARY

// x in another dtype, laid out as above, or x itself if it has that one. Floats round to nearest even. A
// float becomes an integer by truncation, stopping at the dtype's limits, and NaN becomes 0. An integer wraps
// around into a narrower one. All but zero become true.
td_tensor *td_cast(td_context *c, td_tensor *x, td_dtype dtype);
td_tensor *td_cast_into(td_context *c, td_tensor *out, td_tensor *x); // to out's dtype

// A contiguous copy. The into-form broadcasts x to out's shape, and converts it as td_cast does.
td_tensor *td_copy(td_context *c, td_tensor *x);
td_tensor *td_copy_into(td_context *c, td_tensor *out, td_tensor *x);

// The functions above but cast and copy, by name: "add" is td_add.

// The name of function number `index`, from 0, or NULL past the last.
const char *td_element_name(int index);

// How many operands a function takes; 0 if there is none of that name.
int td_element_arity(const char *name);

// td_NAME and td_NAME_into. They also fail on an unknown name or the wrong count.
td_tensor *td_element(td_context *c, const char *name, td_tensor *const *operands, int count);
td_tensor *td_element_into(td_context *c, const char *name, td_tensor *out, td_tensor *const *operands,
                           int count);

// Whether td_NAME_into can write its result over operand number `onto` with no temporary: that operand is
// writable, is not broadcast and has the result's dtype, and any other that overlaps it is the same view.
// Fails as td_element does.
bool td_element_can_run_in_place(td_context *c, const char *name, td_tensor *const *operands, int count,
                                 int onto);

// For any op with an into-form, named as "softmax" is for td_softmax_into: whether `out` may be the very view
// that its first operand is, at no cost in temporaries of that size. Where it may not, the result is still
// right. False for any other name.
bool td_can_run_in_place(const char *name);

TD_API_END
#endif
