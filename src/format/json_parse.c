// Parsing JSON into json-c's values.
//
// json-c's own parser will not do. It cuts a key at \u0000, and when an allocation fails, version 0.16
// crashes or carries on without a field or a part of a string. As that one does, this takes what people leave
// in files that they edit: comments, a comma after the last item, single quotes, and words such as True in
// any case.
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/builder.h"
#include "base/text.h"
#include "format/json.h"

enum { REPLACEMENT_CHARACTER = 0xFFFD };

typedef struct parser {
    failure *f;
    const char *source;
    const char *at, *end;
    const char *mistake;    // the first one in the text, at `at`
    text_builder scratch;   // the keys of the objects that are open, and then what is being read
    int values, containers; // so far
} parser;

static bool is_well(const parser *p) {
    return !p->mistake && !failed(p->f);
}

static void *reject(parser *p, const char *mistake) {
    if (!p->mistake) p->mistake = p->at == p->end ? "it is cut short" : mistake;
    return NULL;
}

static bool is_within(parser *p, int count, int limit, const char *things) {
    return count <= limit || fail(p->f, TD_ERROR_UNSUPPORTED, "%s: JSON with more than the limit of %d %s",
                                  p->source, limit, things);
}

static json_object *made(parser *p, json_object *value) {
    if (!value) fail(p->f, TD_ERROR_MEMORY, "out of memory: could not read JSON");
    return value;
}

static bool take(parser *p, char mark) {
    bool found = p->at < p->end && *p->at == mark;
    p->at += found;
    return found;
}

// `word` is in lower case, and matches either.
static bool take_word(parser *p, const char *word) {
    const char *at = p->at;
    for (; *word; word++, at++)
        if (at == p->end || (*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at) != *word) return false;
    p->at = at;
    return true;
}

static bool is_space(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r';
}

static void pass_space(parser *p) {
    while (true) {
        while (p->at < p->end && is_space(*p->at))
            p->at++;
        const char *closing = take_word(p, "/*") ? "*/" : take_word(p, "//") ? "\n" : NULL;
        if (!closing) return;
        const char *found = memmem(p->at, (size_t)(p->end - p->at), closing, strlen(closing));
        p->at = found ? found + strlen(closing) : p->end;
    }
}

// The four digits of a \u escape, or -1.
static int32_t take_code_unit(parser *p) {
    int32_t unit = 0;
    for (int i = 0; i < 4; i++, p->at++) {
        if (p->at == p->end || !isxdigit((unsigned char)*p->at)) return -1;
        unit = unit * 16 + (*p->at <= '9' ? *p->at - '0' : (*p->at | ' ') - 'a' + 10);
    }
    return unit;
}

// What follows a backslash, or -1. Half of a surrogate pair becomes U+FFFD.
static int32_t take_escaped(parser *p) {
    static const char letters[] = "\"'\\/bfnrt", meanings[] = "\"'\\/\b\f\n\r\t";
    for (size_t i = 0; letters[i]; i++)
        if (take(p, letters[i])) return meanings[i];
    int32_t high = take(p, 'u') ? take_code_unit(p) : -1;
    if (high < 0xD800 || high > 0xDFFF) return high;
    const char *after = p->at;
    int32_t low = high < 0xDC00 && take(p, '\\') && take(p, 'u') ? take_code_unit(p) : -1;
    if (low >= 0xDC00 && low <= 0xDFFF) return 0x10000 + (high - 0xD800) * 0x400 + (low - 0xDC00);
    p->at = after;
    return REPLACEMENT_CHARACTER;
}

static bool at_string(const parser *p) {
    return p->at < p->end && (*p->at == '"' || *p->at == '\'');
}

