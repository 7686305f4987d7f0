// The inside of a layer, and what the library's own layers share.
#pragma once

#include "tensor/tensor.h"
#include "treadle/layer.h"

// The most that a width, a rank or a count of heads or rows may be, so that no product of two overflows.
enum { MAX_LAYER_SIZE = 1 << 24 };

#define DEFAULT_NORM_EPSILON 1e-5
#define DEFAULT_ROTARY_BASE 10000.0

struct td_layer {
    td_layer *parent; // NULL for a network
    char *name;
    const device_memory *memory; // where all its parameters lie; NULL for the host
    LIST(td_layer *) children;
    td_map *parameters; // its own and its descendants'

    td_forward_function *forward;
    void *state;

    // For a layer over sequences, the rank of its input when all tokens lie along axis 0; otherwise 0.
    // td_forward hands such a layer that form only, and a batch that has positions.
    int token_rank;

    // A network's.
    td_network_options options;
    td_generator *generator;
};

// A network that is not a stack.
td_layer *custom_network(td_context *c, td_network_options options, td_forward_function *forward,
                         size_t state_bytes, int token_rank);

// td_custom_layer with a token rank, and td_stack_layer. Their errors begin with `op`.
td_layer *add_layer(td_context *c, const char *op, td_layer *parent, const char *name,
                    td_forward_function *forward, size_t state_bytes, int token_rank);
td_layer *add_stack(td_context *c, const char *op, td_layer *parent, const char *name);

// What a td_..._layer call returns. A layer that is partly made stays in its network, to be destroyed with
// it.
static inline td_layer *layer_if_whole(td_context *c, td_layer *layer) {
    return context_ok(c) ? layer : NULL;
}

// Whether the layer's parameters lie on the context's device.
bool check_layer_device(td_context *c, const char *op, const td_layer *layer);

// Whether the setting called `name` lies in [1, MAX_LAYER_SIZE]. Otherwise the error begins with `op`.
bool check_layer_size(td_context *c, const char *op, const char *name, int64_t size);

// Whether it is a finite number and not negative.
bool check_layer_number(td_context *c, const char *op, const char *name, double number);

bool check_deviations(td_context *c, const char *op, double deviation, double output_deviation);
bool check_activation(td_context *c, const char *op, td_activation activation);

// td_linear_layer, in short.
td_layer *linear_child(td_context *c, td_layer *parent, const char *name, int64_t inputs, int64_t outputs,
                       bool bias, double deviation);

// The parameter "weight" of a linear layer, a norm or an embedding.
td_tensor *layer_weight(const td_layer *layer);

// LoRA's change to a weight [outputs, inputs]: scale * up [outputs, rank] x down [rank, inputs]. The zero
// value changes nothing.
typedef struct low_rank {
    td_tensor *down, *up;
    double scale;
} low_rank;

td_tensor *with_low_rank(td_context *c, td_tensor *weight, low_rank change);

// Gives a linear layer a change, whose tensors it borrows, in place of any other.
void linear_adapt(td_layer *layer, low_rank change);

// A linear layer's weight with its change. None of them is encoded.
td_tensor *linear_matrix(td_context *c, const td_layer *layer);

// x after the dropout that the batch asks for.
td_tensor *batch_dropout(td_context *c, td_tensor *x, const td_batch *batch);

// A setting, or its default where it is left 0.
#define OR_DEFAULT(setting, fallback) ((setting) != 0 ? (setting) : (fallback))
