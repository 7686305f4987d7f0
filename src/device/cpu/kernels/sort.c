// Sorting lines. Elements become integer keys in the same order. When positions are wanted, each goes into
// the low bits of a 64-bit item under its key's high bits, which also makes the order stable.
// Threads take whole lines, or all work on one at a time when lines are long and few.
#include "device/cpu/element/masks.h"
#include "device/cpu/kernels/quicksort.h"
#include "device/cpu/kernels/staging.h"
#include "device/cpu/vector/keys.h"
#include "device/cpu/walk.h"

enum { X, VALUES, POSITIONS }; // the operands of the lines
enum { TILE = 4096, CROSSING_TILE = 65536, LONG_LINE = 32768, SELECTION_SHARE = 16 };

typedef struct sort_plan {
    lines lines;
    td_dtype dtype; // f32, f64, i32, i64 or u64: the elements as they become keys
    bool wide, descending, together;
    bool selects; // whether so few are wanted that most keys are ruled out before sorting
    int64_t length, wanted;
    int64_t key_bytes, item_bytes, spare_bytes; // of scratch, after the pieces
} sort_plan;

static void plan_sort(sort_plan *p, const launch *l, int threads) {
    const line_options *options = l->options;
    lines_find(&p->lines, l, options->axis);
    const layout *y = p->lines.operands[p->lines.operands[VALUES] ? VALUES : POSITIONS]->layout;
    int64_t count = walk_count(&p->lines.strips.outer);
    p->length = p->lines.along.size;
    p->wanted = y->rank ? y->sizes[options->axis] : 1;
    p->descending = options->descending;
    p->dtype = working_dtype(l->inputs->layout->dtype);
    if (p->dtype == TD_U8) p->dtype = TD_I32;
    if (p->length > INT32_MAX && dtype_size(p->dtype) == 4) p->dtype = p->dtype == TD_F32 ? TD_F64 : TD_I64;
    p->wide = dtype_size(p->dtype) == 8;
    p->selects = p->wanted <= p->length / SELECTION_SHARE;
    p->together = p->length >= LONG_LINE && count < 4 * threads && !p->selects;

    bool positions = p->lines.operands[POSITIONS];
    bool crosses = lines_interleave(&p->lines) || p->lines.along.strides[positions ? POSITIONS : VALUES] != 1;
    int64_t width = larger(TILE / p->length, crosses ? smaller(16, CROSSING_TILE / p->length) : 1);
    strips_cut(&p->lines.strips, p->together ? 1 : smaller(width, divide_up(count, threads)));
    int64_t tile = round_up(p->lines.strips.width * p->length, 16);
    bool in_output = !positions && y->dtype == p->dtype && p->lines.along.strides[VALUES] == 1;
    p->key_bytes = in_output ? 0 : tile * dtype_size(p->dtype);
    p->item_bytes = positions ? tile * 8 : 0;
    p->spare_bytes = p->length * (positions ? 8 : dtype_size(p->dtype));
}

// Keys are signed integers in the wanted order, with every NaN as the greatest value. Adding `zero` as 0
// makes the two zeros one key, and as -0 changes nothing.
INLINE ivec convert_vector(td_dtype dtype, bool to_keys, ivec x, ivec flip, float zero) {
    if (!to_keys) x ^= flip;
    if (dtype == TD_F32) {
        ivec is_number = to_keys ? (vec)x == (vec)x : (ivec){0} - 1;
        if (to_keys) x = (ivec)((vec)x + zero);
        x = (ivec)vec_select(is_number, (vec)(x ^ ((x >> 31) & INT32_MAX)),
                             (vec)keys_splat(false, INT32_MAX));
    } else if (dtype == TD_F64) {
        ivec is_number = to_keys ? (ivec)((dvec)x == (dvec)x) : (ivec){0} - 1;
        wide_keys bits = to_keys ? (wide_keys)((dvec)x + zero) : (wide_keys)x;
        x = (ivec)vec_select(is_number, (vec)(bits ^ ((bits < 0) & INT64_MAX)),
                             (vec)keys_splat(true, INT64_MAX));
    }
    return to_keys ? x ^ flip : x;
}

INLINE void convert_line(td_dtype dtype, bool to_keys, float *to, const float *from, int64_t lanes, ivec flip,
                         float zero) {
    for (int64_t i = 0; i < lanes; i += LANES) {
        ivec converted =
            convert_vector(dtype, to_keys, (ivec)vec_load_up_to(from + i, lanes - i), flip, zero);
        vec_store_up_to(to + i, (vec)converted, lanes - i);
    }
}

INLINE void convert(const sort_plan *p, bool to_keys, void *to, const void *from, int64_t count, float zero) {
    ivec flip = keys_splat(true, (p->descending ? -1 : 0) ^ (p->dtype == TD_U64 ? INT64_MIN : 0));
    switch (p->dtype) {
    case TD_F32: convert_line(TD_F32, to_keys, to, from, count, flip, zero); break;
    case TD_F64: convert_line(TD_F64, to_keys, to, from, 2 * count, flip, zero); break;
    default: convert_line(TD_I32, to_keys, to, from, count << p->wide, flip, zero);
    }
}

