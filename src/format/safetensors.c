// SafeTensors: an 8-byte length, a JSON header of that length, and the tensors' bytes with no gaps.
#include "format/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "format/json.h"
#include "format/tensor_file.h"

#define METADATA_KEY "__metadata__"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 }; // the format's own limit

static const char *const dtype_codes[DTYPE_COUNT] = {
    [TD_F32] = "F32", [TD_F64] = "F64", [TD_F16] = "F16",   [TD_BF16] = "BF16", [TD_I8] = "I8",
    [TD_I16] = "I16", [TD_I32] = "I32", [TD_I64] = "I64",   [TD_U8] = "U8",     [TD_U16] = "U16",
    [TD_U32] = "U32", [TD_U64] = "U64", [TD_BOOL] = "BOOL",
};

// The format's other dtypes, which can be listed but not read.
static const struct {
    const char *code, *name;
    int bits;
} foreign_dtypes[] = {
    {"F4", "f4", 4},
    {"F6_E2M3", "f6_e2m3", 6},
    {"F6_E3M2", "f6_e3m2", 6},
    {"F8_E4M3", "f8_e4m3", 8},
    {"F8_E5M2", "f8_e5m2", 8},
    {"F8_E8M0", "f8_e8m0", 8},
    {"F8_E4M3FNUZ", "f8_e4m3fnuz", 8},
    {"F8_E5M2FNUZ", "f8_e5m2fnuz", 8},
    {"C64", "c64", 64},
};

// Sets the entry's dtype, and returns an element's bits.
static int64_t read_dtype(json field, td_tensor_entry *entry) {
    const char *code = json_text(field);
    for (td_dtype dtype = 0; dtype_is_valid(dtype); dtype++) {
        if (strcmp(code, dtype_codes[dtype]) != 0) continue;
        entry->readable = true;
        entry->dtype = dtype;
        return 8 * dtype_size(dtype);
    }
    for (size_t i = 0; i < LENGTH(foreign_dtypes); i++) {
        if (strcmp(code, foreign_dtypes[i].code) != 0) continue;
        entry->dtype_name = foreign_dtypes[i].name;
        return foreign_dtypes[i].bits;
    }
    return json_fail(field, TD_ERROR_UNSUPPORTED, "is \"%.40s\", which is no known dtype", code);
}

static td_shape read_shape(json field) {
    td_shape shape = {0};
    size_t rank = json_expect(field, json_type_array) ? json_count(field) : 0;
    if (rank > TD_MAX_RANK)
        json_fail(field, TD_ERROR_UNSUPPORTED, "has %zu axes; Treadle takes at most %d", rank, TD_MAX_RANK);
    for (; !failed(field.f) && (size_t)shape.rank < rank; shape.rank++)
        shape.sizes[shape.rank] = json_integer(json_item(field, (size_t)shape.rank), 0, MAX_TENSOR_BYTES);
    return shape;
}

static stored_tensor read_tensor(json header, const char *name, const input *in, int64_t data_start) {
    json description = json_field(header, name), offsets = json_field(description, "data_offsets");
    stored_tensor t = {.entry.name = name, .values.in = in};
    int64_t element_bits = read_dtype(json_field(description, "dtype"), &t.entry);
    t.entry.shape = read_shape(json_field(description, "shape"));
    if (json_count(offsets) != 2) json_fail(offsets, TD_ERROR_FORMAT, "must be a list of two numbers");
    int64_t first = json_integer(json_item(offsets, 0), 0, MAX_TENSOR_BYTES);
    t.entry.bytes = json_integer(json_item(offsets, 1), first, MAX_TENSOR_BYTES) - first;
    t.values.offset = data_start + first;
    if (stored_bits(t.entry.shape, element_bits) != 8 * t.entry.bytes)
        json_fail(description, TD_ERROR_FORMAT,
                  "has %" PRId64 " bytes, which does not fit its dtype and shape %s", t.entry.bytes,
                  shape_text(t.entry.shape.rank, t.entry.shape.sizes).text);
    return t;
}

// The bytes [first, end) of a file, and whose they are.
typedef struct span {
    int64_t first, end;
    const char *name;
} span;

static int by_position(const void *left, const void *right) {
    const span *a = left, *b = right;
    return a->first != b->first ? (a->first > b->first ? 1 : -1) : (a->end > b->end) - (a->end < b->end);
}

// Each byte of data belongs to exactly one tensor, so reading them all takes no more memory than the file.
static bool check_spans(failure *f, const input *in, span *spans, size_t count, int64_t end) {
    if (count) qsort(spans, count, sizeof *spans, by_position);
    for (size_t i = 0; i < count; end = spans[i++].end)
        if (spans[i].first != end)
            return fail(f, TD_ERROR_FORMAT, "%s: \"%s\" %s the data before it", in->path, spans[i].name,
                        spans[i].first < end ? "overlaps" : "leaves a gap after");
    if (end < in->size)
        return fail(f, TD_ERROR_FORMAT,
                    "%s: %" PRId64 " bytes follow the last tensor; copy or download it again", in->path,
                    in->size - end);
    return check_file_holds(f, in, end);
}

