// What attention and its gradient share: which keys a query sees, and the two kinds of product that they are
// made of. Blocks of 64 keys are fixed by position, and are the pages of a cache.
#include "attention.h"
#include "tiles.cl"

enum { BLOCK = TILE_COLUMNS, PITCH = BLOCK + 4 };

typedef struct span {
    int32_t first, end;
} span;

// The part of an operand that is a tile's line. A line of zeros has the token -1.
typedef struct place {
    int32_t token, head;
} place;

typedef struct workspace {
    float left[TILE_ROWS * PITCH], right[BLOCK * PITCH];
    place rows[BLOCK], keys[BLOCK];
    span visible[BLOCK]; // of each row
} workspace;

// An operand, and which of it a tile takes.
typedef struct lines {
    GLOBAL const char *data;
    heads_layout layout;
    LOCAL const place *places;
} lines;

INLINE lines lines_of(GLOBAL const char *data, heads_layout layout, LOCAL const place *places) {
    lines l = {data, layout, places};
    return l;
}

static inline int64_t start_of(heads_layout l, place at) {
    return at.token * l.token_stride + at.head * l.head_stride;
}

static inline int blocks_in(int64_t count) {
    return (int)((count + BLOCK - 1) / BLOCK);
}

static inline bool is_empty(span s) {
    return s.first >= s.end;
}

static inline bool holds(span s, int key) {
    return key >= s.first && key < s.end;
}

// The least span that holds both.
static inline span hull(span a, span b) {
    span both = {min(a.first, b.first), max(a.end, b.end)};
    return is_empty(a) ? b : is_empty(b) ? a : both;
}

static inline place place_of_row(const attention_shape *p, int kv_head, int64_t row) {
    place at = {(int32_t)(row / p->group), kv_head * p->group + (int32_t)(row % p->group)};
    if (row >= p->queries * p->group) at.token = -1;
    return at;
}

// Wrong bounds are reported, and then no key is seen.
static inline span visible_keys(const attention_shape *p, GLOBAL const int32_t *bounds, GLOBAL int64_t *fault,
                                int64_t query) {
    int64_t first = 0, end = query < 0 ? 0 : p->keys;
    if (p->has_bounds && query >= 0) {
        first = bounds[query * p->bounds_stride], end = bounds[query * p->bounds_stride + 1];
        if (first < end && (first < 0 || end > p->keys)) {
            raise_fault(fault, p->bounds_fault, query, first, end);
            end = first;
        }
    }
    if (p->sequence_length) {
        int64_t start = query - query % p->sequence_length;
        first = larger(first, start), end = smaller(end, start + p->sequence_length);
    }
    if (p->causal) end = smaller(end, query + 1 + p->keys - p->queries);
    if (p->window && first < end) first = larger(first, end - p->window);
    span keys = {first < end ? (int32_t)first : 0, first < end ? (int32_t)end : 0};
    return keys;
}

// Has the first threads each describe a row. Those from `count` on are zeros.
INLINE void describe_rows(LOCAL workspace *w, const attention_shape *p, GLOBAL const int32_t *bounds,
                          GLOBAL int64_t *fault, int kv_head, int64_t first, int count) {
    if (THREAD >= BLOCK) return;
    place at = place_of_row(p, kv_head, first + THREAD);
    if (THREAD >= count) at.token = -1;
    w->rows[THREAD] = at;
    w->visible[THREAD] = visible_keys(p, bounds, fault, at.token);
}

INLINE span keys_seen(LOCAL const workspace *w, int first, int end) {
    span seen = {0, 0};
    for (int row = first; row < end; row++)
        seen = hull(seen, w->visible[row]);
    return seen;
}

// Has the first threads each describe a key of the block at `start`, which is stored from row `stored` on.
INLINE void describe_keys(LOCAL workspace *w, int kv_head, span wanted, int start, int stored) {
    place at = {holds(wanted, start + THREAD) ? stored + THREAD : -1, kv_head};
    if (THREAD < BLOCK) w->keys[THREAD] = at;
}

// Up to BLOCK columns of each line, from column `first`, with zeros past the width.
INLINE void load_tile(LOCAL float *tile, int count, lines from, int first, int width, bool rounded) {
    enum { AT_ONCE = 4, STEP = TILE_THREADS * PACK / BLOCK }; // packs of a thread, and lines between them
    int column = THREAD * PACK % BLOCK;
    for (int done = 0; done < count; done += AT_ONCE * STEP) {
        int line = done + THREAD * PACK / BLOCK;
        int64_t indices[AT_ONCE];
        bool exists[AT_ONCE];
        float x[AT_ONCE * PACK];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            place at = from.places[line + i * STEP];
            exists[i] = at.token >= 0 && first + column < width;
            indices[i] = exists[i] ? start_of(from.layout, at) + first + column : 0;
        }
        load_packs(x, from.data, (int)from.layout.dtype, indices, AT_ONCE);
        UNROLLED for (int i = 0; i < AT_ONCE && done + i * STEP < count; i++) FOR_PACK(j)
            tile[(line + i * STEP) * PITCH + column + j] = exists[i] ? round_if(rounded, x[i * PACK + j]) : 0;
    }
}

// cells = each of a's lines times each of b's. Like the next, it begins by waiting for the whole group.
INLINE void multiply_lines(float *cells, LOCAL workspace *w, lines a, lines b, int width, bool rounded) {
    FOR_CELLS(cell)
        cells[cell] = 0;
    int first = 0;
    do {
        BARRIER();
        load_tile(w->left, TILE_ROWS, a, first, width, rounded);
        load_tile(w->right, BLOCK, b, first, width, rounded);
        BARRIER();
        multiply_tiles(cells, w->left, PITCH, w->right, PITCH, 1, min(width - first, (int)BLOCK), rounded);
    } while ((first += BLOCK) < width);
}

// sums += the lines of b, from column `first`, weighted by the cells of `weights`.
INLINE void add_weighted_lines(float *sums, LOCAL workspace *w, const float *weights, lines b, int first,
                               int width, bool rounded) {
    BARRIER();
    FOR_CELLS(cell)
        w->left[cell_row(cell) * PITCH + cell_column(cell)] = round_if(rounded, weights[cell]);
    load_tile(w->right, BLOCK, b, first, width, rounded);
    BARRIER();
    if (first + THREAD / 32 * 16 < width)
        multiply_tiles(sums, w->left, PITCH, w->right, 1, PITCH, BLOCK, rounded);
}

INLINE void store_cells(GLOBAL char *data, heads_layout layout, LOCAL const place *places, const float *cells,
                        int first, int width) {
    FOR_CELLS(cell) {
        place at = places[cell_row(cell)];
        int column = first + cell_column(cell);
        if (at.token >= 0 && column < width)
            store_float(data, (int)layout.dtype, start_of(layout, at) + column, cells[cell]);
    }
}

// Takes the lowest digit, in base `count`, off a group's number.
static inline int take_digit(int64_t *number, int count) {
    int digit = (int)(*number % count);
    *number /= count;
    return digit;
}
