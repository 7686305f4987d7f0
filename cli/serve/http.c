// HTTP, on libmicrohttpd: routes, bodies, headers and streams. The library is loaded only here, since it and
// GnuTLS would otherwise add to the start of every command.
#include <dlfcn.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "page.h"
#include "serve.h"

enum {
    SILENT_SECONDS = 60,         // after which a client that neither sends nor reads is dropped
    SENDING_SECONDS = 300,       // after which one whose body is still coming is
    SPARE_CONNECTIONS = 256,     // besides one for each job
    CONNECTION_BYTES = 32 << 10, // libmicrohttpd's buffer, which must hold a request's line and headers
    MOST_IGNORED_BYTES = 8 * MOST_BODY_BYTES,
    EVENT_BLOCK = 16 << 10,
    NO_LIMIT = 0,
};

// clang-format off
#define HTTP_CALLS(X) \
    X(start_daemon) X(quiesce_daemon) X(stop_daemon) X(lookup_connection_value) X(get_connection_info) \
    X(set_connection_option) X(create_response_from_buffer) X(create_response_from_callback) \
    X(add_response_header) X(queue_response) X(destroy_response)
// clang-format on
#define DECLARE(name) __typeof__(MHD_##name) *(name);
#define LOAD(name) whole = whole && (*(void **)&http.name = dlsym(library, "MHD_" #name));

static struct { HTTP_CALLS(DECLARE) } http;

// One request and its response.
typedef struct exchange {
    server *server;
    struct MHD_Connection *connection;
    const char *url;
    double begun; // in seconds
    const struct route *route;
    refusal refusal;
    buffer body;
    size_t received;

    job *job; // once it is submitted
    buffer events;
    size_t events_sent;
    bool events_ended;
} exchange;

typedef struct route {
    const char *path; // a final slash stands for any name after it
    const char *methods;
    resource resource;
    enum MHD_Result (*answer)(exchange *x);
} route;

static const char *header(const exchange *x, const char *name) {
    return http.lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

// Where every request of the API needs the key, any site may read the responses.
static enum MHD_Result respond(const exchange *x, unsigned status, const char *type,
                               struct MHD_Response *response) {
    or_exit(response);
    if (type) http.add_response_header(response, "Content-Type", type);
    http.add_response_header(response, "Cache-Control", "no-store");
    http.add_response_header(response, "X-Content-Type-Options", "nosniff");
    http.add_response_header(response, "Content-Security-Policy", PAGE_POLICY);
    if (x->server->key) http.add_response_header(response, "Access-Control-Allow-Origin", "*");
    if (status == MHD_HTTP_UNAUTHORIZED) http.add_response_header(response, "WWW-Authenticate", "Bearer");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED) http.add_response_header(response, "Allow", x->route->methods);
    if (status == MHD_HTTP_TOO_MANY_REQUESTS) http.add_response_header(response, "Retry-After", "1");
    enum MHD_Result queued = http.queue_response(x->connection, status, response);
    http.destroy_response(response);
    return queued;
}

static enum MHD_Result respond_json(const exchange *x, unsigned status, json_object *value) {
    size_t size;
    char *text = json_line(value, &size);
    return respond(x, status, "application/json",
                   http.create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE));
}

static enum MHD_Result answer_refusal(exchange *x) {
    return respond_json(x, x->refusal.status, refusal_json(&x->refusal));
}

static enum MHD_Result answer_page(exchange *x) {
    const page_file *file = page_find(x->url);
    return respond(x, MHD_HTTP_OK, file->type,
                   http.create_response_from_buffer(file->size, (void *)file->bytes, MHD_RESPMEM_PERSISTENT));
}

// A browser asks this, without the key, before it lets another site's page send one.
static enum MHD_Result answer_preflight(exchange *x) {
    struct MHD_Response *response =
        or_exit(http.create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT));
    http.add_response_header(response, "Access-Control-Allow-Methods", "GET, POST");
    http.add_response_header(response, "Access-Control-Allow-Headers", "Authorization, Content-Type, *");
    return respond(x, MHD_HTTP_NO_CONTENT, NULL, response);
}

