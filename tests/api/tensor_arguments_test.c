// Every public function of tensors, ops and gradients, with each argument wrong and each allocation failing.
#include "sweep.h"

static td_tensor *x, *other, *out, *wide, *flags, *places; // [2, 4]: f32, f32, f32, f32 [4, 4], bool, i64
static td_tensor *row, *out_row, *row_flags, *row_places;  // [4]: f32, f32, bool, i64
static td_tensor *ids, *heads, *angles, *encoded;          // i64 [2], f32 [2, 2, 4], f32 [2, 2], [4, 4]
static td_generator *generator;
static td_map *map;
static td_plan *plan;
static td_kernel *kernel;

// What a call hands over.
static struct {
    void *memory;
    td_tensor *retained;
    td_generator *generator;
    td_map *map;
    td_plan *plan;
    td_dlpack *loan;
    td_kernel *kernel;
} made;

static const char *const KERNEL = "kernel k(a, b[h, w]) -> y { y = a * a + b[row, column + 1]; }"
                                  "gradient(d_y) -> d_b { d_b = d_y[row, column - 1]; }";

static td_tensor *operand(td_shape shape) {
    td_tensor *ones = td_ones(c, TD_F32, shape);
    return sweep_wants_gradients() ? td_track(c, ones) : ones;
}

static void make_operands(void) {
    x = operand(TD_SHAPE(2, 4));
    other = operand(TD_SHAPE(2, 4));
    wide = operand(TD_SHAPE(4, 4));
    row = operand(TD_SHAPE(4));
    heads = operand(TD_SHAPE(2, 2, 4));
    out = td_zeros(c, TD_F32, TD_SHAPE(2, 4));
    flags = td_zeros(c, TD_BOOL, TD_SHAPE(2, 4));
    places = td_zeros(c, TD_I64, TD_SHAPE(2, 4));
    out_row = td_zeros(c, TD_F32, TD_SHAPE(4));
    row_flags = td_zeros(c, TD_BOOL, TD_SHAPE(4));
    row_places = td_zeros(c, TD_I64, TD_SHAPE(4));
    ids = td_ones(c, TD_I64, TD_SHAPE(2));
    angles = td_ones(c, TD_F32, TD_SHAPE(2, 2));
    encoded = td_encode(c, td_ones(c, TD_F32, TD_SHAPE(4, 4)));
    generator = td_generator_create(c, 1);
    map = td_map_create(c);
    td_map_add(c, map, "x", x);
    td_capture_begin(c);
    td_full_into(c, out, 1);
    plan = td_capture_end(c, (td_plan_options){0});
    kernel = strstr(sweep.call, "td_kernel") ? td_kernel_create(c, KERNEL, (td_kernel_options){0}) : NULL;
    if (strstr(sweep.call, "td_capture_end")) td_capture_begin(c);
    if (strstr(sweep.call, "total")) other = td_sum(c, td_track(c, x), (td_reduce_options){0});
}

static void release_operands(void) {
    td_generator_destroy(c, generator);
    td_map_destroy(c, map);
    td_plan_destroy(c, plan);
    td_kernel_destroy(kernel);
    td_kernel_destroy(made.kernel);
    td_free(made.memory);
    td_release(c, made.retained);
    td_generator_destroy(c, made.generator);
    td_map_destroy(c, made.map);
    td_plan_destroy(c, made.plan);
    if (made.loan) made.loan->deleter(made.loan);
    memset(&made, 0, sizeof made);
}

#define F32 need(TD_F32)
#define SHAPE need(TD_SHAPE(2, 4))
#define total other

static const int64_t zeros[TD_MAX_RANK];
static double values[8];
static int64_t found[TD_MAX_RANK];
static td_tensor *parts[2];

