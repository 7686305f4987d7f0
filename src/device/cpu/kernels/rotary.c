// Rotary position embedding.
#include "device/cpu/kernels/rows.h"

enum { BLOCK_TOKENS = 32 };

INLINE vec swap_neighbours(vec x) {
    typedef uint64_t pairs __attribute__((vector_size(VECTOR_BYTES)));
    return (vec)((pairs)x << 32 | (pairs)x >> 32);
}

INLINE void pass_through(void *y, td_dtype dtype, const float *x, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i += LANES)
        row_store(y, dtype, i, vec_load_up_to(x + i, end - i), end - i);
}

// Turns the halves of x [start, start + 2 * pairs) against each other.
INLINE void turn_halves(void *y, td_dtype dtype, const float *x, int64_t start, int64_t pairs,
                        const float *cosine, const float *sine, float direction) {
    for (int64_t i = 0; i < pairs; i += LANES) {
        int64_t left = pairs - i;
        vec c = vec_load_up_to(cosine + i, left), s = vec_load_up_to(sine + i, left) * direction;
        vec a = vec_load_up_to(x + start + i, left), b = vec_load_up_to(x + start + pairs + i, left);
        row_store(y, dtype, start + i, a * c - b * s, left);
        row_store(y, dtype, start + pairs + i, b * c + a * s, left);
    }
}

// Here the tables have an entry a column, and the sines are signed.
INLINE void turn_neighbours(void *y, td_dtype dtype, const float *x, int64_t start, int64_t columns,
                            const float *cosines, const float *sines) {
    for (int64_t i = 0; i < columns; i += LANES) {
        int64_t left = columns - i;
        vec a = vec_load_up_to(x + start + i, left);
        row_store(y, dtype, start + i,
                  a * vec_load_up_to(cosines + i, left) +
                      swap_neighbours(a) * vec_load_up_to(sines + i, left),
                  left);
    }
}

static void turn_token(worker *w, const launch *l, int64_t token) {
    const rotary_options *options = l->options;
    const layout *shape = l->inputs[0].layout;
    int64_t pairs = l->inputs[1].layout->sizes[1], start = options->start;
    const float *cosine = matrix_row(operand_matrix(&l->inputs[1]), token);
    const float *sine = matrix_row(operand_matrix(&l->inputs[2]), token);
    float direction = options->backward ? -1 : 1, *cosines = (float *)w->own, *sines = cosines + 2 * pairs;
    for (int64_t i = 0; options->interleaved && i < pairs; i++) {
        cosines[2 * i] = cosines[2 * i + 1] = cosine[i];
        sines[2 * i] = -direction * sine[i];
        sines[2 * i + 1] = direction * sine[i];
    }

    td_dtype dtype = l->outputs[0].layout->dtype;
    for (int64_t head = 0; head < shape->sizes[1]; head++) {
        const float *x = matrix_row(head_matrix(&l->inputs[0], head), token);
        void *y = matrix_row(head_matrix(&l->outputs[0], head), token);
        if (y != x) pass_through(y, dtype, x, 0, start);
        if (options->interleaved)
            turn_neighbours(y, dtype, x, start, 2 * pairs, cosines, sines);
        else
            turn_halves(y, dtype, x, start, pairs, cosine, sine, direction);
        if (y != x) pass_through(y, dtype, x, start + 2 * pairs, shape->sizes[2]);
    }
}

static void rotary_run(worker *w, const launch *l) {
    int64_t tokens = l->inputs[0].layout->sizes[0];
    for (int64_t block; (block = team_next(w->team, divide_up(tokens, BLOCK_TOKENS))) >= 0;)
        for (int64_t token = block * BLOCK_TOKENS; token < smaller(tokens, (block + 1) * BLOCK_TOKENS);
             token++)
            turn_token(w, l, token);
}

static kernel_needs rotary_needs(const cpu *machine, const launch *l) {
    (void)machine;
    return (kernel_needs){0, (4 * l->inputs[1].layout->sizes[1] + 1) * (int64_t)sizeof(float),
                          3 * (double)layout_count(l->inputs[0].layout), launch_bytes(l)};
}

const cpu_kernel ISA(rotary_kernel) = {rotary_needs, rotary_run};
