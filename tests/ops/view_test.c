// Views, how they lie in their parents, and materialising them.
#include "general.h"

static void slices_follow_pythons_rules(void **state) {
    td_context *c = *state;
    td_tensor *x = counting(c, TD_SHAPE(6)), *grid = counting(c, TD_SHAPE(3, 4));
    assert_holds(c, td_slice(c, x, TD_RANGE(-2, 100)), 4, 5);
    assert_holds(c, td_slice(c, x, TD_STEP(TD_END, TD_END, -2)), 5, 3, 1);
    assert_holds(c, td_slice(c, x, TD_STEP(4, -100, -3)), 4, 1);
    assert_holds(c, td_slice(c, x, TD_STEP(100, 3, -1)), 5, 4);
    assert_holds(c, td_slice(c, x, TD_STEP(1, 6, INT64_MAX)), 1);
    assert_holds(c, td_slice(c, x, TD_STEP(TD_END, TD_END, INT64_MIN)), 5);
    assert_shape(td_slice(c, x, TD_RANGE(4, 2)), 0);
    assert_shape(td_slice(c, x, TD_STEP(2, 4, -1)), 0);
    assert_holds(c, td_slice(c, grid, TD_ALL, TD_AT(-1)), 3, 7, 11);
    assert_holds(c, td_slice(c, td_slice(c, grid, TD_RANGE(1, 3)), TD_AT(1), TD_STEP(0, 4, 2)), 8, 10);
    assert_holds(c, td_narrow(c, grid, -1, -3, 2), 1, 2, 5, 6, 9, 10);
}

static void axes_are_rearranged(void **state) {
    td_context *c = *state;
    td_tensor *x = counting(c, TD_SHAPE(2, 1, 3));
    assert_holds(c, td_permute(c, x, TD_AXES(2, 0, 1)), 0, 3, 1, 4, 2, 5);
    assert_shape(td_permute(c, x, TD_AXES(2, 0, 1)), 3, 2, 1);
    assert_shape(td_transpose(c, x, 1, -1), 2, 3, 1);
    assert_shape(td_squeeze(c, x, (td_axes){0}), 2, 3);
    assert_shape(td_unsqueeze(c, x, -1), 2, 1, 3, 1);
    assert_holds(c, td_flip(c, x, TD_AXES(-1)), 2, 1, 0, 5, 4, 3);
    assert_holds(c, td_flip(c, x, (td_axes){0}), 5, 4, 3, 2, 1, 0);
    assert_holds(c, td_expand(c, x, TD_SHAPE(1, -1, 2, 3)), 0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5);
    assert_holds(c, td_sliding_windows(c, counting(c, TD_SHAPE(6)), 0, 3, 2), 0, 1, 2, 2, 3, 4);
    td_tensor *parts[3];
    td_split(c, x, 2, (int64_t[]){1, 0, 2}, parts, 3);
    assert_holds(c, parts[0], 0, 3);
    assert_holds(c, parts[2], 1, 2, 4, 5);
}

static void reshape_keeps_the_order_of_any_view(void **state) {
    td_context *c = *state;
    const td_shape shapes[] = {TD_SHAPE(24),      TD_SHAPE(2, 12),      TD_SHAPE(4, 6),   TD_SHAPE(6, 1, 4),
                               TD_SHAPE(2, 3, 4), TD_SHAPE(2, 2, 3, 2), TD_SHAPE(1, 3, 8)};
    for (int trial = 0; trial < 500; trial++) {
        td_scope scope = td_scope_begin(c);
        td_shape to = shapes[noise_below(7)];
        assert_close(c, td_reshape(c, any_view_of(c, counting(c, shapes[noise_below(7)])), to),
                     counting(c, to), 0);
        td_scope_end(c, scope);
    }
    td_tensor *x = td_zeros(c, TD_F32, TD_SHAPE(5, 12)), *columns = td_narrow(c, x, 1, 4, 8);
    assert_ptr_equal(td_parent(td_reshape(c, columns, TD_SHAPE(5, 2, -1))), x);
    assert_null(td_parent(td_reshape(c, columns, TD_SHAPE(-1))));
    assert_shape(td_reshape(c, td_narrow(c, x, 0, 0, 0), TD_SHAPE(3, -1)), 3, 0);
}

