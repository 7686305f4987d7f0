// What is particular to a GPU: where tensors lie, when work is waited for, and that it agrees with the CPU.
// All but the first two tests need TREADLE_TEST_DEVICE.
#include "support.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#include "device/gpu/session.h"
#include "lm/models.h"
#include "tensor/context.h"

static td_context *gpu_of(void **state) {
    if (!testing_a_gpu()) skip();
    return *state;
}

static td_tensor *counting(td_context *c, td_shape shape) {
    td_tensor *x = td_empty(c, TD_F32, shape);
    return td_reshape(c, td_arange(c, TD_F32, 0, (double)td_count(x), 1), shape);
}

static void a_wrong_name_is_refused_with_the_right_ones(void **state) {
    (void)state;
    const char *names[] = {"metal",     "",        "cuda:", "cuda:x",
                           "opencl:-1", "opencl0", "cpu:0", "cuda:99999999999"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        td_context *c = td_context_create((td_context_options){.device = names[i]});
        assert_non_null(strstr(td_error_message(c), "choose cpu, cuda, opencl"));
        assert_string_equal(td_context_device(c), "");
        td_context_destroy(c);
    }
}

static void the_cpu_has_no_device_buffers(void **state) {
    (void)state;
    td_context *c = td_context_create((td_context_options){.threads = 1});
    td_tensor *x = td_zeros(c, TD_F32, TD_SHAPE(2));
    assert_ptr_equal(td_to_device(c, x), x);
    assert_null(td_device_queue(c));
    assert_null(td_device_buffer_of(c, x).handle);
    assert_refused(c, "use td_data");
    assert_null(td_wrap_device(c, TD_F32, TD_SHAPE(2), (td_device_buffer){x}, (td_wrap_options){0}));
    assert_refused(c, "use td_wrap");
    td_context_destroy(c);
}

static void the_list_has_the_cpu_and_this_device(void **state) {
    td_context *c = gpu_of(state);
    td_device_info all[32];
    size_t count = td_devices(all, LENGTH(all)), found = 0;
    assert_int_equal(td_devices(NULL, 0), count);
    assert_string_equal(all[0].name, "cpu");
    for (size_t i = 0; i < count && i < LENGTH(all); i++)
        found += strcmp(all[i].name, td_context_device(c)) == 0 && !*all[i].problem && all[i].memory > 0;
    assert_int_equal(found, 1);
    td_context *absent = td_context_create((td_context_options){.device = "opencl:99"});
    assert_int_equal(td_error(absent), TD_ERROR_UNSUPPORTED);
    td_context_destroy(absent);
}

static void tensors_cross_only_when_asked(void **state) {
    td_context *c = gpu_of(state), *host = td_context_create((td_context_options){.threads = 1});
    td_tensor *here = td_flip(host, td_narrow(host, counting(host, TD_SHAPE(3, 4)), 1, 1, 2), TD_AXES(0));
    assert_null(td_exp(c, here));
    assert_refused(c, "lies on cpu");

    td_tensor *there = td_to_device(c, here);
    assert_string_equal(td_device_of(there), td_context_device(c));
    assert_ptr_equal(td_to_device(c, there), there);
    assert_values(c, there, ((double[]){9, 10, 5, 6, 1, 2}), 0);
    assert_null(td_data(c, there));
    assert_refused(c, "use td_write");
    assert_null(td_exp(host, there));
    assert_refused(host, "td_to_device");
    assert_values(host, td_to_device(host, td_transpose(c, there, 0, 1)), ((double[]){9, 5, 1, 10, 6, 2}), 0);

    td_release(host, td_retain(c, there));
    td_context_destroy(host);
}

