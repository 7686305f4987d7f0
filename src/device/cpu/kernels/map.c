// The map kernel: it puts the axes in the order that memory has them, and hands blocks of two to the
// interpreter.
#include <stdlib.h>

#include "device/cpu/element/loops.h"
#include "device/cpu/kernels/interpreter.h"

enum { MAX_OPERANDS = PROGRAM_INPUTS + PROGRAM_OUTPUTS };

// The points that a thread takes at a time, and a block's side where operands run in different directions.
enum { BLOCK_POINTS = 1 << 16, CROSSED_SIDE = 256 };

// An output of this many bytes would have left the cache before its next reader came.
enum { STREAMED_OUTPUT = 32 << 20 };

typedef struct axis {
    int64_t size;
    int64_t strides[MAX_OPERANDS];
} axis;

// The launch's points. Operands are the inputs and then the outputs, and axes are innermost first: a block's
// columns, its rows, and then those that are walked.
typedef struct space {
    int rank, operand_count;
    bool crossed; // whether some operand runs along the rows
    axis axes[TD_MAX_RANK];
} space;

static const operand *operand_at(const launch *l, int k) {
    return k < l->input_count ? &l->inputs[k] : &l->outputs[k - l->input_count];
}

static void swap_axes(space *s, int i, int j) {
    axis first = s->axes[i];
    s->axes[i] = s->axes[j];
    s->axes[j] = first;
}

// The axes longer than 1, ordered by the first output's strides.
static void gather_axes(space *s, const launch *l) {
    const layout *out = l->outputs[0].layout;
    s->rank = 0;
    for (int back = 1; back <= out->rank; back++) {
        if (out->sizes[out->rank - back] == 1) continue;
        axis *next = &s->axes[s->rank];
        next->size = out->sizes[out->rank - back];
        for (int k = 0; k < s->operand_count; k++) {
            const layout *own = operand_at(l, k)->layout;
            next->strides[k] =
                back <= own->rank && own->sizes[own->rank - back] > 1 ? own->strides[own->rank - back] : 0;
        }
        int k = l->input_count;
        for (int i = s->rank++; i > 0 && llabs(s->axes[i].strides[k]) < llabs(s->axes[i - 1].strides[k]); i--)
            swap_axes(s, i, i - 1);
    }
}

// Joins each axis to the one inside it, if every operand steps over the two as over one.
static void merge_axes(space *s) {
    int kept = s->rank > 0;
    for (int i = 1; i < s->rank; i++) {
        axis *inner = &s->axes[kept - 1];
        bool continues = true;
        for (int k = 0; k < s->operand_count; k++)
            continues &= s->axes[i].strides[k] == inner->strides[k] * inner->size;
        if (continues)
            inner->size *= s->axes[i].size;
        else
            s->axes[kept++] = s->axes[i];
    }
    for (s->rank = kept; s->rank < 2; s->rank++) {
        s->axes[s->rank].size = 1;
        for (int k = 0; k < s->operand_count; k++)
            s->axes[s->rank].strides[k] = s->rank == 0;
    }
}

// If an operand runs along another axis than the output, that axis becomes the rows. It becomes the columns
// if most operands run along it, so that the fewest are transposed.
static void choose_block_axes(space *s) {
    s->crossed = false;
    if (s->axes[1].size == 1) return;
    for (int k = 0; k < s->operand_count && !s->crossed; k++) {
        int finest = 0;
        for (int i = 1; i < s->rank; i++)
            if (s->axes[i].strides[k] && llabs(s->axes[i].strides[k]) < llabs(s->axes[finest].strides[k]))
                finest = i;
        s->crossed = finest > 0;
        if (finest > 1) swap_axes(s, 1, finest);
    }
    int lead = 0;
    for (int k = 0; k < s->operand_count; k++)
        lead += (s->axes[1].strides[k] == 1) - (s->axes[0].strides[k] == 1);
    if (s->crossed && lead > 0 && s->axes[1].size >= smaller(s->axes[0].size, 2 * LANES)) swap_axes(s, 0, 1);
}

// In place, the output's lines are read anyway. A plain copy is the C library's, which has its own ways.
static bool streams(const launch *l) {
    const layout *out = l->outputs[0].layout;
    bool pays = layout_count(out) * dtype_size(out->dtype) >= STREAMED_OUTPUT &&
                ((const program *)l->options)->length > 1;
    for (int k = 0; k < l->input_count && pays; k++)
        pays = l->inputs[k].buffer != l->outputs[0].buffer;
    return pays;
}

static void run_block(const worker *w, const launch *l, const space *s, const int64_t *start, int64_t rows,
                      int64_t columns) {
    matrix operands[MAX_OPERANDS];
    for (int k = 0; k < s->operand_count; k++) {
        const operand *o = operand_at(l, k);
        int64_t offset = o->layout->offset;
        for (int i = 0; start && i < s->rank; i++)
            offset += start[i] * s->axes[i].strides[k];
        operands[k] = (matrix){(char *)o->buffer + offset * dtype_size(o->layout->dtype),
                               s->axes[1].strides[k], s->axes[0].strides[k], o->layout->dtype};
    }
    if (rows == 1 && streams(l))
        interpret_streaming(l->options, operands, operands + l->input_count, columns, w->own);
    else
        interpret(l->options, operands, operands + l->input_count, rows, columns, w->own);
}

