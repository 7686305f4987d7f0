// Conversations with a model.
#ifndef TREADLE_CHAT_H
#define TREADLE_CHAT_H

#include "treadle/generate.h"
#include "treadle/template.h"

TD_API_BEGIN

// The model's chat template, from chat_template.jinja, tokenizer_config.json or its GGUF file, with its
// tokenizer and the special tokens that those name. It is parsed now, and is yours to destroy. A model that
// has none gives NULL, with no failure.
td_template *td_model_template(td_context *c, const td_model *model);

// One conversation, with a cache that lets the model read each turn once.
typedef struct td_chat td_chat;

typedef struct td_chat_options {
    const char *system;               // the system prompt; default: none, or whatever the template supplies
    const char *variables;            // for the template, as in td_render_options
    const td_template *chat_template; // which must outlive the chat; default: the model's
} td_chat_options;

// It is yours to destroy, before its context and its model. It serves this context only. With no template,
// the model simply continues the text, in which each message starts a line.
td_chat *td_chat_create(td_context *c, const td_model *model, td_chat_options options);
void td_chat_destroy(td_context *c, td_chat *chat);

// Adds the user's message and the model's reply, which by default runs to the end of its turn or of the
// context. When the context is nearly full, the oldest exchanges are left out until half of it is free; the
// system prompt stays. A message that does not fit even alone is an error.
// A reply that is stopped or cancelled is kept as far as it got. After any other failure, or with no token
// made, the conversation is as it was. The result is always yours to free.
td_generation td_chat_reply(td_context *c, td_chat *chat, const char *message, td_generate_options options);

typedef struct td_chat_summary {
    // The system prompt if any, and the exchanges. They are borrowed until the chat changes.
    const td_message *messages;
    size_t count;
    size_t exchanges; // each is a message and its reply
    size_t left_out;  // the oldest of those, which the model no longer sees
    bool has_template;
} td_chat_summary;

// All zeros for NULL.
td_chat_summary td_chat_describe(const td_chat *chat);

// Takes back all but the first `exchanges` exchanges.
void td_chat_truncate(td_chat *chat, size_t exchanges);

TD_API_END
#endif
