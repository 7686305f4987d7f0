// Layers: their values against plain ops, their gradients, and the tree that holds them.
#include <math.h>

#include "disk.h"
#include "treadle/treadle.h"

enum { WIDTH = 8, TOKENS = 5 };

static td_layer *new_network(td_context *c, uint64_t seed) {
    return td_network(c, (td_network_options){.seed = seed});
}

static td_tensor *parameter(td_context *c, const td_layer *layer, const char *name) {
    return td_map_get(c, td_layer_parameters(layer), name);
}

static td_tensor *affine(td_context *c, td_tensor *x, const td_layer *linear) {
    td_tensor *y = td_matmul(c, x, td_transpose(c, parameter(c, linear, "weight"), 0, 1));
    td_tensor *bias = td_map_find(td_layer_parameters(linear), "bias");
    return bias ? td_add(c, y, bias) : y;
}

// Biases and norms start at 0 and 1, which would hide a wrong use of them.
static void perturb(td_context *c, const td_layer *layer) {
    bool tracking = td_set_tracking(c, false);
    for (size_t i = 0; i < td_map_count(td_layer_parameters(layer)); i++) {
        td_tensor *x = td_map_tensor(td_layer_parameters(layer), i);
        td_add_into(c, x, x, td_multiply(c, noisy(c, td_shape_of(x)), td_scalar(c, 0.2)));
    }
    td_set_tracking(c, tracking);
}

static td_layer *add_perceptron(td_context *c, td_layer *parent, const char *name) {
    td_perceptron_options options = {.widths = (int64_t[]){WIDTH, 6, 3}, .count = 3, .activation = TD_TANH};
    return td_perceptron_layer(c, parent, name, options);
}

static void a_perceptron_alternates_linear_layers_and_activations(void **state) {
    td_context *c = *state;
    td_layer *net = new_network(c, 1);
    add_perceptron(c, net, "mlp");
    perturb(c, net);
    td_tensor *x = noisy(c, TD_SHAPE(2, TOKENS, WIDTH));
    td_tensor *hidden = td_tanh(c, affine(c, x, td_layer_find(c, net, "mlp.0")));
    assert_close(c, td_forward(c, net, x, NULL), affine(c, hidden, td_layer_find(c, net, "mlp.2")), 1e-5);

    const char *expected[] = {"mlp.0.weight", "mlp.0.bias", "mlp.2.weight", "mlp.2.bias"};
    assert_int_equal(td_map_count(td_layer_parameters(net)), 4);
    for (size_t i = 0; i < 4; i++)
        assert_string_equal(td_map_name(td_layer_parameters(net), i), expected[i]);
    td_network_destroy(c, net);
}

static void halve_keys(td_context *c, td_tensor **queries, td_tensor **keys, const td_batch *batch,
                       void *user) {
    (void)queries, (void)batch, (void)user;
    *keys = td_multiply(c, *keys, td_scalar(c, 0.5));
}

static void grouped_attention_matches_a_masked_softmax(void **state) {
    td_context *c = *state;
    for (int causal = 0; causal < 2; causal++) {
        td_layer *net = new_network(c, 2);
        td_attention_layer_options options = {WIDTH,
                                              4,
                                              .kv_heads = 2,
                                              .head_width = 3,
                                              .causal = causal,
                                              .bias = true,
                                              .transform = halve_keys};
        td_layer *layer = td_attention_layer(c, net, NULL, options);
        perturb(c, net);
        td_tensor *x = noisy(c, TD_SHAPE(TOKENS, WIDTH)), *heads[4];
        td_tensor *q = affine(c, x, td_layer_find(c, layer, "query")),
                  *k = affine(c, x, td_layer_find(c, layer, "key"));
        td_tensor *v = affine(c, x, td_layer_find(c, layer, "value"));
        for (int64_t h = 0; h < 4; h++) {
            td_tensor *scores = td_matmul(c, td_narrow(c, q, 1, 3 * h, 3),
                                          td_transpose(c, td_narrow(c, k, 1, h / 2 * 3, 3), 0, 1));
            scores = td_multiply(c, scores, td_scalar(c, 0.5 / sqrt(3)));
            if (causal) scores = td_add(c, scores, td_causal_mask(c, TD_F32, TOKENS, TOKENS));
            heads[h] = td_matmul(c, td_softmax(c, scores, 1), td_narrow(c, v, 1, h / 2 * 3, 3));
        }
        td_tensor *expected = affine(c, td_concatenate(c, heads, 4, 1), td_layer_find(c, layer, "output"));
        assert_close(c, td_forward(c, net, x, NULL), expected, 1e-5);
        td_network_destroy(c, net);
    }
}

