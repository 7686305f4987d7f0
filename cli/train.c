// treadle train: runs a td_run, shows its progress, and ends with a sample.
#include "train.h"

#include <inttypes.h>
#include <math.h>

#include "treadle/generate.h"

enum { SAMPLE_TOKENS = 240 };

typedef struct watcher {
    td_context *context;
    const train_request *request;
    double started;
} watcher;

static void on_reading(const td_dataset_summary *so_far, void *user) {
    const watcher *w = user;
    progress_of_reading(so_far->bytes, w->started);
}

static void print_step(const td_run_progress *p) {
    json_object *line = json_object_new_object();
    put_integer(line, "step", p->step.number);
    put_number(line, "loss", p->step.loss);
    put_number(line, "lr", p->step.rate);
    put_number(line, "grad_norm", p->step.gradient_norm);
    if (!isnan(p->validation_loss)) put_number(line, "val_loss", p->validation_loss);
    print_json(line);
}

static void on_step(const td_run_progress *p, void *user) {
    const watcher *w = user;
    const td_step *step = &p->step;
    if (w->request->common.json) {
        if (p->logged) print_step(p);
    } else if (!isnan(p->validation_loss)) {
        note("step %" PRId64 "  loss %.3f  validation loss %.3f", step->number, step->loss,
             p->validation_loss);
    } else if (p->logged && w->request->run.settings.log_every) {
        note("step %" PRId64 "  loss %.3f  lr %.3g  gradient norm %.3g", step->number, step->loss, step->rate,
             step->gradient_norm);
    }
    progress_show((double)step->number / (double)p->steps,
                  "step %" PRId64 "/%" PRId64 "  recent loss %.3f  %s tokens/s  %s left", step->number,
                  p->steps, step->smoothed_loss, human_count(p->tokens_per_second).text,
                  human_seconds(p->seconds_left).text);
    if (stop_requested()) td_cancel(w->context);
}

// From the saved model, which with validation need not be the last one. It answers the example's first
// prompt, if that has one.
static td_generation sample(td_context *c, const char *folder, td_example example) {
    size_t prompt = 0;
    while (prompt < example.count && !example.trained[prompt])
        prompt++;
    td_model *model = td_model_load(c, folder, (td_model_load_options){0});
    td_generate_options options = {.sampling = td_model_sampling(model), .max_tokens = SAMPLE_TOKENS};
    options.ignore_end = prompt <= 1;
    td_generation generation = prompt > 1 ? td_generate_from_ids(c, model, example.ids, prompt, options)
                                          : td_generate(c, model, "\n", options);
    if (model && td_error(c) == TD_ERROR_UNSUPPORTED) {
        note("There is no sample: %s", td_error_message(c));
        td_clear_error(c);
    }
    td_model_destroy(c, model);
    return generation;
}

static void print_summary(const td_run_outlook *outlook, const td_run_summary *summary,
                          const td_generation *text, double seconds) {
    static const char *const endings[] = {"interrupted", "completed", "target", "overfitting"};
    json_object *line = json_object_new_object();
    put_integer(line, "steps", summary->steps);
    put_integer(line, "tokens", summary->tokens);
    put_number(line, "loss", summary->loss);
    put_number(line, "val_loss", summary->validation_loss);
    put_number(line, "tokens_per_second", summary->tokens_per_second);
    put_number(line, "seconds", seconds);
    put_text(line, "ending", endings[summary->ending]);
    put_integer(line, "model_step", summary->model_step);
    put_bytes(line, "sample", text->text, text->length);
    put_outlook(line, outlook);
    print_json(line);
}

static void train(const watcher *w, td_run *run, td_run_outlook *outlook, td_example example) {
    td_context *c = w->context;
    const train_request *request = w->request;
    td_run_summary summary = td_run_train(c, run);
    outlook->settings.steps = td_run_describe(run).settings.steps;
    td_run_destroy(c, run);
    progress_end();

    bool interrupted = td_error(c) == TD_CANCELLED;
    if (td_error(c) && !interrupted) return;
    if (interrupted && summary.checkpoint_step)
        note("Stopped after step %" PRId64 ", and saved. To continue, run the command again with --resume.",
             summary.checkpoint_step);
    if (!interrupted && !request->common.json) report_ending(request, &summary, seconds_now() - w->started);
    td_generation text = interrupted ? (td_generation){0} : sample(c, request->run.out, example);
    if (request->common.json)
        print_summary(outlook, &summary, &text, seconds_now() - w->started);
    else if (!td_error(c) && text.text)
        print("\nSample\n%s\n", text.text);
    td_generation_free(&text);
}

// The options come to point into `from` and `tokenizer`.
static void find_sources(td_context *c, td_run_options *o, found_model *from, path_text *tokenizer) {
    if (o->from) {
        *from = find_with_base(c, o->from, o->base);
        o->from = from->path.text;
        if (from->has_base) o->base = from->base.text;
    }
    if (o->tokenizer) {
        *tokenizer = find_tokenizer(c, o->tokenizer, NULL);
        o->tokenizer = tokenizer->text;
    }
}

static void lead(const watcher *w, td_run *run) {
    progress_end();
    td_run_outlook outlook = td_run_describe(run);
    report_outlook(w->request, &outlook);
    if (!w->request->dry_run) {
        td_example example = td_dataset_example(w->context, outlook.dataset, 0);
        train(w, run, &outlook, example);
        td_free(example.ids);
        return;
    }
    if (w->request->common.json) {
        json_object *line = json_object_new_object();
        put_integer(line, "steps", outlook.settings.steps);
        put_outlook(line, &outlook);
        put_example(w->context, line, &outlook);
        print_json(line);
    } else {
        report_example(w->context, &outlook);
    }
    td_run_destroy(w->context, run);
}

// The first process reports for all of them, their failures too.
static void follow(const watcher *w, td_run *run) {
    if (run && !w->request->dry_run) td_run_train(w->context, run);
    td_run_destroy(w->context, run);
    td_clear_error(w->context);
}

int train_command(int argc, const char **argv) {
    watcher w = {.started = seconds_now()};
    train_request request = parse_train_request(argc, argv);
    mpi_job job = job_begin(&request.common.context);
    td_context *c = td_context_create(request.common.context);
    if (!td_error(c)) {
        td_run_check(c, request.run);
        if (td_error(c) == TD_ERROR_ARGUMENT) usage_error("%s", td_error_message(c));
    }
    w.context = c;
    w.request = &request;
    request.run.group = job.group;
    request.run.user = &w;
    if (job.group.rank == 0) {
        request.run.on_reading = on_reading;
        request.run.on_step = on_step;
    }

    // Until training starts there is nothing to save, and a pipe may keep the reader waiting.
    leave_at_stop_signals();
    found_model from;
    path_text tokenizer;
    find_sources(c, &request.run, &from, &tokenizer);
    td_run *run = td_run_prepare(c, request.run);
    catch_stop_signals(c);
    tell_device_notices(c);
    if (job.group.rank > 0)
        follow(&w, run);
    else if (run)
        lead(&w, run);
    return job_end(&job, finish(c));
}
