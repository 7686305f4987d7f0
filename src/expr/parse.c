// Parsing a formula, by precedence climbing, and checking its truths and numbers.
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "expr/formula.h"

enum { MAX_NAMES = 24, MAX_DEPTH = 64, PREFIX = 9 };

// With C's precedence. A symbol comes before any that it begins with.
static const struct operation {
    const char *symbol;
    int precedence;
    function_id function;
} operations[] = {
    {"||", 1, FUNCTION_logical_or}, {"&&", 2, FUNCTION_logical_and}, {"|", 3, FUNCTION_bitwise_or},
    {"^", 4, FUNCTION_bitwise_xor}, {"&", 5, FUNCTION_bitwise_and},  {"==", 6, FUNCTION_equal},
    {"!=", 6, FUNCTION_not_equal},  {"<=", 7, FUNCTION_less_equal},  {">=", 7, FUNCTION_greater_equal},
    {"<", 7, FUNCTION_less},        {">", 7, FUNCTION_greater},      {"+", 8, FUNCTION_add},
    {"-", 8, FUNCTION_subtract},    {"*", 9, FUNCTION_multiply},     {"/", 9, FUNCTION_divide},
    {"-", 0, FUNCTION_negative},    {"~", 0, FUNCTION_bitwise_not},  {"!", 0, FUNCTION_logical_not},
};

typedef struct word {
    const char *text;
    size_t length;
} word;

typedef struct parser {
    failure *failure;
    formula *formula;
    const char *text, *at;
    int depth, name_count;
    word names[MAX_NAMES];
    int named_terms[MAX_NAMES];
} parser;

const char *function_operator(function_id id) {
    for (size_t i = 0; i < LENGTH(operations); i++)
        if (operations[i].function == id) return operations[i].symbol;
    return NULL;
}

