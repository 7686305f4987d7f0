// Attention on tensor cores by cuDNN. A shape is planned and checked the first time that a plan holds it. If
// cuDNN is missing, has no kernel for it, or fails the check, our own kernels take it, with a notice.
#include "device/gpu/cuda/cudnn_attention.h"

#include "device/gpu/model/vendor.h"

enum { SHORTEST = 64, ALIGNMENT = 8 }; // tokens; and elements, which is 16 bytes

typedef struct attention_plan {
    bool made, in_use;
    const char *refusal; // why it is not in use
    cudnn_graph graph;
} attention_plan;

typedef struct cudnn_state {
    bool opened;
    cudnnHandle_t handle;
} cudnn_state;

// The length of the launch's sequences, or 0 if it is not one for cuDNN.
static int64_t suitable_length(const gpu *g, const launch *l) {
    const attention_options *o = l->options;
    const int64_t *q = l->inputs[ATTENTION_Q].layout->sizes, *v = l->inputs[ATTENTION_V].layout->sizes;
    int64_t length = o->sequence_length ? o->sequence_length : q[0];
    bool suits = g->planned && g->capability >= 80 && o->precision == TD_PRECISION_BF16 &&
                 !l->inputs[ATTENTION_BOUNDS].layout && q[0] == v[0] && length >= SHORTEST &&
                 length <= q[0] && (o->window == 0 || o->window >= length) && q[2] % ALIGNMENT == 0 &&
                 v[2] % ALIGNMENT == 0;
    return suits ? length : 0;
}

// The launch's operand for each slot up to SLOT_LOG_SUMS, or NULL.
static void find_operands(const launch *l, const operand **found) {
    const operand *in = l->inputs, *out = l->outputs;
    bool backward = l->kernel == KERNEL_ATTENTION_GRADIENT;
    for (int i = 0; i < 3; i++) {
        found[SLOT_Q + i] = &in[ATTENTION_Q + i];
        found[SLOT_DQ + i] = backward ? &out[i] : NULL;
    }
    found[SLOT_Y] = backward ? &in[ATTENTION_Y] : &out[0];
    found[SLOT_DY] = backward ? &in[ATTENTION_DY] : NULL;
    found[SLOT_LOG_SUMS] = backward ? &in[ATTENTION_LOG_SUMS] : &out[1];
}

// Whether cuDNN can use an operand where it lies.
static bool is_usable(const operand *o) {
    const layout *l = o->layout;
    return l->dtype == TD_BF16 && has_aligned_rows(o, ALIGNMENT) && l->strides[1] % ALIGNMENT == 0 &&
           l->strides[1] >= l->sizes[2] && l->strides[0] >= l->sizes[1] * l->strides[1];
}

static attention_request describe(const launch *l, const operand *const *operands, int64_t length) {
    const attention_options *o = l->options;
    const int64_t *q = operands[SLOT_Q]->layout->sizes, *v = operands[SLOT_V]->layout->sizes;
    attention_request r = {q[0] / length,
                           length,
                           q[1],
                           v[1],
                           q[2],
                           v[2],
                           .scale = o->scale,
                           .causal = o->causal,
                           .backward = (int16_t)(l->kernel == KERNEL_ATTENTION_GRADIENT)};
    for (int slot = 0; slot < SLOT_LOG_SUMS; slot++) {
        if (!operands[slot]) continue;
        const layout *own = operands[slot]->layout, dense = layout_dense(TD_BF16, 3, own->sizes);
        const int64_t *strides = is_usable(operands[slot]) ? own->strides : dense.strides;
        r.token_strides[slot] = strides[0], r.head_strides[slot] = strides[1];
    }
    return r;
}

// Ours are to base 2 and [tokens, heads].
static void convert_log_sums(gpu *g, const attention_request *r, const operand *ours, char *theirs) {
    if (!ours->layout) return;
    GPU_LAUNCH(g, gpu_kernel_in(g, "log_sums", "convert_log_sums", NULL),
               gpu_items(layout_count(ours->layout)), OPERAND(ours), INT64(first_stride(ours)),
               BUFFER(theirs), INT64(r->sequences), INT64(r->heads), INT64(r->length), INT32(r->backward));
}

