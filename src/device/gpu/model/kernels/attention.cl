// Attention's forward pass. A group has a tile of one kv head's rows, and 64 columns of their results.
//
// Each block of keys gives a row a largest score, a divisor and a weighted sum, which are joined in the order
// of the blocks. When there are few queries, each block has a group of its own and a second kernel joins
// them, which gives the same bits.
//
// CUDA variant: BANDS=4 PACK=4
// CUDA variant: BANDS=4 PACK=1
#include "attention_parts.cl"

enum { SLOTS = 16 }; // the threads that have cells in one row

// What has been gathered and what a block adds are each multiplied by one of these.
typedef struct joining {
    float kept, added;
} joining;

static inline joining join_largest(float *largest, float of_block) {
    float top = fmax(*largest, of_block);
    joining j = {exp2(*largest - top), exp2(of_block - top)};
    *largest = top;
    return j;
}

static inline float join(joining j, float gathered, float of_block) {
    return fma(of_block, j.added, gathered * j.kept);
}

// What a group keeps for each row.
typedef struct softmax {
    float slots[SLOTS][TILE_ROWS + 1];
    float largest[TILE_ROWS], divisors[TILE_ROWS], block_largest[TILE_ROWS];
    joining joinings[TILE_ROWS];
} softmax;

// A thread's cells in one row are numbers cell + 0, 1, 4 and 5.
#define FOR_FIRST_CELLS(cell) UNROLLED for (int cell = 0; cell < CELLS; cell += cell % 8 ? 6 : 2)
#define OWN_SLOT (THREAD / 32 * 4 + THREAD % 4)

// Joins the block of keys at `start` to the rows in `rows`. `cells` come as its scores.
INLINE void gather_block(float *sums, float *cells, LOCAL workspace *w, LOCAL softmax *s,
                         const attention_shape *p, lines values, span rows, int start, int first_column) {
    FOR_CELLS(cell) {
        bool seen =
            holds(rows, cell_row(cell)) && holds(w->visible[cell_row(cell)], start + cell_column(cell));
        cells[cell] = seen ? cells[cell] * (p->scale * LOG2_E) : -INFINITY;
    }
    FOR_FIRST_CELLS(cell)
        s->slots[OWN_SLOT][cell_row(cell)] =
            fmax(fmax(cells[cell], cells[cell + 1]), fmax(cells[cell + 4], cells[cell + 5]));
    BARRIER();
    if (THREAD < TILE_ROWS) {
        float top = LOWEST_FLOAT, largest = s->largest[THREAD];
        for (int slot = 0; slot < SLOTS; slot++)
            top = fmax(top, s->slots[slot][THREAD]);
        s->block_largest[THREAD] = top;
        s->joinings[THREAD] = join_largest(&largest, top);
        s->largest[THREAD] = largest;
    }
    BARRIER();

    float block_sums[CELLS];
    FOR_CELLS(cell)
        cells[cell] = exp2(cells[cell] - s->block_largest[cell_row(cell)]), block_sums[cell] = 0;
    FOR_FIRST_CELLS(cell)
        s->slots[OWN_SLOT][cell_row(cell)] =
            (cells[cell] + cells[cell + 1]) + (cells[cell + 4] + cells[cell + 5]);
    add_weighted_lines(block_sums, w, cells, values, first_column, p->value_width, p->rounded);
    // Another sequence's values may be NaN, which no weight of 0 would hide.
    FOR_CELLS(cell)
        if (holds(rows, cell_row(cell)))
            sums[cell] = join(s->joinings[cell_row(cell)], sums[cell], block_sums[cell]);
    if (THREAD < TILE_ROWS) {
        float divisor = 0;
        for (int slot = 0; slot < SLOTS; slot++)
            divisor += s->slots[slot][THREAD];
        s->divisors[THREAD] = join(s->joinings[THREAD], s->divisors[THREAD], divisor);
    }
}

// The cache row of the first key of a sequence's page, or -1 after reporting a fault.
static inline int find_page(const attention_shape *p, GLOBAL const int32_t *pages, GLOBAL int64_t *fault,
                            int sequence, int start, int end) {
    if (sequence < 0 || sequence >= p->table_rows) {
        raise_fault(fault, p->sequence_fault, sequence, 0, 0);
        return -1;
    }
    int64_t row = (int64_t)pages[sequence * p->table_stride + start / BLOCK] * BLOCK;
    if (row >= 0 && row + min(end - start, (int)BLOCK) <= p->cache_rows) return (int)row;
    raise_fault(fault, p->page_fault, row, 0, 0);
    return -1;
}

// A tile's rows are taken in runs of one sequence, and the keys that a run sees in blocks.
typedef struct progress {
    span rows, seen;
    int sequence, start;
} progress;

// Once a run has no block left, moves on to the next that has one, if there is any.
INLINE void find_keys(progress *at, LOCAL const workspace *w, const attention_shape *p,
                      GLOBAL const int32_t *sequences, int count, int part) {
    while (at->start >= at->seen.end && at->rows.end < count) {
        int first = at->rows.end, end = p->paged ? first : count;
        if (p->paged) at->sequence = sequences[w->rows[first].token];
        while (end < count && sequences[w->rows[end].token] == at->sequence)
            end++;
        span seen = keys_seen(w, first, end);
        if (p->parts > 1)
            seen.first = max(seen.first, part * BLOCK), seen.end = min(seen.end, (part + 1) * BLOCK);
        at->rows.first = first, at->rows.end = end, at->seen = seen;
        at->start = is_empty(seen) ? seen.end : seen.first / BLOCK * BLOCK;
    }
}

