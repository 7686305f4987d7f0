// Muon's update: momentum, made about orthogonal.
#pragma once

#include "ops/update.h"

enum { MUON_BATCH = 32 };

// Matrices of one shape, which are worked on together.
typedef struct muon_batch {
    td_tensor *weights[MUON_BATCH], *momenta[MUON_BATCH], *gradients[MUON_BATCH];
    int count;
} muon_batch;

typedef struct muon_step {
    td_tensor *factor;  // what the gradients are multiplied by
    td_tensor *finite;  // whether anything may change
    td_tensor *scalars; // the UPDATE kernel's, with a factor of 1 if so
    double momentum, weight_decay;
    td_precision precision;
} muon_step;

// How many matrices of this one's shape make a batch that stays in the cache.
int muon_batch_limit(const td_tensor *weight);

void muon_update(td_context *c, const muon_batch *batch, const muon_step *step);
