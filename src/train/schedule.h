// The length of training, and the learning rate along it.
#pragma once

#include "treadle/train.h"

#define MAX_STEPS ((int64_t)1 << 32)

// The steps that take every one of `rows` windows or examples `epochs` times; at least 1.
int64_t steps_for_epochs(double epochs, int64_t rows, int64_t batch);