static void make_keys(const sort_plan *p, void *keys, const void *x, int64_t count, float zero) {
    convert(p, true, keys, x, count, zero);
}

static void restore_values(const sort_plan *p, void *keys, int64_t count) {
    convert(p, false, keys, keys, count, 0);
}

// The bits of an item that hold a position.
static int64_t position_mask(const sort_plan *p) {
    return p->wide ? (int64_t)(UINT64_MAX >> __builtin_clzll((uint64_t)p->length)) : UINT32_MAX;
}

// Sorts items, which hold positions, by the 64-bit keys there. An item has room for only the top of its key's
// distance from the least, so runs that tie on that are then sorted again.
static void sort_wide_items(team *t, sort_job job, const int64_t *keys, int64_t mask) {
    int64_t *items = job.keys, least = INT64_MAX, greatest = INT64_MIN;
    for (int64_t i = 0; i < job.count; i++)
        least = smaller(least, keys[items[i] & mask]), greatest = larger(greatest, keys[items[i] & mask]);
    team_barrier(t);
    if (least == greatest) return;
    int shift = __builtin_clzll((uint64_t)greatest - (uint64_t)least);
    share mine = team_share(t, job.count, 8);
    for (int64_t i = mine.first; i < mine.end; i++) {
        int64_t position = items[i] & mask;
        items[i] = (((int64_t)(((uint64_t)keys[position] - (uint64_t)least) << shift) ^ INT64_MIN) & ~mask) |
                   position;
    }
    team_barrier(t);
    sort_keys(t, &job);
    if (mask >> shift == 0 || t->index > 0) return;

    // Items that tie with the last wanted one may belong before it.
    int64_t end = job.wanted;
    for (int64_t i = end; i < job.count; i++) {
        int64_t item = items[i];
        if (((item ^ items[job.wanted - 1]) & ~mask) == 0) items[i] = items[end], items[end++] = item;
    }
    for (int64_t first = 0, next; first < job.wanted; first = next) {
        for (next = first + 1; next < end && ((items[next] ^ items[first]) & ~mask) == 0;)
            next++;
        sort_job run = {items + first, job.spare, true, next - first, smaller(next, job.wanted) - first};
        if (run.count > 1) sort_wide_items(&TEAM_OF_ONE, run, keys, mask);
    }
}

INLINE int64_t item_for(bool wide, const void *keys, int64_t position) {
    return wide ? position : (int64_t)((uint64_t)((const int32_t *)keys)[position] << 32) | position;
}

// The least key in each lane of `count` vectors.
INLINE ivec least_in_lanes(bool wide, const char *keys, int64_t count) {
    ivec least = (ivec)vec_load(keys);
    for (int64_t i = 1; i < count; i++)
        least = keys_min(wide, least, (ivec)vec_load(keys + i * VECTOR_BYTES));
    return least;
}

// Makes items only of the keys that may be wanted, and counts them. The keys are dealt into groups, at least
// as many as are wanted. Each has a least key, and no wanted key is above the one that ranks `wanted` of
// those.
INLINE int64_t select_items(bool wide, const sort_job *job, const char *keys) {
    int64_t each = LANES >> wide, vectors = job->count / each, *items = job->keys, count = 0;
    int64_t runs = smaller(divide_up(2 * job->wanted, each), vectors), run = vectors / runs;
    for (int64_t i = 0; i < runs; i++)
        vec_store((char *)items + i * VECTOR_BYTES,
                  (vec)least_in_lanes(wide, keys + i * run * VECTOR_BYTES, run));
    sort_keys(&TEAM_OF_ONE, &(sort_job){items, job->spare, wide, runs * each, job->wanted});
    int64_t bound = key_at(wide, items, job->wanted - 1);

    for (int64_t first = 0; first < job->count; first += each) {
        int64_t end = smaller(first + each, job->count);
        ivec next = (ivec)vec_load(keys + (end - each) * key_size(wide));
        if (!any_set(~keys_less(wide, keys_splat(wide, bound), next))) continue;
        for (int64_t i = first; i < end; i++) {
            items[count] = item_for(wide, keys, i);
            count += key_at(wide, keys, i) <= bound;
        }
    }
    return count;
}

static void sort_items(team *t, const sort_plan *p, sort_job job, const void *keys) {
    int64_t *items = job.keys;
    share mine = p->selects ? (share){0} : team_share(t, p->length, 16);
    if (p->selects) job.count = p->wide ? select_items(true, &job, keys) : select_items(false, &job, keys);
    for (int64_t i = mine.first; p->wide && i < mine.end; i++)
        items[i] = item_for(true, keys, i);
    for (int64_t i = mine.first; !p->wide && i < mine.end; i++)
        items[i] = item_for(false, keys, i);
    team_barrier(t);
    if (p->wide)
        sort_wide_items(t, job, keys, position_mask(p));
    else
        sort_keys(t, &job);
    team_barrier(t);
}

