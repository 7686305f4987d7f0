// A GPU as a device: buffers, scratch, and queueing launches, one by one or as a recording.
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "device/gpu/model/model.h"
#include "device/gpu/session.h"
#include "expr/formula.h"

enum { ALIGNMENT = 256, FAULT_BYTES = (1 + FAULT_VALUES) * sizeof(int64_t) };

static card *enter(device *d) {
    card *c = card_of((gpu *)d);
    card_enter(c);
    return c;
}

static void *buffer_allocate(device *d, failure *f, size_t bytes) {
    if (failed(f)) return NULL;
    card *c = enter(d);
    void *buffer = c->driver->allocate(c, f, bytes);
    card_leave(c);
    return buffer;
}

static void buffer_release(device *d, void *buffer, size_t bytes) {
    if (buffer) d->memory->release(d->memory, buffer, bytes);
}

// A twentieth is left for the driver, its graphs and the vendors' libraries.
static int64_t available_bytes(device *d) {
    card *c = enter(d);
    int64_t bytes = c->driver->available(c);
    card_leave(c);
    return bytes - bytes / 20;
}

static void write_bytes(device *d, failure *f, void *to, const void *from, size_t bytes) {
    if (failed(f) || bytes == 0) return;
    card *c = enter(d);
    c->driver->write(c, f, to, from, bytes);
    card_leave(c);
}

static void read_bytes(device *d, failure *f, void *to, const void *from, size_t bytes) {
    gpu_session *s = (gpu_session *)d;
    card *c = enter(d);
    gpu_collect_fault(s, f);
    if (!failed(f) && bytes > 0) c->driver->read(c, f, to, from, bytes);
    s->reads++, s->bytes_read += (int64_t)bytes;
    card_leave(c);
}

static void wait_for_queue(device *d, failure *f) {
    card *c = enter(d);
    c->driver->wait(c, f);
    gpu_collect_fault((gpu_session *)d, f);
    card_leave(c);
}

char *gpu_scratch(gpu *g, int64_t bytes) {
    static _Alignas(ALIGNMENT) char nowhere[1]; // what a launch that queues nothing is given
    gpu_session *s = (gpu_session *)g;
    int64_t start = g->scratch_used;
    g->scratch_used += round_up(larger(bytes, 1), ALIGNMENT);
    s->scratch_wanted = (size_t)larger((int64_t)s->scratch_wanted, g->scratch_used);
    if ((size_t)g->scratch_used <= s->scratch.bytes) return (char *)s->scratch.buffer + start;
    if (!gpu_is_live(g) || !LIST_RESERVE(g->failure, s->extras, 1)) return nowhere;
    scratch_piece extra = {buffer_allocate(&g->device, g->failure, (size_t)bytes), (size_t)bytes};
    s->extras.items[s->extras.count++] = extra;
    return extra.buffer ? extra.buffer : nowhere;
}

void *gpu_remembered(gpu *g, const void *key, size_t key_bytes, size_t bytes) {
    return card_remembered(card_of(g), g->failure, key, key_bytes, bytes);
}

void gpu_notice(gpu *g, const char *text) {
    gpu_session *s = (gpu_session *)g;
    for (int i = 0; i < s->notice_count; i++)
        if (s->notices[i] == text) return;
    if (!failed(g->failure) && s->notice_count < MOST_NOTICES) s->notices[s->notice_count++] = text;
}

static const char *next_notice(device *d) {
    gpu_session *s = (gpu_session *)d;
    return s->notices_given < s->notice_count ? s->notices[s->notices_given++] : NULL;
}

void gpu_launch(gpu *g, gpu_kernel *k, gpu_grid grid, const gpu_argument *arguments, size_t count) {
    if (!k || !gpu_is_live(g) || grid.x == 0) return;
    grid = (gpu_grid){grid.x, larger(grid.y, 1), grid.threads ? grid.threads : GROUP_THREADS};
    if (grid.x > INT32_MAX || grid.y > UINT16_MAX)
        fail(g->failure, TD_ERROR_UNSUPPORTED,
             "%s: a GPU cannot run %s groups of threads; use smaller tensors", k->name,
             shape_text(2, (int64_t[]){grid.x, grid.y}).text);
    else
        card_of(g)->driver->launch(card_of(g), g->failure, k, grid, arguments, count);
}

