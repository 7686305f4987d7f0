// Multi-head and grouped-query self-attention.
#include "nn/attention.h"

typedef struct attention {
    td_attention_layer_options options;
    td_layer *query, *key, *value, *query_key_value, *query_norm, *key_norm, *output;
} attention;

// x: [tokens, width].
static td_tensor *attention_forward(td_context *c, const void *state, td_tensor *x, const td_batch *batch) {
    const attention *a = state;
    const td_attention_layer_options *o = &a->options;

    td_tensor *parts[3];
    if (o->joined) {
        int64_t sizes[3] = {o->heads * o->head_width, o->kv_heads * o->head_width,
                            o->kv_heads * o->head_width};
        td_split(c, td_forward(c, a->query_key_value, x, batch), 1, sizes, parts, 3);
    } else {
        parts[0] = td_forward(c, a->query, x, batch);
        parts[1] = td_forward(c, a->key, x, batch);
        parts[2] = td_forward(c, a->value, x, batch);
    }
    td_tensor *q = part_heads(c, parts[0], o->heads);
    td_tensor *k = part_heads(c, parts[1], o->kv_heads);
    td_tensor *v = part_heads(c, parts[2], o->kv_heads);

    if (o->head_norms) {
        q = td_forward(c, a->query_norm, q, batch);
        k = td_forward(c, a->key_norm, k, batch);
    }
    if (o->transform && context_ok(c)) o->transform(c, &q, &k, batch, o->user);
    q = pass_rotate(c, q, &o->rotation, 0, batch);
    k = pass_rotate(c, k, &o->rotation, 0, batch);

    td_tensor *keys = pass_remember(c, k, batch);
    td_tensor *values = pass_remember(c, v, batch);
    td_attention_options options = pass_attention(c, o->causal, batch);
    options.window = o->window;
    return td_forward(c, a->output, join_heads(c, td_attention(c, q, keys, values, options)), batch);
}

bool check_heads(td_context *c, const char *op, int64_t width, int64_t heads) {
    if (!check_layer_size(c, op, "the width", width) ||
        !check_layer_size(c, op, "the number of heads", heads))
        return false;
    if (width % heads != 0)
        refuse(c, "%s: %lld heads do not divide the width %lld; make the width a multiple of the heads", op,
               (long long)heads, (long long)width);
    return context_ok(c);
}

bool attention_resolve(td_context *c, const char *op, td_attention_layer_options *o) {
    if (!o->head_width && check_heads(c, op, o->width, o->heads)) o->head_width = o->width / o->heads;
    o->kv_heads = OR_DEFAULT(o->kv_heads, o->heads);
    o->output_deviation = OR_DEFAULT(o->output_deviation, o->deviation);
    if (!check_layer_size(c, op, "the width", o->width) ||
        !check_layer_size(c, op, "the number of heads", o->heads) ||
        !check_layer_size(c, op, "the number of key-value heads", o->kv_heads) ||
        !check_layer_size(c, op, "the head width", o->head_width) ||
        (o->window && !check_layer_size(c, op, "the window", o->window)) ||
        !check_layer_number(c, op, "the norms' epsilon", o->norm_epsilon) ||
        !check_deviations(c, op, o->deviation, o->output_deviation))
        return false;
    if (o->heads % o->kv_heads != 0)
        refuse(c, "%s: %lld key-value heads do not divide the %lld heads; choose a divisor", op,
               (long long)o->kv_heads, (long long)o->heads);
    if (o->window && !o->causal) refuse(c, "%s: only causal attention can have a window", op);
    if (o->rotation.width > o->head_width)
        refuse(c, "%s: the rotary width %lld is more than the head width %lld", op,
               (long long)o->rotation.width, (long long)o->head_width);
    return o->rotation.width == 0 ? context_ok(c) : rotation_resolve(c, op, &o->rotation);
}

td_layer *td_attention_layer(td_context *c, td_layer *parent, const char *name,
                             td_attention_layer_options o) {
    if (!attention_resolve(c, "attention_layer", &o)) return NULL;
    td_layer *layer = add_layer(c, "attention_layer", parent, name, attention_forward, sizeof(attention), 2);
    attention *a = td_layer_state(layer);
    if (!a) return NULL;
    a->options = o;
    int64_t queries = o.heads * o.head_width, keys = o.kv_heads * o.head_width;
    if (o.joined) {
        a->query_key_value =
            linear_child(c, layer, "query_key_value", o.width, queries + 2 * keys, o.bias, o.deviation);
    } else {
        a->query = linear_child(c, layer, "query", o.width, queries, o.bias, o.deviation);
        a->key = linear_child(c, layer, "key", o.width, keys, o.bias, o.deviation);
        a->value = linear_child(c, layer, "value", o.width, keys, o.bias, o.deviation);
    }
    if (o.head_norms) {
        td_norm_options norm = {o.head_width, o.norm_epsilon};
        a->query_norm = td_rms_norm_layer(c, layer, "query_norm", norm);
        a->key_norm = td_rms_norm_layer(c, layer, "key_norm", norm);
    }
    a->output =
        linear_child(c, layer, "output", queries, o.width, o.bias && !o.no_output_bias, o.output_deviation);
    return layer_if_whole(c, layer);
}
