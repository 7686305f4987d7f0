// The metadata of a GGUF file, as read or to be written: typed values whose errors name the file and the key.
// Each call does nothing once `f` has failed.
#pragma once

#include "base/memory.h"

// The format's own numbers.
typedef enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_TEXT,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT
} gguf_type;

typedef struct gguf_field {
    char *key;
    gguf_type type;
    LIST(char) bytes; // as in the file, and well formed. A zero byte follows them
} gguf_field;

// The zero value is empty, and gguf_metadata_free releases it.
typedef struct gguf_metadata {
    const char *source; // the file's name, for errors. Borrowed
    LIST(gguf_field) fields;
} gguf_metadata;

void gguf_metadata_free(gguf_metadata *m);

// A value, which borrows from its metadata.
typedef struct gguf_value {
    failure *f;
    const char *source;
    char key[96];
    gguf_type type;
    const char *bytes; // NULL for a missing key, and after a failure
} gguf_value;

// The value of a key, such as ("%s.block_count", "llama").
gguf_value gguf_find(failure *f, const gguf_metadata *m, const char *key_format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool gguf_present(gguf_value v) {
    return v.bytes != NULL;
}

// A value that must be there. Otherwise these fail, and return 0, false or "".
int64_t gguf_integer(gguf_value v, int64_t least, int64_t most); // of any width
double gguf_number(gguf_value v);                                // an f32 as its shortest decimal
bool gguf_boolean(gguf_value v);
const char *gguf_text(gguf_value v); // not for an array's item, which has no zero byte after it

// Any text's bytes, which need not be UTF-8.
const char *gguf_text_bytes(gguf_value v, size_t *size);

// The same for one that may be absent.
int64_t gguf_integer_or(gguf_value v, int64_t least, int64_t most, int64_t fallback);
double gguf_number_or(gguf_value v, double fallback);
bool gguf_boolean_or(gguf_value v, bool fallback);
const char *gguf_text_or(gguf_value v, const char *fallback);

// An array that must be there, in order:
//
//   for (gguf_items tokens = gguf_items_of(value); gguf_next(&tokens);)
//       bytes = gguf_text_bytes(tokens.item, &size);
typedef struct gguf_items {
    int64_t count, index; // index is the item's
    gguf_value item;
} gguf_items;

gguf_items gguf_items_of(gguf_value array);
bool gguf_next(gguf_items *items); // false past the end, or once `f` has failed

// Fails with `SOURCE: "KEY" ` and then your words. Returns false.
bool gguf_fail(gguf_value v, td_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));

// A value as JSON would show it, but a text as it is and a long array by its first items. Yours to td_free.
char *gguf_format(gguf_value v);

// Each gguf_put sets a key, or, with a NULL key, appends to the array that was put last, whose type it has.
void gguf_put_integer(failure *f, gguf_metadata *m, const char *key, gguf_type type, int64_t value);
void gguf_put_number(failure *f, gguf_metadata *m, const char *key, double value); // as f32
void gguf_put_boolean(failure *f, gguf_metadata *m, const char *key, bool value);
void gguf_put_text(failure *f, gguf_metadata *m, const char *key, const char *text);
void gguf_put_text_bytes(failure *f, gguf_metadata *m, const char *key, const char *bytes, size_t size);
void gguf_put_array(failure *f, gguf_metadata *m, const char *key, gguf_type item_type);
void gguf_put_field(failure *f, gguf_metadata *m, const gguf_field *field); // a copy

// For the reader: a new, empty field, and more bytes at the end of the last field, for you to fill.
void gguf_begin_field(failure *f, gguf_metadata *m, const char *key, gguf_type type);
char *gguf_extend_field(failure *f, gguf_metadata *m, size_t bytes);

int64_t gguf_type_size(gguf_type type); // 0 for a text or an array
