// Supervised training.
#include "support.h"

#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/loss.h"
#include "treadle/reduce.h"
#include "treadle/train.h"
#include "treadle/view.h"

static td_tensor *scale(td_context *c, td_tensor *x, const td_batch *batch, void *parameters) {
    (void)batch;
    return td_multiply(c, x, td_map_get(c, parameters, "slope"));
}

static td_map *one_slope(td_context *c) {
    td_map *parameters = td_map_create(c);
    td_map_add(c, parameters, "slope", td_track(c, td_zeros(c, TD_F32, TD_SHAPE(1))));
    return parameters;
}

// The loss of y = slope * x is mean(x^2) (slope - 3)^2, so each step is known.
static void steps_follow_the_gradient_however_they_are_run(void **state) {
    td_context *c = *state;
    td_tensor *x = td_flip(c, td_arange(c, TD_F32, 1, 6, 1), TD_AXES(0)),
              *y = td_multiply(c, x, td_scalar(c, 3));
    double slope = 0, loss = 0;
    for (int step = 0; step < 4; step++) {
        loss = 11 * (slope - 3) * (slope - 3);
        slope -= 0.01 * 2 * 11 * (slope - 3);
    }
    for (int variant = 0; variant < 4; variant++) {
        td_map *parameters = one_slope(c);
        td_objective objective = {.predict = scale,
                                  .parameters = parameters,
                                  .user = parameters,
                                  .loss = td_mean_squared_error,
                                  .uncaptured = variant % 2};
        td_train_options options = {.trainer = {.accumulate = variant < 2 ? 1 : 3, .optimizer.kind = TD_SGD},
                                    .schedule = {TD_SCHEDULE_CONSTANT, 0.01},
                                    .epochs = 4};
        td_step last = td_fit(c, objective, x, y, options);
        assert_values(c, td_map_tensor(parameters, 0), &slope, 1e-6);
        assert_int_equal(last.number, 4);
        assert_float_equal(last.loss, loss, 1e-4);
        td_map_destroy(c, parameters);
    }
}

static void clipping_limits_the_step_but_not_the_reported_norm(void **state) {
    td_context *c = *state;
    td_map *parameters = one_slope(c);
    td_objective objective = {
        .predict = scale, .parameters = parameters, .user = parameters, .loss = td_mean_squared_error};
    td_train_options options = {.trainer.optimizer = {.kind = TD_SGD, .clip = 0.5}, .schedule.rate = 1};
    td_step last =
        td_fit(c, objective, td_ones(c, TD_F32, TD_SHAPE(2)), td_full(c, TD_F32, TD_SHAPE(2), 3), options);
    assert_values(c, td_map_tensor(parameters, 0), (double[]){0.5}, 1e-6);
    assert_float_equal(last.gradient_norm, 6, 1e-6);
    td_map_destroy(c, parameters);
}

static td_step fit_exclusive_or(td_context *c, int64_t steps, td_tensor **classes) {
    td_layer *network = td_network(c, (td_network_options){.seed = 1});
    td_dropout_layer(c, network, NULL, 0.01);
    td_perceptron_layer(c, network, NULL, (td_perceptron_options){(int64_t[]){2, 16, 2}, 3});
    td_tensor *x = td_from_values(c, TD_F32, TD_SHAPE(4, 2), TD_VALUES(-1, -1, -1, 1, 1, -1, 1, 1));
    td_tensor *y = td_from_values(c, TD_I64, TD_SHAPE(4), TD_VALUES(0, 1, 1, 0));
    td_step last = td_fit(
        c, (td_objective){.layer = network, .loss = td_cross_entropy}, x, y,
        (td_train_options){.trainer.batch = 3, .schedule.rate = 0.03, .steps = steps, .target_loss = 0.15});
    if (classes)
        *classes = td_argmax(c, td_forward(c, network, x, NULL), (td_reduce_options){.axes = TD_AXES(1)});
    td_network_destroy(c, network);
    return last;
}

static void a_perceptron_learns_exclusive_or_and_stops_at_the_target(void **state) {
    td_context *c = *state;
    td_tensor *classes;
    td_step last = fit_exclusive_or(c, 1000, &classes);
    assert_values(c, classes, ((double[]){0, 1, 1, 0}), 0);
    assert_true(last.number < 1000 && last.smoothed_loss <= 0.15);
}

static void wrong_arguments_are_named(void **state) {
    td_context *c = *state;
    td_map *parameters = one_slope(c);
    td_objective objective = {
        .predict = scale, .parameters = parameters, .user = parameters, .loss = td_subtract};
    td_tensor *x = td_ones(c, TD_F32, TD_SHAPE(4));
    td_fit(c, objective, x, td_ones(c, TD_F32, TD_SHAPE(3)), (td_train_options){0});
    assert_refused(c, "fit: x is [4] and y is [3]");
    td_fit(c, objective, x, x, (td_train_options){0});
    assert_refused(c, "fit: the loss is [4]; it must be one number");
    td_fit(c, objective, x, x, (td_train_options){.steps = 1, .epochs = 1});
    assert_refused(c, "fit: give steps or epochs, not both");
    td_fit(c, (td_objective){.loss = td_subtract}, x, x, (td_train_options){0});
    assert_refused(c, "fit: give either a layer, or predict and parameters");
    td_map_destroy(c, parameters);
}

static void fit_briefly(td_context *c, void *user) {
    (void)user;
    fit_exclusive_or(c, 2, NULL);
}

static void fitting_survives_failed_allocations(void **state) {
    (void)state;
    assert_survives_failed_allocations(fit_briefly, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(steps_follow_the_gradient_however_they_are_run),
        CONTEXT_TEST(clipping_limits_the_step_but_not_the_reported_norm),
        CONTEXT_TEST(a_perceptron_learns_exclusive_or_and_stops_at_the_target),
        CONTEXT_TEST(wrong_arguments_are_named),
        cmocka_unit_test(fitting_survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
