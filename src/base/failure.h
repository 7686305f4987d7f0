// A sticky error: the first status and message stored stay until they are cleared.
#pragma once

#include <stdarg.h>

#include "treadle/common.h"

typedef struct failure {
    td_status status;
    char message[1024];
} failure;

// Stores a failure unless one is stored already. Returns false, so that a check can `return fail(...)`.
bool fail(failure *f, td_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
void fail_with_list(failure *f, td_status status, const char *format, va_list arguments);

static inline bool failed(const failure *f) {
    return f->status != TD_OK;
}
