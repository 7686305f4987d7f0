// Reading the weights of a Hugging Face folder, one tensor at a time.
#include <string.h>

#include "base/numbers.h"
#include "format/tensor_file.h"
#include "lm/folder.h"
#include "lm/gguf.h"
#include "treadle/gradient.h"
#include "treadle/product.h"
#include "treadle/view.h"

typedef struct weights {
    const char *folder;
    td_tensor_file *file;
    const td_model_config *config;
    weights_use use;
    td_map *taken; // by their names in the file
} weights;

// The name under which the file holds a parameter. Either end of a tied pair will do.
static hub_name stored_name(const weights *w, const char *name) {
    td_family family = w->config->block.family;
    bool prefixed = !td_tensor_file_find(w->file, hub_name_of(family, "norm.weight", false).text);
    hub_name stored = hub_name_of(family, name, prefixed);
    bool only_output = strcmp(name, "tokens.weight") == 0 && !w->config->untied &&
                       !td_tensor_file_find(w->file, stored.text) &&
                       td_tensor_file_find(w->file, HUB_OUTPUT_NAME);
    return only_output ? (hub_name){HUB_OUTPUT_NAME} : stored;
}

// NULL unless the file has floats of that shape under that name.
static const td_tensor_entry *find_entry(td_context *c, const weights *w, const char *name, td_shape shape) {
    const td_tensor_entry *entry = td_tensor_file_find(w->file, name);
    if (!entry)
        td_fail(c, TD_ERROR_FORMAT, "%s: the weights lack \"%s\", which " CONFIG_FILE " calls for", w->folder,
                name);
    else if (!entry->readable || !dtype_is_float(entry->dtype))
        td_fail(c, TD_ERROR_UNSUPPORTED, "%s: \"%s\" is %s, but Treadle reads only f32, f16 and bf16 weights",
                entry->path, name, entry->dtype_name);
    else if (!entry_has_shape(entry, shape))
        td_fail(c, TD_ERROR_FORMAT, "%s: \"%s\" is %s, but " CONFIG_FILE " makes it %s", entry->path, name,
                shape_text(entry->shape.rank, entry->shape.sizes).text,
                shape_text(shape.rank, shape.sizes).text);
    return context_ok(c) ? entry : NULL;
}

static td_tensor *read_f32(td_context *c, const weights *w, const td_tensor_entry *entry, td_shape shape,
                           bool transposed) {
    td_tensor *x = td_empty(c, TD_F32, shape);
    return td_tensor_file_read_into(c, transposed ? td_transpose(c, x, 0, 1) : x, w->file, entry->name)
               ? x
               : NULL;
}

// In the file's own dtype. Only a matrix that must be turned or narrowed is ever held twice.
static td_tensor *read_encoded(td_context *c, const weights *w, const td_tensor_entry *entry,
                               bool transposed) {
    if (!transposed && entry->dtype != TD_F64)
        return transfer_encoded(c, values_of_entry(entry), entry->shape.sizes[0], entry->shape.sizes[1]);
    td_scope scope = td_scope_begin(c);
    td_tensor *x = td_tensor_file_read(c, w->file, entry->name);
    return td_scope_return(c, scope, td_encode(c, transposed ? td_transpose(c, x, 0, 1) : x));
}

static td_tensor *read_parameter(td_context *c, const weights *w, const char *name, td_shape shape) {
    bool transposed = hub_transposes(w->config->block.family, name, shape.rank);
    const td_tensor_entry *entry = find_entry(c, w, stored_name(w, name).text,
                                              transposed ? TD_SHAPE(shape.sizes[1], shape.sizes[0]) : shape);
    if (!entry) return NULL;
    if (w->use == WEIGHTS_IN_FILES) return placeholder(c, shape);
    if (w->use == WEIGHTS_ENCODED && is_encoded_for_inference(name, shape))
        return read_encoded(c, w, entry, transposed);
    return read_f32(c, w, entry, shape, transposed);
}

