// A libFuzzer target for each of our parsers, chosen by TREADLE_PARSER. It runs in a folder of its own that
// holds the small model that seeds.py makes. What is accepted is also used. Nothing may crash, hang or leak.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "../../cli/serve/serve.h"
#include "treadle/chat.h"
#include "treadle/treadle.h"

enum { MOST_BYTES = 32 << 20, MOST_PORTS = 16, CANCEL_MICROSECONDS = 100000 };

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static td_context *c;
static const char *file; // that holds the input
static buffer input;
static served lasting; // the model, as it was made

static const char sample[] = " Warp  and wéft's 1234\n\n<|endoftext|>😀";

static void use_tensors(void) {
    td_map_destroy(c, td_load_tensors(c, file));
}

static void use_model(const char *path) {
    td_model *model = td_model_load(c, path, (td_model_load_options){0});
    td_generate_options options = {td_model_sampling(model), .max_tokens = 2};
    td_generation made = td_generate(c, model, "a b", options);
    td_generation_free(&made);
    td_template_destroy(td_model_template(c, model));
    td_model_destroy(c, model);
}

static void use_gguf(void) {
    use_tensors();
    td_clear_error(c);
    use_model(file);
}

static void use_folder(void) {
    use_model("model");
}

static void use_tokenizer(void) {
    td_tokenizer *tokenizer = td_tokenizer_load(c, file);
    size_t count = 0;
    int32_t *ids = td_tokenize(c, tokenizer, sample, strlen(sample), &count, (td_tokenize_options){0});
    td_free(td_detokenize(c, tokenizer, ids, count, NULL));
    td_free(ids);
    td_tokenizer_destroy(tokenizer);
}

static void use_onnx(void) {
    td_free(td_onnx_draw(c, file));
    td_onnx *model = td_onnx_load(c, file, (td_onnx_options){0});
    td_tensor *inputs[MOST_PORTS], *outputs[MOST_PORTS];
    size_t count = td_onnx_input_count(model), output_count = td_onnx_output_count(model);
    for (size_t i = 0; i < count && i < MOST_PORTS; i++) {
        td_shape shape = td_onnx_input(model, i)->shape;
        if (shape.rank < 0) shape = TD_SHAPE(2);
        for (int axis = 0; axis < shape.rank; axis++)
            if (shape.sizes[axis] < 0) shape.sizes[axis] = 2;
        inputs[i] = td_ones(c, td_onnx_input(model, i)->dtype, shape);
    }
    if (count <= MOST_PORTS && output_count <= MOST_PORTS)
        td_onnx_run(c, model, inputs, count, outputs, output_count);
    td_onnx_destroy(c, model);
}

static void use_template(void) {
    static const td_message messages[] = {
        {"system", "Be brief."},
        {"user", sample},
        {"assistant", "<think>a</think> b",
         .fields = "{\"tool_calls\": [{\"name\": \"f\", \"arguments\": {\"x\": 1.5}}]}"},
    };
    td_template *chat_template =
        td_template_create(c, input.bytes, (td_template_options){.tokenizer = lasting.tokenizer});
    size_t count;
    td_free(td_template_tokenize(c, chat_template, messages, 3, &count,
                                 (td_render_options){true, "{\"tools\": [{\"a\": null}]}"}));
    td_template_destroy(chat_template);
}

// Its inputs are tried as scalar, vector and matrix fields, and as integers.
static void use_kernel(void) {
    static const td_shape shapes[] = {{2, {3, 19}}, {3, {2, 3, 3}}, {4, {2, 2, 3, 3}}, {1, {5}}};
    td_kernel *kernel = td_kernel_load(c, file, (td_kernel_options){0});
    size_t count = td_kernel_input_count(kernel);
    for (size_t kind = 0; kernel && count <= MOST_PORTS && kind < 4 && td_error(c) != TD_CANCELLED; kind++) {
        td_clear_error(c);
        td_tensor *inputs[MOST_PORTS];
        for (size_t i = 0; i < count; i++)
            inputs[i] = kind == 3 ? td_full(c, TD_I32, shapes[kind], -7)
                                  : td_track(c, td_ones(c, TD_F32, shapes[kind]));
        td_tensor *y = td_kernel_run(c, kernel, inputs, count, (td_kernel_run_options){0});
        if (td_is_tracked(y)) td_backward(c, y, td_detach(c, y));
    }
    td_kernel_destroy(kernel);
}

