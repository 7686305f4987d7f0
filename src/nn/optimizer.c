// AdamW, SGD and Muon behind one step, with clipping.
#include "treadle/optimizer.h"

#include <math.h>

#include "base/numbers.h"
#include "nn/muon.h"
#include "ops/operands.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/index.h"
#include "treadle/plan.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

typedef struct entry {
    td_tensor *weights;        // retained
    td_tensor *first, *second; // the moments that its rule has, held by `state`
    bool muon;
} entry;

struct td_optimizer {
    td_optimizer_options options;
    LIST(entry) entries;
    td_map *state;
    td_tensor *steps; // f64: the updates made so far
};

static bool check_options(td_context *c, const td_optimizer_options *o) {
    if ((unsigned)o->kind > TD_MUON)
        return refuse(c, "optimizer_create: %d is not an optimiser", (int)o->kind);
    const struct {
        const char *name;
        double value, limit;
    } ranges[] = {{"weight_decay", o->weight_decay, INFINITY},
                  {"clip", o->clip, INFINITY},
                  {"epsilon", o->epsilon, INFINITY},
                  {"beta1", o->beta1, 1},
                  {"beta2", o->beta2, 1},
                  {"momentum", o->momentum, 1}};
    for (size_t i = 0; i < LENGTH(ranges); i++)
        if (!(ranges[i].value >= 0 && ranges[i].value < ranges[i].limit))
            return refuse(c, "optimizer_create: %s is %g, not in [0, %g)", ranges[i].name, ranges[i].value,
                          ranges[i].limit);
    return check_precision(c, "optimizer_create", o->precision);
}

static td_tensor *add_moment(td_context *c, td_optimizer *o, const char *which, const char *name,
                             const td_tensor *like) {
    char *key = allocate_text(&c->failure, "%s.%s", which, name);
    td_tensor *moment = td_map_add(c, o->state, key, td_zeros(c, TD_F32, td_shape_of(like)));
    td_free(key);
    return moment;
}

static void add_entry(td_context *c, td_optimizer *o, const char *name, td_tensor *weights) {
    if (!tape_parameter(weights) || weights->layout.dtype != TD_F32 || !td_is_contiguous(weights) ||
        weights->storage->read_only) {
        refuse(c, "optimizer_create: \"%s\" is %s %s, but must be a contiguous, writable f32 parameter", name,
               td_dtype_name(weights->layout.dtype), SHAPE_TEXT(weights));
        return;
    }
    for (size_t i = 0; i < o->entries.count; i++)
        if (o->entries.items[i].weights == weights) return; // tied weights, under a second name

    const td_optimizer_options *options = &o->options;
    entry e = {weights, .muon = options->kind == TD_MUON && td_rank(weights) == 2 &&
                                (!options->is_hidden || options->is_hidden(name, options->user))};
    if (options->kind != TD_SGD || options->momentum > 0)
        e.first = add_moment(c, o, "first_moment", name, weights);
    if (options->kind != TD_SGD && !e.muon) e.second = add_moment(c, o, "second_moment", name, weights);
    if (LIST_PUSH(&c->failure, o->entries, e)) td_retain(c, weights);
}

td_optimizer *td_optimizer_create(td_context *c, const td_map *parameters, td_optimizer_options options) {
    if (!parameters) return refuse(c, "optimizer_create: parameters is NULL");
    if (td_is_capturing(c)) td_fail(c, TD_ERROR_STATE, "optimizer_create: create it before the capture");
    td_optimizer *o =
        context_ok(c) && check_options(c, &options) ? allocate_zeroed(&c->failure, 1, sizeof *o) : NULL;
    if (!o) return NULL;
    if (options.beta1 == 0) options.beta1 = 0.9;
    if (options.beta2 == 0) options.beta2 = 0.999;
    if (options.epsilon == 0) options.epsilon = 1e-8;
    if (options.momentum == 0 && options.kind == TD_MUON) options.momentum = 0.9;
    o->options = options;
    o->state = td_map_create(c);

    td_scope scope = td_scope_begin(c);
    o->steps = td_map_add(c, o->state, "steps", td_zeros(c, TD_F64, (td_shape){0}));
    for (size_t i = 0; i < td_map_count(parameters) && context_ok(c); i++)
        if (td_is_tracked(td_map_tensor(parameters, i)))
            add_entry(c, o, td_map_name(parameters, i), td_map_tensor(parameters, i));
    td_scope_end(c, scope);
    if (context_ok(c) && o->entries.count == 0)
        refuse(c, "optimizer_create: no parameter is tracked; see td_track");
    if (context_ok(c)) return o;
    td_optimizer_destroy(c, o);
    return NULL;
}

void td_optimizer_destroy(td_context *c, td_optimizer *optimizer) {
    if (!optimizer) return;
    for (size_t i = 0; i < optimizer->entries.count; i++)
        td_release(c, optimizer->entries.items[i].weights);
    td_free(optimizer->entries.items);
    td_map_destroy(c, optimizer->state);
    td_free(optimizer);
}