static void only_a_read_waits_and_it_reports_a_fault(void **state) {
    td_context *c = gpu_of(state);
    const gpu_session *s = (const gpu_session *)c->device;
    td_tensor *x = counting(c, TD_SHAPE(4)), *beyond = td_from_array(c, TD_I32, TD_SHAPE(1), (int32_t[]){-5});
    td_tensor *y = td_add(c, td_take(c, x, beyond, 0), td_scalar(c, 1));
    assert_int_equal(td_error(c), TD_OK);
    assert_int_equal(s->reads, 0);
    assert_true(isnan(td_item(c, y)));
    assert_refused(c, "take: index -5 is outside axis 0, of size 4");
    assert_values(c, td_take(c, x, td_add(c, beyond, td_integer(c, 4)), 0), (double[]){3}, 0);
}

static void a_training_step_reads_back_only_its_loss_and_norm(void **state) {
    enum { BATCH = 2, CONTEXT = 24, TOKENS = BATCH * CONTEXT, STEPS = 3 };
    td_context *c = gpu_of(state);
    const gpu_session *s = (const gpu_session *)c->device;
    int32_t ids[TOKENS + 1];
    noisy_ids(c, ids, TOKENS + 1);
    td_model *model = small_model(c, TD_LLAMA, CONTEXT, 1);
    td_trainer *trainer = td_trainer_create(c, model, (td_trainer_options){BATCH, .optimizer.clip = 1});
    for (int i = 0; i < STEPS; i++) {
        int64_t reads = s->reads, bytes = s->bytes_read;
        assert_true(isfinite(td_trainer_step(c, trainer, ids, ids + 1, 0.01).gradient_norm));
        assert_int_equal(s->reads - reads, 2);
        assert_int_equal(s->bytes_read - bytes, 2 * sizeof(float));
    }
    td_trainer_destroy(c, trainer);
    td_model_destroy(c, model);
}

static td_tensor *supply_given(td_context *c, const char *name, td_shape shape, td_initial initial,
                               void *given) {
    (void)c, (void)name, (void)shape, (void)initial;
    return given;
}

static void a_model_lies_on_one_device(void **state) {
    td_context *c = gpu_of(state), *host = td_context_create((td_context_options){.threads = 1});
    td_network_options options = {.supply = supply_given, .user = td_ones(host, TD_F32, TD_SHAPE(2))};
    td_layer *net = td_network(c, options);
    td_layer_parameter(c, net, "gain", TD_SHAPE(2), (td_initial){0});
    assert_refused(c, "\"gain\" was supplied on cpu");
    td_layer_parameter(host, net, "gain", TD_SHAPE(2), (td_initial){0});
    assert_refused(host, "but the context's device is cpu");
    td_rms_norm_layer(host, net, "norm", (td_norm_options){2});
    assert_refused(host, "but the context's device is cpu");
    td_network_destroy(c, net);

    td_model *model = small_model(c, TD_LLAMA, 8, 1);
    td_generation made = td_generate_from_ids(host, model, (int32_t[]){1}, 1, (td_generate_options){0});
    assert_refused(host, "make or load it on that one");
    td_generation_free(&made);
    td_model_destroy(c, model);
    td_context_destroy(host);
}

static void count_release(void *count) {
    ++*(int *)count;
}

static void a_tensor_can_be_bound_to_a_buffer(void **state) {
    td_context *c = gpu_of(state);
    td_tensor *owner = counting(c, TD_SHAPE(8));
    td_device_buffer sixth = td_device_buffer_of(c, td_narrow(c, owner, 0, 5, 1));
    int released = 0;
    td_scope scope = td_scope_begin(c);
    td_wrap_options backward = {(int64_t[]){-1}, .release = count_release, .owner = &released};
    td_tensor *bound = td_wrap_device(c, TD_F32, TD_SHAPE(4), sixth, backward);
    td_copy_into(c, bound, td_narrow(c, owner, 0, 0, 4)); // they overlap
    td_scope_end(c, scope);
    assert_int_equal(released, 1);
    assert_values(c, owner, ((double[]){0, 1, 3, 2, 1, 0, 6, 7}), 0);

    td_wrap_device(c, TD_F64, TD_SHAPE(1), sixth, backward);
    assert_refused(c, "not aligned for f64");
    td_wrap_device(c, TD_F32, TD_SHAPE(1), (td_device_buffer){0}, backward);
    assert_refused(c, "the handle is NULL");
    if (!c->device->memory->is_cuda) {
        td_wrap_device(c, TD_F32, TD_SHAPE(7), sixth, backward);
        assert_refused(c, "outside the cl_mem's 32 bytes");
    }
    assert_int_equal(released, 1);
}

