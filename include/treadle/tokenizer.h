// Text to token ids and back. A tokenizer never changes, so threads may share one.
#ifndef TREADLE_TOKENIZER_H
#define TREADLE_TOKENIZER_H

#include "treadle/common.h"

TD_API_BEGIN

typedef struct td_tokenizer td_tokenizer;

// The range of a trained tokenizer's size. No tokenizer has more.
#define TD_FEWEST_TOKENS 257
#define TD_MOST_TOKENS 2097152

// The byte tokenizer: ids 0 to 255 are those bytes, and 256 is the end token, <|endoftext|>.
// It is yours to destroy.
td_tokenizer *td_tokenizer_bytes(td_context *c);

// Reads a BPE from a tokenizer.json, a model folder or a .gguf file. It is yours to destroy. A stage that
// Treadle lacks fails with TD_ERROR_UNSUPPORTED, by name.
td_tokenizer *td_tokenizer_load(td_context *c, const char *path);

// Trains a byte-level BPE on UTF-8 text. It splits words as GPT-2 does, and is yours to destroy. Its
// `vocabulary` tokens are the 256 bytes, the merges, and last <|endoftext|>. There are fewer if every word
// becomes one token sooner. dataset.h has the same for files.
td_tokenizer *td_tokenizer_from_text(td_context *c, const char *text, size_t size, int64_t vocabulary);

typedef struct td_tokenizer_save_options {
    bool overwrite; // a file that is a tokenizer already, and no other kind
} td_tokenizer_save_options;

// Writes a tokenizer.json.
void td_tokenizer_save(td_context *c, const td_tokenizer *tokenizer, const char *path,
                       td_tokenizer_save_options options);

void td_tokenizer_destroy(td_tokenizer *tokenizer);

// One more than the highest id.
int32_t td_tokenizer_size(const td_tokenizer *tokenizer);

// The ids of the tokens that begin and end a document, or -1. A folder's tokenizer_config.json names them,
// and otherwise they are known by their usual spellings. Where no token begins one, the end token does.
int32_t td_tokenizer_start(const td_tokenizer *tokenizer);
int32_t td_tokenizer_end(const td_tokenizer *tokenizer);

typedef struct td_tokenize_options {
    bool literal;    // text that spells a special token stays text. By default it becomes that token
    bool bare;       // leaves out the tokens that the tokenizer puts around every text, such as a start token
    bool continued;  // an earlier piece of this text has been tokenized
    bool unfinished; // a later piece will be
} td_tokenize_options;

// The ids of `length` bytes of UTF-8, which are yours to td_free, and their number in `*count`. The byte
// tokenizer takes any bytes. A long text is shared among the context's threads. Returns NULL only on failure.
int32_t *td_tokenize(td_context *c, const td_tokenizer *tokenizer, const char *text, size_t length,
                     size_t *count, td_tokenize_options options);

// How many of these bytes give the same ids whatever text follows them; perhaps none. To tokenize a stream,
// take that many as a piece, and put the rest in front of what comes next.
size_t td_tokenizer_settled(const td_tokenizer *tokenizer, const char *text, size_t length);

// Tokenizes a UTF-8 file or pipe exactly as it is, a piece at a time, and hands each piece's ids to `take`.
void td_tokenize_file(td_context *c, const td_tokenizer *tokenizer, const char *path,
                      void (*take)(const int32_t *ids, size_t count, void *user), void *user);

// The bytes that a token stands for inside a text, borrowed from the tokenizer, and their number in
// `*length`. They may be part of a character. An id that the tokenizer lacks stands for no bytes.
const char *td_token_bytes(const td_tokenizer *tokenizer, int32_t id, size_t *length);

// Whether a token marks something, as the end token does, and is not text.
bool td_token_is_special(const td_tokenizer *tokenizer, int32_t id);

// Undoes td_tokenize: the text of `count` ids, less the tokens and the space that the tokenizer puts around
// every text. Each stray byte or unfinished character becomes U+FFFD. It ends in a NUL and is yours to
// td_free. `length`, which may be NULL, receives its length.
char *td_detokenize(td_context *c, const td_tokenizer *tokenizer, const int32_t *ids, size_t count,
                    size_t *length);

TD_API_END
#endif
