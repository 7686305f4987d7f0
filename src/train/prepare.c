// Setting a run up: every check and choice that comes before its first step. Nothing is written here.
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/system.h"
#include "lm/adapter.h"
#include "lm/tuning.h"
#include "train/policy.h"
#include "train/run.h"
#include "train/schedule.h"
#include "train/settings.h"
#include "treadle/adapter.h"

// The program itself, its threads, a block of the data and file buffers.
#define OTHER_BYTES 24e6

void td_run_check(td_context *c, td_run_options o) {
    const td_run_settings *s = &o.settings;
    if (!context_ok(c) || !settings_check(c, s) || !check_count(c, "run_check", "data_count", o.data_count))
        return;
    if (!o.data || o.data_count == 0) refuse(c, "there is no data to train on");
    if (!o.out || !*o.out) refuse(c, "--out is needed: the folder for the model");
    if (o.memory_limit < 0) refuse(c, "run_check: memory_limit is %lld", (long long)o.memory_limit);
    if (!!s->steps + !!s->epochs + !!s->minutes > 1)
        refuse(c, "give only one of --steps, --epochs and --minutes");
    if (o.from && settings_first_of_model(s))
        refuse(c, "--%s shapes a new model, so it cannot go with --from", settings_first_of_model(s));
    if (!o.from && (s->lora || o.base))
        refuse(c, "--%s needs a model to tune; give --from", s->lora ? "lora" : "base");
    check_columns(c, o.columns);
    if (s->vocabulary && o.tokenizer) refuse(c, "give only one of --vocab and --tokenizer");
    // A resumed run's other sizes are in its checkpoint.
    if (!o.from && !o.resume) td_model_config_resolve(c, settings_model(s, 0));
}

static double available_memory(td_context *c, const td_run *run, double in_use) {
    int64_t limit = run->options.memory_limit;
    return limit ? (double)limit - in_use : (double)c->device->available_bytes(c->device);
}

bool check_weights_fit(td_context *c, const td_run *run, double trained, td_optimizer_kind kind) {
    double needed = run->weight_bytes + least_training_bytes(trained, kind) + OTHER_BYTES;
    return check_memory(c, needed, available_memory(c, run, 0));
}

// A new model on texts alone keeps the short context that it learns fastest with.
static int64_t context_for_examples(td_context *c, const td_run *run) {
    return run->model || run->data->snapshot->has_untrained ? td_dataset_context(c, run->data) : 0;
}

// Settles a new run's settings but for its steps and pacing, and returns the machine's pace if that was
// needed.
static double choose(td_context *c, td_run *run, int64_t vocabulary) {
    td_run_settings *s = &run->settings;
    policy_choose_length(s, run->model);
    double pace = s->minutes ? pace_of_machine(c, settings_trainer(s).precision) : 0;
    double seconds =
        fmax(run->started + 60 * s->minutes - system_seconds(), LEAST_TRAINING_SHARE * 60 * s->minutes);
    double flops = crew_follow(c, &run->crew, pace * seconds * run->crew.group.count);
    policy_choose_training(c, s,
                           (situation){run->model, vocabulary, td_dataset_describe(run->data).tokens, flops,
                                       context_for_examples(c, run)});
    return pace;
}

static void make_model(td_context *c, td_run *run, const td_tokenizer *tokenizer) {
    td_model_config config = run->model ? td_model_config_of(run->model)
                                        : settings_model(&run->settings, td_tokenizer_size(tokenizer));
    td_trainer_options options = settings_trainer(&run->settings);
    run->parameters = td_model_parameter_count(c, config);
    if (!run->settings.lora) run->weight_bytes = (double)run->parameters * sizeof(float);
    if (!run->model && check_weights_fit(c, run, (double)run->parameters, options.optimizer.kind))
        run->model = td_model_create(c, config, (td_model_options){options.seed, tokenizer});
    model_adopt_format(c, run->model, run->data);
    if (run->settings.lora)
        td_model_adapt(c, run->model,
                       (td_adapter_options){run->settings.lora, .seed = options.seed, .data = run->data});
    int64_t trained_bytes = map_bytes(td_model_trained(run->model));
    run->trained_parameters = trained_bytes / (int64_t)sizeof(float);
    if (run->settings.lora) run->weight_bytes += (double)trained_bytes;
}

static void make_trainer(td_context *c, td_run *run) {
    td_trainer_options options = settings_trainer(&run->settings);
    double room = available_memory(c, run, run->weight_bytes) - OTHER_BYTES;
    double batch_bytes = (double)options.batch * (double)options.context * MAX_STEP_INPUTS * sizeof(int32_t);
    if (!context_ok(c) || !check_memory(c, batch_bytes + 1, room)) return;
    options.memory_limit = (int64_t)fmin(room - batch_bytes, 0x1p62);
    options.group = run->crew.group;
    options.packed = td_dataset_describe(run->data).records > 0;
    run->trainer = trainer_create(c, run->model, options);
    if (run->trainer) run->settings.accumulate = run->trainer->stepper.options.accumulate;
}

static void choose_steps(td_context *c, td_run *run) {
    td_run_settings *s = &run->settings;
    if (s->epochs)
        s->steps = steps_for_epochs(s->epochs, td_dataset_windows(run->data, s->context), s->batch);
    run->provisional = run->by_the_clock = s->minutes != 0;
    if (run->provisional) pace_fit_steps(c, run);
    policy_choose_pacing(s, td_dataset_describe(run->validation).tokens);
    if (run->provisional) pace_fit_steps(c, run); // less the validations, now that they are chosen
}

