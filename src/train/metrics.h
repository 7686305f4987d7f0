// A run's logged steps. The checkpoint holds them, and metrics.jsonl and the loss curve are made from them.
#pragma once

#include "base/output.h"

#define NOT_MEASURED (-1.0)

// All doubles, so that a list of them is an f64 tensor.
typedef struct record {
    double step, loss, rate, gradient_norm;
    double validation_loss; // or NOT_MEASURED
} record;

enum { RECORD_VALUES = sizeof(record) / sizeof(double) };

typedef LIST(record) history;

// One line of metrics.jsonl.
bool record_write(failure *f, output *out, record r);

// The training and validation losses of a run of `steps`, as an SVG picture.
bool curve_write(failure *f, output *out, const history *h, int64_t steps);
