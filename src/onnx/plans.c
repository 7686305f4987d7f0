// Compiling a model for its inputs' shapes, and keeping the latest plans.
#include "onnx/plans.h"

#include "graph/capture.h"
#include "onnx/walk.h"
#include "ops/element.h"

// An input or output of a plan. Between runs the plan is bound to the stand-in, and so holds no large tensor.
typedef struct port {
    td_dtype dtype;
    td_shape shape;
    td_tensor *stand_in; // retained
    td_tensor *current;
} port;

typedef struct entry {
    uint64_t model;
    td_plan *plan; // NULL if there can be none
    size_t port_count;
    port ports[]; // the inputs, and then the outputs
} entry;

typedef struct plan_cache {
    size_t count;
    entry *entries[TD_ONNX_PLANS]; // the last used first
} plan_cache;

static void entry_free(td_context *c, entry *e) {
    td_plan_destroy(c, e->plan);
    for (size_t i = 0; i < e->port_count; i++)
        td_release(c, e->ports[i].stand_in);
    td_free(e);
}

void forget_plans(td_context *c, const td_onnx *model) {
    plan_cache *cache = c ? c->onnx_plans : NULL;
    if (!cache) return;
    size_t kept = 0;
    for (size_t i = 0; i < cache->count; i++)
        if (model && cache->entries[i]->model != model->id)
            cache->entries[kept++] = cache->entries[i];
        else
            entry_free(c, cache->entries[i]);
    cache->count = kept;
    if (kept > 0) return;
    td_free(cache);
    c->onnx_plans = NULL;
}

static void forget_all_plans(td_context *c) {
    forget_plans(c, NULL);
}

static bool serves(const entry *e, const td_onnx *model, td_tensor *const *inputs) {
    bool same = e->model == model->id;
    for (size_t i = 0; same && i < td_onnx_input_count(model); i++)
        same = layout_has_shape(&inputs[i]->layout, &e->ports[i].shape);
    return same;
}

static td_tensor *open_port(td_context *c, port *p, const td_tensor *like) {
    *p = (port){td_dtype_of(like), td_shape_of(like), td_retain(c, tensor_new_outside(c, TD_U8, 0, NULL))};
    return p->current = tensor_new_outside(c, p->dtype, p->shape.rank, p->shape.sizes);
}

static void close_ports(entry *e) {
    for (port *p = e->ports; p < e->ports + e->port_count; p++)
        plan_swap_storage(e->plan, p->current->storage, p->stand_in->storage);
}

// `tensors` has room for the inputs and the outputs. Returns whether it failed for want of their values.
static bool capture_model(td_context *c, const td_onnx *model, entry *e, td_tensor *const *inputs,
                          td_tensor **tensors) {
    size_t input_count = td_onnx_input_count(model);
    onnx_walk w;
    td_capture_begin(c);
    walk_begin(&w, c, model);
    w.planned = true;
    for (size_t i = 0; i < input_count; i++)
        walk_mark_varying(&w, tensors[i] = open_port(c, &e->ports[i], inputs[i]));
    if (context_ok(c)) walk_body(&w, main_body(model), tensors, tensors + input_count);
    for (size_t i = input_count; i < e->port_count; i++)
        td_copy_into(c, open_port(c, &e->ports[i], tensors[i]), tensors[i]);
    walk_end(&w);
    e->plan = td_capture_end(c, (td_plan_options){0});
    if (e->plan) close_ports(e);
    return w.gave_up;
}

static entry *compile(td_context *c, const td_onnx *model, td_tensor *const *inputs) {
    size_t count = td_onnx_input_count(model) + td_onnx_output_count(model);
    entry *e = allocate_zeroed(&c->failure, 1, sizeof *e + count * sizeof(port));
    td_tensor **tensors = allocate_zeroed(&c->failure, count, sizeof *tensors);
    if (e && tensors) {
        e->model = model->id;
        e->port_count = count;
        td_scope scope = td_scope_begin(c);
        if (capture_model(c, model, e, inputs, tensors)) td_clear_error(c);
        td_scope_end(c, scope);
    }
    td_free(tensors);
    if (context_ok(c)) return e;
    if (e) entry_free(c, e);
    return NULL;
}

static entry *find_entry(td_context *c, const td_onnx *model, td_tensor *const *inputs) {
    if (!c->onnx_plans) c->onnx_plans = allocate_zeroed(&c->failure, 1, sizeof(plan_cache));
    c->forget_onnx_plans = forget_all_plans;
    plan_cache *cache = c->onnx_plans;
    if (!cache) return NULL;
    size_t at = 0;
    while (at < cache->count && !serves(cache->entries[at], model, inputs))
        at++;
    entry *e = at < cache->count ? cache->entries[at] : compile(c, model, inputs);
    if (!e) return NULL;
    if (at == TD_ONNX_PLANS)
        entry_free(c, cache->entries[--at]);
    else if (at == cache->count)
        cache->count++;
    memmove(cache->entries + 1, cache->entries, at * sizeof e);
    return cache->entries[0] = e;
}

bool run_planned(td_context *c, const td_onnx *model, td_tensor *const *inputs, td_tensor **outputs) {
    entry *e = find_entry(c, model, inputs);
    if (!e || !e->plan) return !e;
    size_t input_count = td_onnx_input_count(model);
    for (size_t i = 0; i < e->port_count; i++) {
        port *p = &e->ports[i];
        p->current = i < input_count ? td_copy(c, inputs[i]) : td_empty(c, p->dtype, p->shape);
        if (i >= input_count) outputs[i - input_count] = p->current;
    }
    if (!context_ok(c)) return true;
    for (port *p = e->ports; p < e->ports + e->port_count; p++)
        plan_swap_storage(e->plan, p->stand_in->storage, p->current->storage);
    td_replay(c, e->plan);
    close_ports(e);
    return true;
}
