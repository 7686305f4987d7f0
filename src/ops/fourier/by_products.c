// Fourier transforms as matrix products, for f64 and for a GPU. A short one is a single product; a long one
// is cut into two shorter (Cooley and Tukey), or, where its length is prime, becomes a convolution
// (Bluestein).
//
// Inside, signals are planes [count, 2, length]: the real parts, and then the imaginary.
#include <math.h>

#include "ops/fourier/transform.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/product.h"
#include "treadle/view.h"

enum { LONGEST_FACTOR = 64, LONGEST_PRIME = 256, LONGEST_FRAME = 512 }; // that is transformed by one product

// roots_of_one for each i * j: [2, rows, columns].
static td_tensor *root_table(td_context *c, int64_t rows, int64_t columns, int64_t period, td_dtype dtype) {
    td_tensor *all = td_arange(c, TD_I64, 0, (double)period, 1);
    td_tensor *steps =
        td_multiply(c, td_unsqueeze(c, td_narrow(c, all, 0, 0, rows), 1), td_narrow(c, all, 0, 0, columns));
    return td_take(c, roots_of_one(c, all, period, dtype), td_fmod(c, steps, td_integer(c, period)), 1);
}

// x [count, 2, ...] times w [2, ...], as complex numbers.
static td_tensor *turned(td_context *c, td_tensor *x, td_tensor *w) {
    td_tensor *real = td_slice(c, w, TD_AT(0)), *imaginary = td_slice(c, w, TD_AT(1));
    td_tensor *signs = td_stack(c, TD_TENSORS(td_negative(c, imaginary), imaginary), 0);
    return td_add(c, td_multiply(c, x, real), td_multiply(c, td_flip(c, x, TD_AXES(1)), signs));
}

static td_tensor *forward(td_context *c, td_tensor *x);

// Swapping the two planes before and after a transform runs it backward.
static td_tensor *backward(td_context *c, td_tensor *x) {
    return td_flip(c, forward(c, td_flip(c, x, TD_AXES(1))), TD_AXES(1));
}

static td_tensor *by_one_product(td_context *c, td_tensor *x, int64_t count, int64_t n) {
    td_tensor *w = root_table(c, n, n, n, td_dtype_of(x));
    td_tensor *real = td_slice(c, w, TD_AT(0)), *imaginary = td_slice(c, w, TD_AT(1));
    td_tensor *matrix = td_stack(c, TD_TENSORS(real, imaginary), 1);
    if (td_size(x, 1) == 2)
        matrix = td_concatenate(
            c, TD_TENSORS(matrix, td_stack(c, TD_TENSORS(td_negative(c, imaginary), real), 1)), 0);
    int64_t depth = td_size(x, 1) * n;
    td_tensor *y =
        td_matmul(c, td_reshape(c, x, TD_SHAPE(count, depth)), td_reshape(c, matrix, TD_SHAPE(depth, 2 * n)));
    return td_reshape(c, y, TD_SHAPE(count, 2, n));
}

// Transforms x [count, planes, a, b] along axis 2, to give [count, 2, b, a].
static td_tensor *down_columns(td_context *c, td_tensor *x, int64_t count, int64_t a, int64_t b) {
    x = td_reshape(c, td_permute(c, x, TD_AXES(0, 3, 1, 2)), TD_SHAPE(count * b, td_size(x, 1), a));
    return td_transpose(c, td_reshape(c, forward(c, x), TD_SHAPE(count, b, 2, a)), 1, 2);
}

static td_tensor *by_factors(td_context *c, td_tensor *x, int64_t count, int64_t a, int64_t b) {
    td_tensor *y = down_columns(c, td_reshape(c, x, TD_SHAPE(count, td_size(x, 1), a, b)), count, a, b);
    y = down_columns(c, turned(c, y, root_table(c, b, a, a * b, td_dtype_of(x))), count, b, a);
    return td_reshape(c, td_transpose(c, y, 2, 3), TD_SHAPE(count, 2, a * b));
}

// Since 2 j k = j^2 + k^2 - (k - j)^2, the sum over j is a convolution with a chirp.
static td_tensor *by_chirps(td_context *c, td_tensor *x, int64_t n) {
    int64_t length = 1;
    while (length < 2 * n - 1)
        length *= 2;
    if (td_size(x, 1) == 1) x = td_pad(c, x, (td_pad_options){.after = {0, 1}});
    td_tensor *squares = td_square(c, td_arange(c, TD_I64, (double)(1 - n), (double)n, 1));
    td_tensor *chirp = roots_of_one(c, td_narrow(c, squares, 0, n - 1, n), 2 * n, td_dtype_of(x));
    td_tensor *filter = td_unsqueeze(c, roots_of_one(c, td_negative(c, squares), 2 * n, td_dtype_of(x)), 0);
    filter = td_squeeze(c, forward(c, fitted(c, filter, -1, length)), TD_AXES(0));
    filter = td_divide(c, filter, td_scalar(c, (double)length));
    td_tensor *y = backward(c, turned(c, forward(c, fitted(c, turned(c, x, chirp), -1, length)), filter));
    return turned(c, td_narrow(c, y, 2, n - 1, n), chirp);
}

// x may lack its imaginary plane.
static td_tensor *forward(td_context *c, td_tensor *x) {
    if (!context_ok(c)) return NULL;
    int64_t count = td_size(x, 0), n = td_size(x, 2),
            factor = n <= LONGEST_FACTOR ? 1 : (int64_t)sqrt((double)n);
    while (n % factor != 0)
        factor--;
    td_scope scope = td_scope_begin(c);
    return td_scope_return(c, scope,
                           factor > 1           ? by_factors(c, x, count, factor, n / factor)
                           : n <= LONGEST_PRIME ? by_one_product(c, x, count, n)
                                                : by_chirps(c, x, n));
}

// Many short real signals [count, 1, n]: one product gives just the frequencies wanted, already in pairs.
static td_tensor *real_frames(td_context *c, td_tensor *x, int64_t half) {
    int64_t count = td_size(x, 0), n = td_size(x, 2);
    td_tensor *w =
        td_reshape(c, move_axis(c, root_table(c, n, half, n, td_dtype_of(x)), 0, -1), TD_SHAPE(n, 2 * half));
    return td_transpose(c, td_reshape(c, td_matmul(c, x, w), TD_SHAPE(count, half, 2)), 1, 2);
}

td_tensor *transform_by_products(td_context *c, td_tensor *x, transform t) {
    int64_t outer = td_size(x, 0), inner = td_size(x, 1), count = outer * inner;
    x = td_reshape(c, td_transpose(c, x, 2, 3), TD_SHAPE(count, td_size(x, 3), td_size(x, 2)));
    x = fitted(c, x, -1, t.length);
    bool frames = td_size(x, 1) == 1 && t.length <= LONGEST_FRAME && 4 * count >= t.length;
    x = t.sign > 0 ? backward(c, x) : frames ? real_frames(c, x, t.frequencies) : forward(c, x);
    x = td_slice(c, x, TD_ALL, TD_RANGE(0, t.parts), TD_RANGE(0, t.frequencies));
    if (t.scale != 1) x = td_multiply(c, x, td_scalar(c, t.scale));
    return td_transpose(c, td_reshape(c, x, TD_SHAPE(outer, inner, t.parts, t.frequencies)), 2, 3);
}
