// Stepping through JSON text without building it, for the parts of a document that have a great many items.
// json-c takes about ten times the memory of such a part, and most of the time to load a tokenizer.
#pragma once

#include "format/json.h"

typedef struct json_scan {
    const char *at, *end;
} json_scan;

// The text of the field `key` of the object at `s`. It is empty if there is none, or the text is not
// JSON.
json_scan json_scan_field(json_scan s, const char *key);

// Each of these passes white space and comments, and then moves on only if the right thing comes next.
bool json_scan_mark(json_scan *s, char mark);
bool json_scan_integer(json_scan *s, int64_t *value); // of up to 18 digits

// A string's bytes, in place or, if it has escapes, in `*decoded`. Give that `f` and no value at first, and
// json_release it last.
bool json_scan_text(json_scan *s, json *decoded, const char **bytes, size_t *length);
