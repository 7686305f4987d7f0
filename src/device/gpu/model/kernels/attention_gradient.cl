// Attention's gradient. The weights are found again from the log sums, once for the queries' gradient and
// once for the keys' and values', so that no two groups add to one place.
//
// With delta = dy . y for each row, the gradient of a score is weight * (dy . v - delta) * scale.
//
// CUDA variant: BANDS=4 PACK=4
// CUDA variant: BANDS=4 PACK=1
#include "attention_parts.cl"

#define OPERANDS                                                                                             \
    BUFFER(q), BUFFER(k), BUFFER(v), BUFFER(bounds), BUFFER(log_sums), BUFFER(dy), BUFFER(deltas),           \
        attention_shape p, BUFFER(fault)

static inline int64_t delta_index(const attention_shape *p, place row) {
    return (int64_t)row.token * p->kv_heads * p->group + row.head;
}

// For each block of rows, a group of BLOCK threads finds their deltas, and the keys that any of them sees.
KERNEL void survey_rows(BUFFER(seen), BUFFER(y), OPERANDS) {
    SHARED span visible[BLOCK];
    int64_t block = GROUP_X;
    int kv_head = take_digit(&block, p.kv_heads);
    place row = place_of_row(&p, kv_head, block * BLOCK + THREAD);
    visible[THREAD] = visible_keys(&p, DATA(int32_t, bounds), DATA(int64_t, fault), row.token);
    float delta = 0, result[PACK], given[PACK];
    for (int i = 0; row.token >= 0 && i < p.value_width; i += PACK) {
        load_pack(result, DATA(char, y), (int)p.y.dtype, start_of(p.y, row) + i);
        load_pack(given, DATA(char, dy), (int)p.dy.dtype, start_of(p.dy, row) + i);
        FOR_PACK(j)
            delta = fma(round_if(p.rounded, result[j]), round_if(p.rounded, given[j]), delta);
    }
    if (row.token >= 0) DATA(float, deltas)[delta_index(&p, row)] = delta;
    BARRIER();
    if (THREAD > 0 || kv_head > 0) return;
    span all = {0, 0};
    for (int i = 0; i < BLOCK; i++)
        all = hull(all, visible[i]);
    DATA(span, seen)[block] = all;
}

typedef struct row_totals {
    float log_sum, delta;
} row_totals;

// After describe_rows, by the same threads.
INLINE void fetch_totals(LOCAL row_totals *totals, LOCAL const workspace *w, const attention_shape *p,
                         GLOBAL const float *log_sums, GLOBAL const float *deltas) {
    if (THREAD >= BLOCK || w->rows[THREAD].token < 0) return;
    totals[THREAD].log_sum = log_sums[start_of(p->log_sums, w->rows[THREAD])];
    totals[THREAD].delta = deltas[delta_index(p, w->rows[THREAD])];
}

// Turns a score into its weight, and dy . v into the score's gradient.
INLINE void weigh(float *score, float *slope, bool seen, row_totals t, float scale) {
    *score = seen ? exp2(*score * (scale * LOG2_E) - t.log_sum) : 0;
    *slope = seen ? *score * (*slope - t.delta) * scale : 0;
}

