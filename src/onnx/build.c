// Turning a file's messages into nodes and values, and noting all that we could not run.
#include <inttypes.h>
#include <stdio.h>

#include "base/named.h"
#include "base/numbers.h"
#include "onnx/graph.h"

typedef struct builder {
    td_context *c;
    td_onnx *model;
    td_tensor_file *file;
    size_t nodes_met;
    LIST(char *) missing;
} builder;

typedef struct binding {
    const char *name;
    onnx_value *value; // NULL for a function's input that its caller left out
} binding;

typedef struct attribute_list {
    const Wire__Attribute **items;
    size_t count;
} attribute_list;

// The names of one graph, or of one call of a function.
typedef struct scope {
    struct scope *outer; // NULL in a function, which sees only its own names
    onnx_body *body;
    int depth;
    int64_t opset;
    attribute_list given, defaults; // of the function that it lies in
    LIST(binding) bindings;
    table by_name;
} scope;

static void *take(builder *b, size_t count, size_t size) {
    return region_take(&b->c->failure, &b->model->memory, count, size);
}

// Takes over the text.
static void note_missing(builder *b, char *what) {
    bool known = !what;
    for (size_t i = 0; !known && i < b->missing.count; i++)
        known = strcmp(b->missing.items[i], what) == 0;
    bool fits = b->missing.count < sizeof b->c->failure.message;
    if (known || !fits || !LIST_PUSH(&b->c->failure, b->missing, what)) td_free(what);
}

#define LACKS(b, ...) note_missing(b, allocate_text(&(b)->c->failure, __VA_ARGS__))

static void check_element_type(builder *b, int64_t number) {
    if (!onnx_dtype(number, &(td_dtype){0})) LACKS(b, "type %s", onnx_type_name(number));
}

static void check_type(builder *b, const Wire__Type *type) {
    if (type && !type->tensor) LACKS(b, "type %s", onnx_type_text(type).text);
    if (type && type->tensor && type->tensor->element_type) check_element_type(b, type->tensor->element_type);
}

static uint64_t key_of(const scope *s, const char *name) {
    return named_key(&s->by_name, s->bindings.items, sizeof(binding), name);
}

static const binding *find_here(const scope *s, const char *name) {
    int64_t at = table_find(&s->by_name, key_of(s, name));
    return at == ABSENT ? NULL : &s->bindings.items[at];
}

static void bind(builder *b, scope *s, const char *name, onnx_value *value) {
    failure *f = &b->c->failure;
    if (!*name) return;
    if (find_here(s, name)) fail(f, TD_ERROR_FORMAT, "%s: \"%s\" is made twice", b->file->path, name);
    if (!failed(f) && LIST_RESERVE(f, s->bindings, 1) &&
        table_put(f, &s->by_name, key_of(s, name), (int64_t)s->bindings.count))
        s->bindings.items[s->bindings.count++] = (binding){name, value};
}

static void scope_free(scope *s) {
    td_free(s->bindings.items);
    table_free(&s->by_name);
}

static onnx_value *resolve(builder *b, const scope *s, const char *name) {
    if (!*name) return NULL;
    for (; s; s = s->outer) {
        const binding *found = find_here(s, name);
        if (found) return found->value;
    }
    td_fail(b->c, TD_ERROR_FORMAT, "%s: \"%s\" is read before anything makes it", b->file->path, name);
    return NULL;
}

static onnx_value *define(builder *b, scope *s, const char *name) {
    onnx_value *v = take(b, 1, sizeof *v);
    if (!v) return NULL;
    *v = (onnx_value){name, b->model->values.count, s->body};
    if (LIST_PUSH(&b->c->failure, b->model->values, v)) bind(b, s, name, v);
    return context_ok(b->c) ? v : NULL;
}

static const stored_tensor *locate(builder *b, const Wire__Tensor *tensor) {
    stored_tensor *found = take(b, 1, sizeof *found);
    if (!found || !onnx_locate(&b->c->failure, b->file, tensor, NULL, found)) return NULL;
    check_element_type(b, tensor->data_type);
    return found->entry.readable ? found : NULL;
}

static const Wire__Attribute *find_attribute(attribute_list list, const char *name) {
    for (size_t i = 0; i < list.count; i++)
        if (strcmp(list.items[i]->name, name) == 0) return list.items[i];
    return NULL;
}

const Wire__Attribute *node_attribute(const onnx_node *node, const char *name) {
    return find_attribute((attribute_list){node->attributes, node->attribute_count}, name);
}

