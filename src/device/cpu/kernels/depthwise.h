// Convolutions that would leave a product's tiles nearly empty: each group takes one channel to one, or has
// only a few outputs and lines of adjacent positions.
#pragma once

#include "device/cpu/cpu.h"

#define run_depthwise ISA(run_depthwise)

// Runs a product that convolves if it is one of those, within product_scratch, and says whether it was.
bool run_depthwise(worker *w, const launch *l);
