// Running sums, each in its line's own order, in f64 or wrapping in 64 bits. Lines that interleave in memory
// advance together.
#include "device/cpu/kernels/staging.h"
#include "device/cpu/vector/vector.h"
#include "device/cpu/walk.h"

enum { TILE = 4096, MAX_STRIP = 1024, NARROW_ROW = 8, TOGETHER = 2 };

// The total of each line in a strip, in the array for its kind of dtype.
typedef struct running_totals {
    double real[MAX_STRIP];
    uint64_t whole[MAX_STRIP];
} running_totals;

typedef struct cumsum_scratch {
    int64_t tile[TILE];
    running_totals totals;
} cumsum_scratch;

// y[i] = total += x[i]
INLINE void add_one(td_dtype dtype, double *real, uint64_t *whole, void *y, const void *x, int64_t i) {
    if (dtype == TD_F32) ((float *)y)[i] = (float)(*real += ((const float *)x)[i]);
    if (dtype == TD_F64) ((double *)y)[i] = *real += ((const double *)x)[i];
    if (dtype == TD_I64) ((uint64_t *)y)[i] = *whole += ((const uint64_t *)x)[i];
}

// `count` is a constant. One addition waits for the last, so several rows advance together.
INLINE void add_along(td_dtype dtype, int count, running_totals *restrict totals, matrix y, matrix x,
                      int64_t first, int64_t columns) {
    double real[TOGETHER];
    uint64_t whole[TOGETHER];
    void *to[TOGETHER], *from[TOGETHER];
    UNROLLED for (int k = 0; k < count; k++) {
        real[k] = totals->real[first + k], whole[k] = totals->whole[first + k];
        to[k] = row_data(y, first + k), from[k] = row_data(x, first + k);
    }
    for (int64_t i = 0; i < columns; i++) {
        UNROLLED for (int k = 0; k < count; k++) add_one(dtype, &real[k], &whole[k], to[k], from[k], i);
    }
    UNROLLED for (int k = 0; k < count; k++) {
        totals->real[first + k] = real[k], totals->whole[first + k] = whole[k];
    }
}

// There is a total for each column if the sums run `down`, and otherwise one for each row.
INLINE void add_tile(td_dtype dtype, bool down, running_totals *restrict totals, matrix y, matrix x,
                     int64_t rows, int64_t columns) {
    int64_t row = 0;
    for (; down && row < rows; row++) {
        void *to = row_data(y, row), *from = row_data(x, row);
        for (int64_t i = 0; i < columns; i++)
            add_one(dtype, &totals->real[i], &totals->whole[i], to, from, i);
    }
    for (; row + TOGETHER <= rows; row += TOGETHER)
        add_along(dtype, TOGETHER, totals, y, x, row, columns);
    for (; row < rows; row++)
        add_along(dtype, 1, totals, y, x, row, columns);
}

static void run_tile(worker *w, bool down, matrix y, matrix x, int64_t rows, int64_t columns) {
    cumsum_scratch *scratch = scratch_after_interpreter(w);
    td_dtype dtype = working_dtype(y.dtype);
    matrix sums = workplace(y, columns, dtype, scratch->tile);
    x = staged(w, x, rows, columns, dtype, scratch->tile);
    switch (dtype) {
    case TD_F32: add_tile(TD_F32, down, &scratch->totals, sums, x, rows, columns); break;
    case TD_F64: add_tile(TD_F64, down, &scratch->totals, sums, x, rows, columns); break;
    default: add_tile(TD_I64, down, &scratch->totals, sums, x, rows, columns);
    }
    move_tile(w, y, sums, rows, columns);
}

static void run(worker *w, const launch *l) {
    lines all;
    lines_find(&all, l, ((const line_options *)l->options)->axis);
    int64_t length = all.along.size, each = divide_up(walk_count(&all.strips.outer), w->team->count);
    bool down = lines_interleave(&all) && each >= NARROW_ROW;
    bool crosses = lines_interleave(&all) || all.along.strides[1] != 1; // so a tile should span several lines
    strips_cut(&all.strips,
               smaller(MAX_STRIP, down ? round_up(each, 16)
                                       : smaller(each, larger(round_down(TILE / length, TOGETHER),
                                                              crosses ? 32 : TOGETHER))));

    cumsum_scratch *scratch = scratch_after_interpreter(w);
    share tasks = team_share(w->team, all.strips.count, 1);
    for (int64_t task = tasks.first; task < tasks.end; task++) {
        strip s = strip_at(&all.strips, task);
        for (int64_t i = 0; i < s.length; i++)
            scratch->totals.real[i] = 0, scratch->totals.whole[i] = 0;
        for (int64_t first = 0, step = TILE / s.length; first < length; first += step) {
            matrix x = matrix_at(lines_matrix(&all, &s, 0), 0, first),
                   y = matrix_at(lines_matrix(&all, &s, 1), 0, first);
            int64_t count = smaller(step, length - first);
            if (down)
                run_tile(w, true, matrix_transposed(y), matrix_transposed(x), count, s.length);
            else
                run_tile(w, false, y, x, s.length, count);
        }
    }
}

// One addition waits for the last, so each costs what many independent ones do.
static kernel_needs needs(const cpu *machine, const launch *l) {
    (void)machine;
    return (kernel_needs){0, INTERPRETER_SCRATCH + sizeof(cumsum_scratch),
                          16 * (double)layout_count(l->inputs[0].layout), launch_bytes(l)};
}

const cpu_kernel ISA(cumsum_kernel) = {needs, run};
