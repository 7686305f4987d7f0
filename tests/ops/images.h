// What the tests of the kernels for images and signals share.
#pragma once

#include "general.h"
#include "treadle/treadle.h"

enum { MOST_OPERANDS = 3 };

// Sets results[0] to the function's value at these inputs, taken as `dtype`, and the rest to its gradients
// for a dy that depends only on the value's shape.
static inline void value_and_gradients(td_context *c, tested_function *function, const void *user,
                                       td_dtype dtype, td_tensor *const *given, int count,
                                       td_tensor **results) {
    td_tensor *inputs[MOST_OPERANDS];
    for (int i = 0; i < count; i++)
        inputs[i] = td_track(c, td_detach(c, td_cast(c, given[i], dtype)));
    results[0] = function(c, inputs, user);
    td_tensor *dy = td_sin(c, td_multiply(c, counting(c, td_shape_of(results[0])), td_scalar(c, 1.7)));
    td_gradients(c, results[0], td_cast(c, dy, dtype), inputs, results + 1, (size_t)count);
}

// In f64 these ops are composed of general ones, so that is another way to the same numbers. The kernels must
// also give one thread the same bits, and a plan too.
#define assert_kernels_agree(c, function, user, tolerance, ...)                                              \
    check_kernels_agree(c, function, user, tolerance, (td_tensor *[]){__VA_ARGS__}, TD_COUNT(__VA_ARGS__))
static inline void check_kernels_agree(td_context *c, tested_function *function, const void *user,
                                       double tolerance, td_tensor *const *inputs, int count) {
    td_context *alone = one_thread_context();
    td_tensor *narrow[1 + MOST_OPERANDS], *wide[1 + MOST_OPERANDS], *single[1 + MOST_OPERANDS];
    value_and_gradients(c, function, user, TD_F32, inputs, count, narrow);
    value_and_gradients(c, function, user, TD_F64, inputs, count, wide);
    value_and_gradients(alone, function, user, TD_F32, inputs, count, single);
    assert_ok(alone);
    for (int i = 0; i <= count; i++) {
        assert_close(c, narrow[i], wide[i], tolerance);
        assert_close(c, narrow[i], single[i], 0);
    }
    td_context_destroy(alone);

    td_tensor *y = td_empty(c, TD_F32, td_shape_of(narrow[0]));
    td_capture_begin(c);
    td_copy_into(c, y, function(c, inputs, user));
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    td_replay(c, plan);
    assert_close(c, y, narrow[0], 0);
    td_plan_destroy(c, plan);
}
