// The Fourier transforms' arguments, and their real and inverse forms.
#include "treadle/fourier.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "ops/fourier/transform.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/view.h"

td_tensor *roots_of_one(td_context *c, td_tensor *steps, int64_t period, td_dtype dtype) {
    td_tensor *turns = td_cast(c, td_remainder(c, steps, td_integer(c, period)), TD_F64);
    td_tensor *angles = td_multiply(c, turns, td_scalar(c, -2 * M_PI / (double)period));
    return td_cast(c, td_stack(c, TD_TENSORS(td_cos(c, angles), td_sin(c, angles)), 0), dtype);
}

td_tensor *fitted(td_context *c, td_tensor *x, int axis, int64_t length) {
    if (!x || td_size(x, axis) >= length) return td_narrow(c, x, axis, 0, length);
    td_pad_options padding = {0};
    padding.after[td_rank(x) + axis] = length - td_size(x, axis);
    return td_pad(c, x, padding);
}

// Of a real signal's spectrum [..., frequencies, 2], each frequency but 0 and length / 2 stands for its
// mirror image too.
static td_tensor *doubled(td_context *c, td_tensor *x, int64_t length) {
    td_tensor *counts = td_full(c, td_dtype_of(x), TD_SHAPE(td_size(x, -2), 2), 2);
    int64_t alone = length % 2 ? length : length / 2;
    td_copy_into(c, td_slice(c, counts, TD_STEP(0, TD_END, alone)), td_scalar(c, 1));
    return td_multiply(c, x, counts);
}

typedef struct direction {
    const char *name;
    bool inverse, real; // whether the signal, not the spectrum, is real
} direction;

static bool check_transform(td_context *c, direction d, const td_tensor *x, int *axis, int64_t *length) {
    if (!check_tensor(c, d.name, "x", x)) return false;
    bool pairs = d.inverse || !d.real;
    if (pairs ? td_rank(x) < 2 || td_size(x, -1) != 2 : td_rank(x) < 1 || td_rank(x) == TD_MAX_RANK)
        return refuse(c, "%s: x is %s, not %s", d.name, SHAPE_TEXT(x),
                      pairs ? "complex, with a last axis of 2" : "of one to seven axes");
    if (!check_axis(c, d.name, axis, td_rank(x) - pairs)) return false;
    if (*length == 0) *length = d.inverse && d.real ? 2 * (td_size(x, *axis) - 1) : td_size(x, *axis);
    return (*length > 0 && *length <= INT32_MAX) ||
           refuse(c, "%s: the length for x %s is %" PRId64 ", not from 1 to 2^31 - 1", d.name, SHAPE_TEXT(x),
                  *length);
}

static td_tensor *along(td_context *c, direction d, td_tensor *x, int axis, int64_t length) {
    if (!check_transform(c, d, x, &axis, &length)) return NULL;
    int64_t half = length / 2 + 1, parts = d.real && !d.inverse ? 1 : 2;
    bool to_real = d.real && d.inverse;
    transform t = {length, parts == 1 ? half : length, to_real ? 1 : 2, d.inverse ? 1 : -1,
                   d.inverse ? 1 / (double)length : 1};
    td_shape shape = td_shape_of(x), four = TD_SHAPE(1, shape.sizes[axis], 1, parts);
    shape.rank -= parts == 2;
    for (int other = 0; other < shape.rank; other++)
        if (other != axis) four.sizes[other < axis ? 0 : 2] *= shape.sizes[other];
    shape.sizes[axis] = t.frequencies;
    if (!to_real) shape.sizes[shape.rank++] = 2;

    td_scope scope = td_scope_begin(c);
    td_tensor *y = td_transpose(c, td_reshape(c, as_wide_float(c, x), four), 1, 2);
    y = td_narrow(c, y, 2, 0, smaller(four.sizes[1], to_real ? half : length));
    if (to_real) y = doubled(c, y, length);
    bool has_kernel = c->device->has_image_kernels && td_dtype_of(y) == TD_F32 && td_count(y) > 0;
    if (y) y = (has_kernel ? transform_by_kernel : transform_by_products)(c, y, t);
    y = td_reshape(c, td_transpose(c, y, 1, 2), shape);
    return end_op(c, scope, FRESH, td_contiguous(c, td_cast(c, y, averaged_dtype(td_dtype_of(x)))));
}

td_tensor *td_fft(td_context *c, td_tensor *x, int axis, int64_t length) {
    return along(c, (direction){"fft"}, x, axis, length);
}

td_tensor *td_ifft(td_context *c, td_tensor *x, int axis, int64_t length) {
    return along(c, (direction){"ifft", .inverse = true}, x, axis, length);
}

td_tensor *td_rfft(td_context *c, td_tensor *x, int axis, int64_t length) {
    return along(c, (direction){"rfft", .real = true}, x, axis, length);
}

td_tensor *td_irfft(td_context *c, td_tensor *x, int axis, int64_t length) {
    return along(c, (direction){"irfft", .inverse = true, .real = true}, x, axis, length);
}

td_tensor *td_stft(td_context *c, td_tensor *x, int64_t length, td_stft_options options) {
    td_tensor *window = options.window;
    if (!check_tensor(c, "stft", "x", x) || (window && !check_tensor(c, "stft", "window", window)))
        return NULL;
    int64_t hop = options.hop ? options.hop : larger(length / 4, 1), margin = options.center ? length / 2 : 0;
    if (td_rank(x) > TD_MAX_RANK - 2 || length < 1 || hop < 1 || margin >= td_size(x, -1) ||
        length > td_size(x, -1) + 2 * margin)
        return refuse(c, "stft: x %s has no frames of %" PRId64 " every %" PRId64, SHAPE_TEXT(x), length,
                      hop);
    if (window && (td_rank(window) != 1 || td_size(window, 0) > length))
        return refuse(c, "stft: window is %s, not a vector of at most %" PRId64, SHAPE_TEXT(window), length);

    td_scope scope = td_scope_begin(c);
    td_pad_options ends = {.mode = TD_PAD_REFLECT};
    ends.before[td_rank(x) - 1] = ends.after[td_rank(x) - 1] = margin;
    td_tensor *frames = as_wide_float(c, margin ? td_pad(c, x, ends) : x);
    frames = td_sliding_windows(c, frames, -1, length, hop);
    if (window) {
        int64_t spare = length - td_size(window, 0);
        window = td_pad(c, window, (td_pad_options){{spare / 2}, {spare - spare / 2}});
        frames = td_multiply(c, frames, td_cast(c, window, td_dtype_of(frames)));
    }
    td_tensor *y = td_transpose(c, td_rfft(c, frames, -1, 0), -3, -2);
    return end_op(c, scope, FRESH, td_cast(c, y, averaged_dtype(td_dtype_of(x))));
}
