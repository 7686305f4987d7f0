// Reading a model from a GGUF file. For inference its matrices go a few rows at a time into the device's
// layout, in the encoding that the file has.
#include <string.h>

#include "base/numbers.h"
#include "lm/gguf.h"
#include "ops/encoded.h"
#include "treadle/create.h"
#include "treadle/gradient.h"
#include "treadle/index.h"
#include "treadle/view.h"

static const stored_tensor *find_weights(td_context *c, const td_tensor_file *file, const char *name,
                                         td_shape shape) {
    const td_tensor_entry *entry = td_tensor_file_find(file, name);
    if (!entry)
        td_fail(c, TD_ERROR_FORMAT, "%s: it lacks \"%s\", which its metadata calls for", file->path, name);
    else if (!stored_encoding(entry))
        td_fail(
            c, TD_ERROR_UNSUPPORTED,
            "%s: \"%s\" is %s, a type that Treadle lacks; use a file of f16, q8_0, q4_0, q5_0 or a K type",
            file->path, name, entry->dtype_name);
    else if (!entry_has_shape(entry, shape))
        td_fail(c, TD_ERROR_FORMAT, "%s: \"%s\" is %s, but the metadata makes it %s", file->path, name,
                shape_text(entry->shape.rank, entry->shape.sizes).text,
                shape_text(shape.rank, shape.sizes).text);
    return context_ok(c) ? (const stored_tensor *)entry : NULL;
}

// The one or two tensors of the file that make a parameter.
typedef struct holders {
    const stored_tensor *tensors[2];
    row_order order;
} holders;

static holders find_holders(td_context *c, const td_model *model, const char *name, td_shape shape) {
    const td_block_options *block = &model->config.block;
    gguf_tensor parts[2];
    holders h = {.order = gguf_row_order(block, name)};
    if (gguf_latent_parts(block, name, parts) && td_tensor_file_find(model->source, parts[0].name.text))
        for (int i = 0; i < 2; i++)
            h.tensors[i] = find_weights(c, model->source, parts[i].name.text, parts[i].shape);
    else
        h.tensors[0] = find_weights(c, model->source, gguf_name_of(block->family, name).text, shape);
    return h;
}

static td_tensor *read_f32(td_context *c, const stored_tensor *t) {
    td_tensor *x = t ? td_empty(c, TD_F32, t->entry.shape) : NULL;
    return x && transfer_in(c, x, t->values) ? x : NULL;
}

static td_tensor *read_held(td_context *c, const holders *h, td_shape shape) {
    td_tensor *x = read_f32(c, h->tensors[0]);
    if (!h->tensors[1]) return reorder_rows(c, x, h->order, FROM_FILE);
    td_tensor *keys = td_transpose(c, x, 1, 2), *values = read_f32(c, h->tensors[1]);
    return td_reshape(c, td_concatenate(c, TD_TENSORS(keys, values), 1), shape);
}

td_tensor *gguf_read_parameter(td_context *c, const td_model *model, const char *name, td_shape shape) {
    holders h = find_holders(c, model, name, shape);
    return read_held(c, &h, shape);
}

static bool read_rows_in_order(td_context *c, void *to, int64_t first, int64_t count, void *user) {
    const holders *h = user;
    const stored_tensor *t = h->tensors[0];
    int64_t row_bytes = t->entry.bytes / t->entry.shape.sizes[0], period = h->order.period;
    int64_t start = round_down(first, period); // of the whole heads that hold these rows
    size_t bytes = (size_t)((round_up(first + count, period) - start) * row_bytes);
    char *heads = allocate(&c->failure, bytes);
    bool read = context_may_run(c) &&
                input_read_at(&c->failure, t->values.in, t->values.offset + start * row_bytes, heads, bytes);
    for (int64_t i = 0; read && i < count; i++)
        memcpy((char *)to + i * row_bytes, heads + (row_in_file(h->order, first + i) - start) * row_bytes,
               (size_t)row_bytes);
    td_free(heads);
    return read;
}

typedef struct loading {
    const td_model *model;
    weights_use use;
    bool *taken; // for each tensor of the file
} loading;

static td_tensor *supply(td_context *c, const char *name, td_shape shape, td_initial initial, void *user) {
    (void)initial;
    const loading *l = user;
    holders h = find_holders(c, l->model, name, shape);
    if (!context_ok(c) || !h.tensors[0]) return NULL;
    for (int i = 0; i < 2 && h.tensors[i]; i++)
        l->taken[h.tensors[i] - l->model->source->tensors.items] = true;
    if (l->use == WEIGHTS_IN_FILES) return placeholder(c, shape);
    if (l->use == WEIGHTS_TRAINABLE) return td_track(c, read_held(c, &h, shape));
    if (!is_encoded_for_inference(name, shape)) return read_held(c, &h, shape);
    if (!h.order.width) return transfer_encoded(c, h.tensors[0]->values, shape.sizes[0], shape.sizes[1]);
    return encode_stored(c, stored_encoding(&h.tensors[0]->entry), shape.sizes[0], shape.sizes[1],
                         read_rows_in_order, &h);
}

static void read_weights(td_context *c, td_model *model, weights_use use) {
    const td_tensor_file *file = model->source;
    loading l = {model, use, allocate_zeroed(&c->failure, file->tensors.count + 1, sizeof(bool))};
    if (!l.taken) return;
    model->network = decoder_create(c, &model->config, (td_network_options){.supply = supply, .user = &l});
    if (td_error(c) == TD_ERROR_ARGUMENT) { // the sizes, each of which passed, make a layer that cannot be
        failure cause = c->failure;
        td_clear_error(c);
        td_fail(c, TD_ERROR_FORMAT, "%s: %s", file->path, cause.message);
    }
    if (model->network) model->network->options = (td_network_options){0};

    // A tensor that is left over belongs to a setting that we do not know, and would have changed the result.
    bool has_divisors = model->config.block.rotary_scaling.kind == TD_SCALING_LISTED;
    for (size_t i = 0; i < file->tensors.count; i++) {
        const char *name = file->tensors.items[i].entry.name;
        if (!l.taken[i] && !(has_divisors && strcmp(name, GGUF_DIVISORS_NAME) == 0))
            td_fail(c, TD_ERROR_UNSUPPORTED,
                    "%s: \"%s\" has no place in the model that the metadata describes", file->path, name);
    }
    td_free(l.taken);
}

void gguf_load(td_context *c, td_model *model, const char *path, weights_use use) {
    model->source = td_tensor_file_open(c, path);
    if (!model->source) return;
    if (!tensor_file_is_gguf(model->source))
        td_fail(c, TD_ERROR_FORMAT, "%s: it holds only tensors; a model is a GGUF file or a whole folder",
                path);
    gguf_read_config(c, model->source, &model->config);
    gguf_read_text_settings(c, &model->source->gguf, model);
    read_weights(c, model, use);
}