void gpu_zero(gpu *g, void *address, int64_t bytes) {
    if (gpu_is_live(g) && bytes > 0) card_of(g)->driver->zero(card_of(g), g->failure, address, (size_t)bytes);
}

void gpu_read_now(gpu *g, void *to, const void *from, size_t bytes) {
    ((gpu_session *)g)->waits++;
    if (gpu_is_live(g)) card_of(g)->driver->read(card_of(g), g->failure, to, from, bytes);
}

static void grow_scratch(gpu_session *s, failure *f) {
    if (failed(f) || s->scratch_wanted <= s->scratch.bytes) return;
    buffer_release(&s->gpu.device, s->scratch.buffer, s->scratch.bytes);
    s->scratch.buffer = buffer_allocate(&s->gpu.device, f, s->scratch_wanted);
    s->scratch.bytes = s->scratch.buffer ? s->scratch_wanted : 0;
    s->scratch_moves++;
}

// The scratch grows after a real call too, since another op's failure may have lost it, and a recording must
// allocate nothing.
static void call_host_function(gpu_session *s, failure *f, const launch *l, bool rehearsing) {
    gpu *g = &s->gpu;
    g->failure = f, g->rehearsing = rehearsing, g->planned = l->planned;
    g->scratch_used = 0, s->scratch_wanted = 0;
    if (gpu_functions[l->kernel])
        gpu_functions[l->kernel](g, l);
    else
        fail(f, TD_ERROR_UNSUPPORTED, "%s: this op has no GPU kernel; run it on the device \"cpu\"",
             kernel_names[l->kernel]);
    for (; s->extras.count > 0; s->extras.count--) {
        scratch_piece extra = s->extras.items[s->extras.count - 1];
        buffer_release(&g->device, extra.buffer, extra.bytes);
    }
    grow_scratch(s, f);
}

static bool prepare(device *d, failure *f, launch *l) {
    card *c = enter(d);
    call_host_function((gpu_session *)d, f, l, true);
    card_leave(c);
    return !failed(f);
}

static size_t scratch_bytes(const device *d) {
    return ((const gpu_session *)d)->scratch.bytes;
}

static void run_timed(gpu_session *s, failure *f, const launch *l) {
    card *c = card_of(&s->gpu);
    c->driver->wait(c, f);
    double start = system_seconds();
    call_host_function(s, f, l, false);
    c->driver->wait(c, f);
    s->seconds[l->kernel] += system_seconds() - start;
    s->runs[l->kernel]++;
}

static void run(device *d, failure *f, const launch *launches, size_t count) {
    gpu_session *s = (gpu_session *)d;
    card *c = enter(d);
    for (const launch *l = launches; l < launches + count && !failed(f); l++)
        s->profiles ? run_timed(s, f, l) : call_host_function(s, f, l, false);
    if (c->driver->flush) c->driver->flush(c);
    card_leave(c);
}

struct recording {
    void *recorded; // NULL until the second replay, so that a plan that runs once pays nothing
    int scratch_moves;
    bool may_fault;
    bool is_recordable; // a whole run has been made, in which the host never waited
};

static void forget(device *d, recording *r) {
    if (r && r->recorded) {
        card *c = enter(d);
        c->driver->discard(r->recorded);
        card_leave(c);
    }
    td_free(r);
}

static void record(gpu_session *s, failure *f, const launch *launches, size_t count, recording *r) {
    card *c = card_of(&s->gpu);
    bool earlier = s->may_have_faulted;
    s->may_have_faulted = false;
    c->driver->record(c, f);
    if (!failed(f)) {
        run(&s->gpu.device, f, launches, count);
        r->recorded = c->driver->end_record(c, f);
    }
    r->may_fault = s->may_have_faulted;
    s->may_have_faulted = earlier;
}

