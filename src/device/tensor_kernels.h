// The kernels of the general tensor ops: their operands, as inputs -> outputs, and their options.
#pragma once

#include "expr/program.h"

#define TENSOR_KERNELS(X)
