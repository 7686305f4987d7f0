// NumPy's .npy: a magic string, a version, a length, a Python dict of that length, and the array's bytes.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "format/tensor_file.h"

enum {
    MAGIC_BYTES = sizeof NPY_MAGIC - 1,
    LENGTH_OFFSET = MAGIC_BYTES + 2,
    MAX_HEADER_BYTES = 1 << 20,
    DATA_ALIGNMENT = 64,
};

// A kind and a size in bytes. NumPy has no bf16.
static const char *const dtype_codes[DTYPE_COUNT] = {
    [TD_F32] = "f4", [TD_F64] = "f8", [TD_F16] = "f2", [TD_I8] = "i1",  [TD_I16] = "i2", [TD_I32] = "i4",
    [TD_I64] = "i8", [TD_U8] = "u1",  [TD_U16] = "u2", [TD_U32] = "u4", [TD_U64] = "u8", [TD_BOOL] = "b1",
};

// The dict is read by these, which each move `*at` past what they accept.

static bool accept(const char **at, const char *word) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, word, strlen(word)) != 0) return false;
    *at += strlen(word);
    return true;
}

typedef struct quoted {
    char text[32];
} quoted;

static bool accept_quoted(const char **at, quoted *q) {
    if (!accept(at, "'") && !accept(at, "\"")) return false;
    const char *end = strchr(*at, (*at)[-1]);
    if (!end) return false;
    snprintf(q->text, sizeof q->text, "%.*s", (int)(end - *at), *at);
    *at = end + 1;
    return true;
}

// Counts axes past the last that fits. Python 2 wrote an L after a size.
static bool accept_shape(const char **at, td_shape *shape) {
    if (!accept(at, "(")) return false;
    for (shape->rank = 0; !accept(at, ")"); shape->rank++) {
        int64_t size = 0;
        if (**at < '0' || **at > '9') return false;
        for (; **at >= '0' && **at <= '9'; ++*at)
            size = smaller(10 * size + (**at - '0'), MAX_TENSOR_BYTES + 1);
        if (shape->rank < TD_MAX_RANK) shape->sizes[shape->rank] = size;
        accept(at, "L");
        if (!accept(at, ",") && **at != ')') return false;
    }
    return true;
}

typedef struct description {
    quoted dtype;
    bool structured;
    bool column_major;
    td_shape shape;
} description;

static bool accept_dict(const char *at, description *d) {
    bool has_dtype = false, has_order = false, has_shape = false;
    if (!accept(&at, "{")) return false;
    while (!accept(&at, "}")) {
        quoted key;
        bool known = false;
        if (!accept_quoted(&at, &key) || !accept(&at, ":")) return false;
        if (strcmp(key.text, "descr") == 0) {
            d->structured = accept(&at, "[");
            known = has_dtype = !d->structured && accept_quoted(&at, &d->dtype);
        } else if (strcmp(key.text, "fortran_order") == 0) {
            d->column_major = accept(&at, "True");
            known = has_order = d->column_major || accept(&at, "False");
        } else if (strcmp(key.text, "shape") == 0) {
            known = has_shape = accept_shape(&at, &d->shape);
        }
        if (!known || (!accept(&at, ",") && *at != '}')) return false;
    }
    return has_dtype && has_order && has_shape;
}

static bool read_description(failure *f, const input *in, description *d, int64_t *data_start) {
    uint8_t version[2];
    uint32_t length = 0;
    if (!input_read_at(f, in, MAGIC_BYTES, version, sizeof version)) return false;
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return fail(f, TD_ERROR_UNSUPPORTED, "%s: .npy version %d.%d; Treadle reads 1.0 to 3.0", in->path,
                    version[0], version[1]);
    int64_t length_bytes = version[0] == 1 ? 2 : 4;
    if (!input_read_at(f, in, LENGTH_OFFSET, &length, (size_t)length_bytes)) return false;
    if (length > MAX_HEADER_BYTES)
        return fail(f, TD_ERROR_FORMAT, "%s: a .npy header of %" PRIu32 " bytes; the limit is %d", in->path,
                    length, MAX_HEADER_BYTES);
    *data_start = LENGTH_OFFSET + length_bytes + length;

    char *text = allocate_zeroed(f, length + 1, 1);
    if (input_read_at(f, in, LENGTH_OFFSET + length_bytes, text, length) && !accept_dict(text, d)) {
        if (d->structured)
            fail(f, TD_ERROR_UNSUPPORTED, "%s: a structured array; save each field as an array of its own",
                 in->path);
        fail(f, TD_ERROR_FORMAT, "%s: the .npy header is not a dict of descr, fortran_order and shape",
             in->path);
    }
    td_free(text);
    return !failed(f);
}