static void dlpack_lends_the_buffer_or_a_copy_on_the_host(void **state) {
    td_context *c = gpu_of(state);
    td_tensor *x = counting(c, TD_SHAPE(2, 3)), *column = td_slice(c, x, TD_ALL, TD_AT(1));
    td_dlpack *lent = td_to_dlpack(c, column, (td_dlpack_options){0});
    assert_int_equal(lent->device_type, c->device->memory->is_cuda ? 2 : 4);
    td_full_into(c, td_from_dlpack(c, lent), 9);
    lent = td_to_dlpack(c, x, (td_dlpack_options){.on_host = true});
    assert_true(lent->device_type == 1 && lent->flags & TD_DLPACK_IS_COPIED);
    assert_memory_equal(lent->data, ((float[]){0, 9, 2, 3, 9, 5}), 6 * sizeof(float));
    lent->deleter(lent);
}

static void too_little_memory_says_what_to_reduce(void **state) {
    td_context *c = gpu_of(state);
    assert_null(td_empty(c, TD_U8, TD_SHAPE((int64_t)1 << 45)));
    assert_int_equal(td_error(c), TD_ERROR_MEMORY);
    assert_refused(c, "use a smaller batch");
    assert_values(c, td_ones(c, TD_F32, TD_SHAPE(1)), (double[]){1}, 0);
}

static td_tensor *draw(td_context *c, int kind) {
    td_generator *generator = td_generator_create(c, 7);
    td_shape shape = TD_SHAPE(1001);
    td_dtype dtype = kind % 2 ? TD_F64 : TD_F32;
    td_tensor *y = kind < 2   ? td_normal(c, generator, shape, (td_normal_options){.std = 2, .dtype = dtype})
                   : kind < 4 ? td_uniform(c, generator, shape, (td_uniform_options){.dtype = dtype})
                   : kind < 5 ? td_permutation(c, generator, 1001)
                              : td_dropout(c, generator, td_ones(c, TD_F32, shape), 0.3);
    td_generator_destroy(c, generator);
    return y;
}

static void a_seed_draws_what_it_does_on_the_cpu(void **state) {
    td_context *c = gpu_of(state), *host = td_context_create((td_context_options){.threads = 1});
    for (int kind = 0; kind < 6; kind++)
        assert_close(c, draw(c, kind), draw(host, kind), kind == 0 ? 2e-6 : kind == 1 ? 1e-14 : 0);
    td_context_destroy(host);
}

// Mixed dtypes, a broadcast along each axis, and two results.
static void chain(td_context *c, td_tensor *const *x, td_tensor *narrow, td_tensor *signs) {
    td_tensor *y = td_gelu(c, td_add(c, td_multiply(c, x[0], x[1]), td_cast(c, x[2], TD_F32)));
    td_copy_into(c, narrow, y);
    td_copy_into(c, signs,
                 td_where(c, td_greater(c, y, td_scalar(c, 0)), td_integer(c, 1), td_integer(c, -1)));
}