// Parts are [queries, heads, parts, 2 + value width]: the largest score, the divisor and the sums.
static inline heads_layout parts_layout(const attention_shape *p) {
    int64_t head_stride = (int64_t)p->parts * (2 + p->value_width);
    heads_layout layout = {head_stride * p->kv_heads * p->group, head_stride, TD_F32};
    return layout;
}

static inline float log_sum(span visible, float largest, float divisor) {
    return is_empty(visible) ? 0 : largest + log2(divisor);
}

KERNEL void attend(BUFFER(y), BUFFER(log_sums), BUFFER(parts), BUFFER(q), BUFFER(k), BUFFER(v),
                   BUFFER(bounds), BUFFER(pages), BUFFER(sequences), attention_shape p, BUFFER(fault)) {
    SHARED workspace w;
    SHARED softmax s;
    int64_t tile = GROUP_X;
    int first_column = take_digit(&tile, blocks_in(p.value_width)) * BLOCK;
    int kv_head = take_digit(&tile, p.kv_heads), part = take_digit(&tile, p.parts);
    int count = (int)smaller(p.queries * p.group - tile * p.rows_a_group, p.rows_a_group);
    describe_rows(&w, &p, DATA(int32_t, bounds), DATA(int64_t, fault), kv_head, tile * p.rows_a_group, count);
    if (THREAD < TILE_ROWS) s.largest[THREAD] = LOWEST_FLOAT, s.divisors[THREAD] = 0;
    float sums[CELLS], cells[CELLS];
    FOR_CELLS(cell)
        sums[cell] = 0;
    BARRIER();

    GLOBAL const int32_t *owners = DATA(int32_t, sequences);
    progress at = {{0, 0}, {0, 0}, 0, 0};
    for (find_keys(&at, &w, &p, owners, count, part); at.start < at.seen.end;
         at.start += BLOCK, find_keys(&at, &w, &p, owners, count, part)) {
        int stored = p.paged ? find_page(&p, DATA(int32_t, pages), DATA(int64_t, fault), at.sequence,
                                         at.start, at.seen.end)
                             : at.start;
        span wanted = {at.seen.first, stored < 0 ? 0 : at.seen.end};
        describe_keys(&w, kv_head, wanted, at.start, stored);
        multiply_lines(cells, &w, lines_of(DATA(char, q), p.q, w.rows), lines_of(DATA(char, k), p.k, w.keys),
                       p.width, p.rounded);
        gather_block(sums, cells, &w, &s, &p, lines_of(DATA(char, v), p.v, w.keys), at.rows, at.start,
                     first_column);
    }
    BARRIER();

    bool leads = THREAD < count && first_column == 0;
    if (p.parts > 1) {
        heads_layout layout = parts_layout(&p);
        GLOBAL float *own = DATA(float, parts) + part * (2 + p.value_width);
        store_cells((GLOBAL char *)(own + 2), layout, w.rows, sums, first_column, p.value_width);
        if (leads) own[start_of(layout, w.rows[THREAD])] = s.largest[THREAD];
        if (leads) own[start_of(layout, w.rows[THREAD]) + 1] = s.divisors[THREAD];
        return;
    }
    FOR_CELLS(cell)
        sums[cell] = is_empty(w.visible[cell_row(cell)]) ? 0 : sums[cell] / s.divisors[cell_row(cell)];
    store_cells(DATA(char, y), p.y, w.rows, sums, first_column, p.value_width);
    if (!leads || !PRESENT(log_sums)) return;
    float total = log_sum(w.visible[THREAD], s.largest[THREAD], s.divisors[THREAD]);
    DATA(float, log_sums)[start_of(p.log_sums, w.rows[THREAD])] = total;
}

KERNEL void join_parts(BUFFER(y), BUFFER(log_sums), BUFFER(parts), BUFFER(bounds), attention_shape p,
                       BUFFER(fault)) {
    FOR_EACH(i, p.queries * p.kv_heads * p.group * p.value_width) {
        int64_t token = i;
        int column = take_digit(&token, p.value_width), head = take_digit(&token, p.kv_heads * p.group);
        place row = {(int32_t)token, head};
        span visible = visible_keys(&p, DATA(int32_t, bounds), DATA(int64_t, fault), token);
        float largest = LOWEST_FLOAT, divisor = 0, sum = 0;
        for (int block = visible.first / BLOCK; block < blocks_in(visible.end); block++) {
            GLOBAL const float *part =
                DATA(float, parts) + start_of(parts_layout(&p), row) + block * (2 + p.value_width);
            joining j = join_largest(&largest, part[0]);
            divisor = join(j, divisor, part[1]);
            sum = join(j, sum, part[2 + column]);
        }
        store_float(DATA(char, y), (int)p.y.dtype, start_of(p.y, row) + column,
                    is_empty(visible) ? 0 : sum / divisor);
        if (column == 0 && PRESENT(log_sums))
            DATA(float, log_sums)[start_of(p.log_sums, row)] = log_sum(visible, largest, divisor);
    }
}
