// Scoring a stream of ids, a batch of whole windows at a time, and examples, a row at a time.
#include "treadle/evaluate.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "lm/tuning.h"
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
enum { IDS, TARGETS, POSITIONS, INPUT_COUNT };

typedef struct evaluator {
    const td_model *model;
    td_evaluate_options options;
    int64_t batch;         // the predictions in a full one
    LIST(int32_t) waiting; // the last id that was scored, and those after it

    td_plan *plan; // scores `inputs` [INPUT_COUNT, tokens] into `sums`
    td_tensor *inputs, *sums;
    id_list staged; // the values for `inputs`

    double totals[SUM_COUNT];
    int64_t tokens, bytes;
    td_dataset_summary data; // of records
    int64_t expected;        // the ids in all; 0 if unknown
} evaluator;

static void add_to_sum(td_context *c, const evaluator *e, int which, td_tensor *values) {
    td_tensor *sum = td_slice(c, e->sums, TD_AT(which));
    td_add_into(c, sum, sum, td_sum(c, td_cast(c, values, TD_F64), (td_reduce_options){0}));
}

static td_tensor *log_probabilities(td_context *c, const evaluator *e, const td_model *model,
                                    td_tensor *hidden, td_selector rows) {
    return td_log_softmax(c, model_project(c, model, td_slice(c, hidden, rows), e->options.precision), 1);
}

static void compare(td_context *c, const evaluator *e, td_tensor *hidden, td_tensor *reference_hidden,
                    td_tensor *counted) {
    td_reduce_options by_row = {.axes = TD_AXES(1)};
    int64_t block = larger(COMPARED_LOGITS / e->model->config.vocabulary, 1);
    for (int64_t row = 0; row < td_size(hidden, 0); row += block) {
        td_tensor *q = log_probabilities(c, e, e->model, hidden, TD_RANGE(row, row + block));
        td_tensor *p =
            log_probabilities(c, e, e->options.reference, reference_hidden, TD_RANGE(row, row + block));
        td_tensor *kl = td_sum(c, td_multiply(c, td_exp(c, p), td_subtract(c, p, q)), by_row);
        td_tensor *same = td_equal(c, td_argmax(c, p, by_row), td_argmax(c, q, by_row));
        td_tensor *counts = td_slice(c, counted, TD_RANGE(row, row + block));
        add_to_sum(c, e, KL, td_multiply(c, kl, counts));
        add_to_sum(c, e, AGREEMENT, td_logical_and(c, same, counts));
    }
}

static void drop_plan(td_context *c, evaluator *e) {
    td_plan_destroy(c, e->plan);
    td_release(c, e->inputs);
    td_release(c, e->sums);
    e->plan = NULL;
    e->inputs = e->sums = NULL;
}

