// treadle serve: loads the models, and serves them until it is told to stop.
#include <malloc.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>
#include <time.h>

#include "serve.h"

typedef struct settings {
    const char *host, *key;
    int64_t port, parallel, queue;
    double cache_megabytes;
} settings;

static sem_t drain_requested;

static void announce(const server *s, const listener *l, bool json) {
    if (!json) {
        for (const served *m = s->models; m < s->models + s->model_count; m++)
            print("Model:  %s (context %lld%s)\n", m->id, (long long)m->context,
                  m->chat_template ? "" : ", no chat template");
        print("Chat:   %s/\nAPI:    %s/v1\n", l->url, l->url);
        return;
    }
    json_object *line = json_object_new_object();
    put_text(line, "url", l->url);
    put_integer(line, "port", l->port);
    json_object *ids = put_array(line, "models");
    for (size_t i = 0; i < s->model_count; i++)
        put_text(ids, NULL, s->models[i].id);
    print_json(line);
}

static void request_drain(int number) {
    (void)number;
    sem_post(&drain_requested);
}

// Each request holds two, and a shell's limit is often 1,024.
static void allow_more_open_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

// Ctrl-C still ends the process at once.
static void serve(td_context *c, server *s, listener l, int64_t most_jobs, bool json) {
    s->engine = engine_start(c, s, most_jobs);
    if (!s->engine) return;
    allow_more_open_files();
    sem_init(&drain_requested, 0, 0);
    signal(SIGTERM, request_drain);
    struct MHD_Daemon *daemon = http_start(s, l.socket, most_jobs);
    if (daemon) {
        announce(s, &l, json);
        while (sem_wait(&drain_requested) != 0)
            continue;
        http_stop(daemon, s);
    }
    engine_stop(s->engine);
    if (!daemon)
        td_fail(c, TD_ERROR_STATE,
                "libmicrohttpd could not start; the system may be short of threads or files");
}

int serve_command(int argc, const char **argv) {
    settings o = {"127.0.0.1", environment("TREADLE_API_KEY"), 8080, 8, 128};
    const option options[] = {
        {"host", "ADDRESS", "Where to listen (default: 127.0.0.1); beyond this machine it needs a key",
         .text = &o.host},
        {"port", "N", "The port (default: 8080); 0 takes a free one", .integer = &o.port, .most = UINT16_MAX},
        {"api-key", "KEY", "What requests must bring (default: $TREADLE_API_KEY, or none)", .text = &o.key},
        {"parallel", "N", "The replies that each model makes at once (default: 8)", .integer = &o.parallel,
         .least = 1, .most = TD_MOST_PARALLEL},
        {"queue", "N", "The requests that may wait beyond those (default: 128)", .integer = &o.queue,
         .most = 4096},
        {"cache-mb", "X", "The most memory for keys and values (default: a quarter of what is free)",
         .number = &o.cache_megabytes, .least = 0.001, .most = 1e9},
        {0},
    };
    const usage serve_usage = {
        .operands = "MODEL...",
        .description =
            "Serves an OpenAI-style API and a chat page. A model's id is its file or folder name.\n"
            "SIGTERM lets the replies under way finish first.",
        .example = "treadle serve my-model\n"
                   "treadle serve small.gguf large.gguf --host 0.0.0.0 --api-key \"$KEY\"",
        .options = options,
        .computes = true,
        .takes_base = true,
    };
    arguments given = parse_arguments(&serve_usage, argc, argv);
    server s = {.host = o.host, o.key, time(NULL)};
    name_models(&s, given.operands);

    // glibc would give the connections' threads up to eight heaps for each core, and each would grow to its
    // own peak.
    mallopt(M_ARENA_MAX, 2);
    td_context *c = td_context_create(given.context);
    listener l = listen_on(c, o.host, (int)o.port, o.key != NULL);
    http_load(c);
    load_models(c, &s, given.base, o.parallel, o.cache_megabytes * 1e6);
    s.intake = intake_create();
    leave_at_stop_signals();
    serve(c, &s, l, o.parallel * (int64_t)s.model_count + o.queue, given.json);
    intake_destroy(s.intake);
    release_models(c, &s);
    return finish(c);
}
