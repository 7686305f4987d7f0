// Treadle's side of the running benchmark, which does what llama-bench does: after DEPTH tokens and a
// warm-up, it feeds a prompt at once, or tokens one by one. It prints the tokens a second of each repetition.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "treadle/treadle.h"

enum { MOST_TOKENS = 1 << 16 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void feed(td_context *c, td_session *session, const int32_t *ids, size_t count, size_t at_once) {
    for (size_t at = 0; at < count; at += at_once) {
        td_scope scope = td_scope_begin(c);
        td_session_feed(c, session, ids + at, at_once);
        td_scope_end(c, scope);
    }
}

int main(int count, char **arguments) {
    static int32_t ids[MOST_TOKENS];
    size_t depth = count == 7 ? strtoul(arguments[3], NULL, 10) : 0;
    size_t tokens = count == 7 ? strtoul(arguments[4], NULL, 10) : 0;
    if (tokens == 0 || tokens > MOST_TOKENS || depth > MOST_TOKENS) {
        fputs("usage: treadle_run MODEL THREADS DEPTH TOKENS prompt|generate REPETITIONS\n", stderr);
        return 2;
    }
    td_context *c = td_context_create((td_context_options){.threads = atoi(arguments[2])});
    td_model *model = td_model_load(c, arguments[1], (td_model_load_options){0});
    td_session *session = td_session_create(c, model);
    for (int32_t i = 0; session && i < MOST_TOKENS; i++)
        ids[i] = (int32_t)(i * 7919 % td_model_config_of(model).vocabulary);
    feed(c, session, ids, depth, depth);

    for (int repetition = 0; repetition <= atoi(arguments[6]) && !td_error(c); repetition++) {
        td_session_truncate(session, depth);
        if (repetition == 1) td_free(td_profile_report(c));
        double start = now();
        feed(c, session, ids, tokens, arguments[5][0] == 'p' ? tokens : 1);
        if (repetition > 0) printf("%.1f\n", (double)tokens / (now() - start));
    }

    char *profile = td_profile_report(c);
    if (profile) fputs(profile, stderr);
    td_free(profile);
    bool failed = td_error(c);
    if (failed) fprintf(stderr, "treadle_run: %s\n", td_error_message(c));
    td_session_destroy(c, session);
    td_model_destroy(c, model);
    td_context_destroy(c);
    return failed;
}