// Returns term 0, as every step does after a failure.
static int reject(parser *p, const char *problem) {
    fail(p->failure, TD_ERROR_ARGUMENT, "formula \"%s\", column %d: %s", p->text, (int)(p->at - p->text) + 1,
         problem);
    return 0;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static char peek(parser *p) {
    while (*p->at == ' ' || *p->at == '\t' || *p->at == '\n' || *p->at == '\r')
        p->at++;
    return failed(p->failure) ? '\0' : *p->at;
}

static bool accept(parser *p, const char *symbol) {
    if (peek(p) != symbol[0] || (symbol[1] && p->at[1] != symbol[1])) return false;
    p->at += symbol[1] ? 2 : 1;
    return true;
}

static word accept_word(parser *p) {
    bool begins = is_letter(peek(p));
    word w = {p->at, 0};
    for (; begins && (is_letter(*p->at) || is_digit(*p->at)); p->at++)
        w.length++;
    return w;
}

static bool is_word(word w, const char *text, size_t length) {
    return w.length == length && memcmp(w.text, text, length) == 0;
}

static int add_term(parser *p, term t) {
    if (p->formula->length == FORMULA_LENGTH) return reject(p, "too many terms");
    p->formula->terms[p->formula->length] = t;
    return p->formula->length++;
}

static void add_name(parser *p, word name, int value) {
    if (p->name_count == MAX_NAMES) {
        reject(p, "too many names");
        return;
    }
    p->names[p->name_count] = name;
    p->named_terms[p->name_count++] = value;
}

static int add_call(parser *p, function_id id, int a, int b, int c) {
    if (failed(p->failure)) return 0;
    const element_function *f = &element_functions[id];
    term call = {TERM_CALL, f->rule == RULE_TEST || f->rule == RULE_LOGIC, (int)id, {a, b, c}};
    bool compares_truths =
        (id == FUNCTION_equal || id == FUNCTION_not_equal) && p->formula->terms[a].is_truth;
    for (int i = 0; i < f->arity; i++) {
        bool wants_truth = compares_truths || f->rule == RULE_LOGIC || (f->rule == RULE_CHOICE && i == 0);
        if (p->formula->terms[call.arguments[i]].is_truth != wants_truth)
            return reject(p,
                          wants_truth ? "a number where a truth belongs" : "a truth where a number belongs");
    }
    return add_term(p, call);
}

// Not strtod, which follows the locale. A long double holds 19 digits exactly.
static int parse_number(parser *p) {
    long double digits = 0;
    int exponent = 0, written = 0;
    for (bool after_point = false; is_digit(*p->at) || (*p->at == '.' && !after_point); p->at++) {
        exponent -= after_point;
        after_point |= *p->at == '.';
        if (*p->at != '.') digits = digits * 10 + (*p->at - '0');
    }
    if (*p->at == 'e') {
        int sign = *++p->at == '-' ? -1 : 1;
        p->at += *p->at == '-' || *p->at == '+';
        if (!is_digit(*p->at)) return reject(p, "expected an exponent");
        for (; is_digit(*p->at); p->at++)
            written = (int)smaller(written * 10 + (*p->at - '0'), 999);
        exponent += sign * written;
    }
    long double scale = 1;
    for (int i = 0; i < exponent || i < -exponent; i++)
        scale *= 10;
    return add_term(p,
                    (term){TERM_NUMBER, .number = (double)(exponent < 0 ? digits / scale : digits * scale)});
}

static int parse_expression(parser *p);

static int parse_call(parser *p, word name) {
    function_id id = function_find(name.text, name.length);
    if (id == FUNCTION_COUNT) return reject(p, "no such function");
    int arguments[FUNCTION_ARGUMENTS] = {0};
    for (int i = 0; i < element_functions[id].arity; i++) {
        if (i > 0 && !accept(p, ",")) return reject(p, "expected another argument");
        arguments[i] = parse_expression(p);
    }
    return accept(p, ")") ? add_call(p, id, arguments[0], arguments[1], arguments[2])
                          : reject(p, "expected )");
}

static int parse_primary(parser *p) {
    if (is_digit(peek(p))) return parse_number(p);
    if (accept(p, "(")) {
        int inner = parse_expression(p);
        return accept(p, ")") ? inner : reject(p, "expected )");
    }
    word name = accept_word(p);
    if (name.length == 0) return reject(p, "expected a value");
    if (accept(p, "(")) return parse_call(p, name);
    for (int i = p->name_count - 1; i >= 0; i--)
        if (is_word(name, p->names[i].text, p->names[i].length)) return p->named_terms[i];
    if (is_word(name, "infinity", 8)) return add_term(p, (term){TERM_NUMBER, .number = INFINITY});
    if (is_word(name, "nan", 3)) return add_term(p, (term){TERM_NUMBER, .number = NAN});
    return reject(p, "no such name");
}

// The prefix or infix operator that comes next, not yet consumed, or NULL.
static const struct operation *next_operation(parser *p, bool prefix) {
    char first = peek(p);
    if (!first || is_letter(first)) return NULL;
    for (const struct operation *o = operations; o < operations + LENGTH(operations); o++)
        if ((o->precedence == 0) == prefix && o->symbol[0] == first &&
            (!o->symbol[1] || o->symbol[1] == p->at[1]))
            return o;
    return NULL;
}

// An expression whose infix operators all bind more tightly than `precedence`.
static int parse_above(parser *p, int precedence) {
    if (p->depth == MAX_DEPTH) return reject(p, "nested too deeply");
    p->depth++;
    const struct operation *o = next_operation(p, true);
    int left =
        o && accept(p, o->symbol) ? add_call(p, o->function, parse_above(p, PREFIX), 0, 0) : parse_primary(p);
    while ((o = next_operation(p, false)) && o->precedence > precedence && accept(p, o->symbol))
        left = add_call(p, o->function, left, parse_above(p, o->precedence), 0);
    if (precedence == 0 && accept(p, "?")) {
        int if_true = parse_expression(p);
        left = accept(p, ":") ? add_call(p, FUNCTION_where, left, if_true, parse_expression(p))
                              : reject(p, "expected :");
    }
    p->depth--;
    return left;
}

static int parse_expression(parser *p) {
    return parse_above(p, 0);
}

static bool parse_definition(parser *p) {
    const char *start = p->at;
    word name = accept_word(p);
    if (name.length == 0 || accept(p, "==") || !accept(p, "=")) {
        p->at = start;
        return false;
    }
    add_name(p, name, parse_expression(p));
    return accept(p, ";") || reject(p, "expected ;");
}

bool formula_parse(failure *f, formula *parsed, const char *text, const char *const *parameters, int count,
                   unsigned truths) {
    parser p = {f, parsed, text, text};
    parsed->length = 0;
    for (int i = 0; i < count; i++)
        add_name(&p, (word){parameters[i], strlen(parameters[i])},
                 add_term(&p, (term){TERM_PARAMETER, truths >> i & 1, i}));
    while (parse_definition(&p))
        continue;
    parsed->result = parse_expression(&p);
    if (peek(&p)) reject(&p, "expected the end");
    return !failed(f);
}
