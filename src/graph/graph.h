// A captured graph: kernel steps in an order that is right, over the storages that they read and write.
// Views have left no trace but their layouts. The passes rewrite it until it is fit to be a plan.
#pragma once

#include "base/table.h"
#include "graph/op.h"
#include "treadle/plan.h"

// One storage.
typedef struct value {
    storage *outside; // retained; NULL for a value that lives in the arena
    size_t bytes;
    encoding encoding;
    bool keep; // marked with td_keep

    // From graph_survey: counts of operands, and the numbers of steps.
    int writers, readers;
    int first_use, last_use, last_write;

    size_t offset;              // in the arena, or in the lender
    const struct value *lender; // an outside value whose storage this one borrows, or NULL
} value;

// An operand of a step.
typedef struct place {
    int value; // ABSENT for an optional operand that is not there
    layout layout;
} place;

typedef struct step {
    op op;
    bool backward;
    int input_count, output_count;
    place inputs[MAX_INPUTS], outputs[MAX_OUTPUTS];
    _Alignas(8) char options[];
} step;

typedef struct graph {
    failure *failure;
    LIST(step *) steps; // a pass leaves NULL where it removes one, until the next survey
    LIST(value) values;
    bool has_wrapped; // from graph_survey: whether two outside values might share memory
} graph;

void graph_free(td_context *c, graph *g);

// A copy of a surveyed graph. After a failure it lacks parts, and is fit only to be freed.
graph graph_copy(const graph *g);

// The value of an outside storage, or NULL if no step uses it.
value *graph_find_outside(const graph *g, const storage *s);

// Closes the gaps in the steps, and counts each value's uses.
void graph_survey(graph *g);

step *step_copy(graph *g, const step *s);
void graph_remove(graph *g, int position);

// The program of a map step or the epilogue of a product; NULL for any other step.
program *step_program(const step *s);

// Input i of a product is input i - 1 of its epilogue, whose input 0 is the product itself.
static inline bool step_is_product(const step *s) {
    return s->op.kernel == KERNEL_PRODUCT;
}

static inline bool step_is_copy(const step *s) {
    return s->op.kernel == KERNEL_MAP && step_program(s)->length == 1 && s->output_count == 1;
}

static inline value *value_at(const graph *g, const place *p) {
    return &g->values.items[p->value];
}

// Whether a value lives in the arena and one operand alone writes it.
static inline bool value_is_simple(const value *v) {
    return !v->outside && v->writers == 1;
}

// Whether all of a step's outputs are simple, so that it is nothing but a way to compute them.
bool step_is_pure(const graph *g, const step *s);

bool places_equal(const place *a, const place *b);
bool places_may_overlap(const graph *g, const place *a, const place *b);

// Whether a place is all of its value, in row-major order.
bool place_is_whole(const graph *g, const place *p);

bool step_reads(const graph *g, const step *s, const place *p);
bool step_writes(const graph *g, const step *s, const place *p);

// Whether the inputs of the step at `position` still hold the same values just before step `later`.
bool inputs_last_until(const graph *g, int position, int later);

// The passes, in the order that they run. Each begins with a survey.
void graph_remove_dead(graph *g);
void graph_merge_repeats(graph *g);
void graph_narrow(graph *g);
void graph_recompute(graph *g, td_recompute policy);
void graph_fuse(graph *g);
void graph_skip_copies(graph *g);
void graph_lay_out(graph *g);
size_t graph_place_in_arena(graph *g); // returns the arena's size

// Ends the capture, and hands over its graph. False if there was none.
bool capture_finish(td_context *c, graph *g);

// Compiles a graph, which it takes over even after a failure. `name` begins the messages.
td_plan *plan_compile(td_context *c, const char *name, graph g, td_plan_options options);

// The graph that the passes left, surveyed.
const graph *plan_graph(const td_plan *plan);
