// Finding a field by its brackets, and reading simple values.
#include "format/json_scan.h"

#include <string.h>

// Returns false if none begins here.
static bool pass_comment(json_scan *s) {
    if (s->end - s->at < 2 || s->at[0] != '/' || (s->at[1] != '/' && s->at[1] != '*')) return false;
    const char *closing = s->at[1] == '/' ? "\n" : "*/";
    const char *found = memmem(s->at + 2, (size_t)(s->end - s->at - 2), closing, strlen(closing));
    s->at = found ? found + strlen(closing) : s->end;
    return true;
}

static void pass_space(json_scan *s) {
    do {
        while (s->at < s->end && (*s->at == ' ' || *s->at == '\n' || *s->at == '\r' || *s->at == '\t'))
            s->at++;
    } while (pass_comment(s));
}

bool json_scan_mark(json_scan *s, char mark) {
    pass_space(s);
    bool found = s->at < s->end && *s->at == mark;
    s->at += found;
    return found;
}

// From after an opening quote to the closing one, or to the end. Returns whether there were escapes.
static bool pass_string(json_scan *s) {
    bool escaped = false;
    for (; s->at < s->end && *s->at != '"'; s->at++)
        if (*s->at == '\\' && s->at + 1 < s->end) escaped = true, s->at++;
    return escaped;
}

// To the comma or bracket that follows a value. Returns false if there is none.
static bool pass_value(json_scan *s) {
    for (int64_t depth = 0; s->at < s->end; s->at += s->at < s->end) {
        char next = *s->at;
        if (depth == 0 && (next == ',' || next == '}' || next == ']')) return true;
        depth += (next == '{' || next == '[') - (next == '}' || next == ']');
        if (next == '"') s->at++, pass_string(s);
        if (next == '/' && pass_comment(s)) s->at--;
    }
    return false;
}

json_scan json_scan_field(json_scan s, const char *key) {
    for (char before = '{'; json_scan_mark(&s, before) && json_scan_mark(&s, '"'); before = ',') {
        const char *name = s.at;
        pass_string(&s);
        bool wanted = (size_t)(s.at - name) == strlen(key) && memcmp(name, key, strlen(key)) == 0;
        if (!json_scan_mark(&s, '"') || !json_scan_mark(&s, ':')) break;
        pass_space(&s);
        const char *start = s.at;
        if (pass_value(&s) && wanted) return (json_scan){start, s.at};
    }
    return (json_scan){s.end, s.end};
}

bool json_scan_integer(json_scan *s, int64_t *value) {
    bool negative = json_scan_mark(s, '-');
    const char *start = s->at;
    for (*value = 0; s->at < s->end && *s->at >= '0' && *s->at <= '9' && s->at - start < 18; s->at++)
        *value = *value * 10 + (*s->at - '0');
    if (negative) *value = -*value;
    return s->at > start;
}

bool json_scan_text(json_scan *s, json *decoded, const char **bytes, size_t *length) {
    if (!json_scan_mark(s, '"')) return false;
    *bytes = s->at;
    bool escaped = pass_string(s);
    *length = (size_t)(s->at - *bytes);
    if (!json_scan_mark(s, '"')) return false;
    if (!escaped) return true;
    json_release(*decoded);
    decoded->value = json_parse_if_valid(decoded->f, *bytes - 1, *length + 2).value;
    *bytes = json_object_get_string(decoded->value);
    *length = (size_t)json_object_get_string_len(decoded->value);
    return json_present(*decoded);
}
