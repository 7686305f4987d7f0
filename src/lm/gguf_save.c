// Writing a model as a GGUF file, a tensor at a time, and choosing each tensor's encoding.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/pool.h"
#include "device/cpu/isa.h"
#include "lm/gguf.h"
#include "nn/block.h"
#include "nn/rotation.h"
#include "treadle/create.h"
#include "treadle/index.h"
#include "treadle/view.h"

// The mixtures are llama.cpp's, so that a type's name means the same size and quality here as there.
static const struct mixture {
    int file_type; // the format's number for it
    encoding usual;
    encoding output, finer; // for the output layer, and for the matrices that suffer most
} mixtures[] = {
    [TD_WEIGHTS_F32] = {0, ENCODING_F32, ENCODING_F32, ENCODING_F32},
    [TD_WEIGHTS_F16] = {1, ENCODING_F16, ENCODING_F16, ENCODING_F16},
    [TD_WEIGHTS_BF16] = {32, ENCODING_BF16, ENCODING_BF16, ENCODING_BF16},
    [TD_WEIGHTS_Q8_0] = {7, ENCODING_Q8_0, ENCODING_Q8_0, ENCODING_Q8_0},
    [TD_WEIGHTS_Q4_0] = {2, ENCODING_Q4_0, ENCODING_Q6_K, ENCODING_Q4_0},
    [TD_WEIGHTS_Q4_K_M] = {15, ENCODING_Q4_K, ENCODING_Q6_K, ENCODING_Q6_K},
    [TD_WEIGHTS_Q5_K_M] = {17, ENCODING_Q5_K, ENCODING_Q6_K, ENCODING_Q6_K},
    [TD_WEIGHTS_Q6_K] = {18, ENCODING_Q6_K, ENCODING_Q6_K, ENCODING_Q6_K},
};

// For rows that are not whole large blocks: small ones that are at least as fine.
static const encoding substitutes[ENCODING_COUNT] = {
    [ENCODING_Q4_K] = ENCODING_Q5_0, [ENCODING_Q5_K] = ENCODING_Q5_1, [ENCODING_Q6_K] = ENCODING_Q8_0};