// A group has a tile of one kv head's rows, and 64 columns of their gradient.
KERNEL void query_gradient(BUFFER(dq), OPERANDS) {
    SHARED workspace w;
    SHARED row_totals totals[BLOCK];
    int64_t tile = GROUP_X;
    int first_column = take_digit(&tile, blocks_in(p.width)) * BLOCK, kv_head = take_digit(&tile, p.kv_heads);
    describe_rows(&w, &p, DATA(int32_t, bounds), DATA(int64_t, fault), kv_head, tile * TILE_ROWS, TILE_ROWS);
    fetch_totals(totals, &w, &p, DATA(float, log_sums), DATA(float, deltas));
    float sums[CELLS], scores[CELLS], slopes[CELLS];
    FOR_CELLS(cell)
        sums[cell] = 0;
    BARRIER();

    span seen = keys_seen(&w, 0, TILE_ROWS);
    lines keys = lines_of(DATA(char, k), p.k, w.keys);
    for (int start = seen.first / BLOCK * BLOCK; start < seen.end; start += BLOCK) {
        describe_keys(&w, kv_head, seen, start, start);
        multiply_lines(scores, &w, lines_of(DATA(char, q), p.q, w.rows), keys, p.width, p.rounded);
        multiply_lines(slopes, &w, lines_of(DATA(char, dy), p.dy, w.rows),
                       lines_of(DATA(char, v), p.v, w.keys), p.value_width, p.rounded);
        FOR_CELLS(cell)
            weigh(scores + cell, slopes + cell, holds(w.visible[cell_row(cell)], start + cell_column(cell)),
                  totals[cell_row(cell)], p.scale);
        add_weighted_lines(sums, &w, slopes, keys, first_column, p.width, p.rounded);
    }
    store_cells(DATA(char, dq), p.dq, w.rows, sums, first_column, p.width);
}

// The first block of rows, from `block` on, that may see one of these keys; or `blocks`.
static inline int next_to_see(GLOBAL const span *seen, span keys, int block, int blocks) {
    while (block < blocks && (seen[block].end <= keys.first || seen[block].first >= keys.end))
        block++;
    return block;
}

// A group has a tile of one kv head's keys, and 64 columns of both their gradients. Its cells are keys by
// rows.
KERNEL void key_gradients(BUFFER(dk), BUFFER(dv), BUFFER(seen), OPERANDS) {
    SHARED workspace w;
    SHARED row_totals totals[BLOCK];
    int64_t tile = GROUP_X;
    int first_column = take_digit(&tile, blocks_in(max(p.width, p.value_width))) * BLOCK;
    int kv_head = take_digit(&tile, p.kv_heads), blocks = blocks_in(p.queries * p.group);
    span own = {(int32_t)tile * TILE_ROWS, (int32_t)smaller((tile + 1) * TILE_ROWS, p.keys)};
    describe_keys(&w, kv_head, own, own.first, own.first);
    float key_sums[CELLS], value_sums[CELLS], scores[CELLS], slopes[CELLS];
    FOR_CELLS(cell)
        key_sums[cell] = value_sums[cell] = 0;
    BARRIER();

    lines queries = lines_of(DATA(char, q), p.q, w.rows), given = lines_of(DATA(char, dy), p.dy, w.rows);
    for (int block = next_to_see(DATA(span, seen), own, 0, blocks); block < blocks;
         block = next_to_see(DATA(span, seen), own, block + 1, blocks)) {
        describe_rows(&w, &p, DATA(int32_t, bounds), DATA(int64_t, fault), kv_head, (int64_t)block * BLOCK,
                      BLOCK);
        fetch_totals(totals, &w, &p, DATA(float, log_sums), DATA(float, deltas));
        multiply_lines(scores, &w, lines_of(DATA(char, k), p.k, w.keys), queries, p.width, p.rounded);
        multiply_lines(slopes, &w, lines_of(DATA(char, v), p.v, w.keys), given, p.value_width, p.rounded);
        FOR_CELLS(cell)
            weigh(scores + cell, slopes + cell,
                  holds(w.visible[cell_column(cell)], own.first + cell_row(cell)), totals[cell_column(cell)],
                  p.scale);
        add_weighted_lines(value_sums, &w, scores, given, first_column, p.value_width, p.rounded);
        add_weighted_lines(key_sums, &w, slopes, queries, first_column, p.width, p.rounded);
    }
    store_cells(DATA(char, dk), p.dk, w.keys, key_sums, first_column, p.width);
    store_cells(DATA(char, dv), p.dv, w.keys, value_sums, first_column, p.value_width);
}
