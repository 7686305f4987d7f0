// Parsing expressions, with Jinja's precedence.
#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

static node *unexpected(parser *p, const char *wanted) {
    const lexeme *l = peek(p);
    span found = l->kind == LEXEME_LAST ? span_of("the end") : text_in(as_text(p->m, l->content));
    jinja_fail(p->m, "expected %s, but found %.*s", wanted, (int)found.length, found.bytes);
    return NULL;
}

void expect_word(parser *p, const char *word) {
    if (!accept_word(p, word)) unexpected(p, word);
}

node *make_node(parser *p, node contents) {
    node *made = jinja_allocate(p->m, sizeof *made);
    if (made) *made = contents, made->line = p->m->line;
    return made;
}

static node *constant_node(parser *p, value constant) {
    return make_node(p, (node){NODE_CONSTANT, .constant = constant});
}

node *parse_name(parser *p) {
    if (peek(p)->kind != LEXEME_NAME) return unexpected(p, "a name");
    return make_node(p, (node){NODE_NAME, .constant = p->next++->content});
}

static node *nested(parser *p, node *(*parse)(parser *p)) {
    if (!jinja_enter(p->m)) return NULL;
    node *n = parse(p);
    p->m->depth--;
    return n;
}

// A chain of items, with commas between them and perhaps after the last, and then `closing`.
static node *parse_chain(parser *p, node *(*item)(parser *p), const char *closing) {
    node *first = NULL, **link = &first;
    while (!spells(peek(p), closing) && (*link = item(p))) {
        while (*link)
            link = &(*link)->next;
        if (!accept_word(p, ",")) break;
    }
    expect_word(p, closing);
    return first;
}

static node *parse_entry(parser *p) {
    node *key = parse_expression(p);
    expect_word(p, ":");
    if (key) key->next = parse_expression(p);
    return key;
}

static node *parse_argument(parser *p) {
    value keyword = UNDEFINED;
    if (peek(p)->kind == LEXEME_NAME && spells(p->next + 1, "=")) keyword = p->next->content, p->next += 2;
    bool spread = keyword.kind == IS_UNDEFINED && accept_word(p, "**");
    node *argument = parse_expression(p);
    if (argument) argument->keyword = keyword, argument->spread = spread;
    return argument;
}

static node *container(parser *p, value_kind kind, node *items) {
    return make_node(p, (node){NODE_CONTAINER, .constant = EMPTY(kind), .operand = items});
}

node *parse_tuple(parser *p, node *(*item)(parser *p)) {
    node *first = item(p);
    if (!spells(peek(p), ",")) return first;
    for (node *last = first; last && accept_word(p, ","); last = last->next)
        if (!spells(peek(p), ")") && !spells(peek(p), "%}") && !spells(peek(p), "}}")) last->next = item(p);
    return container(p, IS_TUPLE, first);
}

static node *parse_primary(parser *p) {
    if (accept_word(p, "true") || accept_word(p, "True")) return constant_node(p, boolean_value(true));
    if (accept_word(p, "false") || accept_word(p, "False")) return constant_node(p, boolean_value(false));
    if (accept_word(p, "none") || accept_word(p, "None")) return constant_node(p, NONE);
    if (accept_word(p, "[")) return container(p, IS_LIST, parse_chain(p, parse_expression, "]"));
    if (accept_word(p, "{")) return container(p, IS_MAP, parse_chain(p, parse_entry, "}"));
    if (accept_word(p, "(")) {
        node *inside = spells(peek(p), ")") ? container(p, IS_TUPLE, NULL) : parse_tuple(p, parse_expression);
        expect_word(p, ")");
        return inside;
    }
    if (peek(p)->kind == LEXEME_NAME) return parse_name(p);
    if (peek(p)->kind != LEXEME_LITERAL) return unexpected(p, "a value");
    value literal = p->next++->content;
    while (literal.kind == IS_TEXT && peek(p)->kind == LEXEME_LITERAL && p->next->content.kind == IS_TEXT)
        literal = with_text(p->m, literal, text_in(p->next++->content));
    return constant_node(p, literal);
}

static node *parse_bound(parser *p) {
    return spells(peek(p), ":") || spells(peek(p), "]") ? constant_node(p, NONE) : parse_expression(p);
}

static node *parse_subscript(parser *p, node *subject) {
    node *start = spells(peek(p), "]") ? unexpected(p, "a subscript") : parse_bound(p);
    bool is_slice = accept_word(p, ":");
    if (is_slice && start && (start->next = parse_bound(p)))
        start->next->next = accept_word(p, ":") ? parse_bound(p) : constant_node(p, NONE);
    expect_word(p, "]");
    return make_node(p, (node){is_slice ? NODE_SLICE : NODE_ITEM, .subject = subject, .operand = start});
}

static node *parse_attribute(parser *p, node *subject) {
    if (peek(p)->content.kind == IS_INTEGER)
        return make_node(p, (node){NODE_ITEM, .subject = subject, .operand = parse_primary(p)});
    node *name = parse_name(p);
    if (!name) return NULL;
    name->kind = NODE_ATTRIBUTE, name->subject = subject;
    name->builtin = find_builtin(ON_TEXT | ON_MAP, name->constant);
    return name;
}