static td_tensor *supply_from_file(td_context *c, const char *name, td_shape shape, td_initial initial,
                                   void *user) {
    (void)initial;
    const weights *w = user;
    td_tensor *x = read_parameter(c, w, name, shape);
    return td_map_add(c, w->taken, stored_name(w, name).text,
                      w->use == WEIGHTS_TRAINABLE ? td_track(c, x) : x);
}

// Of two entries with one shape.
static bool hold_same_bytes(td_context *c, const td_tensor_entry *a, const td_tensor_entry *b) {
    enum { PIECE_BYTES = 1 << 18 };
    stored_values first = values_of_entry(a), second = values_of_entry(b);
    char *pieces = allocate(&c->failure, 2 * (size_t)PIECE_BYTES);
    bool same = pieces && a->dtype == b->dtype;
    for (int64_t at = 0; same && at < a->bytes; at += PIECE_BYTES) {
        size_t size = (size_t)smaller(PIECE_BYTES, a->bytes - at);
        same = input_read_at(&c->failure, first.in, first.offset + at, pieces, size) &&
               input_read_at(&c->failure, second.in, second.offset + at, pieces + size, size) &&
               memcmp(pieces, pieces + size, size) == 0;
    }
    td_free(pieces);
    return same;
}

// Whether a tied model's file holds two different matrices. transformers then uses both, and so do we.
static bool tie_is_broken(td_context *c, const weights *w) {
    hub_name name = stored_name(w, "tokens.weight");
    if (strcmp(name.text, HUB_OUTPUT_NAME) == 0 || !td_tensor_file_find(w->file, HUB_OUTPUT_NAME))
        return false;
    td_shape shape = TD_SHAPE(w->config->vocabulary, w->config->block.width);
    const td_tensor_entry *embedding = find_entry(c, w, name.text, shape);
    const td_tensor_entry *projection = find_entry(c, w, HUB_OUTPUT_NAME, shape);
    return embedding && projection && !hold_same_bytes(c, embedding, projection);
}

// A tensor that is left over belongs to a setting that we do not know, and would have changed the result.
static void check_all_taken(td_context *c, const weights *w) {
    for (size_t i = 0; i < td_tensor_file_count(w->file); i++) {
        const td_tensor_entry *entry = td_tensor_file_entry(w->file, i);
        if (!td_map_find(w->taken, entry->name) && !hub_name_is_buffer(entry->name) &&
            strcmp(entry->name, HUB_OUTPUT_NAME) != 0)
            td_fail(c, TD_ERROR_UNSUPPORTED,
                    "%s: \"%s\" has no place in the model that " CONFIG_FILE " describes", entry->path,
                    entry->name);
    }
}

void folder_read_weights(td_context *c, td_model *model, const char *folder, weights_use use) {
    model->source = td_tensor_file_open(c, folder);
    weights w = {folder, model->source, &model->config, use};
    w.taken = td_map_create(c);
    if (context_ok(c)) {
        model->config.untied = model->config.untied || tie_is_broken(c, &w);
        model->network =
            decoder_create(c, &model->config, (td_network_options){.supply = supply_from_file, .user = &w});
        check_all_taken(c, &w);
    }
    if (model->network) model->network->options = (td_network_options){0};
    td_map_destroy(c, w.taken);
}

td_tensor *plain_values(td_context *c, td_tensor *x) {
    return td_is_encoded(x) ? td_decode(c, x) : td_detach(c, x);
}

td_tensor *model_base_values(td_context *c, const td_model *model, size_t index) {
    td_tensor *x = td_map_tensor(td_model_parameters(model), index);
    if (!model->source) return plain_values(c, x);
    const char *name = td_map_name(td_model_parameters(model), index);
    if (tensor_file_is_gguf(model->source)) return gguf_read_parameter(c, model, name, td_shape_of(x));
    weights w = {model->source->path, model->source, &model->config, WEIGHTS_TRAINABLE};
    return read_parameter(c, &w, name, td_shape_of(x));
}
