// Embeddings: of tokens, of learned positions, and rotary.
#include "nn/pass.h"
#include "treadle/element.h"

// The state of the first two is their table.
static td_tensor *token_forward(td_context *c, const void *state, td_tensor *ids, const td_batch *batch) {
    (void)batch;
    return td_embedding(c, *(td_tensor *const *)state, ids);
}

static td_tensor *position_forward(td_context *c, const void *state, td_tensor *x, const td_batch *batch) {
    return td_add(c, x, token_forward(c, state, batch->positions, batch));
}

static td_layer *table_layer(td_context *c, const char *op, td_layer *parent, const char *name,
                             td_embedding_options options, td_forward_function *forward, int token_rank) {
    if (!check_layer_size(c, op, "rows", options.rows) || !check_layer_size(c, op, "width", options.width) ||
        !check_layer_number(c, op, "deviation", options.deviation))
        return NULL;
    td_layer *layer = add_layer(c, op, parent, name, forward, sizeof(td_tensor *), token_rank);
    if (!layer) return NULL;
    td_initial initial = {.deviation = OR_DEFAULT(options.deviation, 1)};
    *(td_tensor **)layer->state =
        td_layer_parameter(c, layer, "weight", TD_SHAPE(options.rows, options.width), initial);
    return layer_if_whole(c, layer);
}

td_layer *td_embedding_layer(td_context *c, td_layer *parent, const char *name,
                             td_embedding_options options) {
    return table_layer(c, "embedding_layer", parent, name, options, token_forward, 0);
}

td_layer *td_position_layer(td_context *c, td_layer *parent, const char *name, td_embedding_options options) {
    return table_layer(c, "position_layer", parent, name, options, position_forward, 2);
}

static td_tensor *rotary_forward(td_context *c, const void *state, td_tensor *x, const td_batch *batch) {
    return pass_rotate(c, x, state, 0, batch);
}

td_layer *td_rotary_layer(td_context *c, td_layer *parent, const char *name, td_rotation rotation) {
    if (!rotation_resolve(c, "rotary_layer", &rotation)) return NULL;
    td_layer *layer = add_layer(c, "rotary_layer", parent, name, rotary_forward, sizeof rotation, 3);
    if (layer) *(td_rotation *)layer->state = rotation;
    return layer;
}