static node *parse_postfixes(parser *p, node *n) {
    for (;;) {
        if (accept_word(p, "."))
            n = parse_attribute(p, n);
        else if (accept_word(p, "["))
            n = parse_subscript(p, n);
        else if (accept_word(p, "("))
            n = make_node(p, (node){NODE_CALL, .subject = n, .operand = parse_chain(p, parse_argument, ")")});
        else
            return n;
    }
}

// A test may have one argument without brackets: `x is divisibleby 3`.
static bool begins_bare_argument(const lexeme *l) {
    if (l->kind == LEXEME_NAME) return !spells(l, "else") && !spells(l, "or") && !spells(l, "and");
    return l->kind == LEXEME_LITERAL || spells(l, "[") || spells(l, "{");
}

// As in Jinja, an unknown one inside an `if` fails only when it is reached.
static node *parse_builtin(parser *p, node_kind kind, node *subject) {
    node *n = parse_name(p);
    if (!n) return NULL;
    n->kind = kind, n->subject = subject;
    int use = kind == NODE_TEST ? AS_TEST : AS_FILTER;
    n->builtin = p->branches ? find_builtin(use, n->constant) : need_builtin(p->m, use, n->constant);
    if (accept_word(p, "("))
        n->operand = parse_chain(p, parse_argument, ")");
    else if (kind == NODE_TEST && begins_bare_argument(peek(p)))
        n->operand = parse_postfixes(p, parse_primary(p));
    return n;
}

node *parse_filters(parser *p, node *subject) {
    do
        subject = parse_builtin(p, NODE_FILTER, subject);
    while (accept_word(p, "|"));
    return subject;
}

static node *negated(parser *p, node *n) {
    return make_node(p, (node){NODE_NOT, .subject = n});
}

// A sign multiplies, and binds tighter than a filter.
static node *parse_signed(parser *p) {
    int sign = accept_word(p, "-") ? -1 : accept_word(p, "+");
    if (!sign) return parse_postfixes(p, parse_primary(p));
    node *factor = constant_node(p, integer_value(sign));
    return make_node(
        p, (node){NODE_BINARY, .symbol = "*", .subject = factor, .operand = nested(p, parse_signed)});
}

static node *parse_filtered(parser *p) {
    for (node *n = parse_signed(p);;) {
        if (accept_word(p, "|"))
            n = parse_filters(p, n);
        else if (accept_word(p, "is"))
            n = accept_word(p, "not") ? negated(p, parse_builtin(p, NODE_TEST, n))
                                      : parse_builtin(p, NODE_TEST, n);
        else
            return n;
    }
}

static const char *accept_one_of(parser *p, const char *const *symbols) {
    while (*symbols && !accept_word(p, *symbols))
        symbols++;
    return *symbols;
}

// Loosest first. All of them group from the left.
static node *parse_arithmetic(parser *p, size_t level) {
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == LENGTH(levels)) return parse_filtered(p);
    node *n = parse_arithmetic(p, level + 1);
    for (const char *symbol; (symbol = accept_one_of(p, levels[level]));)
        n = make_node(p, (node){NODE_BINARY, .symbol = symbol, .subject = n,
                                .operand = parse_arithmetic(p, level + 1)});
    return n;
}

static const char *accept_comparison(parser *p) {
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in", NULL};
    if (!spells(peek(p), "not") || !spells(p->next + 1, "in")) return accept_one_of(p, symbols);
    p->next += 2;
    return "not in";
}

static node *parse_negation(parser *p) {
    if (accept_word(p, "not")) return negated(p, nested(p, parse_negation));
    node *first = parse_arithmetic(p, 0), *chain = NULL, **link = &chain;
    for (const char *symbol; (symbol = accept_comparison(p));)
        if ((*link = make_node(p, (node){NODE_BINARY, .symbol = symbol, .operand = parse_arithmetic(p, 0)})))
            link = &(*link)->next;
    return chain ? make_node(p, (node){NODE_COMPARE, .subject = first, .operand = chain}) : first;
}

static node *parse_conjunction(parser *p) {
    node *n = parse_negation(p);
    while (accept_word(p, "and"))
        n = make_node(p, (node){NODE_AND, .subject = n, .operand = parse_negation(p)});
    return n;
}

node *parse_condition(parser *p) {
    node *n = parse_conjunction(p);
    while (accept_word(p, "or"))
        n = make_node(p, (node){NODE_OR, .subject = n, .operand = parse_conjunction(p)});
    return n;
}

static node *parse_choice(parser *p) {
    node *n = parse_condition(p);
    while (accept_word(p, "if")) {
        node *condition = parse_condition(p),
             *otherwise = accept_word(p, "else") ? parse_expression(p) : NULL;
        n = make_node(p, (node){NODE_CHOICE, .subject = condition, .body = n, .otherwise = otherwise});
    }
    return n;
}

node *parse_expression(parser *p) {
    return nested(p, parse_choice);
}
