// Reading a text file or a pipe as token ids, a piece at a time.
#pragma once

#include "base/file.h"
#include "treadle/tokenizer.h"

typedef struct text_reading {
    bool skip_binary; // a file that is plainly not text is passed over, where otherwise it is an error

    // Receives the next ids, one or more, and how many of the file's bytes have been read so far.
    void (*take)(td_context *c, const int32_t *ids, size_t count, int64_t bytes, void *user);
    void *user;
} text_reading;

// A byte-order mark is dropped and CRLF becomes LF, so a text gives the same ids however it was saved.
// Anything but UTF-8 fails, with its offset. Returns false only for a binary file that was skipped.
bool read_text(td_context *c, const td_tokenizer *tokenizer, input *in, text_reading reading);
