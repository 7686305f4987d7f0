// Tracking, backward passes and users' own ops.
#include "support.h"

#include "treadle/treadle.h"

static td_tensor *parameter(td_context *c, double value) {
    return td_track(c, td_full(c, TD_F32, (td_shape){0}, value));
}

static void gradients_add_up_until_they_are_zeroed(void **state) {
    td_context *c = *state;
    td_tensor *x = parameter(c, 3), *y = td_add(c, td_multiply(c, x, x), x);
    assert_null(td_grad(x));
    td_backward(c, y, NULL);
    td_backward(c, y, td_scalar(c, 10));
    assert_true(td_item(c, td_grad(x)) == 77);
    td_zero_grad(c, x);
    assert_null(td_grad(x));
    td_backward(c, y, NULL);
    assert_true(td_item(c, td_grad(x)) == 7);
}

static void any_tracked_tensor_can_be_asked_for(void **state) {
    td_context *c = *state;
    td_tensor *x = parameter(c, 3), *middle = td_square(c, x), *unused = parameter(c, 1), *gradients[3];
    td_gradients(c, td_multiply(c, middle, td_detach(c, x)), NULL, (td_tensor *[]){x, middle, unused},
                 gradients, 3);
    assert_values(c, td_stack(c, gradients, 3, 0), ((double[]){18, 3, 0}), 0);
    assert_null(td_grad(x));
}

static void overwriting_what_a_backward_pass_needs_is_an_error(void **state) {
    td_context *c = *state;
    td_tensor *x = parameter(c, 3), *factor = td_full(c, TD_F32, (td_shape){0}, 2);
    td_tensor *product = td_multiply(c, x, factor), *sum = td_add(c, x, factor);
    td_full_into(c, factor, 5);
    td_backward(c, sum, NULL);
    assert_true(td_item(c, td_grad(x)) == 1);
    td_backward(c, product, NULL);
    assert_refused(c, "the gradient of multiply needs has been overwritten");
    td_add_into(c, x, x, factor);
    assert_refused(c, "an into-form has no gradient");
}

static void nothing_is_tracked_when_frozen_or_turned_off(void **state) {
    td_context *c = *state;
    td_tensor *x = parameter(c, 3);
    assert_true(td_set_tracking(c, false));
    assert_false(td_is_tracked(td_exp(c, x)));
    td_set_tracking(c, true);
    assert_true(td_is_tracked(td_exp(c, x)));
    td_freeze(c, x);
    td_backward(c, td_exp(c, x), NULL);
    assert_refused(c, "depends on no tracked tensor");
}

static void a_long_tape_needs_no_deep_stack(void **state) {
    td_context *c = *state;
    td_tensor *x = parameter(c, 1), *y = x;
    for (int i = 0; i < 100000; i++)
        y = td_reshape(c, y, i % 2 ? TD_SHAPE(1) : TD_SHAPE(1, 1));
    td_backward(c, y, NULL);
    assert_true(td_item(c, td_grad(x)) == 1);
}

static td_tensor *cube(td_context *c, td_tensor *const *x, void *user) {
    (void)user;
    return td_multiply(c, td_square(c, x[0]), x[0]);
}

static void cube_backward(td_context *c, td_tensor *const *x, td_tensor *y, td_tensor *dy, td_tensor **dx,
                          void *user) {
    (void)y, (void)user;
    dx[0] = td_multiply(c, dy, td_multiply(c, td_square(c, x[0]), td_scalar(c, 3)));
}

static td_tensor *apply_cube(td_context *c, td_tensor *const *x, const void *user) {
    (void)user;
    return td_apply(c, (td_custom_op){"cube", cube, cube_backward}, x, 1);
}

static void a_user_can_add_an_op_with_its_own_gradient(void **state) {
    assert_gradients(*state, apply_cube, NULL, noisy(*state, TD_SHAPE(3, 4)));
}

static void differentiate(td_context *c, void *user) {
    td_tensor *x = parameter(c, 2), *gradient;
    td_gradients(c, td_add(c, apply_cube(c, &x, user), x), NULL, &x, &gradient, 1);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_survives_failed_allocations(differentiate, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(gradients_add_up_until_they_are_zeroed),
        CONTEXT_TEST(any_tracked_tensor_can_be_asked_for),
        CONTEXT_TEST(overwriting_what_a_backward_pass_needs_is_an_error),
        CONTEXT_TEST(nothing_is_tracked_when_frozen_or_turned_off),
        CONTEXT_TEST(a_long_tape_needs_no_deep_stack),
        CONTEXT_TEST(a_user_can_add_an_op_with_its_own_gradient),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