const td_map *td_optimizer_state(const td_optimizer *optimizer) {
    return optimizer ? optimizer->state : NULL;
}

static td_tensor *gradient_norm(td_context *c, const td_optimizer *o) {
    td_tensor *squares = td_zeros(c, TD_F32, TD_SHAPE((int64_t)o->entries.count));
    bool any = false;
    for (size_t i = 0; i < o->entries.count; i++) {
        td_tensor *gradient = td_grad(o->entries.items[i].weights);
        if (gradient) squares_into(c, td_slice(c, squares, TD_AT((int64_t)i)), gradient);
        any |= gradient != NULL;
    }
    if (!any)
        td_fail(c, TD_ERROR_STATE, "optimizer_step: no parameter has a gradient; call td_backward first");
    return td_sqrt(c, td_sum(c, squares, (td_reduce_options){0}));
}

// What the UPDATE kernel reads. A factor of NaN makes it do nothing.
static td_tensor *update_scalars(td_context *c, const td_optimizer *o, td_tensor *rate, td_tensor *factor,
                                 td_tensor *finite) {
    td_tensor *scalars[UPDATE_SCALARS] = {
        [UPDATE_RATE] = td_cast(c, td_reshape(c, rate, (td_shape){0}), TD_F64),
        [UPDATE_GRADIENT_FACTOR] = td_cast(c, td_where(c, finite, factor, td_scalar(c, NAN)), TD_F64),
        [UPDATE_STEP] = o->steps,
    };
    return td_stack(c, scalars, UPDATE_SCALARS, 0);
}

// Updates entry `first` with those after it that share its shape, and forgets their gradients.
static void update_with_muon(td_context *c, const td_optimizer *o, size_t first, const muon_step *step) {
    const td_tensor *model = o->entries.items[first].weights;
    muon_batch batch = {.count = 0};
    for (size_t i = first; i < o->entries.count && batch.count < muon_batch_limit(model); i++) {
        const entry *e = &o->entries.items[i];
        if (!e->muon || !td_grad(e->weights) || !layout_same_shape(&e->weights->layout, &model->layout))
            continue;
        batch.weights[batch.count] = e->weights;
        batch.momenta[batch.count] = e->first;
        batch.gradients[batch.count++] = td_grad(e->weights);
        td_zero_grad(c, e->weights);
    }
    muon_update(c, &batch, step);
}

static td_tensor *update_all(td_context *c, const td_optimizer *o, td_tensor *rate) {
    const td_optimizer_options *options = &o->options;
    td_tensor *norm = gradient_norm(c, o), *finite = td_isfinite(c, norm), *one = td_scalar(c, 1),
              *factor = one;
    if (options->clip > 0)
        factor = td_minimum(c, td_divide(c, td_scalar(c, options->clip), td_add(c, norm, td_scalar(c, 1e-6))),
                            one);
    td_add_into(c, o->steps, o->steps, finite);
    td_tensor *scalars = update_scalars(c, o, rate, factor, finite);
    muon_step muon = {factor,
                      finite,
                      update_scalars(c, o, rate, one, finite),
                      options->momentum,
                      options->weight_decay,
                      weight_gradient_precision(options->precision)};

    for (size_t i = 0; i < o->entries.count && context_ok(c); i++) {
        const entry *e = &o->entries.items[i];
        if (!td_grad(e->weights)) continue;
        if (e->muon) {
            update_with_muon(c, o, i, &muon);
            continue;
        }
        apply_update(c, e->weights, e->first, e->second, td_grad(e->weights), scalars,
                     (update_options){e->second ? options->beta1 : options->momentum, options->beta2,
                                      options->epsilon,
                                      td_rank(e->weights) >= 2 ? options->weight_decay : 0});
        td_zero_grad(c, e->weights);
    }
    return norm;
}

// A cancellation waits for the end, so that no model is left half updated.
td_tensor *td_optimizer_step(td_context *c, td_optimizer *optimizer, td_tensor *rate) {
    if (!optimizer) return refuse(c, "optimizer_step: optimizer is NULL");
    if (!check_tensor(c, "optimizer_step", "rate", rate) || !context_may_run(c)) return NULL;
    if (td_count(rate) != 1)
        return refuse(c, "optimizer_step: rate is %s, not one element", SHAPE_TEXT(rate));
    td_scope scope = td_scope_begin(c);
    bool was_tracking = td_set_tracking(c, false), was_uninterruptible = c->uninterruptible;
    c->uninterruptible = true;
    td_tensor *norm = update_all(c, optimizer, rate);
    c->uninterruptible = was_uninterruptible;
    td_set_tracking(c, was_tracking);
    return td_scope_return(c, scope, norm);
}
