// Opening a file or folder of tensors, listing it and reading from it.
#include "format/tensor_file.h"

#include <inttypes.h>
#include <string.h>

#include "base/named.h"
#include "base/numbers.h"
#include "format/file_names.h"
#include "format/json.h"
#include "graph/op.h"

static uint64_t key_of(const td_tensor_file *file, const char *name) {
    return named_key(&file->by_name, file->tensors.items, sizeof(stored_tensor), name);
}

static uint64_t metadata_key(const td_tensor_file *file, const char *key) {
    return named_key(&file->by_key, file->metadata.items, sizeof(td_metadata), key);
}

input *tensor_file_add_input(failure *f, td_tensor_file *file, const char *path) {
    if (!failed(f) && path_kind_of(path) == PATH_STREAM)
        fail(f, TD_ERROR_UNSUPPORTED, "%s: a pipe or a device; tensors are read from an ordinary file", path);
    input *in = input_open(f, path);
    if (in && LIST_PUSH(f, file->inputs, in)) return in;
    input_close(in);
    return NULL;
}

bool tensor_file_add(failure *f, td_tensor_file *file, stored_tensor tensor) {
    char *name = allocate_text(f, "%s", tensor.entry.name);
    if (!name || !LIST_RESERVE(f, file->tensors, 1) ||
        !table_put(f, &file->by_name, key_of(file, name), (int64_t)file->tensors.count)) {
        td_free(name);
        return false;
    }
    tensor.entry.name = name;
    tensor.entry.path = tensor.values.in->path;
    if (!tensor.entry.dtype_name) tensor.entry.dtype_name = td_dtype_name(tensor.entry.dtype);
    tensor.values.dtype = tensor.entry.dtype;
    file->tensors.items[file->tensors.count++] = tensor;
    return true;
}

bool tensor_file_add_metadata(failure *f, td_tensor_file *file, const char *key, const char *value) {
    char *both = allocate_text(f, "%s%c%s", key, '\0', value);
    if (!both || !LIST_PUSH(f, file->metadata, (td_metadata){both, both + strlen(key) + 1})) {
        td_free(both);
        return false;
    }
    return td_tensor_file_find_metadata(file, key) ||
           table_put(f, &file->by_key, metadata_key(file, key), (int64_t)file->metadata.count - 1);
}

bool tensor_file_is_gguf(const td_tensor_file *file) {
    return strcmp(file->format, "gguf") == 0;
}

encoding stored_encoding(const td_tensor_entry *entry) {
    if (!entry->readable || !dtype_is_float(entry->dtype) || entry->dtype == TD_F64) return ENCODING_PLAIN;
    encoding blocks = values_of_entry(entry).blocks;
    return blocks ? blocks : encoding_of_floats(entry->dtype);
}

bool entry_has_shape(const td_tensor_entry *entry, td_shape shape) {
    return entry->shape.rank == shape.rank &&
           memcmp(entry->shape.sizes, shape.sizes, (size_t)shape.rank * sizeof *shape.sizes) == 0;
}

int64_t stored_bits(td_shape shape, int64_t element_bits) {
    int64_t bits = element_bits;
    bool empty = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        empty |= shape.sizes[axis] == 0;
        if (__builtin_mul_overflow(bits, larger(shape.sizes[axis], 1), &bits) || bits / 8 > MAX_TENSOR_BYTES)
            return -1;
    }
    return empty ? 0 : bits;
}

bool check_file_holds(failure *f, const input *in, int64_t bytes) {
    return bytes <= in->size ||
           fail(f, TD_ERROR_FORMAT,
                "%s: cut short: it has %" PRId64 " bytes and needs %" PRId64 "; copy or download it again",
                in->path, in->size, bytes);
}