// A recording holds addresses in the scratch, so it is made again when that moves.
static void replay(device *d, failure *f, const launch *launches, size_t count, recording **kept) {
    gpu_session *s = (gpu_session *)d;
    recording *r = *kept;
    if (!r || !r->is_recordable || r->scratch_moves != s->scratch_moves) {
        if (!r || r->recorded) {
            forget(d, r);
            *kept = allocate_zeroed(f, 1, sizeof *r);
        }
        if (*kept) (*kept)->scratch_moves = s->scratch_moves;
        int64_t waits = s->waits;
        run(d, f, launches, count);
        if (*kept) (*kept)->is_recordable = s->waits == waits && !failed(f);
        return;
    }
    card *c = enter(d);
    if (!r->recorded) record(s, f, launches, count, r);
    if (r->recorded) c->driver->play(c, f, r->recorded);
    s->may_have_faulted |= r->may_fault;
    card_leave(c);
}

static char *report(device *d, failure *f) {
    gpu_session *s = (gpu_session *)d;
    if (!s->profiles) return NULL;
    char text[80 * (KERNEL_COUNT + 4)];
    source table = {text, 0, sizeof text};
    source_append(&table, "%s, waiting for each launch\n%-20s %10s %14s\n", d->memory->name, "kernel", "runs",
                  "microseconds");
    for (int k = 0; k < KERNEL_COUNT; k++) {
        if (s->runs[k])
            source_append(&table, "%-20s %10lld %14lld\n", kernel_names[k], (long long)s->runs[k],
                          (long long)(s->seconds[k] * 1e6));
        s->runs[k] = 0, s->seconds[k] = 0;
    }
    return allocate_text(f, "%s", text);
}

// It waits, so that nothing is still running when the process ends.
static void destroy(device *d) {
    gpu_session *s = (gpu_session *)d;
    card *c = enter(d);
    buffer_release(d, s->scratch.buffer, s->scratch.bytes);
    buffer_release(d, s->fault, FAULT_BYTES);
    c->driver->wait(c, &(failure){0});
    if (--c->contexts == 0 && c->driver->trim) c->driver->trim(c);
    card_leave(c);
    for (size_t i = 0; i < s->messages.count; i++)
        td_free(s->messages.items[i]);
    td_free(s->messages.items);
    td_free(s->extras.items);
    td_free(s);
}

device *gpu_open(failure *f, const char *name, int threads, bool profiles) {
    card *c = card_open(f, name);
    gpu_session *s = allocate_zeroed(f, 1, sizeof *s);
    if (!s) return NULL;
    s->profiles = profiles;
    s->gpu = (gpu){.kind = c->driver->kind, c->capability, c->processors, c->queue};
    device *d = &s->gpu.device;
    *d = (device){
        .isa = c->driver->name,
        .threads = threads,
        .has_bf16 = true,
        .prefers_bf16 = true,
        .memory = &c->memory,
        .destroy = destroy,
        .allocate = buffer_allocate,
        .release = buffer_release,
        .available_bytes = available_bytes,
        .write = write_bytes,
        .read = read_bytes,
        .wait = wait_for_queue,
        .encoded_bytes = gpu_encoded_bytes,
        .prepare = prepare,
        .scratch_bytes = scratch_bytes,
        .run = run,
        .replay = c->driver->record && !profiles ? replay : NULL,
        .forget = forget,
        .report = report,
        .next_notice = next_notice,
    };
    card_enter(c);
    c->contexts++;
    s->fault = buffer_allocate(d, f, FAULT_BYTES);
    if (s->fault) c->driver->zero(c, f, s->fault, FAULT_BYTES);
    card_leave(c);
    if (!failed(f)) return d;
    destroy(d);
    return NULL;
}
