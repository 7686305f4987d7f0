// Finding and calling builtins, attributes, and the builtins that belong to no one type.
#include "text/jinja/builtins.h"

#include <locale.h>
#include <math.h>
#include <time.h>

#include "base/text.h"

enum { LONGEST_RANGE = 100000 }; // as in Jinja's sandbox

static bool is_named(value name, const char *text) {
    return name.kind == IS_TEXT && span_equals(text_in(name), span_of(text));
}

value function_value(machine *m, function f) {
    function *kept = jinja_allocate(m, sizeof *kept);
    if (!kept) return UNDEFINED;
    *kept = f;
    return (value){IS_FUNCTION, .function = kept};
}

value refuse_arguments(machine *m, span callee) {
    return jinja_fail(m, "%.*s does not take these arguments", (int)callee.length, callee.bytes);
}

value call_builtin(machine *m, const builtin *b, value self, call_arguments given) {
    if (!b || failed(m->f)) return UNDEFINED;
    invocation c = {m, b, self, .given = given};
    size_t place = 0, named = 0;
    for (; place < MOST_PARAMETERS && b->parameters[place]; place++) {
        if (strcmp(b->parameters[place], "...") == 0) return b->run(&c);
        const value *argument = place < given.ordered.count ? &given.ordered.items[place] : NULL;
        if (!argument && (argument = entry_of(m, given.named, text_value(span_of(b->parameters[place])))))
            named++;
        if (argument) c.arguments[place] = *argument;
    }
    if (place < given.ordered.count || named < length_of(m, given.named))
        return refuse_arguments(m, span_of(b->name));
    return b->run(&c);
}

int64_t integer_argument(const invocation *c, int place, int64_t fallback) {
    value v = c->arguments[place];
    if (is_given(v) && !is_whole(v)) jinja_mismatch(c->m, c->builtin->name, v);
    return is_whole(v) ? v.integer : fallback;
}

span text_argument(const invocation *c, int place, const char *fallback) {
    value v = c->arguments[place];
    if (v.kind == IS_TEXT) return text_in(v);
    if (is_given(v) || !fallback) jinja_mismatch(c->m, c->builtin->name, v);
    return span_of(fallback ? fallback : "");
}

static value loop_attribute(machine *m, const loop *l, value name) {
    int64_t index = (int64_t)l->index, length = (int64_t)l->items.count;
    if (is_named(name, "index0")) return integer_value(index);
    if (is_named(name, "index")) return integer_value(index + 1);
    if (is_named(name, "first")) return boolean_value(index == 0);
    if (is_named(name, "last")) return boolean_value(index == length - 1);
    if (is_named(name, "length")) return integer_value(length);
    if (is_named(name, "revindex")) return integer_value(length - index);
    if (is_named(name, "revindex0")) return integer_value(length - index - 1);
    if (is_named(name, "previtem")) return index > 0 ? l->items.items[index - 1] : UNDEFINED;
    if (is_named(name, "nextitem")) return index + 1 < length ? l->items.items[index + 1] : UNDEFINED;
    return jinja_fail(m, "Treadle's loops have no \"%.*s\"", (int)name.count, text_in(name).bytes);
}

value attribute_of(machine *m, value v, value name) {
    if (v.kind == IS_LOOP) return loop_attribute(m, v.loop, name);
    const builtin *method = find_builtin(v.kind == IS_TEXT ? ON_TEXT : v.kind == IS_MAP ? ON_MAP : 0, name);
    return method ? function_value(m, (function){method, v}) : item_of(m, v, name);
}

value subscript_of(machine *m, value v, value key) {
    value item = item_of(m, v, key);
    return item.kind == IS_UNDEFINED && key.kind == IS_TEXT ? attribute_of(m, v, key) : item;
}

// A namespace's map is its own, so it can change in place.
void set_attribute(machine *m, value space, value name, value v) {
    value *entry = (value *)entry_of(m, *space.attributes, name);
    if (entry)
        *entry = v;
    else
        *space.attributes = with_entry(m, *space.attributes, name, v);
}

static value make_map(const invocation *c) {
    value map = EMPTY(IS_MAP), ordered = c->given.ordered, named = c->given.named;
    if (ordered.count > 1 || (ordered.count == 1 && ordered.items[0].kind != IS_MAP))
        return refuse_arguments(c->m, span_of(c->builtin->name));
    if (ordered.count == 1) map = with_items(c->m, map, ordered.items[0].items, ordered.items[0].count);
    return with_entries(c->m, map, named);
}

static value make_namespace(const invocation *c) {
    value map = make_map(c), *attributes = jinja_allocate(c->m, sizeof *attributes);
    if (!attributes) return UNDEFINED;
    *attributes = map;
    return (value){IS_NAMESPACE, .attributes = attributes};
}

static value make_range(const invocation *c) {
    bool has_start = c->given.ordered.count > 1;
    for (size_t i = 0; i <= has_start; i++)
        if (!is_whole(c->arguments[i])) return jinja_mismatch(c->m, "range", c->arguments[i]);
    int64_t end = c->arguments[has_start].integer, step = integer_argument(c, 2, 1);
    if (step == 0) return jinja_fail(c->m, "a range's step cannot be 0");
    value list = EMPTY(IS_LIST);
    for (int64_t i = has_start ? c->arguments[0].integer : 0;
         (step > 0 ? i < end : i > end) && !failed(c->m->f);) {
        if (list.count == LONGEST_RANGE)
            return jinja_fail(c->m, "a range has at most %d items", LONGEST_RANGE);
        list = with_item(c->m, list, integer_value(i));
        if (__builtin_add_overflow(i, step, &i)) break;
    }
    return list;
}