static void writes_reach_the_parent_at_the_mapped_index(void **state) {
    td_context *c = *state;
    td_tensor *x = td_zeros(c, TD_I32, TD_SHAPE(4, 1, 6));
    td_tensor *view =
        td_transpose(c, td_slice(c, x, TD_STEP(TD_END, TD_END, -1), TD_AT(0), TD_STEP(1, 6, 2)), 0, 1);
    int64_t index[3];
    td_set(c, view, TD_INDEX(2, 1), 7);
    td_parent_index(c, view, TD_INDEX(2, 1), index);
    assert_ptr_equal(td_parent(view), x);
    assert_memory_equal(index, ((int64_t[]){2, 0, 5}), sizeof index);
    assert_true(td_get(c, x, index, 3) == 7);

    float memory[6] = {0};
    td_tensor *wrapped =
        td_wrap(c, TD_F32, TD_SHAPE(2, 3), memory + 1, (td_wrap_options){(int64_t[]){-1, 2}});
    td_parent_index(c, td_slice(c, wrapped, TD_AT(1)), TD_INDEX(2), index);
    assert_memory_equal(index, ((int64_t[]){1, 2}), 2 * sizeof *index);
}

static void assert_analysis(td_context *c, td_tensor *x, td_contiguity_reason reason, int64_t run,
                            double coverage) {
    td_contiguity found = td_analyze_contiguity(c, x);
    assert_int_equal(found.reason, reason);
    assert_int_equal(found.run, run);
    assert_true(found.coverage == coverage);
    assert_int_equal(td_contiguous(c, x) == x, reason == TD_CONTIGUOUS);
}

static void contiguity_is_explained(void **state) {
    td_context *c = *state;
    td_tensor *x = td_zeros(c, TD_F32, TD_SHAPE(4, 4)), *row = td_slice(c, x, TD_RANGE(1, 2));
    assert_analysis(c, x, TD_CONTIGUOUS, 16, 1);
    assert_analysis(c, row, TD_CONTIGUOUS, 4, 0.25);
    assert_analysis(c, td_slice(c, x, TD_RANGE(0, 2), TD_RANGE(0, 2)), TD_GAPS, 2, 0.25);
    assert_analysis(c, td_transpose(c, x, 0, 1), TD_REORDERED, 1, 1);
    assert_analysis(c, td_flip(c, x, TD_AXES(0)), TD_REVERSED, 4, 1);
    assert_analysis(c, td_expand(c, row, TD_SHAPE(9, 4)), TD_REPEATED, 4, 0.25);
}

static void a_deferred_copy_takes_the_values_at_its_first_use(void **state) {
    td_context *c = *state;
    td_tensor *x = counting(c, TD_SHAPE(2, 2)), *column = td_slice(c, x, TD_ALL, TD_AT(1));
    td_tensor *now = td_materialize(c, column, (td_materialize_options){0});
    td_tensor *later = td_materialize(c, column, (td_materialize_options){TD_COPY_AT_FIRST_USE});
    td_set(c, x, TD_INDEX(0, 1), 8);
    td_set(c, later, TD_INDEX(1), 5);
    td_set(c, x, TD_INDEX(0, 1), 9);
    assert_holds(c, now, 1, 3);
    assert_holds(c, later, 8, 5);
    assert_holds(c, column, 9, 3);

    td_tensor *line = counting(c, TD_SHAPE(4));
    later = td_materialize(c, td_narrow(c, line, 0, 0, 2), (td_materialize_options){TD_COPY_AT_FIRST_USE});
    assert_holds(c, td_concatenate_into(c, line, TD_TENSORS(now, later), 0), 1, 3, 0, 1);

    td_tensor *wide = td_expand(c, column, TD_SHAPE(10, 2));
    assert_int_equal(td_materialize_cost(wide), 80);
    assert_true(td_can_materialize(wide, 80) && !td_can_materialize(wide, 79));
    td_materialize(c, wide, (td_materialize_options){.budget = 79});
    assert_refused(c, "materialize: f32 [10, 2] takes 80 bytes, over the budget of 79");
}

