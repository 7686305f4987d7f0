// Layers: functions of a tensor that own named parameters. They form a tree, whose root is a network.
//
//     td_layer *net = td_network(c, (td_network_options){.seed = 1});
//     td_linear_layer(c, net, "input", (td_linear_layer_options){.inputs = 64, .outputs = 32});
//     td_activation_layer(c, net, NULL, TD_RELU);
//     td_linear_layer(c, net, "output", (td_linear_layer_options){.inputs = 32, .outputs = 10});
//     td_tensor *y = td_forward(c, net, x, NULL);
//     td_network_destroy(c, net);
//
// Each td_..._layer call adds a child to `parent` and returns it. The child belongs to the network. Its name
// is unique among its siblings and holds no dot; NULL stands for its position among them, "0", "1" and so on.
// A network lies on the device of the context that made it, and refuses a context or a parameter of another.
#ifndef TREADLE_LAYER_H
#define TREADLE_LAYER_H

#include "treadle/map.h"

TD_API_BEGIN

typedef struct td_layer td_layer;
typedef struct td_generator td_generator;

// What a forward pass knows beside its input. Only layers over sequences read the first two.
//
// Their input is [tokens, width]. It is one sequence unless `positions` is given: then several may lie end to
// end, each counting from 0. Or it is [sequences, tokens, width], with neither tensor given.
typedef struct td_batch {
    td_tensor *positions; // [tokens] of integers: each token's place in its sequence
    td_tensor *sequences; // [tokens] of integers below `tokens`. Causal attention does not need them

    td_precision precision;  // of every product
    double dropout;          // the share of each block's branches and of the embeddings that is dropped
    td_generator *generator; // what dropout draws from

    struct td_pass *pass; // set by td_forward: what the layers of one pass share
} td_batch;

// Runs a layer. `batch` may be NULL. It can be captured.
td_tensor *td_forward(td_context *c, const td_layer *layer, td_tensor *x, const td_batch *batch);

// Networks and their parameters

// How a new parameter starts: normal numbers, or `mean` everywhere when `deviation` is 0.
typedef struct td_initial {
    double mean, deviation;
} td_initial;

typedef struct td_network_options {
    uint64_t seed;

    // If given, supplies each parameter in place of a new one, by its name from the root. The network
    // retains the result, and leaves its tracking as it is.
    td_tensor *(*supply)(td_context *c, const char *name, td_shape shape, td_initial initial, void *user);
    void *user;
} td_network_options;

// An empty stack that is the root of a tree. It is yours to destroy, and its layers go with it.
td_layer *td_network(td_context *c, td_network_options options);
void td_network_destroy(td_context *c, td_layer *network);

// The parameters of a layer and of all below it, borrowed from it and named from it: "input.weight".
const td_map *td_layer_parameters(const td_layer *layer);

// The layer at a dotted path below this one, such as "blocks.0.attention". Fails if there is none.
td_layer *td_layer_find(td_context *c, const td_layer *layer, const char *path);

// Stops, or starts again, the training of all of those parameters.
void td_layer_freeze(td_context *c, td_layer *layer);
void td_layer_unfreeze(td_context *c, td_layer *layer);

// Writes those parameters to a SafeTensors file, whole or not at all, replacing what is there.
void td_layer_save(td_context *c, const td_layer *layer, const char *path);

// Reads them back. A missing or extra tensor or a wrong shape is an error, and then nothing changes.
void td_layer_load(td_context *c, td_layer *layer, const char *path);

// Layers of your own

// `state` is the layer's. The tensors that the function makes, but for its result, are released after it.
typedef td_tensor *td_forward_function(td_context *c, const void *state, td_tensor *x, const td_batch *batch);

// A layer with `state_bytes` of zeroed state, in which to keep its children, parameters and settings.
td_layer *td_custom_layer(td_context *c, td_layer *parent, const char *name, td_forward_function *forward,
                          size_t state_bytes);

// That state; NULL for a NULL layer.
void *td_layer_state(td_layer *layer);

// Adds a tracked f32 parameter to a layer, and returns it, borrowed from the layer.
td_tensor *td_layer_parameter(td_context *c, td_layer *layer, const char *name, td_shape shape,
                              td_initial initial);

// Simple layers. A `deviation` is that of the initial weights; default: 1 / sqrt(3 inputs), as in PyTorch.

// Runs its children in the order they were added.
td_layer *td_stack_layer(td_context *c, td_layer *parent, const char *name);

