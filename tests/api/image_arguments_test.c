// The ops on images and signals, einsum and the selections, with each argument wrong and each allocation
// failing.
#include "sweep.h"

static td_tensor *image, *filters, *channels; // [2, 2, 4], [2, 2, 2], [2]
static td_tensor *matrix, *places, *indices;  // [2, 4]: f32 and i64; and a result

static td_tensor *operand(td_shape shape) {
    td_tensor *ones = td_ones(c, TD_F32, shape);
    return sweep_wants_gradients() ? td_track(c, ones) : ones;
}

static void make_operands(void) {
    image = operand(TD_SHAPE(2, 2, 4));
    filters = operand(TD_SHAPE(2, 2, 2));
    channels = operand(TD_SHAPE(2));
    matrix = operand(TD_SHAPE(2, 4));
    places = td_zeros(c, TD_I64, TD_SHAPE(2, 4));
}

static void release_operands(void) {}

// Padding that is too large to allocate, or that is cut off a result, is no fault.
#define SLIDING(size)                                                                                        \
    ((td_sliding){{need(SIZE(size))}, {need(SIZE(1))}, {need(SIZE(1))}, {any(SIZE(1))}, {any(SIZE(0))}})

static void convolutions_and_pools(void **state) {
    (void)state;
    SWEEP(y = td_conv(need(c), fit(image), fit(filters),
                      (td_conv_options){SLIDING(2), need(SIZE(1)), optional(channels)}));
    SWEEP(y = td_conv_transpose(need(c), fit(image), fit(filters),
                                (td_conv_options){SLIDING(2), need(SIZE(1)), optional(channels)}));
    SWEEP(y = td_encode_filters(need(c), need(filters)));
    SWEEP(y = td_unfold(need(c), need(image), SLIDING(2)));
    SWEEP(y = td_fold(need(c), fit(image), need(TD_SHAPE(4)), SLIDING(2)));
    SWEEP(y = td_max_pool(need(c), need(image), (td_max_pool_options){SLIDING(2), true, any(&indices)}));
    SWEEP(y = td_avg_pool(need(c), need(image), (td_avg_pool_options){SLIDING(2), true, true, need(0.0)}));
    assert_swept();
}

static void resampling_and_norms(void **state) {
    (void)state;
    SWEEP(y = td_resample(need(c), need(image), need(2), need(SIZE(3)), need(0.5), need(1.5),
                          (td_resample_options){need(TD_RESAMPLE_LINEAR), need(1.0), need(0.0)}));
    SWEEP(y = td_interpolate(need(c), need(image), need(TD_SHAPE(3)),
                             (td_interpolate_options){need(TD_RESAMPLE_LINEAR)}));
    SWEEP(y = td_adaptive_avg_pool(need(c), need(image), need(TD_SHAPE(3))));
    SWEEP(y = td_grid_sample(need(c), fit(image), fit(td_narrow(c, image, 2, 0, 1)),
                             (td_grid_sample_options){need(TD_RESAMPLE_LINEAR), need(TD_PAD_REFLECT)}));
    SWEEP(y = td_affine_grid(need(c), fit(td_narrow(c, filters, 1, 0, 1)), need(TD_SHAPE(3)), false));
    SWEEP(y = td_batch_norm(need(c), fit(image), optional(channels), optional(channels), need(1e-5),
                            (td_batch_norm_options){fit(td_ones(c, TD_F32, TD_SHAPE(2))),
                                                    fit(td_ones(c, TD_F32, TD_SHAPE(2))), true, need(0.5)}));
    SWEEP(y = td_group_norm(need(c), fit(image), need(SIZE(2)), optional(channels), optional(channels),
                            need(1e-5)));
    SWEEP(y = td_instance_norm(need(c), fit(image), optional(channels), optional(channels), need(1e-5)));
    assert_swept();
}

static void signals(void **state) {
    (void)state;
    SWEEP(y = td_fft(need(c), fit(filters), need(1), need(SIZE(3))));
    SWEEP(y = td_ifft(need(c), fit(filters), need(1), need(SIZE(3))));
    SWEEP(y = td_rfft(need(c), need(matrix), need(1), need(SIZE(3))));
    SWEEP(y = td_irfft(need(c), fit(filters), need(1), need(SIZE(3))));
    SWEEP(y = td_stft(need(c), need(matrix), need(SIZE(3)),
                      (td_stft_options){any(SIZE(1)), optional(channels), true}));
    SWEEP(y = td_quantize(need(c), fit(matrix), fit(channels), need(TD_I8),
                          (td_quantize_options){optional(channels), need(0), need(SIZE(0))}));
    SWEEP(y = td_dequantize(need(c), integers(places), fit(channels),
                            (td_quantize_options){optional(channels), need(0), need(SIZE(0))}));
    assert_swept();
}

static void einsum_and_selections(void **state) {
    (void)state;
    SWEEP(y = td_einsum(need(c), need("iij,kj"), need(((td_tensor *[]){fit(image), fit(matrix)})),
                        need(COUNT(2))));
    SWEEP(y = td_tril(need(c), need(matrix), any(SIZE(1))));
    SWEEP(y = td_triu(need(c), need(matrix), any(SIZE(1))));
    SWEEP(y = td_diagonal(need(c), need(matrix), need(0), need(1)));
    SWEEP(y = td_one_hot(need(c), integers(places), need(SIZE(3)), need(TD_F32)));
    SWEEP(y = td_scatter_reduce(need(c), need(matrix), need(1), integers(places), fit(matrix),
                                need(TD_SCATTER_MAX)));
    SWEEP(y = td_gather_nd(need(c), need(image), integers(td_narrow(c, places, 1, 0, 2)), need(1)));
    SWEEP(y = td_scatter_nd(need(c), need(image), integers(td_narrow(c, places, 1, 0, 2)), fit(matrix),
                            need(TD_SCATTER_MIN)));
    assert_swept();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions_and_pools),
        cmocka_unit_test(resampling_and_norms),
        cmocka_unit_test(signals),
        cmocka_unit_test(einsum_and_selections),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
