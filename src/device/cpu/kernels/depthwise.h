// Convolutions in which each group takes one channel to one, which would leave a product's tiles nearly
// empty.
#pragma once

#include "device/cpu/cpu.h"

#define run_depthwise ISA(run_depthwise)

// Runs a product that convolves if it is one of those, within product_scratch, and says whether it was.
bool run_depthwise(worker *w, const launch *l);
