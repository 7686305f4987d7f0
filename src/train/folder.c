// A run's output folder: whether it may be used, and the files that go into it.
//
// A run's first checkpoint comes before any of its model files. So a model with no checkpoint beside it is
// not a killed run's, and --resume leaves it alone.
#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/system.h"
#include "lm/folder.h"
#include "train/run.h"

// Whether a run writes a file of this name, or would hide it from a loader by what it writes.
static bool is_result(const char *name) {
    static const char *const results[] = {CURVE_NAME,
                                          "config.json",
                                          "generation_config.json",
                                          "tokenizer.json",
                                          "tokenizer_config.json",
                                          "pytorch_model.bin",
                                          "adapter_config.json",
                                          "chat_template.jinja"};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        if (strcmp(name, results[i]) == 0) return true;
    return path_ends_with(name, ".safetensors");
}

static void check_writable(td_context *c, const char *out) {
    char *folder = path_nearest_existing(&c->failure, out);
    if (folder && path_kind_of(folder) != PATH_FOLDER)
        td_fail(c, TD_ERROR_FILE, "%s: this is not a folder; choose another --out", folder);
    else if (folder && access(folder, W_OK | X_OK) != 0)
        fail_on_file(&c->failure, folder, "write", errno);
    td_free(folder);
}

bool folder_inspect(td_context *c, td_run *run) {
    const td_run_options *o = &run->options;
    check_writable(c, o->out);
    if (!context_ok(c) || path_kind_of(o->out) == PATH_MISSING) return false;
    if (!crew_leads(&run->crew)) return o->resume && path_kind_of(run->checkpoint_path) != PATH_MISSING;
    run->lock = folder_lock_take(&c->failure, o->out);
    bool has_checkpoint = path_kind_of(run->checkpoint_path) != PATH_MISSING;
    if (has_checkpoint && o->resume) return context_ok(c);
    if (has_checkpoint && !o->overwrite)
        td_fail(c, TD_ERROR_FILE,
                "%s: it already holds a run; add --resume to continue it, or --overwrite to replace it",
                o->out);

    names entries = folder_list(&c->failure, o->out);
    for (size_t i = 0; i < entries.count; i++) {
        const char *name = entries.items[i];
        run->replacing |= is_result(name);
        if (!name_is_temporary(name) && !o->overwrite && (!o->resume || is_result(name)))
            td_fail(c, TD_ERROR_FILE, "%s: it already holds %s%s; choose another --out, or add --overwrite",
                    o->out, name, o->resume ? ", and no checkpoint to resume" : "");
    }
    names_free(&entries);
    return false;
}

// A new checkpoint is whole before the old one goes.
void folder_check_room(td_context *c, const td_run *run) {
    if (!context_ok(c) || !crew_leads(&run->crew)) return;
    double model = (double)run->trained_parameters * sizeof(float);
    double checkpoint = model + (double)map_bytes(td_optimizer_state(run->trainer->stepper.optimizer));
    double needed = run->checkpoint_step ? checkpoint : 2 * checkpoint + model;
    double room = (double)folder_free_space(run->options.out);
    if (needed > room)
        td_fail(c, TD_ERROR_FILE,
                "%s: the model and two checkpoints need %.0f MB more, but the disk has %.0f MB free; make "
                "room, or "
                "choose another --out",
                run->options.out, ceil(needed / 1e6), floor(room / 1e6));
}

// Replaces metrics.jsonl with the history, and keeps it open for further lines.
static void begin_metrics(td_context *c, td_run *run) {
    failure *f = &c->failure;
    output *whole = output_begin(f, run->metrics_path);
    for (size_t i = 0; i < run->history.count && whole; i++)
        log_line_write(f, whole, run->history.items[i]);
    if (output_end(f, whole)) run->metrics = output_begin_log(f, run->metrics_path, INT64_MAX);
}

void folder_enter(td_context *c, td_run *run) {
    if (!crew_leads(&run->crew)) return;
    if (!run->lock.held && folder_make(&c->failure, run->options.out) && folder_inspect(c, run))
        td_fail(c, TD_ERROR_FILE, "%s: another run has begun to use it; run the command again",
                run->options.out);
    if (!context_ok(c)) return;
    folder_remove_temporaries(run->options.out);
    if (!run->replacing) begin_metrics(c, run);
}

void folder_leave(td_context *c, td_run *run) {
    output_end(&c->failure, run->metrics);
    run->metrics = NULL;
}

void folder_log(td_context *c, td_run *run, log_line r) {
    if (LIST_PUSH(&c->failure, run->history, r) && run->metrics &&
        log_line_write(&c->failure, run->metrics, r))
        output_flush(&c->failure, run->metrics);
}

void folder_save_curve(td_context *c, const td_run *run) {
    if (!crew_leads(&run->crew)) return;
    output *out = output_begin(&c->failure, run->curve_path);
    if (out) curve_write(&c->failure, out, &run->history, run->state.last.number);
    output_end(&c->failure, out);
}

void folder_save_checkpoint(td_context *c, td_run *run) {
    run->provisional = run->was_cut = false;
    if (crew_leads(&run->crew)) checkpoint_write(c, run);
    if (!context_ok(c)) return;
    run->checkpoint_step = run->state.last.number;
    run->saved_at = system_seconds();
    if (run->replacing) begin_metrics(c, run);
    run->replacing = false;
    folder_save_curve(c, run);
}

void folder_save_model(td_context *c, td_run *run) {
    if (crew_leads(&run->crew)) model_save_under_lock(c, run->model, run->options.out);
    if (context_ok(c)) run->model_step = run->state.last.number;
}
