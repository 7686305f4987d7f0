// A job's life, and the handing of its output from the engine to its connection.
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "serve.h"

job *job_create(void) {
    job *j = or_exit(calloc(1, sizeof *j));
    pthread_mutex_init(&j->lock, NULL);
    j->news = -1;
    j->holders = 1;
    return j;
}

static void free_output(output *o) {
    free(o->text.bytes);
    free(o->scores.bytes);
}

void job_release(job *j) {
    if (--j->holders > 0) return;
    for (size_t i = 0; i < j->choice_count; i++) {
        free_output(&j->choices[i].made);
        free_output(&j->choices[i].taken);
    }
    for (size_t i = 0; i < j->prompt_count; i++) {
        free(j->prompts[i].ids);
        free(j->prompts[i].text.bytes);
    }
    free(j->choices);
    free(j->prompts);
    free(j->biases.bytes);
    json_object_put(j->request);
    if (j->news >= 0) close(j->news);
    pthread_mutex_destroy(&j->lock);
    free(j);
}

// The engine never waits for a connection: what a slow reader has yet to take just gathers here.
static void keep(job *j, buffer *to, const void *bytes, size_t size) {
    pthread_mutex_lock(&j->lock);
    buffer_add(to, bytes, size);
    pthread_mutex_unlock(&j->lock);
}

static bool keep_text(int32_t id, const char *text, size_t length, void *user) {
    (void)id;
    choice *k = user;
    keep(k->job, &k->made.text, text, length);
    k->job->has_news |= length > 0;
    return true;
}

static void keep_score(const td_token_score *score, void *user) {
    choice *k = user;
    keep(k->job, &k->made.scores, score, sizeof *score);
}

// The rest wait outside, so that they hold no copy of their prompt, and later jobs need not wait for them
// all. The choices of one prompt have consecutive seeds.
void job_feed(td_context *c, job *j) {
    for (; j->started < j->choice_count && j->started - j->ended < (size_t)j->model->parallel; j->started++) {
        choice *k = &j->choices[j->started];
        td_request_options options = j->options;
        options.generate.sampling.seed += j->started % (j->choice_count / j->prompt_count);
        options.generate.on_token = keep_text;
        options.generate.on_score = j->scores ? keep_score : NULL;
        options.generate.user = k;
        k->request = td_batcher_add(c, j->model->batcher, k->prompt->ids, k->prompt->count, options);
    }
}

void job_stop(td_context *c, job *j) {
    for (choice *k = j->choices; k < j->choices + j->choice_count; k++) {
        td_generation unwanted = td_request_end(c, k->request);
        td_generation_free(&unwanted);
        k->request = NULL;
    }
    if (!td_error(c)) return;
    pthread_mutex_lock(&j->lock);
    refuse_with(&j->failure, 500, NULL, NULL, "%s", td_error_message(c));
    pthread_mutex_unlock(&j->lock);
}

void job_close(job *j) {
    pthread_mutex_lock(&j->lock);
    j->closed = true;
    pthread_mutex_unlock(&j->lock);
    eventfd_write(j->news, 1);
}

// Returns false if it failed.
static bool end_choice(td_context *c, choice *k) {
    td_generation g = td_request_end(c, k->request);
    bool whole = g.finish != TD_FINISH_CALLBACK;
    k->request = NULL;
    pthread_mutex_lock(&k->job->lock);
    k->made = (output){k->made.text, k->made.scores, whole, g.finish, g.count, g.reused_tokens};
    pthread_mutex_unlock(&k->job->lock);
    k->job->has_news = true;
    k->job->ended++;
    td_generation_free(&g);
    return whole;
}

bool job_report(td_context *c, job *j) {
    for (choice *k = j->choices; k < j->choices + j->started; k++) {
        if (k->request && td_request_is_finished(k->request) && !end_choice(c, k)) {
            job_stop(c, j);
            td_clear_error(c);
            return true;
        }
    }
    bool over = j->ended == j->choice_count;
    if (j->has_news && j->streams && !over) eventfd_write(j->news, 1);
    j->has_news = false;
    return over;
}

static void take(output *to, output *from) {
    buffer_add(&to->text, from->text.bytes, from->text.size);
    buffer_add(&to->scores, from->scores.bytes, from->scores.size);
    from->text.size = from->scores.size = 0;
    *to = (output){to->text, to->scores, from->finished, from->finish, from->tokens, from->reused_tokens};
}

bool job_wait(job *j, int socket, refusal *r) {
    struct pollfd watched[] = {{socket, POLLRDHUP}, {j->news, POLLIN}};
    while (poll(watched, 2, -1) < 0)
        if (errno != EINTR) return false;
    if (watched[0].revents) return false;
    eventfd_read(j->news, &(eventfd_t){0});
    pthread_mutex_lock(&j->lock);
    for (size_t i = 0; i < j->choice_count; i++)
        take(&j->choices[i].taken, &j->choices[i].made);
    *r = j->failure;
    j->all_taken = j->closed;
    pthread_mutex_unlock(&j->lock);
    return true;
}
