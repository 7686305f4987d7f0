// Attention's forward pass. A task is a run of tokens and one kv head. It packs each key block once for all
// its queries, and each query keeps a running largest score, divisor and weighted sum.
#include <float.h>
#include <math.h>

#include "device/cpu/kernels/attention.h"

enum { PAGES = BOUNDS + 1, SEQUENCES };
enum { Y, LOG_SUMS };
enum { TASK_ROWS = 256 };

// A row is one head of one token, and a token's heads are adjacent rows.
typedef struct workspace {
    panels keys, values, weights;
    char *queries;       // packed, a block of rows at a time
    int64_t query_bytes; // of one such block
    void *staging;       // [QUERY_BLOCK, width]
    float *scores;       // [QUERY_BLOCK, SCORE_STRIDE]
    float *sums;         // [rows, sum_stride]
    int64_t sum_stride;
    float *largest;
    vec *divisors; // each still spread over the lanes
    share *visible;
} workspace;

static workspace carve_workspace(const attention *a, carver *from) {
    int64_t rows = round_up(larger(TASK_ROWS, a->group), QUERY_BLOCK);
    workspace s = {.query_bytes = packed_bytes(a->over_width, LEFT, QUERY_BLOCK, a->width),
                   .sum_stride = round_up(a->value_width, WIDEST_TILE)};
    s.keys = carve_panels(from, a->over_width, RIGHT, KEY_BLOCK, a->width);
    s.values = carve_panels(from, a->over_tokens, RIGHT, a->value_width, KEY_BLOCK);
    s.weights = carve_panels(from, a->over_tokens, LEFT, QUERY_BLOCK, KEY_BLOCK);
    s.queries = carve(from, rows / QUERY_BLOCK, s.query_bytes);
    s.staging = carve(from, QUERY_BLOCK * a->width, sizeof(float));
    s.scores = carve(from, QUERY_BLOCK * SCORE_STRIDE, sizeof(float));
    s.sums = carve(from, rows * s.sum_stride, sizeof(float));
    s.largest = carve(from, rows, sizeof(float));
    s.divisors = carve(from, rows, sizeof(vec));
    s.visible = carve(from, rows, sizeof(share));
    return s;
}

static panels query_panels(const attention *a, const workspace *s, int64_t row) {
    return panels_for(a->over_width, LEFT, s->queries + row / QUERY_BLOCK * s->query_bytes, a->width);
}

static void pack_queries(const attention *a, const workspace *s, int64_t kv_head, int64_t token,
                         int64_t rows) {
    const operand *q = &a->launch->inputs[Q];
    for (int64_t first = 0; first < rows; first += QUERY_BLOCK) {
        int64_t count = smaller(rows - first, QUERY_BLOCK);
        matrix block = a->group == 1 ? matrix_at(head_matrix(q, kv_head), token + first, 0)
                                     : (matrix){s->staging, a->width, 1, q->layout->dtype};
        for (int64_t row = first; a->group > 1 && row < first + count; row++)
            memcpy(matrix_row(block, row - first),
                   matrix_row(head_matrix(q, kv_head * a->group + row % a->group), token + row / a->group),
                   (size_t)(a->width * dtype_size(block.dtype)));
        a->over_width->pack[LEFT](query_panels(a, s, first), block, count, a->width);
    }
}

// The row of the keys and values that holds key `at`.
static int64_t row_of(const int32_t *pages, int64_t at) {
    return pages ? (int64_t)pages[at / PAGE_TOKENS] * PAGE_TOKENS + at % PAGE_TOKENS : at;
}

static void ask_for_keys(const attention *a, matrix k, matrix v, int64_t row) {
    lookahead ahead;
    lookahead_clear(&ahead);
    ahead.rate = (int)(lookahead_add(&ahead, matrix_at(v, row, 0), WIDEST_TILE, a->value_width) +
                       lookahead_add(&ahead, matrix_at(k, row, 0), WIDEST_TILE, a->width));
    lookahead_step(&ahead);
}

