// Recording and reporting the profile.
#include "device/cpu/profile.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "device/cpu/tilings/tiling.h"

enum { MAX_ROWS = 1024, LINE_LENGTH = 200, SHOWN_ROWS = 48 };

typedef struct row {
    uint64_t key;
    char label[96];
    int precision;
    int64_t calls;
    double seconds, flops, bytes;
} row;

struct profile {
    row rows[MAX_ROWS]; // the last takes whatever finds no room
    size_t count;
};

profile *profile_create(failure *f) {
    return allocate_zeroed(f, 1, sizeof(profile));
}

static int precision_of(const launch *l) {
    int precision = TD_PRECISION_F32;
    if (l->kernel == KERNEL_PRODUCT) precision = ((const product_options *)l->options)->precision;
    if (l->kernel == KERNEL_CROSS_ENTROPY) precision = (int)*(const td_precision *)l->options;
    if (l->kernel == KERNEL_ATTENTION || l->kernel == KERNEL_ATTENTION_GRADIENT)
        precision = ((const attention_options *)l->options)->precision;
    return precision;
}

// Launches share a row if they have one kernel, count of operands, and layout of the first two.
static uint64_t key_of(const launch *l) {
    uint64_t key = ((l->kernel * 16u + (unsigned)l->input_count) * 16u + (unsigned)l->output_count) * 4u +
                   (unsigned)precision_of(l);
    for (int i = 0; i < l->input_count && i < 2; i++) {
        const layout *in = l->inputs[i].layout;
        for (int axis = 0; in && axis < in->rank; axis++)
            key = key * 1000003 + (uint64_t)in->sizes[axis] * 2 + (in->strides[axis] == 1);
    }
    return key;
}

// "product [8, 4] [4, 2]' 3>1": the first two inputs, marked if transposed, and the counts of operands.
static void describe(const launch *l, row *r) {
    char text[3 * sizeof(short_text)];
    int length = sprintf(text, "%s", kernel_names[l->kernel]);
    for (int i = 0; i < l->input_count && i < 2; i++) {
        const layout *in = l->inputs[i].layout;
        if (in)
            length += sprintf(text + length, " %s%s", shape_text(in->rank, in->sizes).text,
                              in->rank > 1 && in->strides[in->rank - 1] > 1 ? "'" : "");
    }
    snprintf(r->label, sizeof r->label, "%.70s %d>%d", text, l->input_count, l->output_count);
    r->precision = precision_of(l);
}

void profile_record(profile *p, const cpu *machine, const launch *l, double seconds) {
    uint64_t key = key_of(l);
    row *r = p->rows;
    while (r < p->rows + p->count && r < p->rows + MAX_ROWS - 1 && r->key != key)
        r++;
    if (r == p->rows + p->count) {
        *r = (row){key, "others"};
        if (++p->count < MAX_ROWS) describe(l, r);
    }
    const cpu_kernel *kernel = machine->kernels[l->kernel];
    kernel_needs work = kernel->needs(machine, l);
    r->calls++;
    r->seconds += seconds;
    r->flops += kernel->count_flops ? kernel->count_flops(machine, l) : work.flops;
    r->bytes += work.bytes;
}

// The best of a few rounds of work on every thread: tiles on cached panels, or reading a large buffer.
typedef struct trial {
    const tiling *tiling;
    char *memory;
    double rate; // flops or bytes a second
} trial;

enum { TRIAL_BYTES = 512 << 20, TRIAL_LINES = 96, TRIAL_DEPTH = 256, TRIAL_REPEATS = 200 };

static double multiply_repeatedly(const tiling *t, char *own) {
    block_product p = {own,
                       TRIAL_LINES,
                       panels_for(t, LEFT, own + (128 << 10), TRIAL_DEPTH),
                       panels_for(t, RIGHT, own + (256 << 10), TRIAL_DEPTH),
                       TRIAL_LINES,
                       TRIAL_LINES,
                       TRIAL_DEPTH};
    tiling_begin(t);
    for (int i = 0; i < TRIAL_REPEATS; i++)
        t->multiply(&p);
    tiling_end(t);
    return 2.0 * TRIAL_REPEATS * TRIAL_LINES * TRIAL_LINES * TRIAL_DEPTH;
}

