// Convolutions by encoded 3 x 3 filters without a stride, in 4 multiplications for each 9.
#pragma once

#include "device/cpu/cpu.h"

#define winograd_scratch ISA(winograd_scratch)
#define run_winograd ISA(run_winograd)

// The bytes of a worker's own scratch for a product that convolves, or 0 if it is not one of those.
int64_t winograd_scratch(const launch *l);

// Runs it if it is, and says whether it was. The choice ignores the batch.
bool run_winograd(worker *w, const launch *l);
