// Attention and its gradient as graphs. cuDNN fuses only the very pattern that it looks for, so the order of
// the operations and of their arguments is not free.
#include <math.h>

#include "device/gpu/cuda/cudnn_attention.h"

static graph_shape shape_in(const attention_request *r, attention_slot slot) {
    bool of_values = slot == SLOT_V || slot == SLOT_DV, of_keys = slot == SLOT_K || slot == SLOT_DK;
    return (graph_shape){
        {r->sequences, of_keys || of_values ? r->kv_heads : r->heads, r->length,
         of_values || slot == SLOT_Y || slot == SLOT_DY ? r->value_width : r->width},
        {r->length * r->token_strides[slot], r->head_strides[slot], r->token_strides[slot], 1}};
}

static graph_tensor operand_in(cudnn_graph *g, const attention_request *r, attention_slot slot) {
    return graph_stored(g, (int)slot, CUDNN_DATA_BFLOAT16, shape_in(r, slot));
}

static graph_tensor turned_operand_in(cudnn_graph *g, const attention_request *r, attention_slot slot) {
    return graph_stored(g, (int)slot, CUDNN_DATA_BFLOAT16, graph_turned(shape_in(r, slot)));
}

// That many columns for each query.
static graph_shape for_queries(const attention_request *r, int64_t columns) {
    return graph_dense(r->sequences, r->heads, r->length, columns);
}

static graph_tensor floats(cudnn_graph *g, graph_shape shape) {
    return graph_passing(g, CUDNN_DATA_FLOAT, shape);
}

static graph_tensor combine(cudnn_graph *g, cudnnPointwiseMode_t mode, graph_tensor x, graph_tensor b) {
    return graph_apply(g, floats(g, x.shape), (graph_function){mode, x, b});
}

static graph_tensor apply(cudnn_graph *g, cudnnPointwiseMode_t mode, graph_tensor x) {
    return combine(g, mode, x, (graph_tensor){0});
}

static graph_tensor mask(cudnn_graph *g, const attention_request *r, graph_tensor scores) {
    if (!r->causal) return scores;
    graph_tensor query = graph_apply(g, graph_passing(g, CUDNN_DATA_INT32, scores.shape),
                                     (graph_function){CUDNN_POINTWISE_GEN_INDEX, scores, .axis = 2});
    graph_tensor key = graph_apply(g, graph_passing(g, CUDNN_DATA_INT32, scores.shape),
                                   (graph_function){CUDNN_POINTWISE_GEN_INDEX, scores, .axis = 3});
    graph_tensor seen = graph_apply(g, graph_passing(g, CUDNN_DATA_BOOLEAN, scores.shape),
                                    (graph_function){CUDNN_POINTWISE_CMP_GE, query, key});
    graph_tensor hidden = graph_constant(g, -INFINITY);
    return graph_apply(g, floats(g, scores.shape),
                       (graph_function){CUDNN_POINTWISE_BINARY_SELECT, scores, hidden, seen});
}

static void compose_forward(cudnn_graph *g, const attention_request *r) {
    graph_shape pairs = for_queries(r, r->length), rows = for_queries(r, 1);
    graph_tensor q = operand_in(g, r, SLOT_Q), k = turned_operand_in(g, r, SLOT_K),
                 v = operand_in(g, r, SLOT_V);
    graph_tensor scale = graph_constant(g, r->scale), y = operand_in(g, r, SLOT_Y);
    graph_tensor log_sums = graph_stored(g, SLOT_LOG_SUMS, CUDNN_DATA_FLOAT, rows);

    graph_tensor scores =
        mask(g, r, combine(g, CUDNN_POINTWISE_MUL, graph_multiply(g, floats(g, pairs), q, k), scale));
    graph_tensor largest = graph_reduce(g, floats(g, rows), CUDNN_REDUCE_TENSOR_MAX, scores);
    graph_tensor powers = apply(g, CUDNN_POINTWISE_EXP, combine(g, CUDNN_POINTWISE_SUB, scores, largest));
    graph_tensor divisors = graph_reduce(g, floats(g, rows), CUDNN_REDUCE_TENSOR_ADD, powers);
    graph_apply(g, log_sums,
                (graph_function){CUDNN_POINTWISE_ADD, largest, apply(g, CUDNN_POINTWISE_LOG, divisors)});
    graph_tensor weights = graph_apply(g, graph_passing(g, CUDNN_DATA_BFLOAT16, pairs),
                                       (graph_function){CUDNN_POINTWISE_DIV, powers, divisors});
    graph_multiply(g, y, weights, v);
}

