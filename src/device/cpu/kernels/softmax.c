// Softmax and its logarithm along any axis, a whole line at a time, in f32 or f64.
#include "device/cpu/element/floats.h"
#include "device/cpu/kernels/staging.h"
#include "device/cpu/walk.h"

enum { TILE = 4096, CROSSING_TILE = 131072, BATCH = 16 };

INLINE vec larger_f32(vec a, vec b) {
    return vec_max(a, b);
}

INLINE float largest_lane_f32(vec x) {
    return vec_largest(x);
}

INLINE float lane_sum_f32(vec x) {
    return vec_sum(x);
}

INLINE number_f64 larger_f64(number_f64 a, number_f64 b) {
    return where_f64(a > b, a, b);
}

INLINE double largest_lane_f64(number_f64 x) {
    UNROLLED for (int half = LANES / 2; half > 1; half /= 2) x =
        larger_f64((dvec)vec_exchange((ivec)x, half), x);
    return x[0];
}

INLINE double lane_sum_f64(number_f64 x) {
    UNROLLED for (int half = LANES / 2; half > 1; half /= 2) x += (dvec)vec_exchange((ivec)x, half);
    return x[0];
}

// In place, with room for whole vectors.
static void take_log1p(double *x, int64_t count) {
    const element_loop *loop = function_loop(FUNCTION_log1p, TD_F64);
    const matrix row = dense_rows(x, 0, TD_F64), *in[] = {&row};
    loop->run(&row, in, 1, round_up(count, loop->lanes));
}

#define TYPE f32
#include "device/cpu/kernels/softmax_line.h"

#define TYPE f64
#include "device/cpu/kernels/softmax_line.h"

// Lines that interleave are staged many at a time, so that all of each cache line is used.
static void cut_lines(lines *all, const launch *l, int threads) {
    lines_find(all, l, ((const line_options *)l->options)->axis);
    bool crosses = lines_interleave(all) || all->along.strides[1] != 1;
    int64_t width =
        larger(TILE / all->along.size, crosses ? smaller(64, CROSSING_TILE / all->along.size) : 1);
    strips_cut(&all->strips, smaller(width, divide_up(walk_count(&all->strips.outer), threads)));
}

static void run(worker *w, const launch *l) {
    lines all;
    cut_lines(&all, l, w->cpu->device.threads);
    bool logarithm = ((const line_options *)l->options)->logarithm;
    td_dtype dtype = working_dtype(l->outputs->layout->dtype);
    int64_t length = all.along.size, batch = clamped(TILE / 2 / length, 1, BATCH);
    share tasks = team_share(w->team, all.strips.count, 1);
    for (int64_t task = tasks.first; task < tasks.end; task++) {
        strip s = strip_at(&all.strips, task);
        matrix y = lines_matrix(&all, &s, 1), x = lines_matrix(&all, &s, 0);
        matrix place = workplace(y, length, dtype, scratch_after_interpreter(w));
        if (x.dtype != dtype || x.column_stride != 1) {
            move_tile(w, place, x, s.length, length);
            x = place;
        }
        for (int64_t row = 0; row < s.length; row += batch)
            (dtype == TD_F32 ? softmax_lines_f32 : softmax_lines_f64)(logarithm, matrix_at(place, row, 0),
                                                                      matrix_at(x, row, 0),
                                                                      smaller(batch, s.length - row), length);
        move_tile(w, y, place, s.length, length);
    }
}

static kernel_needs needs(const cpu *machine, const launch *l) {
    lines all;
    cut_lines(&all, l, machine->device.threads);
    const layout *y = l->outputs->layout;
    td_dtype dtype = working_dtype(y->dtype);
    bool in_output = y->dtype == dtype && all.along.strides[1] == 1;
    return (kernel_needs){
        0, INTERPRETER_SCRATCH + (in_output ? 0 : all.strips.width * all.along.size * dtype_size(dtype)),
        (dtype == TD_F64 ? 72 : 24) * (double)layout_count(y), launch_bytes(l)};
}

const cpu_kernel ISA(softmax_kernel) = {needs, run};
