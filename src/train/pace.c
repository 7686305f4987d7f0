// How long steps take, and how many fit in the time.
#include <math.h>

#include "base/numbers.h"
#include "base/system.h"
#include "train/policy.h"
#include "train/run.h"
#include "train/schedule.h"
#include "train/settings.h"

#define PROBE_SECONDS 0.03
#define REHEARSAL_SECONDS 0.05
#define REHEARSAL_SHARE 0.005 // of a run by the clock, if that is longer
#define MOST_REHEARSAL_SECONDS 2.0
#define MOST_REHEARSED_FLOPS 5e10 // a larger step is worked out from the machine's pace
#define ADAPTER_SHARE 0.9         // of a step's time: no gradients of weights, but many thin products

// A cut costs a checkpoint, so it must save this share of the run's time, and that many checkpoints' worth.
#define LATE_SHARE 0.03
#define LATE_CHECKPOINTS 10
#define LEAST_FALL_SHARE 0.1 // of the steps made: what a cut leaves for the rate to fall in

// Work that takes this long, and this many times as long as usual, was paused, as by Ctrl-Z.
#define PAUSE_SECONDS 1.0
#define PAUSE_RATIO 3

#define FILE_SECONDS 0.005 // to sync and rename, on a solid-state disk
#define DISK_BYTES_A_SECOND 4e8
#define SAMPLE_SECONDS_A_PARAMETER 5e-8 // to load the model afterwards and try it

static double step_flops(td_model_config config, int64_t parameters, int64_t batch, int64_t context) {
    double attention = (double)config.layers * (double)context * (double)config.block.width;
    return 6 * ((double)parameters + attention) * (double)batch * (double)context;
}

// The mean time of steps at rate 0, which change no weight. The first touches its memory, and is not counted.
static double time_steps(td_context *c, td_trainer *trainer, const td_dataset *data, double seconds,
                         int64_t most_steps) {
    trainer->stepper.rehearsing = true;
    trainer_step_on(c, trainer, data, 0);
    double start = system_seconds(), elapsed = 0;
    int steps = 0;
    while (elapsed < seconds && steps < most_steps && trainer_step_on(c, trainer, data, 0)) {
        elapsed = system_seconds() - start;
        steps++;
    }
    stepper_rewind(c, &trainer->stepper);
    trainer->stepper.rehearsing = false;
    return steps ? elapsed / steps : 1;
}

double pace_of_machine(td_context *c, td_precision precision) {
    enum { BATCH = 16, CONTEXT = 64 };
    td_model_config config = {.context = CONTEXT, .layers = 1, .block = {.width = 128, .heads = 4}};
    int32_t ids[CONTEXT + 1];
    for (int i = 0; i <= CONTEXT; i++)
        ids[i] = i;
    td_dataset *data = td_dataset_from_ids(c, ids, CONTEXT + 1);
    td_model *model = td_model_create(c, config, (td_model_options){0});
    td_trainer *trainer =
        td_trainer_create(c, model, (td_trainer_options){.batch = BATCH, .precision = precision});
    double seconds = trainer ? time_steps(c, trainer, data, PROBE_SECONDS, MAX_STEPS) : 1;
    td_trainer_destroy(c, trainer);
    td_model_destroy(c, model);
    td_dataset_destroy(data);
    return step_flops(config, td_model_parameter_count(c, config), BATCH, CONTEXT) / seconds;
}

void pace_rehearse(td_context *c, td_run *run, double flops_a_second) {
    const td_run_settings *s = &run->settings;
    double flops =
        step_flops(td_model_config_of(run->model), run->parameters, run->trainer->stepper.rows, s->context);
    if (s->lora) flops *= ADAPTER_SHARE;
    if (flops <= MOST_REHEARSED_FLOPS) {
        double seconds =
            fmin(fmax(REHEARSAL_SHARE * 60 * s->minutes, REHEARSAL_SECONDS), MOST_REHEARSAL_SECONDS);
        run->step_seconds =
            time_steps(c, run->trainer, run->data, seconds, s->steps ? divide_up(s->steps, 50) : MAX_STEPS);
    } else {
        run->step_seconds =
            flops / (flops_a_second ? flops_a_second : pace_of_machine(c, settings_trainer(s).precision));
    }
}

