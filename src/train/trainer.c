// The training step of a language model.
#include "train/trainer.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/shared.h"
#include "tensor/context.h"
#include "treadle/adapter.h"
#include "treadle/tensor.h"
#include "treadle/view.h"

enum { DEFAULT_BATCH = 16, DEFAULT_CONTEXT = 1024 };
enum { IDS, TARGETS, WEIGHTS, POSITIONS, INPUT_COUNT };

// Each target's weight is its share of the whole batch, so the parts' losses add up to the batch's mean.
static td_tensor *weighted_loss(td_context *c, td_tensor *const *rows, const td_batch *batch, void *model) {
    return td_model_loss(c, model, rows[IDS], rows[TARGETS], batch,
                         (td_model_loss_options){.token_weights = rows[WEIGHTS]});
}

static td_tensor *packed_loss(td_context *c, td_tensor *const *rows, const td_batch *batch, void *model) {
    td_tensor *joined[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++)
        joined[i] = td_reshape(c, rows[i], TD_SHAPE(td_count(rows[i])));
    td_batch packed = *batch;
    packed.positions = joined[POSITIONS];
    return weighted_loss(c, joined, &packed, model);
}

static double row_bytes_at_most(td_model_config config, int64_t context) {
    double block = 24 * (double)config.block.width + 6 * (double)config.block.feed_forward;
    return sizeof(float) * (double)context * (double)(config.layers + 2) * block;
}

td_trainer *trainer_create(td_context *c, td_model *model, td_trainer_options options) {
    if (!context_ok(c)) return NULL;
    if (!model) return refuse(c, "trainer_create: model is NULL");
    td_model_config config = td_model_config_of(model);
    if (options.batch == 0) options.batch = DEFAULT_BATCH;
    if (options.context == 0) options.context = smaller(config.context, DEFAULT_CONTEXT);
    if (options.context < 1 || options.context > config.context)
        return refuse(c, "trainer_create: context is %lld, but the model takes 1 to %lld tokens",
                      (long long)options.context, (long long)config.context);
    if (options.batch < 1 || options.batch > INT32_MAX / options.context)
        return refuse(c, "trainer_create: batch is %lld; a step takes 1 to %d tokens",
                      (long long)options.batch, INT32_MAX);
    if (!options.optimizer.is_hidden) {
        options.optimizer.is_hidden = td_model_is_hidden;
        options.optimizer.user = model;
    }
    options.optimizer.precision = options.precision;

    td_trainer *trainer = allocate_zeroed(&c->failure, 1, sizeof *trainer);
    if (!trainer) return NULL;
    size_t tokens = (size_t)(options.batch * options.context);
    td_shape shape = TD_SHAPE(options.batch, options.context);
    trainer->model = model;
    step_recipe recipe = {
        .parameters = td_model_trained(model),
        .input_count = options.packed ? INPUT_COUNT : POSITIONS,
        .dtypes = {TD_I32, TD_I32, TD_F32, TD_I32},
        .shapes = {shape, shape, shape, shape},
        .loss = options.packed ? packed_loss : weighted_loss,
        .user = model,
        .decodes = td_model_trained(model) != td_model_parameters(model),
        .row_bytes = row_bytes_at_most(config, options.context),
    };
    stepper_open(c, &trainer->stepper, "trainer_create", recipe, options);
    trainer->ids = allocate(&c->failure, tokens * sizeof(int32_t));
    trainer->targets = allocate(&c->failure, tokens * sizeof(int32_t));
    trainer->positions = allocate(&c->failure, tokens * sizeof(int32_t));
    trainer->weights = allocate(&c->failure, tokens * sizeof(float));
    if (context_ok(c)) return trainer;
    td_trainer_destroy(c, trainer);
    return NULL;
}

td_trainer *td_trainer_create(td_context *c, td_model *model, td_trainer_options options) {
    td_trainer *trainer = trainer_create(c, model, options);
    if (group_meet(c, "trainer_create", options.group)) return trainer;
    td_trainer_destroy(c, trainer);
    return NULL;
}

void td_trainer_destroy(td_context *c, td_trainer *trainer) {
    if (!trainer) return;
    stepper_close(c, &trainer->stepper);
    td_free(trainer->ids);
    td_free(trainer->targets);
    td_free(trainer->positions);
    td_free(trainer->weights);
    td_free(trainer);
}

int64_t td_trainer_bytes(const td_trainer *trainer) {
    return trainer ? trainer->stepper.bytes : 0;
}

// A position that did not follow the one before it would reach into another sequence.
static void check_positions(td_context *c, const int32_t *positions, td_trainer_options o) {
    for (int64_t i = 0; i < o.batch * o.context && context_ok(c); i++)
        if (positions[i] != 0 && (i % o.context == 0 || positions[i] != positions[i - 1] + 1))
            refuse(c, "trainer_step: position %lld is %d; each sequence counts from 0, within one row",
                   (long long)i, positions[i]);
        else if (!o.packed && positions[i] != i % o.context)
            refuse(c, "trainer_step: position %lld begins a sequence, but the trainer is not `packed`",
                   (long long)i);
}

td_step td_trainer_step_packed(td_context *c, td_trainer *trainer, const int32_t *ids, const int32_t *targets,
                               const int32_t *positions, double rate) {
    if (!trainer || !ids || !targets || !positions) {
        refuse(c, "trainer_step: %s is NULL",
               !trainer   ? "trainer"
               : !ids     ? "ids"
               : !targets ? "targets"
                          : "positions");
        if (trainer) stepper_fail_step(c, &trainer->stepper);
        return (td_step){0};
    }
    if (!(rate >= 0 && isfinite(rate))) refuse(c, "trainer_step: rate is %g", rate);
    stepper *s = &trainer->stepper;
    int64_t tokens = s->options.batch * s->options.context, counted = 0;
    for (int64_t i = 0; i < tokens; i++)
        counted += targets[i] >= 0;
    if (counted == 0) refuse(c, "trainer_step: all %lld targets are negative", (long long)tokens);
    check_positions(c, positions, s->options);
    if (!context_ok(c)) {
        stepper_fail_step(c, s);
        return (td_step){0};
    }

    float weight = (float)(1 / (double)counted);
    for (int64_t i = 0; i < tokens; i++)
        trainer->weights[i] = weight;
    const void *batch[] = {ids, targets, trainer->weights, positions};
    if (stepper_step(c, s, batch, rate)) return s->last;
    in_name_of(c, "trainer_step", NULL);
    return (td_step){0};
}

td_step td_trainer_step(td_context *c, td_trainer *trainer, const int32_t *ids, const int32_t *targets,
                        double rate) {
    td_trainer_options options = trainer ? trainer->stepper.options : (td_trainer_options){0};
    for (int64_t i = 0; i < options.batch * options.context; i++)
        trainer->positions[i] = (int32_t)(i % options.context);
    return td_trainer_step_packed(c, trainer, ids, targets, trainer ? trainer->positions : NULL, rate);
}

bool trainer_step_on(td_context *c, td_trainer *trainer, const td_dataset *dataset, double rate) {
    const stepper *s = &trainer->stepper;
    td_batching batching = {s->options.batch, s->options.context, s->options.seed};
    trainer->tokens = td_dataset_batch(c, dataset, batching, s->last.number + 1, trainer->ids,
                                       trainer->targets, trainer->positions);
    if (context_ok(c))
        td_trainer_step_packed(c, trainer, trainer->ids, trainer->targets, trainer->positions, rate);
    return context_ok(c);
}
