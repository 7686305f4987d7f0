// The thread pool: shares, claims, barriers and forks.
#include <sys/wait.h>
#include <unistd.h>

#include "base/pool.h"
#include "support.h"

enum { THREADS = 3, TASKS = 100, ROUNDS = 20 };

typedef struct tally {
    int claims[TASKS], shares[TASKS];
    _Atomic int mistakes, members;
} tally;

// The counts are plain, so only the barriers make them right.
static void count_tasks(team *t, void *argument) {
    tally *counts = argument;
    counts->members++;
    for (int round = 1; round <= ROUNDS; round++) {
        for (int64_t task; (task = team_claim(t)) < TASKS;)
            counts->claims[task]++;
        share mine = team_share(t, TASKS, 8);
        counts->mistakes += mine.first % 8 != 0;
        for (int64_t task = mine.first; task < mine.end; task++)
            counts->shares[task]++;
        team_barrier(t);
        for (int task = 0; task < TASKS; task++)
            counts->mistakes += counts->claims[task] != round || counts->shares[task] != round;
        team_barrier(t);
    }
}

static bool runs_rightly(pool *p, int members) {
    tally counts = {0};
    pool_run(p, count_tasks, &counts);
    return counts.mistakes == 0 && counts.members == members && counts.claims[TASKS - 1] == ROUNDS;
}

static void each_task_is_done_once_between_barriers(void **state) {
    (void)state;
    for (int threads = 1; threads <= THREADS; threads++) {
        pool *p = pool_create(&(failure){0}, threads);
        assert_true(runs_rightly(p, threads));
        usleep(2000); // long enough for the threads to go to sleep
        assert_true(runs_rightly(p, threads));
        pool_destroy(p);
    }
}

static void a_forked_child_gets_threads_of_its_own(void **state) {
    (void)state;
    pool *p = pool_create(&(failure){0}, THREADS);
    assert_true(runs_rightly(p, THREADS));
    pid_t child = fork_among_threads();
    if (child == 0) _exit(!runs_rightly(p, THREADS));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(runs_rightly(p, THREADS));
    pool_destroy(p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_is_done_once_between_barriers),
        cmocka_unit_test(a_forked_child_gets_threads_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
