// Storing the first failure.
#include "base/failure.h"

#include <stdio.h>

void fail_with_list(failure *f, td_status status, const char *format, va_list arguments) {
    if (failed(f)) return;
    f->status = status;
    vsnprintf(f->message, sizeof f->message, format, arguments);
}

bool fail(failure *f, td_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_with_list(f, status, format, arguments);
    va_end(arguments);
    return false;
}