static void use_dataset(void) {
    td_dataset *read = td_dataset_from_files(c, lasting.tokenizer, &file, 1, (td_dataset_options){0});
    td_dataset_destroy(td_dataset_pack(c, read, 48));
    td_dataset_destroy(read);
}

static void use_request(void) {
    for (int is_chat = 0; is_chat < 2; is_chat++) {
        server s = {&lasting, 1};
        refusal r = {0};
        job *j = job_read(c, &s, &input, is_chat, &r);
        if (j) job_release(j);
        if (!j && !(r.status && *r.message)) abort();
    }
}

static const struct parser {
    const char *name, *file;
    void (*use)(void);
} parsers[] =
    {
        {"safetensors", "input.safetensors", use_tensors},
        {"gguf", "input.gguf", use_gguf},
        {"npy", "input.npy", use_tensors},
        {"onnx", "input.onnx", use_onnx},
        {"config", "model/config.json", use_folder},
        {"tokenizer", "tokenizer.json", use_tokenizer},
        {"template", NULL, use_template},
        {"kernel", "input.kernel", use_kernel},
        {"dataset", "input", use_dataset},
        {"request", NULL, use_request},
},
  *chosen;

// Sizes in the input may ask for anything, and must then meet a refusal.
static void *allocate_within_limit(void *user, size_t bytes) {
    (void)user;
    void *memory;
    return bytes <= MOST_BYTES && posix_memalign(&memory, 64, bytes) == 0 ? memory : NULL;
}

static void release(void *user, void *memory) {
    (void)user;
    free(memory);
}

// They may also ask for any amount of work, which must then heed td_cancel.
static void cancel(int number) {
    (void)number;
    td_cancel(c); // NOLINT(bugprone-signal-handler)
}

int LLVMFuzzerInitialize(int *argc, char ***argv) { // NOLINT(readability-non-const-parameter)
    (void)argc, (void)argv;
    const char *name = getenv("TREADLE_PARSER");
    for (size_t i = 0; name && i < sizeof parsers / sizeof *parsers; i++)
        if (strcmp(name, parsers[i].name) == 0) chosen = &parsers[i];
    if (!chosen) abort();
    file = chosen->file;
    td_set_allocator(&(td_allocator){allocate_within_limit, release, NULL});
    signal(SIGVTALRM, cancel);

    c = td_context_create((td_context_options){.threads = 1});
    td_model *model = td_model_load(c, "model", (td_model_load_options){0});
    td_model_config config = td_model_config_of(model);
    lasting = (served){"model",        "model",          model, td_model_tokenizer(c, model), NULL,
                       config.context, config.vocabulary};
    lasting.chat_template =
        td_template_create(c, TD_CHATML, (td_template_options){.tokenizer = lasting.tokenizer});
    if (td_error(c)) abort();
    td_context_destroy(c);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    input = (buffer){0};
    buffer_add(&input, bytes, size);
    FILE *stream = file ? fopen(file, "wb") : NULL;
    if (file && (!stream || fwrite(bytes, 1, size, stream) != size || fclose(stream) != 0)) abort();

    c = td_context_create((td_context_options){.threads = 1});
    struct timeval period = {0, CANCEL_MICROSECONDS};
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){period, period}, NULL);
    chosen->use();
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
    if (td_error(c) && !*td_error_message(c)) abort();
    td_context_destroy(c);
    free(input.bytes);
    return 0;
}
