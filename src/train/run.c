// A prepared run, from its first step to its end: stepping, reviewing each step, and saving.
#include "train/run.h"

#include <float.h>
#include <math.h>

#include "base/numbers.h"
#include "base/pool.h"
#include "base/system.h"
#include "train/policy.h"
#include "train/settings.h"
#include "treadle/adapter.h"
#include "treadle/evaluate.h"
#include "treadle/tensor.h"

enum {
    SAVE_SECONDS = 300,
    TARGET_CHECK_STEPS = 25, // between validations, once the training loss has reached the target
};

// The mean loss of the validation data, as `treadle eval` finds it. The processes share the work.
static double score_validation(td_context *c, td_run *run) {
    td_evaluate_options options = {
        .context = run->settings.context, .part = run->crew.group.rank, .parts = run->crew.group.count};
    td_evaluation own = td_evaluate_dataset(c, run->model, run->validation, options);
    double sums[] = {own.tokens ? own.loss * (double)own.tokens : 0, (double)own.tokens};
    crew_sum(c, &run->crew, sums, 2);
    return sums[0] / sums[1];
}

static double score_first_window(td_context *c, const td_run *run) {
    td_evaluate_options options = {.context = run->settings.context, .parts = INT32_MAX};
    return td_evaluate_dataset(c, run->model, run->data, options).loss;
}

static bool check_loss(td_context *c, const td_run *run, const char *which, double loss) {
    long long step = run->state.last.number;
    if (!isfinite(loss))
        td_fail(c, TD_ERROR_NUMERIC, "the %s after step %lld is not finite", which, step);
    else if (loss > policy_loss_limit(run->state.first_loss, td_model_config_of(run->model).vocabulary))
        td_fail(c, TD_ERROR_NUMERIC, "the %s has risen to %.3g by step %lld", which, loss, step);
    return context_ok(c);
}

static bool all_within(td_context *c, const td_map *map, float limit) {
    int outside = 0;
    for (size_t i = 0; i < td_map_count(map); i++) {
        td_tensor *x = td_map_tensor(map, i);
        td_scope scope = td_scope_begin(c);
        const float *values = td_dtype_of(x) == TD_F32 ? td_const_data(c, x) : NULL;
        for (int64_t j = 0, count = values ? td_count(x) : 0; j < count; j++)
            outside |= !(fabsf(values[j]) <= limit);
        td_scope_end(c, scope);
    }
    return !outside;
}

// A step's loss is that of the weights before it, so those after it are tried before they replace good ones.
static bool check_fit_to_save(td_context *c, td_run *run) {
    if (!all_within(c, td_model_trained(run->model), DIVERGED_WEIGHT) ||
        !all_within(c, td_optimizer_state(run->trainer->stepper.optimizer), FLT_MAX))
        td_fail(c, TD_ERROR_NUMERIC, "the weights after step %lld are huge or not finite",
                (long long)run->state.last.number);
    if (run->state.validated_step == run->state.last.number) return context_ok(c);
    return check_loss(c, run, "loss", score_first_window(c, run));
}

// Saves what is due. The folder's model is the best one, or until a validation the checkpoint's.
static void save(td_context *c, td_run *run, bool checkpoint_due) {
    int64_t step = run->state.last.number, best = run->state.best_step;
    bool model_due = run->model_step != step && (best == step || (best == 0 && checkpoint_due));
    checkpoint_due |= model_due && run->checkpoint_step == 0;
    if ((!checkpoint_due && !model_due) || !check_fit_to_save(c, run)) return;
    if (checkpoint_due) folder_save_checkpoint(c, run);
    if (model_due) folder_save_model(c, run);
}

// A run by the clock may lengthen as it goes, but its rate does not rise again for that.
static double next_rate(const td_run *run) {
    const td_step *last = &run->state.last;
    double rate = settings_rate(&run->settings, last->number + 1);
    return last->number > AMOUNT(run->settings.warmup) ? fmin(rate, last->rate) : rate;
}

static void take_step(td_context *c, td_run *run) {
    double start = system_seconds();
    bool stepped = trainer_step_on(c, run->trainer, run->data, next_rate(run));
    run->crew.parted = run->trainer->stepper.crew.parted;
    if (!stepped) return;
    pace_count_step(run, system_seconds() - start);
    run->timed_tokens += (double)run->trainer->tokens;
    run->state.tokens += run->trainer->tokens;
    run->state.last = run->trainer->stepper.last;
    if (run->state.last.number == 1) run->state.first_loss = run->state.last.loss;
}

static bool is_multiple(int64_t step, int64_t every) {
    return every > 0 && step % every == 0;
}

static bool validation_is_due(const td_run *run) {
    const td_run_settings *s = &run->settings;
    const td_step *last = &run->state.last;
    bool near_target = s->target_loss && last->smoothed_loss <= s->target_loss;
    return last->number == s->steps || is_multiple(last->number, s->eval_every) ||
           (near_target && last->number >= run->state.validated_step + TARGET_CHECK_STEPS);
}

// Scores the validation data, and keeps track of the best step.
static double validate(td_context *c, td_run *run) {
    run_state *state = &run->state;
    double start = system_seconds();
    double loss = score_validation(c, run);
    pace_count_validation(run, system_seconds() - start);
    if (!check_loss(c, run, "validation loss", loss)) return NAN;
    state->validated_step = state->last.number;
    if (state->best_step == 0 || loss < state->best_loss) {
        state->best_step = state->last.number;
        state->best_loss = loss;
    }
    bool repeats_data =
        state->last.number * run->settings.batch > td_dataset_windows(run->data, run->settings.context);
    state->overfitted_checks =
        repeats_data && policy_is_overfitted(loss, state->best_loss) ? state->overfitted_checks + 1 : 0;
    return loss;
}

