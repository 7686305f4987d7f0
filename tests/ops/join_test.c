// Concatenating, stacking and padding.
#include "general.h"

static void parts_join_along_any_axis(void **state) {
    td_context *c = *state;
    td_tensor *a = counting(c, TD_SHAPE(2, 2)), *b = td_transpose(c, a, 0, 1),
              *column = td_ones(c, TD_F64, TD_SHAPE(2, 1));
    assert_holds(c, td_concatenate(c, TD_TENSORS(a, b), 0), 0, 1, 2, 3, 0, 2, 1, 3);
    td_tensor *wide = td_concatenate(c, TD_TENSORS(a, td_zeros(c, TD_I8, TD_SHAPE(2, 0)), column), -1);
    assert_holds(c, wide, 0, 1, 1, 2, 3, 1);
    assert_int_equal(td_dtype_of(wide), TD_F64);
    assert_holds(c, td_stack(c, TD_TENSORS(a, b), -1), 0, 0, 1, 2, 2, 1, 3, 3);
    assert_shape(td_stack(c, TD_TENSORS(column, column, column), 1), 2, 3, 1);
    assert_holds(c, td_stack(c, TD_TENSORS(td_scalar(c, 4), td_scalar(c, 5)), 0), 4, 5);
}

static void the_output_may_overlap_the_parts(void **state) {
    td_context *c = *state;
    td_tensor *x = counting(c, TD_SHAPE(4));
    assert_holds(c,
                 td_concatenate_into(c, x, TD_TENSORS(td_narrow(c, x, 0, 1, 3), td_narrow(c, x, 0, 0, 1)), 0),
                 1, 2, 3, 0);
    assert_holds(c, td_pad_into(c, x, td_narrow(c, x, 0, 0, 2), (td_pad_options){{1}, {1}, .value = 9}), 9, 1,
                 2, 9);
    td_stack_into(c, td_reshape(c, x, TD_SHAPE(2, 2)),
                  TD_TENSORS(LISTED(c, TD_F32, 1, 2), LISTED(c, TD_F32, 3, 4)), 1);
    assert_holds(c, x, 1, 3, 2, 4);
}

static void padding_follows_numpys_modes(void **state) {
    td_context *c = *state;
    td_tensor *x = LISTED(c, TD_I32, 1, 2, 3), *square = counting(c, TD_SHAPE(2, 2));
    assert_holds(c, td_pad(c, x, (td_pad_options){{2}, {5}, TD_PAD_EDGE}), 1, 1, 1, 2, 3, 3, 3, 3, 3, 3);
    assert_holds(c, td_pad(c, x, (td_pad_options){{2}, {5}, TD_PAD_REFLECT}), 3, 2, 1, 2, 3, 2, 1, 2, 3, 2);
    assert_holds(c, td_pad(c, x, (td_pad_options){{2}, {5}, TD_PAD_WRAP}), 2, 3, 1, 2, 3, 1, 2, 3, 1, 2);
    assert_holds(c, td_pad(c, square, (td_pad_options){{1, 0}, {0, 1}, .value = 7}), 7, 7, 7, 0, 1, 7, 2, 3,
                 7);
    assert_holds(c, td_pad(c, square, (td_pad_options){{1, 0}, {0, 1}, TD_PAD_REFLECT}), 2, 3, 2, 0, 1, 0, 2,
                 3, 2);
    assert_holds(c, td_pad(c, td_zeros(c, TD_F32, TD_SHAPE(0)), (td_pad_options){{1}, {1}, .value = 7}), 7,
                 7);
}

static td_tensor *joined_case(td_context *c, td_tensor *const *inputs, const void *user) {
    int number = *(const int *)user;
    if (number <= TD_PAD_WRAP)
        return td_pad(c, inputs[0], (td_pad_options){{1, 4}, {2, 0}, (td_pad_mode)number});
    return (number % 2 ? td_stack : td_concatenate)(c, TD_TENSORS(inputs[0], inputs[1], inputs[0]), 1);
}

static void gradients_match_differences(void **state) {
    td_context *c = *state;
    for (int number = 0; number < 6; number++)
        assert_gradients(c, joined_case, &number, precise_noise(c, TD_SHAPE(2, 3)),
                         precise_noise(c, TD_SHAPE(2, 3)));
}

static void parts_that_do_not_fit_are_named(void **state) {
    td_context *c = *state;
    td_tensor *a = counting(c, TD_SHAPE(2, 2)), *b = counting(c, TD_SHAPE(2, 3));
    td_concatenate(c, TD_TENSORS(a, b), 0);
    assert_refused(c, "concatenate: part 1 is [2, 3], but part 0 is [2, 2]");
    td_stack(c, TD_TENSORS(a, NULL), 0);
    assert_refused(c, "stack: part 1 is NULL");
    td_concatenate(c, &a, 0, 0);
    assert_refused(c, "concatenate: cannot join 0 parts");
    td_pad(c, a, (td_pad_options){{-1}});
    assert_refused(c, "pad: cannot add -1 before and 0 after axis 0 of [2, 2]");
    td_pad(c, a, (td_pad_options){{0, 0, 1}});
    assert_refused(c, "axis 2 of [2, 2]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(parts_join_along_any_axis),       CONTEXT_TEST(the_output_may_overlap_the_parts),
        CONTEXT_TEST(padding_follows_numpys_modes),    CONTEXT_TEST(gradients_match_differences),
        CONTEXT_TEST(parts_that_do_not_fit_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