// What people mistake for a tensor file, by its first bytes.
static const struct {
    const char *start, *explanation;
} other_formats[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"},
    {"PK\x03\x04",
     "a zip archive, as torch.save and numpy.savez write; save the tensors as SafeTensors or .npy"},
    {"\x80\x02\x8A\x0A", "a pickle, as torch.save once wrote; save the tensors as SafeTensors"},
    {"<!DOCTYPE", "a web page, not the file that it links to; download that again"},
    {"<!doctype", "a web page, not the file that it links to; download that again"},
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

// The content decides the format. The name counts only for ONNX, which has no mark of its own.
static bool open_one_file(failure *f, td_tensor_file *file, const char *path) {
    input *in = tensor_file_add_input(f, file, path);
    char start[32] = "";
    if (!in || !input_read_at(f, in, 0, start, (size_t)smaller(in->size, sizeof start - 1))) return false;
    if (in->size == 0) return fail(f, TD_ERROR_FORMAT, "%s: the file is empty", path);
    if (starts_with(start, NPY_MAGIC)) return npy_read_header(f, file, in);
    if (starts_with(start, GGUF_MAGIC)) return gguf_read_header(f, file, in);
    if (start[8] != '{')
        for (size_t i = 0; i < LENGTH(other_formats); i++)
            if (starts_with(start, other_formats[i].start))
                return fail(f, TD_ERROR_UNSUPPORTED, "%s: %s", path, other_formats[i].explanation);
    bool is_safetensors = start[7] == '\0' && start[8] == '{';
    bool has_version_and_producer = start[0] == '\x08' && start[2] == '\x12';
    if (!is_safetensors &&
        (has_version_and_producer || path_ends_with(path, ".onnx") || path_ends_with(path, ".pb")))
        return onnx_read_header(f, file, in);
    return safetensors_read_header(f, file, in);
}

static bool holds_input(const td_tensor_file *file, const char *name) {
    for (size_t i = 0; i < file->inputs.count; i++)
        if (strcmp(path_name(file->inputs.items[i]->path), name) == 0) return true;
    return false;
}

static void open_folder(failure *f, td_tensor_file *file, const char *folder) {
    bool whole = path_exists_in(f, folder, WEIGHTS_FILE), indexed = path_exists_in(f, folder, INDEX_FILE);
    char *path = path_join(f, folder, indexed ? INDEX_FILE : WEIGHTS_FILE);
    if (!path) return;
    if (indexed) {
        if (safetensors_read_index(f, file, path) && whole && !holds_input(file, WEIGHTS_FILE))
            fail(f, TD_ERROR_FORMAT,
                 "%s: both " WEIGHTS_FILE " and the shards of " INDEX_FILE
                 " could be the model; remove the older",
                 folder);
    } else if (whole) {
        open_one_file(f, file, path);
    } else if (path_exists_in(f, folder, ADAPTER_WEIGHTS_FILE)) {
        char *adapter = path_join(f, folder, ADAPTER_WEIGHTS_FILE);
        if (adapter) open_one_file(f, file, adapter);
        td_free(adapter);
    } else if (path_exists_in(f, folder, "pytorch_model.bin") ||
               path_exists_in(f, folder, "pytorch_model.bin.index.json")) {
        fail(f, TD_ERROR_UNSUPPORTED,
             "%s: the weights are PyTorch pickles, with no " WEIGHTS_FILE
             "; save the model again with transformers",
             folder);
    } else {
        fail(f, TD_ERROR_FILE, "%s: no " WEIGHTS_FILE " or " INDEX_FILE " in this folder", folder);
    }
    td_free(path);
}

td_tensor_file *td_tensor_file_open(td_context *c, const char *path) {
    if (!context_ok(c)) return NULL;
    if (!path) return refuse(c, "tensor_file_open: path is NULL");
    failure *f = &c->failure;
    td_tensor_file *file = allocate_zeroed(f, 1, sizeof *file);
    if (!file) return NULL;
    file->path = allocate_text(f, "%s", path);
    file->format = "safetensors";
    if (path_kind_of(path) == PATH_FOLDER)
        open_folder(f, file, path);
    else if (path_ends_with(path, ".safetensors.index.json"))
        safetensors_read_index(f, file, path);
    else
        open_one_file(f, file, path);
    if (!failed(f)) return file;
    td_tensor_file_close(file);
    return NULL;
}

void td_tensor_file_close(td_tensor_file *file) {
    if (!file) return;
    for (size_t i = 0; i < file->inputs.count; i++)
        input_close(file->inputs.items[i]);
    for (size_t i = 0; i < file->tensors.count; i++)
        td_free((char *)file->tensors.items[i].entry.name);
    for (size_t i = 0; i < file->metadata.count; i++)
        td_free((char *)file->metadata.items[i].key);
    td_free(file->inputs.items);
    td_free(file->tensors.items);
    td_free(file->metadata.items);
    gguf_metadata_free(&file->gguf);
    region_free(&file->memory);
    table_free(&file->by_name);
    table_free(&file->by_key);
    td_free(file->path);
    td_free(file);
}

const char *td_tensor_file_format(const td_tensor_file *file) {
    return file ? file->format : "";
}

size_t td_tensor_file_count(const td_tensor_file *file) {
    return file ? file->tensors.count : 0;
}

const td_tensor_entry *td_tensor_file_entry(const td_tensor_file *file, size_t index) {
    return index < td_tensor_file_count(file) ? &file->tensors.items[index].entry : NULL;
}

const td_tensor_entry *td_tensor_file_find(const td_tensor_file *file, const char *name) {
    int64_t at = file && name ? table_find(&file->by_name, key_of(file, name)) : ABSENT;
    return at == ABSENT ? NULL : &file->tensors.items[at].entry;
}

const td_metadata *td_tensor_file_metadata(const td_tensor_file *file, size_t index) {
    return file && index < file->metadata.count ? &file->metadata.items[index] : NULL;
}

const char *td_tensor_file_find_metadata(const td_tensor_file *file, const char *key) {
    int64_t at = file && key ? table_find(&file->by_key, metadata_key(file, key)) : ABSENT;
    return at == ABSENT ? NULL : file->metadata.items[at].value;
}

static const stored_tensor *readable_tensor(td_context *c, const char *call, const td_tensor_file *file,
                                            const char *name) {
    if (!file || !name) return refuse(c, "%s: %s is NULL", call, file ? "name" : "file");
    if (!check_file_call(c, call, file->path)) return NULL;
    const td_tensor_entry *entry = td_tensor_file_find(file, name);
    if (entry && entry->readable) return (const stored_tensor *)entry;
    if (entry)
        td_fail(c, TD_ERROR_UNSUPPORTED, "%s: \"%s\" is %s, a dtype that Treadle does not have", entry->path,
                name, entry->dtype_name);
    else
        td_fail(c, TD_ERROR_FORMAT, "%s: no tensor is named \"%s\"", file->path, name);
    return NULL;
}

td_tensor *stored_tensor_read(td_context *c, const stored_tensor *stored) {
    td_scope scope = td_scope_begin(c);
    td_tensor *x = td_empty(c, stored->entry.dtype, stored->entry.shape);
    transfer_in(c, x, stored->values);
    return td_scope_return(c, scope, x);
}

td_tensor *td_tensor_file_read(td_context *c, const td_tensor_file *file, const char *name) {
    const stored_tensor *stored = readable_tensor(c, "tensor_file_read", file, name);
    return stored ? stored_tensor_read(c, stored) : NULL;
}

td_tensor *td_tensor_file_read_into(td_context *c, td_tensor *out, const td_tensor_file *file,
                                    const char *name) {
    const char *call = "tensor_file_read_into";
    const stored_tensor *stored = readable_tensor(c, call, file, name);
    if (!stored || !check_tensor(c, call, "out", out)) return NULL;
    const td_shape *shape = &stored->entry.shape;
    layout l = layout_dense(out->layout.dtype, shape->rank, shape->sizes);
    if (!layout_same_shape(&l, &out->layout)) {
        td_fail(c, TD_ERROR_FORMAT, "%s: \"%s\" has shape %s, but %s is needed", stored->entry.path, name,
                shape_text(l.rank, l.sizes).text, SHAPE_TEXT(out));
        return NULL;
    }
    bool tracking = c->tracking;
    c->tracking = false;
    bool writable = op_check_out(c, call, NULL, 0, out, l.dtype, l.rank, l.sizes);
    c->tracking = tracking;
    return writable && transfer_in(c, out, stored->values) ? out : NULL;
}

td_map *td_load_tensors(td_context *c, const char *path) {
    if (!check_file_call(c, "load_tensors", path)) return NULL;
    td_tensor_file *file = td_tensor_file_open(c, path);
    td_map *map = td_map_create(c);
    for (size_t i = 0; context_ok(c) && i < td_tensor_file_count(file); i++) {
        td_scope scope = td_scope_begin(c);
        const char *name = file->tensors.items[i].entry.name;
        td_map_add(c, map, name, td_tensor_file_read(c, file, name));
        td_scope_end(c, scope);
    }
    td_tensor_file_close(file);
    if (context_ok(c)) return map;
    td_map_destroy(c, map);
    return NULL;
}

char *td_load_config(td_context *c, const char *folder) {
    if (!context_ok(c)) return NULL;
    if (!folder) return refuse(c, "load_config: folder is NULL");
    char *path = path_join(&c->failure, folder, CONFIG_FILE), *text = NULL;
    if (path && path_kind_of(path) != PATH_MISSING) {
        json config = json_read(&c->failure, path);
        text = json_format(config);
        json_release(config);
    }
    td_free(path);
    return text;
}
