// Gathering and scattering. Both walk over the selected elements: at each, the `plain` operand is read or
// written by its strides, and the `indexed` one by its strides along every axis but one and by an index
// there.
#include <inttypes.h>

#include "base/memory.h"
#include "device/cpu/vector/vector.h"
#include "device/cpu/walk.h"

enum { PLAIN = WALK_PLAIN, INDEXED = WALK_INDEXED, INDICES = WALK_INDICES };
enum { BATCH = 512 }; // indices widened at a time
enum { PANEL = 128 };

typedef enum transfer { GET, PUT, ADD } transfer;

typedef struct selection {
    const index_options *options;
    td_dtype dtype;
    char *plain, *indexed;
    const operand *indices;
    int64_t first_index;  // the offset among them where the walk begins
    int64_t size, stride; // of the indexed axis
    walk walk;
} selection;

static void select_from(selection *s, const launch *l, const operand *indexed, const operand *plain) {
    const index_options *o = s->options = l->options;
    const layout *x = indexed->layout;
    s->dtype = x->dtype;
    s->plain = operand_data(plain), s->indexed = operand_data(indexed), s->indices = &l->inputs[1];
    s->size = x->sizes[o->axis], s->stride = x->strides[o->axis];
    s->first_index = 0;
    walk_selection(&s->walk, l, x, plain->layout);
}

// `count` indices as adjacent i64s. There are up to BATCH, unless they are such already.
static const int64_t *widen(const operand *indices, int64_t offset, int64_t stride, int64_t count,
                            int64_t *buffer) {
    if (indices->layout->dtype == TD_I32) {
        const int32_t *narrow = (const int32_t *)operand_data(indices) + offset;
        for (int64_t i = 0; i < count; i++)
            buffer[i] = narrow[i * stride];
        return buffer;
    }
    const int64_t *wide = (const int64_t *)operand_data(indices) + offset;
    if (stride == 1 || count == 1) return wide;
    for (int64_t i = 0; i < count; i++)
        buffer[i] = wide[i * stride];
    return buffer;
}

// The whole team checks every index, and agrees on the answer.
static bool indices_are_valid(worker *w, const selection *s) {
    const layout *l = s->indices->layout;
    if (layout_count(l) == 0) return true;
    strips all;
    all.outer.rank = 0;
    for (int axis = 0; axis < l->rank; axis++)
        if (l->strides[axis] != 0) walk_append(&all.outer, (walk_axis){l->sizes[axis], {l->strides[axis]}});
    walk_sort(&all.outer);
    bool as_they_lie =
        l->dtype != TD_I32 && all.outer.rank > 0 && all.outer.axes[all.outer.rank - 1].strides[0] == 1;
    strips_cut(&all, as_they_lie ? 16 * BATCH : BATCH);

    uint64_t lowest = l->dtype == TD_U64 ? 0 : (uint64_t)-s->size, span = (uint64_t)s->size - lowest;
    share tasks = team_share(w->team, all.count, 1);
    for (int64_t task = tasks.first; task < tasks.end; task++) {
        strip batch = strip_at(&all, task);
        int64_t buffer[BATCH], outside = 0;
        const int64_t *at = widen(s->indices, batch.offsets[0], all.inner.strides[0], batch.length, buffer);
        for (int64_t i = 0; i < batch.length; i++)
            outside += (uint64_t)at[i] - lowest >= span;
        if (!outside) continue;
        while ((uint64_t)*at - lowest < span)
            at++;
        bool negative = *at < 0 && l->dtype != TD_U64;
        cpu_fault(w, "%s: index %s%" PRIu64 " is outside axis %d, of size %" PRId64, s->options->name,
                  negative ? "-" : "", negative ? -(uint64_t)*at : (uint64_t)*at, s->options->axis, s->size);
        break;
    }
    team_barrier(w->team);
    return !atomic_load(&w->cpu->faulted);
}

