// GGUF: a header of metadata and tensor descriptions, and then the tensors' bytes, each at a multiple of the
// alignment. Sizes are listed innermost first.
#include "format/gguf.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "format/tensor_file.h"

#define ALIGNMENT_KEY "general.alignment"

enum { VERSION = 3, USUAL_ALIGNMENT = 32, MAX_RANK = 4 };
enum { MAX_HEADER_BYTES = 256 << 20, MAX_KEYS = 10000, MAX_NAME_BYTES = 1023, MAX_NESTING = 8 };

// By the format's numbers. Those with a name of their own here can be listed but not read.
static const struct tensor_type {
    encoding encoding;
    td_dtype dtype;
    const char *foreign_name;
    int block, bytes; // where no encoding says
} tensor_types[] = {
    [0] = {ENCODING_F32},
    [1] = {ENCODING_F16, TD_F16},
    [2] = {ENCODING_Q4_0},
    [3] = {ENCODING_Q4_1},
    [6] = {ENCODING_Q5_0},
    [7] = {ENCODING_Q5_1},
    [8] = {ENCODING_Q8_0},
    [10] = {ENCODING_Q2_K},
    [11] = {ENCODING_Q3_K},
    [12] = {ENCODING_Q4_K},
    [13] = {ENCODING_Q5_K},
    [14] = {ENCODING_Q6_K},
    [16] = {.foreign_name = "iq2_xxs", 256, 66},
    [17] = {.foreign_name = "iq2_xs", 256, 74},
    [18] = {.foreign_name = "iq3_xxs", 256, 98},
    [19] = {.foreign_name = "iq1_s", 256, 50},
    [20] = {.foreign_name = "iq4_nl", 32, 18},
    [21] = {.foreign_name = "iq3_s", 256, 110},
    [22] = {.foreign_name = "iq2_s", 256, 82},
    [23] = {.foreign_name = "iq4_xs", 256, 136},
    [24] = {.dtype = TD_I8, .block = 1, 1},
    [25] = {.dtype = TD_I16, .block = 1, 2},
    [26] = {.dtype = TD_I32, .block = 1, 4},
    [27] = {.dtype = TD_I64, .block = 1, 8},
    [28] = {.dtype = TD_F64, .block = 1, 8},
    [29] = {.foreign_name = "iq1_m", 256, 56},
    [30] = {ENCODING_BF16, TD_BF16},
    [34] = {.foreign_name = "tq1_0", 256, 54},
    [35] = {.foreign_name = "tq2_0", 256, 66},
    [39] = {.foreign_name = "mxfp4", 32, 17},
    [40] = {.foreign_name = "nvfp4", 64, 36},
    [41] = {.foreign_name = "q1_0", 128, 18},
};

// A place in the header, with a window of the file around it.
typedef struct cursor {
    failure *f;
    const input *in;
    int64_t at, window_first, window_end;
    char window[1 << 14];
} cursor;

static bool has_ahead(const cursor *r, uint64_t count, int64_t bytes_each) {
    if (count > (uint64_t)((r->in->size - r->at) / bytes_each))
        fail(r->f, TD_ERROR_FORMAT,
             "%s: cut short or damaged: at byte %" PRId64 " its header calls for more than its %" PRId64
             " bytes; copy or download it again",
             r->in->path, r->at, r->in->size);
    else if (r->at + (int64_t)count * bytes_each > MAX_HEADER_BYTES)
        fail(r->f, TD_ERROR_UNSUPPORTED, "%s: its header is larger than the limit of %d bytes", r->in->path,
             MAX_HEADER_BYTES);
    return !failed(r->f);
}

static bool read_bytes(cursor *r, void *to, uint64_t count) {
    if (!has_ahead(r, count, 1)) return false;
    for (int64_t done = 0, part; done < (int64_t)count; done += part, r->at += part) {
        if (r->at == r->window_end) {
            r->window_first = r->at;
            r->window_end = smaller(r->at + (int64_t)sizeof r->window, r->in->size);
            if (!input_read_at(r->f, r->in, r->at, r->window, (size_t)(r->window_end - r->at))) return false;
        }
        part = smaller((int64_t)count - done, r->window_end - r->at);
        memcpy((char *)to + done, r->window + (r->at - r->window_first), (size_t)part);
    }
    return true;
}

static uint64_t read_word(cursor *r, size_t bytes) {
    uint64_t word = 0;
    return read_bytes(r, &word, bytes) ? word : 0;
}

static void read_name(cursor *r, char name[MAX_NAME_BYTES + 1]) {
    uint64_t size = read_word(r, 8);
    bool read = size <= MAX_NAME_BYTES && read_bytes(r, name, size);
    name[read ? size : 0] = '\0';
    if (!read || utf8_valid_length(name, strlen(name)) != size)
        fail(r->f, TD_ERROR_FORMAT, "%s: damaged: the name at byte %" PRId64 " is too long or is not text",
             r->in->path, r->at);
}

// These move bytes from the file to the last field.

