// What the shared parts of the command need from each other.
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "cli.h"

// Returns `memory`, or ends the process with one line if that is NULL.
void *or_exit(void *memory) __attribute__((returns_nonnull));

// Yours to free.
char *format_text(const char *format, va_list list);

// The bytes of the UTF-8 character that `text` starts with, or 0 if it starts with none.
size_t next_character(const char *text, size_t size, int32_t *character);

// How much of the start of `text` is UTF-8.
size_t valid_length(const char *text, size_t size);

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

// Controls act on a terminal, and the marks that override direction reorder the text around them.
bool character_acts(int32_t character);

// How many bytes of printable text fit in `columns`.
size_t text_fitting(const char *text, int columns);

// Writes these very bytes to standard output.
void print_bytes(const char *bytes, size_t size);

// The errno value of the first write to standard output that failed, or 0.
int output_error(void);

// Clears the bar's line. The next progress_show draws it again.
void progress_hide(void);

// main() calls one first, and returns through the other, which accounts for standard output.
void prepare_process(void);
int exit_status(int status);

// printable, into room for PRINTABLE_GROWTH times the size of `text`.
enum { PRINTABLE_GROWTH = 4 };
char *printable_into(char *room, const char *text);