// The gradient in `slot` = transpose(of_pairs) x `lines`, summed over the heads that share a kv head.
static void gather_by_key(cudnn_graph *g, const attention_request *r, attention_slot slot,
                          graph_tensor of_pairs, graph_tensor lines) {
    graph_tensor turned =
        graph_view(g, graph_passing(g, CUDNN_DATA_BFLOAT16, graph_turned(of_pairs.shape)), of_pairs);
    graph_tensor gradient = operand_in(g, r, slot);
    if (r->heads == r->kv_heads) {
        graph_multiply(g, gradient, turned, lines);
        return;
    }
    graph_tensor each = graph_passing(g, CUDNN_DATA_BFLOAT16, for_queries(r, lines.shape.sizes[3]));
    graph_reduce(g, gradient, CUDNN_REDUCE_TENSOR_ADD, graph_multiply(g, each, turned, lines));
}

static void compose_backward(cudnn_graph *g, const attention_request *r) {
    graph_shape pairs = for_queries(r, r->length), rows = for_queries(r, 1);
    graph_tensor q = operand_in(g, r, SLOT_Q), k = turned_operand_in(g, r, SLOT_K),
                 v = turned_operand_in(g, r, SLOT_V);
    graph_tensor y = operand_in(g, r, SLOT_Y), dy = operand_in(g, r, SLOT_DY), dq = operand_in(g, r, SLOT_DQ);
    graph_tensor log_sums = graph_stored(g, SLOT_LOG_SUMS, CUDNN_DATA_FLOAT, rows);
    graph_tensor deltas = graph_stored(g, SLOT_DELTAS, CUDNN_DATA_FLOAT, rows);
    graph_tensor dq_sums = graph_stored(g, SLOT_DQ_SUMS, CUDNN_DATA_FLOAT, for_queries(r, r->width));
    graph_tensor scale = graph_constant(g, r->scale);
    graph_tensor kept = graph_constant(g, 1); // the share that dropout leaves

    graph_tensor terms = graph_apply(g, floats(g, for_queries(r, r->value_width)),
                                     (graph_function){CUDNN_POINTWISE_MUL, dy, y});
    graph_tensor dots = graph_reduce(g, floats(g, rows), CUDNN_REDUCE_TENSOR_ADD, terms);
    graph_apply(g, deltas, (graph_function){CUDNN_POINTWISE_MUL, dots, kept});

    graph_tensor scores = combine(g, CUDNN_POINTWISE_MUL, graph_multiply(g, floats(g, pairs), q, k), scale);
    graph_tensor weights =
        apply(g, CUDNN_POINTWISE_EXP, mask(g, r, combine(g, CUDNN_POINTWISE_SUB, scores, log_sums)));
    gather_by_key(g, r, SLOT_DV, weights, dy);

    graph_tensor slopes = combine(g, CUDNN_POINTWISE_SUB, graph_multiply(g, floats(g, pairs), dy, v), deltas);
    slopes = combine(g, CUDNN_POINTWISE_MUL, combine(g, CUDNN_POINTWISE_MUL, slopes, weights), scale);
    gather_by_key(g, r, SLOT_DK, slopes, q);
    graph_multiply(g, dq_sums, slopes, graph_view(g, floats(g, graph_turned(k.shape)), k));
    graph_apply(g, dq, (graph_function){CUDNN_POINTWISE_IDENTITY, dq_sums});
}

void compose_attention(cudnn_graph *g, const attention_request *r) {
    r->backward ? compose_backward(g, r) : compose_forward(g, r);
}