static void contexts_and_maps(void **state) {
    (void)state;
    SWEEP(td_version());
    SWEEP(td_dtype_name(any(TD_F32)));
    SWEEP(td_dtype_size(any(TD_F32)));
    SWEEP(td_free(NULL));
    SWEEP(td_context_destroy(NULL));
    SWEEP(td_context_threads(any(c)));
    SWEEP(td_context_isa(any(c)));
    SWEEP(td_context_device(any(c)));
    SWEEP(td_device_queue(any(c)));
    SWEEP(td_device_notice(any(c)));
    SWEEP(td_device_of(any(x)));
    SWEEP(td_wait(need(c)));
    SWEEP(made.memory = td_profile_report(need(c)));
    SWEEP(td_error(any(c)));
    SWEEP(td_error_message(any(c)));
    SWEEP(td_clear_error(any(c)));
    SWEEP(td_fail(any(c), TD_OK, "%s", "nothing"));
    SWEEP(td_cancel(any(c)));
    SWEEP(td_scope_begin(any(c)));
    SWEEP(td_scope_end(any(c), (td_scope){SIZE_MAX}));
    SWEEP(y = td_scope_return(need(c), td_scope_begin(c), any(x)));
    SWEEP(made.retained = td_retain(any(c), any(x)));
    SWEEP(td_release(c, td_retain(c, any(x))));

    SWEEP(made.map = td_map_create(need(c)));
    SWEEP(td_map_destroy(any(c), NULL));
    SWEEP(y = td_map_add(need(c), need(map), need("other"), need(other)));
    SWEEP(y = td_map_get(need(c), need(map), need("x")));
    SWEEP(td_map_find(any(map), any("x")));
    SWEEP(td_map_count(any(map)));
    SWEEP(td_map_name(any(map), any(COUNT(0))));
    SWEEP(td_map_tensor(any(map), any(COUNT(0))));
    assert_swept();
}

static double element_at(const int64_t *index, void *user) {
    (void)user;
    return (double)index[0];
}

