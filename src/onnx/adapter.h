// How an ONNX operator is written: a short function that calls our own ops, and a row in its file's table.
//
// An adapter runs under capture, at once, or on the tape, and need not know which. It returns output 0 and
// fails as any op does; the runner adds the node's name, and releases whatever else the adapter made.
#pragma once

#include "tensor/tensor.h"
#include "treadle/convolution.h"
#include "treadle/create.h"
#include "treadle/einsum.h"
#include "treadle/element.h"
#include "treadle/fourier.h"
#include "treadle/gradient.h"
#include "treadle/index.h"
#include "treadle/normalization.h"
#include "treadle/onnx.h"
#include "treadle/plan.h"
#include "treadle/product.h"
#include "treadle/quantize.h"
#include "treadle/reduce.h"
#include "treadle/resample.h"
#include "treadle/selection.h"
#include "treadle/sort.h"
#include "treadle/transformer.h"
#include "treadle/view.h"

enum { OLDEST_OPSET = 11, NEWEST_OPSET = 29, FEWEST_SLOTS = 16 };

// One node of a graph, with the tensors of one run. Both arrays have FEWEST_SLOTS entries or more.
typedef struct onnx_call {
    const char *operator_name;
    int opset;
    int input_count, output_count;
    td_tensor **in;  // NULL where an optional input is left out
    td_tensor **out; // the adapter sets those after the first, if output_wanted
    struct onnx_node *node;
    struct onnx_walk *walk;
    int variant;          // the row's
    struct region *lists; // those that the adapter was given
} onnx_call;

typedef td_tensor *adapter(td_context *c, onnx_call *n);

typedef struct onnx_operator {
    const char *name;
    adapter *adapt;
    int required;       // so many of the first inputs are never NULL
    int since;          // the oldest opset in which it means what it does in OLDEST_OPSET, if that is older
    unsigned untrained; // bit i: a weight that is input i is a setting or a statistic, not a parameter
    const char *limits; // what of the operator is refused, for the manual
    int variant;        // tells apart the operators that share an adapter
} onnx_operator;

// Each file of adapters has one such table, which ends in a row without a name. operators.c lists them.
extern const onnx_operator element_operators[], shape_operators[], creation_operators[], reduce_operators[],
    product_operators[], layer_operators[], attention_operators[], control_operators[], selection_operators[],
    convolution_operators[], normalization_operators[], resample_operators[], placement_operators[],
    signal_operators[], quantize_operators[], recurrent_operators[], linear_attention_operators[],
    detection_operators[], integer_product_operators[];

bool output_wanted(const onnx_call *n, int which);

// Attributes. One that is absent gives `otherwise`; one of another type than is asked for fails the run.
bool has_attribute(const onnx_call *n, const char *name);
int64_t attribute_int(const onnx_call *n, const char *name, int64_t otherwise);
double attribute_float(const onnx_call *n, const char *name, double otherwise);
td_dtype attribute_dtype(const onnx_call *n, const char *name, td_dtype otherwise); // 0 counts as absent
td_tensor *attribute_tensor(const onnx_call *n, const char *name);                  // or NULL

// An integer that is one of `rank` axes, as its number from the front. It is 0 after a failure.
int attribute_axis(const onnx_call *n, const char *name, int otherwise, int rank);

// Which of these texts a string is, from 0. The first is the default, and any other text fails the run.
#define attribute_choice(n, name, ...) attribute_choice_of(n, name, TD_LIST(const char *, __VA_ARGS__))
int attribute_choice_of(const onnx_call *n, const char *name, const char *const *choices, size_t count);

// A string, or entry `index` of a list of strings.
const char *attribute_text(const onnx_call *n, const char *name, const char *otherwise);
const char *attribute_text_at(const onnx_call *n, const char *name, size_t index, const char *otherwise);

// Lists, which live until the adapter returns. One that is absent, or follows a failure, is empty.
typedef struct integers {
    int count;
    const int64_t *at;
} integers;

typedef struct reals {
    int count;
    const double *at;
} reals;

integers attribute_ints(const onnx_call *n, const char *name);
reals attribute_floats(const onnx_call *n, const char *name);

static inline int64_t integer_or(integers list, int index, int64_t otherwise) {
    return index < list.count ? list.at[index] : otherwise;
}

// The values of an input that settles a shape or an option. If they depend on the model's data, these fail
// under capture, and the runner starts again without one.
integers input_ints(const onnx_call *n, int which);
reals input_floats(const onnx_call *n, int which);
int64_t input_int(const onnx_call *n, int which, int64_t otherwise); // of one element
double input_float(const onnx_call *n, int which, double otherwise);

integers tensor_ints(const onnx_call *n, td_tensor *x); // of any tensor

// Whether they can be read without that cost: they follow from the weights and the inputs' shapes.
bool input_is_known(const onnx_call *n, int which);

// For an adapter that will read x's values, or what it makes of them: it fails as input_ints would.
bool can_read(const onnx_call *n, const td_tensor *x);

// A number as an axis, and a list as distinct axes of `rank`, numbered from the front, or as a shape. They
// fail if it cannot be one.
int axis_from(td_context *c, int64_t axis, int rank);
td_axes axes_from(td_context *c, integers list, int rank);
td_shape shape_from(td_context *c, integers list);

// What `make` gives, which may read the inputs whose bits are set in `inputs`, and the attributes, but no
// other input nor its shape. If those inputs are constant or absent, it is made once for the model, outside
// any capture, and kept under `slot`. Otherwise the result is NULL, with no failure.
enum { PREPARED_SLOTS = 2 };
td_tensor *prepared(onnx_call *n, int slot, unsigned inputs, adapter *make);

// Fails with TD_ERROR_UNSUPPORTED and "WHAT is not supported". Returns NULL.
void *unsupported(td_context *c, const char *what);

// f16 and bf16 as f32, so that a formula of several ops is rounded once, when it is cast back.
static inline td_tensor *widened(td_context *c, td_tensor *x) {
    return td_dtype_of(x) == TD_F16 || td_dtype_of(x) == TD_BF16 ? td_cast(c, x, TD_F32) : x;
}

static inline td_tensor *cast_like(td_context *c, td_tensor *x, const td_tensor *like) {
    return td_cast(c, x, td_dtype_of(like));
}

// x times a number, or x itself if that is 1.
static inline td_tensor *scaled(td_context *c, td_tensor *x, double factor) {
    return factor == 1 ? x : td_multiply(c, x, td_scalar(c, factor));
}

// td_softmax, except that f16 is rounded after each step, as in the standard's definition and its tests.
td_tensor *standard_softmax(td_context *c, td_tensor *x, int axis);

// x as a matrix: its axes before `axis` make the rows, and the others the columns.
td_tensor *flattened(td_context *c, td_tensor *x, int axis);

// i64 0, 1, ... along an axis of x, with a shape that broadcasts against it.
td_tensor *positions_along(td_context *c, const td_tensor *x, int axis);
