// Reductions over any axes. A result's elements are folded along a line when they are the ones that lie
// together in memory, and otherwise many results advance together, a row at a time. When results are few,
// their elements are also cut into parts that the shape alone fixes, and the parts are then folded in order.
#include <math.h>

#include "device/cpu/element/casts.h"
#include "device/cpu/kernels/staging.h"
#include "device/cpu/walk.h"

enum {
    TILE = 4096,
    MAX_STRIP = 1024,
    PART_ELEMENTS = 32768,
    SHORT_LINE = 32,
    NARROW_ROW = 8,
    LONG_SUM = 512
};
enum { BAND = 8, DOUBLES = LANES / 2 }; // the rows that are folded at a time, and the lanes of a dvec

// Adjacent results in the making.
typedef struct results {
    void *values;       // totals, or the best elements so far
    int64_t *positions; // of those elements, if they are wanted
    const double *centres;
} results;

typedef struct folder {
    void (*start)(reduction r, results into, int64_t count);
    void (*lines)(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first);
    void (*rows)(reduction r, results into, matrix x, int64_t rows, int64_t columns, int64_t first);
} folder;

INLINE bool is_total(reduction r) {
    return r <= REDUCE_PRODUCT;
}

INLINE bool gives_position(reduction r) {
    return r >= REDUCE_ARGMAX;
}

INLINE bool seeks_largest(reduction r) {
    return r == REDUCE_MAX || r == REDUCE_ARGMAX;
}

// What float elements bring to their totals.
INLINE dvec term(reduction r, dvec x, dvec centres) {
    if (r == REDUCE_ABSOLUTE_SUM) return (dvec)((mask_64)x & INT64_MAX);
    return r == REDUCE_DEVIATIONS ? (x - centres) * (x - centres) : x;
}

INLINE dvec joined(reduction r, dvec a, dvec b) {
    return r == REDUCE_PRODUCT ? a * b : a + b;
}

#define FOLD(name) name##_f32
#define ELEMENT float
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#define FLOAT_BITS 32
#include "device/cpu/kernels/fold.h"

#define FOLD(name) name##_f64
#define ELEMENT double
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#define FLOAT_BITS 64
#include "device/cpu/kernels/fold.h"

#define FOLD(name) name##_u8
#define ELEMENT uint8_t
#define LOWEST 0
#define HIGHEST UINT8_MAX
#define FLOAT_BITS 0
#include "device/cpu/kernels/fold.h"

#define FOLD(name) name##_i32
#define ELEMENT int32_t
#define LOWEST INT32_MIN
#define HIGHEST INT32_MAX
#define FLOAT_BITS 0
#include "device/cpu/kernels/fold.h"

#define FOLD(name) name##_i64
#define ELEMENT int64_t
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#define FLOAT_BITS 0
#include "device/cpu/kernels/fold.h"

#define FOLD(name) name##_u64
#define ELEMENT uint64_t
#define LOWEST 0
#define HIGHEST UINT64_MAX
#define FLOAT_BITS 0
#include "device/cpu/kernels/fold.h"

#include "device/cpu/kernels/fold_grouped.h"
#include "device/cpu/kernels/fold_narrow.h"

static const folder *const folders[DTYPE_COUNT] = {
    [TD_F32] = &folder_f32, [TD_F64] = &folder_f64,    [TD_U8] = &folder_u8,
    [TD_BOOL] = &folder_u8, [TD_I32] = &folder_i32,    [TD_I64] = &folder_i64,
    [TD_U64] = &folder_u64, [TD_F16] = &folder_narrow, [TD_BF16] = &folder_narrow,
};

enum { X, Y, CENTRES }; // the operands of the walk over results

typedef struct reduce_plan {
    reduction reduction;
    td_dtype element_dtype, value_dtype; // what x is folded as, and into
    const folder *folder;
    strips kept;
    walk outer; // the reduced axes but the innermost
    walk_axis inner;
    int64_t results, elements; // elements for each result
    int64_t repeats;           // of each of those, by broadcast axes that are not walked
    int64_t parts, part_length;
    bool by_rows;
} reduce_plan;

typedef struct reduce_scratch {
    int64_t tile[2 * TILE], values[MAX_STRIP], positions[MAX_STRIP];
    double centres[MAX_STRIP];
} reduce_scratch;

static void plan_axes(reduce_plan *p, const launch *l) {
    p->repeats = walk_reduction(&p->kept.outer, &p->outer, l);
    p->results = walk_count(&p->kept.outer);
    p->elements = walk_count(&p->outer);
    p->inner = walk_pop(&p->outer);
}

