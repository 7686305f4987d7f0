// What reading a corpus shares with training. The rest is in treadle/dataset.h.
#pragma once

#include "treadle/common.h"

// Fails if `output_folder`, which may be NULL, is or holds the input at `path`.
bool check_apart(td_context *c, const char *output_folder, const char *path);