// Moves or adds one element. To move one, only the dtype's size matters.
INLINE void transfer_one(transfer t, td_dtype dtype, char *indexed, char *plain) {
    if (t != ADD) {
        memcpy(t == GET ? plain : indexed, t == GET ? indexed : plain, (size_t)dtype_size(dtype));
        return;
    }
    switch (dtype) {
    case TD_F32: *(float *)indexed += *(float *)plain; break;
    case TD_F64: *(double *)indexed += *(double *)plain; break;
    case TD_BOOL: *(uint8_t *)indexed |= *(uint8_t *)plain; break;
    case TD_U8: *(uint8_t *)indexed += *(uint8_t *)plain; break;
    case TD_U16: *(uint16_t *)indexed += *(uint16_t *)plain; break;
    case TD_U32: *(uint32_t *)indexed += *(uint32_t *)plain; break;
    default: *(uint64_t *)indexed += *(uint64_t *)plain;
    }
}

// The elements along one axis of the walk: all with one index, or each with its own.
INLINE void transfer_row(transfer t, td_dtype dtype, char *restrict indexed, char *restrict plain,
                         walk_axis row) {
    int64_t size = dtype_size(dtype);
    if (row.strides[INDEXED] != 1 || row.strides[PLAIN] != 1) {
        for (int64_t i = 0; i < row.size; i++)
            transfer_one(t, dtype, indexed + i * row.strides[INDEXED] * size,
                         plain + i * row.strides[PLAIN] * size);
    } else if (t == ADD) {
        for (int64_t i = 0; i < row.size; i++)
            transfer_one(t, dtype, indexed + i * size, plain + i * size);
    } else {
        memcpy(t == GET ? plain : indexed, t == GET ? indexed : plain, (size_t)(row.size * size));
    }
}

// Elements that each have an index of their own. Steps and the indexed axis's `pitch` are in bytes, and
// `limit` is added to a negative index.
INLINE void transfer_each(transfer t, td_dtype dtype, char *indexed, int64_t indexed_step, int64_t pitch,
                          int64_t limit, char *plain, int64_t plain_step, const int64_t *at, int64_t count) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) {
        int64_t index = at[i] + (at[i] >> 63 & limit);
        transfer_one(t, dtype, indexed + i * indexed_step + index * pitch, plain + i * plain_step);
    }
}

static inline bool any_negative(const int64_t *at, int64_t count) {
    int64_t bits = 0;
    for (int64_t i = 0; i < count; i++)
        bits |= at[i];
    return bits < 0;
}

static inline void prefetch_bytes(const char *start, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += CACHE_LINE)
        __builtin_prefetch(start + i);
}

// What one member does: these strips of the walk, each position of which is a `row`, but of those only the
// ones whose index over `span` is `owner` modulo `owners`.
typedef struct assignment {
    strips strips;
    walk_axis row;
    share tasks;
    int64_t owner, owners, span;
    int64_t across; // if not 0, the strips in a row, and the tasks go down each column of them in turn
} assignment;

INLINE void transfer_strip(transfer t, td_dtype dtype, const selection *s, const assignment *a,
                           const int64_t *offsets, int64_t count) {
    const int64_t *steps = a->strips.inner.strides;
    int64_t size = dtype_size(dtype), limit = s->size, pitch = s->stride * size, buffer[BATCH];
    int64_t indexed_step = steps[INDEXED] * size, plain_step = steps[PLAIN] * size;
    const int64_t *at = widen(s->indices, s->first_index + offsets[INDICES], steps[INDICES], count, buffer);
    char *indexed = s->indexed + offsets[INDEXED] * size, *plain = s->plain + offsets[PLAIN] * size;
    if (a->row.size > 1) {
        for (int64_t i = 0; i < count; i++) {
            int64_t index = at[i] < 0 ? at[i] + limit : at[i];
            if (a->owners == 1 || index / a->span % a->owners == a->owner)
                transfer_row(t, dtype, indexed + i * indexed_step + index * pitch, plain + i * plain_step,
                             a->row);
        }
    } else if (indexed_step == 0 && pitch == size && plain_step == size && !any_negative(at, count)) {
        transfer_each(t, dtype, indexed, 0, size, 0, plain, size, at, count);
    } else {
        transfer_each(t, dtype, indexed, indexed_step, pitch, limit, plain, plain_step, at, count);
    }
}

