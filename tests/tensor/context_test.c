// Sticky errors, scopes, wrapped memory, named maps, and living inside someone else's process.
#include "support.h"

#include <fenv.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "treadle/treadle.h"

static void the_first_failure_stays_until_it_is_cleared(void **state) {
    td_context *c = *state;
    td_tensor *x = noisy(c, TD_SHAPE(2));
    assert_null(td_exp(c, td_add(c, td_empty(c, TD_F32, TD_SHAPE(-1)), x)));
    assert_null(td_exp(c, x));
    assert_int_equal(td_error(c), TD_ERROR_ARGUMENT);
    assert_refused(c, "empty: shape [-1] has a negative size");
    td_empty(c, TD_F32, TD_SHAPE(INT64_MAX / 2, 0, 4));
    assert_refused(c, "too large");
    assert_non_null(td_exp(c, x));
    assert_null(td_exp(NULL, x));
}

static void an_unusable_device_or_instruction_set_is_the_contexts_error(void **state) {
    (void)state;
    td_context_options wrong[] = {{.device = "abacus"}, {.isa = "abacus"}};
    for (int i = 0; i < 2; i++) {
        td_context *c = td_context_create(wrong[i]);
        assert_non_null(strstr(td_error_message(c), "abacus"));
        td_clear_error(c);
        assert_null(td_zeros(c, TD_F32, TD_SHAPE(1000)));
        td_context_destroy(c);
    }
}

static void count_release(void *releases) {
    ++*(int *)releases;
}

static void memory_lives_as_long_as_any_scope_or_retainer_needs_it(void **state) {
    td_context *c = *state;
    int32_t values[] = {1, 2, 3, 4};
    int releases = 0;
    td_scope outer = td_scope_begin(c), inner = td_scope_begin(c);
    td_wrap_options backward = {(int64_t[]){-1}, .release = count_release, .owner = &releases};
    td_tensor *view = td_scope_return(
        c, inner, td_narrow(c, td_wrap(c, TD_I32, TD_SHAPE(4), values + 3, backward), 0, 1, 2));
    assert_values(c, view, ((double[]){3, 2}), 0);
    td_retain(c, view);
    td_scope_end(c, outer);
    td_full_into(c, view, 9);
    assert_true(releases == 0 && values[0] == 1 && values[1] == 9);
    td_release(c, view);
    assert_int_equal(releases, 1);
}

static void two_wraps_of_one_buffer_are_known_to_overlap(void **state) {
    td_context *c = *state;
    float values[100];
    for (int i = 0; i < 100; i++)
        values[i] = (float)i;
    td_tensor *early = td_wrap(c, TD_F32, TD_SHAPE(99), values, (td_wrap_options){.read_only = true});
    td_negative_into(c, td_wrap(c, TD_F32, TD_SHAPE(99), values + 1, (td_wrap_options){0}), early);
    assert_true(values[99] == -98 && values[17] == -16);
    td_full_into(c, early, 0);
    assert_refused(c, "read-only");
}

static void a_map_keeps_its_order_and_refuses_a_repeated_name(void **state) {
    td_context *c = *state;
    td_map *map = td_map_create(c);
    td_tensor *b = td_map_add(c, map, "b", noisy(c, TD_SHAPE(1))),
              *a = td_map_add(c, map, "a", noisy(c, TD_SHAPE(2)));
    assert_true(td_map_get(c, map, "a") == a && td_map_tensor(map, 0) == b && !td_map_name(map, 2));
    td_map_add(c, map, "b", a);
    assert_refused(c, "already a tensor named \"b\"");
    td_map_get(c, map, "c");
    assert_refused(c, "no tensor is named \"c\"");
    td_map_destroy(c, map);
}

static void cancelling_stops_one_call_and_then_is_spent(void **state) {
    td_context *c = *state;
    td_tensor *x = noisy(c, TD_SHAPE(2));
    td_cancel(c);
    assert_null(td_exp(c, x));
    assert_int_equal(td_error(c), TD_CANCELLED);
    td_clear_error(c);
    assert_non_null(td_exp(c, x));
}

static void the_hosts_rounding_mode_neither_matters_nor_changes(void **state) {
    td_context *c = *state;
    td_tensor *x = noisy(c, TD_SHAPE(150, 150)), *expected = td_matmul(c, x, x);
    fesetround(FE_UPWARD);
    td_tensor *y = td_matmul(c, x, x);
    volatile float one = 1, tiny = 1e-20f, sum = one + tiny;
    fesetround(FE_TONEAREST);
    assert_true(sum > 1);
    assert_close(c, y, expected, 0);
}

static void a_forked_child_carries_on_with_the_same_context(void **state) {
    td_context *c = *state;
    td_tensor *x = td_ones(c, TD_F32, TD_SHAPE(150, 150));
    td_matmul(c, x, x);
    pid_t child = fork_among_threads();
    if (child == 0) _exit(td_item(c, td_min(c, td_matmul(c, x, x), (td_reduce_options){0})) == 150 ? 0 : 1);
    int status;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_first_failure_stays_until_it_is_cleared),
        cmocka_unit_test(an_unusable_device_or_instruction_set_is_the_contexts_error),
        CONTEXT_TEST(memory_lives_as_long_as_any_scope_or_retainer_needs_it),
        CONTEXT_TEST(two_wraps_of_one_buffer_are_known_to_overlap),
        CONTEXT_TEST(a_map_keeps_its_order_and_refuses_a_repeated_name),
        CONTEXT_TEST(cancelling_stops_one_call_and_then_is_spent),
        CONTEXT_TEST(the_hosts_rounding_mode_neither_matters_nor_changes),
        CONTEXT_TEST(a_forked_child_carries_on_with_the_same_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
