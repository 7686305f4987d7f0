// Text to token ids and back. A tokenizer never changes, so threads may share one.
#ifndef TREADLE_TOKENIZER_H
#define TREADLE_TOKENIZER_H

#include "treadle/common.h"

TD_API_BEGIN

typedef struct td_tokenizer td_tokenizer;

// The byte tokenizer: ids 0 to 255 are those bytes, and 256 is the end token, <|endoftext|>.
// It is yours to destroy.
td_tokenizer *td_tokenizer_bytes(td_context *c);

// Reads a tokenizer.json, or the one in a model folder. It is yours to destroy. A file that describes
// anything but the byte tokenizer fails with TD_ERROR_UNSUPPORTED, and the message names the difference.
td_tokenizer *td_tokenizer_load(td_context *c, const char *path);

void td_tokenizer_destroy(td_tokenizer *tokenizer);

// The number of tokens, and the id of the one that ends a document.
int32_t td_tokenizer_size(const td_tokenizer *tokenizer);
int32_t td_tokenizer_end(const td_tokenizer *tokenizer);

typedef struct td_tokenize_options {
    bool literal; // text that spells a special token stays text. By default it becomes that token
} td_tokenize_options;

// The ids of `length` bytes of text, which are yours to td_free, and their number in `*count`.
// Returns NULL only on failure.
int32_t *td_tokenize(td_context *c, const td_tokenizer *tokenizer, const char *text, size_t length,
                     size_t *count, td_tokenize_options options);

// How many of these bytes give the same ids whatever text follows them. To tokenize a stream, take that
// many, and put the rest in front of the next piece.
size_t td_tokenizer_settled(const td_tokenizer *tokenizer, const char *text, size_t length);

// The bytes that a token stands for, borrowed from the tokenizer, and their number in `*length`. They may
// be part of a character. An id that the tokenizer lacks stands for no bytes.
const char *td_token_bytes(const td_tokenizer *tokenizer, int32_t id, size_t *length);

// Whether a token marks something, as the end token does, and is not text.
bool td_token_is_special(const td_tokenizer *tokenizer, int32_t id);

// The text of `count` ids, with U+FFFD for each stray byte or unfinished character. It ends in a NUL
// and is yours to td_free. `length`, which may be NULL, receives its length.
char *td_detokenize(td_context *c, const td_tokenizer *tokenizer, const int32_t *ids, size_t count,
                    size_t *length);

TD_API_END
#endif
