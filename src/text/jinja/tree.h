// A parsed Jinja template, with the settings of transformers: trim_blocks, lstrip_blocks and loop controls.
#pragma once

#include "text/jinja/value.h"

typedef enum node_kind {
    // Expressions.
    NODE_CONSTANT,  // `constant`
    NODE_NAME,      // the variable `constant`
    NODE_CONTAINER, // the chain `operand`, in the empty list, tuple or map `constant`
    NODE_ATTRIBUTE, // subject.constant
    NODE_ITEM,      // subject[operand]
    NODE_SLICE,     // subject[a:b:c], which are the chain `operand`
    NODE_CALL,      // subject(operand...)
    NODE_FILTER,    // subject | constant(operand...)
    NODE_TEST,      // subject is constant(operand...)
    NODE_NOT,       // not subject
    NODE_AND,       // subject and operand
    NODE_OR,        // subject or operand
    NODE_BINARY,    // subject symbol operand
    NODE_COMPARE,   // subject, and a chain `operand` of NODE_BINARY with no subjects: a < b < c
    NODE_CHOICE,    // body if subject else otherwise
    NODE_CAPTURE,   // the text that the statements `body` print

    // Statements.
    NODE_PRINT, // {{ subject }}
    NODE_IF,    // if subject: body, else otherwise
    NODE_FOR,   // for target in subject if operand: body, else otherwise
    NODE_SET,   // set target = subject
    NODE_MACRO, // macro target(operand...): body. A parameter is a NODE_NAME, whose subject is its default
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

typedef struct node {
    node_kind kind;
    int line;
    value constant;
    value keyword; // of an argument that has one
    const char *symbol;
    const struct builtin *builtin; // the filter, test or method that `constant` names, if there is one
    bool spread;                   // an argument after **: a map of keywords
    struct node *subject, *operand, *target, *body, *otherwise;
    struct node *next; // in a chain
} node;

// The chain of statements, which borrows from `source` and lives in `m`.
const node *jinja_parse(machine *m, span source);

// The text that they print, given a map of variables. `expected` is a guess at its length.
value jinja_render(machine *m, const node *statements, value variables, size_t expected);