// Processes that differed in any of these would drift apart, or wait for each other for ever.
static void check_crew_agrees(td_context *c, td_run *run, run_inputs inputs) {
    if (crew_is_alone(&run->crew)) return;
    json object = json_new(&c->failure);
    fields_write(setting_fields, &run->settings, object);
    char *settings = json_format(object);
    const char *isa = td_context_isa(c);
    crew_check_same(c, &run->crew, XXH3_64bits(&run->state.last, sizeof run->state.last),
                    "its checkpoint; put --out on a disk that they all see");
    crew_check_same(c, &run->crew, settings ? XXH3_64bits(settings, strlen(settings)) : 0, "its options");
    crew_check_same(c, &run->crew, XXH3_64bits(&inputs, sizeof inputs),
                    "its data, tokenizer or --from model");
    crew_check_same(c, &run->crew, XXH3_64bits(isa, strlen(isa)),
                    "its instruction set; set TREADLE_ISA to one that they all have");
    td_free(settings);
    json_release(object);
}

// `checkpoint` is NULL for a new run.
static void set_up(td_context *c, td_run *run, const td_tensor_file *checkpoint) {
    const td_tokenizer *tokenizer = inputs_open(c, run);
    run_inputs given = inputs_read(c, run, tokenizer);
    check_crew_agrees(c, run, given);
    if (!context_ok(c)) return;
    double pace = 0;
    if (checkpoint) {
        inputs_check_same(c, run, given);
    } else {
        run->inputs = given;
        pace = choose(c, run, td_tokenizer_size(tokenizer));
    }
    inputs_fit(c, run);
    make_model(c, run, tokenizer);
    make_trainer(c, run);
    if (!context_ok(c)) return;

    inputs_hold_out(c, run, !checkpoint);
    folder_check_room(c, run);
    if (context_ok(c)) pace_rehearse(c, run, pace);
    if (checkpoint)
        checkpoint_restore(c, run, checkpoint);
    else if (context_ok(c))
        choose_steps(c, run);
}

td_run *td_run_prepare(td_context *c, td_run_options options) {
    double started = system_seconds();
    td_run_check(c, options);
    crew processes = crew_of(c, "run_prepare", options.group);
    td_run *run = c ? allocate_zeroed(&c->failure, 1, sizeof *run) : NULL;
    if (!run) {
        crew_sum(c, &processes, NULL, 0);
        return NULL;
    }
    run->crew = processes;
    run->options = options;
    // Settled once, before the others have taken any of theirs.
    if (processes.group.sharers > 1 && !options.memory_limit)
        run->options.memory_limit = crew_memory_share(c, &processes);
    run->started = started;
    run->checkpoint_path = path_join(&c->failure, options.out, CHECKPOINT_NAME);
    run->metrics_path = path_join(&c->failure, options.out, METRICS_NAME);
    run->curve_path = path_join(&c->failure, options.out, CURVE_NAME);
    inputs_check_apart(c, &options);

    td_tensor_file *checkpoint = context_ok(c) && folder_inspect(c, run) ? checkpoint_open(c, run) : NULL;
    if (checkpoint) {
        run->checkpoint_step = run->state.last.number;
        settings_agree(c, options.out, &options.settings, &run->settings);
    } else {
        run->settings = options.settings;
        if (!options.from) td_model_config_resolve(c, settings_model(&run->settings, 0));
    }
    run->weights_path =
        path_join(&c->failure, options.out, run->settings.lora ? ADAPTER_WEIGHTS_FILE : WEIGHTS_FILE);
    if (context_ok(c)) set_up(c, run, checkpoint);
    td_tensor_file_close(checkpoint);
    if (crew_sum(c, &run->crew, NULL, 0)) return run;
    td_run_destroy(c, run);
    return NULL;
}

void td_run_destroy(td_context *c, td_run *run) {
    if (!run) return;
    folder_unlock(&run->lock);
    td_trainer_destroy(c, run->trainer);
    td_model_destroy(c, run->model);
    td_tokenizer_destroy(run->own_tokenizer);
    td_dataset_destroy(run->data);
    td_dataset_destroy(run->validation);
    td_free(run->history.items);
    td_free(run->checkpoint_path);
    td_free(run->metrics_path);
    td_free(run->curve_path);
    td_free(run->weights_path);
    td_free(run);
}

td_run_outlook td_run_describe(const td_run *run) {
    if (!run) return (td_run_outlook){0};
    td_model_config config = td_model_config_of(run->model);
    td_run_settings settings = settings_as_amounts(run->settings);
    settings.arch = td_family_name(config.block.family);
    settings.layers = config.layers;
    settings.width = config.block.width;
    settings.heads = config.block.heads;
    settings.feed_forward = config.block.feed_forward;
    int64_t windows = td_dataset_windows(run->data, settings.context);
    const td_tensor *tokens = ((const decoder *)td_layer_state(run->model->network))->output_rows.tokens;
    return (td_run_outlook){
        .settings = settings,
        .parameters = run->parameters,
        .vocabulary = config.vocabulary,
        .data = td_dataset_describe(run->data),
        .epochs = (double)settings.steps * (double)settings.batch / (double)windows,
        .limited_by_data =
            settings.minutes && settings.steps >= policy_most_steps(&settings, windows, run->options.from),
        .steps_done = run->state.last.number,
        .seconds = run->state.ending ? 0 : pace_seconds_left(run, settings.steps),
        .memory_bytes = (int64_t)(run->weight_bytes + OTHER_BYTES) + td_trainer_bytes(run->trainer),
        .trained_parameters = run->trained_parameters,
        .trained_tokens = tokens ? td_count(tokens) : 0,
        .validation = td_dataset_describe(run->validation),
        .gains_chatml = run->data->chatml != NULL,
        .dataset = run->data,
        .tokenizer = run->model->tokenizer,
    };
}