// Packs `columns` of the key block at `start`. A cache comes from memory, so it goes in short pieces, with
// the next page asked for meanwhile.
static bool pack_keys(worker *w, const attention *a, const workspace *s, int64_t kv_head,
                      const int32_t *pages, int64_t start, share columns) {
    matrix k = head_matrix(&a->launch->inputs[K], kv_head), v = head_matrix(&a->launch->inputs[V], kv_head);
    for (int64_t at = columns.first, count; at < columns.end; at += count) {
        int64_t row = row_of(pages, start + at), later = start + at + PAGE_TOKENS;
        count = smaller(columns.end - at, pages ? WIDEST_TILE : KEY_BLOCK);
        if (row < 0 || row + count > a->launch->inputs[K].layout->sizes[0]) {
            cpu_fault(w, "attention: the page table names row %lld, which is outside the cache",
                      (long long)row);
            return false;
        }
        if (pages && later < a->keys &&
            (uint64_t)row_of(pages, later) < (uint64_t)a->launch->inputs[K].layout->sizes[0])
            ask_for_keys(a, k, v, row_of(pages, later));
        a->over_width->pack[RIGHT](panels_at(a->over_width, RIGHT, s->keys, at, 0), matrix_at(k, row, 0),
                                   count, a->width);
        a->over_tokens->pack[RIGHT](panels_at(a->over_tokens, RIGHT, s->values, 0, at),
                                    matrix_transposed(matrix_at(v, row, 0)), a->value_width, count);
    }
    return true;
}

// Turns a block of scores into unnormalised weights, and rescales what the rows had gathered to match.
static void weigh(const attention *a, const workspace *s, int64_t first, int64_t count, int64_t start,
                  share columns) {
    _Alignas(vec) float largest[QUERY_BLOCK] = {0}, rescale[QUERY_BLOCK];
    for (int64_t row = 0; row < count; row++) {
        float *scores = s->scores + row * SCORE_STRIDE;
        share visible = within_block(s->visible[first + row], start);
        vec most = vec_splat(s->largest[first + row]);
        for (int64_t at = round_down(visible.first, LANES); at < visible.end; at += LANES)
            most = vec_max(most, mask_columns(vec_load(scores + at) * a->scale, at, visible, -FLT_MAX));
        largest[row] = vec_largest(most);
    }
    for (int64_t row = 0; row < count; row += LANES) {
        vec_store(rescale + row, softmax_exp2(vec_load(s->largest + first + row) - vec_load(largest + row)));
        vec_store(s->largest + first + row, vec_load(largest + row));
    }

    for (int64_t row = 0; row < count; row++) {
        float *scores = s->scores + row * SCORE_STRIDE, *sums = s->sums + (first + row) * s->sum_stride;
        share visible = within_block(s->visible[first + row], start);
        vec divisor = s->divisors[first + row] * rescale[row], scale = vec_splat(a->scale),
            top = vec_splat(largest[row]);
        int64_t at = columns.first;
        for (; at < smaller(visible.end, columns.end); at += LANES) {
            vec weights = mask_columns(softmax_exp2(vec_load(scores + at) * scale - top), at, visible, 0);
            vec_store(scores + at, weights);
            divisor += weights;
        }
        for (; at < columns.end; at += LANES)
            vec_store(scores + at, (vec){0});
        s->divisors[first + row] = divisor;
        for (int64_t i = 0; rescale[row] != 1 && i < a->value_width; i += LANES)
            vec_store(sums + i, vec_load(sums + i) * rescale[row]);
    }
}

// The columns of the key block at `start` that some of these rows see, from the start of a tile.
static share columns_seen(const workspace *s, int64_t first, int64_t count, int64_t start) {
    share seen = {0, 0};
    for (int64_t row = first; row < first + count; row++)
        seen = hull(seen, within_block(s->visible[row], start));
    return is_empty(seen) ? (share){0, 0} : (share){round_down(seen.first, WIDEST_TILE), seen.end};
}

static void attend_block(const attention *a, const workspace *s, int64_t first, int64_t count,
                         int64_t start) {
    share columns = columns_seen(s, first, count, start);
    int64_t keys = columns.end - columns.first;
    if (keys == 0) return;
    float *scores = s->scores + columns.first;
    a->over_width->multiply(&(block_product){scores, SCORE_STRIDE, query_panels(a, s, first),
                                             panels_at(a->over_width, RIGHT, s->keys, columns.first, 0),
                                             count, keys, a->width});
    weigh(a, s, first, count, start, columns);
    panels weights = panels_for(a->over_tokens, LEFT, s->weights.data, keys);
    a->over_tokens->pack[LEFT](weights, float_rows(scores, SCORE_STRIDE), count, keys);
    a->over_tokens->multiply(&(block_product){s->sums + first * s->sum_stride, s->sum_stride, weights,
                                              panels_at(a->over_tokens, RIGHT, s->values, 0, columns.first),
                                              count, a->value_width, keys, .accumulate = true});
}

