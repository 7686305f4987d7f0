// Threads that spin briefly, then sleep on a futex. There are no locks for a fork to leave held.
#include "base/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/system.h"

// SEEKS_RACES is set under ThreadSanitizer, where work is too slow for spinning to pay.
#define IDLE_SPIN_SECONDS (SEEKS_RACES ? 0 : 300e-6)
#define BARRIER_SPIN_SECONDS 40e-6
#define BARRIER_SPINS (SEEKS_RACES ? 0 : 100)
#define MOVE_INTERVAL_SECONDS 20e-3

// A count that threads wait to see move.
typedef struct event {
    _Alignas(CACHE_LINE) _Atomic uint32_t count;
    _Atomic int sleepers;
} event;

typedef struct member {
    _Alignas(CACHE_LINE) _Atomic int64_t taken[2]; // from its share of tasks, by phase
    _Atomic uint32_t barriers;                     // that it has arrived at
    _Atomic clockid_t clock;                       // of its processor time
    pool *pool;
    pthread_t thread;
} member;

struct pool {
    event job_posted, barrier_passed;
    _Alignas(CACHE_LINE) _Atomic int arrived;
    _Alignas(CACHE_LINE) _Atomic int64_t next_task;
    _Alignas(CACHE_LINE) void (*job)(team *t, void *argument); // NULL tells the threads to end
    void *argument;
    int callers_core;
    int wanted, running; // both count the calling thread
    pid_t process;       // the one that the threads run in
    member members[];
};

