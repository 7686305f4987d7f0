// The kernels that fusion and models are built on: their operands, as inputs -> outputs, and their options.
#pragma once

#include "expr/program.h"

#define MODEL_KERNELS(X) X(MAP, map)

// MAP: the program's inputs -> its outputs. The options are a `program`.
// All outputs have one shape, which the inputs broadcast to; any strides. At each point every input is read
// before any output is written, so an output may be the very view that an input is.