static void run_trial(team *t, void *argument) {
    trial *state = argument;
    int64_t bytes = round_down(TRIAL_BYTES / t->count, CACHE_LINE);
    char *own = memset(state->memory + t->index * bytes, 0x3c, (size_t)bytes);
    for (int round = 0; round < (state->tiling ? 20 : 3); round++) {
        team_barrier(t);
        double start = system_seconds();
        double work = state->tiling                   ? multiply_repeatedly(state->tiling, own)
                      : memchr(own, 0, (size_t)bytes) ? 0
                                                      : (double)bytes;
        team_barrier(t);
        if (t->index == 0) state->rate = fmax(state->rate, work * t->count / (system_seconds() - start));
    }
}

static double measure_limit(pool *threads, char *memory, const tiling *t) {
    trial state = {t, memory};
    pool_run(threads, run_trial, &state);
    return state.rate;
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const row *)a)->seconds, second = ((const row *)b)->seconds;
    return (first < second) - (first > second);
}

// Whole numbers only, so the locale does not matter.
static int write_row(char *line, const row *r, double total, double flop_limit, double byte_limit) {
    double flops = r->flops / r->seconds, bytes = r->bytes / r->seconds;
    return snprintf(line, LINE_LENGTH, "%-58s %8lld %10.0f %4.0f%% %8.0f %4.0f%% %6.0f %4.0f%%\n", r->label,
                    (long long)r->calls, r->seconds * 1e6, 100 * r->seconds / total, flops / 1e9,
                    100 * flops / flop_limit, bytes / 1e9, 100 * bytes / byte_limit);
}

static void add_row(row *sum, const row *r) {
    sum->precision = sum->calls ? sum->precision : r->precision;
    sum->calls += r->calls;
    sum->seconds += r->seconds;
    sum->flops += r->flops;
    sum->bytes += r->bytes;
}

char *profile_report(failure *f, profile *p, const cpu *machine, pool *threads) {
    char *memory = allocate(f, TRIAL_BYTES), *text = allocate(f, (size_t)(SHOWN_ROWS + 4) * LINE_LENGTH),
         *next = text;
    double limits[PRECISIONS], bandwidth = text ? measure_limit(threads, memory, NULL) : 0;
    for (int i = 0; text && i < PRECISIONS; i++)
        limits[i] = measure_limit(threads, memory, machine->tilings[i]);
    td_free(memory);
    if (!text) return NULL;

    next += snprintf(
        next, LINE_LENGTH,
        "Limits of %d threads on %s: %.0f GFLOP/s in f32, %.0f mixed, %.0f bf16; %.0f GB/s from memory\n",
        machine->device.threads, machine->device.isa, limits[0] / 1e9, limits[1] / 1e9, limits[2] / 1e9,
        bandwidth / 1e9);
    next += snprintf(next, LINE_LENGTH, "%-58s %8s %10s %5s %8s %5s %6s %5s\n", "kernel", "calls", "microsec",
                     "share", "GFLOP/s", "limit", "GB/s", "limit");
    qsort(p->rows, p->count, sizeof(row), slowest_first);
    row all = {.label = "all"}, rest = {.label = "the rest"};
    for (size_t i = 0; i < p->count; i++) {
        add_row(&all, &p->rows[i]);
        if (i >= SHOWN_ROWS) add_row(&rest, &p->rows[i]);
    }
    for (size_t i = 0; i < p->count && i < SHOWN_ROWS; i++)
        next += write_row(next, &p->rows[i], all.seconds, limits[p->rows[i].precision], bandwidth);
    if (rest.calls) next += write_row(next, &rest, all.seconds, limits[rest.precision], bandwidth);
    if (all.calls) write_row(next, &all, all.seconds, limits[all.precision], bandwidth);
    p->count = 0;
    return text;
}