// The processor does not foresee a panel's next strip, which lies a row further on.
static void prefetch_strip(const selection *s, const assignment *a, const strip *batch,
                           const int64_t *ahead) {
    const int64_t *steps = a->strips.inner.strides;
    int64_t size = dtype_size(s->dtype), index_size = dtype_size(s->indices->layout->dtype);
    if (steps[INDICES] == 1)
        prefetch_bytes((const char *)operand_data(s->indices) +
                           (s->first_index + batch->offsets[INDICES] + ahead[INDICES]) * index_size,
                       batch->length * index_size);
    if (steps[PLAIN] == 1)
        prefetch_bytes(s->plain + (batch->offsets[PLAIN] + ahead[PLAIN]) * size, batch->length * size);
}

// Tasks that follow each other down the next axis are reached by a step along it.
INLINE void transfer_strips(transfer t, td_dtype dtype, const selection *s, const assignment *a) {
    const strips *all = &a->strips;
    bool goes_down = all->outer.rank > 0 && (a->across || all->width == all->inner.size);
    walk_axis next = goes_down ? all->outer.axes[all->outer.rank - 1] : (walk_axis){1};
    int64_t down = a->across ? all->count / a->across : 0;
    for (int64_t task = a->tasks.first; task < a->tasks.end;) {
        strip batch = strip_at(all, down ? task % down * a->across + task / down : task);
        for (int64_t end = smaller(task + next.size - task % next.size, a->tasks.end); task < end; task++) {
            if (down && task + 1 < end) prefetch_strip(s, a, &batch, next.strides);
            transfer_strip(t, dtype, s, a, batch.offsets, batch.length);
            for (int i = 0; i < WALK_OPERANDS; i++)
                batch.offsets[i] += next.strides[i];
        }
    }
}

INLINE void transfer_by_size(transfer t, const selection *s, const assignment *a) {
    switch (dtype_size(s->dtype)) {
    case 1: transfer_strips(t, TD_U8, s, a); break;
    case 2: transfer_strips(t, TD_U16, s, a); break;
    case 4: transfer_strips(t, TD_U32, s, a); break;
    default: transfer_strips(t, TD_U64, s, a);
    }
}

// A short innermost axis of separate indices changes places with a longer one. Writes to one element keep
// their order, since they differ only along axes with no stride in the indexed operand, and at most one of
// those moves.
static void lengthen_innermost(walk *w) {
    if (w->rank < 2) return;
    walk_axis inner = w->axes[w->rank - 1], outer = w->axes[w->rank - 2];
    if (inner.strides[INDICES] == 0 || inner.size >= 16 || outer.size <= inner.size) return;
    if (inner.strides[INDEXED] != 0 || outer.strides[INDEXED] != 0)
        w->axes[w->rank - 1] = outer, w->axes[w->rank - 2] = inner;
}

// Takes the innermost axis as the rows if one index serves all of it, and cuts the rest into strips. Where
// each column has indices of its own, they are taken a panel at a time, so that what those reach stays in the
// cache.
static void assign_all(assignment *a, const selection *s) {
    walk *rest = &a->strips.outer;
    *rest = s->walk;
    lengthen_innermost(rest);
    bool has_rows = rest->rank > 0 && rest->axes[rest->rank - 1].strides[INDICES] == 0;
    a->row = has_rows ? walk_pop(rest) : (walk_axis){1};
    bool by_panels = !has_rows && rest->rank > 1 && rest->axes[rest->rank - 1].strides[INDEXED] != 0 &&
                     rest->axes[rest->rank - 1].size > PANEL;
    strips_cut(&a->strips, by_panels ? PANEL : smaller(BATCH, 16 * BATCH / a->row.size));
    a->across = by_panels ? divide_up(a->strips.inner.size, a->strips.width) : 0;
    a->tasks = (share){0, a->strips.count};
    a->owner = 0, a->owners = 1;
}

