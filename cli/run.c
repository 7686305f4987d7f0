// treadle run: an ONNX model on tensors from files.
#include <stdlib.h>

#include "tensor_files.h"
#include "terminal.h"
#include "treadle/element.h"
#include "treadle/onnx.h"
#include "treadle/tensor.h"

// Runs it `repeats` times. The outputs are the last run's.
static void run_repeatedly(td_context *c, td_onnx *model, td_tensor **inputs, td_tensor **outputs,
                           double *seconds, size_t repeats) {
    size_t output_count = td_onnx_output_count(model);
    for (size_t i = 0; i < repeats && td_error(c) == TD_OK; i++) {
        td_scope scope = td_scope_begin(c);
        double start = seconds_now();
        td_onnx_run(c, model, inputs, td_onnx_input_count(model), outputs, output_count);
        seconds[i] = seconds_now() - start;
        if (i + 1 < repeats) td_scope_end(c, scope);
    }
}

static void run_model(td_context *c, td_onnx *model, const tensor_files *files, size_t repeats, bool json) {
    size_t input_count = td_onnx_input_count(model), count = input_count + td_onnx_output_count(model);
    const char **names = or_exit(calloc(count + 1, sizeof *names));
    td_tensor **tensors = or_exit(calloc(count + 1, sizeof *tensors));
    double *seconds = or_exit(calloc(repeats, sizeof *seconds));
    for (size_t i = 0; i < count; i++)
        names[i] = (i < input_count ? td_onnx_input(model, i) : td_onnx_output(model, i - input_count))->name;

    read_inputs(c, files, names, input_count, tensors);
    for (size_t i = 0; i < input_count; i++) // NumPy has no bf16
        if (td_onnx_input(model, i)->dtype == TD_BF16 && td_dtype_of(tensors[i]) == TD_F32)
            tensors[i] = td_cast(c, tensors[i], TD_BF16);
    run_repeatedly(c, model, tensors, tensors + input_count, seconds, repeats);
    write_outputs(c, files, names + input_count, tensors + input_count, count - input_count, seconds, repeats,
                  json);
    free(names);
    free(tensors);
    free(seconds);
}

int run_command(int argc, const char **argv) {
    tensor_files files = {0};
    int64_t repeats = 1;
    const option options[] = {
        TENSOR_FILE_OPTIONS(files),
        {"repeat", "N", "Run it N times, and report the median time", .integer = &repeats, .least = 1,
         .most = 1e7},
        {0},
    };
    const usage run_usage = {
        .operands = "MODEL.onnx [INPUT...]",
        .description =
            "Runs an ONNX model. Each INPUT is a .npy or ONNX .pb file, given in the model's order or as\n"
            "name=file. `treadle inspect MODEL.onnx` lists the inputs and their shapes.",
        .example =
            "treadle run classifier.onnx image.npy --out scores\n"
            "treadle run model.onnx input_ids=ids.npy attention_mask=mask.npy --out results --repeat 20",
        .options = options,
        .computes = true,
    };
    arguments given = parse_arguments(&run_usage, argc, argv);
    files.program = given.operands.items[0];
    files.inputs = (text_list){given.operands.items + 1, given.operands.count - 1};

    td_context *c = td_context_create(given.context);
    catch_stop_signals(c);
    td_onnx *model = td_onnx_load(c, files.program, (td_onnx_options){0});
    if (model) run_model(c, model, &files, (size_t)repeats, given.json);
    td_onnx_destroy(c, model);
    return finish(c);
}
