// The instruction sets that this build has kernels for, and the choice among them.
#pragma once

#include "device/cpu/cpu.h"

// Gives `machine` the kernels of the instruction set called `name`, or of the best one present if it is NULL.
bool isa_choose(failure *f, cpu *machine, const char *name);
