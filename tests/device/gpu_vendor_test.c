// What is large enough for a vendor's library, on the tested GPU, against the CPU in f32.
#include <math.h>

#include "support.h"

#include "device/gpu/model/vendor.h"
#include "tensor/context.h"
#include "treadle/treadle.h"

#if TREADLE_CUDNN
#include "device/gpu/cuda/cudnn_graph.h"
#endif

enum { MOST_TENSORS = 4 };

// It is given tracked inputs, and runs under capture.
typedef td_tensor *tested_op(td_context *c, td_tensor *const *x, td_precision precision);

// Puts the result, and then the gradients along a fixed direction, in `results`.
static void run_planned(td_context *c, tested_op *op, td_tensor **x, int count, td_precision precision,
                        td_tensor **results) {
    for (int i = 0; i < count; i++)
        results[1 + i] = td_empty(c, TD_F32, td_shape_of(td_track(c, x[i])));
    td_capture_begin(c);
    td_shape shape = td_shape_of(op(c, x, precision));
    td_plan_destroy(c, td_capture_end(c, (td_plan_options){0}));
    results[0] = td_empty(c, TD_F32, shape);

    td_capture_begin(c);
    td_tensor *y = op(c, x, precision), *gradients[MOST_TENSORS];
    td_tensor *direction = td_reshape(c, td_cos(c, td_arange(c, TD_F32, 0, (double)td_count(y), 1)), shape);
    td_gradients(c, y, direction, x, gradients, (size_t)count);
    for (int i = 0; i <= count; i++)
        td_copy_into(c, results[i], td_detach(c, i ? gradients[i - 1] : y));
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    for (int replay = 0; replay < 2; replay++) // CUDA records the second
        td_replay(c, plan);
    td_plan_destroy(c, plan);
}

static double relative_error(td_context *c, td_tensor *x, const double *expected) {
    const double *got = values_of(c, x);
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < td_count(x); i++)
        errors += (got[i] - expected[i]) * (got[i] - expected[i]), squares += expected[i] * expected[i];
    return sqrt(errors / squares);
}

static void compare(td_context *c, tested_op *op, const td_shape *shapes, size_t count) {
    if (!testing_a_gpu()) skip();
    td_context *cpu = td_context_create((td_context_options){0});
    td_tensor *on_cpu[MOST_TENSORS], *on_gpu[MOST_TENSORS], *expected[1 + MOST_TENSORS],
        *got[1 + MOST_TENSORS];
    for (size_t i = 0; i < count; i++) {
        on_cpu[i] = noisy(cpu, shapes[i]);
        on_gpu[i] = td_from_array(c, TD_F32, shapes[i], td_const_data(cpu, on_cpu[i]));
    }
    run_planned(cpu, op, on_cpu, (int)count, TD_PRECISION_F32, expected);
    for (td_precision precision = TD_PRECISION_F32; precision <= TD_PRECISION_MIXED; precision++) {
        run_planned(c, op, on_gpu, (int)count, precision, got);
        for (size_t i = 0; i <= count; i++)
            assert_float_equal(relative_error(c, got[i], values_of(cpu, expected[i])), 0,
                               precision ? 2e-2 : 2e-5);
    }
    td_context_destroy(cpu);
}

#define COMPARE(c, op, ...) compare(c, op, TD_LIST(td_shape, __VA_ARGS__))

// Its epilogues are a bias into bf16, a function of the sums, and a bias with a residual.
static td_tensor *feed_forward(td_context *c, td_tensor *const *x, td_precision precision) {
    td_linear_options options = {x[2], precision};
    td_tensor *hidden =
        td_tanh(c, td_multiply(c, td_linear(c, td_linear(c, x[0], x[1], options), x[1], options),
                               td_scalar(c, 0.01)));
    return td_add(c, td_linear(c, hidden, x[1], options), x[0]);
}

static td_tensor *turned_batches(td_context *c, td_tensor *const *x, td_precision precision) {
    return td_matmul_with(c, td_transpose(c, x[0], 1, 2), x[1], (td_matmul_options){precision});
}

static void large_products_match_the_cpus(void **state) {
    COMPARE(*state, feed_forward, TD_SHAPE(264, 256), TD_SHAPE(256, 256), TD_SHAPE(256));
    COMPARE(*state, turned_batches, TD_SHAPE(3, 181, 179), TD_SHAPE(1, 181, 177));
    assert_null(td_device_notice(*state));
}

// Whole tiles, and the size from which CLBlast by default multiplies matrices where they lie.
enum { SIDE = 896 };