// The expectation counts as a few steps, so that one slow step does not swing the result.
static double seconds_a_step(const td_run *run) {
    double weight = run->step_seconds < 1 ? 4 : 0.5;
    double working = run->timed_seconds - run->paused_seconds;
    return (working + weight * run->step_seconds) / ((double)run->timed_steps + weight);
}

// A pause uses up the run's time, but is not expected again: a cut cannot be undone. `usual` is 0 if unknown.
static double without_pause(double seconds, double usual) {
    return usual > 0 && seconds > PAUSE_SECONDS ? fmin(seconds, PAUSE_RATIO * usual) : seconds;
}

void pace_count_step(td_run *run, double seconds) {
    run->paused_seconds += seconds - without_pause(seconds, run->timed_steps ? seconds_a_step(run) : 0);
    run->timed_seconds += seconds;
    run->timed_steps++;
}

void pace_count_validation(td_run *run, double seconds) {
    run->scoring_seconds = without_pause(seconds, run->scoring_seconds);
}

static double saving_seconds(double parameters, int copies) {
    return 3 * FILE_SECONDS + parameters * sizeof(float) * copies / DISK_BYTES_A_SECOND;
}

// A validation, and saving the model after it.
static double validation_seconds(const td_run *run) {
    double step_tokens = (double)run->settings.batch * (double)run->settings.context;
    double steps =
        (double)td_dataset_describe(run->validation).tokens / step_tokens / 2; // forward, but in f32
    double scoring = run->scoring_seconds ? run->scoring_seconds : steps * seconds_a_step(run);
    return scoring + saving_seconds((double)run->trained_parameters, 1);
}

// What each further step adds.
static double seconds_for_each(const td_run *run) {
    const td_run_settings *s = &run->settings;
    double validating =
        run->validation && s->eval_every > 0 ? validation_seconds(run) / (double)s->eval_every : 0;
    double saving =
        s->save_every ? saving_seconds((double)run->trained_parameters, 3) / (double)s->save_every : 0;
    return seconds_a_step(run) + validating + saving;
}

double pace_seconds_left(const td_run *run, int64_t steps) {
    double parameters = (double)run->parameters;
    double closing = validation_seconds(run) + saving_seconds((double)run->trained_parameters, 3) +
                     parameters * SAMPLE_SECONDS_A_PARAMETER;
    return (double)(steps - run->state.last.number) * seconds_for_each(run) + closing;
}

static int64_t steps_that_fit(const td_run *run) {
    const td_run_settings *s = &run->settings;
    int64_t done = run->state.last.number;
    int64_t most = policy_most_steps(s, td_dataset_windows(run->data, s->context), run->options.from);
    double left = run->started + 60 * s->minutes - system_seconds();
    double training = fmax(left - pace_seconds_left(run, done),
                           LEAST_TRAINING_SHARE * 60 * s->minutes - run->timed_seconds);
    return clamped(done + (int64_t)fmin(fmax(training, 0) / seconds_for_each(run), (double)MAX_STEPS),
                   done + 1, larger(most, done + 1));
}

void pace_fit_steps(td_context *c, td_run *run) {
    run->settings.steps = (int64_t)crew_follow(c, &run->crew, (double)steps_that_fit(run));
}

bool pace_cut_if_late(td_context *c, td_run *run) {
    int64_t planned = run->settings.steps, done = run->state.last.number;
    int64_t fitting = larger(steps_that_fit(run), done + (int64_t)(LEAST_FALL_SHARE * (double)done));
    double allowed = fmax(LATE_SHARE * 60 * run->settings.minutes,
                          LATE_CHECKPOINTS * saving_seconds((double)run->trained_parameters, 3));
    bool late = (double)(planned - fitting) * seconds_for_each(run) > allowed;
    run->settings.steps = (int64_t)crew_follow(c, &run->crew, (double)(late ? fitting : planned));
    return run->settings.steps < planned;
}
