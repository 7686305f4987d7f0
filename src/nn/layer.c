// The tree of layers: making it, finding things in it and running it.
#include "nn/layer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "nn/pass.h"
#include "treadle/random.h"

static td_tensor *stack_forward(td_context *c, const void *state, td_tensor *x, const td_batch *batch) {
    const td_layer *stack = *(td_layer *const *)state;
    for (size_t i = 0; i < stack->children.count; i++) {
        // Only the newest result is kept, so a deep stack needs the memory of one layer.
        td_scope scope = td_scope_begin(c);
        td_tensor *y = td_retain(c, td_forward(c, stack->children.items[i], x, batch));
        td_scope_end(c, scope);
        if (i > 0) td_release(c, x);
        x = y;
    }
    return stack->children.count && x ? tensor_adopt(c, x) : x;
}

static void layer_destroy(td_context *c, td_layer *layer) {
    if (!layer) return;
    for (size_t i = 0; i < layer->children.count; i++)
        layer_destroy(c, layer->children.items[i]);
    td_free(layer->children.items);
    td_map_destroy(c, layer->parameters);
    td_generator_destroy(c, layer->generator);
    td_free(layer->state);
    td_free(layer->name);
    td_free(layer);
}

// A layer with no name or parent yet. After a failure it may be partly made.
static td_layer *layer_create(td_context *c, td_forward_function *forward, size_t state_bytes) {
    td_layer *layer = allocate_zeroed(&c->failure, 1, sizeof *layer);
    if (!layer) return NULL;
    layer->forward = forward;
    layer->memory = c->device->memory;
    layer->state = allocate_zeroed(&c->failure, 1, OR_DEFAULT(state_bytes, 1));
    layer->parameters = td_map_create(c);
    return layer;
}

// A stack's state is its own address.
static td_layer *as_stack(td_layer *layer) {
    if (layer) *(td_layer **)layer->state = layer;
    return layer;
}

td_layer *custom_network(td_context *c, td_network_options options, td_forward_function *forward,
                         size_t state_bytes, int token_rank) {
    if (!context_ok(c)) return NULL;
    td_layer *network = layer_create(c, forward, state_bytes);
    if (!network) return NULL;
    network->token_rank = token_rank;
    network->options = options;
    network->generator = td_generator_create(c, options.seed);
    if (context_ok(c)) return network;
    layer_destroy(c, network);
    return NULL;
}

td_layer *td_network(td_context *c, td_network_options options) {
    return as_stack(custom_network(c, options, stack_forward, sizeof(td_layer *), 0));
}

void td_network_destroy(td_context *c, td_layer *network) {
    if (network && network->parent)
        refuse(c, "network_destroy: \"%s\" is a layer, which goes with its network", network->name);
    else
        layer_destroy(c, network);
}

static td_layer *child_named(const td_layer *layer, const char *name, size_t length) {
    for (size_t i = 0; i < layer->children.count; i++) {
        td_layer *child = layer->children.items[i];
        if (strncmp(child->name, name, length) == 0 && child->name[length] == '\0') return child;
    }
    return NULL;
}

td_layer *add_layer(td_context *c, const char *op, td_layer *parent, const char *name,
                    td_forward_function *forward, size_t state_bytes, int token_rank) {
    if (!context_ok(c)) return NULL;
    if (!parent || !forward) return refuse(c, "%s: %s is NULL", op, parent ? "forward" : "parent");
    if (!check_layer_device(c, op, parent)) return NULL;
    if (name && (!*name || strchr(name, '.')))
        return refuse(c, "%s: the name \"%s\" is empty or holds a dot", op, name);

    td_layer *layer = layer_create(c, forward, state_bytes);
    if (!layer) return NULL;
    layer->parent = parent;
    layer->token_rank = token_rank;
    layer->name = name ? allocate_text(&c->failure, "%s", name)
                       : allocate_text(&c->failure, "%zu", parent->children.count);
    if (layer->name && child_named(parent, layer->name, strlen(layer->name)))
        refuse(c, "%s: its parent already has a child named \"%s\"", op, layer->name);
    if (context_ok(c) && LIST_PUSH(&c->failure, parent->children, layer)) return layer;
    layer_destroy(c, layer);
    return NULL;
}

td_layer *td_custom_layer(td_context *c, td_layer *parent, const char *name, td_forward_function *forward,
                          size_t state_bytes) {
    return add_layer(c, "custom_layer", parent, name, forward, state_bytes, 0);
}

