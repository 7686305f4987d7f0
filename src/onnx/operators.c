// Finding an operator: among the adapters' tables, and then in the table of element functions.
#include "base/numbers.h"
#include "expr/functions.h"
#include "onnx/graph.h"

static const onnx_operator *const tables[] = {
    element_operators,          shape_operators,       creation_operators,        reduce_operators,
    product_operators,          layer_operators,       attention_operators,       control_operators,
    selection_operators,        convolution_operators, normalization_operators,   resample_operators,
    placement_operators,        signal_operators,      quantize_operators,        recurrent_operators,
    linear_attention_operators, detection_operators,   integer_product_operators,
};

static const onnx_operator *find_adapter(const char *name) {
    for (size_t i = 0; i < LENGTH(tables); i++)
        for (const onnx_operator *row = tables[i]; row->name; row++)
            if (*row->name == *name && strcmp(row->name, name) == 0) return row;
    return NULL;
}

// Operators of two inputs have broadcast as NumPy does since opset 7.
onnx_operator find_operator(const char *name) {
    const onnx_operator *row = find_adapter(name);
    if (row) return *row;
    for (const element_function *f = element_functions; f < element_functions + FUNCTION_COUNT; f++)
        if (f->onnx && strcmp(f->onnx, name) == 0)
            return (onnx_operator){f->onnx, element_row, f->arity, f->arity == 1 ? 1 : 7,
                                   .variant = (int)(f - element_functions)};
    return (onnx_operator){0};
}

td_onnx_operator td_onnx_operator_at(size_t index) {
    for (size_t i = 0; i < LENGTH(tables); i++)
        for (const onnx_operator *row = tables[i]; row->name; row++)
            if (index-- == 0) return (td_onnx_operator){row->name, row->limits ? row->limits : ""};
    for (const element_function *f = element_functions; f < element_functions + FUNCTION_COUNT; f++)
        if (f->onnx && !find_adapter(f->onnx) && index-- == 0) return (td_onnx_operator){f->onnx, ""};
    return (td_onnx_operator){NULL, ""};
}
