// Convolution's kernel against a plain loop, on every instruction set, and what a plan makes of it.
#include "images.h"
#include "tensor/context.h"

typedef struct layer {
    int64_t batch, inputs, height, width, outputs, size, stride, dilation, padding, groups;
} layer;

// Among them: runs that are no whole vectors, depths of several slabs, and results of one position;
// Winograd's patches at odd edges and in several tasks; and depthwise layers across channels, along lines of
// each stride, along very long lines, and with more taps than are summed at once.
static const layer layers[] = {
    {2, 3, 17, 19, 8, 7, 2, 1, 3, 1},     {1, 32, 9, 9, 40, 3, 1, 1, 1, 1},
    {3, 16, 8, 7, 33, 1, 2, 1, 0, 1},     {2, 12, 11, 10, 9, 3, 2, 2, 2, 3},
    {1, 20, 9, 8, 20, 3, 1, 1, 1, 20},    {5, 272, 3, 3, 70, 3, 1, 1, 0, 1},
    {1, 1, 40, 30, 2, 2, 1, 3, 0, 1},     {2, 240, 4, 4, 35, 3, 1, 1, 1, 1},
    {0, 4, 5, 5, 3, 3, 1, 1, 1, 1},       {3, 32, 12, 13, 17, 3, 1, 1, 1, 1},
    {1, 80, 9, 6, 16, 3, 1, 1, 0, 1},     {1, 32, 11, 12, 16, 3, 2, 2, 2, 1},
    {2, 531, 4, 5, 531, 3, 2, 1, 1, 531}, {2, 17, 7, 37, 17, 3, 1, 2, 2, 17},
    {2, 3, 6, 41, 3, 3, 2, 1, 0, 3},      {1, 2, 5, 70, 2, 2, 3, 1, 1, 2},
    {1, 1, 3, 4200, 1, 2, 1, 1, 0, 1},    {1, 3, 19, 18, 3, 17, 1, 1, 1, 3},
    {1, 1, 17, 179, 1, 17, 1, 1, 0, 1},   {2, 12, 5, 21, 6, 3, 1, 1, 1, 3},
    {1, 2, 4, 18, 4, 2, 1, 1, 0, 2},
};

static td_conv_options options_of(const layer *l) {
    return (td_conv_options){{.stride = {l->stride, l->stride},
                              .dilation = {l->dilation, l->dilation},
                              .before = {l->padding, l->padding},
                              .after = {l->padding, l->padding}},
                             l->groups};
}

static td_tensor *image_for(td_context *c, const layer *l) {
    return noisy(c, TD_SHAPE(l->batch, l->inputs, l->height, l->width));
}

static td_tensor *weight_for(td_context *c, const layer *l) {
    return noisy(c, TD_SHAPE(l->outputs, l->inputs / l->groups, l->size, l->size));
}

typedef struct reference {
    const layer *layer;
    const double *x, *weight;
} reference;

static double convolved(const int64_t *at, void *user) {
    const reference *r = user;
    const layer *l = r->layer;
    int64_t inputs = l->inputs / l->groups, first = at[1] / (l->outputs / l->groups) * inputs;
    const double *weight = r->weight + at[1] * inputs * l->size * l->size;
    double sum = 0;
    for (int64_t channel = first; channel < first + inputs; channel++)
        for (int64_t tap = 0; tap < l->size * l->size; tap++, weight++) {
            int64_t row = at[2] * l->stride + tap / l->size * l->dilation - l->padding;
            int64_t column = at[3] * l->stride + tap % l->size * l->dilation - l->padding;
            if (row >= 0 && row < l->height && column >= 0 && column < l->width)
                sum += *weight * r->x[((at[0] * l->inputs + channel) * l->height + row) * l->width + column];
        }
    return sum;
}

static td_tensor *by_loop(td_context *c, const layer *l, td_tensor *x, td_tensor *weight) {
    int64_t spare = 2 * l->padding - (l->size - 1) * l->dilation - 1;
    td_shape shape = TD_SHAPE(l->batch, l->outputs, (l->height + spare) / l->stride + 1,
                              (l->width + spare) / l->stride + 1);
    return td_from_function(c, TD_F64, shape, convolved,
                            &(reference){l, values_of(c, x), values_of(c, weight)});
}

