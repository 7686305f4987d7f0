// The processes of a group, kept in step. They meet at the same points of the same program. One that has
// failed comes to the next meeting all the same, wherever the others hold it, and they all leave with its
// failure. So none waits for ever.
#pragma once

#include "treadle/train.h"

enum { MEETING_VALUES = 4 };

typedef struct crew {
    td_group group; // of one process, unless a group was given
    bool parted;    // a meeting has shared a failure, and nobody will come to another
} crew;

crew crew_of(td_context *c, const char *name, td_group group);

static inline bool crew_leads(const crew *w) {
    return w->group.rank == 0;
}

static inline bool crew_is_alone(const crew *w) {
    return w->group.count == 1 || w->parted;
}

// A meeting, which replaces up to MEETING_VALUES numbers by their sums. Returns whether no process has
// failed.
bool crew_sum(td_context *c, crew *w, double *values, int count);

// A meeting without numbers, for a caller that keeps no crew.
bool group_meet(td_context *c, const char *name, td_group group);

// A meeting that gives each process the first one's number.
double crew_follow(td_context *c, crew *w, double value);

// Two meetings, which fail unless each process has the same hash. The message says that `what` differs.
void crew_check_same(td_context *c, crew *w, uint64_t hash, const char *what);

// This process's part of the bytes that its device has available.
int64_t crew_memory_share(td_context *c, const crew *w);
