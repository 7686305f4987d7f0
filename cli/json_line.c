// JSON lines on standard output, valid whatever they are given.
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "terminal.h"

enum { REPLACEMENT_CHARACTER = 0xFFFD };

// A NULL value is null.
static json_object *put(json_object *parent, const char *key, json_object *value) {
    or_exit(parent);
    if ((key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value)) != 0)
        or_exit(NULL);
    return value;
}

void put_integer(json_object *parent, const char *key, int64_t value) {
    put(parent, key, or_exit(json_object_new_int64(value)));
}

// In the fewest digits that read back as the same number.
void put_number(json_object *parent, const char *key, double value) {
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    put(parent, key, isfinite(value) ? or_exit(json_object_new_double_s(value, text)) : NULL);
}

void put_float(json_object *parent, const char *key, float value) {
    char text[32];
    snprintf(text, sizeof text, "%.*g", FLT_DECIMAL_DIG, value);
    put(parent, key, isfinite(value) ? or_exit(json_object_new_double_s(value, text)) : NULL);
}

void put_boolean(json_object *parent, const char *key, bool value) {
    put(parent, key, or_exit(json_object_new_boolean(value)));
}

void put_bytes(json_object *parent, const char *key, const char *text, size_t size) {
    put(parent, key, or_exit(json_object_new_string_len(text ? text : "", text ? (int)size : 0)));
}

void put_text(json_object *parent, const char *key, const char *text) {
    put(parent, key, text ? or_exit(json_object_new_string(text)) : NULL);
}

json_object *put_array(json_object *parent, const char *key) {
    return put(parent, key, or_exit(json_object_new_array()));
}

void put_shape(json_object *parent, const char *key, td_shape shape) {
    json_object *sizes = put_array(parent, key);
    for (int axis = 0; axis < shape.rank; axis++)
        put_integer(sizes, NULL, shape.sizes[axis]);
}

json_object *put_object(json_object *parent, const char *key) {
    return put(parent, key, or_exit(json_object_new_object()));
}

// json-c escapes only ASCII's first 32 controls. The rest can act on a terminal too, and U+0085, U+2028 and
// U+2029 end a line for some readers. All of them can only be inside a string.
static bool needs_escape(int32_t character) {
    return character == 0x2028 || character == 0x2029 || (character >= 0x20 && character_acts(character));
}

char *json_line(json_object *line, size_t *line_size) {
    size_t size = 0, escapable = 0;
    const char *raw = NULL;
    for (int tries = 0; tries < 2 && !raw; tries++) { // only errno tells that json-c has left a piece out
        errno = 0;
        raw = json_object_to_json_string_length(or_exit(line), JSON_C_TO_STRING_NOSLASHESCAPE, &size);
        if (errno == ENOMEM) raw = NULL;
    }
    raw = or_exit((void *)raw);
    for (size_t at = 0; at < size; at++)
        escapable += (unsigned char)raw[at] >= 0x7F;
    char *text = or_exit(malloc(size + escapable * strlen("uFFFD") + 1)), *end = text;
    for (size_t at = 0, length; at < size; at += length ? length : 1) {
        int32_t character;
        length = next_character(raw + at, size - at, &character);
        if (length && !needs_escape(character))
            end = mempcpy(end, raw + at, length);
        else
            end += sprintf(end, "\\u%04x", length ? (unsigned)character : REPLACEMENT_CHARACTER);
    }
    *end++ = '\n';
    *line_size = (size_t)(end - text);
    json_object_put(line);
    return text;
}

void print_json(json_object *line) {
    size_t size;
    char *text = json_line(line, &size);
    print_bytes(text, size);
    free(text);
}