static td_tensor *whole_numbers(td_context *c, td_tensor *x) {
    return td_cast(c, td_multiply(c, x, td_scalar(c, 100)), TD_I32);
}

static void convolution_agrees_with_a_loop(void **state) {
    td_context *c = *state;
    for (const layer *l = layers; l < layers + sizeof layers / sizeof *layers; l++) {
        td_tensor *x = image_for(c, l), *weight = weight_for(c, l), *expected = by_loop(c, l, x, weight);
        assert_close(c, td_conv(c, x, weight, options_of(l)), expected, 1e-4);
        assert_close(c, td_conv(c, x, td_encode_filters(c, weight), options_of(l)), expected, 1e-4);
        assert_close(c, td_conv(c, td_cast(c, x, TD_F64), weight, options_of(l)), expected, 1e-12);
        x = whole_numbers(c, x), weight = whole_numbers(c, weight);
        assert_close(c, td_conv(c, x, weight, options_of(l)), by_loop(c, l, x, weight), 0);
    }
}

static td_tensor *with_bias(td_context *c, td_tensor *const *inputs, const void *user) {
    td_conv_options options = options_of(user);
    options.bias = inputs[2];
    return td_conv(c, inputs[0], inputs[1], options);
}

static void kernels_agree_with_products_of_copied_windows(void **state) {
    td_context *c = *state;
    for (const layer *l = layers; l < layers + sizeof layers / sizeof *layers; l++)
        assert_kernels_agree(c, with_bias, l, 1e-4, image_for(c, l), weight_for(c, l),
                             noisy(c, TD_SHAPE(l->outputs)));
}

static void a_nan_reaches_only_the_windows_that_hold_it(void **state) {
    td_context *c = *state;
    const layer *l = &layers[1];
    td_tensor *x = image_for(c, l), *weight = weight_for(c, l);
    td_set(c, x, TD_INDEX(0, 5, 4, 3), NAN);
    assert_close(c, td_isnan(c, td_conv(c, x, weight, options_of(l))), td_isnan(c, by_loop(c, l, x, weight)),
                 0);
}

static void an_infinity_keeps_its_sign_and_large_values_do_not_overflow(void **state) {
    td_context *c = *state;
    const layer *l = &layers[1];
    td_tensor *x = image_for(c, l), *weight = td_multiply(c, weight_for(c, l), td_scalar(c, 0.01));
    td_set(c, x, TD_INDEX(0, 5, 6, 3), INFINITY);
    td_set(c, x, TD_INDEX(0, 7, 1, 1), 3e38);
    td_set(c, x, TD_INDEX(0, 7, 1, 2), 3e38);
    td_tensor *scale = td_scalar(c, 1e-37), *y = td_conv(c, x, weight, options_of(l));
    assert_close(c, td_arctan(c, td_multiply(c, y, scale)),
                 td_arctan(c, td_multiply(c, by_loop(c, l, x, weight), scale)), 1e-5);
}

static td_tensor *block(td_context *c, td_tensor *x, td_tensor *weight, td_conv_options o,
                        td_tensor *residual) {
    return td_relu(c, td_add(c, td_conv(c, x, weight, o), residual));
}

