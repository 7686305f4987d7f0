// The CPU as a device: buffers, scratch, and running launches on the pool.
#include "device/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/system.h"
#include "device/cpu/buffers.h"
#include "device/cpu/float_mode.h"
#include "device/cpu/isa.h"
#include "device/cpu/profile.h"

// A launch's cost is a rough count of one thread's nanoseconds. Below the first figure a barrier eats the
// gain of sharing it out, and below the second waking the pool does. Under ThreadSanitizer all
// are shared, so that small tests can show a kernel's races.
static const float WORTH_SHARING = SEEKS_RACES ? 0 : 3e3f, WORTH_WAKING = SEEKS_RACES ? 0 : 25e3f;

// A user's kernel often runs step after step, which keeps the pool awake once it has been woken. A step is
// then shared from the first cost on, after steps of the second cost in all have come this closely.
static const float WORTH_POSTING = 16e3f, LONG_SERIES = 200e3f;
static const double SERIES_GAP_SECONDS = 100e-6;

typedef struct scratch {
    char *memory;
    int64_t bytes;
} scratch;

typedef struct host {
    cpu cpu;
    pool *pool;
    buffers buffers;
    profile *profile;    // NULL unless TREADLE_PROFILE is set
    scratch shared, own; // `own` has an equal part for each thread
    float series_cost;
    double series_seconds; // when its latest step began
} host;

void cpu_fault(worker *w, const char *format, ...) {
    if (atomic_exchange(&w->cpu->faulted, true)) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(w->cpu->fault, sizeof w->cpu->fault, format, arguments);
    va_end(arguments);
}

bool cpu_gives_up(worker *w, const launch *l) {
    const _Atomic bool *cancelled = w->cpu->device.cancelled;
    if (!cancelled || !atomic_load(cancelled)) return atomic_load(&w->cpu->faulted);
    atomic_store(&w->cpu->abandoned, l);
    return true;
}

static double operand_bytes(const operand *operands, int count) {
    double bytes = 0;
    for (const operand *o = operands; o < operands + count; o++)
        if (o->layout) bytes += (double)(layout_count(o->layout) * dtype_size(o->layout->dtype));
    return bytes;
}

double launch_bytes(const launch *l) {
    return operand_bytes(l->inputs, l->input_count) + operand_bytes(l->outputs, l->output_count);
}

static void *buffer_allocate(device *d, failure *f, size_t bytes) {
    return buffers_take(&((host *)d)->buffers, f, bytes);
}

static void buffer_release(device *d, void *buffer, size_t bytes) {
    buffers_give(&((host *)d)->buffers, buffer, bytes);
}

static int64_t available_bytes(device *d) {
    (void)d;
    return system_available_memory();
}

static size_t encoded_bytes(const device *d, encoding e, int64_t rows, int64_t columns) {
    (void)d;
    return (size_t)(round_up(rows, WIDEST_TILE) * encoded_line_bytes(e, columns));
}

static bool scratch_reserve(failure *f, scratch *s, int64_t bytes) {
    if (bytes <= s->bytes) return true;
    char *memory = allocate(f, (size_t)bytes);
    if (!memory) return false;
    td_free(s->memory);
    *s = (scratch){memory, bytes};
    return true;
}

static bool prepare(device *d, failure *f, launch *l) {
    host *h = (host *)d;
    kernel_needs needs = h->cpu.kernels[l->kernel]->needs(&h->cpu, l);
    l->cost = (float)(needs.flops * 0.02 + needs.bytes * 0.05);
    return scratch_reserve(f, &h->shared, needs.shared) &&
           scratch_reserve(f, &h->own, round_up(needs.own, 4096) * d->threads);
}

static size_t scratch_bytes(const device *d) {
    const host *h = (const host *)d;
    return (size_t)(h->shared.bytes + h->own.bytes);
}

typedef struct job {
    host *host;
    const launch *launches;
    size_t count;
} job;

static void run_launch(host *h, team *t, char *own, const launch *l, uint64_t *mode) {
    const cpu_kernel *kernel = h->cpu.kernels[l->kernel];
    float_mode_change(mode, kernel->flushes_denormals ? FLOAT_MODE_FLUSH : FLOAT_MODE_IEEE);
    double start = h->profile ? system_seconds() : 0;
    kernel->run(&(worker){t, &h->cpu, h->shared.memory, own}, l);
    if (!h->profile) return;
    team_barrier(t);
    if (t->index == 0) profile_record(h->profile, &h->cpu, l, system_seconds() - start);
}

