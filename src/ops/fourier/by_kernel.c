// Fourier transforms on the kernel, which does many short ones at once. A long one is cut into two shorter
// (Cooley and Tukey), or, where its length has a large prime factor, becomes a convolution (Bluestein).
#include <math.h>

#include "base/numbers.h"
#include "ops/fourier/transform.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/view.h"

enum { SIGNALS = -3, SAMPLES = -2, PARTS = -1 }; // axes
enum { FEWEST_SIGNALS = 8 };                     // that are worth a vector

static bool has_no_factor_above(int64_t n, int64_t limit) {
    for (int64_t factor = 2; factor <= limit && n > limit; factor++)
        while (n % factor == 0)
            n /= factor;
    return n <= limit;
}

static td_tensor *swapped(td_context *c, td_tensor *x) {
    return x ? td_transpose(c, x, SIGNALS, SAMPLES) : NULL;
}

// What the kernel does besides a transform, and how its result is to lie.
typedef struct extras {
    td_tensor *factors;
    int64_t period;
    bool signals_last; // whether neighbours in memory are signals, and not frequencies
} extras;

static td_tensor *at_once(td_context *c, td_tensor *x, transform t, extras e) {
    static const op o = {"fourier", KERNEL_FOURIER, sizeof(fourier_options)};
    if (!context_ok(c)) return NULL;
    td_shape shape = td_shape_of(x);
    int64_t *sizes = shape.sizes + shape.rank;
    sizes[e.signals_last ? SAMPLES : SIGNALS] = td_size(x, SIGNALS);
    sizes[e.signals_last ? SIGNALS : SAMPLES] = t.frequencies, sizes[PARTS] = t.parts;
    td_tensor *y = tensor_new(c, TD_F32, shape.rank, shape.sizes);
    if (e.signals_last) y = swapped(c, y);
    op_launch(c, &o, &(fourier_options){t.length, t.sign, e.period, t.scale}, TENSORS(x, e.factors), &y, 1);
    return y;
}

// The samples, padded to a * b, as b signals of a.
static td_tensor *columns_of(td_context *c, td_tensor *x, int64_t a, int64_t b) {
    if (!x) return NULL;
    td_shape shape = td_shape_of(x);
    int64_t *sizes = shape.sizes + ++shape.rank, rows = smaller(divide_up(td_size(x, SAMPLES), b), a);
    sizes[SIGNALS] = rows, sizes[SAMPLES] = b, sizes[PARTS] = td_size(x, PARTS);
    return swapped(c, td_reshape(c, fitted(c, x, SAMPLES, rows * b), shape));
}

// The factors lack x's leading axes.
static td_tensor *spread_over(td_context *c, td_tensor *factors, const td_tensor *x) {
    if (!factors || !x) return NULL;
    td_shape shape = td_shape_of(x);
    shape.sizes[shape.rank - 1] = 2;
    return td_expand(c, factors, shape);
}

// The length has no prime factor above LARGEST_RADIX.
static td_tensor *by_factors(td_context *c, td_tensor *x, transform t, extras e) {
    if (!context_ok(c)) return NULL;
    int64_t a = smaller((int64_t)sqrt((double)t.length), LONGEST_FOURIER);
    while (t.length % a != 0)
        a--;
    if (t.length <= LONGEST_FOURIER && (td_size(x, SIGNALS) >= FEWEST_SIGNALS || a < FEWEST_SIGNALS)) {
        e.factors = spread_over(c, e.factors, x);
        return at_once(c, x, t, e);
    }
    int64_t b = t.length / a, rows = divide_up(t.frequencies, a);
    td_shape shape = td_shape_of(x);
    shape.sizes[shape.rank + SAMPLES] = rows * a, shape.sizes[shape.rank + PARTS] = t.parts;
    x = columns_of(c, x, a, b);
    e = (extras){spread_over(c, columns_of(c, e.factors, a, b), x), t.length};
    x = swapped(c, at_once(c, x, (transform){a, a, 2, t.sign, 1}, e));
    x = by_factors(c, x, (transform){b, rows, t.parts, t.sign, t.scale}, (extras){.signals_last = true});
    return td_narrow(c, td_reshape(c, swapped(c, x), shape), SAMPLES, 0, t.frequencies);
}

// exp(sign * pi i * k^2 / n) for so many k from `first`, as [count, 2].
static td_tensor *chirp(td_context *c, int64_t first, int64_t count, int64_t sign, int64_t n) {
    td_tensor *k = td_arange(c, TD_I64, (double)first, (double)(first + count), 1);
    td_tensor *steps = td_multiply(c, k, sign < 0 ? k : td_negative(c, k));
    return td_contiguous(c, td_transpose(c, roots_of_one(c, steps, 2 * n, TD_F32), 0, 1));
}

// Since 2 j k = j^2 + k^2 - (k - j)^2, the sum over j is a convolution with a chirp.
static td_tensor *by_chirps(td_context *c, td_tensor *x, transform t) {
    int64_t samples = larger(td_size(x, SAMPLES), 1), span = samples - 1 + t.frequencies;
    int64_t length = round_up(span, 256);
    while (!has_no_factor_above(length, 7))
        length += 256;
    transform forward = {length, length, 2, -1, 1}, backward = {length, span, 2, 1, t.scale / (double)length};
    td_tensor *ends = chirp(c, 0, larger(samples, t.frequencies), t.sign, t.length);
    td_tensor *filter = td_unsqueeze(c, chirp(c, 1 - samples, span, -t.sign, t.length), 0);
    filter = td_squeeze(c, by_factors(c, filter, forward, (extras){0}), TD_AXES(0));
    x = by_factors(c, x, forward, (extras){td_narrow(c, ends, 0, 0, td_size(x, SAMPLES))});
    x = td_narrow(c, by_factors(c, x, backward, (extras){filter}), SAMPLES, samples - 1, t.frequencies);

    // A transform of length 1 only multiplies.
    x = td_unsqueeze(c, x, SAMPLES);
    ends = td_unsqueeze(c, td_narrow(c, ends, 0, 0, t.frequencies), SAMPLES);
    x = at_once(c, x, (transform){1, 1, t.parts, t.sign, 1}, (extras){spread_over(c, ends, x)});
    return td_squeeze(c, x, TD_AXES(SAMPLES));
}

static void transform_gradient(td_context *c, gradient_call *call) {
    const transform *t = call_options(call);
    const int64_t *sizes = call_input_layout(call, 0)->sizes;
    transform back = {t->length, sizes[2], sizes[3], -t->sign, t->scale};
    call_give(c, call, 0, transform_by_kernel(c, call_gradient(call, 0), back));
}

// The kernel's vectors run along the second axis. The result lies as [outer, frequencies, inner, parts] if it
// can.
td_tensor *transform_by_kernel(td_context *c, td_tensor *x, transform t) {
    if (!context_ok(c)) return NULL;
    bool tracking = td_set_tracking(c, false), turns = td_size(x, 1) < smaller(td_size(x, 0), FEWEST_SIGNALS);
    td_tensor *y = turns ? td_transpose(c, x, 0, 1) : x;
    y = has_no_factor_above(t.length, LARGEST_RADIX) ? by_factors(c, y, t, (extras){.signals_last = !turns})
                                                     : by_chirps(c, y, t);
    if (turns) y = td_transpose(c, y, 0, 1);
    td_set_tracking(c, tracking);
    tape_record(c, "fourier", transform_gradient, &t, sizeof t, &x, 1, &y, 1);
    return y;
}
