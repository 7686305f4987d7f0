// The filters and methods of strings. A filter first prints whatever it is given.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/text.h"
#include "text/jinja/builtins.h"

static span own_text(const invocation *c) {
    return text_in(as_text(c->m, c->self));
}

value with_character(machine *m, value text, int32_t point) {
    uint8_t bytes[4];
    return with_text(m, text, (span){(char *)bytes, (size_t)utf8proc_encode_char(point, bytes)});
}

static bool is_digit_at(span text, size_t at) {
    return at < text.length && isdigit((unsigned char)text.bytes[at]);
}

// Python allows an underscore between digits, and unlike C, no hexadecimal and no "nan(...)".
value number_from_text(machine *m, span text) {
    enum { STEPS = 50 };
    text = stripped(m, text, NONE, BOTH_ENDS);
    char *plain = jinja_spend(m, STEPS + text.length) ? jinja_allocate(m, text.length + 1) : NULL;
    if (!plain) return UNDEFINED;
    char *end = plain, *parsed;
    for (size_t at = 0; at < text.length; at++)
        if (text.bytes[at] != '_' || !is_digit_at(text, at - 1) || !is_digit_at(text, at + 1))
            *end++ = text.bytes[at];
    if (end == plain || strpbrk(plain, "xX(")) return UNDEFINED;
    errno = 0;
    int64_t whole = strtoll(plain, &parsed, 10);
    if (parsed == end && !errno) return integer_value(whole);
    double number = number_of_text(plain, &parsed);
    return parsed == end ? float_value(number) : UNDEFINED;
}

enum { LOWER, UPPER, CAPITALISED, TITLED };

// One character gives one, so ß stays in upper case.
static value in_case(machine *m, span text, int manner) {
    value changed = EMPTY(IS_TEXT);
    bool begins_word = true;
    for (size_t at = 0; at < text.length && !failed(m->f);) {
        character old = character_at(text.bytes + at);
        bool raised =
            manner == UPPER || (manner == CAPITALISED && at == 0) || (manner == TITLED && begins_word);
        int32_t point = raised ? (old.point == 0xdf ? old.point : utf8proc_toupper(old.point))
                               : utf8proc_tolower(old.point);
        changed = point == old.point ? with_text(m, changed, (span){text.bytes + at, (size_t)old.length})
                                     : with_character(m, changed, point);
        begins_word = is_python_space(point) || (point > ' ' && point < 0x80 && strchr("-({[<", point));
        at += (size_t)old.length;
    }
    return changed;
}

value lower_case(machine *m, value v) {
    return v.kind == IS_TEXT ? in_case(m, text_in(v), LOWER) : v;
}

static value change_case(const invocation *c) {
    return in_case(c->m, own_text(c), c->builtin->variant);
}

static value to_text(const invocation *c) {
    return as_text(c->m, c->self);
}

static value mark_safe(const invocation *c) {
    value text = to_text(c);
    text.is_markup = true;
    return text;
}

static value strip(const invocation *c) {
    return text_value(stripped(c->m, own_text(c), c->arguments[0], c->builtin->variant));
}

value split_text(machine *m, span text, span separator, int64_t most) {
    value parts = EMPTY(IS_LIST);
    size_t at = 0;
    for (size_t found;
         most != (int64_t)parts.count && (found = find_text(m, text, at, separator)) != SIZE_MAX;) {
        parts = with_item(m, parts, text_value(span_part(text, at, found)));
        at = found + separator.length;
    }
    return with_item(m, parts, text_value(span_part(text, at, text.length)));
}

static value split_at_spaces(machine *m, span text, int64_t most) {
    value parts = EMPTY(IS_LIST);
    while ((text = stripped(m, text, NONE, LEFT_END)).length > 0) {
        size_t end = most == (int64_t)parts.count ? text.length : 0;
        while (end < text.length && !is_python_space(character_at(text.bytes + end).point))
            end += (size_t)character_at(text.bytes + end).length;
        parts = with_item(m, parts, text_value(span_part(text, 0, end)));
        if (!jinja_spend(m, end / BYTES_A_STEP)) break;
        text = span_part(text, end, text.length);
    }
    return parts;
}