static void making_and_reading(void **state) {
    (void)state;
    SWEEP(td_dtype_of(any(x)));
    SWEEP(td_shape_of(any(x)));
    SWEEP(td_rank(any(x)));
    SWEEP(td_size(any(x), any(0)));
    SWEEP(td_stride(any(x), any(0)));
    SWEEP(td_count(any(x)));
    SWEEP(td_is_contiguous(any(x)));
    SWEEP(y = td_empty(need(c), F32, SHAPE));
    SWEEP(y = td_from_array(need(c), F32, SHAPE, need(values)));
    SWEEP(y = td_scalar(need(c), any(1.0)));
    SWEEP(y = td_integer(need(c), any(SIZE(1))));
    SWEEP(td_read(need(c), fit(x), need(TD_F64), need(values), need(SIZE(8))));
    SWEEP(td_write(need(c), output(out), need(TD_F64), need(values), need(SIZE(8))));
    SWEEP(td_item(need(c), fit(td_integer(c, 1))));
    SWEEP(y = td_wrap(need(c), F32, SHAPE, need(values), (td_wrap_options){0}));
    SWEEP(y = td_wrap(c, TD_F32, TD_SHAPE(3), values, (td_wrap_options){(int64_t[]){any(SIZE(1))}}));
    SWEEP(td_data(need(c), need(x)));
    SWEEP(td_const_data(need(c), need(x)));
    SWEEP(td_strided_data(need(c), need(x)));
    SWEEP(td_strided_const_data(need(c), need(x)));
    SWEEP(y = td_to_device(need(c), need(x)));
    SWEEP(td_get(need(c), fit(x), need(zeros), need(COUNT(2))));
    SWEEP(td_get(c, x, (int64_t[]){need(SIZE(0)), 0}, 2));
    SWEEP(td_set(need(c), output(out), need(zeros), need(COUNT(2)), any(1.0)));
    SWEEP(made.memory = td_to_text(need(c), need(x), (td_print_options){need(3)}));
    FILE *sink = tmpfile();
    SWEEP(td_print(need(c), need(sink), need(x), (td_print_options){need(3)}));
    fclose(sink);
    SWEEP(made.loan = td_to_dlpack(need(c), need(x), (td_dlpack_options){.copy = true}));
    td_dlpack lent = {1, .data = values, .device_type = 1, .type_code = 2, .type_bits = 32, .type_lanes = 1};
    SWEEP(y = td_from_dlpack(need(c), need(&lent)));

    SWEEP(y = td_zeros(need(c), F32, SHAPE));
    SWEEP(y = td_ones(need(c), F32, SHAPE));
    SWEEP(y = td_full(need(c), F32, SHAPE, any(1.0)));
    SWEEP(y = td_full_into(need(c), need(out), any(1.0)));
    SWEEP(y = td_from_values(need(c), F32, SHAPE, need(values), need(COUNT(8))));
    SWEEP(y = td_from_function(need(c), F32, SHAPE, need(element_at), NULL));
    SWEEP(y = td_arange(need(c), F32, need(0.0), need(4.0), need(1.0)));
    SWEEP(y = td_arange_into(need(c), output(out_row), need(0.0), need(4.0), need(1.0)));
    SWEEP(y = td_linspace(need(c), F32, any(0.0), any(1.0), need(SIZE(4))));
    SWEEP(y = td_linspace_into(need(c), output(out_row), any(0.0), any(1.0), need(SIZE(4))));
    SWEEP(y = td_eye(need(c), F32, need(SIZE(2)), need(SIZE(4))));
    SWEEP(y = td_causal_mask(need(c), F32, need(SIZE(2)), need(SIZE(4))));
#define WINDOW(name)                                                                                         \
    SWEEP(y = td_##name(need(c), need(SIZE(4)), (td_window_options){F32, .alpha = need(0.0)}));              \
    SWEEP(y = td_##name##_into(need(c), output(out_row), need(SIZE(4)), (td_window_options){F32}))
    WINDOW(blackman_window);
    WINDOW(hann_window);
    WINDOW(hamming_window);
    assert_swept();
}

static void views(void **state) {
    (void)state;
    SWEEP_AS("slice", y = td_slice_by(need(c), need(x), need(&TD_ALL), need(COUNT(1))));
    SWEEP_AS("slice", y = td_slice_by(c, x, &TD_AT(need(SIZE(0))), 1));
    SWEEP_AS("slice", y = td_slice_by(c, x, &TD_STEP(any(SIZE(0)), any(SIZE(2)), any(SIZE(1))), 1));
    SWEEP(y = td_narrow(need(c), need(x), need(1), need(SIZE(1)), need(SIZE(2))));
    const int64_t halves[] = {2, 2}, whole[] = {4};
    SWEEP(td_split(need(c), fit(x), need(1), need(halves), need(parts), need(COUNT(2))));
    SWEEP(td_split(c, x, 1, (int64_t[]){need(SIZE(2)), 2}, parts, 2));
    SWEEP(td_split_into(need(c), need(&out), fit(x), need(1), need(whole), need(COUNT(1))));
    SWEEP(td_split_into(c, (td_tensor *[]){output(out)}, x, 1, whole, 1));
    SWEEP(y = td_permute(need(c), fit(x), need(TD_AXES(1, 0))));
    SWEEP(y = td_transpose(need(c), need(x), need(0), need(1)));
    SWEEP(y = td_reshape(need(c), fit(x), need(TD_SHAPE(4, -1))));
    SWEEP(y = td_expand(need(c), fit(row), SHAPE));
    SWEEP(y = td_flip(need(c), need(x), need(TD_AXES(0))));
    SWEEP(y = td_squeeze(need(c), fit(td_unsqueeze(c, x, 0)), need(TD_AXES(0))));
    SWEEP(y = td_unsqueeze(need(c), need(x), need(0)));
    SWEEP(y = td_sliding_windows(need(c), need(x), need(1), need(SIZE(2)), any(SIZE(1))));
    SWEEP(td_parent(any(x)));
    SWEEP(td_parent_index(need(c), fit(x), need(zeros), need(COUNT(2)), need(found)));
    SWEEP(td_analyze_contiguity(need(c), need(x)));
    SWEEP(y = td_contiguous(need(c), need(td_transpose(c, x, 0, 1))));
    SWEEP(y = td_materialize(need(c), need(x), (td_materialize_options){need(TD_COPY_AT_FIRST_USE)}));
    SWEEP(td_materialize_cost(any(x)));
    SWEEP(td_can_materialize(any(x), any(COUNT(1))));
    assert_swept();
}

// Right operands for an element function: of the first dtype that it takes.
static td_tensor *operands_of(const char *name, int index) {
    if (strcmp(name, "where") == 0) return index == 0 ? flags : x;
    return strstr(name, "bitwise") || strstr(name, "shift") ? places : index == 0 ? x : other;
}

static td_tensor *out_of(const char *name) {
    td_tensor *operands[] = {operands_of(name, 0), operands_of(name, 1), operands_of(name, 2)};
    return td_element(c, name, operands, td_element_arity(name));
}

static void element_functions(void **state) {
    (void)state;
#define OPERANDS_1(name) need(operands_of(name, 0))
#define OPERANDS_2(name) fit(operands_of(name, 0)), fit(operands_of(name, 1))
#define OPERANDS_3(name) OPERANDS_2(name), fit(operands_of(name, 2))
#define HELPER(...)
#define FUNCTION(name, arity, ...)                                                                           \
    SWEEP(y = td_##name(need(c), OPERANDS_##arity(#name)));                                                  \
    SWEEP(y = td_##name##_into(need(c), output(out_of(#name)), OPERANDS_##arity(#name)));
#include "expr/rows.h"
    SWEEP(y = td_cast(need(c), need(x), need(TD_F64)));
    SWEEP(y = td_cast_into(need(c), output(places), fit(x)));
    SWEEP(y = td_copy(need(c), need(x)));
    SWEEP(y = td_copy_into(need(c), output(out), fit(row)));
    SWEEP(td_element_name(any(0)));
    SWEEP(td_element_arity(any("exp")));
    SWEEP_AS("e", y = td_element(need(c), need("exp"), need(&x), need(1)));
    SWEEP_AS("e", y = td_element_into(need(c), need("exp"), output(out), need(&x), need(1)));
    SWEEP_AS("e", td_element_can_run_in_place(need(c), need("exp"), need(&x), need(1), need(0)));
    SWEEP(td_can_run_in_place(any("sort")));
    assert_swept();
}

#define COLUMNS ((td_reduce_options){need(TD_AXES(0))})
#define REDUCTION(name, result)                                                                              \
    SWEEP(y = td_##name(need(c), need(x), COLUMNS));                                                         \
    SWEEP(y = td_##name##_into(need(c), output(result), need(x), COLUMNS))
#define SCAN(name)                                                                                           \
    SWEEP(y = td_##name(need(c), need(x), need(1)));                                                         \
    SWEEP(y = td_##name##_into(need(c), output(out), fit(x), need(1)))

static void reductions_and_sorting(void **state) {
    (void)state;
    REDUCTION(sum, out_row);
    REDUCTION(absolute_sum, out_row);
    REDUCTION(product, out_row);
    REDUCTION(mean, out_row);
    REDUCTION(max, out_row);
    REDUCTION(min, out_row);
    REDUCTION(argmax, row_places);
    REDUCTION(argmin, row_places);
    REDUCTION(any, row_flags);
    REDUCTION(all, row_flags);
    SWEEP(y = td_variance(need(c), need(x), any(1.0), COLUMNS));
    SWEEP(y = td_variance_into(need(c), output(out_row), need(x), any(1.0), COLUMNS));
    SWEEP(y = td_sum_to(need(c), fit(x), need(TD_SHAPE(4))));
    SWEEP(y = td_sum_to_into(need(c), output(out_row), fit(x), need(TD_SHAPE(4))));
    SCAN(cumsum);
    SCAN(softmax);
    SCAN(log_softmax);
#define ORDER need(1), need(TD_DESCENDING)
    SWEEP(y = td_sort(need(c), need(x), ORDER));
    SWEEP(y = td_argsort(need(c), need(x), ORDER));
    SWEEP(y = td_top_k(need(c), need(x), need(SIZE(2)), ORDER).values);
    SWEEP(y = td_sort_into(need(c), output(out), fit(x), ORDER));
    SWEEP(y = td_argsort_into(need(c), output(places), fit(x), ORDER));
    SWEEP(td_top_k_into(need(c), (td_ranked){output(out), output(places)}, need(x), need(SIZE(4)), ORDER));
    assert_swept();
}

#define WRITE_BY_INDEX(name, indices)                                                                        \
    SWEEP(y = td_##name(need(c), need(x), need(0), integers(indices), fit(other)));                          \
    SWEEP(y = td_##name##_into(need(c), output(out), need(x), need(0), integers(indices), fit(other)))

static void joining_and_indexing(void **state) {
    (void)state;
    SWEEP(y = td_concatenate(need(c), need(&x), need(COUNT(1)), need(0)));
    SWEEP(y = td_concatenate(c, (td_tensor *[]){fit(x), fit(other)}, 2, 0));
    SWEEP(y = td_concatenate_into(need(c), output(out), need(&x), need(COUNT(1)), need(0)));
    SWEEP(y = td_stack(need(c), need(&x), need(COUNT(1)), need(0)));
    SWEEP(y = td_stack(c, (td_tensor *[]){fit(x), fit(other)}, 2, 0));
    SWEEP(y = td_stack_into(need(c), output(heads), need(((td_tensor *[]){x, x})), need(COUNT(2)), need(0)));
    SWEEP(
        y = td_pad(need(c), need(x), (td_pad_options){{need(SIZE(1))}, {need(SIZE(1))}, need(TD_PAD_EDGE)}));
    SWEEP(y = td_pad_into(need(c), output(wide), need(x), (td_pad_options){{need(SIZE(2))}}));
    SWEEP(y = td_take(need(c), need(x), integers(ids), need(0)));
    SWEEP(y = td_take_into(need(c), output(out), need(x), integers(ids), need(0)));
    SWEEP(y = td_gather(need(c), fit(x), integers(places), need(0)));
    SWEEP(y = td_gather_into(need(c), output(out), fit(x), integers(places), need(0)));
    WRITE_BY_INDEX(put, ids);
    WRITE_BY_INDEX(index_add, ids);
    WRITE_BY_INDEX(scatter, places);
    WRITE_BY_INDEX(scatter_add, places);
    assert_swept();
}

static double doubled(double uniform, void *user) {
    (void)user;
    return 2 * uniform;
}

static void random_numbers(void **state) {
    (void)state;
#define NORMAL ((td_normal_options){need(0.0), need(1.0), F32})
#define UNIFORM ((td_uniform_options){need(0.0), need(1.0), F32})
    SWEEP(made.generator = td_generator_create(need(c), 1));
    SWEEP(td_generator_destroy(any(c), NULL));
    SWEEP(td_generator_state(any(generator)));
    SWEEP(y = td_normal(need(c), need(generator), SHAPE, NORMAL));
    SWEEP(y = td_normal_into(need(c), need(out), need(generator), NORMAL));
    SWEEP(y = td_uniform(need(c), need(generator), SHAPE, UNIFORM));
    SWEEP(y = td_uniform_into(need(c), need(out), need(generator), UNIFORM));
    SWEEP(y = td_random_integers(need(c), need(generator), SHAPE, any(SIZE(0)), any(SIZE(9))));
    SWEEP(y = td_random_integers_into(need(c), need(places), need(generator), any(SIZE(0)), any(SIZE(9))));
    SWEEP(y = td_permutation(need(c), need(generator), need(SIZE(4))));
    SWEEP(y = td_permutation_into(need(c), output(row_places), need(generator), need(SIZE(4))));
    SWEEP(y = td_sample_rows(need(c), need(generator), need(x), need(SIZE(2)), true));
    SWEEP(y = td_sample_rows_into(need(c), output(out), need(generator), need(x), need(SIZE(2)), false));
    SWEEP(y = td_from_random(need(c), need(generator), F32, SHAPE, need(doubled), NULL));
    SWEEP(y = td_dropout(need(c), need(generator), need(x), need(0.5)));
    SWEEP(y = td_dropout_into(need(c), output(out), need(generator), fit(x), need(0.5)));
    assert_swept();
}

#define PRECISION need(TD_PRECISION_F32)

static void products_and_transformer_ops(void **state) {
    (void)state;
    SWEEP(y = td_matmul(need(c), fit(x), fit(wide)));
    SWEEP(y = td_matmul_into(need(c), output(out), fit(x), fit(wide)));
    SWEEP_AS("matmul", y = td_matmul_with(need(c), fit(x), fit(wide), (td_matmul_options){PRECISION}));
    SWEEP(y = td_linear(need(c), fit(x), fit(wide), (td_linear_options){optional(row), PRECISION}));
    SWEEP(td_encode(need(c), fit(wide)));
    SWEEP(y = td_decode(need(c), need(encoded)));
    SWEEP(td_is_encoded(any(x)));
    SWEEP(y = td_mean_squared_error(need(c), fit(x), fit(other)));
    SWEEP(y = td_cross_entropy(need(c), fit(x), fit(ids)));
    SWEEP(y = td_embedding(need(c), fit(wide), integers(ids)));
    SWEEP(y = td_rms_norm(need(c), fit(x), fit(row), need(1e-5)));
    SWEEP(y = td_layer_norm(need(c), fit(x), fit(row), optional(row), need(1e-5)));
    SWEEP(
        y = td_rotary(need(c), fit(heads), fit(angles), fit(angles), (td_rotary_options){0, need(SIZE(0))}));
    SWEEP(
        y = td_attention(need(c), fit(heads), fit(heads), fit(heads),
                         (td_attention_options){any(1.0), true, optional(td_ones(c, TD_I32, TD_SHAPE(2, 2))),
                                                any(SIZE(1)), .precision = PRECISION}));
    SWEEP(y = td_linear_cross_entropy(
              need(c), fit(x), fit(wide), fit(ids),
              (td_linear_cross_entropy_options){optional(td_cast(c, ids, TD_F32)), any(parts), PRECISION}));
    assert_swept();
}

static td_tensor *own_forward(td_context *context, td_tensor *const *inputs, void *user) {
    (void)inputs, (void)user;
    return td_ones(context, TD_F32, TD_SHAPE(2, 4));
}

static void own_backward(td_context *context, td_tensor *const *inputs, td_tensor *result, td_tensor *dy,
                         td_tensor **gradients, void *user) {
    (void)inputs, (void)result, (void)user;
    gradients[0] = td_copy(context, dy);
}

static void gradients_and_plans(void **state) {
    (void)state;
    SWEEP(td_track(need(c), need(x)));
    SWEEP(td_freeze(need(c), need(x)));
    SWEEP(td_is_tracked(any(x)));
    SWEEP(y = td_detach(need(c), need(x)));
    SWEEP(td_set_tracking(any(c), false));
    SWEEP(td_backward(need(c), fit(total), optional(td_scalar(c, 1))));
    SWEEP(td_grad(any(x)));
    SWEEP(td_zero_grad(need(c), need(x)));
    SWEEP(
        td_gradients(need(c), fit(total), optional(td_scalar(c, 1)), need(&x), need(parts), need(COUNT(1))));
    SWEEP(td_gradients(c, total, NULL, (td_tensor *[]){need(x)}, parts, 1));
    SWEEP(y = td_apply(need(c), (td_custom_op){any("apply"), need(own_forward), any(own_backward)}, need(&x),
                       need(COUNT(1))));
    SWEEP(td_apply(c, (td_custom_op){"apply", own_forward, own_backward}, (td_tensor *[]){any(x)}, 1));

    SWEEP(td_capture_begin(need(c)));
    SWEEP(made.plan = td_capture_end(need(c), (td_plan_options){need(TD_RECOMPUTE_ALL)}));
    SWEEP(td_plan_destroy(any(c), NULL));
    SWEEP(td_is_capturing(any(c)));
    SWEEP(y = td_keep(need(c), need(x)));
    SWEEP(td_replay(need(c), need(plan)));
    SWEEP(td_plan_bind(need(c), need(plan), fit(out), output(other)));
    SWEEP(td_plan_bytes(any(plan)));
    SWEEP(td_plan_kernels(any(plan)));
    SWEEP(made.memory = td_plan_draw(need(c), need(plan), any(map)));
    assert_swept();
}

static void kernels(void **state) {
    (void)state;
    put_text_file("k.kernel", KERNEL);
    SWEEP_AS("kernel", made.kernel = td_kernel_create(need(c), need(KERNEL),
                                                      (td_kernel_options){need(TD_BORDER_WRAP)}));
    SWEEP_AS("kernel", made.kernel = td_kernel_load(need(c), need("k.kernel"),
                                                    (td_kernel_options){need(TD_BORDER_WRAP)}));
    SWEEP_AS("kernel",
             made.memory = td_kernel_gpu_source(need(c), need(kernel), (td_tensor *[]){need(x), other},
                                                need(COUNT(2)), (td_kernel_run_options){.grid = SHAPE}));
    SWEEP(td_kernel_destroy(NULL));
    SWEEP(td_kernel_name(any(kernel)));
    SWEEP(td_kernel_input_count(any(kernel)));
    SWEEP(td_kernel_output_count(any(kernel)));
    SWEEP(td_kernel_input_name(any(kernel), any(COUNT(0))));
    SWEEP(td_kernel_output_name(any(kernel), any(COUNT(0))));
    SWEEP_AS("kernel", y = td_kernel_run(need(c), need(kernel), need(((td_tensor *[]){need(x), need(other)})),
                                         need(COUNT(2)), (td_kernel_run_options){parts, SHAPE}));
    SWEEP_AS("kernel", y = td_kernel_run_into(need(c), need(((td_tensor *[]){output(out)})), need(COUNT(1)),
                                              need(kernel), (td_tensor *[]){need(x), out}, 2,
                                              (td_kernel_run_options){0}));
    assert_swept();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(contexts_and_maps),
        cmocka_unit_test(making_and_reading),
        cmocka_unit_test(views),
        cmocka_unit_test(element_functions),
        cmocka_unit_test(reductions_and_sorting),
        cmocka_unit_test(joining_and_indexing),
        cmocka_unit_test(random_numbers),
        cmocka_unit_test(products_and_transformer_ops),
        cmocka_unit_test(gradients_and_plans),
        FOLDER_TEST(kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