// The second factors start past their buffer's start, and have gaps between them.
static td_tensor *product_of_parts(td_context *c, td_tensor *x) {
    return td_matmul(c, td_contiguous(c, td_narrow(c, x, 1, 0, SIDE)), td_narrow(c, x, 1, 8, SIDE));
}

static void large_factors_may_be_parts_of_a_tensor(void **state) {
    if (!testing_a_gpu()) skip();
    td_context *c = *state, *cpu = td_context_create((td_context_options){0});
    td_tensor *x = noisy(cpu, TD_SHAPE(2, SIDE + 8, SIDE));
    td_tensor *got = product_of_parts(c, td_from_array(c, TD_F32, td_shape_of(x), td_const_data(cpu, x)));
    assert_float_equal(relative_error(c, got, values_of(cpu, product_of_parts(cpu, x))), 0, 2e-5);
    td_context_destroy(cpu);
}

static td_tensor *fused_loss(td_context *c, td_tensor *const *x, td_precision precision) {
    td_tensor *targets = td_arange(c, TD_I32, -1, (double)td_size(x[0], 0) - 1, 1);
    return td_linear_cross_entropy(c, x[0], x[1], targets,
                                   (td_linear_cross_entropy_options){.precision = precision});
}

// So many tokens and words that on OpenCL the logits come in two blocks.
static void the_fused_loss_matches_the_cpus_over_several_blocks(void **state) {
    COMPARE(*state, fused_loss, TD_SHAPE(1100, 8), TD_SHAPE(16411, 8));
}

// Queries, keys and values lie in one tensor, as a joined projection leaves them.
static td_tensor *attend(td_context *c, td_tensor *x, int64_t kv_heads, td_attention_options options) {
    td_tensor *parts[3];
    td_split(c, td_multiply(c, x, td_scalar(c, 2)), 1,
             (int64_t[]){td_size(x, 1) - 2 * kv_heads, kv_heads, kv_heads}, parts, 3);
    return td_attention(c, parts[0], parts[1], parts[2], options);
}

static td_tensor *causal_sequences(td_context *c, td_tensor *const *x, td_precision precision) {
    return attend(c, x[0], 2,
                  (td_attention_options){.causal = true, .sequence_length = 128, .precision = precision});
}

static td_tensor *shared_keys(td_context *c, td_tensor *const *x, td_precision precision) {
    return attend(c, x[0], 1, (td_attention_options){.precision = precision});
}

static void attention_matches_the_cpus_and_cudnn_passes_its_check(void **state) {
    td_context *c = *state;
    COMPARE(c, causal_sequences, TD_SHAPE(256, 6, 64));
    COMPARE(c, shared_keys, TD_SHAPE(72, 4, 128));
#if TREADLE_CUDNN
    if (cudnn_load()) assert_null(td_device_notice(c));
#endif
}

// The other way is here our own kernels again, with or without the causal mask.
static void the_check_of_attention_tells_a_wrong_result_from_a_right_one(void **state) {
    if (!testing_a_gpu()) skip();
    td_context *c = *state;
    layout heads = {TD_BF16, 3, 32, {70, 2, 16}, {96, 16, 1}}, sums = layout_dense(TD_F32, 2, heads.sizes);
    operand of_heads = {.layout = &heads}, of_sums = {.layout = &sums};
    operand inputs[] = {of_heads, of_heads, of_heads, {0}, of_heads, of_sums, of_heads};
    attention_options options = {.scale = 0.25F, .precision = TD_PRECISION_BF16};
    const launch launches[] = {
        {KERNEL_ATTENTION, 6, 2, (operand[6]){of_heads, of_heads, of_heads}, inputs + ATTENTION_Y, &options},
        {KERNEL_ATTENTION_GRADIENT, 7, 3, inputs, inputs, &options},
    };
    for (int i = 0; i < 2; i++) {
        options.causal = false;
        assert_true(attention_agrees((gpu *)c->device, &launches[i], &(bool){false}));
        assert_false(attention_agrees((gpu *)c->device, &launches[i], (bool *)&options.causal));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(large_products_match_the_cpus),
        CONTEXT_TEST(large_factors_may_be_parts_of_a_tensor),
        CONTEXT_TEST(the_fused_loss_matches_the_cpus_over_several_blocks),
        CONTEXT_TEST(attention_matches_the_cpus_and_cudnn_passes_its_check),
        CONTEXT_TEST(the_check_of_attention_tells_a_wrong_result_from_a_right_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
