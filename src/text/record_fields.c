// The names of a record's fields.
#include "text/record_fields.h"

#include <inttypes.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "base/text.h"
#include "tensor/context.h"

static const char *const own_names[FIELD_COUNT] = {
    "messages", "prompt", "completion", "instruction", "output",
    "text",     "input",  "system",     "history",     "tools",
};

// The fields that each form of record needs, in the order in which the forms are tried.
static const record_field forms[][2] = {
    {FIELD_MESSAGES, FIELD_MESSAGES},
    {FIELD_PROMPT, FIELD_COMPLETION},
    {FIELD_INSTRUCTION, FIELD_OUTPUT},
    {FIELD_TEXT, FIELD_TEXT},
};

static bool same_name(span a, span b) {
    while (a.length > 0 && b.length > 0) {
        character left = character_at(a.bytes), right = character_at(b.bytes);
        if (left.point != right.point && utf8proc_tolower(left.point) != utf8proc_tolower(right.point))
            return false;
        a = span_part(a, (size_t)left.length, a.length), b = span_part(b, (size_t)right.length, b.length);
    }
    return a.length == b.length;
}

span field_name(const column_names *columns, record_field field) {
    return columns->of[field].length > 0 ? columns->of[field] : span_of(own_names[field]);
}

record_field field_named(const column_names *columns, span name) {
    name = trimmed(name);
    for (record_field field = 0; field < FIELD_COUNT; field++)
        if (name.length > 0 && same_name(name, columns->of[field])) return field;
    if (same_name(name, span_of("conversations"))) name = span_of("messages"); // ShareGPT's
    for (record_field field = 0; field < FIELD_COUNT; field++)
        if (columns->of[field].length == 0 && same_name(name, span_of(own_names[field]))) return field;
    return FIELD_COUNT;
}

column_names columns_parse(failure *f, const char *columns) {
    column_names given = {0};
    if (columns && utf8_valid_length(columns, strlen(columns)) < strlen(columns))
        fail(f, TD_ERROR_ARGUMENT, "columns: the names are not UTF-8");
    for (const char *at = columns; at && !failed(f);) {
        const char *end = strchrnul(at, ','), *sign = memchr(at, '=', (size_t)(end - at));
        record_field field =
            sign ? field_named(&(column_names){0}, (span){at, (size_t)(sign - at)}) : FIELD_COUNT;
        span name = sign ? trimmed((span){sign + 1, (size_t)(end - sign - 1)}) : span_of("");
        if (field == FIELD_COUNT || name.length == 0)
            fail(f, TD_ERROR_ARGUMENT,
                 "columns: \"%.*s\" is not FIELD=NAME, where FIELD is text, messages, prompt, completion, "
                 "instruction, input, output, system, history or tools",
                 (int)(end - at), at);
        else if (given.of[field].length > 0)
            fail(f, TD_ERROR_ARGUMENT, "columns: %s is given twice", own_names[field]);
        else
            given.of[field] = name;
        at = *end ? end + 1 : NULL;
    }
    return given;
}

bool check_columns(td_context *c, const char *columns) {
    if (context_ok(c)) columns_parse(&c->failure, columns);
    return context_ok(c);
}

record_field heading_add(heading *h, const column_names *columns, span name) {
    enum { LONGEST_SHOWN = 60 };
    if (utf8_valid_length(name.bytes, name.length) < name.length) return FIELD_COUNT; // a key with U+0000
    size_t used = strlen(h->names),
           shown = utf8_valid_length(name.bytes, (size_t)smaller((int64_t)name.length, LONGEST_SHOWN));
    if (name.length > 0 && used + shown + sizeof ", \"\"" <= sizeof h->names)
        snprintf(h->names + used, sizeof h->names - used, "%s\"%.*s\"", used ? ", " : "", (int)shown,
                 name.bytes);
    h->count += trimmed(name).length > 0;
    record_field field = field_named(columns, name);
    if (field != FIELD_COUNT && h->has[field]) h->doubled = field;
    if (field != FIELD_COUNT) h->has[field] = true;
    return field;
}

static bool is_renamed(const column_names *columns, size_t form) {
    return columns->of[forms[form][0]].length > 0 || columns->of[forms[form][1]].length > 0;
}

// Once a form's field is renamed, the other forms are not tried.
static bool is_tried(const column_names *columns, size_t form) {
    bool any = false;
    for (size_t i = 0; i < LENGTH(forms); i++)
        any |= is_renamed(columns, i);
    return !any || is_renamed(columns, form);
}

record_field heading_form(const heading *h, const column_names *columns) {
    for (size_t i = 0; i < LENGTH(forms); i++)
        if (is_tried(columns, i) && h->has[forms[i][0]] && h->has[forms[i][1]]) return forms[i][0];
    return FIELD_COUNT;
}

record_field filled_form(const heading *h, const column_names *columns, const bool blank[FIELD_COUNT]) {
    heading filled = *h;
    for (size_t i = 0; i < LENGTH(forms); i++)
        if (blank[forms[i][0]] && blank[forms[i][1]]) filled.has[forms[i][0]] = false;
    record_field form = heading_form(&filled, columns);
    return form != FIELD_COUNT ? form : heading_form(h, columns);
}

bool record_fail(const record_source *s, const char *format, ...) {
    char words[800];
    va_list arguments;
    va_start(arguments, format);
    text_format(words, sizeof words, format, arguments);
    va_end(arguments);
    return fail(&s->c->failure, TD_ERROR_FORMAT, "%s:%" PRId64 ": %s", s->in->path, s->line, words);
}

bool check_heading(const record_source *s, const heading *h) {
    const column_names *columns = &s->columns;
    const char *noun = s->reading.format == RECORDS_JSON ? "field" : "column",
               *found = *h->names ? h->names : "none";
    if (h->doubled != FIELD_COUNT)
        return record_fail(s, "two %ss stand for \"%s\"; keep one of them; found %s", noun,
                           own_names[h->doubled], found);
    if (heading_form(h, columns) != FIELD_COUNT) return true;
    for (size_t i = 0; i < LENGTH(forms); i++) {
        bool has_first = h->has[forms[i][0]];
        span missing = field_name(columns, forms[i][has_first]);
        if (is_tried(columns, i) && (is_renamed(columns, i) || has_first || h->has[forms[i][1]]))
            return record_fail(s, "no \"%.*s\" %s; found %s", (int)missing.length, missing.bytes, noun,
                               found);
    }
    return record_fail(
        s,
        "no \"messages\", \"text\" or \"prompt\" %s; found %s; say which to use, as in --columns "
        "prompt=Question,completion=Answer",
        noun, found);
}
