// Building JSON, and turning it into text.
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "format/json.h"

static void out_of_memory(failure *f) {
    fail(f, TD_ERROR_MEMORY, "out of memory: could not build JSON");
}

json json_new(failure *f) {
    json root = {.f = f, .value = failed(f) ? NULL : json_object_new_object(), .source = "JSON"};
    if (!root.value) out_of_memory(f);
    return root;
}

// Gives `value` to `parent`, or frees it. NULL stands for null.
static bool attach(json parent, const char *key, json_object *value) {
    if (json_expect(parent, key ? json_type_object : json_type_array)) {
        if ((key ? json_object_object_add(parent.value, key, value)
                 : json_object_array_add(parent.value, value)) == 0)
            return true;
        out_of_memory(parent.f);
    }
    json_object_put(value);
    return false;
}

// The same for a value that was just made, for which NULL means that memory ran out.
static json attach_new(json parent, const char *key, json_object *value) {
    if (!value) out_of_memory(parent.f);
    parent.value = attach(parent, key, value) ? value : NULL;
    return parent;
}

json json_put_object(json parent, const char *key) {
    return attach_new(parent, key, json_object_new_object());
}

json json_put_array(json parent, const char *key) {
    return attach_new(parent, key, json_object_new_array());
}

void json_put_integer(json parent, const char *key, int64_t value) {
    attach_new(parent, key, json_object_new_int64(value));
}

// A whole value keeps its ".0", since Python reads "1" as an int and some configurations refuse that.
void json_put_number(json parent, const char *key, double value) {
    if (!isfinite(value)) {
        json_put_null(parent, key);
        return;
    }
    number_text digits = number_text_of(value);
    char text[sizeof digits.text + 2];
    snprintf(text, sizeof text, "%s%s", digits.text, strpbrk(digits.text, ".e") ? "" : ".0");
    attach_new(parent, key, json_object_new_double_s(value, text));
}

void json_put_boolean(json parent, const char *key, bool value) {
    attach_new(parent, key, json_object_new_boolean(value));
}

void json_put_text(json parent, const char *key, const char *text) {
    if (text)
        attach_new(parent, key, json_object_new_string(text));
    else
        json_put_null(parent, key);
}

void json_put_null(json parent, const char *key) {
    attach(parent, key, NULL);
}

void json_put_value(json parent, const char *key, json value) {
    attach(parent, key, json_object_get(value.value));
}

// When its buffer cannot grow, json-c leaves a piece out, and only errno tells. malloc may also set that on
// its way to succeeding, so there is a second try, which finds the buffer grown.
static const char *whole_text(json j, int style, size_t *size) {
    for (int tries = 0; tries < 2; tries++) {
        errno = 0;
        const char *text = json_object_to_json_string_length(j.value, style, size);
        if (errno != ENOMEM) return text;
    }
    return NULL;
}

// JSON_KEY_NUL goes back to its escape. Any other byte that is not UTF-8 would make a file that no one reads.
static char *serialise(json j, int style) {
    if (failed(j.f)) return NULL;
    size_t size;
    const char *raw = whole_text(j, style | JSON_C_TO_STRING_NOSLASHESCAPE, &size);
    if (!raw) {
        out_of_memory(j.f);
        return NULL;
    }
    size_t escapes = 0;
    for (const char *at = raw; (at = strstr(at, JSON_KEY_NUL)); at++)
        escapes++;
    char *text = allocate(j.f, size + 4 * escapes + 1), *end = text;
    if (!text) return NULL;
    for (const char *nul; (nul = strstr(raw, JSON_KEY_NUL)); raw = nul + 2)
        end = stpcpy(mempcpy(end, raw, (size_t)(nul - raw)), "\\u0000");
    size = (size_t)(stpcpy(end, raw) - text);

    size_t valid = utf8_valid_length(text, size), start = valid;
    if (valid == size) return text;
    while (start > 0 && text[start - 1] != '"' && valid - start < 60)
        start--;
    fail(j.f, TD_ERROR_ARGUMENT, "%s: text must be UTF-8, but byte 0x%02X follows \"%.*s\"", j.source,
         (unsigned char)text[valid], (int)(valid - start), text + start);
    td_free(text);
    return NULL;
}

char *json_format(json j) {
    return serialise(j, JSON_C_TO_STRING_PLAIN);
}

bool json_write(json j, output *out) {
    j.source = output_path(out);
    char *text = serialise(j, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED);
    bool written = text && output_write(j.f, out, text, strlen(text)) && output_write(j.f, out, "\n", 1);
    td_free(text);
    return written;
}