// The values and the feed-forward outputs of the first and last eighth of the layers, and of every third.
static bool suffers_most(const char *name, int64_t layers) {
    if (!strstr(name, ".attn_v.") && !strstr(name, ".attn_qkv.") && !strstr(name, ".attn_kv_b.") &&
        !strstr(name, ".ffn_down."))
        return false;
    int64_t layer = strtol(name + strlen("blk."), NULL, 10);
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static encoding choose_encoding(const td_model_config *config, td_weight_type type, const gguf_tensor *t) {
    const char *name = t->name.text;
    if (t->shape.rank < 2 || strcmp(name, "position_embd.weight") == 0) return ENCODING_F32;
    const struct mixture *mixture = &mixtures[type];
    bool is_output = strcmp(name, config->untied ? GGUF_OUTPUT_NAME : "token_embd.weight") == 0;
    encoding e = is_output                            ? mixture->output
                 : suffers_most(name, config->layers) ? mixture->finer
                                                      : mixture->usual;
    int64_t row = t->shape.sizes[t->shape.rank - 1];
    if (row % encoding_forms[e].block == 0) return e;
    return row % SMALL_BLOCK == 0 ? substitutes[e] : ENCODING_F16;
}

// Where a tensor's values come from: the tensor of that name in the source, the divisors of the rotation,
// or some of a parameter.
typedef struct origin_of_values {
    const stored_tensor *stored;
    bool is_divisors;
    size_t parameter;
    int part; // of latent_up
} origin_of_values;

typedef struct writer {
    td_context *c;
    const td_model *model;
    td_convert_options options;
    gguf_metadata metadata;
    LIST(gguf_tensor) tensors;
    LIST(origin_of_values) origins;
    output *out;
    pool *threads;
    int64_t elements, done;
} writer;

static void plan_tensor(writer *w, gguf_tensor t, origin_of_values from) {
    t.encoding = w->options.type ? choose_encoding(&w->model->config, w->options.type, &t)
                                 : stored_encoding(&from.stored->entry);
    if (LIST_PUSH(&w->c->failure, w->tensors, t) && LIST_PUSH(&w->c->failure, w->origins, from))
        w->elements += gguf_tensor_elements(&t);
}

// Another GGUF file keeps all that it says, whether or not we understand it.
static void plan_copy(writer *w, const td_tensor_file *file) {
    for (size_t i = 0; i < file->gguf.fields.count; i++)
        gguf_put_field(&w->c->failure, &w->metadata, &file->gguf.fields.items[i]);
    for (size_t i = 0; i < file->tensors.count; i++) {
        const stored_tensor *stored = &file->tensors.items[i];
        gguf_tensor t = {.shape = stored->entry.shape};
        strncat(t.name.text, stored->entry.name, sizeof t.name.text - 1);
        plan_tensor(w, t, (origin_of_values){stored});
    }
}

static void plan_model(writer *w) {
    const td_block_options *block = &w->model->config.block;
    gguf_write_config(&w->c->failure, &w->metadata, &w->model->config);
    gguf_write_text_settings(&w->c->failure, &w->metadata, w->model);
    if (gguf_lists_divisors(block))
        plan_tensor(w,
                    (gguf_tensor){{GGUF_DIVISORS_NAME}, .shape = TD_SHAPE(block_rotation(block).width / 2)},
                    (origin_of_values){.is_divisors = true});
    const td_map *parameters = td_model_parameters(w->model);
    for (size_t i = 0; i < td_map_count(parameters); i++) {
        const char *name = td_map_name(parameters, i);
        gguf_tensor parts[2] = {
            {gguf_name_of(block->family, name), .shape = td_shape_of(td_map_tensor(parameters, i))}};
        int count = gguf_latent_parts(block, name, parts) ? 2 : 1;
        for (int part = 0; part < count; part++)
            plan_tensor(w, parts[part], (origin_of_values){.parameter = i, .part = part});
    }
}

static double divisor_of(const int64_t *pair, void *rotation) {
    return rotation_divisor(rotation, *pair);
}

static td_tensor *values_for(const writer *w, const gguf_tensor *t, origin_of_values from) {
    td_context *c = w->c;
    const td_block_options *o = &w->model->config.block;
    if (from.stored)
        return td_tensor_file_read_into(c, td_empty(c, TD_F32, t->shape), w->model->source, t->name.text);
    if (from.is_divisors) {
        td_rotation rotation = block_rotation(o);
        return td_from_function(c, TD_F32, t->shape, divisor_of, &rotation);
    }
    td_tensor *x = model_values(c, w->model, from.parameter), *parts[2];
    if (t->shape.rank < 3)
        return reorder_rows(
            c, x, gguf_row_order(o, td_map_name(td_model_parameters(w->model), from.parameter)), TO_FILE);
    td_split(c, td_reshape(c, x, TD_SHAPE(o->heads, -1, o->kv_rank)), 1,
             (int64_t[]){o->head_width, o->value_width}, parts, 2);
    return from.part ? parts[1] : td_transpose(c, parts[0], 1, 2);
}

// The threads share a piece's tasks. A cancellation is seen, and progress shown, between pieces.
enum { TASK = 16 * LARGE_BLOCK, PIECE = 256 * TASK };

typedef struct piece {
    file_encoder *encode;
    encoding encoding;
    const float *values;
    char *bytes;
    int64_t count;
} piece;

static void encode_piece(team *t, void *argument) {
    const piece *p = argument;
    for (int64_t first; (first = team_claim(t) * TASK) < p->count;)
        p->encode(p->bytes + encoding_bytes(p->encoding, first), p->encoding, p->values + first,
                  smaller(TASK, p->count - first));
}

static void write_tensor(writer *w, const gguf_tensor *t, origin_of_values from) {
    td_context *c = w->c;
    td_scope scope = td_scope_begin(c);
    const float *values = NULL;
    bool is_copied = from.stored && stored_encoding(&from.stored->entry) == t->encoding;
    if (!is_copied) {
        td_tensor *x = td_contiguous(c, values_for(w, t, from));
        check_storable(c, w->metadata.source, t->name.text, x, t->encoding);
        values = td_const_data(c, x);
    }
    int64_t count = gguf_tensor_elements(t);
    char *bytes = allocate(&c->failure, (size_t)encoding_bytes(t->encoding, smaller(count, PIECE)));
    for (int64_t first = 0; first < count && context_may_run(c); first += PIECE) {
        int64_t run = smaller(PIECE, count - first);
        size_t size = (size_t)encoding_bytes(t->encoding, run);
        if (is_copied)
            input_read_at(&c->failure, from.stored->values.in,
                          from.stored->values.offset + encoding_bytes(t->encoding, first), bytes, size);
        else
            pool_run(w->threads, encode_piece,
                     &(piece){isa_file_encoder(c->device), t->encoding, values + first, bytes, run});
        output_write(&c->failure, w->out, bytes, size);
        w->done += run;
        if (w->options.progress) w->options.progress((double)w->done / (double)w->elements, w->options.user);
    }
    gguf_end_tensor(&c->failure, w->out);
    td_free(bytes);
    td_scope_end(c, scope);
}

void gguf_save(td_context *c, const td_model *model, output *out, td_convert_options options) {
    failure *f = &c->failure;
    writer w = {c, model, options, .metadata.source = model->source->path, .out = out};
    if (tensor_file_is_gguf(model->source) && !model->adapter)
        plan_copy(&w, model->source);
    else
        plan_model(&w);
    if (options.type) {
        gguf_put_integer(f, &w.metadata, "general.file_type", GGUF_U32, mixtures[options.type].file_type);
        gguf_put_integer(f, &w.metadata, "general.quantization_version", GGUF_U32, 2);
    }
    w.threads = pool_create(f, c->device->threads);
    gguf_write_header(f, w.out, &w.metadata, w.tensors.items, w.tensors.count);
    for (size_t i = 0; i < w.tensors.count && context_ok(c); i++)
        write_tensor(&w, &w.tensors.items[i], w.origins.items[i]);
    pool_destroy(w.threads);
    td_free(w.origins.items);
    td_free(w.tensors.items);
    gguf_metadata_free(&w.metadata);
}
