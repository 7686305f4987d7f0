// The names of a model's tensors in a GGUF file, and where their layout differs from ours.
#include <stdio.h>
#include <string.h>

#include "lm/family.h"
#include "lm/gguf.h"
#include "treadle/create.h"
#include "treadle/index.h"

static const renaming layers[] = {
    {"attention.query_norm", "attn_q_a_norm"}, // latent attention's
    {"tokens", "token_embd"},
    {"positions", "position_embd"},
    {"norm", "output_norm"},
    {"output", "output"},
    {"attention_norm", "attn_norm"},
    {"attention.query", "attn_q"},
    {"attention.key", "attn_k"},
    {"attention.value", "attn_v"},
    {"attention.query_key_value", "attn_qkv"},
    {"attention.query_norm", "attn_q_norm"},
    {"attention.key_norm", "attn_k_norm"},
    {"attention.query_down", "attn_q_a"},
    {"attention.query_up", "attn_q_b"},
    {"attention.latent", "attn_kv_a_mqa"},
    {"attention.latent_norm", "attn_kv_a_norm"},
    {"attention.latent_up", "attn_kv_b"},
    {"attention.output", "attn_output"},
    {"feed_forward_norm", "ffn_norm"},
    {"feed_forward.gate", "ffn_gate"},
    {"feed_forward.up", "ffn_up"},
    {"feed_forward.down", "ffn_down"},
    {0},
};

static gguf_name renamed(const char *name, const renaming *known) {
    gguf_name result;
    rename_parameter(result.text, sizeof result.text, name, "", "blk.", known);
    return result;
}

gguf_name gguf_name_of(td_family family, const char *name) {
    return renamed(name, block_styles[family].latent ? layers : layers + 1);
}

static bool is_of_layer(const char *name, const char *layer) {
    const char *found = strstr(name, layer);
    return found && found + strlen(layer) == strrchr(name, '.');
}

bool gguf_latent_parts(const td_block_options *o, const char *name, gguf_tensor parts[2]) {
    static const renaming keys[] = {{"attention.latent_up", "attn_k_b"}, {0}};
    static const renaming values[] = {{"attention.latent_up", "attn_v_b"}, {0}};
    if (!is_of_layer(name, "attention.latent_up")) return false;
    parts[0] = (gguf_tensor){renamed(name, keys), .shape = TD_SHAPE(o->heads, o->kv_rank, o->head_width)};
    parts[1] = (gguf_tensor){renamed(name, values), .shape = TD_SHAPE(o->heads, o->value_width, o->kv_rank)};
    return true;
}

row_order gguf_row_order(const td_block_options *o, const char *name) {
    bool is_query = is_of_layer(name, "attention.query") || is_of_layer(name, "attention.query_up");
    if (o->rotary_halves && is_query) return (row_order){o->head_width + o->rotary_width, o->rotary_width};
    if (o->rotary_halves && is_of_layer(name, "attention.latent"))
        return (row_order){o->kv_rank + o->rotary_width, o->rotary_width};
    bool neighbours = o->family == TD_LLAMA || o->family == TD_MISTRAL || o->family == TD_SMOLLM3;
    if (neighbours && (is_query || is_of_layer(name, "attention.key")))
        return (row_order){o->head_width, o->head_width};
    return (row_order){0};
}

// A row's place among the paired rows of its head; negative if it comes before them.
static int64_t place_of(row_order order, int64_t row) {
    return order.width ? row % order.period - (order.period - order.width) : -1;
}

int64_t row_in_file(row_order order, int64_t row) {
    int64_t place = place_of(order, row), half = order.width / 2;
    return place < 0 ? row : row - place + place % half * 2 + place / half;
}

static double where_in_file(const int64_t *row, void *order) {
    return (double)row_in_file(*(row_order *)order, *row);
}

static double where_in_model(const int64_t *row, void *user) {
    const row_order *order = user;
    int64_t place = place_of(*order, *row);
    int64_t found = place < 0 ? *row : *row - place + place % 2 * (order->width / 2) + place / 2;
    return (double)found;
}

td_tensor *reorder_rows(td_context *c, td_tensor *x, row_order order, row_direction direction) {
    if (!order.width) return x;
    td_tensor *sources = td_from_function(c, TD_I64, TD_SHAPE(td_size(x, 0)),
                                          direction == TO_FILE ? where_in_model : where_in_file, &order);
    return td_take(c, x, sources, 0);
}
