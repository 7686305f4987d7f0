// Finding the tokens of a reply, and of the prompt that a model would be given before it.
#pragma once

#include "text/records.h"
#include "text/tokenizer.h"

span content_of(const td_message *m);

// Its zero value is empty, and td_free(ids.items) releases it.
typedef struct turn {
    id_list ids;   // the prompt's, the reply's, and last the token that ends it
    size_t prompt; // how many are the prompt's
} turn;

typedef struct turn_style {
    const td_tokenizer *tokenizer;
    const td_template *chat_template; // NULL: a completion simply continues its prompt
    int32_t ending;
} turn_style;

// For the reply r->messages[index], which is not the first message.
void find_turn(td_context *c, const turn_style *style, const record *r, size_t index, turn *found);

typedef struct reply_place {
    size_t message;    // its index
    size_t start, end; // among the ids of the last turn
} reply_place;

// Finds the last reply's turn, and all of the replies within it, in time that is linear in their number.
// Returns false if the template rewrites earlier turns, or may: then each needs find_turn.
bool find_replies(td_context *c, const turn_style *style, const record *r, reply_place *replies, size_t count,
                  turn *last);

// ChatML for a model with no template. Where the tokenizer has no <|im_end|>, its end token ends a reply.
// `*source` is static, and the result is yours to destroy.
td_template *chatml_for(td_context *c, const td_tokenizer *tokenizer, const char **source);
