// Scoring a stream of ids, a batch of whole windows at a time.
#include "treadle/evaluate.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "lm/model.h"
#include "nn/block.h"
#include "text/reader.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/plan.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

enum {
    LONGEST_DEFAULT_CONTEXT = 2048,
    BATCH_TOKENS = 512,        // enough to keep the products efficient, with windows rounded up to it
    COMPARED_LOGITS = 1 << 22, // held at once for each of two models
};

enum { LOSS, KL, AGREEMENT, SUM_COUNT };

typedef struct evaluator {
    const td_model *model;
    td_evaluate_options options;
    int64_t batch;         // the predictions in a full one
    LIST(int32_t) waiting; // the last id that was scored, and those after it

    td_plan *plan; // scores `ids` into `sums`
    td_tensor *ids, *sums;

    double totals[SUM_COUNT];
    int64_t tokens, bytes;
    int64_t expected; // the ids in all; 0 if unknown
} evaluator;

static void add_to_sum(td_context *c, const evaluator *e, int which, td_tensor *values) {
    td_tensor *sum = td_slice(c, e->sums, TD_AT(which));
    td_add_into(c, sum, sum, td_sum(c, td_cast(c, values, TD_F64), (td_reduce_options){0}));
}

static td_tensor *log_probabilities(td_context *c, const evaluator *e, const td_model *model,
                                    td_tensor *hidden, td_selector rows) {
    return td_log_softmax(c, model_project(c, model, td_slice(c, hidden, rows), e->options.precision), 1);
}

static void compare(td_context *c, const evaluator *e, td_tensor *hidden, td_tensor *reference_hidden) {
    td_reduce_options by_row = {.axes = TD_AXES(1)};
    int64_t block = larger(COMPARED_LOGITS / e->model->config.vocabulary, 1);
    for (int64_t row = 0; row < td_size(hidden, 0); row += block) {
        td_tensor *q = log_probabilities(c, e, e->model, hidden, TD_RANGE(row, row + block));
        td_tensor *p =
            log_probabilities(c, e, e->options.reference, reference_hidden, TD_RANGE(row, row + block));
        add_to_sum(c, e, KL, td_sum(c, td_multiply(c, td_exp(c, p), td_subtract(c, p, q)), by_row));
        add_to_sum(c, e, AGREEMENT, td_equal(c, td_argmax(c, p, by_row), td_argmax(c, q, by_row)));
    }
}

static void drop_plan(td_context *c, evaluator *e) {
    td_plan_destroy(c, e->plan);
    td_release(c, e->ids);
    td_release(c, e->sums);
    e->plan = NULL;
    e->ids = e->sums = NULL;
}

static void compile(td_context *c, evaluator *e, int64_t count) {
    drop_plan(c, e);
    td_scope scope = td_scope_begin(c);
    bool tracking = td_set_tracking(c, false);
    e->ids = td_retain(c, td_empty(c, TD_I32, TD_SHAPE(count + 1)));
    e->sums = td_retain(c, td_empty(c, TD_F64, TD_SHAPE(SUM_COUNT)));
    td_tensor *inputs = td_narrow(c, e->ids, 0, 0, count), *targets = td_narrow(c, e->ids, 0, 1, count);
    td_batch batch = {
        .positions =
            td_remainder(c, td_arange(c, TD_I32, 0, (double)count, 1), td_integer(c, e->options.context)),
        .precision = e->options.precision,
    };

    td_capture_begin(c);
    td_full_into(c, e->sums, 0);
    td_tensor *hidden = td_model_hidden(c, e->model, inputs, &batch), *losses = NULL;
    model_score(c, e->model, hidden, targets, batch.precision,
                (td_model_loss_options){.token_losses = &losses});
    add_to_sum(c, e, LOSS, losses);
    if (e->options.reference) compare(c, e, hidden, td_model_hidden(c, e->options.reference, inputs, &batch));
    e->plan = td_capture_end(c, (td_plan_options){0});
    td_set_tracking(c, tracking);
    td_scope_end(c, scope);
}

static td_evaluation figures(const evaluator *e) {
    double tokens = (double)e->tokens;
    return (td_evaluation){
        .tokens = e->tokens,
        .loss = e->totals[LOSS] / tokens,
        .bits_per_byte = e->bytes > 0 ? e->totals[LOSS] / M_LN2 / (double)e->bytes : NAN,
        .kl = e->options.reference ? e->totals[KL] / tokens : NAN,
        .agreement = e->options.reference ? e->totals[AGREEMENT] / tokens : NAN,
    };
}

// Equal sizes do not make two vocabularies one. An id that has no text in either model proves nothing.
static void check_same_token(td_context *c, const evaluator *e, int32_t id) {
    size_t length, other_length;
    const char *bytes = td_token_bytes(e->model->tokenizer, id, &length);
    const char *other = td_token_bytes(e->options.reference->tokenizer, id, &other_length);
    if (length > 0 && other_length > 0 && (length != other_length || memcmp(bytes, other, length) != 0))
        refuse(c, "evaluate: the id %d is another token in the reference; the two must share a tokenizer",
               id);
}

