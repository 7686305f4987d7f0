// The cumulative sum and the softmaxes against plain loops in f64.
#include "general.h"

enum { CUMSUM, SOFTMAX, LOG_SOFTMAX, KINDS };

static td_tensor *(*const forms[KINDS])(td_context *, td_tensor *, int) = {td_cumsum, td_softmax,
                                                                           td_log_softmax};
static td_tensor *(*const into_forms[KINDS])(td_context *, td_tensor *, td_tensor *,
                                             int) = {td_cumsum_into, td_softmax_into, td_log_softmax_into};

static const double *by_loop(td_context *c, int kind, td_tensor *x, int axis) {
    const double *values = values_of(c, x);
    double *y = doubles(c, td_count(x));
    int64_t length = td_size(x, axis), step = td_stride(td_copy(c, x), axis);
    for (int64_t line = 0; line < td_count(x) / length; line++) {
        int64_t first = line / step * step * length + line % step, end = first + length * step;
        double sum = 0, powers = 0;
        for (int64_t i = first; i < end; i += step)
            y[i] = sum += values[i], powers += exp(values[i]);
        for (int64_t i = first; kind != CUMSUM && i < end; i += step)
            y[i] = kind == SOFTMAX ? exp(values[i]) / powers : values[i] - log(powers);
    }
    return y;
}

static void each_agrees_with_a_loop(void **state) {
    td_context *c = *state;
    for (int trial = 0; trial < 400; trial++) {
        td_scope scope = td_scope_begin(c);
        int kind = trial % KINDS;
        td_tensor *x = any_view(c, any_dtype(), any_shape(trial % 8 ? 2000 : 100000), -6, 7);
        int axis = (int)noise_below(td_rank(x));
        const double *expected = by_loop(c, kind, x, axis);
        td_tensor *y = forms[kind](c, x, axis);
        if (td_dtype_of(y) == TD_F32)
            assert_values(c, y, expected, 2e-6);
        else
            assert_rounds_to(c, y, expected);
        td_tensor *out = td_dtype_of(x) == td_dtype_of(y) && noise_below(2)
                             ? x
                             : any_view_of(c, td_zeros(c, td_dtype_of(y), td_shape_of(y)));
        assert_close(c, into_forms[kind](c, out, x, axis - td_rank(x)), y, 0);
        td_scope_end(c, scope);
    }
}

static void extreme_logits_stay_finite(void **state) {
    td_context *c = *state;
    assert_holds(c, td_softmax(c, LISTED(c, TD_F32, 1e30, 1e30, -INFINITY), 0), 0.5, 0.5, 0);
    assert_holds(c, td_log_softmax(c, LISTED(c, TD_F32, -5000, -6000), 0), 0, -1000);
    assert_holds(c, td_softmax(c, LISTED(c, TD_F32, 1, NAN, 2), 0), NAN, NAN, NAN);

    td_tensor *masked = td_track(c, LISTED(c, TD_F32, -INFINITY, -INFINITY)), *y = td_softmax(c, masked, 0);
    td_backward(c, y, LISTED(c, TD_F32, 1, 2));
    assert_holds(c, y, 0, 0);
    assert_holds(c, td_grad(masked), 0, 0);
    assert_holds(c, td_log_softmax(c, masked, 0), -INFINITY, -INFINITY);
}

static void scalars_empty_tensors_and_overlap_work(void **state) {
    td_context *c = *state;
    assert_holds(c, td_softmax(c, td_scalar(c, 7), -1), 1);
    assert_holds(c, td_cumsum(c, td_integer(c, 7), 0), 7);
    assert_shape(td_softmax(c, td_zeros(c, TD_F32, TD_SHAPE(3, 0)), 1), 3, 0);
    td_tensor *x = counting(c, TD_SHAPE(5));
    td_cumsum_into(c, td_narrow(c, x, 0, 1, 4), td_narrow(c, x, 0, 0, 4), 0);
    assert_holds(c, x, 0, 0, 1, 3, 6);
    td_softmax(c, x, 1);
    assert_refused(c, "softmax: no axis 1 among 1");
}

static td_tensor *apply_case(td_context *c, td_tensor *const *inputs, const void *user) {
    int number = *(const int *)user;
    return forms[number % KINDS](c, inputs[0], number / KINDS);
}

static void gradients_match_differences(void **state) {
    for (int number = 0; number < 3 * KINDS; number++)
        assert_gradients(*state, apply_case, &number, precise_noise(*state, TD_SHAPE(2, 3, 4)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_agrees_with_a_loop),
        CONTEXT_TEST(extreme_logits_stay_finite),
        CONTEXT_TEST(scalars_empty_tensors_and_overlap_work),
        CONTEXT_TEST(gradients_match_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
