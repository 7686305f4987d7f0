// Attention's gradient. A task is one key block of one kv head, and owns those keys' and values' gradients.
// Several tasks add to a query's gradient. They take turns, by key block, so the sum has a fixed order.
//
// With P the weights: dV = P^T dY, dS = P * (dY V^T - sum(dY * Y)) * scale, dQ = dS K, dK = dS^T Q.
#include "device/cpu/kernels/attention.h"
#include "device/cpu/kernels/interpreter.h"

enum { Y = BOUNDS + 1, LOG_SUMS, DY };
enum { DQ, DK, DV };

// What the team works out first.
typedef struct survey {
    share *visible;         // by query
    share *seen;            // by query block: the hull of its queries' keys
    float *deltas;          // [queries, heads]: sum(dY * Y)
    _Atomic int32_t *turns; // [heads, query blocks]: the key block that adds to dQ next
    int64_t query_blocks;
} survey;

typedef struct workspace {
    panels keys, values, keys_by_token; // of the key block
    panels left, right;                 // for one product at a time
    float *weights, *slopes;            // P and dS, [QUERY_BLOCK, SCORE_STRIDE]
    float *dk, *dv;                     // transposed: [width, SCORE_STRIDE]
    float *dq;                          // [QUERY_BLOCK, dq_stride]
    int64_t dq_stride;
    void *interpreter;
} workspace;

static survey carve_survey(const attention *a, carver *from) {
    survey s = {.query_blocks = divide_up(a->queries, QUERY_BLOCK)};
    s.visible = carve(from, a->queries, sizeof(share));
    s.seen = carve(from, s.query_blocks, sizeof(share));
    s.deltas = carve(from, a->queries * a->heads, sizeof(float));
    s.turns = carve(from, a->heads * s.query_blocks, sizeof(int32_t));
    return s;
}

static workspace carve_workspace(const attention *a, carver *from) {
    int64_t widest = round_up(larger(a->width, a->value_width), WIDEST_TILE);
    workspace s = {.dq_stride = round_up(a->width, WIDEST_TILE)};
    s.keys = carve_panels(from, a->over_width, RIGHT, KEY_BLOCK, a->width);
    s.values = carve_panels(from, a->over_width, RIGHT, KEY_BLOCK, a->value_width);
    s.keys_by_token = carve_panels(from, a->over_tokens, RIGHT, a->width, KEY_BLOCK);
    s.left.data =
        carve(from, (larger(widest, KEY_BLOCK) + WIDEST_TILE) * (QUERY_BLOCK + WIDEST_TILE), sizeof(float));
    s.right = carve_panels(from, a->over_tokens, RIGHT, KEY_BLOCK, QUERY_BLOCK);
    s.weights = carve(from, QUERY_BLOCK * SCORE_STRIDE, sizeof(float));
    s.slopes = carve(from, QUERY_BLOCK * SCORE_STRIDE, sizeof(float));
    s.dk = carve(from, widest * SCORE_STRIDE, sizeof(float));
    s.dv = carve(from, widest * SCORE_STRIDE, sizeof(float));
    s.dq = carve(from, QUERY_BLOCK * s.dq_stride, sizeof(float));
    s.interpreter = carve(from, INTERPRETER_SCRATCH, 1);
    return s;
}

static share queries_of(const attention *a, int64_t block) {
    return (share){block * QUERY_BLOCK, smaller(a->queries, (block + 1) * QUERY_BLOCK)};
}

static void survey_block(worker *w, const attention *a, const survey *s, int64_t block) {
    const launch *l = a->launch;
    share queries = queries_of(a, block), seen = {0, 0};
    for (int64_t query = queries.first; query < queries.end; query++) {
        seen = hull(seen, s->visible[query] = visible_keys(w, a, query));
        for (int64_t head = 0; head < a->heads; head++)
            s->deltas[query * a->heads + head] =
                row_dot(matrix_row(head_matrix(&l->inputs[DY], head), query),
                        matrix_row(head_matrix(&l->inputs[Y], head), query), a->value_width);
    }
    s->seen[block] = is_empty(seen) ? (share){0, 0} : seen;
    for (int64_t head = 0; head < a->heads; head++) {
        atomic_store_explicit(&s->turns[head * s->query_blocks + block], (int32_t)(seen.first / KEY_BLOCK),
                              memory_order_relaxed);
        for (int64_t query = queries.first; is_empty(seen) && query < queries.end; query++)
            memset(matrix_row(head_matrix(&l->outputs[DQ], head), query), 0,
                   (size_t)a->width * sizeof(float));
    }
}