// The residuals have even rows, gaps between rows, and one value a row; the last result has its channels
// last.
static void a_plan_runs_bias_residual_and_activation_inside_the_product(void **state) {
    td_context *c = *state;
    const layer *l = &(layer){3, 16, 9, 11, 37, 3, 1, 1, 1, 1};
    td_shape shape = TD_SHAPE(3, 37, 9, 11);
    td_tensor *x = image_for(c, l), *weight = td_encode_filters(c, weight_for(c, l));
    td_conv_options options = options_of(l);
    options.bias = noisy(c, TD_SHAPE(37));
    td_tensor *residuals[] = {noisy(c, shape), td_narrow(c, noisy(c, TD_SHAPE(3, 37, 9, 13)), 3, 1, 11),
                              noisy(c, TD_SHAPE(9, 1))};
    for (int i = 0; i < 3; i++) {
        td_tensor *y = i < 2
                           ? td_empty(c, TD_F32, shape)
                           : td_permute(c, td_empty(c, TD_F32, TD_SHAPE(3, 9, 11, 37)), TD_AXES(0, 3, 1, 2));
        td_plan *plans[2];
        for (int whole = 0; whole < 2; whole++) {
            td_capture_begin(c);
            td_copy_into(c, y,
                         whole ? block(c, x, weight, options, residuals[i])
                               : td_conv(c, x, weight, options_of(l)));
            plans[whole] = td_capture_end(c, (td_plan_options){0});
        }
        td_replay(c, plans[1]);
        assert_close(c, y, block(c, x, weight, options, residuals[i]), 0);
        if (c->device->has_image_kernels) assert_true(td_plan_kernels(plans[1]) <= td_plan_kernels(plans[0]));
        td_plan_destroy(c, plans[0]);
        td_plan_destroy(c, plans[1]);
    }
}

// Among the sums are NaNs and infinities, and the last pair of bounds is crossed.
static void a_clip_inside_the_product_gives_the_element_ops_values(void **state) {
    td_context *c = *state;
    const layer *l = &(layer){1, 20, 5, 6, 20, 1, 1, 1, 0, 20};
    static const double bounds[][2] = {{0, 0.3}, {-INFINITY, 0}, {NAN, 1}, {0.5, -0.5}};
    td_tensor *x = image_for(c, l), *weight = weight_for(c, l);
    td_tensor *y = td_permute(c, td_empty(c, TD_F32, TD_SHAPE(1, 5, 6, 20)), TD_AXES(0, 3, 1, 2));
    td_set(c, x, TD_INDEX(0, 1, 2, 3), NAN);
    td_set(c, x, TD_INDEX(0, 19, 4, 5), INFINITY);
    for (int i = 0; i < 4; i++) {
        td_tensor *low = td_scalar(c, bounds[i][0]), *high = td_scalar(c, bounds[i][1]);
        td_capture_begin(c);
        td_copy_into(c, y, td_clip(c, td_conv(c, x, weight, options_of(l)), low, high));
        td_plan *plan = td_capture_end(c, (td_plan_options){0});
        td_replay(c, plan);
        assert_close(c, y, td_clip(c, td_conv(c, x, weight, options_of(l)), low, high), 0);
        td_plan_destroy(c, plan);
    }
}

// The image between the layers is also a residual, and is read with a step, and in reverse if `flips`.
static td_tensor *two_layers(td_context *c, td_tensor *x, td_tensor *weight, const layer *l, bool flips) {
    x = td_relu(c, td_conv(c, x, weight, options_of(l)));
    td_tensor *y = block(c, x, weight, options_of(l), flips ? td_flip(c, x, TD_AXES(3)) : x);
    y = td_max_pool(c, y, (td_max_pool_options){{{3, 3}, {2, 2}, .before = {1, 1}, .after = {1, 1}}});
    return td_add(c, y, td_slice(c, x, TD_ALL, TD_RANGE(3, 4), TD_STEP(1, TD_END, 2), TD_STEP(0, TD_END, 2)));
}

static void a_layer_writes_the_next_ones_padded_image_where_its_readers_can_follow(void **state) {
    td_context *c = *state;
    const layer *l = &(layer){2, 16, 8, 7, 16, 3, 1, 1, 1, 1};
    td_tensor *x = image_for(c, l), *weight = weight_for(c, l),
              *y = td_empty(c, TD_F32, TD_SHAPE(2, 16, 4, 4));
    size_t kernels[2];
    for (int flips = 0; flips < 2; flips++) {
        td_capture_begin(c);
        td_copy_into(c, y, two_layers(c, x, weight, l, flips));
        td_plan *plan = td_capture_end(c, (td_plan_options){0});
        td_replay(c, plan);
        assert_close(c, y, two_layers(c, x, weight, l, flips), 0);
        kernels[flips] = td_plan_kernels(plan);
        td_plan_destroy(c, plan);
    }
    if (c->device->has_image_kernels) assert_int_equal(kernels[0], kernels[1] - 1);
}