static void pause_briefly(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

// Whether the event moved within that time.
static bool event_spin(event *e, uint32_t seen, double seconds) {
    double deadline = 0;
    for (unsigned round = 1; atomic_load(&e->count) == seen; round++) {
        if (round == 16) deadline = system_seconds() + seconds;
        if (round % 16 == 0 && system_seconds() > deadline) return false;
        pause_briefly();
    }
    return true;
}

static void event_sleep(event *e, uint32_t seen) {
    atomic_fetch_add(&e->sleepers, 1);
    while (atomic_load(&e->count) == seen)
        syscall(SYS_futex, &e->count, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    atomic_fetch_sub(&e->sleepers, 1);
}

static void event_signal(event *e) {
    atomic_fetch_add(&e->count, 1);
    if (atomic_load(&e->sleepers)) syscall(SYS_futex, &e->count, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

// Whether the member has a core: its processor time moves on between two readings.
static bool is_running(const member *m) {
    struct timespec first = {0}, second = {0};
    clock_gettime(m->clock, &first);
    clock_gettime(m->clock, &second);
    return first.tv_nsec != second.tv_nsec;
}

// Spinning saves a wake-up, but not if the awaited thread is itself waiting for a core. Each member looks at
// the first one after it that is late.
static void await_barrier(const team *t, uint32_t seen) {
    pool *p = t->pool;
    for (int spin = 0; spin < BARRIER_SPINS; spin++) {
        if (event_spin(&p->barrier_passed, seen, BARRIER_SPIN_SECONDS)) return;
        int late = (t->index + 1) % t->count;
        while (late != t->index && atomic_load(&p->members[late].barriers) == seen + 1)
            late = (late + 1) % t->count;
        if (!is_running(&p->members[late])) break;
    }
    event_sleep(&p->barrier_passed, seen);
}

void team_barrier(team *t) {
    t->claimed = 0;
    if (t->count == 1) return;
    pool *p = t->pool;
    t->emptied = 0;
    t->phase ^= 1;
    atomic_store_explicit(&p->members[t->index].taken[t->phase], 0, memory_order_relaxed);
    uint32_t seen = atomic_load(&p->barrier_passed.count);
    atomic_store_explicit(&p->members[t->index].barriers, seen + 1, memory_order_relaxed);
    if (atomic_fetch_add(&p->arrived, 1) + 1 < t->count) {
        await_barrier(t, seen);
        return;
    }
    atomic_store_explicit(&p->arrived, 0, memory_order_relaxed);
    atomic_store_explicit(&p->next_task, 0, memory_order_relaxed);
    event_signal(&p->barrier_passed);
}

// Tasks dealt round in turn need no shared count. They also keep one quick member from taking them all, which
// would hide a race between two.
static int64_t next_dealt(team *t) {
    return t->index + t->count * t->claimed++;
}

int64_t team_claim(team *t) {
    if (t->count == 1 || SEEKS_RACES) return next_dealt(t);
    return atomic_fetch_add_explicit(&t->pool->next_task, 1, memory_order_relaxed);
}

share even_share(int64_t total, int64_t unit, int64_t index, int64_t count) {
    if (count == 1) return (share){0, total};
    int64_t units = divide_up(total, unit);
    return (share){smaller(total, units * index / count * unit),
                   smaller(total, units * (index + 1) / count * unit)};
}

share team_share(const team *t, int64_t total, int64_t unit) {
    return even_share(total, unit, t->index, t->count);
}

int64_t team_next(team *t, int64_t total) {
    // Helping costs each member a cache miss for every other, which one task each cannot repay.
    if (t->count == 1 || total <= t->count || SEEKS_RACES) {
        int64_t task = next_dealt(t);
        return task < total ? task : -1;
    }
    for (; t->emptied < t->count; t->emptied++) {
        int owner = (t->index + t->emptied) % t->count;
        share s = even_share(total, 1, owner, t->count);
        int64_t task = s.first + atomic_fetch_add_explicit(&t->pool->members[owner].taken[t->phase], 1,
                                                           memory_order_relaxed);
        if (task < s.end) return task;
    }
    return -1;
}

void team_await(const _Atomic int32_t *turn, int32_t value) {
    for (int round = 0; atomic_load_explicit(turn, memory_order_acquire) != value; round += round < 256)
        round < 256 ? pause_briefly() : (void)sched_yield();
}

static void take_part(pool *p, int index) {
    team t = {.pool = p, .index = index, .count = p->running};
    clockid_t clock;
    pthread_getcpuclockid(pthread_self(), &clock);
    atomic_store_explicit(&p->members[index].clock, clock, memory_order_relaxed);
    p->job(&t, p->argument);
    team_barrier(&t);
}

// The scheduler often wakes a thread on its waker's core though another is idle, and may leave the two to
// take turns there for many jobs. Being barred from the core for a moment moves it. `next_try` is in seconds.
static void leave_core(int core, double *next_try) {
    if (core < 0 || sched_getcpu() != core || system_seconds() < *next_try) return;
    *next_try = system_seconds() + MOVE_INTERVAL_SECONDS;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *serve(void *argument) {
    member *self = argument;
    pool *p = self->pool;
    double next_move = 0;
    for (uint32_t seen = 0;; seen++) {
        if (!event_spin(&p->job_posted, seen, IDLE_SPIN_SECONDS)) event_sleep(&p->job_posted, seen);
        if (!p->job) return NULL;
        leave_core(p->callers_core, &next_move);
        take_part(p, (int)(self - p->members));
    }
}

// The threads block the signals sent to the process, so that those reach the host's own threads.
static void start_threads(pool *p) {
    *p = (pool){.wanted = p->wanted, .running = 1, .process = getpid()};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    static const int faults[] = {SIGBUS, SIGSEGV, SIGFPE, SIGILL};
    for (size_t i = 0; i < LENGTH(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (; p->running < p->wanted; p->running++) {
        member *m = &p->members[p->running];
        m->pool = p;
        if (pthread_create(&m->thread, NULL, serve, m) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

pool *pool_create(failure *f, int threads) {
    pool *p = allocate_zeroed(f, 1, sizeof *p + (size_t)threads * sizeof(member));
    if (p) p->wanted = threads;
    return p;
}

void pool_run(pool *p, void (*job)(team *t, void *argument), void *argument) {
    if (p->process != getpid()) start_threads(p);
    p->job = job;
    p->argument = argument;
    p->callers_core = sched_getcpu();
    for (int i = 0; i < p->running; i++)
        atomic_store_explicit(&p->members[i].taken[0], 0, memory_order_relaxed);
    event_signal(&p->job_posted);
    take_part(p, 0);
}

void pool_destroy(pool *p) {
    if (p && p->process == getpid()) {
        p->job = NULL;
        event_signal(&p->job_posted);
        for (int i = 1; i < p->running; i++)
            pthread_join(p->members[i].thread, NULL);
    }
    td_free(p);
}