static value raise_exception(const invocation *c) {
    span words = text_in(as_text(c->m, c->arguments[0]));
    return jinja_fail(c->m, "it refuses this conversation: %.*s", (int)words.length, words.bytes);
}

// In the C locale, as in a Python that has not chosen another.
static value format_now(const invocation *c) {
    enum { STEPS = 200 };
    value format = with_text(c->m, text_value(text_argument(c, 0, NULL)), (span){"", 1});
    if (!jinja_spend(c->m, STEPS)) return UNDEFINED;
    char text[256];
    struct tm now;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    size_t length =
        strftime_l(text, sizeof text, format.bytes, localtime_r(&(time_t){time(NULL)}, &now), plain);
    freelocale(plain);
    return with_text(c->m, EMPTY(IS_TEXT), (span){text, utf8_valid_length(text, length)});
}

static value or_default(const invocation *c) {
    if (c->self.kind != IS_UNDEFINED && (is_true(c->self) || !is_true(c->arguments[1]))) return c->self;
    return c->given.ordered.count + c->given.named.count > 0 ? c->arguments[0] : EMPTY(IS_TEXT);
}

static value to_number(const invocation *c) {
    if (c->self.kind == IS_UNDEFINED) return jinja_mismatch(c->m, c->builtin->name, c->self);
    value v = c->self.kind == IS_TEXT ? number_from_text(c->m, text_in(c->self)) : c->self;
    if (c->builtin->variant != IS_FLOAT && v.kind == IS_FLOAT && !isfinite(v.number)) v = UNDEFINED;
    if (!is_numeric(v) && c->arguments[0].kind != IS_UNDEFINED) return c->arguments[0];
    if (!is_numeric(v)) v = integer_value(0);
    if (c->builtin->variant == IS_FLOAT) return float_value(number_in(v));
    if (is_whole(v)) return integer_value(v.integer);
    return fabs(v.number) < 0x1p63 ? integer_value((int64_t)v.number) : jinja_mismatch(c->m, "int", v);
}

static value absolute(const invocation *c) {
    if (!is_numeric(c->self)) return jinja_mismatch(c->m, "abs", c->self);
    return operate(c->m, "*", c->self, integer_value(signbit(number_in(c->self)) ? -1 : 1));
}

// transformers' own, which escapes no HTML.
static value to_json(const invocation *c) {
    value indent = c->arguments[1], separators = c->arguments[2];
    json_style style = {is_true(c->arguments[0]), is_true(c->arguments[3]), is_given(indent),
                        .comma = span_of(is_given(indent) ? "," : ", "), .colon = span_of(": ")};
    if (is_given(indent))
        style.indent =
            text_in(indent.kind == IS_TEXT ? indent : operate(c->m, "*", text_value(span_of(" ")), indent));
    if (is_given(separators)) {
        style.comma = text_in(as_text(c->m, item_of(c->m, separators, integer_value(0))));
        style.colon = text_in(as_text(c->m, item_of(c->m, separators, integer_value(1))));
    }
    return with_json(c->m, EMPTY(IS_TEXT), c->self, &style);
}

static const builtin general_builtins[] = {
    {"dict", AS_GLOBAL, make_map, 0, ANY_ARGUMENTS},
    {"namespace", AS_GLOBAL, make_namespace, 0, ANY_ARGUMENTS},
    {"range", AS_GLOBAL, make_range, 0, {"start", "stop", "step"}},
    {"raise_exception", AS_GLOBAL, raise_exception, 0, {"message"}},
    {"strftime_now", AS_GLOBAL, format_now, 0, {"format"}},
    {"default", AS_FILTER, or_default, 0, {"default_value", "boolean"}},
    {"d", AS_FILTER, or_default, 0, {"default_value", "boolean"}},
    {"int", AS_FILTER, to_number, IS_INTEGER, {"default"}},
    {"float", AS_FILTER, to_number, IS_FLOAT, {"default"}},
    {"abs", AS_FILTER, absolute},
    {"tojson", AS_FILTER, to_json, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {0},
};

const builtin *find_builtin(int use, value name) {
    const builtin *const tables[] = {test_builtins, text_builtins, list_builtins, general_builtins};
    for (size_t i = 0; use && name.kind == IS_TEXT && name.count > 0 && i < LENGTH(tables); i++)
        for (const builtin *b = tables[i]; b->name; b++)
            if (b->uses & use && *b->name == *name.bytes && is_named(name, b->name)) return b;
    return NULL;
}

const builtin *need_builtin(machine *m, int use, value name) {
    enum { STEPS = 8 };
    const builtin *b = jinja_spend(m, STEPS) ? find_builtin(use, name) : NULL;
    span text = text_in(as_text(m, name));
    if (!b)
        jinja_fail(m, "Treadle has no %s \"%.*s\"", use == AS_TEST ? "test" : "filter", (int)text.length,
                   text.bytes);
    return b;
}