// sums = `left` [rows, depth], which is packed here, x `right`.
static void multiply(const tiling *t, const workspace *s, matrix sums, matrix left, panels right,
                     int64_t rows, int64_t columns, int64_t depth, bool accumulate) {
    panels packed = panels_for(t, LEFT, s->left.data, depth);
    t->pack[LEFT](packed, left, rows, depth);
    t->multiply(
        &(block_product){sums.data, sums.row_stride, packed, right, rows, columns, depth, accumulate});
}

// Adds transpose(x [count, width]) x block [count, keys] to `sums`.
static void gather_by_key(const attention *a, const workspace *s, float *sums, matrix x, int64_t width,
                          const float *block, int64_t count, int64_t keys) {
    a->over_tokens->pack[RIGHT](s->right, matrix_transposed(float_rows(block, SCORE_STRIDE)), keys, count);
    multiply(a->over_tokens, s, float_rows(sums, SCORE_STRIDE), matrix_transposed(x), s->right, width, keys,
             count, true);
}

// Turns the scores into P, and dY V^T into dS.
static void differentiate(const attention *a, const survey *team_wide, const workspace *s, int64_t head,
                          share queries, int64_t start, share columns) {
    matrix log_sums = operand_matrix(&a->launch->inputs[LOG_SUMS]);
    vec scale = vec_splat(a->scale), plain_scale = vec_splat(a->options->scale);
    for (int64_t query = queries.first; query < queries.end; query++) {
        float *weights = s->weights + (query - queries.first) * SCORE_STRIDE;
        float *slopes = s->slopes + (query - queries.first) * SCORE_STRIDE;
        float log_sum = *(float *)matrix_at(log_sums, query, head).data,
              delta = team_wide->deltas[query * a->heads + head];
        share visible = within_block(team_wide->visible[query], start);
        int64_t at = columns.first;
        for (; at < smaller(visible.end, columns.end); at += LANES) {
            vec p = mask_columns(softmax_exp2(vec_load(weights + at) * scale - log_sum), at, visible, 0);
            vec_store(weights + at, p);
            vec_store(slopes + at, p * plain_scale * (vec_load(slopes + at) - delta));
        }
        for (; at < columns.end; at += LANES) {
            vec_store(weights + at, (vec){0});
            vec_store(slopes + at, (vec){0});
        }
    }
}

static void add_to_queries(const attention *a, const survey *team_wide, const workspace *s, int64_t head,
                           int64_t block, int64_t start) {
    _Atomic int32_t *turn = &team_wide->turns[head * team_wide->query_blocks + block];
    bool is_first = team_wide->seen[block].first >= start;
    share queries = queries_of(a, block);
    team_await(turn, (int32_t)(start / KEY_BLOCK));
    for (int64_t query = queries.first; query < queries.end; query++) {
        float *dq = matrix_row(head_matrix(&a->launch->outputs[DQ], head), query);
        const float *part = s->dq + (query - queries.first) * s->dq_stride;
        for (int64_t i = 0; i < a->width; i += LANES)
            vec_store_up_to(dq + i,
                            is_first ? vec_load(part + i)
                                     : vec_load(part + i) + vec_load_up_to(dq + i, a->width - i),
                            a->width - i);
    }
    atomic_store_explicit(turn, (int32_t)(start / KEY_BLOCK) + 1, memory_order_release);
}

// One head's block of queries against the task's keys.
static void pass_block(const attention *a, const survey *team_wide, const workspace *s, int64_t head,
                       int64_t block, int64_t start) {
    share queries = queries_of(a, block), columns = within_block(team_wide->seen[block], start);
    int64_t from = columns.first = round_down(columns.first, WIDEST_TILE);
    int64_t count = queries.end - queries.first, keys = columns.end - from;
    matrix q = matrix_at(head_matrix(&a->launch->inputs[Q], head), queries.first, 0);
    matrix dy = matrix_at(head_matrix(&a->launch->inputs[DY], head), queries.first, 0);
    matrix weights = float_rows(s->weights + from, SCORE_STRIDE),
           slopes = float_rows(s->slopes + from, SCORE_STRIDE);

    const tiling *t = a->over_width;
    multiply(t, s, weights, q, panels_at(t, RIGHT, s->keys, from, 0), count, keys, a->width, false);
    multiply(t, s, slopes, dy, panels_at(t, RIGHT, s->values, from, 0), count, keys, a->value_width, false);
    differentiate(a, team_wide, s, head, queries, start, columns);
    gather_by_key(a, s, s->dv + from, dy, a->value_width, weights.data, count, keys);
    gather_by_key(a, s, s->dk + from, q, a->width, slopes.data, count, keys);
    multiply(a->over_tokens, s, float_rows(s->dq, s->dq_stride), slopes,
             panels_at(a->over_tokens, RIGHT, s->keys_by_token, 0, from), count, a->width, keys, false);
    add_to_queries(a, team_wide, s, head, block, start);
}

