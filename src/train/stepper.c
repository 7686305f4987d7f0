// Capturing a training step so that it fits in memory, and replaying it.
#include "train/stepper.h"

#include <math.h>
#include <stdio.h>

#include "base/numbers.h"
#include "base/pool.h"
#include "tensor/context.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/tensor.h"
#include "treadle/view.h"

enum {
    SMOOTHING_STEPS = 20,
    DRAWS_A_STEP = 1 << 24, // each step has its own range of the generator's counter
};

double least_training_bytes(double parameters, td_optimizer_kind kind) {
    int moments = kind == TD_ADAMW ? 2 : kind == TD_MUON ? 1 : 0;
    return parameters * sizeof(float) * (1 + moments);
}

int64_t map_bytes(const td_map *map) {
    int64_t bytes = 0;
    for (size_t i = 0; i < td_map_count(map); i++) {
        const td_tensor *x = td_map_tensor(map, i);
        bytes += td_count(x) * (int64_t)td_dtype_size(td_dtype_of(x));
    }
    return bytes;
}

bool check_memory(td_context *c, double needed, double available) {
    if (needed <= available) return context_ok(c);
    char more[40] = "far";
    if (isfinite(needed)) snprintf(more, sizeof more, "at least %.0f MB", ceil((needed - available) / 1e6));
    return fail(&c->failure, TD_ERROR_MEMORY,
                "training needs %s more memory than the %.0f MB available for it; use a smaller model, "
                "context or batch",
                more, floor(fmax(available, 0) / 1e6));
}

static int64_t trained_values(const td_map *parameters) {
    int64_t count = 0;
    for (size_t i = 0; i < td_map_count(parameters); i++)
        if (td_is_tracked(td_map_tensor(parameters, i))) count += td_count(td_map_tensor(parameters, i));
    return count;
}

static void forget_gradients(td_context *c, const stepper *s) {
    for (size_t i = 0; i < td_map_count(s->recipe.parameters); i++)
        td_zero_grad(c, td_map_tensor(s->recipe.parameters, i));
}

// The ops of one part. Its gradients replace the parameters' if those were forgotten, and else add to them.
static void find_gradients(td_context *c, stepper *s, part_kind kind) {
    td_scope scope = td_scope_begin(c);
    bool was_tracking = td_set_tracking(c, true);
    td_batch batch = {
        .precision = s->options.precision, .dropout = s->options.dropout, .generator = s->generator};
    td_tensor *loss = s->recipe.loss(c, s->inputs[kind], &batch, s->recipe.user);
    td_backward(c, loss, NULL);
    td_set_tracking(c, false);
    td_copy_into(c, s->loss, td_reshape(c, loss, (td_shape){0}));
    td_set_tracking(c, was_tracking);
    td_scope_end(c, scope);
}

static void capture_update(td_context *c, stepper *s) {
    td_scope scope = td_scope_begin(c);
    td_capture_begin(c);
    td_copy_into(c, s->norm, td_optimizer_step(c, s->optimizer, s->rate));
    s->update = td_capture_end(c, (td_plan_options){0});
    td_scope_end(c, scope);
}

static void drop_plans(td_context *c, stepper *s) {
    for (part_kind kind = 0; kind < PART_KINDS; kind++) {
        td_plan_destroy(c, s->gradients[kind]);
        s->gradients[kind] = NULL;
        for (int i = 0; i < s->recipe.input_count; i++) {
            td_release(c, s->inputs[kind][i]);
            s->inputs[kind][i] = NULL;
        }
    }
    td_plan_destroy(c, s->update);
    s->update = NULL;
}

// Prepares for parts of s->part_rows rows, and returns the working memory that they take.
static int64_t make_plans(td_context *c, stepper *s, td_recompute recompute) {
    int64_t batch = s->rows, whole = s->part_rows;
    int64_t rows[PART_KINDS] = {whole, batch >= 2 * whole ? whole : 0, batch % whole};
    int64_t bytes = 0;
    forget_gradients(c, s);
    for (part_kind kind = 0; kind < PART_KINDS && context_ok(c); kind++) {
        if (rows[kind] == 0) continue;
        td_scope scope = td_scope_begin(c);
        for (int i = 0; i < s->recipe.input_count; i++) {
            td_shape shape = s->recipe.shapes[i];
            shape.sizes[0] = rows[kind];
            s->inputs[kind][i] = td_retain(c, td_empty(c, s->recipe.dtypes[i], shape));
        }
        td_scope_end(c, scope);
        if (s->recipe.uncaptured || !context_ok(c)) continue;
        td_capture_begin(c);
        find_gradients(c, s, kind);
        s->gradients[kind] = td_capture_end(c, (td_plan_options){.recompute = recompute});
        bytes = larger(bytes, (int64_t)td_plan_bytes(s->gradients[kind]));
    }
    if (s->recipe.uncaptured || !context_ok(c)) return bytes;
    capture_update(c, s);
    return larger(bytes, (int64_t)td_plan_bytes(s->update));
}