// Predicts ids[1] to ids[count].
static void score(td_context *c, evaluator *e, const int32_t *ids, int64_t count) {
    for (int64_t i = 0; i <= count; i++) {
        if (ids[i] < 0 || ids[i] >= e->model->config.vocabulary)
            refuse(c, "evaluate: the id %d is outside the vocabulary of %lld", ids[i],
                   (long long)e->model->config.vocabulary);
        if (e->options.reference) check_same_token(c, e, ids[i]);
        size_t length;
        td_token_bytes(e->model->tokenizer, ids[i], &length);
        if (i > 0) e->bytes += (int64_t)length;
    }
    if (!e->plan || td_count(e->ids) != count + 1) compile(c, e, count);
    double sums[SUM_COUNT];
    td_write(c, e->ids, TD_I32, ids, count + 1);
    td_replay(c, e->plan);
    td_read(c, e->sums, TD_F64, sums, SUM_COUNT);
    if (!context_ok(c)) return;

    for (int i = 0; i < SUM_COUNT; i++)
        e->totals[i] += sums[i];
    e->tokens += count;
    td_evaluation so_far = figures(e);
    double share = e->expected > 1 ? fmin((double)e->tokens / (double)(e->expected - 1), 1) : NAN;
    if (e->options.progress) e->options.progress(&so_far, share, e->options.user);
}

// Room for `count` more ids, which the caller fills and hands to score_full_batches.
static int32_t *more_ids(td_context *c, evaluator *e, size_t count) {
    if (!context_ok(c) || !LIST_RESERVE(&c->failure, e->waiting, count)) return NULL;
    e->waiting.count += count;
    return e->waiting.items + e->waiting.count - count;
}

static void score_full_batches(td_context *c, evaluator *e) {
    size_t done = 0, batch = (size_t)e->batch;
    for (; e->waiting.count - done > batch && context_ok(c); done += batch)
        score(c, e, e->waiting.items + done, e->batch);
    e->waiting.count -= done;
    if (done > 0) memmove(e->waiting.items, e->waiting.items + done, e->waiting.count * sizeof(int32_t));
}

// Rotary positions go on past the context that a model was made for. Learned ones do not.
static int64_t most_positions(const td_model_config *config) {
    return block_styles[config->block.family].rotary ? MAX_LAYER_SIZE : config->context;
}

static bool begin(td_context *c, evaluator *e, const td_model *model, td_evaluate_options options) {
    *e = (evaluator){model, options};
    if (!check_model(c, "evaluate", model)) return false;
    if (td_is_capturing(c)) td_fail(c, TD_ERROR_STATE, "evaluate: it cannot be captured");
    const td_model_config *own = &model->config,
                          *other = options.reference ? &options.reference->config : own;
    if (other->vocabulary != own->vocabulary)
        refuse(c, "evaluate: the model's vocabulary is %lld and the reference's %lld; they must share one",
               (long long)own->vocabulary, (long long)other->vocabulary);
    int64_t longest = smaller(own->context, other->context);
    int64_t context = e->options.context =
        OR_DEFAULT(options.context, smaller(longest, LONGEST_DEFAULT_CONTEXT));
    if (context < 1 || context > smaller(most_positions(own), most_positions(other)))
        return refuse(c, "evaluate: the context is %lld; it must be from 1 to the model's %lld",
                      (long long)context, (long long)longest);
    e->batch = round_up(BATCH_TOKENS, context);
    return context_ok(c);
}

static td_evaluation end(td_context *c, evaluator *e, const char *source) {
    if (context_ok(c) && e->waiting.count > 1) score(c, e, e->waiting.items, (int64_t)e->waiting.count - 1);
    if (e->tokens == 0) refuse(c, "%s: there is nothing to predict; it takes two tokens or more", source);
    drop_plan(c, e);
    td_free(e->waiting.items);
    return context_ok(c) ? figures(e) : (td_evaluation){0, NAN, NAN, NAN, NAN};
}

td_evaluation td_evaluate(td_context *c, const td_model *model, td_tensor *ids, td_evaluate_options options) {
    evaluator e;
    if (begin(c, &e, model, options) && check_tensor(c, "evaluate", "ids", ids) &&
        (td_rank(ids) != 1 || !dtype_is_integer(td_dtype_of(ids))))
        refuse(c, "evaluate: ids is %s %s, not integers along one axis", td_dtype_name(td_dtype_of(ids)),
               SHAPE_TEXT(ids));
    e.expected = td_count(ids);
    for (int64_t at = 0; at < e.expected && context_ok(c); at += e.batch) {
        int64_t count = smaller(e.batch, e.expected - at);
        td_scope scope = td_scope_begin(c);
        td_read(c, td_narrow(c, ids, 0, at, count), TD_I32, more_ids(c, &e, (size_t)count), count);
        td_scope_end(c, scope);
        score_full_batches(c, &e);
    }
    return end(c, &e, "evaluate");
}

typedef struct file_scoring {
    evaluator evaluator;
    input *file;
    int64_t ids; // so far
} file_scoring;

static void take_ids(td_context *c, const int32_t *ids, size_t count, int64_t bytes, void *user) {
    file_scoring *s = user;
    int32_t *room = more_ids(c, &s->evaluator, count);
    if (!room) return;
    memcpy(room, ids, count * sizeof *ids);
    s->ids += (int64_t)count;
    s->evaluator.expected = (int64_t)((double)s->ids * ((double)s->file->size / (double)bytes));
    score_full_batches(c, &s->evaluator);
}

td_evaluation td_evaluate_file(td_context *c, const td_model *model, const char *path,
                               td_evaluate_options options) {
    file_scoring s = {0};
    if (!path) refuse(c, "evaluate_file: path is NULL");
    if (begin(c, &s.evaluator, model, options)) {
        const td_tokenizer *tokenizer = td_model_tokenizer(c, model);
        if (options.reference) td_model_tokenizer(c, options.reference); // it must read the same ids
        s.file = input_open(&c->failure, path);
        if (s.file) read_text(c, tokenizer, s.file, (text_reading){.take = take_ids, .user = &s});
        input_close(s.file);
    }
    return end(c, &s.evaluator, path ? path : "");
}
