// Reading an ONNX model, or a lone tensor, as a file of named tensors and metadata.
#include "format/onnx.h"

#include <inttypes.h>

// The numbers of fields.
enum { MODEL_GRAPH = 7, GRAPH_NODE = 1, GRAPH_WEIGHT = 5, TENSOR_TYPE = 2, TENSOR_RAW_DATA = 9 };

static void add_tensor(wire_reader *r, td_tensor_file *file, span where) {
    spans raw = {0};
    const Wire__Tensor *tensor =
        wire_unpack_without(r, where, &wire__tensor__descriptor, TENSOR_RAW_DATA, &raw);
    stored_tensor found;
    if (tensor && td_tensor_file_find(file, tensor->name))
        fail(r->failure, TD_ERROR_FORMAT, "%s: two weights are named \"%s\"", file->path, tensor->name);
    else if (tensor &&
             onnx_locate(r->failure, file, tensor, raw.count ? &raw.items[raw.count - 1] : NULL, &found))
        tensor_file_add(r->failure, file, found);
    td_free(raw.items);
}

// Takes over both texts.
static void add_fact(failure *f, td_tensor_file *file, char *key, char *value) {
    if (key && value) tensor_file_add_metadata(f, file, key, value);
    td_free(key);
    td_free(value);
}

static void describe_ports(failure *f, td_tensor_file *file, const char *kind, Wire__Value *const *ports,
                           size_t count) {
    for (size_t i = 0; i < count; i++)
        if (*kind == 'o' || !td_tensor_file_find(file, ports[i]->name))
            add_fact(f, file, allocate_text(f, "%s %s", kind, ports[i]->name),
                     allocate_text(f, "%s", onnx_type_text(ports[i]->type).text));
}

static void describe(failure *f, td_tensor_file *file, const Wire__Model *model, const Wire__Graph *graph) {
    if (*model->producer_name)
        add_fact(f, file, allocate_text(f, "producer"),
                 allocate_text(f, "%s%s%s", model->producer_name, *model->producer_version ? " " : "",
                               model->producer_version));
    for (size_t i = 0; i < model->n_opsets; i++) {
        const char *domain = model->opsets[i]->domain;
        add_fact(f, file, allocate_text(f, "opset %s", *domain ? domain : "ai.onnx"),
                 allocate_text(f, "%" PRId64, model->opsets[i]->version));
    }
    add_fact(f, file, allocate_text(f, "nodes"), allocate_text(f, "%zu", graph->n_nodes));
    describe_ports(f, file, "input", graph->inputs, graph->n_inputs);
    describe_ports(f, file, "output", graph->outputs, graph->n_outputs);
    for (size_t i = 0; i < model->n_metadata; i++)
        tensor_file_add_metadata(f, file, model->metadata[i]->key, model->metadata[i]->value);
}

bool check_node_count(failure *f, const char *path, int64_t count) {
    return count <= ONNX_MAX_NODES ||
           fail(f, TD_ERROR_UNSUPPORTED, "%s: it has more than the limit of %d nodes", path, ONNX_MAX_NODES);
}

static void read_model(wire_reader *r, td_tensor_file *file, span whole) {
    spans graphs = {0}, weights = {0};
    const Wire__Model *model = wire_unpack_without(r, whole, &wire__model__descriptor, MODEL_GRAPH, &graphs);
    if (graphs.count != 1)
        fail(r->failure, TD_ERROR_FORMAT, "%s: not an ONNX model or tensor, or one that is cut short",
             file->path);
    if (graphs.count == 1) // before they are unpacked, which takes a hundred times the bytes of a short one
        check_node_count(r->failure, file->path,
                         wire_count(r, graphs.items[0], GRAPH_NODE, ONNX_MAX_NODES + 1));
    const Wire__Graph *graph =
        model && graphs.count == 1
            ? wire_unpack_without(r, graphs.items[0], &wire__graph__descriptor, GRAPH_WEIGHT, &weights)
            : NULL;
    for (size_t i = 0; i < weights.count; i++)
        add_tensor(r, file, weights.items[i]);
    td_free(graphs.items);
    td_free(weights.items);
    file->onnx = region_take(r->failure, &file->memory, 1, sizeof *file->onnx);
    if (!file->onnx || !graph) return;
    *file->onnx = (onnx_messages){model, graph};
    describe(r->failure, file, model, graph);
}

// The field that holds a tensor's type as a number holds a model's producer as text.
bool onnx_read_header(failure *f, td_tensor_file *file, const input *in) {
    wire_reader r = {f, &file->memory, in};
    span whole = {0, in->size};
    file->format = "onnx";
    (wire_has_integer(&r, whole, TENSOR_TYPE) ? add_tensor : read_model)(&r, file, whole);
    return !failed(f);
}

td_tensor_file *onnx_open(td_context *c, const char *path) {
    td_tensor_file *file = td_tensor_file_open(c, path);
    if (!file || file->onnx) return file;
    td_fail(c, TD_ERROR_FORMAT, "%s: holds tensors but no graph, so it is not an ONNX model", path);
    td_tensor_file_close(file);
    return NULL;
}

const Wire__Graph *onnx_subgraph(failure *f, td_tensor_file *file, const Wire__Attribute *attribute,
                                 int depth) {
    if (depth > ONNX_MAX_DEPTH)
        fail(f, TD_ERROR_UNSUPPORTED, "%s: its graphs are nested more than %d deep", file->path,
             ONNX_MAX_DEPTH);
    return wire_unpack(f, &file->memory, file->path, &wire__graph__descriptor, attribute->graph);
}
