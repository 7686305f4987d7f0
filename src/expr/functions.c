// The table of element functions as data.
#include "expr/functions.h"

#include <string.h>

#define FUNCTION(name, ...) {#name, true, __VA_ARGS__},
#define HELPER(name, ...) {#name, false, __VA_ARGS__},
const element_function element_functions[FUNCTION_COUNT] = {
#include "expr/rows.h"
};

function_id function_find(const char *name, size_t length) {
    for (function_id id = 0; id < FUNCTION_COUNT && length > 0; id++) {
        const char *candidate = element_functions[id].name;
        if (*candidate == *name && strncmp(candidate, name, length) == 0 && !candidate[length]) return id;
    }
    return FUNCTION_COUNT;
}

const char *function_formula(const element_function *f, td_dtype dtype) {
    if (dtype == TD_BOOL && f->on_bools) return f->on_bools;
    return !dtype_is_float(dtype) && f->on_integers ? f->on_integers : f->formula;
}