static void a_printed_program_gives_the_bits_of_its_ops(void **state) {
    td_context *c = gpu_of(state);
    for (int64_t columns = 127; columns <= 128; columns++) { // the second is moved in packs
        td_shape shape = TD_SHAPE(130, columns);
        td_tensor *x[] = {noisy(c, shape), noisy(c, TD_SHAPE(130, 1)),
                          td_cast(c, noisy(c, TD_SHAPE(columns)), TD_F16)};
        td_tensor *narrow[] = {td_empty(c, TD_BF16, shape), td_empty(c, TD_BF16, shape)};
        td_tensor *signs[] = {td_empty(c, TD_I8, shape), td_empty(c, TD_I8, shape)};
        chain(c, x, narrow[0], signs[0]);
        td_capture_begin(c);
        chain(c, x, narrow[1], signs[1]);
        td_plan *plan = td_capture_end(c, (td_plan_options){0});
        assert_in_range(td_plan_kernels(plan), 1, 3);
        td_replay(c, plan);
        assert_close(c, narrow[1], narrow[0], 0);
        assert_close(c, signs[1], signs[0], 0);
        td_plan_destroy(c, plan);
    }
}

static td_tensor *sum_of_all(td_context *c, td_tensor *const *x, int count) {
    return count == 1 ? *x : td_add(c, sum_of_all(c, x, count - 1), x[count - 1]);
}

static void strides_beyond_a_kernels_parameters_are_reached(void **state) {
    td_context *c = gpu_of(state);
    td_shape shape = TD_SHAPE(2, 2, 2, 2, 2, 2, 2, 2);
    td_tensor *x[PROGRAM_INPUTS], *y = td_empty(c, TD_F32, shape);
    for (int i = 0; i < PROGRAM_INPUTS; i++)
        x[i] = td_flip(c, noisy(c, shape), TD_AXES(i % TD_MAX_RANK));
    td_capture_begin(c);
    td_copy_into(c, y, sum_of_all(c, x, PROGRAM_INPUTS));
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    td_replay(c, plan);
    assert_close(c, y, sum_of_all(c, x, PROGRAM_INPUTS), 0);
    td_plan_destroy(c, plan);
}

typedef struct reader {
    td_tensor *shared;
    double total;
} reader;

static void *add_up_often(void *argument) {
    reader *r = argument;
    td_context *c = one_thread_context();
    for (int i = 0; i < 50; i++)
        r->total += td_item(c, td_sum(c, td_add(c, r->shared, td_scalar(c, i)), (td_reduce_options){0}));
    td_context_destroy(c);
    return NULL;
}

static void contexts_on_several_threads_share_a_tensor(void **state) {
    td_context *c = gpu_of(state);
    td_tensor *shared = counting(c, TD_SHAPE(100));
    reader readers[] = {{shared}, {shared}, {shared}};
    pthread_t threads[LENGTH(readers)];
    for (size_t i = 0; i < LENGTH(readers); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_up_often, &readers[i]), 0);
    for (size_t i = 0; i < LENGTH(readers); i++) {
        pthread_join(threads[i], NULL);
        assert_true(readers[i].total == 50 * 4950 + 100 * 1225);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_name_is_refused_with_the_right_ones),
        cmocka_unit_test(the_cpu_has_no_device_buffers),
        CONTEXT_TEST(the_list_has_the_cpu_and_this_device),
        CONTEXT_TEST(tensors_cross_only_when_asked),
        CONTEXT_TEST(only_a_read_waits_and_it_reports_a_fault),
        CONTEXT_TEST(a_training_step_reads_back_only_its_loss_and_norm),
        CONTEXT_TEST(a_model_lies_on_one_device),
        CONTEXT_TEST(a_tensor_can_be_bound_to_a_buffer),
        CONTEXT_TEST(dlpack_lends_the_buffer_or_a_copy_on_the_host),
        CONTEXT_TEST(too_little_memory_says_what_to_reduce),
        CONTEXT_TEST(a_seed_draws_what_it_does_on_the_cpu),
        CONTEXT_TEST(a_printed_program_gives_the_bits_of_its_ops),
        CONTEXT_TEST(strides_beyond_a_kernels_parameters_are_reached),
        CONTEXT_TEST(contexts_on_several_threads_share_a_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
