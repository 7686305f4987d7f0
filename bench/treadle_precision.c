// Trains one model twice, in f32 and in mixed precision, for precision.py. It prints
//     loss PRECISION VALIDATION_LOSS
//     gradient before|after PARAMETER F32_NORM ERROR_NORM
// Gradients are taken on one held-out batch, before the f32 training and after it.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "treadle/treadle.h"

typedef struct trial {
    const char *model;  // a family's name for a new tiny model, or a folder to tune
    int64_t vocabulary; // of a new model; 0 when tuning
    int64_t steps, batch, context;
    td_dataset *training;
    td_tensor *held_out; // [tokens]
} trial;

static td_model *open_model(td_context *c, const trial *t) {
    if (!t->vocabulary) return td_model_load(c, t->model, (td_model_load_options){.trainable = true});
    for (td_family family = 0; td_family_name(family); family++) {
        if (strcmp(t->model, td_family_name(family)) != 0) continue;
        td_model_config config = {.vocabulary = t->vocabulary, .context = t->context, .block.family = family};
        return td_model_create(c, config, (td_model_options){0});
    }
    td_fail(c, TD_ERROR_ARGUMENT, "no family \"%s\"", t->model);
    return NULL;
}

// Adds `sign` times the held-out batch's gradient to each parameter's.
static void add_gradients(td_context *c, const trial *t, td_model *model, td_precision precision, int sign) {
    td_scope scope = td_scope_begin(c);
    td_shape shape = TD_SHAPE(t->batch, t->context);
    td_tensor *ids = td_reshape(c, td_narrow(c, t->held_out, 0, 0, t->batch * t->context), shape);
    td_tensor *targets = td_reshape(c, td_narrow(c, t->held_out, 0, 1, t->batch * t->context), shape);
    td_batch batch = {.precision = precision};
    td_tensor *loss = td_model_loss(c, model, ids, targets, &batch, (td_model_loss_options){0});
    td_backward(c, td_multiply(c, loss, td_scalar(c, sign)), NULL);
    td_scope_end(c, scope);
}

static double gradient_norm(td_context *c, td_tensor *parameter) {
    td_scope scope = td_scope_begin(c);
    td_tensor *gradient = td_cast(c, td_grad(parameter), TD_F64);
    double squares = td_item(c, td_sum(c, td_multiply(c, gradient, gradient), (td_reduce_options){0}));
    td_scope_end(c, scope);
    return sqrt(squares);
}

static void compare_gradients(td_context *c, const trial *t, td_model *model, const char *moment) {
    const td_map *parameters = td_model_parameters(model);
    size_t count = td_map_count(parameters);
    double *norms = td_data(c, td_empty(c, TD_F64, TD_SHAPE(count)));
    if (!norms) return;
    add_gradients(c, t, model, TD_PRECISION_F32, 1);
    for (size_t i = 0; i < count; i++)
        norms[i] = gradient_norm(c, td_map_tensor(parameters, i));
    add_gradients(c, t, model, TD_PRECISION_MIXED, -1);
    for (size_t i = 0; i < count; i++) {
        td_tensor *parameter = td_map_tensor(parameters, i);
        printf("gradient %s %s %g %g\n", moment, td_map_name(parameters, i), norms[i],
               gradient_norm(c, parameter));
        td_zero_grad(c, parameter);
    }
}

static void train(td_context *c, const trial *t, td_precision precision) {
    bool tuning = !t->vocabulary, exact = precision == TD_PRECISION_F32;
    td_train_options options = {
        .trainer = {.batch = t->batch,
                    .context = t->context,
                    .optimizer = {.kind = tuning ? TD_ADAMW : TD_MUON, .weight_decay = 0.1, .clip = 1},
                    .precision = precision},
        .schedule = {.rate = tuning ? 1e-4 : 6e-3, .warmup = t->steps / 20, .decay = 0.6},
        .steps = t->steps,
    };
    td_model *model = open_model(c, t);
    if (!model) return;
    if (exact) compare_gradients(c, t, model, "before");
    td_train(c, model, t->training, options);
    if (exact) compare_gradients(c, t, model, "after");
    td_evaluation result = td_evaluate(c, model, t->held_out, (td_evaluate_options){.context = t->context});
    printf("loss %s %.9g\n", exact ? "f32" : "mixed", result.loss);
    td_model_destroy(c, model);
}

int main(int count, char **arguments) {
    if (count != 9) {
        fputs("usage: treadle_precision MODEL VOCABULARY STEPS BATCH CONTEXT TRAINING.npy HELD_OUT.npy "
              "THREADS\n",
              stderr);
        return 2;
    }
    td_context *c = td_context_create((td_context_options){.threads = atoi(arguments[8])});
    td_tensor *ids = td_cast(c, td_load_npy(c, arguments[6]), TD_I32);
    trial t = {
        .model = arguments[1],
        .vocabulary = atoll(arguments[2]),
        .steps = atoll(arguments[3]),
        .batch = atoll(arguments[4]),
        .context = atoll(arguments[5]),
        .training = td_dataset_from_ids(c, td_const_data(c, ids), td_count(ids)),
        .held_out = td_load_npy(c, arguments[7]),
    };
    train(c, &t, TD_PRECISION_F32);
    train(c, &t, TD_PRECISION_MIXED);

    bool failed = td_error(c);
    if (failed) fprintf(stderr, "treadle_precision: %s\n", td_error_message(c));
    td_dataset_destroy(t.training);
    td_context_destroy(c);
    return failed;
}
