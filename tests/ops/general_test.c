// One program through all the general ops, forward and backward: captured, and short of memory.
#include "general.h"

#include "treadle/loss.h"
#include "treadle/print.h"
#include "treadle/random.h"
#include "treadle/sort.h"

static td_tensor *through_everything(td_context *c, td_generator *g, td_tensor *x) {
    td_reduce_options rows = {TD_AXES(1), true};
    td_tensor *parts[2], *ids = LISTED(c, TD_I16, 3, 0, 3, 1);
    td_split(c, td_pad(c, x, (td_pad_options){{0, 1}, {0, 1}, TD_PAD_REFLECT}), 1, (int64_t[]){4, 4}, parts,
             2);
    td_tensor *y = td_add(c, td_softmax(c, td_add(c, parts[0], td_causal_mask(c, TD_F32, 4, 4)), 1),
                          td_eye(c, TD_F32, 4, 4));
    y = td_put(c, td_cumsum(c, y, 0), 0, ids, td_take(c, td_sort(c, parts[1], 0, TD_DESCENDING), ids, 1));
    y = td_concatenate(c,
                       TD_TENSORS(td_dropout(c, g, y, 0.25), td_variance(c, y, 1, rows), td_max(c, y, rows),
                                  td_product(c, y, rows)),
                       1);
    y = td_sum(c, td_sliding_windows(c, td_flip(c, y, TD_AXES(0)), 1, 3, 2), (td_reduce_options){TD_AXES(2)});
    y = td_multiply(c, td_reshape(c, td_transpose(c, y, 0, 1), TD_SHAPE(4, 3)),
                    td_hann_window(c, 3, (td_window_options){0}));
    td_tensor *top = td_top_k(c, td_sample_rows(c, g, y, 2, false), 2, 1, TD_DESCENDING).values;
    td_tensor *error = td_mean_squared_error(c, top, td_normal(c, g, TD_SHAPE(2, 2), (td_normal_options){0}));
    return td_add(c, error, td_cross_entropy(c, td_slice(c, y, TD_RANGE(1, 3)), LISTED(c, TD_I64, 2, -1)));
}

static void a_plan_gives_the_eager_gradient(void **state) {
    td_context *c = *state;
    for (td_recompute recompute = TD_RECOMPUTE_NONE; recompute <= TD_RECOMPUTE_ALL; recompute++) {
        td_generator *g = td_generator_create(c, 1), *twin = td_generator_create(c, 1);
        td_tensor *x = td_track(c, noisy(c, TD_SHAPE(4, 6))), *expected;
        td_capture_begin(c);
        td_backward(c, through_everything(c, g, x), NULL);
        td_plan *plan = td_capture_end(c, (td_plan_options){recompute});
        for (int replay = 0; replay < 2; replay++) {
            td_replay(c, plan);
            td_gradients(c, through_everything(c, twin, x), NULL, &x, &expected, 1);
            assert_close(c, td_grad(x), expected, 1e-6);
        }
        td_plan_destroy(c, plan);
        td_generator_destroy(c, g);
        td_generator_destroy(c, twin);
    }
}

static void work(td_context *c, void *user) {
    (void)user;
    td_generator *g = td_generator_create(c, 1);
    td_tensor *x = td_uniform(c, g, TD_SHAPE(4, 6), (td_uniform_options){0});
    td_tensor *later = td_materialize(c, td_expand(c, x, TD_SHAPE(50, 4, 6)),
                                      (td_materialize_options){TD_COPY_AT_FIRST_USE});
    td_free(td_to_text(c, later, (td_print_options){0}));
    td_put_into(c, x, x, 0, LISTED(c, TD_U8, 1), td_slice(c, x, TD_AT(0)));
    td_set(c, x, TD_INDEX(0, 0), td_get(c, later, TD_INDEX(1, 1, 1)));
    td_backward(c, through_everything(c, g, td_track(c, x)), NULL);
    td_generator_destroy(c, g);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_survives_failed_allocations(work, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_plan_gives_the_eager_gradient),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