static td_tensor *small_network(td_context *c, td_tensor *const *inputs, const void *user) {
    td_conv_options options = options_of(user);
    td_tensor *y = td_conv(c, inputs[0], inputs[1], options);
    y = td_group_norm(c, td_conv_transpose(c, y, inputs[1], options), 2, NULL, NULL, 1e-5);
    y = td_interpolate(c, y, TD_SHAPE(6, 7), (td_interpolate_options){TD_RESAMPLE_CUBIC});
    y = td_max_pool(c, y, (td_max_pool_options){{{2, 2}}, .ceil_mode = true});
    return td_rfft(c, td_einsum(c, "bchw,bdhw->bcd", TD_TENSORS(y, y)), -1, 0);
}

static void gradients_agree_with_differences(void **state) {
    td_context *c = *state;
    const layer *l = &(layer){2, 4, 5, 6, 6, 3, 2, 1, 1, 2};
    assert_gradients(c, small_network, l, td_cast(c, image_for(c, l), TD_F64),
                     td_cast(c, weight_for(c, l), TD_F64));
}

static void a_large_batch_gives_the_sum_of_its_examples_gradients(void **state) {
    td_context *c = *state;
    const layer *l = &(layer){3, 2, 100, 100, 1, 5, 1, 1, 2, 1};
    td_tensor *x = image_for(c, l), *weight = td_track(c, weight_for(c, l)), *whole,
              *dy = noisy(c, TD_SHAPE(3, 1, 100, 100));
    td_gradients(c, td_conv(c, x, weight, options_of(l)), dy, &weight, &whole, 1);
    for (int64_t i = 0; i < l->batch; i++)
        td_backward(c, td_conv(c, td_narrow(c, x, 0, i, 1), weight, options_of(l)),
                    td_narrow(c, dy, 0, i, 1));
    assert_close(c, whole, td_grad(weight), 1e-3);
}

static void encoded_filters_pass_a_gradient_to_the_image(void **state) {
    td_context *c = *state;
    const layer *l = &layers[1];
    td_tensor *x = td_track(c, image_for(c, l)), *weight = weight_for(c, l);
    td_tensor *y = td_conv(c, x, td_encode_filters(c, weight), options_of(l)), *dy = noisy(c, td_shape_of(y));
    td_backward(c, y, dy);
    assert_close(c, td_grad(x), td_conv_transpose(c, dy, weight, options_of(l)), 1e-5);
    td_decode(c, td_encode_filters(c, weight));
    assert_refused(c, "serve td_conv alone");
}

static void padding_is_never_a_maximum(void **state) {
    td_context *c = *state;
    td_tensor *places, *x = td_zeros(c, TD_U8, TD_SHAPE(1, 1, 4));
    td_max_pool(c, x, (td_max_pool_options){{{2}, {1}, {2}, {1}, {1}}, .indices = &places});
    assert_values(c, places, ((double[]){1, 0, 1, 2}), 0);
    td_max_pool(c, x, (td_max_pool_options){{{2}, .before = {2}}});
    assert_refused(c, "nothing but padding");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(convolution_agrees_with_a_loop),
        CONTEXT_TEST(kernels_agree_with_products_of_copied_windows),
        CONTEXT_TEST(a_nan_reaches_only_the_windows_that_hold_it),
        CONTEXT_TEST(an_infinity_keeps_its_sign_and_large_values_do_not_overflow),
        CONTEXT_TEST(a_plan_runs_bias_residual_and_activation_inside_the_product),
        CONTEXT_TEST(a_clip_inside_the_product_gives_the_element_ops_values),
        CONTEXT_TEST(a_layer_writes_the_next_ones_padded_image_where_its_readers_can_follow),
        CONTEXT_TEST(gradients_agree_with_differences),
        CONTEXT_TEST(a_large_batch_gives_the_sum_of_its_examples_gradients),
        CONTEXT_TEST(encoded_filters_pass_a_gradient_to_the_image),
        CONTEXT_TEST(padding_is_never_a_maximum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
