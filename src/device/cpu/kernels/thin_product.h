// Products that packing would cost more than: with a vector, of depth 1, or of tiny matrices.
#pragma once

#include "device/cpu/cpu.h"

#define run_thin_product ISA(run_thin_product)

// Runs a launch of the product kernel if it is one of those, and says whether it did. A layer's weight is
// left to the tiles, so that a row's bits do not depend on how many rows there are.
bool run_thin_product(worker *w, const launch *l);
