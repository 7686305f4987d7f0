// Recording ops and parameters on the tape.
#include <string.h>

#include "graph/node.h"

static void node_destroy(td_context *c, origin *o) {
    node *n = (node *)o;
    for (saved *s = n->operands; s < n->operands + n->input_count + n->output_count; s++) {
        if (s->origin) origin_release(c, s->origin);
        if (s->storage) storage_release(c, s->storage);
    }
    td_free(n);
}

static saved save(const td_tensor *x) {
    if (!x) return (saved){0};
    if (x->origin) atomic_fetch_add(&x->origin->references, 1);
    return (saved){storage_retain(x->storage), x->storage->version, x->origin, x->output, x->weak, x->layout};
}

bool tape_record(td_context *c, const char *name, gradient_function *gradient, const void *options,
                 size_t options_size, td_tensor *const *inputs, int input_count, td_tensor *const *outputs,
                 int output_count) {
    if (!context_ok(c)) return false;
    if (!tape_wants(c, inputs, input_count)) return true;
    size_t operands = (size_t)input_count + (size_t)output_count;
    node *n = allocate(&c->failure, sizeof *n + operands * sizeof(saved) + options_size);
    if (!n) return false;
    *n = (node){{1, node_destroy}, false, name, gradient, n->operands + operands, input_count, output_count};
    if (options_size) memcpy(n->options, options, options_size);

    for (int i = 0; i < input_count; i++)
        n->operands[i] = save(inputs[i]);
    for (int i = 0; i < output_count; i++) {
        td_tensor *y = outputs[i];
        n->operands[input_count + i] = save(y);
        if (!y || !dtype_is_float(y->layout.dtype)) continue;
        y->origin = &n->origin;
        y->output = i;
        atomic_fetch_add(&n->origin.references, 1);
    }
    origin_release(c, &n->origin);
    return true;
}

static void parameter_destroy(td_context *c, origin *o) {
    td_release(c, ((parameter *)o)->gradient);
    td_free(o);
}

bool tape_make_parameter(td_context *c, td_tensor *x) {
    parameter *p = allocate(&c->failure, sizeof *p);
    if (!p) return false;
    *p = (parameter){{1, parameter_destroy}, .is_parameter = true};
    x->origin = &p->origin;
    x->output = 0;
    return true;
}

parameter *tape_parameter(const td_tensor *x) {
    return x && x->origin && !as_node(x->origin) ? (parameter *)x->origin : NULL;
}
