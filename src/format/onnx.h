// An ONNX file as it is stored: its messages, its element types, and where its tensors' values lie.
#pragma once

#include <string.h>

#include "format/onnx_wire.h"
#include "format/tensor_file.h"

// How deep graphs and calls of functions may lie inside each other.
enum { ONNX_MAX_DEPTH = 32, ONNX_MAX_NODES = 1 << 20 };

// The main graph's weights are not in `graph`: they are the tensor file's tensors.
typedef struct onnx_messages {
    const Wire__Model *model;
    const Wire__Graph *graph;
} onnx_messages;

// Opens a file that must be an ONNX model.
td_tensor_file *onnx_open(td_context *c, const char *path);

// Whether Treadle has the element type that ONNX numbers so, and which dtype it is.
bool onnx_dtype(int64_t number, td_dtype *dtype);

// Our name for an element type, such as "f32" or "f8_e4m3".
const char *onnx_type_name(int64_t number);

// "f32 [batch, 3, ?]", or "sequence" and the like for what is no tensor.
short_text onnx_type_text(const Wire__Type *type);

static inline bool onnx_is_standard(const char *domain) {
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

// Checks a tensor and finds its values: at `raw` in the model's file if that is not NULL, and otherwise in
// the message or in another file, which is then opened.
bool onnx_locate(failure *f, td_tensor_file *file, const Wire__Tensor *tensor, const span *raw,
                 stored_tensor *found);

// The graph that an attribute holds, at this depth.
const Wire__Graph *onnx_subgraph(failure *f, td_tensor_file *file, const Wire__Attribute *attribute,
                                 int depth);

bool check_node_count(failure *f, const char *path, int64_t count);
