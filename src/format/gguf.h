// Writing a GGUF file a tensor at a time. Reading is in treadle/format.h and gguf_metadata.h.
#pragma once

#include "base/encoding.h"
#include "base/output.h"
#include "format/gguf_metadata.h"

typedef struct gguf_name {
    char text[64]; // the most that llama.cpp takes
} gguf_name;

typedef struct gguf_tensor {
    gguf_name name;
    encoding encoding;
    td_shape shape; // in NumPy's order. A row is whole blocks
} gguf_tensor;

int64_t gguf_tensor_elements(const gguf_tensor *t);

// Begins a file of version 3. Then write each tensor's bytes in this order, and gguf_end_tensor after each.
bool gguf_write_header(failure *f, output *out, const gguf_metadata *m, const gguf_tensor *tensors,
                       size_t count);
bool gguf_end_tensor(failure *f, output *out);
