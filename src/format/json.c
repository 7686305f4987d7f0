// Reading JSON's fields.
#include "format/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

json json_read(failure *f, const char *path) {
    size_t size = 0;
    char *text = file_read(f, path, JSON_MAX_BYTES, &size);
    json root = json_parse(f, path, text, size);
    td_free(text);
    if (json_expect(root, json_type_object)) return root;
    json_release(root);
    root.value = NULL;
    return root;
}

void json_release(json root) {
    json_object_put(root.value);
}

bool json_fail(json j, td_status status, const char *format, ...) {
    char words[512];
    va_list arguments;
    va_start(arguments, format);
    text_format(words, sizeof words, format, arguments);
    va_end(arguments);
    return *j.path ? fail(j.f, status, "%s: \"%s\" %s", j.source, j.path, words)
                   : fail(j.f, status, "%s: the JSON %s", j.source, words);
}

static bool wrong_value(json j, const char *expected) {
    if (failed(j.f)) return false;
    if (!j.value) return json_fail(j, TD_ERROR_FORMAT, "is missing or null; it must be %s", expected);
    const char *found = json_is(j, json_type_object)  ? "an object"
                        : json_is(j, json_type_array) ? "a list"
                                                      : json_object_to_json_string(j.value);
    if (!found) return fail(j.f, TD_ERROR_MEMORY, "out of memory: could not read JSON");
    return json_fail(j, TD_ERROR_FORMAT, "must be %s, not %.*s", expected,
                     (int)utf8_valid_length(found, strnlen(found, 60)), found);
}

bool json_expect(json j, json_type type) {
    static const char *const words[] = {
        [json_type_null] = "null",        [json_type_boolean] = "true or false",
        [json_type_double] = "a number",  [json_type_int] = "a whole number",
        [json_type_object] = "an object", [json_type_array] = "a list",
        [json_type_string] = "a string",
    };
    return !failed(j.f) && (json_is(j, type) || wrong_value(j, words[type]));
}

// A path that is too long is cut, since it only serves messages.
__attribute__((format(printf, 2, 3))) static void extend_path(json *j, const char *format, ...) {
    size_t length = strlen(j->path);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(j->path + length, sizeof j->path - length, format, arguments);
    va_end(arguments);
}

json json_field(json object, const char *key) {
    json field = object;
    bool there = object.value && json_expect(object, json_type_object);
    field.value = there ? json_object_object_get(object.value, key) : NULL;
    extend_path(&field, "%s%s", *object.path ? "." : "", key);
    return field;
}

size_t json_count(json array) {
    return array.value && json_expect(array, json_type_array) ? json_object_array_length(array.value) : 0;
}

json json_item(json array, size_t index) {
    json item = array;
    item.value = index < json_count(array) ? json_object_array_get_idx(array.value, index) : NULL;
    extend_path(&item, "[%zu]", index);
    return item;
}

// json-c saturates an integer past 64 bits, which the range then refuses unless it has no limit.
int64_t json_integer(json j, int64_t least, int64_t most) {
    if (failed(j.f)) return 0;
    bool whole = json_is(j, json_type_int);
    if (json_is(j, json_type_double)) {
        double number = json_object_get_double(j.value);
        whole = isfinite(number) && number == floor(number);
    }
    int64_t value = whole ? json_object_get_int64(j.value) : 0;
    if (whole && value >= least && value <= most) return value;

    char expected[96] = "a whole number";
    if (whole && value < least) snprintf(expected, sizeof expected, "at least %" PRId64, least);
    if (whole && value > most) snprintf(expected, sizeof expected, "at most %" PRId64, most);
    return wrong_value(j, expected);
}

double json_number(json j) {
    if (failed(j.f)) return 0;
    return json_is(j, json_type_int) || json_expect(j, json_type_double) ? json_object_get_double(j.value)
                                                                         : 0;
}

bool json_boolean(json j) {
    return json_expect(j, json_type_boolean) && json_object_get_boolean(j.value);
}

const char *json_text(json j) {
    return json_expect(j, json_type_string) ? json_object_get_string(j.value) : "";
}

int64_t json_integer_or(json j, int64_t least, int64_t most, int64_t fallback) {
    return j.value ? json_integer(j, least, most) : fallback;
}

double json_number_or(json j, double fallback) {
    return j.value ? json_number(j) : fallback;
}

bool json_boolean_or(json j, bool fallback) {
    return j.value ? json_boolean(j) : fallback;
}

const char *json_text_or(json j, const char *fallback) {
    return j.value ? json_text(j) : fallback;
}
