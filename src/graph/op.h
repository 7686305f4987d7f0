// How an op is defined and applied. An op's function checks its arguments and works out the result's dtype
// and shape; the calls here then run its kernel now or add it to the capture, and put it on the tape.
#pragma once

#include "graph/tape.h"

// The strides that a kernel can write. Any other `out` is written through a contiguous copy.
typedef enum output_strides {
    OUTPUTS_CONTIGUOUS,
    OUTPUTS_UNIT_LAST_STRIDE,
    OUTPUTS_ANY_STRIDES
} output_strides;

typedef struct op {
    const char *name;
    kernel_id kernel;
    size_t options_size;         // options are plain bytes: they are copied and compared
    gradient_function *gradient; // NULL if none flows through
    output_strides strides;
    unsigned in_place;  // bit i: the kernel is right when output 0 is the very view that input i is
    bool extends_input; // output 0 starts as a copy of input 0, which the kernel skips when it runs in place
    bool updates;       // the outputs are read as well as written
    bool cheap;         // about as fast to compute again as to read back

    // Where a device's products can round to bf16, a plan stores a value in bf16 if that changes no result.
    unsigned rounds_inputs; // bit i: the kernel rounds input i so, and also takes it as bf16
    unsigned writes_bf16;   // bit i: it can write output i as bf16
} op;

// The map kernel without a gradient. Its options are a `program`.
extern const op map_op;

// TENSORS(a, b) is the two arguments "array, count". Optional operands may be NULL.
#define TENSORS(...) (td_tensor *[]){__VA_ARGS__}, TD_COUNT(__VA_ARGS__)

// The `out` of an op's allocating form. It is not NULL, so that an into-form can refuse that.
extern td_tensor fresh_result;
#define FRESH (&fresh_result)

// Applies an op with one output, and returns it. That is a new tensor if `out` is FRESH. Otherwise it is
// `out`, which must have this dtype and shape, and gets the values that copies of the inputs would give,
// however they overlap.
td_tensor *op_apply(td_context *c, const op *o, const void *options, td_tensor *const *inputs,
                    int input_count, td_tensor *out, td_dtype dtype, int rank, const int64_t *sizes);

// Applies an op to outputs that the caller has just made with tensor_new.
bool op_apply_to(td_context *c, const op *o, const void *options, td_tensor *const *inputs, int input_count,
                 td_tensor *const *outputs, int output_count);

// The two halves of op_apply, for ops that need them apart.

// Whether an into-form may write a result of this dtype and shape, made from `inputs`, to `out`.
bool op_check_out(td_context *c, const char *name, td_tensor *const *inputs, int input_count,
                  const td_tensor *out, td_dtype dtype, int rank, const int64_t *sizes);

// Whether the kernel can write `out` itself, given its strides and how it overlaps the inputs.
bool op_writes_directly(const op *o, td_tensor *const *inputs, int input_count, const td_tensor *out);

// Runs or captures the kernel and nothing more: no tape, and no care for overlap or strides.
bool op_launch(td_context *c, const op *o, const void *options, td_tensor *const *inputs, int input_count,
               td_tensor *const *outputs, int output_count);

// An untracked copy from `from`, broadcast and converted, to `to`. They do not overlap.
bool op_copy(td_context *c, td_tensor *to, td_tensor *from);