static void write_results(const attention *a, const workspace *s, int64_t kv_head, share tokens) {
    const operand *y = &a->launch->outputs[Y];
    matrix log_sums = operand_matrix(&a->launch->outputs[LOG_SUMS]);
    for (int64_t token = tokens.first, row = 0; token < tokens.end; token++)
        for (int64_t head = kv_head * a->group; head < (kv_head + 1) * a->group; head++, row++) {
            bool sees = !is_empty(s->visible[row]);
            float divisor = vec_sum(s->divisors[row]), factor = 1 / divisor;
            void *out = matrix_row(head_matrix(y, head), token);
            for (int64_t i = 0; i < a->value_width; i += LANES)
                row_store(out, y->layout->dtype, i,
                          sees ? vec_load(s->sums + row * s->sum_stride + i) * factor : (vec){0},
                          a->value_width - i);
            if (log_sums.data)
                *(float *)matrix_at(log_sums, token, head).data = sees ? s->largest[row] + log2f(divisor) : 0;
        }
}

// Tokens whose keys are all found through the same row of the page table, if there is one.
static void attend_tokens(worker *w, const attention *a, const workspace *s, int64_t kv_head, share tokens,
                          const int32_t *pages) {
    int64_t rows = (tokens.end - tokens.first) * a->group;
    share all = {0, 0};
    for (int64_t token = tokens.first, row = 0; token < tokens.end; token++) {
        share visible = visible_keys(w, a, token);
        all = hull(all, visible);
        for (int64_t head = 0; head < a->group; head++)
            s->visible[row++] = visible;
    }
    for (int64_t row = 0; row < round_up(rows, LANES); row++) {
        s->largest[row] = -FLT_MAX;
        s->divisors[row] = (vec){0};
    }
    memset(s->sums, 0, (size_t)(rows * s->sum_stride) * sizeof(float));
    pack_queries(a, s, kv_head, tokens.first, rows);

    for (int64_t start = round_down(all.first, KEY_BLOCK); start < all.end; start += KEY_BLOCK) {
        if (!pack_keys(w, a, s, kv_head, pages, start, columns_seen(s, 0, rows, start))) break;
        for (int64_t first = 0; first < rows; first += QUERY_BLOCK)
            attend_block(a, s, first, smaller(rows - first, QUERY_BLOCK), start);
    }
    write_results(a, s, kv_head, tokens);
}

static void attend_by_sequence(worker *w, const attention *a, const workspace *s, int64_t kv_head,
                               share tokens) {
    const operand *table = &a->launch->inputs[PAGES];
    const int32_t *sequences = operand_data(&a->launch->inputs[SEQUENCES]);
    for (int64_t first = tokens.first, end; first < tokens.end; first = end) {
        int32_t sequence = sequences[first];
        for (end = first + 1; end < tokens.end && sequences[end] == sequence;)
            end++;
        if (sequence >= 0 && sequence < table->layout->sizes[0])
            attend_tokens(w, a, s, kv_head, (share){first, end}, matrix_row(operand_matrix(table), sequence));
        else
            cpu_fault(w, "attention: sequence %d is outside a page table of %lld", sequence,
                      (long long)table->layout->sizes[0]);
    }
}

static attention describe(const cpu *machine, const launch *l) {
    attention a = attention_describe(machine, l);
    if (l->inputs[PAGES].layout) a.keys = l->inputs[PAGES].layout->sizes[1] * PAGE_TOKENS;
    return a;
}

static void attention_run(worker *w, const launch *l) {
    attention a = describe(w->cpu, l);
    workspace s = carve_workspace(&a, &(carver){w->own});
    int64_t kv_heads = a.heads / a.group, run = TASK_ROWS; // tokens: a power of two, as sequences often are
    while (run > 1 &&
           (run * a.group > TASK_ROWS ||
            (run * a.group > QUERY_BLOCK && divide_up(a.queries, run) * kv_heads < 2 * w->team->count)))
        run /= 2;

    tiling_begin(a.over_width);
    for (int64_t task; (task = team_next(w->team, divide_up(a.queries, run) * kv_heads)) >= 0;) {
        share tokens = {task / kv_heads * run, smaller(a.queries, (task / kv_heads + 1) * run)};
        if (l->inputs[PAGES].layout)
            attend_by_sequence(w, &a, &s, task % kv_heads, tokens);
        else
            attend_tokens(w, &a, &s, task % kv_heads, tokens, NULL);
    }
    tiling_end(a.over_width);
}

static double flops(const attention *a, bool bounds_readable) {
    return 2 * attention_pairs(a, bounds_readable) * (double)(a->width + a->value_width);
}

static double count_flops(const cpu *machine, const launch *l) {
    attention a = describe(machine, l);
    return flops(&a, true);
}

static kernel_needs attention_needs(const cpu *machine, const launch *l) {
    attention a = describe(machine, l);
    carver counter = {0};
    carve_workspace(&a, &counter);
    return (kernel_needs){0, counter.used, flops(&a, false), launch_bytes(l)};
}

const cpu_kernel ISA(attention_kernel) = {attention_needs, attention_run, .flushes_denormals = true,
                                          .count_flops = count_flops};