static enum MHD_Result answer_health(exchange *x) {
    engine_state state = engine_describe(x->server->engine);
    return respond_json(x, state.draining ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK, health_json(state));
}

static enum MHD_Result answer_models(exchange *x) {
    return respond_json(x, MHD_HTTP_OK, models_json(x->server));
}

static enum MHD_Result answer_model(exchange *x) {
    const served *model = find_served(x->server, x->url + strlen(x->route->path), &x->refusal);
    return model ? respond_json(x, MHD_HTTP_OK, model_json(x->server, model)) : answer_refusal(x);
}

// The time that a client waits for us is not its own silence. Setting a limit after none starts the clock
// again.
static void limit_silence(const exchange *x, unsigned seconds) {
    http.set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

// libmicrohttpd does not watch the socket meanwhile.
static bool await_engine(exchange *x) {
    int socket = http.get_connection_info(x->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    limit_silence(x, NO_LIMIT);
    bool is_there = job_wait(x->job, socket, &x->refusal);
    limit_silence(x, SILENT_SECONDS);
    return is_there;
}

static ssize_t next_events(void *user, uint64_t position, char *to, size_t room) {
    (void)position;
    exchange *x = user;
    while (x->events_sent == x->events.size) {
        if (x->events_ended) return MHD_CONTENT_READER_END_OF_STREAM;
        if (!await_engine(x)) return MHD_CONTENT_READER_END_WITH_ERROR;
        x->events.size = x->events_sent = 0;
        x->events_ended = add_events(&x->events, x->job, &x->refusal);
    }
    size_t left = x->events.size - x->events_sent, size = left < room ? left : room;
    memcpy(to, x->events.bytes + x->events_sent, size);
    x->events_sent += size;
    return (ssize_t)size;
}

static enum MHD_Result answer_job(exchange *x, bool is_chat) {
    limit_silence(x, NO_LIMIT);
    job *j = intake_read(x->server, &x->body, is_chat, &x->refusal);
    limit_silence(x, SILENT_SECONDS);
    if (j && !engine_submit(x->server->engine, j, &x->refusal)) job_release(j);
    if (!j || x->refusal.status) return answer_refusal(x);
    x->job = j;
    if (j->streams) {
        add_events(&x->events, j, &x->refusal);
        struct MHD_Response *response =
            or_exit(http.create_response_from_callback(MHD_SIZE_UNKNOWN, EVENT_BLOCK, next_events, x, NULL));
        http.add_response_header(response, "X-Accel-Buffering", "no"); // for nginx
        return respond(x, MHD_HTTP_OK, "text/event-stream; charset=utf-8", response);
    }
    if (!await_engine(x)) return MHD_NO;
    return x->refusal.status ? answer_refusal(x) : respond_json(x, MHD_HTTP_OK, reply_json(j));
}

static enum MHD_Result answer_chat(exchange *x) {
    return answer_job(x, true);
}

static enum MHD_Result answer_completion(exchange *x) {
    return answer_job(x, false);
}

static const route *find_route(const server *s, const char *url, const char *method) {
    static const route preflight = {NULL, "OPTIONS", RESOURCE_PAGE, answer_preflight};
    static const route page = {NULL, "GET, HEAD", RESOURCE_PAGE, answer_page};
    static const route routes[] = {
        {"/v1/chat/completions", "POST", RESOURCE_API, answer_chat},
        {"/v1/completions", "POST", RESOURCE_API, answer_completion},
        {"/v1/models", "GET, HEAD", RESOURCE_API, answer_models},
        {"/v1/models/", "GET, HEAD", RESOURCE_API, answer_model},
        {"/health", "GET, HEAD", RESOURCE_HEALTH, answer_health},
    };
    if (s->key && strcmp(method, "OPTIONS") == 0) return &preflight;
    for (const route *r = routes; r < routes + sizeof routes / sizeof *routes; r++)
        if (strncmp(url, r->path, strlen(r->path) + !ends_with(r->path, "/")) == 0) return r;
    return page_find(url) ? &page : NULL;
}

static bool allows(const route *r, const char *method) {
    return strcmp(method, r->methods) == 0 || (strcmp(r->methods, "GET, HEAD") == 0 &&
                                               (strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0));
}

static void check_size(exchange *x, size_t size) {
    if (size > MOST_BODY_BYTES)
        refuse_with(&x->refusal, MHD_HTTP_CONTENT_TOO_LARGE, NULL, NULL, "a request's body is %d MiB at most",
                    MOST_BODY_BYTES >> 20);
}

// From the headers alone. A refusal waits for the body, which is ignored, since a client that is still
// sending would not see it.
static enum MHD_Result begin_exchange(exchange *x, const char *method) {
    x->route = find_route(x->server, x->url, method);
    caller who = {header(x, "Host"), header(x, "Origin"), header(x, "Authorization")};
    check_access(x->server, who, x->route ? x->route->resource : RESOURCE_HEALTH, &x->refusal);
    if (!x->route)
        refuse_with(&x->refusal, MHD_HTTP_NOT_FOUND, "unknown_url", NULL,
                    "there is no %.200s; the API has /v1/chat/completions, /v1/completions and /v1/models",
                    x->url);
    else if (!allows(x->route, method))
        refuse_with(&x->refusal, MHD_HTTP_METHOD_NOT_ALLOWED, NULL, NULL, "%s takes %s", x->url,
                    x->route->methods);

    const char *length = header(x, "Content-Length");
    size_t announced = length ? strtoull(length, NULL, 10) : 0;
    check_size(x, announced);
    return x->refusal.status && (announced > MOST_IGNORED_BYTES || header(x, "Expect")) ? answer_refusal(x)
                                                                                        : MHD_YES;
}

static void receive(exchange *x, const char *piece, size_t size) {
    check_size(x, x->received += size);
    if (!x->refusal.status) intake_add(x->server->intake, &x->body, piece, size, &x->refusal);
    if (x->refusal.status) intake_drop(x->server->intake, &x->body);
}

// It is called for the headers, for each piece of the body, and once more.
static enum MHD_Result handle(void *user, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *piece, size_t *size,
                              void **state) {
    (void)version;
    exchange *x = *state;
    if (!x) {
        *state = x = or_exit(malloc(sizeof *x));
        *x = (exchange){user, connection, url, seconds_now()};
        return begin_exchange(x, method);
    }
    if (*size == 0) return x->refusal.status ? answer_refusal(x) : x->route->answer(x);
    receive(x, piece, *size);
    *size = 0;
    return x->received > MOST_IGNORED_BYTES || seconds_now() - x->begun > SENDING_SECONDS ? MHD_NO : MHD_YES;
}

static void end_exchange(void *user, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode reason) {
    (void)user, (void)connection, (void)reason;
    exchange *x = *state;
    if (!x) return;
    if (x->job) engine_leave(x->server->engine, x->job);
    intake_drop(x->server->intake, &x->body);
    free(x->events.bytes);
    free(x);
    *state = NULL;
}

void http_load(td_context *c) {
    void *library = dlopen("libmicrohttpd.so.12", RTLD_NOW);
    bool whole = library != NULL;
    HTTP_CALLS(LOAD)
    if (!whole) td_fail(c, TD_ERROR_UNSUPPORTED, "serving needs libmicrohttpd, so install it: %s", dlerror());
}

struct MHD_Daemon *http_start(server *s, int socket, int64_t most_jobs) {
    return http.start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0,
                             NULL, NULL, handle, s, MHD_OPTION_LISTEN_SOCKET, socket,
                             MHD_OPTION_NOTIFY_COMPLETED, end_exchange, NULL, MHD_OPTION_CONNECTION_LIMIT,
                             (unsigned)(most_jobs + SPARE_CONNECTIONS), MHD_OPTION_CONNECTION_TIMEOUT,
                             (unsigned)SILENT_SECONDS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
                             (size_t)CONNECTION_BYTES, MHD_OPTION_END);
}

// The library may still be watching the socket, so that is shut at once but closed last.
void http_stop(struct MHD_Daemon *daemon, server *s) {
    int socket = http.quiesce_daemon(daemon);
    shutdown(socket, SHUT_RDWR);
    engine_drain(s->engine);
    http.stop_daemon(daemon);
    close(socket);
}
