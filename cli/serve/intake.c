// Bounds on the memory that requests take before they are jobs: while their bodies arrive, and while they are
// parsed and tokenized.
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "serve.h"

enum {
    MOST_HELD_BYTES = 32 * MOST_BODY_BYTES, // of all the bodies that are still to be read
    USUAL_BODY_BYTES = 128 << 10,           // which is let in even past that
    LANES = 4,
    LANE_RATIO = 8, // of the largest body in a lane to the largest in the next
};

// Reading takes dozens of times a body's size in memory, and time to match. So bodies of like size are read
// one at a time, and none waits for a much larger one.
typedef struct lane {
    pthread_mutex_t lock;
    td_context *context;
} lane;

struct intake {
    _Atomic size_t held_bytes;
    lane lanes[LANES]; // for the largest bodies first
};

intake *intake_create(void) {
    intake *in = or_exit(calloc(1, sizeof *in));
    for (lane *l = in->lanes; l < in->lanes + LANES; l++)
        *l =
            (lane){PTHREAD_MUTEX_INITIALIZER, or_exit(td_context_create((td_context_options){.threads = 1}))};
    return in;
}

void intake_destroy(intake *in) {
    for (lane *l = in->lanes; l < in->lanes + LANES; l++)
        td_context_destroy(l->context);
    free(in);
}

void intake_add(intake *in, buffer *body, const char *piece, size_t size, refusal *r) {
    buffer_add(body, piece, size);
    if (atomic_fetch_add(&in->held_bytes, size) + size > MOST_HELD_BYTES && body->size > USUAL_BODY_BYTES)
        refuse_with(r, 429, NULL, NULL, "too much is being sent at once; try again soon");
}

void intake_drop(intake *in, buffer *body) {
    in->held_bytes -= body->size;
    free(body->bytes);
    *body = (buffer){0};
}

job *intake_read(const server *s, buffer *body, bool is_chat, refusal *r) {
    lane *lanes = s->intake->lanes, *l = lanes;
    for (size_t most = MOST_BODY_BYTES / LANE_RATIO; body->size <= most && l < lanes + LANES - 1; l++)
        most /= LANE_RATIO;
    pthread_mutex_lock(&l->lock);
    job *j = engine_has_room(s->engine, r) ? job_read(l->context, s, body, is_chat, r) : NULL;
    intake_drop(s->intake, body);
    if (l == lanes) malloc_trim(0); // or the heap would keep what a huge request took
    pthread_mutex_unlock(&l->lock);
    return j;
}
