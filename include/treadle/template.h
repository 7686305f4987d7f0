// Chat templates, which turn a conversation into the text that a model was trained on. They are written in
// Jinja, and render as in transformers. A template never changes, so threads may share one.
// chat.h finds a model's own.
#ifndef TREADLE_TEMPLATE_H
#define TREADLE_TEMPLATE_H

#include "treadle/tokenizer.h"

TD_API_BEGIN

typedef struct td_template td_template;

// All of its text is UTF-8.
typedef struct td_message {
    const char *role;    // "system", "user", "assistant", "tool", or another that the template knows
    const char *content; // NULL leaves it out
    size_t length;       // of the content; default: up to its NUL
    const char
        *fields; // optional: a JSON object of its other fields, such as "tool_calls". Nulls are left out
} td_message;

// ChatML's source.
#define TD_CHATML                                                                                            \
    "{% for message in messages %}"                                                                          \
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"                  \
    "{% endfor %}"                                                                                           \
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"

typedef struct td_template_options {
    const char *name; // for errors, such as the source's file; default: "chat template"
    // The template keeps its own reference, and takes bos_token and eos_token from it. Without one it can
    // only render.
    const td_tokenizer *tokenizer;
    const char *variables; // a JSON object of variables for every rendering, which may replace those two
    // Optional: the Jinja to use instead wherever the variable "tools" is given. Only then do its faults
    // show.
    const char *tools_source;
} td_template_options;

// Parses a template, which is yours to destroy. Jinja that is wrong, or that Treadle lacks, fails with its
// line.
td_template *td_template_create(td_context *c, const char *source, td_template_options options);

void td_template_destroy(td_template *chat_template); // accepts NULL

// The Jinja that it was made from, borrowed from it; "" for NULL.
const char *td_template_source(const td_template *chat_template);

typedef struct td_render_options {
    bool generation_prompt; // end with the opening of the assistant's next turn
    const char *variables;  // a JSON object of more variables, such as "tools" or "enable_thinking"
    // For td_template_tokenize: where a message or variable spells a token that marks turns, it becomes that
    // token, as in transformers. By default it stays text, so that no message can forge a turn.
    bool trusted;
} td_render_options;

// The text of a conversation. It ends in a NUL and is yours to td_free. `length`, which may be NULL, receives
// its length. If the template refuses these messages, or passes its bounds on steps and memory, the failure
// is TD_ERROR_ARGUMENT.
char *td_template_render(td_context *c, const td_template *chat_template, const td_message *messages,
                         size_t count, size_t *length, td_render_options options);

// The ids of that text, which are yours to td_free, and their number in `*id_count`. If the template or the
// tokenizer puts a start token first, or both do, there is exactly one. Returns NULL only on failure.
int32_t *td_template_tokenize(td_context *c, const td_template *chat_template, const td_message *messages,
                              size_t count, size_t *id_count, td_render_options options);

// The token that the template puts after an assistant's reply, such as <|im_end|>. It is -1, with no failure,
// if plain text follows a reply, as when the tokenizer lacks ChatML's tokens.
int32_t td_template_turn_end(const td_template *chat_template);

TD_API_END
#endif
