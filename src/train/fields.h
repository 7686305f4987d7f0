// Tables that describe a struct's members, so that they can be checked, recorded and read back by name.
#pragma once

#include "format/json.h"

typedef enum field_kind { FIELD_INTEGER, FIELD_NUMBER, FIELD_CHOICE } field_kind; // int64_t, double, text

// An empty entry ends a table.
typedef struct field {
    const char *name;
    size_t offset;
    field_kind kind;
    bool may_be_zero;           // whether it takes TD_ZERO
    double most;                // of an integer or a number; 0: no limit
    const char *const *choices; // ending in NULL
} field;

static inline void *field_in(const field *f, const void *owner) {
    return (char *)owner + f->offset;
}

// An integer or a number; or a choice's position from 1, with 0 for NULL and -1 for any other text.
double field_value(const field *f, const void *owner);

// The position of `text` in `choices`, or -1.
int choice_index(const char *const *choices, const char *text);

// Sets a JSON object's members from a struct's, or the other way round. Choices that are read are the
// table's own texts.
void fields_write(const field *table, const void *owner, json object);
void fields_read(const field *table, void *owner, json object);