INLINE void pick_elements(matrix to, matrix from, const int64_t *positions, share part, int64_t size) {
    for (int64_t i = part.first; i < part.end; i++)
        memcpy((char *)to.data + i * to.column_stride * size,
               (char *)from.data + positions[i] * from.column_stride * size, (size_t)size);
}

static void pick_values(matrix to, matrix from, const int64_t *positions, share part) {
    switch (dtype_size(to.dtype)) {
    case 1: pick_elements(to, from, positions, part, 1); break;
    case 2: pick_elements(to, from, positions, part, 2); break;
    case 4: pick_elements(to, from, positions, part, 4); break;
    default: pick_elements(to, from, positions, part, 8);
    }
}

// This member's columns of a strip's keys.
static void load_keys(worker *w, const sort_plan *p, matrix keys, matrix x, int64_t rows, share columns,
                      float zero) {
    int64_t count = columns.end - columns.first;
    if (count == 0) return;
    keys = matrix_at(keys, 0, columns.first), x = matrix_at(x, 0, columns.first);
    if (x.dtype != p->dtype || x.column_stride != 1) {
        move_tile(w, keys, x, rows, count);
        x = keys;
    }
    if (keys.row_stride == count && x.row_stride == count) count *= rows, rows = 1;
    for (int64_t row = 0; row < rows; row++)
        make_keys(p, row_data(keys, row), row_data(x, row), count, zero);
}

static void sort_values(worker *w, team *t, const sort_plan *p, const strip *s, char *scratch, sort_job job) {
    matrix y = lines_matrix(&p->lines, s, VALUES),
           keys = p->key_bytes ? dense_rows(scratch, p->length, p->dtype) : y;
    share mine = team_share(t, p->length, 16);
    load_keys(w, p, keys, lines_matrix(&p->lines, s, X), s->length, mine, -0.0f);
    team_barrier(t);
    for (int64_t row = 0; row < s->length; row++) {
        job.keys = row_data(keys, row);
        sort_keys(t, &job);
        restore_values(p, matrix_at(keys, row, mine.first).data, mine.end - mine.first);
    }
    if (mine.first < mine.end)
        move_tile(w, matrix_at(y, 0, mine.first), matrix_at(keys, 0, mine.first), s->length,
                  mine.end - mine.first);
}

static void sort_positions(worker *w, team *t, const sort_plan *p, const strip *s, char *scratch,
                           sort_job job) {
    matrix x = lines_matrix(&p->lines, s, X), keys = dense_rows(scratch, p->length, p->dtype);
    matrix items = dense_rows(scratch + p->key_bytes, p->length, TD_I64);
    load_keys(w, p, keys, x, s->length, team_share(t, p->length, 16), 0.0f);
    share mine = team_share(t, p->wanted, 16);
    int64_t mask = position_mask(p);
    job.wide = true;
    for (int64_t row = 0; row < s->length; row++) {
        int64_t *positions = job.keys = row_data(items, row);
        sort_items(t, p, job, row_data(keys, row));
        for (int64_t i = mine.first; i < mine.end; i++)
            positions[i] &= mask;
        if (p->lines.operands[VALUES])
            pick_values(matrix_at(lines_matrix(&p->lines, s, VALUES), row, 0), matrix_at(x, row, 0),
                        positions, mine);
    }
    matrix y = lines_matrix(&p->lines, s, POSITIONS);
    if (mine.first < mine.end)
        move_tile(w, matrix_at(y, 0, mine.first), matrix_at(items, 0, mine.first), s->length,
                  mine.end - mine.first);
}

static void run(worker *w, const launch *l) {
    sort_plan p;
    plan_sort(&p, l, w->cpu->device.threads);
    team *t = p.together ? w->team : &TEAM_OF_ONE;
    share *pieces = p.together ? (share *)w->shared : scratch_after_interpreter(w);
    char *scratch = (char *)(pieces + SORT_PIECES);
    sort_job job = {NULL, scratch + p.key_bytes + p.item_bytes, p.wide, p.length, p.wanted, pieces};
    for (int64_t task = 0;; task++) {
        if (!p.together) task = team_claim(w->team);
        if (task >= p.lines.strips.count) return;
        strip s = strip_at(&p.lines.strips, task);
        (p.lines.operands[POSITIONS] ? sort_positions : sort_values)(w, t, &p, &s, scratch, job);
        team_barrier(t);
    }
}

// Each key is compared and moved many times.
static kernel_needs needs(const cpu *machine, const launch *l) {
    sort_plan p;
    plan_sort(&p, l, machine->device.threads);
    int64_t bytes = SORT_PIECES * (int64_t)sizeof(share) + p.key_bytes + p.item_bytes + p.spare_bytes;
    return (kernel_needs){p.together ? bytes : 0, INTERPRETER_SCRATCH + (p.together ? 0 : bytes),
                          100 * (double)layout_count(l->inputs->layout), launch_bytes(l)};
}

const cpu_kernel ISA(sort_kernel) = {needs, run};