typedef struct td_linear_layer_options {
    int64_t inputs, outputs;
    bool no_bias;
    double deviation;
} td_linear_layer_options;

// [..., inputs] -> [..., outputs]. Parameters: weight [outputs, inputs], bias [outputs].
td_layer *td_linear_layer(td_context *c, td_layer *parent, const char *name, td_linear_layer_options options);

typedef enum td_activation {
    TD_ACTIVATION_DEFAULT, // the one that is usual where it is used; by itself, ReLU
    TD_RELU,
    TD_GELU,
    TD_GELU_TANH,
    TD_SILU,
    TD_SIGMOID,
    TD_TANH,
} td_activation;

td_layer *td_activation_layer(td_context *c, td_layer *parent, const char *name, td_activation activation);

// Drops that share of its input in a pass whose batch has a generator, and nothing in any other.
td_layer *td_dropout_layer(td_context *c, td_layer *parent, const char *name, double probability);

typedef struct td_perceptron_options {
    const int64_t *widths; // of the input, each hidden layer and the output
    size_t count;
    td_activation activation;
    bool no_bias;
} td_perceptron_options;

// A multi-layer perceptron: a stack of linear layers "0", "2", ... with the activation between them.
td_layer *td_perceptron_layer(td_context *c, td_layer *parent, const char *name,
                              td_perceptron_options options);

typedef struct td_feed_forward_options {
    int64_t width, hidden;
    bool gated;
    td_activation activation; // default: SiLU if gated, which makes SwiGLU; else GELU's tanh form
    bool bias;
    double deviation, output_deviation; // the latter is for "down"; default: the former
} td_feed_forward_options;

// down(activation(up(x))), or if gated down(activation(gate(x)) * up(x)).
td_layer *td_feed_forward_layer(td_context *c, td_layer *parent, const char *name,
                                td_feed_forward_options options);

typedef struct td_norm_options {
    int64_t width;
    double epsilon; // default: 1e-5
} td_norm_options;

// Over the last axis. Parameters: weight [width], and for LayerNorm bias [width].
td_layer *td_layer_norm_layer(td_context *c, td_layer *parent, const char *name, td_norm_options options);
td_layer *td_rms_norm_layer(td_context *c, td_layer *parent, const char *name, td_norm_options options);

typedef struct td_embedding_options {
    int64_t rows, width;
    double deviation; // default: 1
} td_embedding_options;

// ids [...] -> [..., width]. Parameter: weight [rows, width].
td_layer *td_embedding_layer(td_context *c, td_layer *parent, const char *name, td_embedding_options options);

// Layers over sequences

// Adds to each token the learned row for its position. Parameter: weight [rows, width].
td_layer *td_position_layer(td_context *c, td_layer *parent, const char *name, td_embedding_options options);

// How rotary embedding is stretched over a longer context than the one it was trained on.
typedef enum td_scaling_kind {
    TD_SCALING_NONE,
    TD_SCALING_LINEAR, // every frequency is divided by `factor`
    TD_SCALING_LLAMA3, // the slow ones are, the fast ones are not, and those between are blended
    TD_SCALING_YARN,   // the same with another blend, and attention is sharpened
    TD_SCALING_LISTED, // each has a divisor of its own, as in a GGUF file's rope_freqs
} td_scaling_kind;

#define TD_MAX_LISTED_PAIRS 128

// A setting that the kind has no use for is refused.
typedef struct td_rotary_scaling {
    td_scaling_kind kind;
    double factor;

    // Llama 3 and YaRN. A pair is slow or fast by the turns that it makes in the original context.
    int64_t original_context;
    double slow_turns, fast_turns; // default: 1, and 4 for Llama 3 or 32 for YaRN

    // YaRN. With m(x) = 1 + 0.1 x ln(factor), the turned columns are multiplied by m(mscale) /
    // m(mscale_all_dim) if both are given, and otherwise by m(1). Latent attention also multiplies its scores
    // by m(mscale_all_dim) squared.
    double mscale, mscale_all_dim;
    bool fractional_bounds; // the blend's ends are not rounded to whole pairs

    double attention_factor; // YaRN and listed: if given, it multiplies the turned columns instead
    float divisors[TD_MAX_LISTED_PAIRS]; // listed: one for each pair
} td_rotary_scaling;