// The node's attributes, with those that refer to its function's filled in, or dropped if that has none.
static attribute_list attributes_of(builder *b, const scope *s, const Wire__Node *from) {
    attribute_list list = {take(b, from->n_attributes, sizeof *list.items)};
    for (size_t i = 0; list.items && i < from->n_attributes; i++) {
        const Wire__Attribute *own = from->attributes[i], *meant = own;
        if (*own->reference) meant = find_attribute(s->given, own->reference);
        if (!meant) meant = find_attribute(s->defaults, own->reference);
        if (!meant) continue;
        if (meant != own) {
            if (meant->has_graph) LACKS(b, "a graph as a function's attribute");
            Wire__Attribute *renamed = take(b, 1, sizeof *renamed);
            if (!renamed) break;
            *renamed = *meant;
            renamed->name = own->name;
            renamed->has_graph = false;
            meant = renamed;
        }
        list.items[list.count++] = meant;
    }
    return list;
}

static int64_t standard_opset(Wire__Opset *const *opsets, size_t count, int64_t otherwise) {
    for (size_t i = 0; i < count; i++)
        if (onnx_is_standard(opsets[i]->domain)) return opsets[i]->version;
    return otherwise;
}

static const Wire__Function *find_function(const builder *b, const Wire__Node *from) {
    const Wire__Model *model = b->file->onnx->model;
    for (size_t i = 0; i < model->n_functions; i++) {
        const Wire__Function *f = model->functions[i];
        if (strcmp(f->name, from->operator_name) == 0 && strcmp(f->domain, from->domain) == 0 &&
            strcmp(f->overload, from->overload) == 0)
            return f;
    }
    return NULL;
}

static void add_node(builder *b, scope *s, const Wire__Node *from);
static onnx_body *add_body(builder *b, scope *s, onnx_node *owner, const Wire__Graph *graph);

static void write_out(builder *b, scope *s, const Wire__Node *call, const Wire__Function *f) {
    if (s->depth >= ONNX_MAX_DEPTH)
        td_fail(b->c, TD_ERROR_UNSUPPORTED, "%s: its functions call each other more than %d deep",
                b->file->path, ONNX_MAX_DEPTH);
    if (call->n_inputs > f->n_inputs || call->n_outputs > f->n_outputs)
        td_fail(b->c, TD_ERROR_FORMAT, "%s: a call of %s has more inputs or outputs than the function",
                b->file->path, f->name);
    scope inner = {NULL,
                   s->body,
                   s->depth + 1,
                   standard_opset(f->opsets, f->n_opsets, s->opset),
                   attributes_of(b, s, call),
                   {(const Wire__Attribute **)f->defaults, f->n_defaults}};
    for (size_t i = 0; i < f->n_inputs; i++)
        bind(b, &inner, f->inputs[i], i < call->n_inputs ? resolve(b, s, call->inputs[i]) : NULL);
    for (size_t i = 0; i < f->n_nodes && context_ok(b->c); i++)
        add_node(b, &inner, f->nodes[i]);
    for (size_t i = 0; i < call->n_outputs && context_ok(b->c); i++)
        bind(b, s, call->outputs[i], resolve(b, &inner, f->outputs[i]));
    scope_free(&inner);
}

static void choose_operator(builder *b, const scope *s, onnx_node *node, const Wire__Node *from) {
    bool standard = onnx_is_standard(from->domain);
    if (standard) node->op = find_operator(from->operator_name);
    if (!node->op.name) {
        node->op.name = from->operator_name;
        if (!*node->op.name) td_fail(b->c, TD_ERROR_FORMAT, "%s: a node names no operator", b->file->path);
        LACKS(b, "%s%s%s", standard ? "" : from->domain, standard ? "" : ".", from->operator_name);
    } else if (s->opset == 0) {
        td_fail(b->c, TD_ERROR_FORMAT, "%s: names no opset; it may be cut short", b->file->path);
    } else if (s->opset > NEWEST_OPSET) {
        LACKS(b, "opset %" PRId64 " (the newest is %d)", s->opset, NEWEST_OPSET);
    } else if (s->opset < (node->op.since ? node->op.since : OLDEST_OPSET)) {
        LACKS(b, "%s of opset %" PRId64, node->op.name, s->opset);
    }
    node->opset = (int)s->opset;
}

static void take_attribute(builder *b, scope *s, onnx_node *node, const Wire__Attribute *a) {
    static const char *const type_names[] = {"to", "dtype", "output_dtype", "output_datatype"};
    for (size_t i = 0; node->op.adapt && i < LENGTH(type_names); i++)
        if (a->integer && strcmp(a->name, type_names[i]) == 0) check_element_type(b, a->integer);
    if (a->kind == WIRE__ATTRIBUTE__KIND__SPARSE_TENSOR) LACKS(b, "type sparse tensor");
    if (node_is(node, "Constant") && (*a->text || a->n_texts)) LACKS(b, "type string");

    const stored_tensor *stored = a->tensor && !node->tensor ? locate(b, a->tensor) : NULL;
    if (stored) {
        td_scope ours = td_scope_begin(b->c);
        node->tensor = td_retain(b->c, stored_tensor_read(b->c, stored));
        td_scope_end(b->c, ours);
    }
    const Wire__Graph *graph = a->has_graph ? onnx_subgraph(&b->c->failure, b->file, a, s->depth + 1) : NULL;
    if (graph) {
        scope inner = {s, NULL, s->depth + 1, s->opset, s->given, s->defaults};
        node->bodies[strcmp(a->name, "else_branch") == 0] = add_body(b, &inner, node, graph);
    }
}