static td_tensor *viewed_case(td_context *c, td_tensor *const *inputs, const void *user) {
    td_tensor *x = inputs[0], *parts[3];
    switch (*(const int *)user) {
    case 0: return td_slice(c, x, TD_AT(1), TD_ALL, TD_STEP(3, 0, -2));
    case 1: return td_narrow(c, x, 1, 1, 2);
    case 2: return td_permute(c, x, TD_AXES(2, 0, 1));
    case 3: return td_reshape(c, td_transpose(c, x, 0, 2), TD_SHAPE(6, 4));
    case 4: return td_expand(c, td_unsqueeze(c, x, 1), TD_SHAPE(2, 2, 3, 3, 4));
    case 5: return td_squeeze(c, td_reshape(c, td_flip(c, x, TD_AXES(0, 2)), TD_SHAPE(1, 24)), TD_AXES(0));
    case 6: return td_sliding_windows(c, x, 1, 2, 1);
    case 7:
        return td_materialize(c, td_sliding_windows(c, x, 2, 1, 2),
                              (td_materialize_options){TD_COPY_AT_FIRST_USE});
    default: td_split(c, x, 2, (int64_t[]){1, 2, 1}, parts, 3); return td_multiply(c, parts[0], parts[1]);
    }
}

static void gradients_match_differences(void **state) {
    for (int number = 0; number < 9; number++)
        assert_gradients(*state, viewed_case, &number, precise_noise(*state, TD_SHAPE(2, 3, 4)));
}

static void bad_arguments_are_named(void **state) {
    td_context *c = *state;
    td_tensor *x = counting(c, TD_SHAPE(2, 3)), *parts[2];
    td_slice(c, x, TD_AT(2));
    assert_refused(c, "slice: index 2 is outside axis 0 of [2, 3]");
    td_slice(c, x, TD_ALL, TD_STEP(0, 1, 0));
    assert_refused(c, "slice: the step along axis 1 is 0");
    td_slice(c, x, TD_ALL, TD_ALL, TD_ALL);
    assert_refused(c, "slice: 3 selectors for shape [2, 3]");
    td_narrow(c, x, 1, 2, 2);
    assert_refused(c, "narrow: 2 from 2 is outside axis 1 of [2, 3]");
    td_reshape(c, x, TD_SHAPE(4, -1));
    assert_refused(c, "reshape: the 6 elements of [2, 3] do not make [4, -1]");
    td_expand(c, x, TD_SHAPE(4, 3));
    assert_refused(c, "expand: [2, 3] does not broadcast to [4, 3]");
    td_permute(c, x, TD_AXES(0));
    assert_refused(c, "permute: 1 axes for shape [2, 3]");
    td_squeeze(c, x, TD_AXES(0));
    assert_refused(c, "squeeze: axis 0 of [2, 3]");
    td_sliding_windows(c, x, 0, 3, 1);
    assert_refused(c, "sliding_windows: no windows of 3 every 1 along axis 0 of [2, 3]");
    td_split(c, x, 1, (int64_t[]){1, 1}, parts, 2);
    assert_refused(c, "split: the parts leave out 1 of axis 1 of [2, 3]");
    assert_null(parts[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(slices_follow_pythons_rules),
        CONTEXT_TEST(axes_are_rearranged),
        CONTEXT_TEST(reshape_keeps_the_order_of_any_view),
        CONTEXT_TEST(writes_reach_the_parent_at_the_mapped_index),
        CONTEXT_TEST(contiguity_is_explained),
        CONTEXT_TEST(a_deferred_copy_takes_the_values_at_its_first_use),
        CONTEXT_TEST(gradients_match_differences),
        CONTEXT_TEST(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
