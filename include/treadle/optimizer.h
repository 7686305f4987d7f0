// Optimisers: clipping and the update of f32 parameters from the gradients that td_backward left.
#ifndef TREADLE_OPTIMIZER_H
#define TREADLE_OPTIMIZER_H

#include "treadle/map.h"

TD_API_BEGIN

typedef struct td_optimizer td_optimizer;

typedef enum td_optimizer_kind {
    TD_ADAMW,
    TD_SGD,
    // Muon for the hidden matrices, AdamW for the rest. Muon's update is scaled to the size of AdamW's,
    // 0.2 x the root of the matrix's longer side, so one rate serves both.
    TD_MUON,
} td_optimizer_kind;

typedef struct td_optimizer_options {
    td_optimizer_kind kind;
    double weight_decay; // decoupled, and only for parameters of two or more axes
    double clip;         // the largest L2 norm of all the gradients together; 0: no limit
    double beta1;        // AdamW; default 0.9
    double beta2;        // AdamW; default 0.999
    double epsilon;      // AdamW; default 1e-8
    double momentum;     // SGD: default none; Muon: default 0.9

    // Muon: whether this matrix is a hidden one, not an embedding or output layer. Default: all are.
    bool (*is_hidden)(const char *name, void *user);
    void *user;
    td_precision precision; // Muon: any but f32 lets the orthogonalisation use bf16
} td_optimizer_options;

// An optimiser of the tracked tensors in `parameters`, which are contiguous f32. It is yours to destroy.
td_optimizer *td_optimizer_create(td_context *c, const td_map *parameters, td_optimizer_options options);
void td_optimizer_destroy(td_context *c, td_optimizer *optimizer);

// Updates each parameter that has a gradient at `rate`, a tensor of one element, and then forgets the
// gradients as td_zero_grad does. Returns their norm before clipping, a scalar. If that is not finite,
// no parameter or state changes. It can be captured.
td_tensor *td_optimizer_step(td_context *c, td_optimizer *optimizer, td_tensor *rate);

// Every tensor that the optimiser carries from step to step, borrowed from it. To resume, copy saved
// values into them.
const td_map *td_optimizer_state(const td_optimizer *optimizer);

TD_API_END
#endif
