// Encoding many texts, or the pieces of one, with what has been learned of their words kept in between.
#pragma once

#include "text/tokenizer.h"

typedef struct encoder encoder;

encoder *encoder_create(td_context *c, const td_tokenizer *tokenizer);
void encoder_destroy(encoder *e); // accepts NULL

// The ids of valid UTF-8, which live until the next call. NULL after a failure.
const id_list *encode(td_context *c, encoder *e, span text, td_tokenize_options options);

// Cuts a text into `count` parts of about one size, some perhaps empty, that can be encoded apart. Part i
// runs from cuts[i] to cuts[i + 1].
void cut_evenly(const td_tokenizer *tokenizer, span text, size_t *cuts, int count);

// How many threads a text is worth.
enum { MAX_TEXT_THREADS = 64 };
int threads_for_text(const td_context *c, span text);
