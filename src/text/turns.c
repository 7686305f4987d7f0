// A reply is trained after exactly the tokens that generation would start from. So the template is rendered
// twice, up to the reply and with it, and the reply is what the second adds to the first.
#include "text/turns.h"

#include <string.h>

#include "tensor/context.h"

#define CHATML_WITH_END_TOKEN                                                                                \
    "{% for message in messages %}"                                                                          \
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] }}"                                    \
    "{% if message['role'] == 'assistant' %}{{ eos_token + '\\n' }}"                                         \
    "{% else %}{{ '<|im_end|>\\n' }}{% endif %}"                                                             \
    "{% endfor %}"                                                                                           \
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"

td_template *chatml_for(td_context *c, const td_tokenizer *tokenizer, const char **source) {
    bool has_its_end = td_token_is_special(tokenizer, tokenizer_find(tokenizer, span_of("<|im_end|>")));
    *source = has_its_end ? TD_CHATML : CHATML_WITH_END_TOKEN;
    return td_template_create(c, *source, (td_template_options){"ChatML", tokenizer});
}

span content_of(const td_message *m) {
    return !m->content ? span_of("") : m->length ? (span){m->content, m->length} : span_of(m->content);
}

static void append_and_free(td_context *c, id_list *list, int32_t *ids, size_t count) {
    if (ids) append_ids(&c->failure, list, ids, count);
    td_free(ids);
}

static void append_text(td_context *c, const turn_style *style, id_list *list, span text,
                        td_tokenize_options options) {
    size_t count = 0;
    int32_t *ids = td_tokenize(c, style->tokenizer, text.bytes, text.length, &count, options);
    append_and_free(c, list, ids, count);
}

static void append_rendered(td_context *c, const turn_style *style, id_list *list, const record *r,
                            size_t messages, bool prompts) {
    size_t count = 0;
    td_render_options options = {.generation_prompt = prompts, .variables = r->variables};
    int32_t *ids = td_template_tokenize(c, style->chat_template, r->messages, messages, &count, options);
    append_and_free(c, list, ids, count);
}

static bool starts_with(const id_list *list, const id_list *start) {
    return list->count >= start->count &&
           (start->count == 0 || memcmp(list->items, start->items, start->count * sizeof(int32_t)) == 0);
}

// Where a reply ends that begins at `first`: after the usual token, or else after another special one, as a
// call of a tool may. 0 if it has neither.
static size_t end_of_reply(const turn_style *style, const id_list *ids, size_t first) {
    size_t end = 0;
    for (size_t i = first; i < ids->count; i++) {
        if (ids->items[i] == style->ending) return i + 1;
        if (td_token_is_special(style->tokenizer, ids->items[i])) end = i + 1;
    }
    return end;
}

// A prompt may open the reply itself, as with "<think>", and the reply must not do so again.
static span without_opening(span reply, span prompt) {
    const char *closing =
        span_starts_with(reply, span_of("<")) ? memchr(reply.bytes, '>', reply.length) : NULL;
    size_t length = closing ? (size_t)(closing - reply.bytes) + 1 : 0;
    if (!length || !span_ends_with(trimmed(prompt), span_part(reply, 0, length))) return reply;
    reply = span_part(reply, length, reply.length);
    return span_part(reply, trailing_space(prompt) ? leading_space(reply) : 0, reply.length);
}

// The reply as `whole` spells it, with what stands between the prompt and its words; or else as it was given.
static span reply_within(span whole, span prompt, span given) {
    span words = trimmed(given);
    for (size_t end = whole.length; words.length && end >= words.length; end--) {
        size_t start = end - words.length;
        if (!span_equals(span_part(whole, start, end), words)) continue;
        if (span_starts_with(span_part(whole, 0, start), prompt)) return span_part(whole, prompt.length, end);
        bool spaced = start > 0 && whole.bytes[start - 1] == ' ' && !trailing_space(prompt);
        return without_opening(span_part(whole, start - spaced, end), prompt);
    }
    return without_opening(given, prompt);
}

// For a template whose finished turn does not continue its prompt, or ends in no token.
static void append_reply(td_context *c, const turn_style *style, id_list *list, const record *r,
                         size_t index) {
    span texts[2] = {0};
    for (size_t i = 0; i < 2; i++)
        texts[i].bytes = td_template_render(c, style->chat_template, r->messages, index + i, &texts[i].length,
                                            (td_render_options){i == 0, r->variables});
    if (texts[0].bytes && texts[1].bytes)
        append_text(c, style, list, reply_within(texts[1], texts[0], content_of(&r->messages[index])),
                    (td_tokenize_options){.literal = true, .bare = true, .continued = true});
    td_free((char *)texts[0].bytes);
    td_free((char *)texts[1].bytes);
}

