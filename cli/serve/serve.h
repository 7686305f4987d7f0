// What the parts of the server share. Each connection has a thread, which makes a job of a request and writes
// its reply. One more thread, the engine, runs the models for all the jobs.
#pragma once

#include <pthread.h>

#include "../terminal.h"
#include "treadle/batcher.h"
#include "treadle/template.h"

enum {
    MOST_BODY_BYTES = 8 << 20,
    MOST_CHOICES = 128,
    MOST_STOPS = 64,
    MOST_STOP_BYTES = 1024,
};

// Growing bytes, which end in a NUL unless there have never been any. Yours to free.
typedef struct buffer {
    char *bytes;
    size_t size, capacity;
} buffer;

void buffer_add(buffer *b, const void *bytes, size_t size);

// Why a request gets no reply, as OpenAI's errors say it. The status is HTTP's, and 0 while all is well.
typedef struct refusal {
    unsigned status;
    const char *code, *parameter; // literals, or NULL
    char message[512];
} refusal;

// Stores a refusal unless one is stored already, and returns false.
bool refuse_with(refusal *r, unsigned status, const char *code, const char *parameter, const char *format,
                 ...) __attribute__((format(printf, 5, 6)));

#define refuse_field(r, parameter, ...) refuse_with(r, 400, NULL, parameter, __VA_ARGS__)

typedef struct served {
    const char *argument; // as it was typed
    char *id;
    td_model *model;
    const td_tokenizer *tokenizer;
    td_template *chat_template; // NULL if it has none
    int64_t context, vocabulary, parallel;
    td_batcher *batcher; // the engine's alone
} served;

typedef struct prompt {
    int32_t *ids;
    size_t count;
    buffer text; // none where a template made it
} prompt;

// What has been generated for a choice.
typedef struct output {
    buffer text;
    buffer scores; // td_token_scores: the prompt's, if they are wanted, and then the new
    bool finished;
    td_finish finish;
    size_t tokens, reused_tokens;
} output;

// A place in a text, in both units.
typedef struct place {
    size_t bytes, characters;
} place;

typedef struct choice {
    struct job *job;
    const prompt *prompt;
    td_request *request; // the engine's
    output made;         // under the job's lock, and emptied by job_wait into `taken`

    // The connection's.
    output taken;
    size_t text_written, scores_written;
    place scored; // in the prompt's text and then the new one
    bool opened, closed;
} choice;

typedef struct job {
    // These do not change once it is submitted.
    const served *model;
    bool is_chat, streams, streams_usage, echoes, scores;
    td_request_options options;
    json_object *request; // while it is read; after that, only the part that the stop strings lie in
    const char *stops[MOST_STOPS];
    buffer biases; // td_token_values
    int32_t turn_end;
    prompt *prompts;
    choice *choices; // those of the first prompt, then those of the second, and so on
    size_t prompt_count, choice_count;
    char id[48];
    int64_t created;

    pthread_mutex_t lock;
    int news; // an eventfd, on which the engine tells the connection to look
    refusal failure;
    bool closed;    // by the engine, under the lock
    bool all_taken; // the connection's
    _Atomic bool abandoned;
    _Atomic int holders;

    // The engine's.
    struct job *next;
    size_t started, ended; // choices, which start in order
    bool has_news;
} job;

typedef struct engine engine;
typedef struct intake intake;

typedef struct server {
    served *models;
    size_t model_count;
    const char *host, *key; // the key is NULL if there is none
    int64_t started;        // in Unix time
    intake *intake;
    engine *engine;
} server;

// The models (models.c).

// Wrong usage if two would have one id.
void name_models(server *s, text_list names);

// They share `cache_bytes` equally. 0 means a share of the free memory.
void load_models(td_context *c, server *s, const char *base, int64_t parallel, double cache_bytes);
void release_models(td_context *c, server *s);
const served *find_served(const server *s, const char *name, refusal *r);

// Taking requests in, on any thread (intake.c).

intake *intake_create(void);
void intake_destroy(intake *in);

// A body that has been added to must be dropped or read, even after a refusal.
void intake_add(intake *in, buffer *body, const char *piece, size_t size, refusal *r);
void intake_drop(intake *in, buffer *body);

