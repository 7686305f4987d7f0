// The optimiser's two passes over a parameter: its gradient's sum of squares, and the update.
#include <math.h>

#include "device/cpu/kernels/rows.h"

enum { BLOCK = 8192 }; // elements

static float block_squares(const float *x, int64_t count) {
    vec sum[4] = {{0}};
    int64_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        UNROLLED for (int j = 0; j < 4; j++) sum[j] =
            vec_fma(vec_load(x + i + j * LANES), vec_load(x + i + j * LANES), sum[j]);
    return vec_sum((sum[0] + sum[1]) + (sum[2] + sum[3])) + row_dot(x + i, x + i, count - i);
}

static void squares_run(worker *w, const launch *l) {
    const float *x = operand_data(&l->inputs[0]);
    float *sums = (float *)w->shared;
    int64_t count = layout_count(l->inputs[0].layout), blocks = divide_up(count, BLOCK);
    for (int64_t block; (block = team_next(w->team, blocks)) >= 0;)
        sums[block] = block_squares(x + block * BLOCK, smaller(BLOCK, count - block * BLOCK));
    team_barrier(w->team);
    if (w->team->index > 0) return;
    double total = 0;
    for (int64_t block = 0; block < blocks; block++)
        total += sums[block];
    *(float *)operand_data(&l->outputs[0]) = (float)total;
}

static kernel_needs squares_needs(const cpu *machine, const launch *l) {
    (void)machine;
    int64_t count = layout_count(l->inputs[0].layout);
    return (kernel_needs){divide_up(count, BLOCK) * (int64_t)sizeof(float), 0, 2 * (double)count,
                          launch_bytes(l)};
}

const cpu_kernel ISA(squares_kernel) = {squares_needs, squares_run, .flushes_denormals = true};

typedef struct update {
    const float *gradient;
    float *weights, *first, *second;
    float factor, decay, rate;
    float beta1, beta2, gain1, gain2, correction, epsilon; // `correction` undoes the root's bias toward zero
} update;

static void update_block(update u, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += LANES) {
        int64_t left = end - i;
        vec gradient = vec_load_up_to(u.gradient + i, left) * u.factor, direction = gradient;
        if (u.first) {
            direction = vec_fma(vec_load_up_to(u.first + i, left), vec_splat(u.beta1), gradient * u.gain1);
            vec_store_up_to(u.first + i, direction, left);
        }
        if (u.second) {
            vec second = vec_fma(vec_load_up_to(u.second + i, left), vec_splat(u.beta2),
                                 gradient * gradient * u.gain2);
            vec_store_up_to(u.second + i, second, left);
            direction /= vec_fma(vec_sqrt(second), vec_splat(u.correction), vec_splat(u.epsilon));
        }
        vec_store_up_to(u.weights + i, vec_load_up_to(u.weights + i, left) * u.decay - direction * u.rate,
                        left);
    }
}

static void update_run(worker *w, const launch *l) {
    const update_options *o = l->options;
    const double *scalars = operand_data(&l->inputs[1]);
    if (!isfinite(scalars[UPDATE_GRADIENT_FACTOR]) || atomic_load(&w->cpu->faulted)) return;
    double rate = scalars[UPDATE_RATE], step = scalars[UPDATE_STEP];
    update u = {operand_data(&l->inputs[0]),
                operand_data(&l->outputs[0]),
                operand_data(&l->outputs[1]),
                operand_data(&l->outputs[2]),
                (float)scalars[UPDATE_GRADIENT_FACTOR],
                (float)(1 - rate * o->weight_decay),
                (float)rate,
                (float)o->beta1,
                (float)o->beta2,
                .gain1 = 1,
                .epsilon = (float)o->epsilon};
    if (u.second) {
        u.rate = (float)(rate / (1 - pow(o->beta1, step)));
        u.gain1 = (float)(1 - o->beta1);
        u.gain2 = (float)(1 - o->beta2);
        u.correction = (float)(1 / sqrt(1 - pow(o->beta2, step)));
    }
    int64_t count = layout_count(l->inputs[0].layout);
    for (int64_t block; (block = team_next(w->team, divide_up(count, BLOCK))) >= 0;)
        update_block(u, block * BLOCK, smaller(count, (block + 1) * BLOCK));
}

static kernel_needs update_needs(const cpu *machine, const launch *l) {
    (void)machine;
    double count = (double)layout_count(l->inputs[0].layout);
    return (kernel_needs){.flops = 12 * count, .bytes = 2 * launch_bytes(l) - 4 * count};
}

const cpu_kernel ISA(update_kernel) = {update_needs, update_run, .flushes_denormals = true};