static void run(gpu *g, cudnnHandle_t handle, cudnn_graph *graph, const attention_request *r,
                const operand *const *operands) {
    int first_output = r->backward ? SLOT_DQ : SLOT_Y;
    int64_t row_bytes = r->sequences * r->length * r->heads * (int64_t)sizeof(float);
    void *addresses[SLOTS] = {[SLOT_LOG_SUMS] = gpu_scratch(g, row_bytes)};
    layout copies[SLOT_LOG_SUMS];
    for (int slot = 0; slot < SLOT_LOG_SUMS && operands[slot]; slot++) {
        const operand *o = operands[slot];
        copies[slot] = layout_dense(TD_BF16, 3, o->layout->sizes);
        addresses[slot] =
            is_usable(o) ? operand_data(o) : gpu_scratch(g, layout_count(o->layout) * dtype_size(TD_BF16));
        if (slot < first_output && !is_usable(o)) gpu_copy(g, &(operand){addresses[slot], &copies[slot]}, o);
    }
    if (r->backward) {
        addresses[SLOT_DELTAS] = gpu_scratch(g, row_bytes);
        addresses[SLOT_DQ_SUMS] = gpu_scratch(g, row_bytes * r->width);
        convert_log_sums(g, r, operands[SLOT_LOG_SUMS], addresses[SLOT_LOG_SUMS]);
    }

    void *workspace = gpu_scratch(g, graph->workspace_bytes);
    if (gpu_is_live(g)) graph_run(graph, g->failure, handle, g->queue, addresses, workspace);

    if (!r->backward) convert_log_sums(g, r, operands[SLOT_LOG_SUMS], addresses[SLOT_LOG_SUMS]);
    for (int slot = first_output; slot < SLOT_LOG_SUMS && operands[slot]; slot++)
        if (!is_usable(operands[slot]))
            gpu_copy(g, operands[slot], &(operand){addresses[slot], &copies[slot]});
}

#define SLOWER(cause) "attention runs on Treadle's own, slower kernels" cause

// NULL, with a notice, if there is no cuDNN to use.
static cudnnHandle_t handle_of(gpu *g) {
    cudnn_state *state = gpu_remembered(g, "cudnn", sizeof "cudnn", sizeof *state);
    if (!state) return NULL;
    if (!state->opened && cudnn_load()) state->handle = cudnn_open();
    state->opened = true;
    if (!state->handle) gpu_notice(g, SLOWER("; install cuDNN 9.16 or later, for this version of CUDA"));
    return state->handle;
}

static void make_plan(gpu *g, const launch *l, cudnnHandle_t handle, attention_plan *plan,
                      const attention_request *r) {
    plan->made = true; // first, as the check comes back here
    compose_attention(&plan->graph, r);
    if (!graph_plan(&plan->graph, handle))
        plan->refusal = SLOWER(" for some shapes, since cuDNN has none for them");
    else if (!attention_agrees(g, l, &plan->in_use))
        plan->refusal = SLOWER(" for some shapes, since cuDNN's failed their check or had no room for it");
    plan->in_use = !plan->refusal;
    if (plan->refusal) graph_release(&plan->graph);
}

bool cudnn_attention(gpu *g, const launch *l) {
    int64_t length = suitable_length(g, l);
    cudnnHandle_t handle = length ? handle_of(g) : NULL;
    if (!handle) return false;

    const operand *operands[SLOT_LOG_SUMS + 1];
    find_operands(l, operands);
    attention_request r = describe(l, operands, length);
    attention_plan *plan = gpu_remembered(g, &r, sizeof r, sizeof *plan);
    if (!plan) return false;
    if (!plan->made && g->rehearsing) make_plan(g, l, handle, plan, &r);
    if (plan->refusal) gpu_notice(g, plan->refusal);
    if (plan->in_use) run(g, handle, &plan->graph, &r, operands);
    return plan->in_use;
}
