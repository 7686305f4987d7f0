// The decoder: embeddings, a stack of blocks, a norm, and the projection onto the vocabulary.
#include <math.h>

#include "lm/model.h"
#include "nn/block.h"
#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/index.h"
#include "treadle/product.h"
#include "treadle/reduce.h"
#include "treadle/transformer.h"
#include "treadle/view.h"

// Small enough that a new model's guesses are nearly uniform, even when its output layer is tied.
#define EMBEDDING_DEVIATION 0.02

td_tensor *with_new_rows(td_context *c, td_tensor *table, new_rows change) {
    if (!change.rows) return table;
    return td_put(c, td_is_encoded(table) ? td_decode(c, table) : table, 0, change.tokens, change.rows);
}

static td_tensor *embed(td_context *c, const decoder *d, td_tensor *ids, const td_batch *batch) {
    td_tensor *x = td_forward(c, d->tokens, ids, batch);
    if (!d->token_rows.rows) return x;
    td_tensor *matches = td_equal(c, td_unsqueeze(c, ids, 1), d->token_rows.tokens); // [tokens, new rows]
    td_tensor *replaced = td_any(c, matches, (td_reduce_options){TD_AXES(1), .keep_dims = true});
    return td_where(c, replaced, td_matmul(c, td_cast(c, matches, TD_F32), d->token_rows.rows), x);
}

// ids [tokens] -> [tokens, width]
static td_tensor *decoder_forward(td_context *c, const void *state, td_tensor *ids, const td_batch *batch) {
    const decoder *d = state;
    td_tensor *x = embed(c, d, ids, batch);
    if (d->positions) x = td_forward(c, d->positions, x, batch);
    x = td_forward(c, d->blocks, batch_dropout(c, x, batch), batch);
    return td_forward(c, d->norm, x, batch);
}

// The branches start smaller the more there are, so that their sum does not grow with the depth.
static td_block_options initial_block(const td_model_config *config, int64_t layer) {
    td_block_options block = config_block(config, layer);
    block.deviation = OR_DEFAULT(block.deviation, 1 / sqrt(3.0 * (double)block.width));
    block.output_deviation =
        OR_DEFAULT(block.output_deviation, block.deviation / sqrt(2.0 * (double)config->layers));
    return block;
}

td_layer *decoder_create(td_context *c, const td_model_config *config, td_network_options options) {
    td_layer *network = custom_network(c, options, decoder_forward, sizeof(decoder), 1);
    decoder *d = td_layer_state(network);
    if (!d) return NULL;

    const block_style *style = &block_styles[config->block.family];
    int64_t width = config->block.width;

    d->tokens = td_embedding_layer(c, network, "tokens",
                                   (td_embedding_options){config->vocabulary, width, EMBEDDING_DEVIATION});
    d->output = layer_weight(config->untied ? linear_child(c, network, "output", width, config->vocabulary,
                                                           false, EMBEDDING_DEVIATION)
                                            : d->tokens);
    if (!style->rotary)
        d->positions = td_position_layer(c, network, "positions",
                                         (td_embedding_options){config->context, width, EMBEDDING_DEVIATION});
    d->blocks = td_stack_layer(c, network, "blocks");
    for (int64_t i = 0; i < config->layers && context_ok(c); i++)
        td_block_layer(c, d->blocks, NULL, initial_block(config, i));
    d->norm = style->norm_layer(c, network, "norm", (td_norm_options){width, config->block.norm_epsilon});
    return network;
}

static const decoder *decoder_of(const td_model *model) {
    return model->network->state;
}

td_tensor *model_project(td_context *c, const td_model *model, td_tensor *hidden, td_precision precision) {
    const decoder *d = decoder_of(model);
    td_linear_options options = {.precision = precision};
    if (!d->output_rows.rows) return td_linear(c, hidden, d->output, options);
    td_scope scope = td_scope_begin(c);
    td_tensor *own = td_linear(c, hidden, d->output_rows.rows, options);
    return td_scope_return(
        c, scope, td_put(c, td_linear(c, hidden, d->output, options), -1, d->output_rows.tokens, own));
}

td_tensor *model_score(td_context *c, const td_model *model, td_tensor *hidden, td_tensor *targets,
                       td_precision precision, td_model_loss_options options) {
    td_linear_cross_entropy_options loss = {options.token_weights, options.token_losses, precision};
    const decoder *d = decoder_of(model);
    return td_linear_cross_entropy(c, hidden, with_new_rows(c, d->output, d->output_rows), targets, loss);
}

static td_tensor *hidden_states(td_context *c, const char *call, const td_model *model, td_tensor *ids,
                                const td_batch *batch) {
    if (!check_model(c, call, model) || !check_tensor(c, call, "ids", ids)) return NULL;
    if (decoder_of(model)->positions && !(batch && batch->positions) &&
        td_size(ids, -1) > model->config.context)
        return refuse(c, "%s: ids is %s, but the model has learned only %lld positions", call,
                      SHAPE_TEXT(ids), (long long)model->config.context);
    return in_name_of(c, call, td_forward(c, model->network, ids, batch));
}

static td_precision precision_of(const td_batch *batch) {
    return batch ? batch->precision : TD_PRECISION_F32;
}

td_tensor *td_model_hidden(td_context *c, const td_model *model, td_tensor *ids, const td_batch *batch) {
    return hidden_states(c, "model_hidden", model, ids, batch);
}

td_tensor *td_model_logits(td_context *c, const td_model *model, td_tensor *ids, const td_batch *batch) {
    td_scope scope = td_scope_begin(c);
    td_tensor *hidden = hidden_states(c, "model_logits", model, ids, batch);
    return td_scope_return(c, scope, hidden ? model_project(c, model, hidden, precision_of(batch)) : NULL);
}

// `x`, which is shaped like `ids`, along one axis.
static td_tensor *per_token(td_context *c, const char *name, td_tensor *x, const td_tensor *ids) {
    if (!check_tensor(c, "model_loss", name, x)) return NULL;
    if (td_rank(x) != td_rank(ids) || td_size(x, 0) != td_size(ids, 0) || td_count(x) != td_count(ids))
        return refuse(c, "model_loss: %s is %s, but ids is %s", name, SHAPE_TEXT(x), SHAPE_TEXT(ids));
    return td_rank(x) == 1 ? x : td_reshape(c, x, TD_SHAPE(td_count(x)));
}

td_tensor *td_model_loss(td_context *c, const td_model *model, td_tensor *ids, td_tensor *targets,
                         const td_batch *batch, td_model_loss_options options) {
    if (options.token_losses) *options.token_losses = NULL;
    td_tensor *hidden = hidden_states(c, "model_loss", model, ids, batch);
    if (!hidden) return NULL;
    if (td_rank(hidden) > 2) hidden = td_reshape(c, hidden, TD_SHAPE(td_count(ids), td_size(hidden, -1)));
    if (options.token_weights)
        options.token_weights = per_token(c, "token_weights", options.token_weights, ids);
    targets = per_token(c, "targets", targets, ids);
    return in_name_of(c, "model_loss", model_score(c, model, hidden, targets, precision_of(batch), options));
}