static json read_json_header(failure *f, const input *in, int64_t *data_start) {
    struct {
        uint64_t length;
        char first;
    } start = {0};
    input_read_at(f, in, 0, &start, (size_t)smaller(in->size, LENGTH_BYTES + 1));
    if (start.first == '{' && start.length > MAX_HEADER_BYTES && start.length < (uint64_t)in->size)
        fail(f, TD_ERROR_FORMAT, "%s: its header is larger than the format's limit of %d bytes", in->path,
             MAX_HEADER_BYTES);
    if (start.length > MAX_HEADER_BYTES ||
        (in->size > LENGTH_BYTES && (!start.first || !strchr("{ \t\r\n", start.first))))
        fail(f, TD_ERROR_FORMAT, "%s: not a SafeTensors, GGUF or .npy file", in->path);
    *data_start = failed(f) ? 0 : LENGTH_BYTES + (int64_t)start.length;
    check_file_holds(f, in, *data_start);

    char *text = allocate(f, start.length);
    input_read_at(f, in, LENGTH_BYTES, text, start.length);
    json header = json_parse(f, in->path, text, start.length);
    td_free(text);
    return header;
}

// The metadata of a set of shards is that of the first.
static void read_metadata(td_tensor_file *file, json metadata) {
    if (!json_present(metadata) || !json_expect(metadata, json_type_object) || file->inputs.count > 1) return;
    JSON_EACH_KEY(metadata, key) {
        tensor_file_add_metadata(metadata.f, file, key, json_text(json_field(metadata, key)));
    }
}

static bool is_in_shard(json weight_map, const char *name, const char *shard) {
    return strcmp(json_text_or(json_field(weight_map, name), ""), shard) == 0;
}

// Adds the tensors that `weight_map` puts in `shard`, or all of them if that is NULL.
static bool read_header(failure *f, td_tensor_file *file, const input *in, json weight_map,
                        const char *shard) {
    int64_t data_start;
    json header = read_json_header(f, in, &data_start);
    LIST(span) spans = {0};
    JSON_EACH_KEY(header, name) {
        if (strcmp(name, METADATA_KEY) == 0) continue;
        stored_tensor t = read_tensor(header, name, in, data_start);
        if (failed(f) || !LIST_PUSH(f, spans, (span){t.values.offset, t.values.offset + t.entry.bytes, name}))
            continue;
        if (!shard || is_in_shard(weight_map, name, shard)) tensor_file_add(f, file, t);
    }
    read_metadata(file, json_field(header, METADATA_KEY));
    if (!failed(f)) check_spans(f, in, spans.items, spans.count, data_start);
    td_free(spans.items);
    json_release(header);
    return !failed(f);
}

bool safetensors_read_header(failure *f, td_tensor_file *file, const input *in) {
    return read_header(f, file, in, (json){.f = f}, NULL);
}

bool safetensors_read_index(failure *f, td_tensor_file *file, const char *index_path) {
    json index = json_read(f, index_path), weight_map = json_field(index, "weight_map");
    char *folder = path_parent(f, index_path);
    JSON_EACH_KEY(weight_map, name) {
        if (td_tensor_file_find(file, name)) continue;
        json field = json_field(weight_map, name);
        const char *shard = json_text(field);
        if (!*shard || strchr(shard, '/'))
            json_fail(field, TD_ERROR_FORMAT, "must name a file beside the index, not \"%.80s\"", shard);
        char *path = path_join(f, folder, shard);
        if (path && path_kind_of(path) == PATH_MISSING)
            fail(f, TD_ERROR_FILE, "%s: missing, though %s lists it; copy or download it again", path,
                 path_name(index_path));
        const input *in = tensor_file_add_input(f, file, path);
        if (in && read_header(f, file, in, weight_map, shard) && !td_tensor_file_find(file, name))
            fail(f, TD_ERROR_FORMAT, "%s: no tensor is named \"%s\", though %s says so", path, name,
                 path_name(index_path));
        td_free(path);
    }
    td_free(folder);
    json_release(index);
    return !failed(f);
}

static td_dtype saved_dtype(const td_tensor *x, td_safetensors_options options) {
    return options.convert_floats && dtype_is_float(x->layout.dtype) ? options.float_dtype : x->layout.dtype;
}

// The data holds the widest dtypes first, so that every tensor is aligned for readers that map the file.
// The header keeps the map's order.
enum { WIDEST = 8 };