static const char *keep_bytes(cursor *r, gguf_metadata *m, uint64_t count, int64_t bytes_each) {
    char *to =
        has_ahead(r, count, bytes_each) ? gguf_extend_field(r->f, m, count * (size_t)bytes_each) : NULL;
    return to && read_bytes(r, to, count * (size_t)bytes_each) ? to : NULL;
}

static uint64_t keep_word(cursor *r, gguf_metadata *m, size_t bytes) {
    uint64_t word = 0;
    const char *kept = keep_bytes(r, m, bytes, 1);
    if (kept) memcpy(&word, kept, bytes);
    return word;
}

static void keep_values(cursor *r, gguf_metadata *m, const char *key, uint64_t type, uint64_t count,
                        int nesting) {
    if (type >= GGUF_TYPE_COUNT)
        fail(r->f, TD_ERROR_FORMAT, "%s: \"%s\" has the unknown value type %" PRIu64, r->in->path, key, type);
    else if (nesting > MAX_NESTING)
        fail(r->f, TD_ERROR_UNSUPPORTED, "%s: \"%s\" nests more than %d arrays", r->in->path, key,
             MAX_NESTING);
    else if (type == GGUF_TEXT)
        for (; count > 0 && !failed(r->f); count--)
            keep_bytes(r, m, keep_word(r, m, 8), 1);
    else if (type == GGUF_ARRAY)
        for (; count > 0 && !failed(r->f); count--) {
            uint64_t item_type = keep_word(r, m, 4);
            keep_values(r, m, key, item_type, keep_word(r, m, 8), nesting + 1);
        }
    else
        keep_bytes(r, m, count, gguf_type_size((gguf_type)type));
}

static void read_field(cursor *r, td_tensor_file *file) {
    char key[MAX_NAME_BYTES + 1];
    read_name(r, key);
    if (td_tensor_file_find_metadata(file, key))
        fail(r->f, TD_ERROR_FORMAT, "%s: it has the key \"%s\" twice", r->in->path, key);
    uint64_t type = read_word(r, 4);
    gguf_begin_field(r->f, &file->gguf, key, (gguf_type)type);
    keep_values(r, &file->gguf, key, type, 1, 0);
    if (failed(r->f)) return;
    const gguf_field *field = &file->gguf.fields.items[file->gguf.fields.count - 1];
    char *shown = gguf_format((gguf_value){.f = r->f, .type = field->type, .bytes = field->bytes.items});
    if (shown) tensor_file_add_metadata(r->f, file, key, shown);
    td_free(shown);
}

static void set_type(failure *f, stored_tensor *t, uint64_t number) {
    const char *path = t->values.in->path;
    struct tensor_type type = number < LENGTH(tensor_types) ? tensor_types[number] : (struct tensor_type){0};
    const encoding_form *form = &encoding_forms[type.encoding];
    int64_t block = type.encoding ? form->block : type.block,
            bytes = type.encoding ? form->bytes : type.bytes;
    td_shape blocks = t->entry.shape;
    int64_t row = blocks.rank ? blocks.sizes[blocks.rank - 1] : 1;
    t->entry.dtype = type.dtype;
    t->entry.readable = !type.foreign_name;
    t->entry.dtype_name = type.encoding ? form->name : type.foreign_name;
    t->values.blocks = encoding_is_quantised(type.encoding) ? type.encoding : ENCODING_PLAIN;
    if (block == 0) {
        fail(f, TD_ERROR_UNSUPPORTED, "%s: \"%s\" has type number %" PRIu64 ", which Treadle does not know",
             path, t->entry.name, number);
    } else if (stored_bits(blocks, 32) < 0) {
        fail(f, TD_ERROR_FORMAT, "%s: damaged: \"%s\" is too large for a tensor", path, t->entry.name);
    } else if (row % block != 0) {
        fail(f, TD_ERROR_FORMAT,
             "%s: \"%s\" has rows of %" PRId64 ", which are not whole %s blocks of %" PRId64, path,
             t->entry.name, row, t->entry.dtype_name, block);
    } else {
        t->entry.bytes = stored_bits(blocks, 1) / block * bytes;
    }
}

// Its offset is from the start of the data, which is not known yet.
static void read_description(cursor *r, td_tensor_file *file) {
    char name[MAX_NAME_BYTES + 1];
    read_name(r, name);
    uint64_t rank = read_word(r, 4);
    if (td_tensor_file_find(file, name))
        fail(r->f, TD_ERROR_FORMAT, "%s: it has the tensor \"%s\" twice", r->in->path, name);
    if (rank > MAX_RANK)
        fail(r->f, TD_ERROR_FORMAT, "%s: \"%s\" has %" PRIu64 " axes; the format allows %d", r->in->path,
             name, rank, MAX_RANK);
    if (failed(r->f)) return;
    stored_tensor t = {.entry = {.name = name, .shape.rank = (int)rank}, .values.in = r->in};
    for (int axis = (int)rank - 1; axis >= 0; axis--) {
        uint64_t size = read_word(r, 8);
        t.entry.shape.sizes[axis] = size > INT64_MAX ? INT64_MAX : (int64_t)size;
    }
    set_type(r->f, &t, read_word(r, 4));
    uint64_t offset = read_word(r, 8);
    t.values.offset = offset > MAX_TENSOR_BYTES ? MAX_TENSOR_BYTES : (int64_t)offset;
    tensor_file_add(r->f, file, t);
}