static void a_rotary_layer_turns_pairs_by_position(void **state) {
    td_context *c = *state;
    td_layer *net = new_network(c, 0);
    td_rotary_layer(c, net, NULL, (td_rotation){.width = 4, .base = 100, .interleaved = true});
    td_tensor *x = td_from_values(c, TD_F32, TD_SHAPE(1, 1, 5), TD_VALUES(1, 0, 0, 1, 7));
    td_batch batch = {.positions = td_full(c, TD_I64, TD_SHAPE(1), 3)};
    assert_values(c, td_forward(c, net, x, &batch), ((double[]){cos(3), sin(3), -sin(0.3), cos(0.3), 7}),
                  1e-6);
    td_network_destroy(c, net);
}

enum { KIND_COUNT = 11 };

// One layer of each kind that maps [tokens, WIDTH] to [tokens, ...].
static td_layer *network_of_kind(td_context *c, int kind) {
    td_layer *net = new_network(c, 3);
    td_latent_attention_options latent = {WIDTH,       2, .kv_rank = 3, .head_width = 3, .rotation.width = 2,
                                          .bias = true};
    switch (kind) {
    case 0: add_perceptron(c, net, NULL); break;
    case 1:
        td_feed_forward_layer(c, net, NULL, (td_feed_forward_options){WIDTH, 6, true, TD_GELU, true});
        break;
    case 2: td_layer_norm_layer(c, net, NULL, (td_norm_options){WIDTH}); break;
    case 3: td_rms_norm_layer(c, net, NULL, (td_norm_options){WIDTH}); break;
    case 4: td_position_layer(c, net, NULL, (td_embedding_options){TOKENS, WIDTH}); break;
    case 5:
        td_attention_layer(c, net, NULL, (td_attention_layer_options){WIDTH, 2, .rotation.width = 2});
        break;
    case 6:
        td_attention_layer(c, net, NULL,
                           (td_attention_layer_options){WIDTH, 2, 1, .causal = true, .joined = true});
        break;
    case 7: td_latent_attention_layer(c, net, NULL, latent); break;
    default:
        td_block_layer(c, net, NULL, (td_block_options){(td_family)(kind - 8), WIDTH, 2, .feed_forward = 6});
    }
    perturb(c, net);
    return net;
}

static td_tensor *run_network(td_context *c, td_tensor *const *inputs, const void *network) {
    return td_forward(c, network, inputs[0], NULL);
}

static void gradients_agree_with_finite_differences(void **state) {
    td_context *c = *state;
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        td_layer *net = network_of_kind(c, kind);
        td_tensor *x = noisy(c, TD_SHAPE(TOKENS, WIDTH));
        for (size_t i = 0; i < td_map_count(td_layer_parameters(net)); i++)
            assert_gradients(c, run_network, net, x, td_map_tensor(td_layer_parameters(net), i));
        td_network_destroy(c, net);
    }
}