td_layer *add_stack(td_context *c, const char *op, td_layer *parent, const char *name) {
    return as_stack(add_layer(c, op, parent, name, stack_forward, sizeof(td_layer *), 0));
}

td_layer *td_stack_layer(td_context *c, td_layer *parent, const char *name) {
    return add_stack(c, "stack_layer", parent, name);
}

void *td_layer_state(td_layer *layer) {
    return layer ? layer->state : NULL;
}

td_layer *td_layer_find(td_context *c, const td_layer *layer, const char *path) {
    if (!context_ok(c)) return NULL;
    if (!layer || !path) return refuse(c, "layer_find: %s is NULL", layer ? "path" : "layer");
    for (const char *name = path;;) {
        size_t length = strcspn(name, ".");
        td_layer *child = child_named(layer, name, length);
        if (!child) return refuse(c, "layer_find: there is no layer \"%s\"", path);
        if (!name[length]) return child;
        layer = child;
        name += length + 1;
    }
}

static bool check_batch(td_context *c, const td_batch *batch) {
    if (!(batch->dropout >= 0 && batch->dropout <= 1))
        return refuse(c, "forward: the batch's dropout is %g; it must be from 0 to 1", batch->dropout);
    return check_precision(c, "forward", batch->precision);
}

static void append_path(failure *f, const td_layer *layer, const char *ending) {
    if (layer->parent->parent) append_path(f, layer->parent, ".");
    size_t length = strlen(f->message);
    snprintf(f->message + length, sizeof f->message - length, "%s%s", layer->name, ending);
}

// Adds to an op's refusal the innermost layer in which it arose.
static void locate_refusal(failure *f, const td_layer *layer) {
    static const char lead[] = " (in layer \"";
    if (f->status != TD_ERROR_ARGUMENT || !layer->parent || strstr(f->message, lead)) return;
    strncat(f->message, lead, sizeof f->message - strlen(f->message) - 1);
    append_path(f, layer, "\")");
}

td_tensor *td_forward(td_context *c, const td_layer *layer, td_tensor *x, const td_batch *batch) {
    if (!check_tensor(c, "forward", "x", x)) return NULL;
    if (!layer) return refuse(c, "forward: layer is NULL");
    if (td_map_count(layer->parameters) > 0 && !check_layer_device(c, "forward", layer)) return NULL;
    if (batch && !check_batch(c, batch)) return NULL;
    td_scope scope = td_scope_begin(c);
    td_batch inner = batch ? *batch : (td_batch){0};
    td_tensor *flat = layer->token_rank ? join_sequences(c, layer, x, &inner) : x;

    struct td_pass pass = pass_for(&inner);
    if (flat != x) pass.sequence_length = td_size(x, 1);
    if (!pass_serves(inner.pass, &inner)) inner.pass = &pass;
    td_tensor *y = flat ? layer->forward(c, layer->state, flat, &inner) : NULL;
    pass_release(c, &pass);
    locate_refusal(&c->failure, layer);

    if (!y) refuse(c, "forward: the layer \"%s\" returned NULL", layer->name ? layer->name : "");
    if (flat != x) y = part_sequences(c, y, x);
    return td_scope_return(c, scope, context_ok(c) ? y : NULL);
}

bool check_layer_device(td_context *c, const char *op, const td_layer *layer) {
    if (layer->memory == c->device->memory) return true;
    return refuse(c, "%s: the model lies on %s, but the context's device is %s; make or load it on that one",
                  op, layer->memory ? layer->memory->name : "cpu", td_context_device(c));
}

bool check_layer_size(td_context *c, const char *op, const char *name, int64_t size) {
    if (size < 1 || size > MAX_LAYER_SIZE)
        refuse(c, "%s: %s is %lld; it must be from 1 to %d", op, name, (long long)size, MAX_LAYER_SIZE);
    return context_ok(c);
}

bool check_layer_number(td_context *c, const char *op, const char *name, double number) {
    if (!isfinite(number) || number < 0)
        refuse(c, "%s: %s is %g; it must be finite and not negative", op, name, number);
    return context_ok(c);
}

bool check_deviations(td_context *c, const char *op, double deviation, double output_deviation) {
    return check_layer_number(c, op, "deviation", deviation) &&
           check_layer_number(c, op, "output_deviation", output_deviation);
}
