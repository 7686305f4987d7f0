// The losses against their formulas.
#include "ops/general.h"

#include "treadle/loss.h"

static void losses_follow_their_formulas(void **state) {
    td_context *c = *state;
    assert_holds(c, td_mean_squared_error(c, LISTED(c, TD_U8, 1, 2), LISTED(c, TD_U8, 4, 1)), 5);

    td_tensor *logits =
        td_from_values(c, TD_F32, TD_SHAPE(3, 2), TD_VALUES(0, log(3), 5, 5, 1000, -INFINITY));
    assert_holds(c, td_cross_entropy(c, logits, LISTED(c, TD_I32, 0, 1, 0)), (log(4) + log(2)) / 3);
    assert_holds(c, td_cross_entropy(c, logits, LISTED(c, TD_I64, 0, -100, -1)), log(4));
    assert_holds(c, td_cross_entropy(c, logits, LISTED(c, TD_I64, -1, -1, -1)), 0);
    td_tensor *probabilities = td_from_values(c, TD_F32, TD_SHAPE(3, 2), TD_VALUES(0.5, 0.5, 0, 1, 1, 0));
    assert_holds(c, td_cross_entropy(c, logits, probabilities), ((log(4) + log(4.0 / 3)) / 2 + log(2)) / 3);
    assert_holds(c, td_cross_entropy(c, LISTED(c, TD_F32, 2, 2), td_integer(c, 1)), log(2));
}

static td_tensor *loss_case(td_context *c, td_tensor *const *inputs, const void *user) {
    int number = *(const int *)user;
    if (number == 0) return td_mean_squared_error(c, inputs[0], inputs[1]);
    return td_cross_entropy(c, inputs[0], number == 1 ? inputs[1] : LISTED(c, TD_I32, 3, -1, 0));
}

static void gradients_match_differences(void **state) {
    td_context *c = *state;
    for (int number = 0; number < 3; number++)
        assert_gradients(c, loss_case, &number, precise_noise(c, TD_SHAPE(3, 4)),
                         precise_noise(c, TD_SHAPE(3, 4)));
}

static void targets_that_do_not_match_are_refused(void **state) {
    td_context *c = *state;
    td_tensor *x = counting(c, TD_SHAPE(2, 3));
    td_mean_squared_error(c, x, counting(c, TD_SHAPE(3)));
    assert_refused(c, "mean_squared_error: prediction is [2, 3], but target is [3]");
    td_cross_entropy(c, x, LISTED(c, TD_I32, 0, 1, 2));
    assert_refused(c, "cross_entropy: logits [2, 3] need classes [2], but target is [3]");
    td_cross_entropy(c, x, LISTED(c, TD_F32, 0, 1));
    assert_refused(c, "need probabilities [2, 3]");
    td_cross_entropy(c, x, LISTED(c, TD_I32, 0, 3));
    assert_refused(c, "cross_entropy: index 3 is outside axis 1, of size 3");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(losses_follow_their_formulas),
        CONTEXT_TEST(gradients_match_differences),
        CONTEXT_TEST(targets_that_do_not_match_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