static void sequences_in_one_batch_do_not_see_each_other(void **state) {
    td_context *c = *state;
    td_tensor *positions = td_from_values(c, TD_I64, TD_SHAPE(7), TD_VALUES(0, 1, 2, 3, 4, 0, 1));
    td_tensor *sequences = td_from_values(c, TD_U8, TD_SHAPE(7), TD_VALUES(1, 1, 1, 1, 1, 0, 0));
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        td_layer *net = network_of_kind(c, kind);
        td_tensor *a = noisy(c, TD_SHAPE(TOKENS, WIDTH)), *b = noisy(c, TD_SHAPE(TOKENS, WIDTH));
        td_tensor *y_a = td_forward(c, net, a, NULL), *y_b = td_forward(c, net, b, NULL);
        assert_close(c, td_forward(c, net, td_stack(c, TD_TENSORS(a, b), 0), NULL),
                     td_stack(c, TD_TENSORS(y_a, y_b), 0), 1e-5);

        td_tensor *brief = td_narrow(c, b, 0, 0, 2), *packed = td_concatenate(c, TD_TENSORS(a, brief), 0);
        td_tensor *expected = td_concatenate(c, TD_TENSORS(y_a, td_forward(c, net, brief, NULL)), 0);
        assert_close(c, td_forward(c, net, packed, &(td_batch){positions}), expected, 1e-5);
        assert_close(c, td_forward(c, net, packed, &(td_batch){positions, sequences}), expected, 1e-5);
        td_network_destroy(c, net);
    }
}

typedef struct scaled {
    td_layer *inner;
    td_tensor *scale;
} scaled;

static td_tensor *scaled_forward(td_context *c, const void *state, td_tensor *x, const td_batch *batch) {
    const scaled *s = state;
    return td_multiply(c, td_forward(c, s->inner, x, batch), s->scale);
}

static void a_custom_layer_trains_unless_frozen(void **state) {
    td_context *c = *state;
    td_layer *net = new_network(c, 4),
             *layer = td_custom_layer(c, net, "own", scaled_forward, sizeof(scaled));
    scaled *s = td_layer_state(layer);
    s->inner = td_linear_layer(c, layer, "inner", (td_linear_layer_options){WIDTH, 1});
    s->scale = td_layer_parameter(c, layer, "scale", TD_SHAPE(1), (td_initial){.mean = 3});
    td_tensor *x = noisy(c, TD_SHAPE(1, WIDTH));

    td_layer_freeze(c, s->inner);
    td_backward(c, td_forward(c, net, x, NULL), NULL);
    assert_null(td_grad(parameter(c, net, "own.inner.weight")));
    assert_values(c, td_grad(parameter(c, net, "own.scale")), values_of(c, affine(c, x, s->inner)), 1e-6);

    td_layer_unfreeze(c, net);
    td_backward(c, td_forward(c, net, x, NULL), NULL);
    assert_close(c, td_grad(parameter(c, net, "own.inner.weight")), td_multiply(c, x, td_scalar(c, 3)), 1e-6);
    td_network_destroy(c, net);
}

static void dropout_needs_a_generator(void **state) {
    td_context *c = *state;
    td_layer *net = new_network(c, 0);
    td_dropout_layer(c, net, NULL, 0.25);
    td_tensor *x = td_ones(c, TD_F32, TD_SHAPE(4000));
    assert_close(c, td_forward(c, net, x, NULL), x, 0);
    td_batch batch = {.generator = td_generator_create(c, 1)};
    td_tensor *dropped = td_equal(c, td_forward(c, net, x, &batch), td_scalar(c, 0));
    assert_true(fabs(td_item(c, td_mean(c, dropped, (td_reduce_options){0})) - 0.25) < 0.03);
    td_generator_destroy(c, batch.generator);
    td_network_destroy(c, net);
}

static void saved_parameters_come_back_or_nothing_changes(void **state) {
    td_context *c = *state;
    const char *path = "saved.safetensors";
    td_layer *first = new_network(c, 1), *second = new_network(c, 2);
    add_perceptron(c, first, NULL);
    add_perceptron(c, second, NULL);
    td_tensor *x = noisy(c, TD_SHAPE(TOKENS, WIDTH)), *saved = td_forward(c, first, x, NULL);
    td_layer_save(c, first, path);
    td_layer_load(c, second, path);
    assert_close(c, td_forward(c, second, x, NULL), saved, 0);

    perturb(c, second);
    td_rms_norm_layer(c, second, "norm", (td_norm_options){3});
    td_tensor *before = td_forward(c, second, x, NULL);
    td_layer_load(c, second, path);
    assert_refused(c, "no tensor \"norm.weight\"");
    assert_close(c, td_forward(c, second, x, NULL), before, 0);
    td_network_destroy(c, first);
    td_network_destroy(c, second);
}

