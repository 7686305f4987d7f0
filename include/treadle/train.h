// Training: one step on a batch of yours, and loops over a dataset or over (x, y) examples. All of them run
// the step that `treadle train` runs. training_run.h has that command's whole run.
//
// A step either updates every parameter or changes none. So after td_cancel, or TD_ERROR_NUMERIC from a loss
// or gradient that is not finite, clear the error and the model is as the last whole step left it.
#ifndef TREADLE_TRAIN_H
#define TREADLE_TRAIN_H

#include "treadle/dataset.h"
#include "treadle/model.h"
#include "treadle/optimizer.h"

TD_API_BEGIN

// Processes that train together, such as MPI's. Each makes the same calls on the same weights and batches,
// and computes its own share of each batch's rows. The zero value is one process alone.
typedef struct td_group {
    int rank, count; // this one's number, from 0, and how many there are
    // Replaces `count` values of TD_F32 or TD_F64 by their sums over all the processes, with the same bits in
    // each. It cannot fail: if a process is lost, it must end this one.
    void (*sum)(void *values, size_t count, td_dtype dtype, void *user);
    void *user;
    int sharers; // those on this one's machine or GPU, itself included: each may use an equal part of its
                 // memory
} td_group;

typedef struct td_trainer_options {
    int64_t batch;   // sequences or examples a step; default: 16 sequences, or 32 examples
    int64_t context; // tokens a sequence; default: the model's, at most 1,024
    // The batch is split into this many parts, whose gradients are added. The results agree to rounding.
    // Default: as few as fit in memory.
    int64_t accumulate;
    td_optimizer_options optimizer; // for a language model, `is_hidden` and `precision` are filled in
    td_precision precision;
    double dropout; // in transformer blocks, as in td_batch
    uint64_t seed;  // of dropout and of the order of the data

    // Bytes for gradients, optimiser state and working memory; default: what the machine has available.
    // To fit, a trainer first computes forward values again, and then splits the batch further.
    int64_t memory_limit;

    bool packed; // for td_trainer_step_packed. Without it, a device knows that each row is one sequence

    // A call that fails or is cancelled in one process fails in all, and such a step updates none. A loop
    // that one process stops ends in all.
    td_group group;
} td_trainer_options;

typedef struct td_step {
    int64_t number;       // from 1; 0 if no step was made
    double loss;          // the mean over the batch's targets, before the update
    double smoothed_loss; // a moving mean of about the last 20 steps
    double rate;
    double gradient_norm; // before clipping
} td_step;

// Steps of a language model, captured once.
typedef struct td_trainer td_trainer;

// Trains the tracked parameters of `model`, which must outlive the trainer. The trainer belongs to this
// context and is yours to destroy. It fails with TD_ERROR_MEMORY if no way to fit is found.
td_trainer *td_trainer_create(td_context *c, td_model *model, td_trainer_options options);
void td_trainer_destroy(td_context *c, td_trainer *trainer); // accepts NULL

// One update at `rate`, which allocates nothing. `ids` and `targets` are [batch, context]: targets[i] is the
// token that should follow ids[i], or negative where nothing is to be learnt.
td_step td_trainer_step(td_context *c, td_trainer *trainer, const int32_t *ids, const int32_t *targets,
                        double rate);

// The same for rows that hold several sequences, which do not attend to each other. `positions` is
// [batch, context], and counts from 0 in each sequence. The trainer must have been made `packed`.
td_step td_trainer_step_packed(td_context *c, td_trainer *trainer, const int32_t *ids, const int32_t *targets,
                               const int32_t *positions, double rate);

// The bytes of gradients, optimiser state and working memory. The weights are not counted.
int64_t td_trainer_bytes(const td_trainer *trainer);

typedef enum td_schedule_kind {
    TD_SCHEDULE_LINEAR,
    TD_SCHEDULE_COSINE,
    TD_SCHEDULE_CONSTANT
} td_schedule_kind;

// The rate rises in a line for `warmup` steps, holds, and then falls toward zero along a line or a cosine.
typedef struct td_schedule {
    td_schedule_kind kind;
    double rate; // at its highest; default: 0.001
    int64_t warmup;
    double decay; // the share of all steps that the fall takes; default: all those after the warm-up
} td_schedule;

// The rate of step `step`, from 1, of `steps`.
double td_schedule_rate(td_schedule schedule, int64_t step, int64_t steps);

typedef struct td_train_options {
    td_trainer_options trainer;
    td_schedule schedule;
    int64_t steps; // the length, as steps or as epochs; default: one epoch
    double epochs;
    double target_loss; // stop once the smoothed loss is this or less; 0: never

    // Called after each step, and may use the context. Return false to stop.
    bool (*on_step)(const td_step *step, void *user);
    void *user;
} td_train_options;

// Trains a language model on a dataset, and returns the last whole step, after a failure too. Records are
// packed, by default for td_dataset_context. The token that ends their replies becomes one of the model's end
// ids, and if they were laid out in ChatML, that becomes its template.
td_step td_train(td_context *c, td_model *model, const td_dataset *dataset, td_train_options options);

// What td_fit minimises: loss(layer(x), y), or loss(predict(x), y).
typedef struct td_objective {
    const td_layer *layer;

    // In place of a layer: any function, and its parameters, of which the tracked ones are trained.
    // `batch` carries the precision, and a generator for dropout.
    td_tensor *(*predict)(td_context *c, td_tensor *x, const td_batch *batch, void *user);
    const td_map *parameters;
    void *user;

    // The mean over the examples given, such as td_cross_entropy or td_mean_squared_error.
    td_tensor *(*loss)(td_context *c, td_tensor *prediction, td_tensor *y);

    // The prediction and the loss are captured once and then replayed. Set this if they must read values,
    // or differ from call to call: they are then run anew for every batch.
    bool uncaptured;
} td_objective;

// Supervised training. Example i is x[i] and y[i], of any shape and dtype, and the examples are shuffled
// each epoch. Returns the last whole step, after a failure too.
td_step td_fit(td_context *c, td_objective objective, td_tensor *x, td_tensor *y, td_train_options options);

TD_API_END
#endif
