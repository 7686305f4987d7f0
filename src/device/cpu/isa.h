// The instruction sets that this build has kernels for, and the choice among them.
#pragma once

#include "device/cpu/cpu.h"

// Gives `machine` the kernels of the instruction set called `name`, or of the best one present if it is NULL.
bool isa_choose(failure *f, cpu *machine, const char *name);

// The inverse of encoding_decode, as near as it can be. For f16 and the quantised encodings, no value's
// magnitude is past F16_LARGEST.
typedef void file_encoder(void *bytes, encoding e, const float *values, int64_t count);

// That of the device's instruction set, or for a GPU, of this processor's best. Any thread may call it.
file_encoder *isa_file_encoder(const device *d);
