// The addresses in a convolution: of its windows, which the tiles read in place, and of its results.
#include "device/cpu/kernels/windows.h"

#include "device/cpu/kernels/interpreter.h"
#include "device/cpu/kernels/layer_epilogue.h"
#include "device/cpu/walk.h"

typedef struct windows {
    walk starts; // where each window begins
    walk runs;   // where in a window each run of evenly spaced elements begins
    walk_axis run;
} windows;

static void find_windows(windows *w, const launch *l) {
    const layout *a = l->inputs[0].layout, *b = l->inputs[1].layout;
    int64_t groups = b->rank > 2 ? b->sizes[0] : 1;
    w->starts.rank = w->runs.rank = 0;
    for (int axis = 0; axis < a->rank; axis++)
        walk_append(
            axis < l->outputs[0].layout->rank - 1 ? &w->starts : &w->runs,
            (walk_axis){axis == a->rank - 1 ? a->sizes[axis] / groups : a->sizes[axis], {a->strides[axis]}});
    w->run = walk_pop(&w->runs);
}

static void list_offsets(const walk *w, share positions, int64_t *offsets) {
    walk_cursor at;
    walk_seek(w, positions.first, &at);
    for (int64_t i = positions.first; i < positions.end; i++, walk_step(w, &at))
        *offsets++ = at.offsets[0];
}

void find_window_starts(const launch *l, share rows, int64_t *starts) {
    windows w;
    find_windows(&w, l);
    list_offsets(&w.starts, rows, starts);
}

void find_line_starts(const launch *l, share numbers, int64_t *starts) {
    const layout *a = l->inputs[0].layout;
    walk w = {0};
    for (int axis = 0; axis < l->outputs[0].layout->rank - 2; axis++)
        walk_append(&w, (walk_axis){a->sizes[axis], {a->strides[axis]}});
    list_offsets(&w, numbers, starts);
}

// The tile looks ahead once a run, so runs are about as long as a packed panel's chunks.
void find_window_runs(const launch *l, int64_t group, share depth, window_run *runs) {
    windows w;
    find_windows(&w, l);
    const float *first = windows_data(l, group);
    walk_cursor at;
    walk_seek(&w.runs, depth.first / w.run.size, &at);
    for (int64_t left = depth.end - depth.first, in_run = depth.first % w.run.size; left > 0; runs++) {
        int64_t length = smaller(w.run.size - in_run, left);
        if (length >= 2 * LANES) length = LANES;
        *runs = (window_run){first + at.offsets[0] + in_run * w.run.strides[0], length, w.run.strides[0]};
        left -= length, in_run += length;
        if (in_run == w.run.size) walk_step(&w.runs, &at), in_run = 0;
    }
    *runs = (window_run){0};
}

enum { CHANNELS = 1, FIRST_POSITION = 2 }; // axes of the result

// The epilogue's operands but the sums, broadcast to the result.
typedef struct results {
    const layout *shape;
    int count;
    const operand *operands[PROGRAM_INPUTS + PROGRAM_OUTPUTS];
    int64_t even_rows; // so many rows at a time are evenly spaced in each,
    int even_axis;     // as the positions along this axis are
} results;

static int64_t stride_along(const results *r, const operand *o, int axis) {
    axis -= r->shape->rank - o->layout->rank;
    return axis >= 0 && o->layout->sizes[axis] > 1 ? o->layout->strides[axis] : 0;
}

static void find_results(results *r, const launch *l) {
    *r = (results){l->outputs[0].layout, .even_rows = 1, .even_axis = FIRST_POSITION};
    for (int i = 2; i < l->input_count; i++)
        r->operands[r->count++] = &l->inputs[i];
    for (int i = 0; i < l->output_count; i++)
        r->operands[r->count++] = &l->outputs[i];
    for (int axis = r->shape->rank - 1; axis >= FIRST_POSITION; axis--) {
        if (r->shape->sizes[axis] == 1) continue;
        if (r->even_rows == 1) r->even_axis = axis;
        for (int i = 0; i < r->count; i++)
            if (stride_along(r, r->operands[i], axis) !=
                r->even_rows * stride_along(r, r->operands[i], r->even_axis))
                return;
        r->even_rows *= r->shape->sizes[axis];
    }
}

// Sets `to` to each operand as [positions, channels], from this row and this column of a group.
static void place_results(const results *r, const launch *l, int64_t group, int64_t row, int64_t column,
                          matrix *to) {
    const layout *b = l->inputs[1].layout;
    int64_t index[TD_MAX_RANK] = {row, group * b->sizes[b->rank - 1] + column};
    for (int axis = r->shape->rank - 1; axis >= FIRST_POSITION; index[0] /= r->shape->sizes[axis--])
        index[axis] = index[0] % r->shape->sizes[axis];
    for (int i = 0; i < r->count; i++) {
        const operand *o = r->operands[i];
        int64_t offset = 0;
        for (int axis = 0; axis < r->shape->rank; axis++)
            offset += index[axis] * stride_along(r, o, axis);
        to[i] = (matrix){(char *)operand_data(o) + offset * dtype_size(o->layout->dtype),
                         stride_along(r, o, r->even_axis), stride_along(r, o, CHANNELS), o->layout->dtype};
    }
}

// It takes all rows as evenly spaced, which is near enough for a guess.
int64_t foresee_results(const launch *l, int64_t group, share rows, share columns, lookahead *ahead) {
    results r;
    find_results(&r, l);
    matrix at[PROGRAM_INPUTS + PROGRAM_OUTPUTS];
    place_results(&r, l, group, rows.first, columns.first, at);
    int64_t count = 0;
    for (int i = 0; i < r.count; i++)
        count += lookahead_add(ahead, at[i], rows.end - rows.first, columns.end - columns.first);
    return count;
}

// Where the output runs along its positions, the block is turned, so that only the sums are read across.
void finish_windows(const launch *l, int64_t group, matrix sums, share rows, share columns, void *scratch) {
    results r;
    find_results(&r, l);
    const program *epilogue = &((const product_options *)l->options)->epilogue;
    bool turned = stride_along(&r, l->outputs, r.even_axis) == 1;
    int64_t channels = columns.end - columns.first;
    for (int64_t row = rows.first, count; row < rows.end; row += count) {
        count = smaller(rows.end - row, r.even_rows - row % r.even_rows);
        matrix at[1 + PROGRAM_INPUTS + PROGRAM_OUTPUTS];
        at[0] = matrix_at(sums, row - rows.first, 0);
        place_results(&r, l, group, row, columns.first, at + 1);
        for (int i = 0; turned && i <= r.count; i++)
            at[i] = matrix_transposed(at[i]);
        const matrix *outputs = at + epilogue->input_count;
        int64_t height = turned ? channels : count, width = turned ? count : channels;
        if (!run_layer_epilogue(epilogue, at, outputs, height, width))
            interpret(epilogue, at, outputs, height, width, scratch);
    }
}