// Adds the string that starts here to the scratch.
static bool take_string(parser *p, bool is_key) {
    char quote = *p->at++;
    while (is_well(p)) {
        const char *start = p->at, *at = start;
        while (at < p->end && *at != quote && *at != '\\' && *at)
            at++;
        text_add(p->f, &p->scratch, start, (size_t)(at - start));
        p->at = at;
        if (take(p, quote)) break;
        int32_t point = take(p, '\\') ? take_escaped(p) : -1;
        uint8_t bytes[4];
        if (point < 0)
            reject(p, "a string holds a wrong escape or a zero byte");
        else if (point == 0 && is_key)
            text_add(p->f, &p->scratch, JSON_KEY_NUL, strlen(JSON_KEY_NUL));
        else
            text_add(p->f, &p->scratch, (char *)bytes, (size_t)utf8proc_encode_char(point, bytes));
    }
    return is_well(p);
}

static bool take_digits(parser *p) {
    const char *start = p->at;
    while (p->at < p->end && isdigit((unsigned char)*p->at))
        p->at++;
    return p->at > start;
}

// Past 64 bits its value saturates, but it keeps its digits, since a record may use it as text.
static json_object *integer_spelled(const char *spelling) {
    errno = 0;
    json_object *value;
    if (*spelling == '-') {
        int64_t whole = strtoll(spelling, NULL, 10);
        if (!errno) return json_object_new_int64(whole);
        value = json_object_new_int64(INT64_MIN);
    } else {
        uint64_t whole = strtoull(spelling, NULL, 10);
        if (!errno)
            return whole > INT64_MAX ? json_object_new_uint64(whole) : json_object_new_int64((int64_t)whole);
        value = json_object_new_uint64(UINT64_MAX);
    }
    char *digits = value ? strdup(spelling) : NULL;
    if (!digits) {
        json_object_put(value);
        return NULL;
    }
    json_object_set_serializer(value, json_object_userdata_to_json_string, digits, json_object_free_userdata);
    return value;
}

// A fraction keeps its spelling, to be written again as it was, unless that is no JSON, as "1." is not.
static json_object *take_number(parser *p) {
    const char *start = p->at;
    bool negative = take(p, '-');
    if (take_word(p, "infinity")) return made(p, json_object_new_double(negative ? -INFINITY : INFINITY));
    if (!take_digits(p)) return reject(p, "a value was expected");
    const char *whole_end = p->at;
    if (start[negative] == '0' && whole_end - start > 1 + negative)
        return reject(p, "a number has a leading zero; remove it, or put the number in quotes");
    bool has_bare_point = take(p, '.') && !take_digits(p);
    if (take_word(p, "e+") || take_word(p, "e-") || take_word(p, "e"))
        if (!take_digits(p)) return reject(p, "an exponent has no digits");

    size_t kept = p->scratch.count;
    if (!text_add(p->f, &p->scratch, start, (size_t)(p->at - start))) return NULL;
    const char *spelling = p->scratch.items + (p->scratch.count = kept);
    if (p->at == whole_end) return made(p, integer_spelled(spelling));
    double value = number_of_text(spelling, NULL);
    return made(p,
                has_bare_point ? json_object_new_double(value) : json_object_new_double_s(value, spelling));
}

static json_object *take_value(parser *p, int depth);

static void take_item(parser *p, json_object *array, int depth) {
    json_object *item = take_value(p, depth);
    if (json_object_array_add(array, item) == 0) return;
    json_object_put(item);
    made(p, NULL);
}

static void take_field(parser *p, json_object *object, int depth) {
    size_t key = p->scratch.count;
    if (!at_string(p)) reject(p, "a field's name in quotes was expected");
    if (!is_well(p) || !take_string(p, true) || !text_add(p->f, &p->scratch, "", 1)) return;
    pass_space(p);
    json_object *value = take(p, ':') ? take_value(p, depth) : reject(p, "a colon was expected");
    if (json_object_object_add(object, p->scratch.items + key, value) != 0) {
        json_object_put(value);
        made(p, NULL);
    }
    p->scratch.count = key;
}

