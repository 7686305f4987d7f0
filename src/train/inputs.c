// What a run reads: the model to tune, the tokenizer, the data and the validation data.
#include <string.h>

#include "base/numbers.h"
#include "format/tensor_file.h"
#include "lm/adapter.h"
#include "lm/tuning.h"
#include "train/policy.h"
#include "train/run.h"
#include "train/settings.h"
#include "treadle/adapter.h"

static bool is_named(const char *option, const char *word) {
    return option && strcmp(option, word) == 0;
}

void inputs_check_apart(td_context *c, const td_run_options *o) {
    const char *others[] = {o->from, o->base, is_named(o->tokenizer, "bytes") ? NULL : o->tokenizer,
                            is_named(o->validation, "none") ? NULL : o->validation};
    for (size_t i = 0; i < o->data_count + LENGTH(others); i++) {
        const char *path = i < LENGTH(others) ? others[i] : o->data[i - LENGTH(others)];
        if (path) check_apart(c, o->out, path);
    }
}

// 63 bits, so that JSON holds it, and never 0.
static int64_t recorded_hash(uint64_t hash) {
    return (int64_t)(hash >> 1 | 1);
}

// Of the files that hold the weights. Both are 0 if they cannot be read, which loading them then explains.
typedef struct stored_size {
    double values, bytes;
    failure unread;
} stored_size;

static stored_size size_of_weights(td_context *c, const td_run_options *o) {
    char *base = td_adapter_base(c, o->from);
    td_tensor_file *file = td_tensor_file_open(c, o->base ? o->base : base ? base : o->from);
    td_free(base);
    stored_size size = {.unread = c->failure};
    if (td_error(c) != TD_ERROR_MEMORY && td_error(c) != TD_CANCELLED) td_clear_error(c);
    for (size_t i = 0; file && i < td_tensor_file_count(file); i++) {
        const td_tensor_entry *entry = td_tensor_file_entry(file, i);
        size.values += entry->readable ? (double)stored_bits(entry->shape, 1) : 0;
        size.bytes += entry->readable ? (double)entry->bytes : 0;
    }
    td_tensor_file_close(file);
    return size;
}

static void load_tuned(td_context *c, td_run *run) {
    const td_run_options *o = &run->options;
    stored_size size = size_of_weights(c, o);
    bool adapts = run->settings.lora != 0;
    run->weight_bytes = adapts ? size.bytes : size.values * sizeof(float);
    if (check_weights_fit(c, run, adapts ? 0 : size.values, TD_SGD))
        run->model = td_model_load(c, o->from, (td_model_load_options){!adapts, o->base});
    if (failed(&size.unread)) td_fail(c, size.unread.status, "%s", size.unread.message);
    if (!run->model) return;
    check_apart(c, o->out, run->model->path);
    const adapter *own = run->model->adapter;
    if (own && own->rank != run->settings.lora)
        refuse(c,
               "%s: this adapter's rank is %lld; give --lora %lld to train it further, or merge it with "
               "`treadle convert` first",
               o->from, (long long)own->rank, (long long)own->rank);
}

static td_dataset_options reading_options(const td_run_options *o) {
    return (td_dataset_options){o->out, o->on_reading, o->user, o->columns};
}

const td_tokenizer *inputs_open(td_context *c, td_run *run) {
    const td_run_options *o = &run->options;
    if (o->from && context_ok(c)) load_tuned(c, run);
    if (o->from && !o->tokenizer) return td_model_tokenizer(c, run->model);
    if (run->settings.vocabulary) {
        if (o->tokenizer)
            refuse(c, "%s: the run began with --vocab, so it cannot resume with --tokenizer", o->out);
        run->data = dataset_with_own_tokenizer(c, o->data, o->data_count, run->settings.vocabulary,
                                               reading_options(o), &run->own_tokenizer);
        return run->own_tokenizer;
    }
    bool bytes = !o->tokenizer || is_named(o->tokenizer, "bytes");
    run->own_tokenizer = bytes ? td_tokenizer_bytes(c) : td_tokenizer_load(c, o->tokenizer);
    if (run->model && run->own_tokenizer) model_give_tokenizer(c, run->model, o->from, run->own_tokenizer);
    return run->own_tokenizer;
}

