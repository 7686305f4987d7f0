// Converting a model: opening it with its weights left in their files, and saving it as something else.
#include <string.h>

#include "base/half.h"
#include "lm/folder.h"
#include "lm/gguf.h"
#include "lm/modelfile.h"
#include "treadle/reduce.h"

bool check_storable(td_context *c, const char *path, const char *name, td_tensor *x, encoding e) {
    if (e == ENCODING_F32 || e == ENCODING_BF16) return context_ok(c);
    double most = td_item(c, td_max(c, x, (td_reduce_options){0}));
    double least = td_item(c, td_min(c, x, (td_reduce_options){0}));
    if (!(most <= F16_LARGEST && least >= -F16_LARGEST))
        td_fail(c, TD_ERROR_NUMERIC, "%s: \"%s\" holds %g, which %s cannot; choose f32 or bf16", path, name,
                most <= F16_LARGEST ? least : most, encoding_forms[e].name);
    return context_ok(c);
}

// The narrowest float type that holds all its matrices. GGUF keeps the table of positions as f32 regardless.
static td_weight_type float_type_of(const td_tensor_file *file) {
    bool seen[ENCODING_COUNT] = {false};
    int kinds = 0;
    for (size_t i = 0; i < file->tensors.count; i++) {
        const td_tensor_entry *entry = &file->tensors.items[i].entry;
        encoding e = stored_encoding(entry);
        if (entry->shape.rank != 2 || strcmp(entry->name, "position_embd.weight") == 0) continue;
        kinds += !seen[e];
        seen[e] = true;
    }
    return kinds != 1            ? TD_WEIGHTS_F32
           : seen[ENCODING_F16]  ? TD_WEIGHTS_F16
           : seen[ENCODING_BF16] ? TD_WEIGHTS_BF16
                                 : TD_WEIGHTS_F32;
}

// Quantised weights lie on a coarse grid, and rounding back onto it would undo most of an adapter's change.
static td_weight_type default_type(const td_model *model, bool to_gguf) {
    if (!to_gguf || !tensor_file_is_gguf(model->source)) return float_type_of(model->source);
    if (!model->adapter) return TD_WEIGHTS_SOURCE;
    for (size_t i = 0; i < model->source->tensors.count; i++)
        if (encoding_is_quantised(stored_encoding(&model->source->tensors.items[i].entry)))
            return TD_WEIGHTS_F16;
    return float_type_of(model->source);
}

static void refuse_if_holding(td_context *c, const char *to, const char *read) {
    if (path_holds(to, read))
        td_fail(c, TD_ERROR_ARGUMENT, "%s: the output is or holds the input %s; choose another", to, read);
}

// A file of that `sort` begins with `magic`.
static void check_file_replaceable(failure *f, const char *path, const char *sort, const char *magic,
                                   bool overwrite) {
    path_kind kind = path_kind_of(path);
    if (kind == PATH_MISSING) return;
    input *in = kind == PATH_FILE ? input_open(f, path) : NULL;
    char start[8] = "";
    if (in) input_read_next(f, in, start, strlen(magic));
    if (!in || (in->size > 0 && strcmp(start, magic) != 0))
        fail(f, TD_ERROR_FILE, "%s: it exists and is not a %s; choose another name", path, sort);
    if (!overwrite)
        fail(f, TD_ERROR_FILE, "%s: it exists already; choose another name, or ask to overwrite", path);
    input_close(in);
}

static int64_t size_if_present(failure *f, const char *folder, const char *name) {
    char *path = path_join(f, folder, name);
    input *in = path && path_kind_of(path) == PATH_FILE ? input_open(f, path) : NULL;
    int64_t size = in ? in->size : 0;
    input_close(in);
    td_free(path);
    return size;
}

