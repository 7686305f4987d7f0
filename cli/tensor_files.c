// Reading a command's input tensors, and saving and reporting its outputs.
#include "tensor_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "terminal.h"
#include "treadle/tensor.h"

static td_tensor *read_tensor(td_context *c, const char *path) {
    if (!ends_with(path, ".pb")) return td_load_npy(c, path);
    td_tensor_file *file = td_tensor_file_open(c, path);
    if (td_tensor_file_count(file) != 1 || td_tensor_file_metadata(file, 0))
        td_fail(c, TD_ERROR_FORMAT, "%s: not a file of one tensor", path);
    td_tensor *x = td_error(c) ? NULL : td_tensor_file_read(c, file, td_tensor_file_entry(file, 0)->name);
    td_tensor_file_close(file);
    return x;
}

// NULL unless `text` is a number, and no file's name.
static td_tensor *read_number(td_context *c, const char *text) {
    char *whole_end, *end;
    errno = 0;
    int64_t whole = strtoll(text, &whole_end, 10);
    bool fits = errno == 0;
    double number = strtod(text, &end);
    if (end == text || *end || access(text, F_OK) == 0) return NULL;
    return fits && whole_end == end ? td_integer(c, whole) : td_scalar(c, number);
}

// The input that `argument` names as name=file, or `count`. A file that exists is never taken for that.
static size_t named_input(const char *argument, const char *const *names, size_t count) {
    if (access(argument, F_OK) == 0) return count;
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(names[i]);
        if (strncmp(argument, names[i], length) == 0 && argument[length] == '=') return i;
    }
    return count;
}

static void refuse_inputs(td_context *c, const char *subject, const char *problem, const char *detail,
                          const char *const *names, size_t count) {
    char list[512] = "none";
    for (size_t i = 0, length = 0; i < count && length < sizeof list; i++)
        length += (size_t)snprintf(list + length, sizeof list - length, "%s%s", i ? ", " : "", names[i]);
    td_fail(c, TD_ERROR_ARGUMENT, "%s: %s%s; the inputs are: %s", subject, problem, detail, list);
}

// Sets paths[i] to the file for names[i].
static void match_files(td_context *c, text_list given, const char *const *names, size_t count,
                        const char **paths) {
    for (const char **argument = given.items; argument < given.items + given.count; argument++) {
        size_t i = named_input(*argument, names, count);
        if (i == count) continue;
        if (paths[i]) td_fail(c, TD_ERROR_ARGUMENT, "%s: the input %s is given twice", *argument, names[i]);
        paths[i] = *argument + strlen(names[i]) + 1;
    }
    size_t next = 0;
    for (const char **argument = given.items; argument < given.items + given.count; argument++) {
        if (named_input(*argument, names, count) < count) continue;
        while (next < count && paths[next])
            next++;
        if (strchr(*argument, '=') && access(*argument, F_OK) != 0)
            refuse_inputs(c, *argument, "there is no such file, and no input of that name", "", names, count);
        else if (next == count)
            refuse_inputs(c, *argument, "there is no input left for this file", "", names, count);
        else
            paths[next] = *argument;
    }
}

void read_inputs(td_context *c, const tensor_files *files, const char *const *names, size_t count,
                 td_tensor **inputs) {
    const char **paths = or_exit(calloc(count + 1, sizeof *paths));
    match_files(c, files->inputs, names, count, paths);
    paths[count] = files->program;
    for (size_t i = 0; i <= count; i++) {
        if (i < count) inputs[i] = paths[i] && files->takes_numbers ? read_number(c, paths[i]) : NULL;
        if (i < count && inputs[i])
            paths[i] = NULL;
        else if (paths[i])
            td_check_npy_folder(c, files->out, (td_npy_folder_options){&paths[i], 1, true});
        else
            refuse_inputs(c, files->program, "no file was given for ", names[i], names, count);
    }
    td_check_npy_folder(c, files->out, (td_npy_folder_options){.overwrite = files->overwrite});
    for (size_t i = 0; i < count; i++)
        if (paths[i]) inputs[i] = read_tensor(c, paths[i]);
    free(paths);
}

static int compare_seconds(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void put_output(json_object *output, const char *name, const char *path, const td_tensor *x) {
    put_text(output, "name", name);
    put_text(output, "path", path);
    put_text(output, "dtype", td_dtype_name(td_dtype_of(x)));
    put_shape(output, "shape", td_shape_of(x));
}

static void print_output(const char *name, const char *path, const td_tensor *x) {
    print("%s: %s, %s %s\n", path, name, td_dtype_name(td_dtype_of(x)), describe_shape(td_shape_of(x)).text);
}

void write_outputs(td_context *c, const tensor_files *files, const char *const *names,
                   td_tensor *const *outputs, size_t count, double *seconds, size_t runs, bool json) {
    td_save_npy_folder(c, files->out, outputs, count, (td_npy_folder_options){.overwrite = files->overwrite});
    if (td_error(c) != TD_OK) return;
    qsort(seconds, runs, sizeof *seconds, compare_seconds);
    double median = (seconds[(runs - 1) / 2] + seconds[runs / 2]) / 2;

    json_object *line = json ? json_object_new_object() : NULL;
    json_object *list = json ? put_array(line, "outputs") : NULL;
    for (size_t i = 0; i < count; i++) {
        path_text path = path_format("%s%s%zu.npy", files->out, ends_with(files->out, "/") ? "" : "/", i);
        if (json)
            put_output(put_object(list, NULL), names[i], path.text, outputs[i]);
        else
            print_output(names[i], path.text, outputs[i]);
    }
    if (json) {
        put_number(line, "median_seconds", median);
        print_json(line);
    } else if (runs > 1) {
        print("%.3f ms, the median of %zu\n", median * 1000, runs);
    }
}