static int64_t hash_of_tuned(td_context *c, const td_run *run) {
    uint64_t hash = hash_of_weights(c, run->model->path);
    if (is_adapter_folder(&c->failure, run->options.from)) hash += hash_of_weights(c, run->options.from);
    return recorded_hash(hash);
}

// The data comes first, since it may decide how records are laid out.
run_inputs inputs_read(td_context *c, td_run *run, const td_tokenizer *tokenizer) {
    const td_run_options *o = &run->options;
    bool validates = o->validation && !is_named(o->validation, "none");
    if (validates && path_kind_of(o->validation) == PATH_MISSING)
        input_close(input_open(&c->failure, o->validation));
    collecting_options reading = collecting_for(c, run->model, reading_options(o));
    reading.tokenizer = tokenizer;
    if (!run->data) run->data = collect_files(c, "dataset_from_files", o->data, o->data_count, reading);
    if (!run->data) return (run_inputs){0};
    run_inputs inputs = {.data_hash = recorded_hash(run->data->summary.hash),
                         .tuned_hash = run->model ? hash_of_tuned(c, run) : 0};
    if (!validates) return inputs;
    reading.chatml = run->data->chatml != NULL;
    run->validation = collect_files(c, "dataset_from_files", &o->validation, 1, reading);
    inputs.validation_hash = recorded_hash(td_dataset_describe(run->validation).hash);
    if (td_dataset_describe(run->validation).tokens < 2)
        td_fail(c, TD_ERROR_FORMAT, "%s: too short to validate on; it takes two tokens or more",
                o->validation);
    return inputs;
}

void inputs_check_same(td_context *c, const td_run *run, run_inputs given) {
    const td_run_options *o = &run->options;
    const run_inputs *recorded = &run->inputs;
    if (given.tuned_hash != recorded->tuned_hash)
        refuse(c, "%s: --from is not what the run began with; resume with %s", o->out,
               recorded->tuned_hash ? "the same model" : "none");
    if (given.data_hash != recorded->data_hash)
        refuse(c,
               "%s: the data in %s%s, or its --tokenizer or --columns, is not what the run began with; "
               "resume with the same, "
               "or train on in another folder with --from",
               o->out, o->data[0], o->data_count > 1 ? " and the rest" : "");
    if (given.validation_hash != recorded->validation_hash ||
        (is_named(o->validation, "none") && recorded->held_out))
        refuse(c, "%s: --val is not what the run began with; resume with %s", o->out,
               recorded->validation_hash ? "the same validation text" : "no --val");
}

static void pack(td_context *c, td_dataset **dataset, int64_t context) {
    if (!context_ok(c) || !*dataset) return;
    td_dataset *packed = td_dataset_pack(c, *dataset, context);
    td_dataset_destroy(*dataset);
    *dataset = packed;
}

void inputs_fit(td_context *c, td_run *run) {
    const td_run_options *o = &run->options;
    long long context = run->settings.context, tokens = td_dataset_describe(run->data).tokens;
    if (run->model && context > td_model_config_of(run->model).context)
        refuse(c, "--context %lld is longer than the %lld tokens that %s takes", context,
               (long long)td_model_config_of(run->model).context, o->from);
    if (tokens <= context && !td_dataset_describe(run->data).records)
        td_fail(
            c, TD_ERROR_FORMAT,
            "%s%s: too short: %lld token%s, and a context of %lld needs %lld; add text, or lower --context",
            o->data[0], o->data_count > 1 ? " and the rest" : "", tokens, tokens == 1 ? "" : "s", context,
            context + 1);
    pack(c, &run->data, context);
    pack(c, &run->validation, context);
}

void inputs_hold_out(td_context *c, td_run *run, bool is_new) {
    td_dataset_summary data = td_dataset_describe(run->data);
    if (is_new && !run->options.validation)
        run->inputs.held_out = data.records
                                   ? policy_held_out_records(data, run->parameters)
                                   : policy_held_out(data.tokens, run->parameters, run->settings.context);
    int64_t held = run->inputs.held_out;
    if (!held || run->validation) return;
    run->validation =
        data.records ? td_dataset_hold_out_records(c, run->data, held, (uint64_t)AMOUNT(run->settings.seed))
                     : td_dataset_hold_out(c, run->data, held);
}
