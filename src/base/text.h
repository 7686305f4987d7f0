// Text: numbers whatever the host's locale, and checking UTF-8.
#pragma once

#include <stdarg.h>
#include <stddef.h>

// vsnprintf as in the C locale.
int text_format(char *text, size_t size, const char *format, va_list arguments);

// The fewest digits that read back as the same double: "0.1", "1e-05", "3".
// `number_text_of(x).text` lives to the end of its statement.
typedef struct number_text {
    char text[32];
} number_text;

number_text number_text_of(double value);

// strtod as in the C locale.
double number_of_text(const char *text, char **end);

// How many of the first `size` bytes are whole, valid UTF-8 characters.
size_t utf8_valid_length(const char *text, size_t size);
