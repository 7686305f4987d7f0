// Weighted sums of slices, and the reverse. A line is one position of the outer axis.
#include "device/cpu/cpu.h"
#include "device/cpu/vector/vector.h"

enum { LINES = 8, VECTORS = 4, TASK_RESULTS = 8192 };

typedef struct table {
    const int64_t *slices;
    const float *weights;
    int64_t entries, size, count, inner;
    bool backward;
} table;

// So many vectors of slice i of y, with `left` elements from each vector's start.
INLINE void blend_vectors(table t, float *y, float *x, int64_t i, int vectors, int64_t left) {
    vec sums[VECTORS];
    y += i * t.inner;
    UNROLLED for (int k = 0; k < vectors; k++) sums[k] =
        t.backward ? vec_load_up_to(y + k * LANES, left) : (vec){0};
    for (int64_t entry = i; entry < t.entries; entry += t.count) {
        float *slice = x + t.slices[entry] * t.inner;
        vec weight = vec_splat(t.weights[entry]);
        UNROLLED for (int k = 0; k < vectors; k++, slice += LANES) {
            if (t.backward)
                vec_store_up_to(slice, vec_fma(sums[k], weight, vec_load_up_to(slice, left)), left);
            else
                sums[k] = vec_fma(vec_load_up_to(slice, left), weight, sums[k]);
        }
    }
    if (t.backward) return;
    UNROLLED for (int k = 0; k < vectors; k++) vec_store_up_to(y + k * LANES, sums[k], left);
}

INLINE void blend_slices(table t, float *y, float *x, share results) {
    for (int64_t i = results.first; i < results.end; i++) {
        int64_t at = 0;
        for (; at + VECTORS * LANES <= t.inner; at += VECTORS * LANES)
            blend_vectors(t, y + at, x + at, i, VECTORS, LANES);
        for (; at < t.inner; at += LANES)
            blend_vectors(t, y + at, x + at, i, 1, t.inner - at);
    }
}

// Slices of one element. Several lines share each look at the table.
INLINE void blend_elements(table t, float *y, float *x, share results, int lines) {
    for (int64_t i = results.first; i < results.end; i++) {
        float sums[LINES];
        UNROLLED for (int k = 0; k < lines; k++) sums[k] = t.backward ? y[k * t.count + i] : 0;
        for (int64_t entry = i; entry < t.entries; entry += t.count) {
            float *element = x + t.slices[entry], weight = t.weights[entry];
            UNROLLED for (int k = 0; k < lines; k++, element += t.size) {
                if (t.backward)
                    *element += weight * sums[k];
                else
                    sums[k] += weight * *element;
            }
        }
        if (t.backward) continue;
        UNROLLED for (int k = 0; k < lines; k++) y[k * t.count + i] = sums[k];
    }
}

// Backward, any result may add to any slice, so a task is whole lines.
INLINE void blend(worker *w, const launch *l, const operand *sums, const operand *slices, bool backward) {
    const int64_t *sizes = sums->layout->sizes;
    table t = {operand_data(&l->inputs[1]),
               operand_data(&l->inputs[2]),
               layout_count(l->inputs[1].layout),
               slices->layout->sizes[1],
               sizes[1],
               sizes[2],
               backward};
    int64_t lines = t.inner < VECTORS * LANES ? LINES : 1;
    int64_t pieces = backward ? 1 : smaller(divide_up(lines * t.count * t.inner, TASK_RESULTS), t.count);
    for (int64_t task; (task = team_next(w->team, divide_up(sizes[0], lines) * pieces)) >= 0;) {
        share results = even_share(t.count, 1, task % pieces, pieces);
        int64_t first = task / pieces * lines, count = smaller(lines, sizes[0] - first);
        float *x = (float *)operand_data(slices) + first * t.size * t.inner;
        float *y = (float *)operand_data(sums) + first * t.count * t.inner;
        if (backward) memset(x, 0, (size_t)(count * t.size * t.inner) * sizeof *x);
        if (t.inner == 1 && count == LINES) {
            blend_elements(t, y, x, results, LINES);
            continue;
        }
        for (; count > 0; count--, x += t.size * t.inner, y += t.count * t.inner)
            t.inner == 1 ? blend_elements(t, y, x, results, 1) : blend_slices(t, y, x, results);
    }
}

static void blend_run(worker *w, const launch *l) {
    blend(w, l, l->outputs, l->inputs, false);
}

static void blend_gradient_run(worker *w, const launch *l) {
    blend(w, l, l->inputs, l->outputs, true);
}

static kernel_needs blend_needs(const cpu *machine, const launch *l) {
    (void)machine;
    const int64_t *sizes = l->outputs[0].layout->sizes;
    double terms = (double)layout_count(l->inputs[1].layout) * (double)sizes[0] * (double)sizes[2];
    return (kernel_needs){.flops = 2 * terms, .bytes = launch_bytes(l)};
}

const cpu_kernel ISA(blend_kernel) = {blend_needs, blend_run};
const cpu_kernel ISA(blend_gradient_kernel) = {blend_needs, blend_gradient_run};