// Tries ever thriftier plans until their working memory fits in `room`, beside the `fixed` bytes.
static void fit_plans(td_context *c, stepper *s, int64_t fixed, int64_t room) {
    bool stores_all = s->options.precision == TD_PRECISION_F32 || c->device->prefers_bf16;
    td_recompute recompute = stores_all && !s->recipe.decodes ? TD_RECOMPUTE_NONE : TD_RECOMPUTE_CHEAP;
    int64_t batch = s->options.batch;
    s->part_rows = smaller(s->rows, divide_up(batch, larger(1, s->options.accumulate)));
    while (context_ok(c)) {
        double needed = (double)fixed + (double)make_plans(c, s, recompute);
        double guess = (double)fixed + (double)s->part_rows * s->recipe.row_bytes;
        if (td_error(c) == TD_ERROR_MEMORY &&
            (guess > (double)room || c->device->memory)) { // too large to reserve
            td_clear_error(c);
            needed = INFINITY;
        }
        if (needed <= (double)room) {
            s->bytes = (int64_t)needed;
            if (s->options.accumulate == 0) s->options.accumulate = divide_up(batch, s->part_rows);
            return;
        }
        drop_plans(c, s);
        if (recompute != TD_RECOMPUTE_ALL) {
            recompute = TD_RECOMPUTE_ALL;
        } else if (s->options.accumulate == 0 && s->part_rows > 1) {
            double fitting = isinf(needed) ? 0.25 : (double)(room - fixed) / (needed - (double)fixed);
            int64_t rows = clamped((int64_t)(fitting * (double)s->part_rows), 1, s->part_rows - 1);
            s->part_rows = divide_up(s->rows, divide_up(s->rows, rows));
        } else {
            check_memory(c, needed, (double)room);
        }
    }
}

static bool check_options(td_context *c, const char *name, td_trainer_options o) {
    if (o.batch < 1 || o.batch > INT32_MAX) refuse(c, "%s: batch is %lld", name, (long long)o.batch);
    if (o.accumulate < 0 || o.accumulate > o.batch)
        refuse(c, "%s: a batch of %lld cannot be split into %lld parts", name, (long long)o.batch,
               (long long)o.accumulate);
    if (!(o.dropout >= 0 && o.dropout < 1))
        refuse(c, "%s: dropout is %g; it must be below 1", name, o.dropout);
    if ((unsigned)o.precision > TD_PRECISION_BF16)
        refuse(c, "%s: %d is not a td_precision", name, (int)o.precision);
    if (o.memory_limit < 0) refuse(c, "%s: memory_limit is %lld", name, (long long)o.memory_limit);
    if (td_is_capturing(c)) td_fail(c, TD_ERROR_STATE, "%s: training cannot be captured", name);
    return context_ok(c);
}

// The first process takes the last share, which is the largest: the split that it records must suit them all.
static void share_batch(stepper *s) {
    const td_group *g = &s->crew.group;
    share own = even_share(s->options.batch, 1, g->count - 1 - g->rank, g->count);
    s->idle = own.first >= own.end;
    s->first_row = s->idle ? 0 : own.first;
    s->rows = larger(own.end - own.first, 1);
}

void stepper_open(td_context *c, stepper *s, const char *name, step_recipe recipe,
                  td_trainer_options options) {
    *s = (stepper){.recipe = recipe, .options = options, .crew = crew_of(c, name, options.group)};
    if (recipe.uncaptured && !crew_is_alone(&s->crew))
        refuse(c, "%s: a group cannot train what is uncaptured, since its gradients may differ in kind",
               name);
    if (!check_options(c, name, options)) return;
    share_batch(s);
    int64_t room = options.memory_limit ? options.memory_limit : crew_memory_share(c, &s->crew);
    int64_t values = trained_values(recipe.parameters);
    if (values == 0) refuse(c, "%s: no parameter is tracked, so there is nothing to train", name);
    if (!check_memory(c, least_training_bytes((double)values, options.optimizer.kind), (double)room)) return;

    s->optimizer = td_optimizer_create(c, recipe.parameters, options.optimizer);
    s->generator = td_generator_create(c, options.seed);
    td_scope scope = td_scope_begin(c);
    s->loss = td_retain(c, td_empty(c, TD_F32, (td_shape){0}));
    s->rate = td_retain(c, td_empty(c, TD_F32, (td_shape){0}));
    s->norm = td_retain(c, td_empty(c, TD_F32, (td_shape){0}));
    td_scope_end(c, scope);
    if (!crew_is_alone(&s->crew)) exchange_open(c, &s->exchange, recipe.parameters);
    if (!context_ok(c)) return;
    int64_t fixed = values * (int64_t)sizeof(float) + map_bytes(td_optimizer_state(s->optimizer));
    if (check_memory(c, (double)fixed, (double)room)) fit_plans(c, s, fixed, room);
}

