// Reading and building GGUF metadata. Values stay as the file's bytes, so a vocabulary takes no more memory
// than it does there.
#include "format/gguf_metadata.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"

// A text is its size and its bytes. An array is its items' type, their count, and the items.
enum { SIZE_BYTES = 8, TYPE_BYTES = 4 };

int64_t gguf_type_size(gguf_type type) {
    static const uint8_t sizes[GGUF_TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return sizes[type];
}

static void free_field(gguf_field *field) {
    td_free(field->key);
    td_free(field->bytes.items);
}

void gguf_metadata_free(gguf_metadata *m) {
    for (size_t i = 0; i < m->fields.count; i++)
        free_field(&m->fields.items[i]);
    td_free(m->fields.items);
    *m = (gguf_metadata){0};
}

static gguf_field *field_named(const gguf_metadata *m, const char *key) {
    for (size_t i = 0; i < m->fields.count; i++)
        if (strcmp(m->fields.items[i].key, key) == 0) return &m->fields.items[i];
    return NULL;
}

gguf_value gguf_find(failure *f, const gguf_metadata *m, const char *key_format, ...) {
    gguf_value v = {.f = f, .source = m->source ? m->source : "GGUF metadata"};
    va_list arguments;
    va_start(arguments, key_format);
    text_format(v.key, sizeof v.key, key_format, arguments);
    va_end(arguments);
    const gguf_field *field = failed(f) ? NULL : field_named(m, v.key);
    if (field) {
        v.type = field->type;
        v.bytes = field->bytes.items;
    }
    return v;
}

bool gguf_fail(gguf_value v, td_status status, const char *format, ...) {
    char words[512];
    va_list arguments;
    va_start(arguments, format);
    text_format(words, sizeof words, format, arguments);
    va_end(arguments);
    return fail(v.f, status, "%s: \"%s\" %s", v.source, v.key, words);
}

static bool expect(const gguf_value *v, bool suits, const char *kind) {
    if (!v->bytes) gguf_fail(*v, TD_ERROR_FORMAT, "is missing");
    if (!suits) gguf_fail(*v, TD_ERROR_FORMAT, "must be %s", kind);
    return v->bytes && suits && !failed(v->f);
}

static uint64_t word_at(const char *bytes, int64_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, (size_t)size);
    return word;
}

static bool is_signed(gguf_type type) {
    return type == GGUF_I8 || type == GGUF_I16 || type == GGUF_I32 || type == GGUF_I64;
}

static bool is_integer(gguf_type type) {
    return type <= GGUF_I32 || type == GGUF_U64 || type == GGUF_I64;
}

int64_t gguf_integer(gguf_value v, int64_t least, int64_t most) {
    if (!expect(&v, is_integer(v.type), "an integer")) return 0;
    int64_t size = gguf_type_size(v.type), unused = 64 - 8 * size;
    uint64_t word = word_at(v.bytes, size);
    int64_t value = is_signed(v.type)  ? (int64_t)(word << unused) >> unused
                    : word > INT64_MAX ? INT64_MAX
                                       : (int64_t)word;
    if (value >= least && value <= most) return value;
    return gguf_fail(v, TD_ERROR_FORMAT, "is %" PRId64 "; it must be from %" PRId64 " to %" PRId64, value,
                     least, most);
}

static double shortest_decimal(float x) {
    for (int places = 0; places <= 22; places++) { // powers of ten are exact up to there
        double decimal = round(x * pow(10, places)) / pow(10, places);
        if ((float)decimal == x) return decimal;
    }
    return x;
}

double gguf_number(gguf_value v) {
    if (is_integer(v.type) && v.bytes) return (double)gguf_integer(v, INT64_MIN, INT64_MAX);
    if (!expect(&v, v.type == GGUF_F32 || v.type == GGUF_F64, "a number")) return 0;
    union {
        uint64_t word;
        float narrow;
        double wide;
    } x = {word_at(v.bytes, gguf_type_size(v.type))};
    return v.type == GGUF_F32 ? shortest_decimal(x.narrow) : x.wide;
}

bool gguf_boolean(gguf_value v) {
    return expect(&v, v.type == GGUF_BOOL, "true or false") && *v.bytes;
}

const char *gguf_text_bytes(gguf_value v, size_t *size) {
    bool there = expect(&v, v.type == GGUF_TEXT, "a text");
    *size = there ? word_at(v.bytes, SIZE_BYTES) : 0;
    return there ? v.bytes + SIZE_BYTES : "";
}

const char *gguf_text(gguf_value v) {
    size_t size;
    return gguf_text_bytes(v, &size);
}

int64_t gguf_integer_or(gguf_value v, int64_t least, int64_t most, int64_t fallback) {
    return gguf_present(v) ? gguf_integer(v, least, most) : fallback;
}

double gguf_number_or(gguf_value v, double fallback) {
    return gguf_present(v) ? gguf_number(v) : fallback;
}

bool gguf_boolean_or(gguf_value v, bool fallback) {
    return gguf_present(v) ? gguf_boolean(v) : fallback;
}

const char *gguf_text_or(gguf_value v, const char *fallback) {
    return gguf_present(v) ? gguf_text(v) : fallback;
}

gguf_items gguf_items_of(gguf_value array) {
    gguf_items items = {.index = -1, .item = array};
    if (!expect(&array, array.type == GGUF_ARRAY, "an array")) return items;
    items.item.type = (gguf_type)word_at(array.bytes, TYPE_BYTES);
    items.count = (int64_t)word_at(array.bytes + TYPE_BYTES, SIZE_BYTES);
    items.item.bytes += TYPE_BYTES + SIZE_BYTES;
    return items;
}

