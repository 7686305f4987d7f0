// The inside of a training run. prepare.c sets one up, and run.c takes it to its end.
#pragma once

#include "base/file.h"
#include "tensor/context.h"
#include "train/metrics.h"
#include "train/trainer.h"
#include "treadle/format.h"
#include "treadle/training_run.h"

#define CHECKPOINT_NAME "checkpoint.safetensors"
#define METRICS_NAME "metrics.jsonl"
#define CURVE_NAME "loss.svg"

// What a run was given, so that a resume can tell if it is given something else. A hash is 0 where there is
// no such input.
typedef struct run_inputs {
    int64_t data_hash, validation_hash, tuned_hash;
    int64_t held_out; // tokens from the end of the data, or records
} run_inputs;

// All that changes as a run goes, but for its tensors and history.
typedef struct run_state {
    td_step last;
    int64_t tokens; // trained on, without padding
    double first_loss;
    int64_t reviewed_step;  // the last step that has been logged and validated as was due
    int64_t validated_step; // the last that was validated
    int64_t best_step;      // the one with the lowest validation loss; 0 before any validation
    double best_loss;
    int64_t overfitted_checks; // in a row
    int64_t ending;            // a td_run_ending
} run_state;

struct td_run {
    td_run_options options;
    td_run_settings settings; // all chosen, with TD_ZERO for zero
    run_inputs inputs;
    run_state state;
    history history;
    crew crew;

    td_tokenizer *own_tokenizer;
    td_model *model;
    int64_t parameters, trained_parameters;
    double weight_bytes; // in memory, with any adapter
    td_dataset *data, *validation;
    td_trainer *trainer;

    char *checkpoint_path, *metrics_path, *curve_path, *weights_path;
    folder_lock lock;
    bool replacing;          // the folder still holds another run's results
    output *metrics;         // open from the moment that the file is this run's
    int64_t checkpoint_step; // what the folder holds; 0 for nothing of this run's
    int64_t model_step;

    double started, saved_at; // by system_seconds
    double step_seconds;      // as expected
    bool by_the_clock;        // it has --minutes, and is not a resumed one
    bool provisional;         // its step count is in no checkpoint yet, and may still grow
    bool was_cut;             // it has fewer steps than its checkpoint says, so another is due
    int64_t timed_steps;      // this process's steps, and the time they took
    double timed_seconds, timed_tokens;
    double paused_seconds;  // of timed_seconds: what says nothing of the steps to come
    double scoring_seconds; // of the last validation; 0 before the first
};

// Before weights are made or loaded, since that alone could exhaust the memory: whether run->weight_bytes
// fit, beside the least that so many trained values need (prepare.c).
bool check_weights_fit(td_context *c, const td_run *run, double trained, td_optimizer_kind kind);

// The inputs (inputs.c), in the order that a run takes them.

void inputs_check_apart(td_context *c, const td_run_options *o);

// Loads the model to tune, if any, and returns the tokenizer. To train one, it reads the data too.
const td_tokenizer *inputs_open(td_context *c, td_run *run);
run_inputs inputs_read(td_context *c, td_run *run, const td_tokenizer *tokenizer);
void inputs_check_same(td_context *c, const td_run *run, run_inputs given); // as the checkpoint's

// Once the context is settled: checks it against the model and the text, and packs any records.
void inputs_fit(td_context *c, td_run *run);
void inputs_hold_out(td_context *c, td_run *run, bool is_new);

// The output folder (folder.c). Only a group's first process locks or writes it.

// Locks the folder if it exists, and fails unless this run may write there. Returns whether to resume.
bool folder_inspect(td_context *c, td_run *run);
void folder_check_room(td_context *c, const td_run *run);

// Makes the folder this run's, just before the first step. Leave it after the last, after a failure too.
void folder_enter(td_context *c, td_run *run);
void folder_leave(td_context *c, td_run *run);

// Adds a step to the history and to metrics.jsonl.
void folder_log(td_context *c, td_run *run, log_line r);

void folder_save_checkpoint(td_context *c, td_run *run);
void folder_save_model(td_context *c, td_run *run);
void folder_save_curve(td_context *c, const td_run *run);

// Checkpoints (checkpoint.c).

void checkpoint_write(td_context *c, const td_run *run);

// Opens the run's checkpoint, and reads its settings, inputs and state. The file is yours to close.
td_tensor_file *checkpoint_open(td_context *c, td_run *run);

// Reads the weights, the optimiser's state and the history, once the trainer exists.
void checkpoint_restore(td_context *c, td_run *run, const td_tensor_file *file);

// Time (pace.c).

// The arithmetic a second that training reaches on this machine, from a few steps of a small model.
double pace_of_machine(td_context *c, td_precision precision);

// Sets run->step_seconds, before the first step. `flops_a_second` is 0 if the machine has not been measured.
void pace_rehearse(td_context *c, td_run *run, double flops_a_second);

// Each takes note of the time that one has just taken.
void pace_count_step(td_run *run, double seconds);
void pace_count_validation(td_run *run, double seconds);

// The time until the run's end if it has `steps` in all, with its validations and saving.
double pace_seconds_left(const td_run *run, int64_t steps);

// Sets the steps of a run by the first process's clock, so that it ends on time.
void pace_fit_steps(td_context *c, td_run *run);

// Once a checkpoint has the steps: takes some away if the run would end late, and says whether it did.
bool pace_cut_if_late(td_context *c, td_run *run);
