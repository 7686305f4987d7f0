// From a template's text to lexemes.
#include <utf8proc.h>

#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

typedef struct scanner {
    machine *m;
    const char *start, *at, *end;
    lexeme_list *lexemes;
} scanner;

static span rest(const scanner *s) {
    return (span){s->at, (size_t)(s->end - s->at)};
}

static void advance(scanner *s, const char *to) {
    for (; s->at < to; s->at++)
        s->m->line += *s->at == '\n';
}

static bool take(scanner *s, const char *text) {
    bool found = span_starts_with(rest(s), span_of(text));
    if (found) advance(s, s->at + strlen(text));
    return found;
}

static void pass_space(scanner *s) {
    advance(s, stripped(s->m, rest(s), NONE, LEFT_END).bytes);
}

static void emit(scanner *s, lexeme_kind kind, value content) {
    if (!failed(s->m->f)) (void)LIST_PUSH(s->m->f, *s->lexemes, (lexeme){kind, s->m->line, content});
}

static void emit_symbol(scanner *s, const char *symbol) {
    emit(s, LEXEME_SYMBOL, text_value(span_of(symbol)));
}

static bool is_at(const scanner *s, const char *at, const char *bytes) {
    return at < s->end && *at && strchr(bytes, *at);
}

// Emits the text up to a tag, and passes its opening. "-" strips all the space before a tag. A statement or
// comment that starts its line loses its indentation, unless it has "+".
static void text_before(scanner *s, const char *tag) {
    span text = {s->at, (size_t)(tag - s->at)};
    if (is_at(s, tag + 2, "-")) {
        text = stripped(s->m, text, NONE, RIGHT_END);
    } else if (tag[1] != '{' && !is_at(s, tag + 2, "+")) {
        const char *line = tag;
        while (line > s->at && line[-1] != '\n' && is_python_space(character_before(line).point))
            line -= character_before(line).length;
        if (line == s->start || line[-1] == '\n') text.length = (size_t)(line - s->at);
    }
    if (text.length > 0) emit(s, LEXEME_TEXT, text_value(text));
    advance(s, tag + 2 + is_at(s, tag + 2, "+-"));
}

// "-" strips all the space after a tag. A statement or comment takes one newline, unless it has "+".
static bool close_tag(scanner *s, const char *closing) {
    const char *sign = s->at;
    bool is_print = *closing == '}';
    s->at += is_at(s, sign, is_print ? "-" : "+-");
    if (!take(s, closing)) {
        s->at = sign;
        return false;
    }
    if (*sign == '-') pass_space(s);
    if (*sign == *closing && !is_print) take(s, "\n");
    return true;
}

// Up to `most` digits, and at least `fewest`; or -1.
static int64_t scan_digits(scanner *s, int base, int fewest, int most) {
    int64_t number = 0;
    int count = 0;
    for (; count < most && is_at(s, s->at, base == 8 ? "01234567" : "0123456789abcdefABCDEF");
         count++, s->at++)
        number = number * base + (*s->at <= '9' ? *s->at - '0' : (*s->at | 0x20) - 'a' + 10);
    return count < fewest ? -1 : number;
}

// What follows a backslash, as in Python.
static value with_escape(scanner *s, value text) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    if (take(s, "\n")) return text;
    if (is_at(s, s->at, letters))
        return with_text(s->m, text, (span){meanings + (strchr(letters, *s->at++) - letters), 1});
    if (!is_at(s, s->at, "01234567xuUN")) return with_text(s->m, text, span_of("\\"));
    int digits = take(s, "x") ? 2 : take(s, "u") ? 4 : take(s, "U") ? 8 : 0;
    int64_t point = digits ? scan_digits(s, 16, digits, digits) : scan_digits(s, 8, 1, 3);
    if (point < 0 || point > INT32_MAX || !utf8proc_codepoint_valid((int32_t)point))
        return jinja_fail(s->m, "a string has an escape that gives no character's number");
    return with_character(s->m, text, (int32_t)point);
}

static void scan_string(scanner *s) {
    const char quote[] = {*s->at++, '\0'};
    value text = EMPTY(IS_TEXT);
    while (!failed(s->m->f) && !take(s, quote)) {
        const char *end = s->at;
        while (end < s->end && *end != *quote && *end != '\\')
            end++;
        if (end == s->end) jinja_fail(s->m, "a string is not closed");
        text = with_text(s->m, text, (span){s->at, (size_t)(end - s->at)});
        advance(s, end);
        if (take(s, "\\")) text = with_escape(s, text);
    }
    emit(s, LEXEME_LITERAL, text);
}