static void add_node(builder *b, scope *s, const Wire__Node *from) {
    failure *f = &b->c->failure;
    // Functions that call each other twice make any number of nodes.
    check_node_count(f, b->file->path, ++b->nodes_met);
    const Wire__Function *function = find_function(b, from);
    if (function) {
        write_out(b, s, from, function);
        return;
    }
    onnx_node *node = take(b, 1, sizeof *node);
    if (!node || !LIST_PUSH(f, b->model->nodes, node) || !LIST_PUSH(f, s->body->nodes, node)) return;
    node->name = *from->name || !from->n_outputs ? from->name : from->outputs[0];
    choose_operator(b, s, node, from);
    for (size_t i = 0; i < from->n_inputs && LIST_PUSH(f, node->reads, NULL); i++)
        node->reads.items[node->input_count++] = resolve(b, s, from->inputs[i]);
    for (int i = 0; i < node->op.required && !b->missing.count; i++)
        if (!node_input(node, i))
            fail(f, TD_ERROR_FORMAT, "%s: %s \"%s\" lacks input %d", b->file->path, node->op.name, node->name,
                 i);

    attribute_list attributes = attributes_of(b, s, from);
    node->attributes = attributes.items;
    node->attribute_count = attributes.count;
    for (size_t i = 0; i < attributes.count; i++)
        take_attribute(b, s, node, attributes.items[i]);

    node->outputs = take(b, from->n_outputs, sizeof *node->outputs);
    for (size_t i = 0; node->outputs && i < from->n_outputs; i++) {
        onnx_value *v = node->outputs[node->output_count++] = define(b, s, from->outputs[i]);
        if (v) v->producer = node;
    }
}

static void add_weight(builder *b, scope *s, const char *name, const stored_tensor *stored) {
    onnx_value *v = define(b, s, name);
    if (v) v->stored = stored;
}

// `s` is a new scope for it, which this releases.
static onnx_body *add_body(builder *b, scope *s, onnx_node *owner, const Wire__Graph *graph) {
    failure *f = &b->c->failure;
    onnx_body *body = s->body = take(b, 1, sizeof *body);
    if (!body || !LIST_PUSH(f, b->model->bodies, body)) return NULL;
    body->owner = owner;

    if (graph->n_sparse_weights) LACKS(b, "type sparse tensor");
    for (size_t i = 0; !owner && i < b->file->tensors.count; i++) {
        const stored_tensor *stored = &b->file->tensors.items[i];
        if (!stored->entry.readable) LACKS(b, "type %s", stored->entry.dtype_name);
        char *name = take(b, strlen(stored->entry.name) + 1, 1); // the file's own does not outlive it
        if (name) add_weight(b, s, memcpy(name, stored->entry.name, strlen(stored->entry.name) + 1), stored);
    }
    for (size_t i = 0; i < graph->n_weights; i++)
        add_weight(b, s, graph->weights[i]->name, locate(b, graph->weights[i]));
    for (size_t i = 0; i < graph->n_inputs; i++) {
        check_type(b, graph->inputs[i]->type);
        if (!owner && td_tensor_file_find(b->file, graph->inputs[i]->name)) continue;
        onnx_value *v = define(b, s, graph->inputs[i]->name);
        if (v && !LIST_PUSH(f, body->inputs, v)) break;
    }
    for (size_t i = 0; i < graph->n_nodes && !failed(f); i++)
        add_node(b, s, graph->nodes[i]);
    for (size_t i = 0; i < graph->n_outputs; i++) {
        check_type(b, graph->outputs[i]->type);
        onnx_value *v = resolve(b, s, graph->outputs[i]->name);
        if (!v && !b->missing.count)
            fail(f, TD_ERROR_FORMAT, "%s: a graph's output is left out", b->file->path);
        if (!LIST_PUSH(f, body->outputs, v)) break;
    }
    scope_free(s);
    return body;
}

void graph_build(td_context *c, td_onnx *model, td_tensor_file *file) {
    const Wire__Model *stored = file->onnx->model;
    builder b = {c, model, file};
    add_body(&b, &(scope){.opset = standard_opset(stored->opsets, stored->n_opsets, 0)}, NULL,
             file->onnx->graph);

    char list[sizeof c->failure.message] = "";
    for (size_t i = 0, length = 0; i < b.missing.count; i++) {
        if (length < sizeof list)
            length += (size_t)snprintf(list + length, sizeof list - length, "%s%s", i ? ", " : "",
                                       b.missing.items[i]);
        td_free(b.missing.items[i]);
    }
    td_free(b.missing.items);
    if (*list) td_fail(c, TD_ERROR_UNSUPPORTED, "%s: needs what Treadle lacks: %s", file->path, list);
}