// Rotary embedding: pair i of the columns turns by position * base^(-2i / width).
typedef struct td_rotation {
    int64_t width;    // the columns that turn; 0: none
    double base;      // default: 10,000
    bool interleaved; // pair columns 2i and 2i + 1, not i and i + width / 2
    td_rotary_scaling scaling;
} td_rotation;

// Turns the first columns of each head of x [tokens, heads, head width].
td_layer *td_rotary_layer(td_context *c, td_layer *parent, const char *name, td_rotation rotation);

typedef struct td_attention_layer_options {
    int64_t width, heads;
    int64_t kv_heads;   // fewer than `heads` makes grouped-query attention; default: heads
    int64_t head_width; // default: width / heads
    bool causal;
    bool bias;
    bool joined; // one linear layer "query_key_value" in place of "query", "key" and "value"
    td_rotation rotation;
    int64_t window;      // if causal: a token sees only itself and the window - 1 before it; 0: no limit
    bool no_output_bias; // `bias` leaves out "output"
    bool head_norms;     // RMSNorms "query_norm" and "key_norm" over each head, before `transform`
    double norm_epsilon; // theirs; default: 1e-5

    // If given, replaces the queries [tokens, heads, head width] and keys [tokens, kv heads, head width],
    // before any rotation. `user` must outlive the layer.
    void (*transform)(td_context *c, td_tensor **queries, td_tensor **keys, const td_batch *batch,
                      void *user);
    void *user;

    double deviation, output_deviation; // the latter is for "output"; default: the former
} td_attention_layer_options;

// Multi-head self-attention.
td_layer *td_attention_layer(td_context *c, td_layer *parent, const char *name,
                             td_attention_layer_options options);

typedef struct td_latent_attention_options {
    int64_t width, heads;
    int64_t query_rank;   // 0: the queries are not compressed
    int64_t kv_rank;      // the width of the latent that keys and values are made from
    int64_t head_width;   // the columns of a query or key that carry no position
    td_rotation rotation; // the further ones that do
    int64_t value_width;  // default: head_width
    bool bias;            // on "query_down", "latent" and "output"
    double deviation, output_deviation;
} td_latent_attention_options;

// DeepSeek-V3's causal multi-head latent attention.
td_layer *td_latent_attention_layer(td_context *c, td_layer *parent, const char *name,
                                    td_latent_attention_options options);

typedef enum td_family {
    TD_LLAMA,    // RMSNorm, rotary grouped-query attention, SwiGLU
    TD_GPT,      // LayerNorm, learned positions, multi-head attention, GELU, biases
    TD_DEEPSEEK, // RMSNorm, latent attention, SwiGLU
    TD_MISTRAL,  // Llama with a window and no biases
    TD_QWEN2,    // Llama with a window, and biases on the queries, keys and values
    TD_QWEN3,    // Llama with a window, and a norm over each head's query and key
    TD_SMOLLM3,  // Llama with a window, and blocks that do without rotation
} td_family;

#define TD_NO_RANK (-1)

// A family ignores no setting: one that it has no use for is refused. What is marked Llama is also for
// the families made from it.
typedef struct td_block_options {
    td_family family;
    int64_t width, heads;
    int64_t kv_heads;     // Llama; default: heads
    int64_t head_width;   // Llama: default width / heads. DeepSeek: as in td_latent_attention_options
    int64_t feed_forward; // its hidden width; default: 4 x width for GPT, else about 8/3 x width

    // DeepSeek. The defaults follow from width and heads.
    int64_t query_rank; // or TD_NO_RANK
    int64_t kv_rank, rotary_width, value_width;
    bool rotary_halves; // pair the rotary columns as Llama does, not interleaved

    double rotary_base;  // Llama and DeepSeek; default: 10,000
    double norm_epsilon; // default: 1e-5
    td_activation activation;
    bool attention_bias;    // Llama, DeepSeek, Qwen3 and SmolLM3; GPT and Qwen2 always have theirs
    bool feed_forward_bias; // Llama itself, and SmolLM3
    double deviation, output_deviation;

    td_rotary_scaling rotary_scaling; // Llama and DeepSeek
    int64_t window;                   // Mistral, Qwen and SmolLM3: as in td_attention_layer_options
    bool no_rotation;                 // SmolLM3
} td_block_options;

// A causal pre-norm transformer block, with children "attention_norm", "attention", "feed_forward_norm" and
// "feed_forward". Its input is marked with td_keep.
td_layer *td_block_layer(td_context *c, td_layer *parent, const char *name, td_block_options options);

TD_API_END
#endif
