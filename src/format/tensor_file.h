// The inside of an open tensor file, which each format's reader fills from its header.
#pragma once

#include "base/region.h"
#include "base/table.h"
#include "format/gguf_metadata.h"
#include "format/transfer.h"
#include "treadle/format.h"

typedef struct stored_tensor {
    td_tensor_entry entry; // first, so that a pointer to it leads here
    stored_values values;
} stored_tensor;

static inline stored_values values_of_entry(const td_tensor_entry *entry) {
    return ((const stored_tensor *)entry)->values;
}

// In a GGUF file, and in a SafeTensors file that is saved, whose header is then within the limits on JSON.
enum { MAX_FILE_TENSORS = 300000 };

struct td_tensor_file {
    char *path;
    const char *format;
    LIST(input *) inputs;
    LIST(stored_tensor) tensors;
    table by_name;
    LIST(td_metadata) metadata;
    table by_key;       // of the metadata
    gguf_metadata gguf; // a GGUF file's, with its types

    struct onnx_messages *onnx; // an ONNX model's, which lie in `memory`
    region memory;
};

// Opens one of the files that hold the tensors, and keeps it open with `file`.
input *tensor_file_add_input(failure *f, td_tensor_file *file, const char *path);

// Adds a tensor under a copy of its name, which is new to the file. The path is filled in, and the dtype's
// name if it has none.
bool tensor_file_add(failure *f, td_tensor_file *file, stored_tensor tensor);

// Adds a copy of both texts.
bool tensor_file_add_metadata(failure *f, td_tensor_file *file, const char *key, const char *value);

bool tensor_file_is_gguf(const td_tensor_file *file);

// How the file holds a tensor of f32, f16, bf16 or quantised values; ENCODING_PLAIN for any other.
encoding stored_encoding(const td_tensor_entry *entry);

bool entry_has_shape(const td_tensor_entry *entry, td_shape shape);

// The bits that a tensor of this shape takes, or -1 if no tensor could be so large.
int64_t stored_bits(td_shape shape, int64_t element_bits);

// The file has at least the `bytes` that its header speaks of.
bool check_file_holds(failure *f, const input *in, int64_t bytes);

// A new tensor with the values of a readable one.
td_tensor *stored_tensor_read(td_context *c, const stored_tensor *stored);

// The readers.
bool safetensors_read_header(failure *f, td_tensor_file *file, const input *in);
bool safetensors_read_index(failure *f, td_tensor_file *file, const char *index_path);
bool npy_read_header(failure *f, td_tensor_file *file, const input *in);
bool gguf_read_header(failure *f, td_tensor_file *file, const input *in);
bool onnx_read_header(failure *f, td_tensor_file *file, const input *in);

#define GGUF_MAGIC "GGUF"
#define NPY_MAGIC "\x93NUMPY"
#define NPY_ARRAY_NAME "array"

// Writes all of a .npy file.
void npy_write(td_context *c, output *out, td_tensor *x);
