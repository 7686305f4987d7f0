// The CUDA driver's own logic, against a stand-in for NVIDIA's library: staging, waiting and graphs.
#include "support.h"

#include <stdlib.h>
#include <string.h>

#include "stand_in.h"
#include "treadle/treadle.h"

static int close_and_check(void **state) {
    return close_context(state) || stand_in.misuse || stand_in.contexts_pushed || stand_in.buffers_alive ||
           stand_in.graphs_alive;
}

static void writes_keep_their_values_and_wait_only_when_the_staging_is_full(void **state) {
    td_context *c = *state;
    enum { COUNT = 9 << 20 };
    int32_t *values = scratch_array(c, COUNT, sizeof *values), *back = scratch_array(c, COUNT, sizeof *back);
    int waits = stand_in.waits;
    values[0] = 7;
    td_tensor *first = td_from_array(c, TD_I32, TD_SHAPE(1), values);
    assert_int_equal(stand_in.waits, waits);
    for (int32_t i = 0; i < COUNT; i++)
        values[i] = i;
    td_read(c, td_from_array(c, TD_I32, TD_SHAPE(COUNT), values), TD_I32, back, COUNT);
    assert_memory_equal(back, values, COUNT * sizeof *back);
    td_read(c, first, TD_I32, back, 1);
    assert_int_equal(back[0], 7);
}

// Replays three times, of which the first is launched plainly and the second recorded.
static void assert_recorded_afresh(td_context *c, td_plan *plan) {
    stand_in_counts before = stand_in;
    for (int i = 0; i < 3; i++)
        td_replay(c, plan);
    assert_int_equal(stand_in.waits, before.waits);
    assert_true(stand_in.launches > before.launches);
    assert_int_equal(stand_in.captured - before.captured, stand_in.launches - before.launches);
    assert_int_equal(stand_in.graphs_made - before.graphs_made, 1);
    assert_int_equal(stand_in.graph_launches - before.graph_launches, 2);
    assert_int_equal(stand_in.graphs_alive, 1);
}

static void a_plan_is_a_graph_until_its_addresses_change(void **state) {
    td_context *c = *state;
    td_tensor *x = td_empty(c, TD_F32, TD_SHAPE(64)), *y = td_empty(c, TD_F32, TD_SHAPE(64));
    td_capture_begin(c);
    td_sort_into(c, y, x, 0, TD_ASCENDING);
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    assert_recorded_afresh(c, plan);
    td_plan_bind(c, plan, x, td_empty(c, TD_F32, TD_SHAPE(64)));
    assert_recorded_afresh(c, plan);
    td_sort(c, td_empty(c, TD_F32, TD_SHAPE(9999)), 0, TD_ASCENDING); // needs more scratch
    assert_recorded_afresh(c, plan);

    td_sort(c, td_empty(c, TD_F32, TD_SHAPE(STAND_IN_MEMORY / 16)), 0, TD_ASCENDING); // loses the scratch
    assert_refused(c, "out of memory");
    td_replay(c, plan);
    assert_recorded_afresh(c, plan);
    td_plan_destroy(c, plan);
}

static void too_little_memory_says_how_much_is_free(void **state) {
    td_context *c = *state;
    td_empty(c, TD_U8, TD_SHAPE(300000000));
    assert_refused(c, "cuda:0: out of memory: 300 MB more are needed, and 268 of its 268 MB are free");
}

// The real cuDNN cannot start on the stand-in, which is as if it were missing.
static void attention_without_cudnn_gives_one_notice(void **state) {
    if (!TREADLE_CUDNN) skip();
    td_context *c = *state;
    td_tensor *x = td_empty(c, TD_F32, TD_SHAPE(128, 2, 64)), *y = td_empty(c, TD_F32, td_shape_of(x));
    assert_null(td_device_notice(c));
    td_capture_begin(c);
    td_copy_into(c, y, td_attention(c, x, x, x, (td_attention_options){.precision = TD_PRECISION_MIXED}));
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    assert_non_null(strstr(td_device_notice(c), "install cuDNN"));
    td_replay(c, plan);
    assert_null(td_device_notice(c));
    td_plan_destroy(c, plan);
}

static void a_gpu_newer_than_the_toolkit_is_listed_with_what_to_install(void **state) {
    (void)state;
    td_device_info found[2];
    int major = stand_in_major;
    stand_in_major = 99;
    td_devices(found, 2);
    stand_in_major = major;
    assert_non_null(strstr(found[1].problem, "cannot compile for sm_990; install a later CUDA toolkit"));
}

int main(void) {
    setenv("TREADLE_TEST_DEVICE", "cuda", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(writes_keep_their_values_and_wait_only_when_the_staging_is_full,
                                        open_context, close_and_check),
        cmocka_unit_test_setup_teardown(a_plan_is_a_graph_until_its_addresses_change, open_context,
                                        close_and_check),
        cmocka_unit_test_setup_teardown(too_little_memory_says_how_much_is_free, open_context,
                                        close_and_check),
        cmocka_unit_test_setup_teardown(attention_without_cudnn_gives_one_notice, open_context,
                                        close_and_check),
        cmocka_unit_test(a_gpu_newer_than_the_toolkit_is_listed_with_what_to_install),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