static bool read_dtype(failure *f, const char *text, stored_tensor *t) {
    const char *code = text + (*text && strchr("<>|=", *text));
    t->values.big_endian = *text == '>';
    for (t->entry.dtype = 0; dtype_is_valid(t->entry.dtype); t->entry.dtype++)
        if (dtype_codes[t->entry.dtype] && strcmp(code, dtype_codes[t->entry.dtype]) == 0) return true;
    return fail(
        f, TD_ERROR_UNSUPPORTED,
        "%s: NumPy's dtype '%s' is not one of Treadle's; save floats of up to 64 bits, integers or bools",
        t->values.in->path, text);
}

// As in NumPy, bytes after the array are left alone: they may be another array, saved to the same file.
bool npy_read_header(failure *f, td_tensor_file *file, const input *in) {
    description d = {0};
    stored_tensor t = {.entry = {.name = NPY_ARRAY_NAME, .readable = true}, .values.in = in};
    file->format = "npy";
    if (!read_description(f, in, &d, &t.values.offset) || !read_dtype(f, d.dtype.text, &t)) return false;
    if (d.shape.rank > TD_MAX_RANK)
        return fail(f, TD_ERROR_UNSUPPORTED, "%s: the array has %d axes; Treadle takes at most %d", in->path,
                    d.shape.rank, TD_MAX_RANK);
    int64_t bits = stored_bits(d.shape, 8 * dtype_size(t.entry.dtype));
    if (bits < 0) return fail(f, TD_ERROR_FORMAT, "%s: the array's shape is too large", in->path);
    t.entry.shape = d.shape;
    t.entry.bytes = bits / 8;
    t.values.column_major = d.column_major;
    return check_file_holds(f, in, t.values.offset + t.entry.bytes) && tensor_file_add(f, file, t);
}

td_tensor *td_load_npy(td_context *c, const char *path) {
    if (!check_file_call(c, "load_npy", path)) return NULL;
    td_tensor_file *file = td_tensor_file_open(c, path);
    if (file && strcmp(file->format, "npy") != 0)
        td_fail(c, TD_ERROR_FORMAT, "%s: its format is %s, not .npy", path, file->format);
    td_tensor *x = td_tensor_file_read(c, file, NPY_ARRAY_NAME);
    td_tensor_file_close(file);
    return x;
}

// Version 1.0, whose length has room for any shape.
static void write_header(failure *f, output *out, td_dtype dtype, const layout *l) {
    short_text sizes = shape_text(l->rank, l->sizes);
    char dict[sizeof sizes.text + 64];
    int length = snprintf(dict, sizeof dict, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                          dtype_size(dtype) == 1 ? '|' : '<', dtype_codes[dtype], (int)strlen(sizes.text) - 2,
                          sizes.text + 1, l->rank == 1 ? "," : "");
    uint16_t padded =
        (uint16_t)(round_up(LENGTH_OFFSET + 2 + length + 1, DATA_ALIGNMENT) - LENGTH_OFFSET - 2);
    output_write(f, out, NPY_MAGIC "\x01\x00", LENGTH_OFFSET);
    output_write(f, out, &padded, sizeof padded);
    output_print(f, out, "%-*s\n", padded - 1, dict);
}

void npy_write(td_context *c, output *out, td_tensor *x) {
    td_dtype dtype = x->layout.dtype == TD_BF16 ? TD_F32 : x->layout.dtype;
    write_header(&c->failure, out, dtype, &x->layout);
    transfer_out(c, out, x, dtype);
}

void td_save_npy(td_context *c, const char *path, td_tensor *x) {
    if (!check_file_call(c, "save_npy", path) || !check_tensor(c, "save_npy", "x", x)) return;
    output *out = output_begin(&c->failure, path);
    npy_write(c, out, x);
    output_end(&c->failure, out);
}
