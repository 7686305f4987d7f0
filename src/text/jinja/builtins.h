// The filters, tests, methods and global functions of a template.
#pragma once

#include "base/numbers.h"
#include "text/jinja/value.h"

// The ways in which one can be named.
enum { AS_FILTER = 1, AS_TEST = 2, AS_GLOBAL = 4, ON_TEXT = 8, ON_MAP = 16 };

enum { MOST_PARAMETERS = 4 };

typedef struct call_arguments {
    value ordered, named; // a list and a map
} call_arguments;

// What a builtin is called with.
typedef struct invocation {
    machine *m;
    const struct builtin *builtin;
    value self;                       // what is filtered or tested, or has the method
    value arguments[MOST_PARAMETERS]; // by parameter, and undefined where they were left out
    call_arguments given;
} invocation;

#define ANY_ARGUMENTS                                                                                        \
    { "..." } // as `parameters`: it reads `given` itself

typedef struct builtin {
    const char *name;
    int uses;
    value (*run)(const invocation *c);
    int variant; // for a `run` that serves several
    const char *parameters[MOST_PARAMETERS];
} builtin;

// Each ends in a row with no name.
extern const builtin text_builtins[], list_builtins[], test_builtins[];

// A builtin, with the value whose method it is; or a macro, with the scope that it was defined in.
typedef struct function {
    const builtin *builtin;
    value self;
    const struct node *macro;
    struct scope *scope;
} function;

value function_value(machine *m, function f);

const builtin *find_builtin(int use, value name);             // or NULL
const builtin *need_builtin(machine *m, int use, value name); // the same, with a failure
value call_builtin(machine *m, const builtin *b, value self, call_arguments given);
value refuse_arguments(machine *m, span callee);

// `v.name` tries a method before an item, and `v[key]` the other way round.
value attribute_of(machine *m, value v, value name);
value subscript_of(machine *m, value v, value key);
void set_attribute(machine *m, value space, value name, value v);

// An argument that must be of that type, unless it is left out or none.
int64_t integer_argument(const invocation *c, int place, int64_t fallback);
span text_argument(const invocation *c, int place, const char *fallback); // NULL: it is required

// From texts.c.
value with_character(machine *m, value text, int32_t point);
value lower_case(machine *m, value v);                                    // anything but text stays
value replaced(machine *m, value text, span old, span new, int64_t most); // most < 0: all
value split_text(machine *m, span text, span separator, int64_t most);
value number_from_text(machine *m, span text); // as Python's int, or else its float, or undefined
