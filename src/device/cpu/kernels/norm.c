// LayerNorm and RMSNorm. The gradient measures each row again, which is cheaper than storing the measures.
#include <math.h>

#include "device/cpu/kernels/rows.h"

enum { BLOCK_ROWS = 32 };

// A normalised element is (x - mean) * factor.
typedef struct measure {
    float mean, factor;
} measure;

INLINE vec centred(const float *x, float mean, int64_t left) {
    return left >= LANES ? vec_load(x) - mean
                         : vec_select(vec_mask_up_to(left), vec_load_first(x, left) - mean, (vec){0});
}

INLINE measure measure_row(const norm_options *options, const float *x, int64_t width) {
    vec sum = {0}, squares[2] = {{0}, {0}};
    for (int64_t i = 0; options->centred && i < width; i += LANES)
        sum += vec_load_up_to(x + i, width - i);
    float mean = options->centred ? vec_sum(sum) / (float)width : 0;
    for (int64_t i = 0; i < width; i += 2 * LANES) {
        vec even = centred(x + i, mean, width - i);
        vec odd = i + LANES < width ? centred(x + i + LANES, mean, width - i - LANES) : (vec){0};
        squares[0] = vec_fma(even, even, squares[0]);
        squares[1] = vec_fma(odd, odd, squares[1]);
    }
    return (measure){mean, 1 / sqrtf(vec_sum(squares[0] + squares[1]) / (float)width + options->epsilon)};
}

static void norm_run(worker *w, const launch *l) {
    matrix x = operand_matrix(&l->inputs[0]), y = operand_matrix(&l->outputs[0]);
    const float *weight = operand_data(&l->inputs[1]), *bias = operand_data(&l->inputs[2]);
    int64_t rows = l->inputs[0].layout->sizes[0], width = l->inputs[0].layout->sizes[1];
    for (int64_t block; (block = team_next(w->team, divide_up(rows, BLOCK_ROWS))) >= 0;)
        for (int64_t row = block * BLOCK_ROWS; row < smaller(rows, (block + 1) * BLOCK_ROWS); row++) {
            const float *in = matrix_row(x, row);
            void *out = matrix_row(y, row);
            measure m = measure_row(l->options, in, width);
            for (int64_t i = 0; i < width; i += LANES) {
                int64_t left = width - i;
                vec result =
                    (vec_load_up_to(in + i, left) - m.mean) * m.factor * vec_load_up_to(weight + i, left);
                row_store(out, y.dtype, i, bias ? result + vec_load_up_to(bias + i, left) : result, left);
            }
        }
}

static kernel_needs norm_needs(const cpu *machine, const launch *l) {
    (void)machine;
    return (kernel_needs){.flops = 6 * (double)layout_count(l->inputs[0].layout), .bytes = launch_bytes(l)};
}

const cpu_kernel ISA(norm_kernel) = {norm_needs, norm_run};

// The weight's and bias's gradients are summed in fixed blocks of rows, and then over the blocks in order.
static int64_t gradient_block_rows(int64_t rows) {
    return larger(BLOCK_ROWS, divide_up(rows, 256));
}

// With n the normalised row and g = dy * weight: dx = (g - mean(g) - n * mean(g * n)) * factor.
// `sums` has the weight's gradient and then the bias's, each `padded` long.
static void gradient_row(const launch *l, int64_t row, int64_t width, float *sums, int64_t padded) {
    const norm_options *options = l->options;
    const float *dy = matrix_row(operand_matrix(&l->inputs[0]), row),
                *x = matrix_row(operand_matrix(&l->inputs[1]), row);
    const float *weight = operand_data(&l->inputs[2]),
                *addend = matrix_row(operand_matrix(&l->inputs[3]), row);
    float *dx = matrix_row(operand_matrix(&l->outputs[0]), row);
    bool has_bias = l->outputs[2].layout != NULL;

    measure m = measure_row(options, x, width);
    vec total = {0}, along = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        vec n = centred(x + i, m.mean, width - i) * m.factor, d = vec_load_up_to(dy + i, width - i);
        vec g = d * vec_load_up_to(weight + i, width - i);
        total += g;
        along = vec_fma(g, n, along);
        vec_store(sums + i, vec_fma(d, n, vec_load(sums + i)));
        if (has_bias) vec_store(sums + padded + i, d + vec_load(sums + padded + i));
    }
    float mean = options->centred ? vec_sum(total) / (float)width : 0;
    float slope = vec_sum(along) / (float)width * m.factor;
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        vec g = vec_load_up_to(dy + i, left) * vec_load_up_to(weight + i, left);
        vec result = (g - mean - (vec_load_up_to(x + i, left) - m.mean) * slope) * m.factor;
        vec_store_up_to(dx + i, addend ? result + vec_load_up_to(addend + i, left) : result, left);
    }
}

static void norm_gradient_run(worker *w, const launch *l) {
    int64_t rows = l->inputs[1].layout->sizes[0], width = l->inputs[1].layout->sizes[1];
    int64_t block_rows = gradient_block_rows(rows), blocks = divide_up(rows, block_rows),
            padded = round_up(width, 16);
    float *sums = (float *)w->shared;
    for (int64_t block; (block = team_next(w->team, blocks)) >= 0;) {
        float *own = memset(w->own, 0, 2 * (size_t)padded * sizeof(float));
        for (int64_t row = block * block_rows; row < smaller(rows, (block + 1) * block_rows); row++)
            gradient_row(l, row, width, own, padded);
        memcpy(sums + 2 * block * padded, own,
               (l->outputs[2].layout ? 2 : 1) * (size_t)padded * sizeof(float));
    }
    team_barrier(w->team);

    share columns = team_share(w->team, width, 16);
    for (int which = 0; which < 2; which++) {
        float *gradient = operand_data(&l->outputs[1 + which]);
        for (int64_t i = columns.first; gradient && i < columns.end; i += LANES) {
            vec sum = {0};
            for (int64_t block = 0; block < blocks; block++)
                sum += vec_load(sums + (2 * block + which) * padded + i);
            vec_store_up_to(gradient + i, sum, width - i);
        }
    }
}

static kernel_needs norm_gradient_needs(const cpu *machine, const launch *l) {
    (void)machine;
    const layout *x = l->inputs[1].layout;
    int64_t sums = 2 * round_up(x->sizes[1], 16) * (int64_t)sizeof(float);
    return (kernel_needs){divide_up(x->sizes[0], gradient_block_rows(x->sizes[0])) * sums, sums,
                          16 * (double)layout_count(x), launch_bytes(l)};
}

const cpu_kernel ISA(norm_gradient_kernel) = {norm_gradient_needs, norm_gradient_run};
