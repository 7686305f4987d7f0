// All that `treadle train` does: from text files to a model folder, with validation, checkpoints and
// resuming. docs/training.md describes the options, and errors name them as the command does.
//
//     td_run *run = td_run_prepare(c, (td_run_options){.data = paths, .data_count = 1, .out = "model"});
//     td_run_summary summary = td_run_train(c, run);
//     td_run_destroy(c, run);
#ifndef TREADLE_TRAINING_RUN_H
#define TREADLE_TRAINING_RUN_H

#include "treadle/train.h"

TD_API_BEGIN

// In td_run_settings 0 means "choose for me". This stands for a real zero, where one makes sense.
#define TD_ZERO (-1)

// What decides a run's result. A checkpoint records it all: on resuming, a setting left at zero takes the
// recorded value, and one that differs from it is an error.
typedef struct td_run_settings {
    // A new model.
    const char *arch; // "llama", "gpt" or "deepseek"
    const char *size; // "tiny", "small" or "base"
    int64_t layers, heads, kv_heads, width, feed_forward, kv_rank;
    int64_t q_rank;     // or TD_ZERO: the queries are not compressed
    int64_t vocabulary; // trains a BPE of this many tokens on the data

    // The length: at most one of these. Default: two minutes for a new model, two epochs for tuning.
    int64_t steps;
    double epochs, minutes;

    int64_t context, batch, accumulate;
    int64_t lora; // with `from`: train only an adapter of this rank

    const char *optimizer; // "muon", "adamw" or "sgd"
    const char *schedule;  // "linear", "cosine" or "constant"
    const char *precision; // "mixed", "f32" or "bf16"
    double rate;           // or TD_ZERO
    int64_t warmup;        // or TD_ZERO
    double decay;          // as in td_schedule
    double weight_decay;   // or TD_ZERO
    double clip;           // or TD_ZERO
    double dropout;        // or TD_ZERO

    int64_t eval_every; // or TD_ZERO: at the end only
    int64_t log_every;
    int64_t save_every; // default: every five minutes
    double target_loss; // for the validation loss, or without validation the smoothed loss
    int64_t seed;       // or TD_ZERO
} td_run_settings;

typedef struct td_run_progress {
    td_step step;
    int64_t steps;          // in all. A run by the clock revises it, unless it was resumed
    bool logged;            // whether metrics.jsonl has a line for this step
    double validation_loss; // NaN unless it was measured after this step
    double tokens_per_second, seconds_left;
} td_run_progress;

typedef struct td_run_options {
    const char *const *data; // files, folders and pipes
    size_t data_count;
    const char *out;        // the model's folder
    const char *from;       // a model to tune; default: a new one
    const char *tokenizer;  // "bytes" or a path; default: the tuned model's, or bytes
    const char *validation; // a file or folder, or "none"; default: part of the data
    td_run_settings settings;
    const char *base;    // as in td_model_load_options, if `from` is an adapter
    const char *columns; // as in td_dataset_options
    bool resume, overwrite;
    int64_t memory_limit; // bytes for the whole run; default: what the machine has available
    td_group group; // all read the data and any checkpoint, the first alone writes, and all fail together

    void (*on_reading)(const td_dataset_summary *so_far, void *user);
    void (*on_step)(const td_run_progress *progress, void *user);
    void *user;
} td_run_options;

// Fails if the options are out of range or contradict each other. It looks at no file.
void td_run_check(td_context *c, td_run_options options);

typedef struct td_run td_run;

// Checks everything, reads the data, makes the model and settles each choice, but writes nothing. The texts
// in `options` must outlive the run, which belongs to this context and is yours to destroy.
td_run *td_run_prepare(td_context *c, td_run_options options);
void td_run_destroy(td_context *c, td_run *run); // accepts NULL

typedef struct td_run_outlook {
    td_run_settings settings; // as settled: `steps` is always set, and zero means zero
    int64_t parameters, vocabulary;
    td_dataset_summary data;       // `tokens` counts those that are trained on
    td_dataset_summary validation; // with 0 tokens if there is none
    double epochs;
    bool limited_by_data; // a run by the clock that will end early, so as not to learn the data by heart
    int64_t steps_done;   // before this process, when resuming
    double seconds;       // expected from here to the end
    int64_t memory_bytes; // expected at the peak

    int64_t trained_parameters; // all of them, or the adapter's
    int64_t trained_tokens;     // those whose own rows the adapter trains, as the base has never learned them
    bool gains_chatml;          // the model had no chat template

    // Borrowed from the run.
    const td_dataset *dataset;
    const td_tokenizer *tokenizer;
} td_run_outlook;

// Its texts live as long as those of the options do. All zeros for NULL.
td_run_outlook td_run_describe(const td_run *run);

typedef enum td_run_ending {
    TD_RUN_UNFINISHED, // cancelled or failed
    TD_RUN_COMPLETED,
    TD_RUN_REACHED_TARGET,
    TD_RUN_OVERFITTED, // a run by the clock, whose validation loss had turned upward
} td_run_ending;

typedef struct td_run_summary {
    td_run_ending ending;
    int64_t steps, tokens;    // since the run's start, over all processes that worked on it; no padding
    double loss;              // the last step's
    double validation_loss;   // of the model in the folder; NaN if it was not measured
    int64_t model_step;       // the step that the model in the folder is from
    int64_t checkpoint_step;  // and the checkpoint; 0 if there is none
    double tokens_per_second; // of this process's steps alone
} td_run_summary;

// Trains to the end. After td_cancel it saves a checkpoint, and then fails with TD_CANCELLED. A run that
// diverges fails with TD_ERROR_NUMERIC and keeps its last good checkpoint. The summary is valid either way.
td_run_summary td_run_train(td_context *c, td_run *run);

TD_API_END
#endif
