// What `run` and `kernel` share: inputs from files, outputs to a folder, and timing.
#pragma once

#include "cli.h"
#include "treadle/format.h"

typedef struct tensor_files {
    const char *program; // the model or the kernel's source
    text_list inputs;    // each a file, or name=file
    const char *out;
    bool overwrite;
    bool takes_numbers; // in place of files
} tensor_files;

// The rows of a command's option table that fill in `files`.
#define TENSOR_FILE_OPTIONS(files)                                                                           \
    {"out", "DIR", "The folder for the outputs: 0.npy, 1.npy, ...", .text = &(files).out, .required = true}, \
    {                                                                                                        \
        "overwrite", NULL, "Replace the outputs that DIR holds", .flag = &(files).overwrite                  \
    }

// Checks that the outputs can be written, and sets inputs[i] to the tensor for names[i]. Files without a name
// go in order to the inputs that no name=file is for. It fails if an input gets no file.
void read_inputs(td_context *c, const tensor_files *files, const char *const *names, size_t count,
                 td_tensor **inputs);

// Saves the outputs, and prints a line for each and the median of `seconds`, which it sorts.
void write_outputs(td_context *c, const tensor_files *files, const char *const *names,
                   td_tensor *const *outputs, size_t count, double *seconds, size_t runs, bool json);
