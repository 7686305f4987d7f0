// Tensors as text, laid out as NumPy does, with a decimal point whatever the locale.
#ifndef TREADLE_PRINT_H
#define TREADLE_PRINT_H

#include <stdio.h>

#include "treadle/common.h"

TD_API_BEGIN

typedef struct td_print_options {
    int digits; // significant digits of a float, up to 17; default: 6
    bool whole; // default: of over 1,000 elements, only the first and last 3 along each axis
} td_print_options;

// A line such as "f32 [2, 3]" and then the values, with no final newline. The text is yours to td_free.
// It fails under capture.
char *td_to_text(td_context *c, td_tensor *x, td_print_options options);

// Writes that text and a newline to `stream`.
void td_print(td_context *c, FILE *stream, td_tensor *x, td_print_options options);

TD_API_END
#endif
