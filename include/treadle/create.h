// Builders of tensors, and single elements. None has a gradient or runs in place. Numbers are converted to
// the dtype as td_cast converts them. See also td_from_array in tensor.h, and random.h.
#ifndef TREADLE_CREATE_H
#define TREADLE_CREATE_H

#include "treadle/common.h"

TD_API_BEGIN

td_tensor *td_zeros(td_context *c, td_dtype dtype, td_shape shape);
td_tensor *td_ones(td_context *c, td_dtype dtype, td_shape shape);
td_tensor *td_full(td_context *c, td_dtype dtype, td_shape shape, double value);

// Sets every element of `out`, and returns it.
td_tensor *td_full_into(td_context *c, td_tensor *out, double value);

// The values in row-major order. It fails unless `count` is the shape's number of elements.
td_tensor *td_from_values(td_context *c, td_dtype dtype, td_shape shape, const double *values, size_t count);

// td_from_values(c, TD_F32, TD_SHAPE(2, 2), TD_VALUES(1, 2, 3, 4))
#define TD_VALUES(...) TD_LIST(double, __VA_ARGS__)

// Calls `element` once for each index, in row-major order. Under capture the result is a constant.
td_tensor *td_from_function(td_context *c, td_dtype dtype, td_shape shape,
                            double (*element)(const int64_t *index, void *user), void *user);

// start, start + step, ... up to but without `stop`. With a whole start and step they are integers, which
// wrap around in a narrow dtype.
td_tensor *td_arange(td_context *c, td_dtype dtype, double start, double stop, double step);

// `count` evenly spaced values, the first `start` and the last `stop`.
td_tensor *td_linspace(td_context *c, td_dtype dtype, double start, double stop, int64_t count);

// The same two in out's dtype. `out` has the result's shape, and is returned.
td_tensor *td_arange_into(td_context *c, td_tensor *out, double start, double stop, double step);
td_tensor *td_linspace_into(td_context *c, td_tensor *out, double start, double stop, int64_t count);

// Ones on the diagonal and zeros elsewhere.
td_tensor *td_eye(td_context *c, td_dtype dtype, int64_t rows, int64_t columns);

// [queries, keys], where the last query lines up with the last key. A float mask is added to scores: 0 where
// the query sees the key and -infinity where the key comes later. Other dtypes have 1 and 0 there.
td_tensor *td_causal_mask(td_context *c, td_dtype dtype, int64_t queries, int64_t keys);

typedef struct td_window_options {
    td_dtype dtype;
    bool symmetric; // default: periodic, which is the symmetric window of size + 1 without its last sample
    double alpha;   // Hamming's alpha - (1 - alpha) cos(t), from 0 to 1; default: 0.54. ONNX has 25 / 46
} td_window_options;

// The cosine windows of signal processing, with NumPy's and PyTorch's coefficients. One of size 1 is [1].
td_tensor *td_blackman_window(td_context *c, int64_t size, td_window_options options);
td_tensor *td_hann_window(td_context *c, int64_t size, td_window_options options);
td_tensor *td_hamming_window(td_context *c, int64_t size, td_window_options options);
td_tensor *td_blackman_window_into(td_context *c, td_tensor *out, int64_t size, td_window_options options);
td_tensor *td_hann_window_into(td_context *c, td_tensor *out, int64_t size, td_window_options options);
td_tensor *td_hamming_window_into(td_context *c, td_tensor *out, int64_t size, td_window_options options);

// One element, by an index for each axis; negative ones count from the end: td_get(c, x, TD_INDEX(0, -1)).
// td_get returns NaN on failure, and fails under capture. For a row, td_slice it and read or write that.
double td_get(td_context *c, td_tensor *x, const int64_t *index, size_t count);
void td_set(td_context *c, td_tensor *x, const int64_t *index, size_t count, double value);
#define TD_INDEX(...) TD_LIST(int64_t, __VA_ARGS__)

TD_API_END
#endif
