// The inside of a tape node, shared by recording and the backward pass.
#pragma once

#include "graph/tape.h"

// An operand as it was when the op ran. An output's own tensor is not held: that holds the node.
typedef struct saved {
    storage *storage; // retained; NULL for an absent operand
    uint64_t version;
    origin *origin; // of a tracked input; retained
    int output;     // which of that origin's outputs it is
    bool weak;
    layout layout;
} saved;

// It begins as a `parameter` does.
typedef struct node {
    origin origin;
    bool is_parameter;
    const char *name;
    gradient_function *gradient;
    void *options;
    int input_count, output_count;
    saved operands[]; // the inputs, then the outputs, and then the options' bytes
} node;

// The op that `o` is, or NULL for a parameter.
static inline node *as_node(origin *o) {
    return ((parameter *)o)->is_parameter ? NULL : (node *)o;
}
