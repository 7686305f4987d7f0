// Turns the bytes of tokens into valid UTF-8 as they come, and cuts it at a stop string.
#pragma once

#include "base/memory.h"

typedef struct text_stream {
    LIST(char) text; // whole characters, and then a NUL. Yours to td_free
    size_t certain;  // how much of it no stop string can take back
    bool stopped;

    const char *const *stops; // borrowed; valid UTF-8 and not empty
    size_t stop_count;
    unsigned char begun[4]; // the character in the making
    int begun_count;
} text_stream;

text_stream text_stream_begin(failure *f, const char *const *stops, size_t stop_count);

// Bytes that can be no character become U+FFFD, as many as Python's and Rust's decoders make. Nothing is
// added after a stop string.
void text_stream_add(failure *f, text_stream *s, const char *bytes, size_t count);

// Makes all of the text certain. It cannot fail.
void text_stream_end(text_stream *s);

// The length of the longest end of `text` that is a start of `word`, but not all of it.
size_t begun_at_end(const char *text, size_t length, const char *word);
