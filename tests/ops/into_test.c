// Into-forms: those that no family's test reaches, and what td_can_run_in_place promises.
#include <stdlib.h>

#include "general.h"

#include "treadle/product.h"
#include "treadle/random.h"
#include "treadle/sort.h"

static void builders_and_casts_write_any_view(void **state) {
    td_context *c = *state;
    td_tensor *table = td_zeros(c, TD_I16, TD_SHAPE(3, 3));
    td_arange_into(c, td_slice(c, table, TD_ALL, TD_AT(0)), 1, 7, 2);
    td_linspace_into(c, td_slice(c, table, TD_STEP(TD_END, TD_END, -1), TD_AT(1)), 10, 30, 3);
    td_cast_into(c, td_slice(c, table, TD_ALL, TD_AT(2)), LISTED(c, TD_F32, 1.9, -1.9, 1e9));
    assert_holds(c, table, 1, 30, 1, 3, 20, -1, 5, 10, 32767);
    td_arange_into(c, td_slice(c, table, TD_AT(0)), 0, 4, 1);
    assert_refused(c, "arange: out is i16 [3], but the result is i16 [4]");
}

static void draws_match_their_allocating_forms(void **state) {
    td_context *c = *state;
    td_generator *g = td_generator_create(c, 3), *twin = td_generator_create(c, 3);
    td_tensor *order = td_flip(c, td_empty(c, TD_I64, TD_SHAPE(9)), TD_AXES(0));
    assert_close(c, td_permutation_into(c, order, g, 9), td_permutation(c, twin, 9), 0);
    td_tensor *x = counting(c, TD_SHAPE(5, 2)), *expected = td_sample_rows(c, twin, x, 5, false);
    assert_close(c, td_sample_rows_into(c, x, g, x, 5, false), expected, 0);
    td_generator_destroy(c, g);
    td_generator_destroy(c, twin);
}

static void a_split_may_write_over_what_it_splits(void **state) {
    td_context *c = *state;
    td_tensor *x = counting(c, TD_SHAPE(5));
    td_tensor *outs[] = {td_narrow(c, x, 0, 3, 2), td_narrow(c, x, 0, 0, 3)};
    td_split_into(c, outs, x, 0, (int64_t[]){2, 3}, 2);
    assert_holds(c, x, 2, 3, 4, 0, 1);
    outs[1] = td_narrow(c, x, 0, 0, 2);
    td_split_into(c, outs, x, 0, (int64_t[]){2, 3}, 2);
    assert_refused(c, "split: out is f32 [2], but the result is f32 [3]");
    assert_holds(c, x, 2, 3, 4, 0, 1);
}

static void a_split_may_write_columns_of_one_tensor(void **state) {
    td_context *c = *state;
    td_tensor *out = td_empty(c, TD_F32, TD_SHAPE(2, 3));
    td_tensor *outs[] = {td_narrow(c, out, 1, 2, 1), td_narrow(c, out, 1, 0, 2)};
    td_split_into(c, outs, counting(c, TD_SHAPE(2, 3)), 1, (int64_t[]){1, 2}, 2);
    assert_holds(c, out, 1, 2, 0, 4, 5, 3);
}

static void *allocate_noting_the_largest(void *largest, size_t bytes) {
    if (bytes > *(size_t *)largest) *(size_t *)largest = bytes;
    void *memory;
    return posix_memalign(&memory, 64, bytes) == 0 ? memory : NULL;
}

static void release(void *user, void *memory) {
    (void)user;
    free(memory);
}

// Whether `call`, which writes x over itself, does so with no allocation as large as x.
#define assert_promise_is_kept(name, call)                                                                   \
    do {                                                                                                     \
        size_t largest = 0;                                                                                  \
        td_set_allocator(&(td_allocator){allocate_noting_the_largest, release, &largest});                   \
        td_context *c = td_context_create((td_context_options){.threads = 1});                               \
        td_tensor *x = td_ones(c, dtype, TD_SHAPE(65536, 16));                                               \
        size_t bytes = td_materialize_cost(x);                                                               \
        largest = 0;                                                                                         \
        call;                                                                                                \
        assert_ok(c);                                                                                        \
        td_context_destroy(c);                                                                               \
        td_set_allocator(NULL);                                                                              \
        if (td_can_run_in_place(name) != (largest < bytes)) fail_msg("%s takes %zu bytes", name, largest);   \
    } while (0)

#define PLACES(...) td_zeros(c, TD_I32, TD_SHAPE(__VA_ARGS__))

static void exactly_the_ops_that_say_so_need_no_temporary(void **state) {
    (void)state;
    td_dtype dtype = TD_F32;
    assert_promise_is_kept("exp", td_exp_into(c, x, x));
    assert_promise_is_kept("add", td_add_into(c, x, x, x));
    assert_promise_is_kept("cast", td_cast_into(c, x, x));
    assert_promise_is_kept("copy", td_copy_into(c, x, x));
    assert_promise_is_kept("cumsum", td_cumsum_into(c, x, x, 1));
    assert_promise_is_kept("softmax", td_softmax_into(c, x, x, 1));
    assert_promise_is_kept("log_softmax", td_log_softmax_into(c, x, x, 1));
    assert_promise_is_kept("sort", td_sort_into(c, x, x, 1, TD_ASCENDING));
    assert_promise_is_kept("put", td_put_into(c, x, x, 0, PLACES(1), td_scalar(c, 2)));
    assert_promise_is_kept("index_add", td_index_add_into(c, x, x, 0, PLACES(1), td_scalar(c, 2)));
    assert_promise_is_kept("scatter", td_scatter_into(c, x, x, 0, PLACES(1, 1), td_scalar(c, 2)));
    assert_promise_is_kept("scatter_add", td_scatter_add_into(c, x, x, 0, PLACES(1, 1), td_scalar(c, 2)));
    assert_promise_is_kept("matmul", td_matmul_into(c, x, x, td_eye(c, dtype, 16, 16)));
    assert_promise_is_kept("take", td_take_into(c, x, x, PLACES(16), 1));
    dtype = TD_I64;
    assert_promise_is_kept("argsort", td_argsort_into(c, x, x, 1, TD_ASCENDING));
    assert_false(td_can_run_in_place("hann_window"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(builders_and_casts_write_any_view),
        CONTEXT_TEST(draws_match_their_allocating_forms),
        CONTEXT_TEST(a_split_may_write_over_what_it_splits),
        CONTEXT_TEST(a_split_may_write_columns_of_one_tensor),
        cmocka_unit_test(exactly_the_ops_that_say_so_need_no_temporary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