static void write_transposed(const workspace *s, matrix to, const float *sums, int64_t keys, int64_t width) {
    program copy;
    program_copy(&copy, TD_F32, to.dtype);
    matrix from = matrix_transposed(float_rows(sums, SCORE_STRIDE));
    interpret(&copy, &from, &to, keys, width, s->interpreter);
}

// The query blocks go from the last, where every causal task has work, so that tasks seldom wait their turn.
static void pass_keys(const attention *a, const survey *team_wide, const workspace *s, int64_t kv_head,
                      int64_t start) {
    const launch *l = a->launch;
    int64_t keys = smaller(KEY_BLOCK, a->keys - start);
    matrix k = matrix_at(head_matrix(&l->inputs[K], kv_head), start, 0);
    a->over_width->pack[RIGHT](s->keys, k, keys, a->width);
    a->over_width->pack[RIGHT](s->values, matrix_at(head_matrix(&l->inputs[V], kv_head), start, 0), keys,
                               a->value_width);
    a->over_tokens->pack[RIGHT](s->keys_by_token, matrix_transposed(k), a->width, keys);
    memset(s->dk, 0, (size_t)a->width * SCORE_STRIDE * sizeof(float));
    memset(s->dv, 0, (size_t)a->value_width * SCORE_STRIDE * sizeof(float));

    for (int64_t block = team_wide->query_blocks - 1; block >= 0; block--) {
        if (is_empty(within_block(team_wide->seen[block], start))) continue;
        for (int64_t head = kv_head * a->group; head < (kv_head + 1) * a->group; head++)
            pass_block(a, team_wide, s, head, block, start);
    }
    write_transposed(s, matrix_at(head_matrix(&l->outputs[DK], kv_head), start, 0), s->dk, keys, a->width);
    write_transposed(s, matrix_at(head_matrix(&l->outputs[DV], kv_head), start, 0), s->dv, keys,
                     a->value_width);
}

static void attention_gradient_run(worker *w, const launch *l) {
    attention a = attention_describe(w->cpu, l);
    survey team_wide = carve_survey(&a, &(carver){w->shared});
    workspace s = carve_workspace(&a, &(carver){w->own});
    for (int64_t block; (block = team_next(w->team, team_wide.query_blocks)) >= 0;)
        survey_block(w, &a, &team_wide, block);
    team_barrier(w->team);

    // Where tasks must take turns they are claimed in order, so that the one whose turn it is has always
    // begun. Otherwise each thread keeps to the tokens that it has in its cache.
    bool take_turns = false;
    for (const share *seen = team_wide.seen; seen < team_wide.seen + team_wide.query_blocks; seen++)
        take_turns |= seen->end > round_down(seen->first, KEY_BLOCK) + KEY_BLOCK;
    int64_t kv_heads = a.heads / a.group, tasks = divide_up(a.keys, KEY_BLOCK) * kv_heads;
    tiling_begin(a.over_width);
    for (int64_t task;
         (task = take_turns ? team_claim(w->team) : team_next(w->team, tasks)) >= 0 && task < tasks;)
        pass_keys(&a, &team_wide, &s, task % kv_heads, task / kv_heads * KEY_BLOCK);
    tiling_end(a.over_width);
}

static double flops(const attention *a, bool bounds_readable) {
    return 2 * attention_pairs(a, bounds_readable) * (double)(3 * a->width + 2 * a->value_width);
}

static double count_flops(const cpu *machine, const launch *l) {
    attention a = attention_describe(machine, l);
    return flops(&a, true);
}

static kernel_needs attention_gradient_needs(const cpu *machine, const launch *l) {
    attention a = attention_describe(machine, l);
    carver shared = {0}, own = {0};
    carve_survey(&a, &shared);
    carve_workspace(&a, &own);
    return (kernel_needs){shared.used, own.used, flops(&a, false), launch_bytes(l)};
}

const cpu_kernel ISA(attention_gradient_kernel) = {attention_gradient_needs, attention_gradient_run,
                                                   .flushes_denormals = true, .count_flops = count_flops};
