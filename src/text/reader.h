// Reading a text file or a pipe, a piece at a time.
#pragma once

#include "base/file.h"
#include "text/encode.h"

// By default a byte-order mark is dropped and CRLF becomes LF, so a text is the same however it was saved.
// Anything but UTF-8 fails, with its offset.
typedef enum text_manner {
    TEXT_CLEANED,
    TEXT_CLEANED_IF_TEXT, // a file that is plainly not text is passed over
    TEXT_CLEANED_BEFORE,  // such as a copy of pieces
    TEXT_EXACT,           // and cut only where no id changes, however much memory that takes
} text_manner;

typedef struct text_piece {
    span text;
    td_tokenize_options place; // whether other pieces come before and after it
    int64_t bytes;             // of the file, read so far
    bool is_landmark;          // a piece ends here at any number of threads, as one does every few megabytes
} text_piece;

typedef void piece_taker(td_context *c, text_piece piece, void *user);

// Hands over pieces that `tokenizer` can encode apart, or with none, any whole characters. Only the last and
// a landmark may be empty. Returns false only for a file that was passed over.
bool read_pieces(td_context *c, const td_tokenizer *tokenizer, input *in, text_manner manner,
                 piece_taker *take, void *user);

typedef struct text_reading {
    text_manner manner;
    // Receives the next ids, one or more, and how many of the file's bytes have been read so far.
    void (*take)(td_context *c, const int32_t *ids, size_t count, int64_t bytes, void *user);
    void *user;
} text_reading;

// With TEXT_EXACT, the ids that td_tokenize would give for all of the file.
void read_text(td_context *c, const td_tokenizer *tokenizer, input *in, text_reading reading);