// Small launches are the first member's alone, and a run of them needs no barrier between.
static void run_launches(team *everyone, void *argument) {
    const job *j = argument;
    host *h = j->host;
    char *own = h->own.memory;
    if (own && everyone->index) own += h->own.bytes / h->cpu.device.threads * everyone->index;
    uint64_t callers_mode = float_mode_get(), mode = callers_mode;
    bool was_shared = false;
    for (const launch *l = j->launches; l < j->launches + j->count; l++) {
        bool shared = l->cost >= WORTH_SHARING && everyone->count > 1;
        if (l > j->launches && (shared || was_shared)) team_barrier(everyone);
        was_shared = shared;
        const launch *abandoned = atomic_load(&h->cpu.abandoned);
        if (abandoned && abandoned < l) continue; // all members agree, and still meet at the barriers
        if (shared || everyone->index == 0) run_launch(h, shared ? everyone : &TEAM_OF_ONE, own, l, &mode);
    }
    float_mode_change(&mode, callers_mode);
}

static bool continues_long_series(host *h, const launch *l, float cost) {
    if (cost < WORTH_POSTING || l->kernel != KERNEL_ROUTINE) return false;
    double now = system_seconds();
    h->series_cost = now - h->series_seconds < SERIES_GAP_SECONDS ? h->series_cost + cost : 0;
    h->series_seconds = now;
    return h->series_cost >= LONG_SERIES;
}

static void run(device *d, failure *f, const launch *launches, size_t count) {
    job j = {(host *)d, launches, count};
    float shareable = 0;
    for (size_t i = 0; i < count && shareable < WORTH_WAKING; i++)
        if (launches[i].cost >= WORTH_SHARING) shareable += launches[i].cost;
    if (d->threads > 1 && (shareable >= WORTH_WAKING || continues_long_series(j.host, launches, shareable)))
        pool_run(j.host->pool, run_launches, &j);
    else
        run_launches(&TEAM_OF_ONE, &j);

    cpu *machine = &j.host->cpu;
    if (atomic_load(&machine->abandoned)) {
        fail(f, TD_CANCELLED, "cancelled");
        atomic_store(d->cancelled, false);
        atomic_store(&machine->abandoned, NULL);
    }
    if (atomic_load(&machine->faulted)) {
        fail(f, TD_ERROR_ARGUMENT, "%s", machine->fault);
        atomic_store(&machine->faulted, false);
    }
}

static void apply_flat(device *d, int function, td_dtype dtype, void *out, void *const *inputs,
                       int64_t count) {
    uint64_t callers_mode = float_mode_get(), mode = callers_mode;
    float_mode_change(&mode, FLOAT_MODE_IEEE);
    ((cpu *)d)->kernels[KERNEL_MAP]->apply_flat(function, dtype, out, inputs, count);
    float_mode_change(&mode, callers_mode);
}

static char *report(device *d, failure *f) {
    host *h = (host *)d;
    return h->profile ? profile_report(f, h->profile, &h->cpu, h->pool) : NULL;
}

static void destroy(device *d) {
    host *h = (host *)d;
    pool_destroy(h->pool);
    buffers_free(&h->buffers);
    td_free(h->profile);
    td_free(h->shared.memory);
    td_free(h->own.memory);
    td_free(h);
}

device *cpu_open(failure *f, int threads, const char *isa, bool profiles) {
    host *h = allocate_zeroed(f, 1, sizeof *h);
    if (!h) return NULL;

    h->cpu.device = (device){
        .threads = threads,
        .has_image_kernels = true,
        .destroy = destroy,
        .allocate = buffer_allocate,
        .release = buffer_release,
        .available_bytes = available_bytes,
        .encoded_bytes = encoded_bytes,
        .prepare = prepare,
        .scratch_bytes = scratch_bytes,
        .run = run,
        .report = report,
    };
    h->cpu.cache_size = system_cache_size();
    h->pool = pool_create(f, h->cpu.device.threads);
    if (profiles) h->profile = profile_create(f);
    if (!h->profile) h->cpu.device.apply_flat = apply_flat;
    if (!isa) isa = getenv("TREADLE_ISA");
    if (!failed(f) && isa_choose(f, &h->cpu, isa && *isa ? isa : NULL)) return &h->cpu.device;
    destroy(&h->cpu.device);
    return NULL;
}
