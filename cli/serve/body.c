// A request's body as JSON, within limits.
#include <json-c/json_tokener.h>
#include <string.h>

#include "serve.h"

enum { MOST_DEPTH = 128, MOST_VALUES = 1000000, MOST_CONTAINERS = 100000 };

// json-c takes hundreds of bytes for each object or array, and dozens for each other value.
static bool check_values(const char *text, refusal *r) {
    size_t containers = 0, values = 0;
    for (bool quoted = false; *text; text++) {
        if (*text == '"') quoted = !quoted;
        containers += !quoted && (*text == '{' || *text == '[');
        values += !quoted && *text == ',';
        if (*text == '\\' && text[1]) text++;
    }
    return (containers <= MOST_CONTAINERS && values < MOST_VALUES) ||
           refuse_with(r, 413, NULL, NULL, "a request has at most %d values, and %d objects and arrays",
                       MOST_VALUES, MOST_CONTAINERS);
}

json_object *parse_body(const buffer *body, refusal *r) {
    const char *text = body->bytes ? body->bytes : "";
    size_t mark = strlen(BYTE_ORDER_MARK), start = strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
    size_t valid = valid_length(text, body->size);
    if (valid < body->size || strlen(text) < body->size) {
        refuse_field(r, NULL, "the body is not UTF-8 text at byte offset %zu", strnlen(text, valid));
        return NULL;
    }
    if (!check_values(text, r)) return NULL;
    json_tokener *tokener = or_exit(json_tokener_new_ex(MOST_DEPTH));
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *request = json_tokener_parse_ex(tokener, text + start, (int)(body->size - start) + 1);
    enum json_tokener_error error = json_tokener_get_error(tokener);
    if (error != json_tokener_success)
        refuse_field(r, NULL, "the body is not JSON: %s at byte offset %zu", json_tokener_error_desc(error),
                     start + json_tokener_get_parse_end(tokener));
    else if (!json_object_is_type(request, json_type_object))
        refuse_field(r, NULL, "the body must be a JSON object");
    json_tokener_free(tokener);
    return request;
}