// From after the opening bracket.
static json_object *take_container(parser *p, bool is_array, int depth) {
    if (!is_within(p, depth + 1, JSON_MAX_DEPTH, "levels of nesting") ||
        !is_within(p, ++p->containers, JSON_MAX_CONTAINERS, "objects and arrays"))
        return NULL;
    json_object *container = made(p, is_array ? json_object_new_array_ext(2) : json_object_new_object());
    for (bool may_go_on = true; is_well(p); may_go_on = take(p, ',')) {
        pass_space(p);
        if (take(p, is_array ? ']' : '}')) break;
        if (may_go_on)
            (is_array ? take_item : take_field)(p, container, depth + 1);
        else
            reject(p, "a comma or a closing bracket was expected");
        if (!is_well(p)) break;
        pass_space(p);
    }
    return container;
}

// NULL for null. After a failure it may be a part of the value, which is still yours.
static json_object *take_value(parser *p, int depth) {
    pass_space(p);
    if (!is_within(p, ++p->values, JSON_MAX_VALUES, "values")) return NULL;
    if (take(p, '[') || take(p, '{')) return take_container(p, p->at[-1] == '[', depth);
    if (at_string(p)) {
        size_t kept = p->scratch.count;
        if (!take_string(p, false)) return NULL;
        int length = (int)(p->scratch.count - kept);
        return made(p, json_object_new_string_len(p->scratch.items + (p->scratch.count = kept), length));
    }
    if (take_word(p, "null")) return NULL;
    if (take_word(p, "true")) return made(p, json_object_new_boolean(true));
    if (take_word(p, "false")) return made(p, json_object_new_boolean(false));
    return take_word(p, "nan") ? made(p, json_object_new_double(NAN)) : take_number(p);
}

static size_t line_at(const char *text, size_t position) {
    size_t line = 1;
    for (size_t i = 0; i < position; i++)
        line += text[i] == '\n';
    return line;
}

static bool check_text(failure *f, const char *source, const char *text, size_t size) {
    if (size > JSON_MAX_BYTES)
        return fail(f, TD_ERROR_UNSUPPORTED, "%s: JSON larger than the limit of %d bytes", source,
                    JSON_MAX_BYTES);
    if (size >= 2 &&
        (memcmp(text, "\xFF\xFE", 2) == 0 || memcmp(text, "\xFE\xFF", 2) == 0 || !text[0] != !text[1]))
        return fail(f, TD_ERROR_FORMAT,
                    "%s: this looks like UTF-16, but JSON is UTF-8; save it again as that", source);
    size_t valid = utf8_valid_length(text, size);
    return valid == size ||
           fail(f, TD_ERROR_FORMAT, "%s:%zu: byte 0x%02X is not UTF-8; save the file again as UTF-8", source,
                line_at(text, valid), (unsigned char)text[valid]);
}

json json_parse_part(failure *f, const char *source, size_t lines_before, const char *text, size_t size) {
    json root = {.f = f, .source = source};
    if (failed(f)) return root;
    if (size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0) text += 3, size -= 3;
    if (!check_text(f, source, text, size)) return root;
    parser p = {f, source, text, size ? text + size : text};
    pass_space(&p);
    if (p.at == p.end) fail(f, TD_ERROR_FORMAT, "%s: empty where JSON was expected", source);
    json_object *value = take_value(&p, 0);
    td_free(p.scratch.items);
    if (is_well(&p)) pass_space(&p);
    if (p.at < p.end) reject(&p, "more follows the value");
    if (p.mistake)
        fail(f, TD_ERROR_FORMAT, "%s:%zu: not valid JSON: %s", source,
             lines_before + line_at(text, (size_t)(p.at - text)), p.mistake);
    if (failed(f))
        json_object_put(value);
    else
        root.value = value;
    return root;
}

json json_parse(failure *f, const char *source, const char *text, size_t size) {
    return json_parse_part(f, source, 0, text, size);
}

json json_parse_if_valid(failure *f, const char *text, size_t size) {
    failure parsing = {0};
    json root = json_parse(&parsing, "", text, size);
    if (parsing.status == TD_ERROR_MEMORY) fail(f, parsing.status, "%s", parsing.message);
    root.f = f;
    return root;
}