static void plan_reduction(reduce_plan *p, const launch *l) {
    const reduce_options *options = l->options;
    td_dtype x = l->inputs[0].layout->dtype, y = l->outputs[0].layout->dtype;
    p->reduction = (reduction)options->reduction;
    p->element_dtype = y == TD_BOOL                                                ? TD_BOOL
                       : dtype_is_float(y) && !dtype_is_float(x)                   ? TD_F64
                       : dtype_is_float(y) && x == y && p->reduction == REDUCE_SUM ? x
                                                                                   : working_dtype(x);
    p->value_dtype = !is_total(p->reduction) ? working_dtype(p->element_dtype)
                     : dtype_is_float(y)     ? TD_F64
                                             : TD_I64;
    plan_axes(p, l);
    bool groups = p->reduction == REDUCE_SUM && x == TD_F32 && y == TD_F32 && p->elements >= LONG_SUM;
    p->folder = groups ? &folder_grouped : folders[p->element_dtype];

    int64_t interleaved = 1; // results whose elements lie between those of one result
    for (const walk_axis *a = p->kept.outer.axes; a < p->kept.outer.axes + p->kept.outer.rank; a++)
        if (walk_distance(a) < walk_distance(&p->inner)) interleaved *= a->size;
    p->by_rows = interleaved >= NARROW_ROW || (p->elements < SHORT_LINE && p->results > p->elements);

    p->parts = 1;
    p->part_length = p->elements;
    if (p->elements > SHORT_LINE && p->elements * p->results > PART_ELEMENTS) {
        int64_t wanted = p->by_rows ? smaller(64, 32 * MAX_STRIP / p->results) : 256 / p->results;
        int64_t least = p->by_rows ? larger(PART_ELEMENTS / p->results, 128) : PART_ELEMENTS;
        p->part_length =
            round_up(larger(divide_up(p->elements, larger(wanted, 1)), least), p->by_rows ? BAND : TILE);
        p->parts = divide_up(p->elements, p->part_length);
    }
    int64_t width = clamped(4 * TILE / larger(p->elements, 1), interleaved, MAX_STRIP);
    bool all_alike = p->kept.outer.rank == 1 && p->kept.outer.axes[0].strides[X] == 0;
    strips_cut(&p->kept, p->by_rows || all_alike ? MAX_STRIP : width);
}

// Elements `first` to `first + count` of the result whose elements begin at `x`, side by side.
static matrix stretch(worker *w, const reduce_plan *p, matrix x, int64_t first, int64_t count, void *buffer) {
    const walk_axis *next_outer = &p->outer.axes[p->outer.rank - 1];
    x.row_stride = next_outer->strides[X];
    for (int64_t done = 0; done < count;) {
        int64_t column = (first + done) % p->inner.size,
                columns = smaller(p->inner.size - column, count - done), rows = 1;
        walk_cursor at;
        walk_seek(&p->outer, (first + done) / p->inner.size, &at);
        if (columns == p->inner.size)
            rows = smaller((count - done) / columns, next_outer->size - at.index[p->outer.rank - 1]);
        matrix from = matrix_at(matrix_moved(x, at.offsets[X]), 0, column);
        if (columns == count) return staged(w, from, 1, count, p->element_dtype, buffer);
        move_tile(w, matrix_moved(dense_rows(buffer, columns, p->element_dtype), done), from, rows, columns);
        done += rows * columns;
    }
    return dense_rows(buffer, count, p->element_dtype);
}

static results results_from(const reduce_plan *p, results all, int64_t first) {
    return (results){(char *)all.values + first * dtype_size(p->value_dtype),
                     all.positions ? all.positions + first : NULL, all.centres ? all.centres + first : NULL};
}

// In both of these, x is [count results, inner axis].
static void fold_lines(worker *w, const reduce_plan *p, results into, matrix x, int64_t count, share part) {
    reduce_scratch *scratch = scratch_after_interpreter(w);
    for (int64_t first = part.first; first < part.end; first += TILE) {
        int64_t length = smaller(TILE, part.end - first);
        for (int64_t i = 0, group = p->outer.rank ? 1 : TILE / length; i < count; i += group) {
            int64_t rows = smaller(group, count - i);
            matrix tile = p->outer.rank ? stretch(w, p, matrix_at(x, i, 0), first, length, scratch->tile)
                                        : staged(w, matrix_at(x, i, first), rows, length, p->element_dtype,
                                                 scratch->tile);
            p->folder->lines(p->reduction, results_from(p, into, i), tile, rows, length, first);
        }
    }
}

static void fold_rows(worker *w, const reduce_plan *p, results into, matrix x, int64_t count, share part) {
    reduce_scratch *scratch = scratch_after_interpreter(w);
    for (int64_t first = part.first, rows; first < part.end; first += rows) {
        int64_t row = first % p->inner.size;
        rows = smaller(smaller(p->inner.size - row, part.end - first), round_down(2 * TILE / count, BAND));
        walk_cursor at;
        walk_seek(&p->outer, first / p->inner.size, &at);
        matrix tile = matrix_at(matrix_transposed(matrix_moved(x, at.offsets[X])), row, 0);
        tile = staged(w, tile, rows, count, p->element_dtype, scratch->tile);
        p->folder->rows(p->reduction, into, tile, rows, count, first);
    }
}