static const char *end_of(gguf_type type, const char *bytes) {
    if (type == GGUF_TEXT) return bytes + SIZE_BYTES + word_at(bytes, SIZE_BYTES);
    if (type != GGUF_ARRAY) return bytes + gguf_type_size(type);
    const char *end = bytes + TYPE_BYTES + SIZE_BYTES;
    for (uint64_t left = word_at(bytes + TYPE_BYTES, SIZE_BYTES); left > 0; left--)
        end = end_of((gguf_type)word_at(bytes, TYPE_BYTES), end);
    return end;
}

bool gguf_next(gguf_items *items) {
    if (failed(items->item.f) || items->index + 1 >= items->count) return false;
    if (++items->index > 0) items->item.bytes = end_of(items->item.type, items->item.bytes);
    return true;
}

static char *format_array(gguf_value array) {
    enum { SHOWN = 8 };
    gguf_items items = gguf_items_of(array);
    const char *quote = items.item.type == GGUF_TEXT ? "\"" : "";
    char *text = allocate_text(array.f, "[");
    while (gguf_next(&items) && items.index < SHOWN) {
        char *item = gguf_format(items.item), *before = text;
        text = item
                   ? allocate_text(array.f, "%s%s%s%s%s", before, items.index ? ", " : "", quote, item, quote)
                   : NULL;
        td_free(item);
        td_free(before);
    }
    char *whole = !text ? NULL
                  : items.count > SHOWN
                      ? allocate_text(array.f, "%s, ... (%" PRId64 " in all)]", text, items.count)
                      : allocate_text(array.f, "%s]", text);
    td_free(text);
    return whole;
}

char *gguf_format(gguf_value v) {
    if (!expect(&v, true, "")) return NULL;
    if (v.type == GGUF_ARRAY) return format_array(v);
    if (v.type == GGUF_BOOL) return allocate_text(v.f, "%s", gguf_boolean(v) ? "true" : "false");
    if (v.type == GGUF_U64) return allocate_text(v.f, "%" PRIu64, word_at(v.bytes, sizeof(uint64_t)));
    if (is_integer(v.type)) return allocate_text(v.f, "%" PRId64, gguf_integer(v, INT64_MIN, INT64_MAX));
    if (v.type != GGUF_TEXT) return allocate_text(v.f, "%s", number_text_of(gguf_number(v)).text);
    size_t size;
    const char *bytes = gguf_text_bytes(v, &size);
    return allocate_text(v.f, "%.*s", (int)utf8_valid_length(bytes, size), bytes);
}

void gguf_begin_field(failure *f, gguf_metadata *m, const char *key, gguf_type type) {
    gguf_field field = {.key = allocate_text(f, "%s", key), .type = type};
    if (!field.key || !LIST_PUSH(f, m->fields, field)) td_free(field.key);
}

char *gguf_extend_field(failure *f, gguf_metadata *m, size_t bytes) {
    if (failed(f)) return NULL;
    gguf_field *field = &m->fields.items[m->fields.count - 1];
    if (!LIST_RESERVE(f, field->bytes, bytes + 1)) return NULL;
    field->bytes.count += bytes;
    field->bytes.items[field->bytes.count] = '\0';
    return field->bytes.items + field->bytes.count - bytes;
}

static void append(failure *f, gguf_metadata *m, const void *bytes, size_t size) {
    char *to = gguf_extend_field(f, m, size);
    if (to && size) memcpy(to, bytes, size);
}

// Starts a value with its first bytes.
static void put(failure *f, gguf_metadata *m, const char *key, gguf_type type, const void *bytes,
                size_t size) {
    if (failed(f)) return;
    if (key) {
        gguf_field *old = field_named(m, key);
        if (old) {
            free_field(old);
            memmove(old, old + 1, (size_t)(m->fields.items + --m->fields.count - old) * sizeof *old);
        }
        gguf_begin_field(f, m, key, type);
    } else {
        char *count = m->fields.items[m->fields.count - 1].bytes.items + TYPE_BYTES;
        memcpy(count, &(uint64_t){word_at(count, SIZE_BYTES) + 1}, SIZE_BYTES);
    }
    append(f, m, bytes, size);
}

void gguf_put_integer(failure *f, gguf_metadata *m, const char *key, gguf_type type, int64_t value) {
    put(f, m, key, type, &value, (size_t)gguf_type_size(type));
}

void gguf_put_number(failure *f, gguf_metadata *m, const char *key, double value) {
    put(f, m, key, GGUF_F32, &(float){(float)value}, sizeof(float));
}

void gguf_put_boolean(failure *f, gguf_metadata *m, const char *key, bool value) {
    put(f, m, key, GGUF_BOOL, &value, 1);
}

void gguf_put_text_bytes(failure *f, gguf_metadata *m, const char *key, const char *bytes, size_t size) {
    put(f, m, key, GGUF_TEXT, &(uint64_t){size}, SIZE_BYTES);
    append(f, m, bytes, size);
}

void gguf_put_text(failure *f, gguf_metadata *m, const char *key, const char *text) {
    if (!failed(f)) gguf_put_text_bytes(f, m, key, text, strlen(text));
}

void gguf_put_array(failure *f, gguf_metadata *m, const char *key, gguf_type item_type) {
    put(f, m, key, GGUF_ARRAY, &(uint32_t){item_type}, TYPE_BYTES);
    append(f, m, &(uint64_t){0}, SIZE_BYTES);
}

void gguf_put_field(failure *f, gguf_metadata *m, const gguf_field *field) {
    put(f, m, field->key, field->type, field->bytes.items, field->bytes.count);
}