static void describe_tensors(json header, const td_map *tensors, td_safetensors_options options) {
    int64_t offsets[WIDEST + 1] = {0}; // by element size
    for (size_t i = 0; i < td_map_count(tensors); i++) {
        const td_tensor *x = td_map_tensor(tensors, i);
        int64_t size = dtype_size(saved_dtype(x, options));
        for (int64_t narrower = size / 2; narrower > 0; narrower /= 2)
            offsets[narrower] += td_count(x) * size;
    }
    for (size_t i = 0; i < td_map_count(tensors); i++) {
        const td_tensor *x = td_map_tensor(tensors, i);
        td_dtype dtype = saved_dtype(x, options);
        json description = json_put_object(header, td_map_name(tensors, i));
        json_put_text(description, "dtype", dtype_codes[dtype]);
        json shape = json_put_array(description, "shape"),
             range = json_put_array(description, "data_offsets");
        for (int axis = 0; axis < x->layout.rank; axis++)
            json_put_integer(shape, NULL, x->layout.sizes[axis]);
        int64_t *offset = &offsets[dtype_size(dtype)];
        json_put_integer(range, NULL, *offset);
        *offset += td_count(x) * dtype_size(dtype);
        json_put_integer(range, NULL, *offset);
    }
}

static void describe_metadata(td_context *c, json header, td_safetensors_options options) {
    if (options.metadata_count == 0) return;
    json metadata = json_put_object(header, METADATA_KEY);
    for (size_t i = 0; i < options.metadata_count; i++) {
        td_metadata m = options.metadata[i];
        if (!m.key || !m.value)
            refuse(c, "save_safetensors: metadata %zu has a NULL %s", i, m.key ? "value" : "key");
        else if (json_present(json_field(metadata, m.key)))
            refuse(c, "save_safetensors: the metadata has \"%s\" twice", m.key);
        else
            json_put_text(metadata, m.key, m.value);
    }
}

static void write_header(td_context *c, output *out, const td_map *tensors, td_safetensors_options options) {
    json header = json_new(&c->failure);
    header.source = output_path(out);
    describe_metadata(c, header, options);
    describe_tensors(header, tensors, options);
    char *text = json_format(header);
    json_release(header);
    if (!text) return;
    int64_t length = (int64_t)strlen(text), padded = round_up(length, WIDEST);
    if (padded > MAX_HEADER_BYTES)
        refuse(c, "save_safetensors: the names and metadata take %" PRId64 " bytes; the format allows %d",
               length, MAX_HEADER_BYTES);
    output_write(&c->failure, out, &padded, LENGTH_BYTES);
    output_write(&c->failure, out, text, (size_t)length);
    output_write(&c->failure, out, "        ", (size_t)(padded - length));
    td_free(text);
}

static bool check_arguments(td_context *c, const td_map *tensors, td_safetensors_options options) {
    if (!tensors) return refuse(c, "save_safetensors: tensors is NULL");
    if (options.metadata_count && !options.metadata) return refuse(c, "save_safetensors: metadata is NULL");
    if (!check_count(c, "save_safetensors", "metadata_count", options.metadata_count)) return false;
    if (options.convert_floats && !check_shape(c, "save_safetensors", options.float_dtype, 0, NULL))
        return false;
    if (options.convert_floats && !dtype_is_float(options.float_dtype))
        return refuse(c, "save_safetensors: float_dtype is %s, which is no float",
                      td_dtype_name(options.float_dtype));
    if (td_map_find(tensors, METADATA_KEY))
        return refuse(c, "save_safetensors: the format keeps the name \"" METADATA_KEY "\" for itself");
    if (td_map_count(tensors) > MAX_FILE_TENSORS || options.metadata_count > MAX_FILE_TENSORS)
        return refuse(c, "save_safetensors: a file has at most %d tensors, and as many keys of metadata",
                      MAX_FILE_TENSORS);
    int64_t bytes = 0; // broadcast views can be far larger than memory
    for (size_t i = 0; i < td_map_count(tensors); i++) {
        const td_tensor *x = td_map_tensor(tensors, i);
        if (!check_tensor(c, "save_safetensors", td_map_name(tensors, i), x)) return false;
        bytes += td_count(x) * dtype_size(saved_dtype(x, options));
        if (bytes > MAX_TENSOR_BYTES)
            return refuse(c, "save_safetensors: the tensors are too large for a file");
    }
    return true;
}

bool safetensors_write_made(td_context *c, output *out, const td_map *tensors, td_safetensors_options options,
                            tensor_maker *make, const void *user) {
    if (!check_file_call(c, "save_safetensors", output_path(out)) || !check_arguments(c, tensors, options))
        return false;
    write_header(c, out, tensors, options);
    for (int64_t size = WIDEST; size > 0; size /= 2)
        for (size_t i = 0; i < td_map_count(tensors); i++) {
            td_tensor *x = td_map_tensor(tensors, i);
            if (dtype_size(saved_dtype(x, options)) != size) continue;
            td_scope scope = td_scope_begin(c);
            transfer_out(c, out, make ? make(c, i, user) : x, saved_dtype(x, options));
            td_scope_end(c, scope);
        }
    return context_ok(c);
}

bool safetensors_write(td_context *c, output *out, const td_map *tensors, td_safetensors_options options) {
    return safetensors_write_made(c, out, tensors, options, NULL, NULL);
}

void td_save_safetensors(td_context *c, const char *path, const td_map *tensors,
                         td_safetensors_options options) {
    if (!check_file_call(c, "save_safetensors", path)) return;
    output *out = output_begin(&c->failure, path);
    safetensors_write(c, out, tensors, options);
    output_end(&c->failure, out);
}