void stepper_close(td_context *c, stepper *s) {
    drop_plans(c, s);
    exchange_close(&s->exchange);
    td_release(c, s->loss);
    td_release(c, s->rate);
    td_release(c, s->norm);
    td_generator_destroy(c, s->generator);
    td_optimizer_destroy(c, s->optimizer);
}

// Leaves the gradients of this process's rows in the parameters, and returns their loss.
static double sum_parts(td_context *c, stepper *s, const void *const *batch) {
    if (s->recipe.uncaptured) forget_gradients(c, s);
    double loss = 0;
    for (int64_t row = 0; row < s->rows && context_ok(c); row += s->part_rows) {
        part_kind kind = row == 0 ? PART_FIRST : row + s->part_rows <= s->rows ? PART_FURTHER : PART_SHORT;
        for (int i = 0; i < s->recipe.input_count; i++) {
            td_tensor *x = s->inputs[kind][i];
            int64_t row_bytes = td_count(x) / td_size(x, 0) * (int64_t)td_dtype_size(td_dtype_of(x));
            td_write(c, x, td_dtype_of(x), (const char *)batch[i] + (s->first_row + row) * row_bytes,
                     td_count(x));
        }
        if (s->recipe.uncaptured)
            find_gradients(c, s, kind);
        else
            td_replay(c, s->gradients[kind]);
        loss += td_item(c, s->loss);
    }
    return loss;
}

// Returns the gradients' norm.
static double apply_update(td_context *c, stepper *s) {
    if (!s->recipe.uncaptured) {
        td_replay(c, s->update);
        return td_item(c, s->norm);
    }
    td_scope scope = td_scope_begin(c);
    double norm = td_item(c, td_optimizer_step(c, s->optimizer, s->rate));
    td_scope_end(c, scope);
    return norm;
}

bool stepper_step(td_context *c, stepper *s, const void *const *batch, double rate) {
    td_step step = {.number = s->last.number + 1, .rate = rate};
    // Dropout depends on the seed and the step alone, so a step that was broken off leaves no trace.
    int64_t draws[2] = {(int64_t)s->options.seed,
                        step.number * DRAWS_A_STEP + s->first_row * (DRAWS_A_STEP / s->options.batch)};
    td_write(c, td_generator_state(s->generator), TD_I64, draws, 2);
    td_write(c, s->rate, TD_F32, &(float){(float)rate}, 1);

    step.loss = sum_parts(c, s, batch);
    s->crew.parted = false;
    if (!crew_is_alone(&s->crew) && !s->rehearsing) {
        exchange_sum(c, &s->exchange, &s->crew, &step.loss, s->idle);
        c->uninterruptible = true; // the others are updating too
        exchange_deliver(c, &s->exchange);
    }
    if (!isfinite(step.loss))
        td_fail(c, TD_ERROR_NUMERIC, "the loss of step %lld is not finite", (long long)step.number);
    step.gradient_norm = apply_update(c, s);
    c->uninterruptible = false;
    if (!isfinite(step.gradient_norm))
        td_fail(c, TD_ERROR_NUMERIC, "the gradient of step %lld is not finite", (long long)step.number);
    if (!context_ok(c)) return false;

    double weight = 1 / (double)smaller(step.number, SMOOTHING_STEPS);
    step.smoothed_loss = s->last.smoothed_loss + weight * (step.loss - s->last.smoothed_loss);
    s->last = step;
    return true;
}

void stepper_fail_step(td_context *c, stepper *s) {
    s->crew.parted = false;
    if (!s->rehearsing) crew_sum(c, &s->crew, NULL, 0);
}

void stepper_rewind(td_context *c, stepper *s) {
    const td_map *state = td_optimizer_state(s->optimizer);
    for (size_t i = 0; i < td_map_count(state); i++)
        td_full_into(c, td_map_tensor(state, i), 0);
    s->last = (td_step){0};
}