static void find_templated(td_context *c, const turn_style *style, const record *r, size_t index, turn *found,
                           id_list *whole) {
    append_rendered(c, style, &found->ids, r, index, true);
    append_rendered(c, style, whole, r, index + 1, false);
    found->prompt = found->ids.count;
    bool continues =
        td_template_turn_end(style->chat_template) != NO_TOKEN && starts_with(whole, &found->ids);
    whole->count = continues ? end_of_reply(style, whole, found->prompt) : 0;
    if (whole->count == 0) append_reply(c, style, &found->ids, r, index);
}

// The two are tokenised as one text, unless that would change the prompt's own tokens.
static void find_plain(td_context *c, const turn_style *style, span prompt, span completion, turn *found,
                       id_list *whole) {
    td_tokenize_options open = {.unfinished = true};
    byte_list text = {0};
    append_bytes(&c->failure, &text, prompt);
    append_bytes(&c->failure, &text, completion);
    append_text(c, style, &found->ids, prompt, open);
    append_text(c, style, whole, span_of_list(&text), open);
    td_free(text.items);
    found->prompt = found->ids.count;
    if (starts_with(whole, &found->ids)) return;
    whole->count = 0;
    append_text(c, style, &found->ids, completion, (td_tokenize_options){.bare = true, .continued = true});
}

void find_turn(td_context *c, const turn_style *style, const record *r, size_t index, turn *found) {
    id_list whole = {0}; // all of the turn's ids, or none if those of `found` stand
    found->ids.count = 0;
    if (style->chat_template)
        find_templated(c, style, r, index, found, &whole);
    else
        find_plain(c, style, content_of(&r->messages[index - 1]), content_of(&r->messages[index]), found,
                   &whole);
    bool ended = style->chat_template && whole.count;
    if (whole.count) found->ids.count = 0;
    append_and_free(c, &found->ids, whole.items, whole.count);
    ended |= found->ids.count > found->prompt && found->ids.items[found->ids.count - 1] == style->ending;
    if (!ended) (void)LIST_PUSH(&c->failure, found->ids, style->ending);
}

// Whether `own`, a turn that follows `first`, adds to it just what `last` has next, from `at`.
static bool place_reply(const turn *first, const turn *own, const turn *last, size_t at, reply_place *found) {
    size_t skipped = first->ids.count;
    if (own->prompt < skipped || !starts_with(&own->ids, &first->ids)) return false;
    found->start = at + own->prompt - skipped;
    found->end = at + own->ids.count - skipped;
    return starts_with(&(id_list){last->ids.items + at, last->ids.count - at},
                       &(id_list){own->ids.items + skipped, own->ids.count - skipped});
}

// Each exchange is rendered as if it came second, and must give the ids that it has in the whole.
bool find_replies(td_context *c, const turn_style *style, const record *r, reply_place *replies, size_t count,
                  turn *last) {
    td_message *messages = allocate_copy(&c->failure, r->messages, r->count * sizeof *messages);
    if (!messages) return false;
    record brief = *r;
    brief.messages = messages;
    turn first = {0}, own = {0};
    size_t head = replies[0].message + 1;
    find_turn(c, style, r, head - 1, &first);
    find_turn(c, style, r, replies[count - 1].message, last);
    replies[0].start = first.prompt, replies[0].end = first.ids.count;
    bool agrees = context_ok(c) && first.ids.count > 1 && starts_with(&last->ids, &first.ids);
    for (size_t i = 1; agrees && i < count; i++) {
        size_t added = replies[i].message - replies[i - 1].message;
        memcpy(messages + head, r->messages + replies[i - 1].message + 1, added * sizeof *messages);
        find_turn(c, style, &brief, head + added - 1, &own);
        if (td_error(c) == TD_ERROR_ARGUMENT)
            c->failure = (failure){0}, agrees = false; // it needs those left out
        agrees =
            agrees && context_may_run(c) && place_reply(&first, &own, last, replies[i - 1].end, &replies[i]);
    }
    td_free(own.ids.items);
    td_free(first.ids.items);
    td_free(messages);
    return agrees && replies[count - 1].start == last->prompt && replies[count - 1].end == last->ids.count;
}