// Waits for the body's turn, and then is job_read.
job *intake_read(const server *s, buffer *body, bool is_chat, refusal *r);

// Reading requests (body.c, fields.c, request.c, prompts.c).

// Yours to put, even after a refusal.
json_object *parse_body(const buffer *body, refusal *r);

// A member of an object, or NULL if it is missing, null or empty. The others check its type and range, leave
// `*value` as it is if it is missing, and return whether it was set.
json_object *field(json_object *object, const char *name);
bool flag_field(refusal *r, json_object *object, const char *name, bool *value);
bool number_field(refusal *r, json_object *object, const char *name, double least, double most,
                  double *value);
bool integer_field(refusal *r, json_object *object, const char *name, int64_t least, int64_t most,
                   int64_t *value);
json_object *typed_field(refusal *r, json_object *object, const char *name, json_type type);

// Whether it is this very string.
bool is_word(json_object *value, const char *word);

// The job that a request's body asks for, which is yours to release; or NULL.
job *job_read(td_context *c, const server *s, const buffer *body, bool is_chat, refusal *r);

// Fills in the prompts, from `messages` or `prompt`. Each will have `each` choices.
void read_prompts(td_context *c, job *j, size_t each, refusal *r);

// Jobs, and running them (job.c, engine.c).

job *job_create(void);
void job_release(job *j);

// These four are the engine's. The first adds choices to the model's batcher, as many as can run at once.
void job_feed(td_context *c, job *j);

// Passes on what a step has made, and returns whether the job is over. It clears a failure that is its own.
bool job_report(td_context *c, job *j);

// Ends it early, with the context's error if there is one.
void job_stop(td_context *c, job *j);

// Tells its connection that no more will come.
void job_close(job *j);

// Waits for the engine and takes what it has made. Returns false if the peer of `socket` has left instead.
bool job_wait(job *j, int socket, refusal *r);

// The engine uses `c` and the batchers until it is stopped. It takes on `most_jobs` at a time.
engine *engine_start(td_context *c, const server *s, int64_t most_jobs);

// Whether it would accept a job now.
bool engine_has_room(engine *e, refusal *r);

// Once it is accepted, the connection must call engine_leave, whether or not the job has finished.
bool engine_submit(engine *e, job *j, refusal *r);
void engine_leave(engine *e, job *j);

typedef struct engine_state {
    int64_t running, waiting, cache_bytes;
    bool draining;
} engine_state;

engine_state engine_describe(engine *e);

// Refuses new jobs, and returns when all the replies under way have been sent or abandoned.
void engine_drain(engine *e);

// After that, and after the last connection has closed.
void engine_stop(engine *e);

// Writing replies (reply.c, scores.c).

json_object *refusal_json(const refusal *r);
json_object *health_json(engine_state state);
json_object *model_json(const server *s, const served *model);
json_object *models_json(const server *s);

// The whole reply of a finished job.
json_object *reply_json(job *j);

// Appends the server-sent events for what has been taken since the last call. Returns whether they are the
// last.
bool add_events(buffer *events, job *j, const refusal *r);

// Puts "logprobs", for the tokens that have not had theirs and whose text is known to belong to the reply.
void put_scores(json_object *parent, choice *k);

// HTTP (access.c, listen.c, http.c).

// The headers that say who is asking; NULL where one is missing.
typedef struct caller {
    const char *host, *origin, *authorization;
} caller;

typedef enum resource { RESOURCE_PAGE, RESOURCE_HEALTH, RESOURCE_API } resource;

bool check_access(const server *s, caller who, resource what, refusal *r);

typedef struct listener {
    int socket; // -1 after a failure
    int port;
    char url[96];
} listener;

// Wrong usage if the host is not a loopback address and there is no key.
listener listen_on(td_context *c, const char *host, int port, bool has_key);

struct MHD_Daemon;

// Loads libmicrohttpd.
void http_load(td_context *c);

// Takes over the socket. NULL after a failure.
struct MHD_Daemon *http_start(server *s, int socket, int64_t most_jobs);

// Stops listening, drains the engine, and closes the connections.
void http_stop(struct MHD_Daemon *daemon, server *s);