// Each member starts on one run of blocks, so that it streams through memory.
static void run_blocks(const worker *w, const launch *l, const space *s) {
    int64_t points = layout_count(l->outputs[0].layout), total = 1;
    int64_t block[TD_MAX_RANK] = {0}, counts[TD_MAX_RANK];
    int64_t wanted = clamped(round_up(points / (4 * w->team->count), 1024), 1024, BLOCK_POINTS);
    int64_t widest = s->crossed ? larger(CROSSED_SIDE, round_down(wanted / s->axes[1].size, 64)) : wanted;
    for (int i = 0; i < 2 || i < s->rank; i++) {
        int64_t limit = i == 0   ? widest
                        : i == 1 ? round_up(divide_up(wanted, block[0]), s->crossed ? 64 : 1)
                                 : 1;
        counts[i] = divide_up(s->axes[i].size, limit);
        block[i] =
            i == 0 ? smaller(s->axes[i].size, round_up(divide_up(s->axes[i].size, counts[i]), 64)) : limit;
        counts[i] = divide_up(s->axes[i].size, block[i]);
        total *= counts[i];
    }

    int64_t each = larger(wanted / (block[0] * smaller(block[1], s->axes[1].size)), 1); // blocks in a task
    for (int64_t task; (task = team_next(w->team, divide_up(total, each))) >= 0;) {
        int64_t start[TD_MAX_RANK] = {0}, rest = task * each;
        for (int i = 0; i < s->rank && rest > 0; rest /= counts[i++])
            start[i] = rest % counts[i] * block[i];
        for (int64_t left = smaller(each, total - task * each); left > 0; left--) {
            run_block(w, l, s, start, smaller(block[1], s->axes[1].size - start[1]),
                      smaller(block[0], s->axes[0].size - start[0]));
            for (int i = 0; i < s->rank && (start[i] += block[i]) >= s->axes[i].size; i++)
                start[i] = 0;
        }
    }
}

// Whether an operand is one element, or `points` of them in a row. If so, `row` describes it.
INLINE bool is_flat(const operand *o, int64_t points, matrix *row) {
    int64_t count = 1;
    for (int i = o->layout->rank - 1; i >= 0; count *= o->layout->sizes[i--])
        if (o->layout->strides[i] != count && o->layout->sizes[i] != 1) return false;
    *row = (matrix){operand_data(o), 0, count == points, o->layout->dtype};
    return count == points || count == 1;
}

// A small op's time goes on setting up, which flat operands need none of.
static bool run_flat(const worker *w, const launch *l) {
    matrix inputs[PROGRAM_INPUTS], outputs[PROGRAM_OUTPUTS];
    int64_t points = layout_count(l->outputs[0].layout);
    for (int k = 0; k < l->input_count; k++)
        if (!is_flat(&l->inputs[k], points, &inputs[k])) return false;
    for (int k = 0; k < l->output_count; k++)
        if (!is_flat(&l->outputs[k], points, &outputs[k])) return false;
    interpret(l->options, inputs, outputs, 1, points, w->own);
    return true;
}

static void run(worker *w, const launch *l) {
    if (w->team->count == 1 && !streams(l) && run_flat(w, l)) return;
    space s;
    s.operand_count = l->input_count + l->output_count;
    gather_axes(&s, l);
    merge_axes(&s);
    choose_block_axes(&s);
    if (w->team->count == 1 && s.rank == 2 && s.axes[0].size * s.axes[1].size <= BLOCK_POINTS)
        run_block(w, l, &s, NULL, s.axes[1].size, s.axes[0].size);
    else
        run_blocks(w, l, &s);
}

// A vector holds half as many doubles as floats.
static kernel_needs needs(const cpu *machine, const launch *l) {
    (void)machine;
    const program *p = l->options;
    int64_t cost = 0;
    for (const instruction *i = p->code; i < p->code + p->length; i++)
        if (i->kind != INSTRUCTION_INPUT) cost += loop_of(p, i)->cost * divide_up(dtype_size(i->dtype), 4);
    return (kernel_needs){0, INTERPRETER_SCRATCH, (double)cost * (double)layout_count(l->outputs[0].layout),
                          launch_bytes(l)};
}

// What is left after the whole vectors goes through padded copies.
static void apply_flat(int function, td_dtype dtype, void *out, void *const *inputs, int64_t count) {
    const element_loop *loop = function_loop(function, dtype);
    const element_function *f = &element_functions[function];
    int64_t whole = count & -loop->lanes, size = dtype_size(dtype),
            out_size = f->rule == RULE_TEST ? 1 : size;
    matrix y = {out, 0, 1}, x[FUNCTION_ARGUMENTS];
    const matrix *in[] = {&x[0], &x[1], &x[2]};
    for (int k = 0; k < f->arity; k++)
        x[k] = (matrix){inputs[k], 0, 1};
    loop->run(&y, in, 1, whole);
    if (whole == count) return;

    vec padded[FUNCTION_ARGUMENTS];
    for (int k = 0; k < f->arity; k++) {
        padded[k] = vec_splat(1);
        x[k].data = memcpy(&padded[k], (char *)inputs[k] + whole * size, (size_t)((count - whole) * size));
    }
    vec result;
    y.data = &result;
    loop->run(&y, in, 1, loop->lanes);
    memcpy((char *)out + whole * out_size, &result, (size_t)((count - whole) * out_size));
}

const cpu_kernel ISA(map_kernel) = {needs, run, .apply_flat = apply_flat};
