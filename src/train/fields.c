// A struct's members to and from JSON.
#include "train/fields.h"

#include <string.h>

int choice_index(const char *const *choices, const char *text) {
    for (int i = 0; text && choices[i]; i++)
        if (strcmp(choices[i], text) == 0) return i;
    return -1;
}

double field_value(const field *f, const void *owner) {
    const void *member = field_in(f, owner);
    if (f->kind == FIELD_INTEGER) return (double)*(const int64_t *)member;
    if (f->kind == FIELD_NUMBER) return *(const double *)member;
    const char *text = *(const char *const *)member;
    int index = choice_index(f->choices, text);
    return !text ? 0 : index < 0 ? -1 : index + 1;
}

void fields_write(const field *table, const void *owner, json object) {
    for (const field *f = table; f->name; f++) {
        const void *member = field_in(f, owner);
        switch (f->kind) {
        case FIELD_INTEGER: json_put_integer(object, f->name, *(const int64_t *)member); break;
        case FIELD_NUMBER: json_put_number(object, f->name, *(const double *)member); break;
        case FIELD_CHOICE: json_put_text(object, f->name, *(const char *const *)member); break;
        }
    }
}

static const char *read_choice(const field *f, json value) {
    if (!json_present(value)) return NULL;
    int index = choice_index(f->choices, json_text(value));
    if (index < 0) json_fail(value, TD_ERROR_UNSUPPORTED, "is not one that this version knows");
    return index < 0 ? NULL : f->choices[index];
}

void fields_read(const field *table, void *owner, json object) {
    for (const field *f = table; f->name; f++) {
        void *member = field_in(f, owner);
        json value = json_field(object, f->name);
        switch (f->kind) {
        case FIELD_INTEGER:
            *(int64_t *)member =
                json_integer(value, f->may_be_zero ? -1 : 0, f->most ? (int64_t)f->most : INT64_MAX);
            break;
        case FIELD_NUMBER: *(double *)member = json_number(value); break;
        case FIELD_CHOICE: *(const char **)member = read_choice(f, value); break;
        }
    }
}
