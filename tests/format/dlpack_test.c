// Lending and borrowing through DLPack: what is shared, and when it is given back.
#include <pthread.h>

#include "base/dtype.h"
#include "support.h"
#include "treadle/dlpack.h"

static void count_return(td_dlpack *lent) {
    ++*(int *)lent->manager;
}

static td_dlpack floats_lent(const float *values, int64_t *count, int *returns) {
    return (td_dlpack){.major_version = 1,
                       .minor_version = 1,
                       .manager = returns,
                       .deleter = count_return,
                       .data = (void *)values,
                       .device_type = 1,
                       .rank = 1,
                       .type_code = 2,
                       .type_bits = 32,
                       .type_lanes = 1,
                       .shape = count};
}

static void every_dtype_is_shared_without_a_copy(void **state) {
    td_context *c = *state;
    static const uint8_t codes[DTYPE_COUNT] = {2, 2, 2, 4, 0, 0, 0, 0, 1, 1, 1, 1, 6};
    for (td_dtype dtype = 0; dtype_is_valid(dtype); dtype++) {
        td_tensor *x = td_empty(c, dtype, TD_SHAPE(2, 3));
        td_dlpack *lent = td_to_dlpack(c, x, (td_dlpack_options){0});
        assert_int_equal(lent->type_code, codes[dtype]);
        assert_int_equal(lent->flags, 0);
        td_tensor *back = td_from_dlpack(c, lent);
        assert_int_equal(td_dtype_of(back), dtype);
        assert_int_equal(td_stride(back, 0), 3);
        assert_ptr_equal(td_strided_data(c, back), td_strided_data(c, x));
    }
}

static void an_empty_tensor_is_lent_without_an_address(void **state) {
    td_context *c = *state;
    td_dlpack *lent = td_to_dlpack(c, td_empty(c, TD_F32, TD_SHAPE(0, 3)), (td_dlpack_options){0});
    assert_null(lent->data);
    assert_int_equal(td_size(td_from_dlpack(c, lent), 1), 3);
}

static void a_borrowed_tensor_honours_offset_strides_and_the_read_only_flag(void **state) {
    td_context *c = *state;
    int returns = 0;
    td_dlpack lent = floats_lent((float[]){1, 2, 3, 4, 5}, &(int64_t){3}, &returns);
    lent.byte_offset = 16;
    lent.strides = &(int64_t){-2};
    lent.flags = TD_DLPACK_READ_ONLY;
    td_scope scope = td_scope_begin(c);
    td_tensor *x = td_from_dlpack(c, &lent);
    assert_values(c, x, ((double[]){5, 3, 1}), 0);
    td_strided_data(c, x);
    assert_refused(c, "read-only");

    td_dlpack *copy = td_to_dlpack(c, x, (td_dlpack_options){0});
    assert_int_equal(copy->flags, TD_DLPACK_IS_COPIED);
    assert_memory_equal(copy->data, ((float[]){5, 3, 1}), 12);
    copy->deleter(copy);

    td_dlpack *view = td_to_dlpack(c, x, (td_dlpack_options){.negative_strides = true});
    assert_int_equal(view->flags, TD_DLPACK_READ_ONLY);
    assert_int_equal(view->strides[0], -2);
    td_scope_end(c, scope);
    assert_int_equal(returns, 0);
    view->deleter(view);
    assert_int_equal(returns, 1);
}

static void what_is_refused_is_given_back_at_once(void **state) {
    td_context *c = *state;
    int returns = 0;
    td_dlpack good = floats_lent((float[]){1, 2}, &(int64_t){1}, &returns);
    td_dlpack bad[] = {good, good, good, good, good, good, good};
    bad[0].major_version = 2;
    bad[1].device_type = 2;
    bad[2].type_lanes = 4;
    bad[3].rank = 9;
    bad[4].byte_offset = 1;
    bad[5].shape = NULL;
    bad[6].data = NULL;
    static const char *const causes[] = {
        "version 2",     "device of type 2",     "4 lanes", "9 axes", "aligned",
        "shape is NULL", "from_dlpack: f32 data"};
    for (int i = 0; i < 7; i++) {
        assert_null(td_from_dlpack(c, &bad[i]));
        assert_refused(c, causes[i]);
        assert_int_equal(returns, i + 1);
    }
    td_from_dlpack(c, NULL);
    td_from_dlpack(c, &good);
    assert_refused(c, "from_dlpack: lent is NULL");
    assert_int_equal(returns, 8);
}

static void *end_loan(void *lent) {
    ((td_dlpack *)lent)->deleter(lent);
    return NULL;
}

static void a_loan_outlives_its_context_and_ends_on_any_thread(void **state) {
    (void)state;
    td_context *c = td_context_create((td_context_options){.threads = 1});
    float values[1000] = {[999] = 7};
    td_dlpack *lent =
        td_to_dlpack(c, td_from_array(c, TD_F32, TD_SHAPE(1000), values), (td_dlpack_options){0});
    td_context_destroy(c);
    assert_memory_equal(lent->data, values, sizeof values);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, end_loan, lent), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void lend_and_borrow(td_context *c, void *user) {
    (void)user;
    td_from_dlpack(c, td_to_dlpack(c, noisy(c, TD_SHAPE(100)), (td_dlpack_options){.copy = true}));
}

static void exchange_survives_failed_allocations(void **state) {
    (void)state;
    assert_survives_failed_allocations(lend_and_borrow, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_dtype_is_shared_without_a_copy),
        CONTEXT_TEST(an_empty_tensor_is_lent_without_an_address),
        CONTEXT_TEST(a_borrowed_tensor_honours_offset_strides_and_the_read_only_flag),
        CONTEXT_TEST(what_is_refused_is_given_back_at_once),
        cmocka_unit_test(a_loan_outlives_its_context_and_ends_on_any_thread),
        cmocka_unit_test(exchange_survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