static value split(const invocation *c) {
    int64_t most = integer_argument(c, 1, -1);
    if (!is_given(c->arguments[0])) return split_at_spaces(c->m, own_text(c), most);
    span separator = text_argument(c, 0, NULL);
    if (separator.length == 0) return jinja_fail(c->m, "split cannot take an empty separator");
    return split_text(c->m, own_text(c), separator, most);
}

value replaced(machine *m, value text, span old, span new, int64_t most) {
    span all = text_in(text);
    value changed = EMPTY(IS_TEXT);
    size_t done = 0;
    for (size_t from = 0, found;
         most != 0 && from <= all.length && (found = find_text(m, all, from, old)) != SIZE_MAX;
         most -= most > 0) {
        changed = with_text(m, with_text(m, changed, span_part(all, done, found)), new);
        from = done = found + old.length;
        if (old.length == 0) from += found < all.length ? (size_t)character_at(all.bytes + found).length : 1;
    }
    return with_text(m, changed, span_part(all, done, all.length));
}

static value replace(const invocation *c) {
    return replaced(c->m, to_text(c), text_in(as_text(c->m, c->arguments[0])),
                    text_in(as_text(c->m, c->arguments[1])), integer_argument(c, 2, -1));
}

// The argument is one string, or a tuple of them.
static value has_at_end(const invocation *c) {
    value options =
        c->arguments[0].kind == IS_TUPLE ? c->arguments[0] : (value){IS_TUPLE, 1, .items = c->arguments};
    for (size_t i = 0; i < options.count; i++) {
        if (options.items[i].kind != IS_TEXT) return jinja_mismatch(c->m, c->builtin->name, options.items[i]);
        span end = text_in(options.items[i]);
        if (!jinja_spend(c->m, 1 + end.length / BYTES_A_STEP)) break;
        if ((c->builtin->variant == LEFT_END ? span_starts_with : span_ends_with)(own_text(c), end))
            return boolean_value(true);
    }
    return boolean_value(false);
}

static value find(const invocation *c) {
    size_t found = find_text(c->m, own_text(c), 0, text_argument(c, 0, NULL));
    return integer_value(
        found == SIZE_MAX ? -1 : (int64_t)length_of(c->m, text_value(span_part(own_text(c), 0, found))));
}

static value indent(const invocation *c) {
    value width = is_given(c->arguments[0]) ? c->arguments[0] : integer_value(4);
    span margin =
        text_in(width.kind == IS_TEXT ? width : operate(c->m, "*", text_value(span_of(" ")), width));
    value lines = split_text(c->m, own_text(c), span_of("\n"), -1), text = EMPTY(IS_TEXT);
    for (size_t i = 0; i < lines.count; i++) {
        if (i > 0) text = with_text(c->m, text, span_of("\n"));
        if (i == 0 ? is_true(c->arguments[1]) : lines.items[i].count > 0 || is_true(c->arguments[2]))
            text = with_text(c->m, text, margin);
        text = with_text(c->m, text, text_in(lines.items[i]));
    }
    return text;
}

const builtin text_builtins[] = {
    {"string", AS_FILTER, to_text},
    {"safe", AS_FILTER, mark_safe},
    {"trim", AS_FILTER, strip, BOTH_ENDS, {"chars"}},
    {"strip", ON_TEXT, strip, BOTH_ENDS, {"chars"}},
    {"lstrip", ON_TEXT, strip, LEFT_END, {"chars"}},
    {"rstrip", ON_TEXT, strip, RIGHT_END, {"chars"}},
    {"startswith", ON_TEXT, has_at_end, LEFT_END, {"prefix"}},
    {"endswith", ON_TEXT, has_at_end, RIGHT_END, {"suffix"}},
    {"split", ON_TEXT, split, 0, {"sep", "maxsplit"}},
    {"find", ON_TEXT, find, 0, {"sub"}},
    {"replace", AS_FILTER | ON_TEXT, replace, 0, {"old", "new", "count"}},
    {"lower", AS_FILTER | ON_TEXT, change_case, LOWER},
    {"upper", AS_FILTER | ON_TEXT, change_case, UPPER},
    {"capitalize", AS_FILTER | ON_TEXT, change_case, CAPITALISED},
    {"title", AS_FILTER, change_case, TITLED},
    {"indent", AS_FILTER, indent, 0, {"width", "first", "blank"}},
    {0},
};