static td_conversion measure(td_context *c, const char *path) {
    td_tensor_file *file = td_tensor_file_open(c, path);
    if (!file) return (td_conversion){0};
    td_conversion made = {.bytes = file->inputs.items[0]->size};
    int64_t tensor_bytes = 0;
    for (size_t i = 0; i < file->tensors.count; i++) {
        made.weights += stored_bits(file->tensors.items[i].entry.shape, 1);
        tensor_bytes += file->tensors.items[i].entry.bytes;
    }
    made.bits_per_weight = 8 * (double)tensor_bytes / (double)made.weights;
    if (!tensor_file_is_gguf(file)) {
        made.bytes += size_if_present(&c->failure, path, CONFIG_FILE);
        for (const char *const *name = companion_names; *name; name++)
            made.bytes += size_if_present(&c->failure, path, *name);
    }
    td_tensor_file_close(file);
    return context_ok(c) ? made : (td_conversion){0};
}

static void save_as_folder(td_context *c, const td_model *model, const char *folder,
                           td_convert_options options) {
    // A folder would silently lack a tokenizer that only the GGUF file can express.
    const char *kind = td_tensor_file_find_metadata(model->source, "tokenizer.ggml.model");
    if (tensor_file_is_gguf(model->source) && kind && strcmp(kind, "none") != 0) td_model_tokenizer(c, model);
    model_save_as(c, model, folder, options);
}

// `beside` is the Modelfile's path, or NULL.
static void check_gguf_replaceable(failure *f, const char *path, const char *beside, bool overwrite) {
    check_file_replaceable(f, path, "GGUF file", GGUF_MAGIC, overwrite);
    if (beside) check_file_replaceable(f, beside, MODELFILE_NAME, MODELFILE_START, overwrite);
}

static void save_as_gguf(td_context *c, const td_model *model, const char *path, td_convert_options options) {
    failure *f = &c->failure;
    char *folder = path_parent(f, path);
    char *beside = options.modelfile ? path_join(f, folder, MODELFILE_NAME) : NULL;
    check_gguf_replaceable(f, path, beside, options.overwrite);
    if (failed(&model->no_generation))
        fail(f, TD_ERROR_UNSUPPORTED, "%s: a GGUF file would lose a setting: %s", path,
             model->no_generation.message);
    char *text = beside ? modelfile_text(c, model, path_name(path)) : NULL;
    folder_make(f, folder);
    output *weights = output_begin_alone(f, path), *modelfile = text ? output_begin_alone(f, beside) : NULL;
    check_gguf_replaceable(f, path, beside, options.overwrite); // another run may have ended in between
    if (modelfile && output_write(f, modelfile, text, strlen(text))) output_sync(f, modelfile);
    if (context_ok(c)) gguf_save(c, model, weights, options);
    output_end(f, weights);
    output_end(f, modelfile);
    td_free(text);
    td_free(beside);
    td_free(folder);
}

td_conversion td_convert(td_context *c, const char *from, const char *to, td_convert_options options) {
    if (!from || !to) refuse(c, "convert: %s is NULL", from ? "to" : "from");
    if ((unsigned)options.type > TD_WEIGHTS_Q6_K)
        refuse(c, "convert: %d is no weight type", (int)options.type);
    if (!check_file_call(c, "convert", to)) return (td_conversion){0};
    bool to_gguf = path_ends_with(to, ".gguf");
    if (!to_gguf && options.type > TD_WEIGHTS_BF16)
        refuse(c, "%s: a folder holds only f32, f16 or bf16; end the name in .gguf to quantise", to);
    if (!to_gguf && options.modelfile)
        refuse(c, "%s: a Modelfile goes beside a GGUF file; end the name in .gguf", to);
    refuse_if_holding(c, to, from);

    td_model *model = model_open(c, from, options.base, WEIGHTS_IN_FILES);
    if (!model) return (td_conversion){0};
    for (size_t i = 0; i < model->source->inputs.count; i++)
        refuse_if_holding(c, to, model->source->inputs.items[i]->path);
    refuse_if_holding(c, to, model->path);
    if (!options.type) options.type = default_type(model, to_gguf);
    if (context_ok(c)) (to_gguf ? save_as_gguf : save_as_folder)(c, model, to, options);
    td_model_destroy(c, model);
    return measure(c, to);
}
