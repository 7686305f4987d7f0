// A transformer block that the library lacks: attention and the feed-forward network run side by side, and
// the activation is an op with a gradient of its own. It learns to repeat the digit from two places back.
#include <stdio.h>

#include <treadle/treadle.h>

enum { DIGITS = 10, TOKENS = 12, DELAY = 2, WIDTH = 32, HEADS = 2 };

// relu(x)^2.
static td_tensor *squared_relu_forward(td_context *c, td_tensor *const *inputs, void *user) {
    (void)user;
    return td_square(c, td_relu(c, inputs[0]));
}

static void squared_relu_backward(td_context *c, td_tensor *const *inputs, td_tensor *y, td_tensor *dy,
                                  td_tensor **gradients, void *user) {
    (void)y, (void)user;
    gradients[0] = td_multiply(c, dy, td_multiply(c, td_relu(c, inputs[0]), td_scalar(c, 2)));
}

static td_tensor *squared_relu(td_context *c, td_tensor *x) {
    return td_apply(c, (td_custom_op){"squared_relu", squared_relu_forward, squared_relu_backward}, &x, 1);
}

typedef struct parallel_block {
    td_layer *norm, *attention, *up, *down;
    td_tensor *gain; // [width]: how much of the two branches is added
} parallel_block;

// x: [..., tokens, width].
static td_tensor *parallel_forward(td_context *c, const void *state, td_tensor *x, const td_batch *batch) {
    const parallel_block *b = state;
    td_tensor *normed = td_forward(c, b->norm, x, batch);
    td_tensor *attended = td_forward(c, b->attention, normed, batch);
    td_tensor *fed = td_forward(c, b->down, squared_relu(c, td_forward(c, b->up, normed, batch)), batch);
    return td_add(c, x, td_multiply(c, b->gain, td_add(c, attended, fed)));
}

static td_layer *parallel_block_layer(td_context *c, td_layer *parent, const char *name, int64_t width,
                                      int64_t heads) {
    td_layer *layer = td_custom_layer(c, parent, name, parallel_forward, sizeof(parallel_block));
    parallel_block *b = td_layer_state(layer);
    if (!b) return NULL;
    td_attention_layer_options attention = {
        .width = width, .heads = heads, .causal = true, .bias = true, .rotation.width = width / heads};
    b->norm = td_rms_norm_layer(c, layer, "norm", (td_norm_options){.width = width});
    b->attention = td_attention_layer(c, layer, "attention", attention);
    b->up = td_linear_layer(c, layer, "up", (td_linear_layer_options){width, 2 * width});
    b->down = td_linear_layer(c, layer, "down", (td_linear_layer_options){2 * width, width});
    b->gain = td_layer_parameter(c, layer, "gain", TD_SHAPE(width), (td_initial){.mean = 1});
    return layer;
}

// The digits moved along by DELAY. The loss leaves out the places that hold -1.
static td_tensor *delayed(td_context *c, td_tensor *digits) {
    return td_pad(c, td_narrow(c, digits, 1, 0, TOKENS - DELAY),
                  (td_pad_options){.before[1] = DELAY, .value = -1});
}

int main(void) {
    td_context *c = td_context_create((td_context_options){0});
    td_layer *net = td_network(c, (td_network_options){.seed = 1});
    td_embedding_layer(c, net, "digits", (td_embedding_options){.rows = DIGITS, .width = WIDTH});
    parallel_block_layer(c, net, "block", WIDTH, HEADS);
    td_linear_layer(c, net, "output", (td_linear_layer_options){WIDTH, DIGITS});

    td_generator *generator = td_generator_create(c, 2);
    td_tensor *digits = td_random_integers(c, generator, TD_SHAPE(4096, TOKENS), 0, DIGITS);
    td_step last = td_fit(c, (td_objective){.layer = net, .loss = td_cross_entropy}, digits,
                          delayed(c, digits), (td_train_options){.schedule.rate = 0.01, .steps = 300});
    printf("loss after %d steps: %.4f\n", (int)last.number, last.smoothed_loss);

    td_tensor *pi =
        td_from_values(c, TD_I64, TD_SHAPE(TOKENS), TD_VALUES(3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8));
    td_tensor *echo = td_argmax(c, td_forward(c, net, pi, NULL), (td_reduce_options){.axes = TD_AXES(1)});
    td_print(c, stdout, td_slice(c, echo, TD_RANGE(DELAY, TD_END)), (td_print_options){0});

    bool failed = td_error(c) != TD_OK;
    if (failed) fprintf(stderr, "%s\n", td_error_message(c));
    td_generator_destroy(c, generator);
    td_network_destroy(c, net);
    td_context_destroy(c);
    return failed;
}