static void compile(td_context *c, evaluator *e, int64_t count) {
    drop_plan(c, e);
    td_scope scope = td_scope_begin(c);
    bool tracking = td_set_tracking(c, false);
    e->inputs = td_retain(c, td_empty(c, TD_I32, TD_SHAPE(INPUT_COUNT, count)));
    e->sums = td_retain(c, td_empty(c, TD_F64, TD_SHAPE(SUM_COUNT)));
    td_tensor *ids = td_slice(c, e->inputs, TD_AT(IDS)), *targets = td_slice(c, e->inputs, TD_AT(TARGETS));
    td_batch batch = {.positions = td_slice(c, e->inputs, TD_AT(POSITIONS)),
                      .precision = e->options.precision};

    td_capture_begin(c);
    td_full_into(c, e->sums, 0);
    td_tensor *hidden = td_model_hidden(c, e->model, ids, &batch), *losses = NULL;
    model_score(c, e->model, hidden, targets, batch.precision,
                (td_model_loss_options){.token_losses = &losses});
    add_to_sum(c, e, LOSS, losses);
    if (e->options.reference)
        compare(c, e, hidden, td_model_hidden(c, e->options.reference, ids, &batch),
                td_greater_equal(c, targets, td_integer(c, 0)));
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
        .records = e->data.records,
        .dropped = e->data.dropped,
        .cut = e->data.cut,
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

static void check_id(td_context *c, const evaluator *e, int32_t id) {
    if (id < 0 || id >= e->model->config.vocabulary)
        refuse(c, "evaluate: the id %d is outside the vocabulary of %lld", id,
               (long long)e->model->config.vocabulary);
    if (e->options.reference) check_same_token(c, e, id);
}

// Room for [INPUT_COUNT, count], which the caller fills and hands to score_staged.
static int32_t *stage(td_context *c, evaluator *e, int64_t count) {
    return context_ok(c) && LIST_RESERVE(&c->failure, e->staged, INPUT_COUNT * (size_t)count)
               ? e->staged.items
               : NULL;
}

static void score_staged(td_context *c, evaluator *e, int64_t count) {
    const int32_t *ids = e->staged.items + IDS * count, *targets = e->staged.items + TARGETS * count;
    int64_t counted = 0;
    for (int64_t i = 0; i < count && context_ok(c); i++) {
        check_id(c, e, ids[i]);
        if (targets[i] < 0) continue;
        check_id(c, e, targets[i]);
        size_t length;
        td_token_bytes(e->model->tokenizer, targets[i], &length);
        e->bytes += (int64_t)length;
        counted++;
    }
    if (!e->plan || td_size(e->inputs, 1) != count) compile(c, e, count);
    double sums[SUM_COUNT];
    td_write(c, e->inputs, TD_I32, e->staged.items, INPUT_COUNT * count);
    td_replay(c, e->plan);
    td_read(c, e->sums, TD_F64, sums, SUM_COUNT);
    if (!context_ok(c)) return;

    for (int i = 0; i < SUM_COUNT; i++)
        e->totals[i] += sums[i];
    e->tokens += counted;
    td_evaluation so_far = figures(e);
    double share = e->expected > 1 ? fmin((double)e->tokens / (double)(e->expected - 1), 1) : NAN;
    if (e->options.progress) e->options.progress(&so_far, share, e->options.user);
}

// Predicts ids[1] to ids[count].
static void score(td_context *c, evaluator *e, const int32_t *ids, int64_t count) {
    check_id(c, e, ids[count]);
    int32_t *staged = stage(c, e, count);
    if (!staged) return;
    for (int64_t i = 0; i < count; i++) {
        staged[IDS * count + i] = ids[i];
        staged[TARGETS * count + i] = ids[i + 1];
        staged[POSITIONS * count + i] = (int32_t)(i % e->options.context);
    }
    score_staged(c, e, count);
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
    if (e->tokens == 0 && e->options.part == 0)
        refuse(c, "%s: there is nothing to predict; it takes two tokens or more", source);
    drop_plan(c, e);
    td_free(e->waiting.items);
    td_free(e->staged.items);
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

// The first of so many windows that belongs to the evaluator's part, or with `later` 1 to the next.
static int64_t first_of_part(const evaluator *e, int64_t windows, int later) {
    int64_t parts = OR_DEFAULT(e->options.parts, 1), part = e->options.part + later;
    return windows / parts * part + smaller(part, windows % parts);
}

// The last row is seldom full, and its padding is left out.
static void score_examples(td_context *c, evaluator *e, const td_dataset *dataset) {
    td_dataset *packed = dataset_pack(c, dataset, e->options.context, BATCH_TOKENS);
    if (!packed) return;
    e->data = packed->summary;
    e->expected = packed->summary.targets + 1;
    int64_t rows = first_of_part(e, packed->rows, 1), size = packed->row_tokens;
    int32_t *staged = stage(c, e, size);
    for (int64_t row = first_of_part(e, packed->rows, 0); staged && row < rows && context_ok(c); row++) {
        int64_t used = dataset_row(c, packed, row, staged + IDS * size, staged + TARGETS * size,
                                   staged + POSITIONS * size);
        int64_t count = row == rows - 1 ? used : size;
        for (int i = 1; i < INPUT_COUNT; i++)
            memmove(staged + i * count, staged + i * size, (size_t)count * sizeof *staged);
        score_staged(c, e, count);
    }
    td_dataset_destroy(packed);
}

static void score_text(td_context *c, evaluator *e, const td_dataset *dataset) {
    int64_t context = e->options.context, windows = divide_up(dataset->summary.tokens - 1, context);
    int64_t first = first_of_part(e, windows, 0) * context;
    e->expected = smaller(first_of_part(e, windows, 1) * context + 1, dataset->summary.tokens) - first;
    for (int64_t at = 0; at < e->expected && context_ok(c); at += e->batch) {
        int64_t count = smaller(e->batch, e->expected - at);
        td_dataset_read(c, dataset, first + at, more_ids(c, e, (size_t)count), count);
        score_full_batches(c, e);
    }
}

td_evaluation td_evaluate_dataset(td_context *c, const td_model *model, const td_dataset *dataset,
                                  td_evaluate_options options) {
    evaluator e;
    if (!dataset) refuse(c, "evaluate_dataset: dataset is NULL");
    if (options.part < 0 || options.part >= OR_DEFAULT(options.parts, 1))
        refuse(c, "evaluate_dataset: there is no part %d of %d", options.part, options.parts);
    if (begin(c, &e, model, options) && dataset)
        (dataset->examples.count ? score_examples : score_text)(c, &e, dataset);
    return end(c, &e, "evaluate_dataset");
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

static void score_file(td_context *c, file_scoring *s) {
    evaluator *e = &s->evaluator;
    e->options.part = e->options.parts = 0;
    collecting_options reading =
        collecting_for(c, e->model, (td_dataset_options){.columns = e->options.columns});
    record_format format = records_format(c, s->file, e->options.columns);
    if (!context_ok(c)) return;
    if (format == RECORDS_NONE) {
        read_text(c, reading.tokenizer, s->file, (text_reading){TEXT_CLEANED, take_ids, s});
        return;
    }
    td_dataset *dataset = collect_records(c, s->file, format, reading);
    if (dataset) score_examples(c, e, dataset);
    td_dataset_destroy(dataset);
}

td_evaluation td_evaluate_file(td_context *c, const td_model *model, const char *path,
                               td_evaluate_options options) {
    file_scoring s = {0};
    if (!path) refuse(c, "evaluate_file: path is NULL");
    if (begin(c, &s.evaluator, model, options)) {
        td_model_tokenizer(c, model);
        if (options.reference) td_model_tokenizer(c, options.reference); // it must read the same ids
        s.file = input_open(&c->failure, path);
        if (s.file) score_file(c, &s);
        input_close(s.file);
    }
    return end(c, &s.evaluator, path ? path : "");
}
