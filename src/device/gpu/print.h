// Printing element functions as a GPU's source, from their table.
#pragma once

#include "expr/formula.h"

// What a source has so far. Its zero value is nothing.
typedef struct gpu_printed {
    bool functions[DTYPE_COUNT][FUNCTION_COUNT], applications[DTYPE_COUNT][FUNCTION_COUNT];
} gpu_printed;

// Defines apply_NAME_DTYPE(), which takes three of values.cl's words and gives one, and all that it calls,
// unless the source has them. The source includes elements.cl.
void gpu_print_application(source *s, gpu_printed *so_far, function_id id, td_dtype dtype);
