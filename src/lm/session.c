// Running a model over a growing sequence: a key-value cache, and a plan for each size of chunk.
#include "base/numbers.h"
#include "lm/model.h"
#include "nn/block.h"
#include "nn/pass.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/plan.h"
#include "treadle/view.h"

// A chunk is padded to a power of two up to BUCKET_STEP, and beyond that to a multiple of it.
enum {
    BUCKET_STEP_BITS = 4,
    BUCKET_STEP = 1 << BUCKET_STEP_BITS,
    MAX_CHUNK = 256,
    BUCKET_COUNT = BUCKET_STEP_BITS + MAX_CHUNK / BUCKET_STEP
};

enum { IDS, POSITIONS, SEQUENCES, INPUT_COUNT };

struct td_session {
    td_context *context;
    const td_model *model;
    kv_cache cache;
    size_t length;

    td_plan *plans[BUCKET_COUNT];
    td_tensor *inputs; // i32 [INPUT_COUNT, MAX_CHUNK], which the plans read
    td_tensor *hidden; // [width] of the chunk's last token, which they write
};

static int64_t bucket_size(int bucket) {
    return bucket < BUCKET_STEP_BITS ? 1 << bucket : (bucket - BUCKET_STEP_BITS + 1) * BUCKET_STEP;
}

static void drop_plans(td_context *c, td_session *s) {
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        td_plan_destroy(c, s->plans[bucket]);
        s->plans[bucket] = NULL;
    }
}

static bool check_not_capturing(td_context *c, const char *op) {
    if (td_is_capturing(c)) td_fail(c, TD_ERROR_STATE, "%s: it cannot be captured", op);
    return context_ok(c);
}

// Keys and values take 16 bits unless all the weights have 32.
static td_dtype cache_dtype(const td_model *model) {
    const td_map *parameters = td_model_parameters(model);
    for (size_t i = 0; i < td_map_count(parameters); i++)
        if (td_map_tensor(parameters, i)->storage->encoding > ENCODING_F32) return TD_F16;
    return TD_F32;
}

td_session *td_session_create(td_context *c, const td_model *model) {
    if (!check_model(c, "session_create", model) || !check_not_capturing(c, "session_create")) return NULL;
    td_session *s = allocate_zeroed(&c->failure, 1, sizeof *s);
    if (!s) return NULL;
    s->context = c;
    s->model = model;
    s->cache =
        cache_create(c, model->config.layers, block_cache_shape(&model->config.block), cache_dtype(model));
    td_scope scope = td_scope_begin(c);
    s->inputs = td_retain(c, td_empty(c, TD_I32, TD_SHAPE(INPUT_COUNT, MAX_CHUNK)));
    s->hidden = td_retain(c, td_empty(c, TD_F32, TD_SHAPE(model->config.block.width)));
    td_scope_end(c, scope);
    if (context_ok(c)) return s;
    td_session_destroy(c, s);
    return NULL;
}

void td_session_destroy(td_context *c, td_session *s) {
    if (!s) return;
    drop_plans(c, s);
    cache_release(c, &s->cache);
    td_release(c, s->inputs);
    td_release(c, s->hidden);
    td_free(s);
}

static td_plan *compile(td_context *c, const td_session *s, int64_t tokens) {
    td_scope scope = td_scope_begin(c);
    td_tensor *inputs[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++)
        inputs[i] = td_slice(c, s->inputs, TD_AT(i), TD_RANGE(0, tokens));

    td_capture_begin(c);
    td_batch batch = {.positions = inputs[POSITIONS], .sequences = inputs[SEQUENCES]};
    struct td_pass pass = pass_for(&batch);
    pass.cache = &s->cache;
    pass.cache_rows = batch.positions;
    batch.pass = &pass;
    td_copy_into(c, s->hidden, td_slice(c, td_model_hidden(c, s->model, inputs[IDS], &batch), TD_AT(-1)));
    pass_release(c, &pass);
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    td_scope_end(c, scope);
    return plan;
}

// The padding repeats the last token at its own position. So it writes to the cache just what that token
// does, and the plan's last row is always the one wanted.
static void run_chunk(td_context *c, td_session *s, const int32_t *ids, int64_t count, int64_t start) {
    int bucket = 0;
    while (bucket_size(bucket) < count)
        bucket++;
    if (!s->plans[bucket]) s->plans[bucket] = compile(c, s, bucket_size(bucket));

    int32_t inputs[INPUT_COUNT][MAX_CHUNK] = {0};
    for (int64_t i = 0; i < bucket_size(bucket); i++) {
        inputs[IDS][i] = ids[smaller(i, count - 1)];
        inputs[POSITIONS][i] = (int32_t)(start + smaller(i, count - 1));
    }
    td_write(c, s->inputs, TD_I32, inputs, td_count(s->inputs));
    td_replay(c, s->plans[bucket]);
}

static bool check_feed(td_context *c, const td_session *s, const int32_t *ids, size_t count) {
    if (!s || !ids) return refuse(c, "session_feed: %s is NULL", s ? "ids" : "session");
    if (s->context != c) return refuse(c, "session_feed: the session belongs to another context");
    if (count == 0 || count > (size_t)s->model->config.context - s->length)
        return refuse(c,
                      "session_feed: %zu ids after %zu; there must be one or more, and %lld at most in all",
                      count, s->length, (long long)s->model->config.context);
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= s->model->config.vocabulary)
            return refuse(c, "session_feed: the id %d is outside the vocabulary of %lld", ids[i],
                          (long long)s->model->config.vocabulary);
    return check_not_capturing(c, "session_feed");
}

td_tensor *td_session_feed(td_context *c, td_session *s, const int32_t *ids, size_t count) {
    if (!context_ok(c) || !check_feed(c, s, ids, count)) return NULL;
    int64_t start = (int64_t)s->length, end = start + (int64_t)count;
    bool tracking = td_set_tracking(c, false);
    if (!cache_has_room(&s->cache, end)) drop_plans(c, s);
    cache_reserve(c, &s->cache, end, s->model->config.context);
    for (int64_t at = start; at < end && context_ok(c); at += MAX_CHUNK)
        run_chunk(c, s, ids + (at - start), smaller(end - at, MAX_CHUNK), at);
    td_tensor *logits = model_project(c, s->model, s->hidden, TD_PRECISION_F32);
    td_set_tracking(c, tracking);
    if (logits) s->length += count;
    return logits;
}

size_t td_session_length(const td_session *s) {
    return s ? s->length : 0;
}

void td_session_truncate(td_session *s, size_t length) {
    if (s && length < s->length) s->length = length;
}