static void a_refusal_inside_a_network_names_its_layer(void **state) {
    td_context *c = *state;
    td_layer *net = td_network(c, (td_network_options){0});
    td_feed_forward_layer(c, td_stack_layer(c, net, "body"), NULL, (td_feed_forward_options){4, 8});
    td_forward(c, net, noisy(c, TD_SHAPE(2, 5)), NULL);
    assert_refused(c, "it is [8, 4] (in layer \"body.0.up\")");
    td_network_destroy(c, net);
}

static void wrong_arguments_are_named(void **state) {
    td_context *c = *state;
    td_layer *net = new_network(c, 0),
             *block = td_block_layer(c, net, "block", (td_block_options){TD_GPT, WIDTH, 2});
    td_stack_layer(c, net, "block");
    assert_refused(c, "already has a child named \"block\"");
    td_stack_layer(c, net, "a.b");
    assert_refused(c, "holds a dot");
    td_stack_layer(c, NULL, NULL);
    assert_refused(c, "parent is NULL");
    td_linear_layer(c, net, NULL, (td_linear_layer_options){4, -1});
    assert_refused(c, "linear_layer: outputs is -1");
    td_attention_layer(c, net, NULL, (td_attention_layer_options){10, 4});
    assert_refused(c, "4 heads do not divide the width 10");
    td_block_layer(c, net, NULL, (td_block_options){TD_GPT, WIDTH, 2, .kv_rank = 4});
    assert_refused(c, "the gpt family cannot have a key-value rank");
    td_layer_find(c, net, "block.attention.nothing");
    assert_refused(c, "no layer \"block.attention.nothing\"");
    td_forward(c, block, noisy(c, TD_SHAPE(WIDTH)), NULL);
    assert_refused(c, "its input is [8]");
    td_forward(c, block, noisy(c, TD_SHAPE(3, WIDTH)), &(td_batch){td_zeros(c, TD_I32, TD_SHAPE(2))});
    assert_refused(c, "positions is i32 [2]");
    td_network_destroy(c, block);
    assert_refused(c, "goes with its network");
    td_network_destroy(c, net);
}

static void build_and_differentiate(td_context *c, void *user) {
    (void)user;
    td_layer *net = new_network(c, 0);
    td_attention_layer(c, net, NULL, (td_attention_layer_options){WIDTH, 2, .rotation.width = 2});
    add_perceptron(c, net, NULL);
    td_tensor *y = td_forward(c, net, td_ones(c, TD_F32, TD_SHAPE(2, 2, WIDTH)), NULL);
    td_backward(c, td_sum(c, y, (td_reduce_options){0}), NULL);
    td_network_destroy(c, net);
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    assert_survives_failed_allocations(build_and_differentiate, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_perceptron_alternates_linear_layers_and_activations),
        CONTEXT_TEST(grouped_attention_matches_a_masked_softmax),
        CONTEXT_TEST(a_rotary_layer_turns_pairs_by_position),
        CONTEXT_TEST(gradients_agree_with_finite_differences),
        CONTEXT_TEST(sequences_in_one_batch_do_not_see_each_other),
        CONTEXT_TEST(a_custom_layer_trains_unless_frozen),
        CONTEXT_TEST(dropout_needs_a_generator),
        DISK_TEST(saved_parameters_come_back_or_nothing_changes),
        CONTEXT_TEST(a_refusal_inside_a_network_names_its_layer),
        CONTEXT_TEST(wrong_arguments_are_named),
        cmocka_unit_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
