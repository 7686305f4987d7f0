// The kernels that pool, normalise and resize images.
#include "images.h"

// Lines of whole and of partial vectors, with few channels and many, and a line longer than one sum in f32.
static const td_shape images[] = {
    {4, {2, 4, 6, 37}}, {4, {3, 20, 7, 5}}, {4, {1, 2, 33, 70}}, {4, {9, 18, 3, 2}}, {4, {2, 16, 4, 40}}};

#define EACH_IMAGE(shape)                                                                                    \
    for (const td_shape *shape = images; shape < images + sizeof images / sizeof *images; shape++)

static td_tensor *largest(td_context *c, td_tensor *const *inputs, const void *user) {
    return td_max_pool(c, inputs[0], (td_max_pool_options){*(const td_sliding *)user, true});
}

static td_tensor *average(td_context *c, td_tensor *const *inputs, const void *user) {
    return td_avg_pool(c, inputs[0], (td_avg_pool_options){*(const td_sliding *)user, true});
}

static void pools_agree_with_reductions(void **state) {
    td_context *c = *state;
    static const td_sliding windows[] = {
        {{2, 2}}, {{3, 3}, {2, 1}, .before = {1, 1}, .after = {1, 1}}, {{2, 2}, {1, 3}, {2, 1}}};
    EACH_IMAGE(shape) for (const td_sliding *s = windows; s < windows + 3; s++) {
        td_tensor *x = noisy(c, *shape);
        assert_kernels_agree(c, largest, s, 1e-6, x);
        assert_kernels_agree(c, average, s, 1e-6, x);
        td_set(c, x, TD_INDEX(0, 1, 0, 0), NAN);
        td_tensor *wide = td_cast(c, x, TD_F64);
        assert_close(c, largest(c, &x, s), largest(c, &wide, s), 0);
    }
}

// Without groups it is a batch norm.
static td_tensor *normalised(td_context *c, td_tensor *const *inputs, const void *user) {
    int64_t groups = *(const int64_t *)user;
    return groups ? td_group_norm(c, inputs[0], groups, inputs[1], inputs[2], 1e-5)
                  : td_batch_norm(c, inputs[0], inputs[1], inputs[2], 1e-5, (td_batch_norm_options){0});
}

static void norms_agree_with_reductions(void **state) {
    td_context *c = *state;
    EACH_IMAGE(shape) for (int64_t groups = 0; groups < 3; groups++) {
        td_shape channels = TD_SHAPE(shape->sizes[1]);
        assert_kernels_agree(c, normalised, &groups, 2e-5, any_view_of(c, noisy(c, *shape)),
                             noisy(c, channels), noisy(c, channels));
    }
}

static void a_batch_of_vectors_is_normalised_by_columns(void **state) {
    td_context *c = *state;
    static const td_shape batches[] = {{2, {5, 1}}, {2, {40, 19}}, {2, {9, 600}}, {4, {12, 256, 1, 1}}};
    for (const td_shape *shape = batches; shape < batches + 4; shape++) {
        td_shape channels = TD_SHAPE(shape->sizes[1]);
        assert_kernels_agree(c, normalised, &(int64_t){0}, 2e-5, any_view_of(c, noisy(c, *shape)),
                             noisy(c, channels), noisy(c, channels));
    }
    td_tensor *far = td_add(c, noisy(c, TD_SHAPE(9000, 3)), td_scalar(c, 1000));
    assert_close(c, normalised(c, (td_tensor *[3]){far}, &(int64_t){0}),
                 normalised(c, (td_tensor *[3]){td_cast(c, far, TD_F64)}, &(int64_t){0}), 1e-4);
}

static td_tensor *by_running_statistics(td_context *c, td_tensor *const *inputs, const void *user) {
    (void)user;
    td_batch_norm_options statistics = {inputs[1], td_exp(c, inputs[1])};
    return td_batch_norm(c, inputs[0], inputs[2], inputs[2], 1e-5, statistics);
}

static void inference_gives_the_same_bits_tracked_or_not(void **state) {
    td_context *c = *state;
    td_tensor *inputs[] = {noisy(c, images[0]), noisy(c, TD_SHAPE(4)), noisy(c, TD_SHAPE(4))};
    td_tensor *untracked = by_running_statistics(c, inputs, NULL);
    td_track(c, inputs[0]);
    assert_close(c, untracked, by_running_statistics(c, inputs, NULL), 0);
}

static void a_large_mean_leaves_the_spread(void **state) {
    td_context *c = *state;
    td_tensor *x = td_add(c, noisy(c, TD_SHAPE(1, 2, 9000)), td_scalar(c, 1000));
    assert_close(c, td_instance_norm(c, x, NULL, NULL, 0),
                 td_instance_norm(c, td_cast(c, x, TD_F64), NULL, NULL, 0), 1e-4);
}

typedef struct resizing {
    td_shape sizes;
    td_interpolate_options options;
} resizing;

static td_tensor *resized(td_context *c, td_tensor *const *inputs, const void *user) {
    const resizing *r = user;
    return td_interpolate(c, inputs[0], r->sizes, r->options);
}

static td_tensor *sampled(td_context *c, td_tensor *const *inputs, const void *user) {
    return td_grid_sample(c, inputs[0], inputs[1], *(const td_grid_sample_options *)user);
}

static void resizing_agrees_with_sums_of_slices(void **state) {
    td_context *c = *state;
    static const resizing ways[] = {{{2, {11, 83}}, {TD_RESAMPLE_LINEAR}},
                                    {{2, {2, 3}}, {TD_RESAMPLE_CUBIC, .antialias = true}},
                                    {{2, {1, 2}}, {TD_RESAMPLE_AREA}}};
    EACH_IMAGE(shape) {
        td_tensor *x = noisy(c, *shape), *grid = noisy(c, TD_SHAPE(shape->sizes[0], 5, 3, 2));
        for (const resizing *r = ways; r < ways + 3; r++)
            assert_kernels_agree(c, resized, r, 1e-5, x);
        assert_kernels_agree(c, sampled, &(td_grid_sample_options){TD_RESAMPLE_CUBIC}, 1e-3, x, grid);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(pools_agree_with_reductions),
        CONTEXT_TEST(norms_agree_with_reductions),
        CONTEXT_TEST(a_batch_of_vectors_is_normalised_by_columns),
        CONTEXT_TEST(inference_gives_the_same_bits_tracked_or_not),
        CONTEXT_TEST(a_large_mean_leaves_the_spread),
        CONTEXT_TEST(resizing_agrees_with_sums_of_slices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
