// Searching for literals, characters and regular expressions.
#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

span json_span(json text) {
    const char *bytes = json_text(text);
    return (span){bytes, failed(text.f) ? 0 : (size_t)json_object_get_string_len(text.value)};
}

pattern pattern_of_literal(failure *f, span text) {
    return (pattern){allocate_copy(f, text.bytes, text.length), text.length, .literal = true};
}

// The first two bytes of syntax that means one thing to Oniguruma and another to PCRE2, or NULL.
static const char *foreign_syntax(span expression) {
    bool in_class = false, in_count = false;
    for (size_t i = 0; i + 1 < expression.length; i++) {
        const char *at = expression.bytes + i;
        if (*at == '\\' ? at[1] && strchr("wWbBhHv", at[1])
            : in_class  ? *at == '[' || (*at == '&' && at[1] == '&')
                        : (*at == '{' && at[1] == ',') || (in_count && *at == '}' && at[1] == '+') ||
                             (*at == '?' && at[1] == 'm' && i > 0 && at[-1] == '('))
            return at;
        if (*at == '\\') i++;
        if (*at == '[' || *at == ']') in_class = *at == '[';
        if (*at == '{') in_count = at[1] >= '0' && at[1] <= '9';
    }
    return NULL;
}

pattern pattern_of_regex(json place, span expression) {
    pattern p = {allocate_copy(place.f, expression.bytes, expression.length), expression.length};
    const char *foreign = foreign_syntax(expression);
    if (foreign)
        json_fail(place, TD_ERROR_UNSUPPORTED, "has %.2s at byte %td, which PCRE2 reads in another way",
                  foreign, foreign - expression.bytes);
    if (failed(place.f)) return p;
    int error;
    size_t offset;
    p.code = pcre2_compile((PCRE2_SPTR)expression.bytes, expression.length,
                           PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset,
                           NULL);
    if (p.code) {
        pcre2_jit_compile(p.code, PCRE2_JIT_COMPLETE); // where it cannot, pcre2_match interprets
    } else if (error == PCRE2_ERROR_HEAP_FAILED) {
        fail(place.f, TD_ERROR_MEMORY, "out of memory: could not compile a pattern");
    } else {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(error, cause, sizeof cause);
        json_fail(place, TD_ERROR_UNSUPPORTED, "cannot be compiled: %s at byte %zu", cause, offset);
    }
    return p;
}

pattern pattern_read(json description) {
    json regex = json_field(description, "Regex"), literal = json_field(description, "String");
    if (json_present(regex)) return pattern_of_regex(regex, json_span(regex));
    if (json_span(literal).length == 0) json_fail(literal, TD_ERROR_FORMAT, "is empty");
    return pattern_of_literal(description.f, json_span(literal));
}

void pattern_free(pattern *p) {
    td_free(p->source);
    pcre2_code_free(p->code);
}

void match_memory_free(match_memory *memory) {
    pcre2_match_data_free(memory);
}

static bool next_literal(const pattern *p, search *s) {
    const char *found = memmem(s->text.bytes + s->end, s->text.length - s->end, p->source, p->length);
    if (!found) return false;
    s->start = (size_t)(found - s->text.bytes);
    s->end = s->start + p->length;
    return true;
}

static bool next_character(const pattern *p, search *s) {
    for (size_t at = s->end; at < s->text.length;) {
        character next = character_at(s->text.bytes + at);
        at += (size_t)next.length;
        if (!p->accepts(next.point)) continue;
        s->start = at - (size_t)next.length, s->end = at;
        return true;
    }
    return false;
}

// An empty match does not count where the match before it ended.
static bool next_regex(failure *f, const pattern *p, match_memory **memory, search *s) {
    if (!*memory) *memory = pcre2_match_data_create(1, NULL);
    if (!*memory) return fail(f, TD_ERROR_MEMORY, "out of memory: could not match a pattern");
    for (size_t from = s->end;; from += (size_t)character_at(s->text.bytes + from).length) {
        int result = pcre2_match(p->code, (PCRE2_SPTR)s->text.bytes, s->text.length, from, PCRE2_NO_UTF_CHECK,
                                 *memory, NULL);
        if (result == PCRE2_ERROR_NOMATCH) return false;
        if (result == PCRE2_ERROR_NOMEMORY)
            return fail(f, TD_ERROR_MEMORY, "out of memory: could not match a pattern");
        if (result < 0) {
            PCRE2_UCHAR cause[128];
            pcre2_get_error_message(result, cause, sizeof cause);
            return fail(f, TD_ERROR_UNSUPPORTED, "tokenize: the pattern %.*s fails on this text: %s",
                        (int)p->length, p->source, cause);
        }
        const size_t *match = pcre2_get_ovector_pointer(*memory);
        if (!s->begun || match[1] > s->end) {
            s->start = match[0], s->end = match[1], s->begun = true;
            return true;
        }
        if (from == s->text.length) return false;
    }
}

bool pattern_next(failure *f, const pattern *p, match_memory **memory, search *s) {
    return p->literal ? next_literal(p, s) : p->accepts ? next_character(p, s) : next_regex(f, p, memory, s);
}