static td_run_ending ending_after(const td_run *run, double validation_loss) {
    const td_run_settings *s = &run->settings;
    double loss = run->validation ? validation_loss : run->state.last.smoothed_loss;
    if (s->target_loss && loss <= s->target_loss) return TD_RUN_REACHED_TARGET;
    if (run->state.last.number >= s->steps) return TD_RUN_COMPLETED;
    return s->minutes && run->state.overfitted_checks >= OVERFITTED_CHECKS ? TD_RUN_OVERFITTED
                                                                           : TD_RUN_UNFINISHED;
}

static double tokens_per_second(const td_run *run) {
    return run->timed_steps ? run->timed_tokens / run->timed_seconds : 0;
}

// Validates, logs and reports the last step. If that is cancelled, the state is as before and it is done
// again.
static void review(td_context *c, td_run *run) {
    run_state *state = &run->state;
    td_step step = state->last;
    if (!check_loss(c, run, "loss", step.smoothed_loss)) return;
    double validation_loss = run->validation && validation_is_due(run) ? validate(c, run) : NAN;
    if (!context_ok(c)) return;
    // After the validation, so that the count which its checkpoint records allows for what one really takes.
    if (run->provisional && step.number < run->settings.steps) pace_fit_steps(c, run);
    if (run->by_the_clock && !run->provisional) run->was_cut = pace_cut_if_late(c, run);
    state->ending = ending_after(run, validation_loss);
    state->reviewed_step = step.number;

    bool logged =
        state->ending || !isnan(validation_loss) || is_multiple(step.number, run->settings.log_every);
    if (logged)
        folder_log(c, run,
                   (log_line){(double)step.number, step.loss, step.rate, step.gradient_norm,
                              isnan(validation_loss) ? NOT_MEASURED : validation_loss});
    td_run_progress progress = {
        .step = step,
        .steps = run->settings.steps,
        .logged = logged,
        .validation_loss = validation_loss,
        .tokens_per_second = tokens_per_second(run),
        .seconds_left = state->ending ? 0 : pace_seconds_left(run, run->settings.steps),
    };
    if (run->options.on_step && context_ok(c)) run->options.on_step(&progress, run->options.user);
}

static bool checkpoint_is_due(td_context *c, td_run *run) {
    int64_t every = run->settings.save_every;
    return run->state.ending || run->was_cut ||
           (every ? is_multiple(run->state.last.number, every)
                  : crew_follow(c, &run->crew, system_seconds() - run->saved_at) >= SAVE_SECONDS);
}

// A kill may have come between the checkpoint and the files that follow it, and those may have been deleted.
static void restore_exports(td_context *c, td_run *run) {
    run_state *state = &run->state;
    if (state->best_step > 0 && state->best_step < state->last.number) {
        if (crew_follow(c, &run->crew, path_kind_of(run->weights_path) == PATH_FILE) != 0) {
            run->model_step = state->best_step;
        } else {
            state->best_step = 0;
            validate(c, run);
        }
    }
    if (run->model_step == 0) folder_save_model(c, run);
    folder_save_curve(c, run);
}

// However often it is cancelled again, the checkpoint is written.
static void save_after_cancel(td_context *c, td_run *run) {
    while (td_error(c) == TD_CANCELLED && run->state.last.number > 0) {
        td_clear_error(c);
        save(c, run, true);
    }
    td_fail(c, TD_CANCELLED, "cancelled");
}

#define START_AGAIN "start again with a lower --lr, and another --out or --overwrite"

static void explain_divergence(td_context *c, const td_run *run) {
    failure cause = c->failure;
    td_clear_error(c);
    if (run->checkpoint_step)
        td_fail(c, cause.status, "training diverged: %s; %s keeps the checkpoint of step %lld; " START_AGAIN,
                cause.message, run->options.out, (long long)run->checkpoint_step);
    else
        td_fail(c, cause.status, "training diverged: %s; nothing was saved; " START_AGAIN, cause.message);
}

static td_run_summary summarise(const td_context *c, const td_run *run) {
    const run_state *state = &run->state;
    return (td_run_summary){
        .ending = context_ok(c) ? (td_run_ending)state->ending : TD_RUN_UNFINISHED,
        .steps = state->last.number,
        .tokens = state->tokens,
        .loss = state->last.number ? state->last.loss : NAN,
        .validation_loss = state->best_step && state->best_step == run->model_step ? state->best_loss : NAN,
        .model_step = run->model_step,
        .checkpoint_step = run->checkpoint_step,
        .tokens_per_second = tokens_per_second(run),
    };
}

td_run_summary td_run_train(td_context *c, td_run *run) {
    if (!run) refuse(c, "run_train: run is NULL");
    if (!run) return (td_run_summary){.loss = NAN, .validation_loss = NAN};
    run->crew.parted = run->trainer->stepper.crew.parted = false;
    if (!crew_sum(c, &run->crew, NULL, 0)) return summarise(c, run);
    run_state *state = &run->state;
    folder_enter(c, run);
    run->saved_at = system_seconds();
    if (run->checkpoint_step && run->checkpoint_step == state->last.number && context_ok(c))
        restore_exports(c, run);

    while (context_ok(c) && !state->ending) {
        if (state->reviewed_step == state->last.number) take_step(c, run);
        if (context_ok(c)) review(c, run);
        if (context_ok(c)) save(c, run, checkpoint_is_due(c, run));
    }
    crew_sum(c, &run->crew, NULL, 0);
    if (td_error(c) == TD_CANCELLED) save_after_cancel(c, run);
    if (td_error(c) == TD_ERROR_NUMERIC) explain_divergence(c, run);
    folder_leave(c, run);
    return summarise(c, run);
}
