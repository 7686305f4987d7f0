// treadle kernel: runs a user's kernel on files of tensors, once or for many steps.
#include "treadle/kernel.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tensor_files.h"
#include "terminal.h"

enum { TIMED_STEPS = 4096 }; // the latest, of which the median is taken

typedef struct job {
    td_kernel *kernel;
    size_t input_count, output_count;
    const char **names;  // of the inputs, and then of the outputs
    td_tensor **tensors; // likewise
    td_shape grid;
    int64_t steps;
    double seconds[TIMED_STEPS];
} job;

static td_shape parse_grid(const char *text) {
    td_shape grid = {0};
    for (char *at = (char *)text; at; at = *at ? at + 1 : NULL) {
        errno = 0;
        int64_t size = *at >= '0' && *at <= '9' ? strtoll(at, &at, 10) : -1;
        if (size < 0 || errno || (*at && *at != 'x' && *at != ',') || grid.rank == TD_MAX_RANK)
            usage_error("--grid takes sizes such as 480x640, not \"%s\"", text);
        grid.sizes[grid.rank++] = size;
    }
    return grid;
}

// The outputs are retained, and stand in for the inputs until the next step has run.
static void take_step(td_context *c, job *j, td_tensor **made) {
    td_tensor **outputs = j->tensors + j->input_count;
    td_scope scope = td_scope_begin(c);
    td_kernel_run(c, j->kernel, j->tensors, j->input_count, (td_kernel_run_options){made, j->grid});
    for (size_t i = 0; i < j->output_count; i++) {
        td_release(c, outputs[i]);
        outputs[i] = td_retain(c, made[i]);
        if (i < j->input_count) j->tensors[i] = outputs[i];
    }
    td_scope_end(c, scope);
}

static void run_steps(td_context *c, job *j) {
    td_tensor **made = or_exit(calloc(j->output_count, sizeof *made));
    double started = seconds_now(), before = started;
    for (int64_t step = 0; step < j->steps && td_error(c) == TD_OK; step++) {
        take_step(c, j, made);
        double now = seconds_now();
        j->seconds[step % TIMED_STEPS] = now - before;
        before = now;
        if (now - started > 1)
            progress_show((double)(step + 1) / (double)j->steps, "step %" PRId64 "/%" PRId64, step + 1,
                          j->steps);
    }
    progress_end();
    free(made);
}

static void run_job(td_context *c, job *j, const tensor_files *files, bool json) {
    size_t inputs = j->input_count = td_kernel_input_count(j->kernel);
    size_t outputs = j->output_count = td_kernel_output_count(j->kernel);
    j->names = or_exit(calloc(inputs + outputs, sizeof *j->names));
    j->tensors = or_exit(calloc(inputs + outputs, sizeof *j->tensors));
    for (size_t i = 0; i < inputs + outputs; i++)
        j->names[i] =
            i < inputs ? td_kernel_input_name(j->kernel, i) : td_kernel_output_name(j->kernel, i - inputs);
    read_inputs(c, files, j->names, inputs, j->tensors);
    catch_stop_signals(c);
    run_steps(c, j);
    write_outputs(c, files, j->names + inputs, j->tensors + inputs, outputs, j->seconds,
                  (size_t)(j->steps < TIMED_STEPS ? j->steps : TIMED_STEPS), json);
    for (size_t i = 0; i < outputs; i++)
        td_release(c, j->tensors[inputs + i]);
    free(j->names);
    free(j->tensors);
}

// An error is one line, but one that points into the source is followed by that source and a caret.
static int finish_pointing(td_context *c) {
    char *message = or_exit(strdup(td_error_message(c)));
    char *caret = ends_with(message, "^") ? strrchr(message, '\n') : NULL;
    char *excerpt = caret ? memrchr(message, '\n', (size_t)(caret - message)) : NULL;
    if (excerpt) {
        td_status error = td_error(c);
        *excerpt = *caret = '\0';
        td_clear_error(c);
        td_fail(c, error, "%s", message);
    }
    int status = finish(c);
    if (excerpt) note("%s", excerpt + 1), note("%s", caret + 1);
    free(message);
    return status;
}

int kernel_command(int argc, const char **argv) {
    job j = {.steps = 1};
    tensor_files files = {.takes_numbers = true};
    const char *grid = NULL;
    int border = TD_BORDER_CLAMP;
    const option options[] = {
        TENSOR_FILE_OPTIONS(files),
        {"steps", "N", "Run N times, feeding output i back to input i (default: 1)", .integer = &j.steps,
         .least = 1},
        {"border", "clamp|zero|wrap|mirror",
         "What lies outside an input that declares no border (default: clamp)", .choice = &border},
        {"grid", "SIZES", "The outputs' points, such as 480x640 (default: as declared, or the inputs')",
         .text = &grid},
        {0},
    };
    const usage kernel_usage = {
        .operands = "SOURCE [INPUT...]",
        .description =
            "Runs the kernel in the file SOURCE. Each input is a .npy file or a number, given in order or\n"
            "as name=file. A source looks like this:\n\n"
            "  kernel heat(u, rate) -> next {\n"
            "      next = u + rate * (u[row - 1, column] + u[row + 1, column]\n"
            "                       + u[row, column - 1] + u[row, column + 1] - 4 * u);\n"
            "  }",
        .example = "treadle kernel heat.kernel plate.npy rate=0.2 --steps 500 --out cooled",
        .options = options,
        .computes = true,
    };
    arguments given = parse_arguments(&kernel_usage, argc, argv);
    j.grid = parse_grid(grid);
    files.program = given.operands.items[0];
    files.inputs = (text_list){given.operands.items + 1, given.operands.count - 1};

    leave_at_stop_signals();
    td_context *c = td_context_create(given.context);
    j.kernel = td_kernel_load(c, files.program, (td_kernel_options){(td_border)border});
    if (j.kernel) run_job(c, &j, &files, given.json);
    td_kernel_destroy(j.kernel);
    return finish_pointing(c);
}