// The strip's results in operand `o`, as one row.
static matrix strip_row(const reduce_plan *p, const strip *s, const operand *o, int number) {
    return matrix_moved((matrix){operand_data(o), 0, p->kept.inner.strides[number], o->layout->dtype},
                        s->offsets[number]);
}

static void repeat_first(void *row, td_dtype dtype, int64_t count) {
    matrix rest = matrix_moved(dense_rows(row, 0, dtype), 1);
    move_block(&rest, &(matrix){row, 0, 0, dtype}, 1, count - 1);
}

static void fold_part(worker *w, const launch *l, const reduce_plan *p, const strip *s, int64_t number,
                      results into) {
    reduce_scratch *scratch = scratch_after_interpreter(w);
    share part = {number * p->part_length, smaller((number + 1) * p->part_length, p->elements)};
    if (l->inputs[1].layout)
        into.centres =
            staged(w, strip_row(p, s, &l->inputs[1], CENTRES), 1, s->length, TD_F64, scratch->centres).data;
    p->folder->start(p->reduction, into, s->length);
    for (int64_t i = 0; into.positions && i < s->length; i++)
        into.positions[i] = part.first;

    matrix x = matrix_transposed(strip_row(p, s, l->inputs, X));
    x.column_stride = p->inner.strides[X];
    bool all_alike = x.row_stride == 0 && !into.centres && s->length > 1;
    (p->by_rows && !all_alike ? fold_rows : fold_lines)(w, p, into, x, all_alike ? 1 : s->length, part);
    if (all_alike) repeat_first(into.values, p->value_dtype, s->length);
    if (all_alike && into.positions) repeat_first(into.positions, TD_I64, s->length);
}

// Folds a strip's `parts`, [parts, results], into one.
static void join_parts(const reduce_plan *p, const strip *s, results parts, results into) {
    reduction r = is_total(p->reduction) && p->reduction != REDUCE_PRODUCT ? REDUCE_SUM : p->reduction;
    parts = results_from(p, parts, s->first);
    folders[p->value_dtype]->start(r, into, s->length);
    if (into.positions) memset(into.positions, 0, (size_t)s->length * sizeof(int64_t));
    folders[p->value_dtype]->rows(r, into, dense_rows(parts.values, p->results, p->value_dtype), p->parts,
                                  s->length, 0);
    for (int64_t i = 0; into.positions && parts.positions && i < s->length; i++)
        into.positions[i] = parts.positions[into.positions[i] * p->results + i];
}

static void write_results(worker *w, const launch *l, const reduce_plan *p, const strip *s, results done) {
    double divisor = ((const reduce_options *)l->options)->divisor;
    for (int64_t i = 0; p->repeats != 1 && is_total(p->reduction) && i < s->length; i++) {
        if (p->value_dtype == TD_F64) ((double *)done.values)[i] *= (double)p->repeats;
        if (p->value_dtype == TD_I64) ((uint64_t *)done.values)[i] *= (uint64_t)p->repeats;
    }
    for (int64_t i = 0; divisor != 1 && i < s->length; i++)
        ((double *)done.values)[i] /= divisor;
    matrix row =
        done.positions ? dense_rows(done.positions, 0, TD_I64) : dense_rows(done.values, 0, p->value_dtype);
    move_tile(w, strip_row(p, s, l->outputs, Y), row, 1, s->length);
}

static void run(worker *w, const launch *l) {
    reduce_plan p;
    plan_reduction(&p, l);
    reduce_scratch *scratch = scratch_after_interpreter(w);
    bool positions = gives_position(p.reduction);
    results own = {scratch->values, positions ? scratch->positions : NULL}, parts = {0};

    if (p.parts > 1) {
        parts = (results){w->shared, positions ? (int64_t *)w->shared + p.parts * p.results : NULL};
        for (int64_t task; (task = team_next(w->team, p.parts * p.kept.count)) >= 0;) {
            strip s = strip_at(&p.kept, task % p.kept.count);
            int64_t part = task / p.kept.count;
            fold_part(w, l, &p, &s, part, results_from(&p, parts, part * p.results + s.first));
        }
        team_barrier(w->team);
    }
    for (int64_t task; (task = team_next(w->team, p.kept.count)) >= 0;) {
        strip s = strip_at(&p.kept, task);
        if (p.parts > 1)
            join_parts(&p, &s, parts, own);
        else
            fold_part(w, l, &p, &s, 0, own);
        write_results(w, l, &p, &s, own);
    }
}

static kernel_needs needs(const cpu *machine, const launch *l) {
    (void)machine;
    int64_t own = INTERPRETER_SCRATCH + sizeof(reduce_scratch), count = layout_count(l->inputs[0].layout);
    if (count <= TILE)
        return (kernel_needs){0, own, (double)count, launch_bytes(l)}; // not worth planning twice
    reduce_plan p;
    plan_reduction(&p, l);
    return (kernel_needs){p.parts > 1 ? p.parts * p.results * 16 : 0, own, (double)(p.results * p.elements),
                          launch_bytes(l) / (double)p.repeats};
}

const cpu_kernel ISA(reduce_kernel) = {needs, run};