static void run_gather(worker *w, const launch *l) {
    selection s;
    select_from(&s, l, l->inputs, l->outputs);
    if (!indices_are_valid(w, &s)) return;
    assignment a;
    assign_all(&a, &s);
    a.tasks = team_share(w->team, a.strips.count, 1);
    transfer_by_size(GET, &s, &a);
}

// A scatter is split by what it writes, so each element gets its values from one member, in order. That is by
// the index when rows are long, and otherwise along an axis that leads to different elements, if there is
// one. After a copy, each member takes the range of rows that it has just written, and so has in its cache.
static bool assign_writes(assignment *a, selection *s, const team *t, bool copied) {
    assign_all(a, s);
    if (t->count == 1) return true;
    if (a->row.size >= 32) {
        a->owner = t->index, a->owners = t->count;
        a->span = copied ? divide_up(s->size, t->count) : 1;
        return true;
    }
    walk_axis *axis = s->walk.axes, *end = axis + s->walk.rank;
    while (axis < end &&
           (axis->strides[INDEXED] == 0 || axis->size < (axis + 1 < end ? t->count : 128 * t->count)))
        axis++;
    if (axis == end) return t->index == 0;
    share mine = team_share(t, axis->size, axis + 1 < end ? 1 : 16);
    if (mine.first == mine.end) return false;
    axis->size = mine.end - mine.first;
    s->plain += mine.first * axis->strides[PLAIN] * dtype_size(s->dtype);
    s->indexed += mine.first * axis->strides[INDEXED] * dtype_size(s->dtype);
    s->first_index = mine.first * axis->strides[INDICES];
    assign_all(a, s);
    return true;
}

static void run_scatter(worker *w, const launch *l) {
    const operand *x = l->inputs, *y = l->outputs;
    selection s;
    select_from(&s, l, y, &l->inputs[2]);
    if (!indices_are_valid(w, &s)) return;
    bool copies = x->layout && operand_data(x) != operand_data(y);
    if (copies) {
        program copy;
        program_copy(&copy, y->layout->dtype, y->layout->dtype);
        w->cpu->kernels[KERNEL_MAP]->run(w, &(launch){KERNEL_MAP, 1, 1, x, y, &copy});
        team_barrier(w->team);
    }
    assignment a;
    if (walk_count(&s.walk) == 0 || !assign_writes(&a, &s, w->team, copies)) return;
    if (!s.options->adds)
        transfer_by_size(PUT, &s, &a);
    else if (s.dtype == TD_F32)
        transfer_strips(ADD, TD_F32, &s, &a);
    else if (s.dtype == TD_F64)
        transfer_strips(ADD, TD_F64, &s, &a);
    else if (s.dtype == TD_BOOL)
        transfer_strips(ADD, TD_BOOL, &s, &a);
    else
        transfer_by_size(ADD, &s, &a);
}

// A jump to each index costs about as much as a cache line.
static double selected_bytes(const selection *s) {
    return (double)(walk_count(&s->walk) * 2 * dtype_size(s->dtype)) +
           32 * (double)layout_count(s->indices->layout);
}

static kernel_needs gather_needs(const cpu *machine, const launch *l) {
    (void)machine;
    selection s;
    select_from(&s, l, l->inputs, l->outputs);
    return (kernel_needs){.bytes = selected_bytes(&s)};
}

static kernel_needs scatter_needs(const cpu *machine, const launch *l) {
    const operand *x = l->inputs, *y = l->outputs;
    kernel_needs needs = {0};
    if (x->layout) {
        program copy;
        program_copy(&copy, y->layout->dtype, y->layout->dtype);
        needs = machine->kernels[KERNEL_MAP]->needs(machine, &(launch){KERNEL_MAP, 1, 1, x, y, &copy});
    }
    selection s;
    select_from(&s, l, y, &l->inputs[2]);
    needs.bytes += selected_bytes(&s);
    return needs;
}

const cpu_kernel ISA(gather_kernel) = {gather_needs, run_gather};
const cpu_kernel ISA(scatter_kernel) = {scatter_needs, run_scatter};
