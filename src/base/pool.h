// A small thread pool. Every thread runs the same job, and they meet at barriers.
#pragma once

#include <stdatomic.h>

#include "base/failure.h"

typedef struct pool pool;

// One thread's place in a job. A team of one has no pool, and its barriers cost nothing.
typedef struct team {
    pool *pool;
    int index, count;
    int64_t claimed; // a team of one counts its tasks here
    int phase;       // the barriers passed, modulo 2
    int emptied;     // the members whose share of tasks is known to be gone
} team;

#define TEAM_OF_ONE ((team){.count = 1})

// Threads start at the first job, and again after a fork.
pool *pool_create(failure *f, int threads);
void pool_destroy(pool *p);

// Runs `job` on the calling thread and the pool's, and returns when all have finished. If the system
// refuses some threads, the team is smaller.
void pool_run(pool *p, void (*job)(team *t, void *argument), void *argument);

// Waits for the whole team, whose earlier writes are then visible. It also starts the task count again.
void team_barrier(team *t);

// The next task number, from 0, that no member has taken since the last barrier.
int64_t team_claim(team *t);

// The next of `total` tasks, or -1. A member works through its own even share in order, which keeps its
// data in its own cache from kernel to kernel, and then helps the others. One such loop between barriers.
int64_t team_next(team *t, int64_t total);

// This member's even share [first, end) of `total` items, cut at multiples of `unit`.
typedef struct share {
    int64_t first, end;
} share;

share team_share(const team *t, int64_t total, int64_t unit);

// The same for part `index` of `count`.
share even_share(int64_t total, int64_t unit, int64_t index, int64_t count);

// Waits until another member has stored `value` in `turn`.
void team_await(const _Atomic int32_t *turn, int32_t value);
