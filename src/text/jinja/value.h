// The values of a Jinja template, which behave as Python's do, and the machine that holds them.
// Every call does nothing harmful once the machine has failed, and returns some valid value.
#pragma once

#include "format/json.h"
#include "text/unicode.h"

// The bounds of one parse or one rendering. A step is a node of the tree, an item, or 16 bytes of text.
enum { MOST_STEPS = 50 * 1000 * 1000, MOST_VALUE_BYTES = 256 << 20, MOST_DEPTH = 256, BYTES_A_STEP = 16 };

// A character that no UTF-8 text has. It passes through a template unchanged, even into JSON.
#define JINJA_MARK "\xC0\x81"

// Values live until jinja_release.
typedef struct machine {
    failure *f;
    td_status status; // of its errors, which begin "NAME:LINE: "
    const char *name;
    int line, depth;
    size_t steps, bytes;
    LIST(void *) blocks;
    char *unused; // the rest of the last block
    size_t unused_bytes;
} machine;

typedef enum value_kind {
    IS_UNDEFINED, // its text is the name that was looked for
    IS_NONE,
    IS_BOOLEAN,
    IS_INTEGER,
    IS_FLOAT,
    IS_TEXT,
    IS_LIST,
    IS_TUPLE,
    IS_GENERATOR, // a list that is true even when empty, and has no length or index
    IS_MAP,       // its items are keys and values in turn
    IS_NAMESPACE,
    IS_LOOP,
    IS_FUNCTION,
} value_kind;

// Only a namespace ever changes.
typedef struct value {
    value_kind kind;
    size_t count; // of bytes or items
    union {
        int64_t integer;
        double number;
        const char *bytes;
        const struct value *items;
        struct value *attributes; // a namespace's map
        const struct loop *loop;
        const struct function *function;
    };
    struct room *room; // after its bytes or items, so that appending seldom copies
    bool is_markup;    // text that has passed the filter `safe`
} value;

typedef struct loop {
    value items;
    size_t index;
} loop;

#define UNDEFINED ((value){IS_UNDEFINED})
#define NONE ((value){IS_NONE})
#define EMPTY(kind) ((value){kind})

static inline value boolean_value(bool truth) {
    return (value){IS_BOOLEAN, .integer = truth};
}

static inline value integer_value(int64_t integer) {
    return (value){IS_INTEGER, .integer = integer};
}

static inline value float_value(double number) {
    return (value){IS_FLOAT, .number = number};
}

// Borrows the bytes.
static inline value text_value(span text) {
    return (value){IS_TEXT, text.length, .bytes = text.bytes};
}

static inline span text_in(value text) {
    return (span){text.bytes ? text.bytes : "", text.count};
}

static inline bool is_whole(value v) {
    return v.kind == IS_BOOLEAN || v.kind == IS_INTEGER;
}

static inline bool is_numeric(value v) {
    return is_whole(v) || v.kind == IS_FLOAT;
}

static inline double number_in(value v) {
    return v.kind == IS_FLOAT ? v.number : (double)v.integer;
}

static inline bool is_indexed(value v) {
    return v.kind == IS_TEXT || v.kind == IS_LIST || v.kind == IS_TUPLE;
}

// Whether an optional argument was given.
static inline bool is_given(value v) {
    return v.kind != IS_UNDEFINED && v.kind != IS_NONE;
}

// The machine (value.c).

void jinja_release(machine *m);
value jinja_fail(machine *m, const char *format, ...) __attribute__((format(printf, 2, 3)));
void *jinja_allocate(machine *m, size_t bytes); // zeroed

// Each says whether work may go on. A jinja_enter that says so is undone by `m->depth--`.

static inline bool jinja_spend(machine *m, size_t steps) {
    m->steps += steps;
    if (m->steps > MOST_STEPS) jinja_fail(m, "it takes more than the limit of %d steps", MOST_STEPS);
    return !failed(m->f);
}

static inline bool jinja_enter(machine *m) {
    if (m->depth == MOST_DEPTH) jinja_fail(m, "it nests deeper than the limit of %d levels", MOST_DEPTH);
    if (!jinja_spend(m, 1)) return false;
    m->depth++;
    return true;
}

// Fails with "WHAT cannot take a list", or with the name that is undefined.
value jinja_mismatch(machine *m, const char *what, value v);

// Making values (value.c). Each returns a longer value, and leaves the one it was given as it was.

value text_with_room(machine *m, size_t bytes); // an empty one
value with_text(machine *m, value text, span more);
value with_items(machine *m, value list, const value *items, size_t count);
value with_item(machine *m, value list, value item);
value with_entry(machine *m, value map, value key, value item); // which replaces one of that key
value with_entries(machine *m, value map, value more);
value value_from_json(machine *m, json_object *source);

// Reading values (access.c).

static inline bool texts_equal(machine *m, const value *a, const value *b) {
    bool alike = a->count == b->count;
    return jinja_spend(m, 1 + alike * a->count / BYTES_A_STEP) && alike &&
           (a->count == 0 || (*a->bytes == *b->bytes && memcmp(a->bytes, b->bytes, a->count) == 0));
}

bool is_true(value v);
bool values_equal(machine *m, value a, value b);
double values_order(machine *m, value a, value b);       // below, at or above 0; or NaN
const value *entry_of(machine *m, value map, value key); // or NULL
size_t length_of(machine *m, value v);
value iterate(machine *m, value v); // a list of the items, characters or keys
value item_of(machine *m, value v, value key);
value slice_of(machine *m, value v, const value bounds[3]);
value sorted_by(machine *m, value items, value keys, bool reversed); // stable

// The offset of `part` in `text` from `start` on, or SIZE_MAX.
size_t find_text(machine *m, span text, size_t start, span part);

// Python's str.isspace.
bool is_python_space(int32_t point);

// Without these characters, or without white space if none are given, at the ends that are chosen.
enum { LEFT_END = 1, RIGHT_END = 2, BOTH_ENDS = 3 };
span stripped(machine *m, span text, value characters, int ends);

// `a OPERATOR b`, for arithmetic, "~", comparisons, "in" and "not in" (operators.c).
value operate(machine *m, const char *symbol, value a, value b);

// Printing (print.c).

value with_printed(machine *m, value text, value v); // Python's str
value as_text(machine *m, value v);

typedef struct json_style {
    bool ascii, sorted, indented;
    span indent, comma, colon;
} json_style;

value with_json(machine *m, value text, value v, const json_style *style); // Python's json.dumps