#define DIGITS "0123456789"

static bool pass_digits_after(scanner *s, size_t skipped) {
    if (!is_at(s, s->at + skipped, DIGITS)) return false;
    for (s->at += skipped; is_at(s, s->at, DIGITS);)
        s->at++;
    return true;
}

// In `x.0.1` neither is a fraction.
static void scan_number(scanner *s) {
    const char *start = s->at;
    pass_digits_after(s, 0);
    const char *whole_end = s->at;
    if (start[-1] != '.' && is_at(s, s->at, ".")) pass_digits_after(s, 1);
    if (is_at(s, s->at, "eE")) pass_digits_after(s, 1 + is_at(s, s->at + 1, "+-"));
    value number = number_from_text(s->m, (span){start, (size_t)(s->at - start)});
    if (s->at == whole_end && !is_whole(number)) jinja_fail(s->m, "an integer is too large for 64 bits");
    emit(s, LEXEME_LITERAL, number);
}

static void scan_word(scanner *s) {
    const char *start = s->at;
    while (s->at < s->end && is_word_character(character_at(s->at).point))
        s->at += character_at(s->at).length;
    emit(s, LEXEME_NAME, text_value((span){start, (size_t)(s->at - start)}));
}

// Returns how it changes the number of open brackets.
static int scan_symbol(scanner *s) {
    static const char *const symbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*",
                                          "/",  "%",  "~",  "<",  ">",  "=",  ".", ",", ":",
                                          "|",  "(",  ")",  "[",  "]",  "{",  "}", NULL};
    int change = is_at(s, s->at, "([{") - is_at(s, s->at, ")]}");
    const char *const *symbol = symbols;
    while (*symbol && !take(s, *symbol))
        symbol++;
    if (*symbol)
        emit_symbol(s, *symbol);
    else
        jinja_fail(s->m, "unexpected character \"%.*s\"", character_at(s->at).length, s->at);
    return change;
}

static void scan_tag(scanner *s, const char *opening, const char *closing) {
    emit_symbol(s, opening);
    for (int brackets = 0; !failed(s->m->f);) {
        pass_space(s);
        int line = s->m->line;
        if (brackets <= 0 && close_tag(s, closing)) {
            (void)LIST_PUSH(s->m->f, *s->lexemes,
                            (lexeme){LEXEME_SYMBOL, line, text_value(span_of(closing))});
            return;
        }
        if (s->at == s->end)
            jinja_fail(s->m, "%s is not closed by %s", opening, closing);
        else if (is_at(s, s->at, "'\""))
            scan_string(s);
        else if (is_at(s, s->at, DIGITS))
            scan_number(s);
        else if (is_word_character(character_at(s->at).point))
            scan_word(s);
        else
            brackets += scan_symbol(s);
    }
}

static void pass_comment(scanner *s) {
    size_t length = find_text(s->m, rest(s), 0, span_of("#}"));
    if (length == SIZE_MAX) {
        jinja_fail(s->m, "{# is not closed by #}");
        return;
    }
    advance(s, s->at + length - (length > 0 && is_at(s, s->at + length - 1, "+-")));
    close_tag(s, "#}");
}

// Every line end becomes "\n", and the last is dropped.
static span with_plain_lines(machine *m, span source) {
    value text = replaced(m, text_value(source), span_of("\r\n"), span_of("\n"), -1);
    span plain = text_in(replaced(m, text, span_of("\r"), span_of("\n"), -1));
    plain.length -= span_ends_with(plain, span_of("\n"));
    return plain;
}

void jinja_scan(machine *m, span source, lexeme_list *lexemes) {
    m->line = 1;
    source = with_plain_lines(m, source);
    scanner s = {m, source.bytes, source.bytes, source.bytes + source.length, lexemes};
    for (const char *tag = s.at; tag < s.end && !failed(m->f);) {
        if (*tag != '{' || !is_at(&s, tag + 1, "{%#")) {
            tag++;
            continue;
        }
        text_before(&s, tag);
        if (tag[1] == '#')
            pass_comment(&s);
        else
            scan_tag(&s, tag[1] == '{' ? "{{" : "{%", tag[1] == '{' ? "}}" : "%}");
        tag = s.at;
    }
    if (s.at < s.end) emit(&s, LEXEME_TEXT, text_value(rest(&s)));
    advance(&s, s.end);
    emit(&s, LEXEME_LAST, UNDEFINED);
}