// No two tensors share bytes, so that reading them all takes memory in proportion to the file.
static bool place_tensors(failure *f, td_tensor_file *file, const input *in, int64_t end) {
    int64_t alignment =
        gguf_integer_or(gguf_find(f, &file->gguf, ALIGNMENT_KEY), 1, INT32_MAX, USUAL_ALIGNMENT);
    if (failed(f)) return false;
    int64_t data_start = round_up(end, alignment);
    for (size_t i = 0; i < file->tensors.count; i++) {
        stored_tensor *t = &file->tensors.items[i];
        t->values.offset += data_start;
        if (t->values.offset < end || t->values.offset % alignment != 0)
            return fail(f, TD_ERROR_FORMAT, "%s: \"%s\" %s", in->path, t->entry.name,
                        t->values.offset < end ? "overlaps the data before it"
                                               : "does not start at a multiple of " ALIGNMENT_KEY);
        end = t->values.offset + t->entry.bytes;
    }
    return check_file_holds(f, in, end);
}

bool gguf_read_header(failure *f, td_tensor_file *file, const input *in) {
    file->format = "gguf";
    file->gguf.source = in->path;
    cursor r = {.f = f, .in = in};
    uint64_t version = read_word(&r, 8) >> 32;
    if (version != 0 && version % (1 << 24) == 0)
        fail(f, TD_ERROR_UNSUPPORTED, "%s: a big-endian GGUF file; use the little-endian one", in->path);
    else if (version != 2 && version != VERSION)
        fail(f, TD_ERROR_UNSUPPORTED, "%s: GGUF version %" PRIu64 "; Treadle reads 2 and 3", in->path,
             version);
    uint64_t tensors = read_word(&r, 8), keys = read_word(&r, 8);
    if (keys > MAX_KEYS || tensors > MAX_FILE_TENSORS)
        fail(f, TD_ERROR_FORMAT,
             "%s: damaged or too large: it claims %" PRIu64 " keys and %" PRIu64
             " tensors, and the limits are %d and %d",
             in->path, keys, tensors, MAX_KEYS, MAX_FILE_TENSORS);
    for (; keys > 0 && !failed(f); keys--)
        read_field(&r, file);
    for (; tensors > 0 && !failed(f); tensors--)
        read_description(&r, file);
    return place_tensors(f, file, in, r.at);
}

int64_t gguf_tensor_elements(const gguf_tensor *t) {
    return stored_bits(t->shape, 1);
}

static void write_word(failure *f, output *out, uint64_t word, size_t bytes) {
    output_write(f, out, &word, bytes);
}

static void write_name(failure *f, output *out, const char *name) {
    write_word(f, out, strlen(name), 8);
    output_write(f, out, name, strlen(name));
}

static uint64_t type_number(encoding e) {
    uint64_t number = 0;
    while (tensor_types[number].encoding != e)
        number++;
    return number;
}

bool gguf_write_header(failure *f, output *out, const gguf_metadata *m, const gguf_tensor *tensors,
                       size_t count) {
    output_write(f, out, GGUF_MAGIC, 4);
    write_word(f, out, VERSION, 4);
    write_word(f, out, count, 8);
    write_word(f, out, m->fields.count - gguf_present(gguf_find(f, m, ALIGNMENT_KEY)), 8);
    for (size_t i = 0; i < m->fields.count; i++) {
        const gguf_field *field = &m->fields.items[i];
        if (strcmp(field->key, ALIGNMENT_KEY) == 0) continue; // ours is the usual one
        write_name(f, out, field->key);
        write_word(f, out, field->type, 4);
        output_write(f, out, field->bytes.items, field->bytes.count);
    }
    int64_t offset = 0;
    for (size_t i = 0; i < count; i++) {
        const gguf_tensor *t = &tensors[i];
        write_name(f, out, t->name.text);
        write_word(f, out, (uint64_t)t->shape.rank, 4);
        for (int axis = t->shape.rank - 1; axis >= 0; axis--)
            write_word(f, out, (uint64_t)t->shape.sizes[axis], 8);
        write_word(f, out, type_number(t->encoding), 4);
        write_word(f, out, (uint64_t)offset, 8);
        offset += round_up(encoding_bytes(t->encoding, gguf_tensor_elements(t)), USUAL_ALIGNMENT);
    }
    return gguf_end_tensor(f, out);
}

bool gguf_end_tensor(failure *f, output *out) {
    static const char zeros[USUAL_ALIGNMENT];
    if (failed(f)) return false;
    return output_write(f, out, zeros,
                        (size_t)(round_up(output_size(out), USUAL_ALIGNMENT) - output_size(out)));
}
