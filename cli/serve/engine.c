// The thread that runs the models. Between steps it takes on new jobs and drops the abandoned.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "serve.h"

struct engine {
    td_context *context;
    const server *server;
    pthread_t thread;
    job *jobs; // the thread's, the oldest first

    pthread_mutex_t lock; // of the rest
    pthread_cond_t changed;
    job *arrivals, **last_arrival;
    int64_t job_count, most_jobs; // those that have arrived and are not over
    int64_t replies;              // the jobs that a connection still holds
    engine_state state;
    bool stopping;
};

// Publishes the state, and waits until there is work or a stop. Returns the new jobs.
static job *await_work(engine *e) {
    engine_state state = {0};
    for (size_t i = 0; i < e->server->model_count; i++) {
        td_batcher_info info = td_batcher_describe(e->server->models[i].batcher);
        state.running += info.running;
        state.waiting += info.waiting;
        state.cache_bytes += info.cache_bytes;
    }
    for (const job *j = e->jobs; j; j = j->next)
        state.waiting += (int64_t)(j->choice_count - j->started);
    pthread_mutex_lock(&e->lock);
    state.draining = e->state.draining;
    e->state = state;
    while (!e->jobs && !e->arrivals && !e->stopping)
        pthread_cond_wait(&e->changed, &e->lock);
    job *arrivals = e->arrivals;
    e->arrivals = NULL;
    e->last_arrival = &e->arrivals;
    pthread_mutex_unlock(&e->lock);
    return arrivals;
}

// Takes the job that `link` points to out of the list.
static void retire(engine *e, job **link) {
    job *j = *link;
    *link = j->next;
    pthread_mutex_lock(&e->lock);
    e->job_count--;
    pthread_mutex_unlock(&e->lock);
    job_close(j); // only now, so that a client's next request finds the room that this one had
    job_release(j);
}

static void append_jobs(engine *e, job *arrivals) {
    job **end = &e->jobs;
    while (*end)
        end = &(*end)->next;
    *end = arrivals;
}

// Retires those of a model's jobs that `is_over` says are.
static void visit_jobs(engine *e, const served *model, bool (*is_over)(td_context *c, job *j)) {
    for (job **link = &e->jobs; *link;)
        if ((*link)->model == model && is_over(e->context, *link))
            retire(e, link);
        else
            link = &(*link)->next;
}

static bool stop_if_unwanted(td_context *c, job *j) {
    bool unwanted = j->abandoned || td_error(c);
    if (unwanted) job_stop(c, j);
    return unwanted;
}

static bool feed_or_stop(td_context *c, job *j) {
    job_feed(c, j);
    bool stopped = stop_if_unwanted(c, j);
    td_clear_error(c);
    return stopped;
}

// A failure that is one job's own ends that job, which clears it. Any other ends all of the model's.
static void step(engine *e, const served *model) {
    td_context *c = e->context;
    visit_jobs(e, model, feed_or_stop);
    td_batcher_step(c, model->batcher);
    if (td_error(c)) note("%s: %s", model->id, td_error_message(c));
    visit_jobs(e, model, job_report);
    visit_jobs(e, model, stop_if_unwanted);
    td_clear_error(c);
}

static void *run(void *user) {
    engine *e = user;
    for (job *arrivals; (arrivals = await_work(e)) || e->jobs;) {
        append_jobs(e, arrivals);
        for (size_t i = 0; i < e->server->model_count; i++)
            step(e, &e->server->models[i]);
    }
    return NULL;
}

engine *engine_start(td_context *c, const server *s, int64_t most_jobs) {
    if (td_error(c)) return NULL;
    engine *e = or_exit(malloc(sizeof *e));
    *e = (engine){c,
                  s,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  PTHREAD_COND_INITIALIZER,
                  NULL,
                  &e->arrivals,
                  .most_jobs = most_jobs};
    int error = pthread_create(&e->thread, NULL, run, e);
    if (!error) return e;
    td_fail(c, TD_ERROR_STATE, "cannot start a thread: %s", strerror(error));
    free(e);
    return NULL;
}

// Under the lock.
static bool check_room(const engine *e, refusal *r) {
    if (e->state.draining) return refuse_with(r, 503, NULL, NULL, "the server is shutting down");
    return e->job_count < e->most_jobs ||
           refuse_with(r, 429, "queue_full", NULL,
                       "%lld requests are running or waiting already; try again soon",
                       (long long)e->most_jobs);
}

bool engine_has_room(engine *e, refusal *r) {
    pthread_mutex_lock(&e->lock);
    bool has_room = check_room(e, r);
    pthread_mutex_unlock(&e->lock);
    return has_room;
}

bool engine_submit(engine *e, job *j, refusal *r) {
    j->news = eventfd(0, EFD_CLOEXEC);
    if (j->news < 0)
        return refuse_with(r, 503, NULL, NULL, "the server is busy (%s); try again", strerror(errno));
    pthread_mutex_lock(&e->lock);
    if (check_room(e, r)) {
        j->holders++;
        e->job_count++, e->replies++;
        *e->last_arrival = j;
        e->last_arrival = &j->next;
        pthread_cond_broadcast(&e->changed);
    }
    pthread_mutex_unlock(&e->lock);
    return !r->status;
}

void engine_leave(engine *e, job *j) {
    j->abandoned = true;
    job_release(j);
    pthread_mutex_lock(&e->lock);
    if (--e->replies == 0 && e->state.draining) pthread_cond_broadcast(&e->changed);
    pthread_mutex_unlock(&e->lock);
}

engine_state engine_describe(engine *e) {
    pthread_mutex_lock(&e->lock);
    engine_state state = e->state;
    pthread_mutex_unlock(&e->lock);
    return state;
}

void engine_drain(engine *e) {
    pthread_mutex_lock(&e->lock);
    e->state.draining = true;
    while (e->replies > 0)
        pthread_cond_wait(&e->changed, &e->lock);
    pthread_mutex_unlock(&e->lock);
}

void engine_stop(engine *e) {
    pthread_mutex_lock(&e->lock);
    e->stopping = true;
    pthread_cond_broadcast(&e->changed);
    pthread_mutex_unlock(&e->lock);
    pthread_join(e->thread, NULL);
    free(e);
}
