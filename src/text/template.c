// Chat templates: from messages to a template's variables, to text, and on to ids.
#include "treadle/template.h"

#include "base/numbers.h"
#include "base/text.h"
#include "tensor/context.h"
#include "text/encode.h"
#include "text/jinja/tree.h"

enum {
    MOST_SOURCE_BYTES = 1 << 20,
    USUAL_TURN_BYTES = 64, // that a template puts around a message
    MOST_EXPECTED_BYTES = 16 << 20,
};

#define TOOLS_NAME "chat template for tools"

struct td_template {
    machine constants; // which holds the statements and the variables
    char *name, *source;
    const node *statements;
    value variables;

    char *tools_source; // or NULL
    const node *tools_statements;
    failure tools_fault; // why they could not be parsed, which matters only to a conversation with tools

    td_tokenizer *tokenizer;
    added_tokens guarded; // the special tokens, and any others that it puts between turns
    int32_t turn_end;
};

// One rendering.
typedef struct rendering {
    machine m;
    const char *op;
    const td_template *template;
    bool guards;
} rendering;

static value word(const char *text) {
    return text_value(span_of(text));
}

// Puts JINJA_MARK after the first character of each guarded token that a text spells. A reply may keep those
// that are not special, since its reasoning is marked with them.
static value guarded_text(rendering *r, span text, bool is_reply) {
    value marked = EMPTY(IS_TEXT);
    for (added_search s = {text};
         added_next(&r->template->guarded, &s) && s.id != NO_TOKEN && !failed(r->m.f);) {
        if (is_reply && !td_token_is_special(r->template->tokenizer, s.id)) continue;
        const char *cut = s.before.bytes + s.before.length;
        cut += character_at(cut).length;
        size_t before = (size_t)(cut - text.bytes);
        marked = with_text(&r->m, with_text(&r->m, marked, span_part(text, 0, before)), span_of(JINJA_MARK));
        text = span_part(text, before, text.length);
        s = (added_search){text};
    }
    return marked.count > 0 ? with_text(&r->m, marked, text) : text_value(text);
}

static value guarded(rendering *r, value v, bool is_reply) {
    if (!r->guards) return v;
    if (v.kind == IS_TEXT) return guarded_text(r, text_in(v), is_reply);
    if (v.kind != IS_LIST && v.kind != IS_MAP) return v;
    value copy = EMPTY(v.kind);
    for (size_t i = 0; i < v.count; i++)
        copy = with_item(&r->m, copy, guarded(r, v.items[i], is_reply));
    return copy;
}

// The map in a JSON object, which may be NULL. Errors call it `what`.
static value map_from_json(machine *m, const char *what, const char *text) {
    if (!text) return EMPTY(IS_MAP);
    json root = json_parse(m->f, what, text, strlen(text));
    value map = json_expect(root, json_type_object) ? value_from_json(m, root.value) : EMPTY(IS_MAP);
    json_release(root);
    return map;
}

static value checked_text(rendering *r, size_t number, span text) {
    size_t valid = utf8_valid_length(text.bytes, text.length);
    if (valid == text.length) return text_value(text);
    fail(r->m.f, TD_ERROR_ARGUMENT, "%s: message %zu is not UTF-8 at byte offset %zu", r->op, number, valid);
    return NONE;
}

// As in transformers, a field that is null is left out.
static value with_fields(machine *m, value message, const char *text) {
    value fields = map_from_json(m, "a message's fields", text);
    for (size_t i = 0; i < fields.count && !failed(m->f); i += 2)
        if (is_given(fields.items[i + 1]))
            message = with_entry(m, message, fields.items[i], fields.items[i + 1]);
    return message;
}

// As in transformers, reasoning under any of these names is given under the first two, which templates read.
static value with_reasoning(machine *m, value message) {
    static const char *const spellings[] = {"reasoning_content", "thinking", "reasoning"};
    const value *found = NULL;
    for (size_t i = 0; !found && i < LENGTH(spellings); i++)
        found = entry_of(m, message, word(spellings[i]));
    for (size_t i = 0; found && i < 2; i++)
        if (!entry_of(m, message, word(spellings[i])))
            message = with_entry(m, message, word(spellings[i]), *found);
    return message;
}

static value message_value(rendering *r, size_t number, const td_message *message) {
    if (!message->role) {
        fail(r->m.f, TD_ERROR_ARGUMENT, "%s: the role of message %zu is NULL", r->op, number);
        return NONE;
    }
    span content = {message->content, message->length};
    if (content.bytes && content.length == 0) content = span_of(content.bytes);
    const value items[] = {word("role"), checked_text(r, number, span_of(message->role)), word("content"),
                           content.bytes ? checked_text(r, number, content) : NONE};
    value map = with_items(&r->m, EMPTY(IS_MAP), items, content.bytes ? 4 : 2);
    if (message->fields) map = with_reasoning(&r->m, with_fields(&r->m, map, message->fields));
    return guarded(r, map, strcmp(message->role, "assistant") == 0);
}

static rendering rendering_begin(failure *f, const char *op, const td_template *t, bool guards) {
    return (rendering){{f, TD_ERROR_ARGUMENT, t->name, 1}, op, t, guards};
}

static const node *statements_for(rendering *r, value variables) {
    const td_template *t = r->template;
    const value *tools = entry_of(&r->m, variables, word("tools"));
    if (!t->tools_source || !tools || !is_given(*tools)) return t->statements;
    if (failed(&t->tools_fault)) fail(r->m.f, t->tools_fault.status, "%s", t->tools_fault.message);
    r->m.name = TOOLS_NAME;
    return t->tools_statements;
}

// The text lives until the rendering's machine is released.
static span render(rendering *r, const td_message *messages, size_t count, td_render_options options) {
    machine *m = &r->m;
    value list = EMPTY(IS_LIST);
    int64_t expected = 0;
    for (size_t i = 0; i < count && !failed(m->f); i++) {
        list = with_item(m, list, message_value(r, i, &messages[i]));
        expected = smaller(expected + (int64_t)messages[i].length + USUAL_TURN_BYTES, MOST_EXPECTED_BYTES);
    }
    value given = guarded(r, map_from_json(m, "the template's variables", options.variables), false);
    value variables = with_entries(m, r->template->variables, given);
    variables = with_entry(m, variables, word("messages"), list);
    variables =
        with_entry(m, variables, word("add_generation_prompt"), boolean_value(options.generation_prompt));
    return text_in(jinja_render(m, statements_for(r, variables), variables, (size_t)expected));
}

static bool check_conversation(td_context *c, const char *op, const td_template *t,
                               const td_message *messages, size_t count) {
    if (!context_ok(c) || !check_count(c, op, "count", count)) return false;
    if (!t || (!messages && count > 0))
        return refuse(c, "%s: %s is NULL", op, t ? "messages" : "the template");
    for (size_t i = 0; i < count; i++)
        if (!check_count(c, op, "a message's length", messages[i].length)) return false;
    return true;
}

char *td_template_render(td_context *c, const td_template *chat_template, const td_message *messages,
                         size_t count, size_t *length, td_render_options options) {
    if (length) *length = 0;
    if (!check_conversation(c, "template_render", chat_template, messages, count)) return NULL;
    rendering r = rendering_begin(&c->failure, "template_render", chat_template, false);
    span text = render(&r, messages, count, options);
    char *copy = allocate(&c->failure, text.length + 1);
    if (copy) *(char *)mempcpy(copy, text.bytes, text.length) = '\0';
    if (copy && length) *length = text.length;
    jinja_release(&r.m);
    return copy;
}

static void add_encoded(td_context *c, id_list *ids, encoder *e, span text, td_tokenize_options options) {
    const id_list *more = encode(c, e, text, options);
    if (more) append_ids(&c->failure, ids, more->items, more->count);
}

// The character before each mark is encoded apart, so the token that it begins is never found.
static void encode_marked(td_context *c, const td_tokenizer *tokenizer, span text, id_list *ids) {
    encoder *e = encoder_create(c, tokenizer);
    for (td_tokenize_options options = {.bare = true}; context_ok(c); options.continued = true) {
        const char *mark = memchr(text.bytes, *JINJA_MARK, text.length);
        size_t end = mark ? (size_t)(mark - text.bytes) : text.length;
        size_t alone = mark && end > 0 ? end - (size_t)character_before(mark).length : end;
        add_encoded(c, ids, e, span_part(text, 0, alone), options);
        if (!mark) break;
        td_tokenize_options literal = {.literal = true, .bare = true, .continued = true};
        add_encoded(c, ids, e, span_part(text, alone, end), literal);
        text = span_part(text, end + strlen(JINJA_MARK), text.length);
    }
    encoder_destroy(e);
}

int32_t *td_template_tokenize(td_context *c, const td_template *chat_template, const td_message *messages,
                              size_t count, size_t *id_count, td_render_options options) {
    if (id_count) *id_count = 0;
    if (!check_conversation(c, "template_tokenize", chat_template, messages, count)) return NULL;
    if (!id_count) return refuse(c, "template_tokenize: id_count is NULL");
    if (!chat_template->tokenizer)
        return refuse(c, "template_tokenize: the template was made with no tokenizer");
    rendering r = rendering_begin(&c->failure, "template_tokenize", chat_template, !options.trusted);
    const id_list *start = &chat_template->tokenizer->before;
    id_list ids = {0};
    if (LIST_RESERVE(&c->failure, ids, 1)) append_ids(&c->failure, &ids, start->items, start->count);
    encode_marked(c, chat_template->tokenizer, render(&r, messages, count, options), &ids);
    jinja_release(&r.m);
    if (!context_ok(c) || !ids.items) {
        td_free(ids.items);
        return NULL;
    }
    size_t start_bytes = start->count * sizeof *ids.items;
    if (ids.count >= 2 * start->count && memcmp(ids.items, ids.items + start->count, start_bytes) == 0)
        memmove(ids.items, ids.items + start->count, (ids.count -= start->count) * sizeof *ids.items);
    *id_count = ids.count;
    return ids.items;
}

// Whether it is an added token other than a run of spaces.
static bool is_marker(const td_tokenizer *tokenizer, int32_t id) {
    span spelling = bpe_spelling(&tokenizer->bpe, id);
    return tokenizer->bpe.tokens.items[id].added && leading_space(spelling) < spelling.length;
}

// Renders a plain exchange, to see which tokens mark its turns. A template that refuses it has none.
static void find_markers(td_context *c, td_template *t) {
    static const td_message exchange[] = {{"user", "Hello"}, {"assistant", "Treadle"}, {"user", "Goodbye"}};
    failure trial = {0};
    rendering r = rendering_begin(&trial, "template_create", t, false);
    span text = render(&r, exchange, 3, (td_render_options){0}), reply = span_of(exchange[1].content);
    const char *found = memmem(text.bytes, text.length, reply.bytes, reply.length);
    if (trial.status == TD_ERROR_MEMORY) td_fail(c, trial.status, "%s", trial.message);
    if (failed(&trial)) text.length = 0, found = NULL;
    span after =
        span_part(text, found ? (size_t)(found - text.bytes) + reply.length : text.length, text.length);
    after = span_part(after, leading_space(after), after.length);

    const bpe *tokens = &t->tokenizer->bpe;
    for (int32_t id = 0; id < (int32_t)tokens->tokens.count; id++) {
        if (!is_marker(t->tokenizer, id)) continue;
        span spelling = bpe_spelling(tokens, id);
        if (td_token_is_special(t->tokenizer, id) ||
            memmem(text.bytes, text.length, spelling.bytes, spelling.length))
            added_insert(&c->failure, &t->guarded, spelling, (added_token){id});
    }
    added_search first = {after};
    if (context_ok(c) && added_next(&t->guarded, &first) && first.before.length == 0) t->turn_end = first.id;
    jinja_release(&r.m);
}

static value with_token(machine *m, value variables, const char *name, const td_tokenizer *tokenizer,
                        int32_t id) {
    if (!tokenizer || id == NO_TOKEN) return variables;
    return with_entry(m, variables, word(name), text_value(bpe_spelling(&tokenizer->bpe, id)));
}

static const node *parse_source(machine *m, span source) {
    size_t valid = utf8_valid_length(source.bytes, source.length);
    if (valid < source.length)
        fail(m->f, TD_ERROR_FORMAT, "%s: not UTF-8 at byte offset %zu", m->name, valid);
    if (source.length > MOST_SOURCE_BYTES)
        fail(m->f, TD_ERROR_UNSUPPORTED, "%s: larger than the limit of %d bytes", m->name, MOST_SOURCE_BYTES);
    return failed(m->f) ? NULL : jinja_parse(m, source);
}

static void read_tools_source(failure *f, td_template *t, const char *source) {
    t->tools_source = allocate_copy(f, source, strlen(source) + 1);
    if (failed(f)) return;
    t->constants.f = &t->tools_fault, t->constants.name = TOOLS_NAME;
    t->tools_statements = parse_source(&t->constants, span_of(t->tools_source));
    if (t->tools_fault.status == TD_ERROR_MEMORY) fail(f, TD_ERROR_MEMORY, "%s", t->tools_fault.message);
}

static void read_source(td_template *t, const char *variables) {
    machine *m = &t->constants;
    t->statements = parse_source(m, span_of(t->source));
    if (failed(m->f)) return;

    value all = with_items(m, EMPTY(IS_MAP), (value[]){word("tools"), NONE, word("documents"), NONE}, 4);
    all = with_token(m, all, "bos_token", t->tokenizer, t->tokenizer ? t->tokenizer->start : NO_TOKEN);
    all = with_token(m, all, "eos_token", t->tokenizer, td_tokenizer_end(t->tokenizer));
    t->variables = with_entries(m, all, map_from_json(m, "the template's variables", variables));
}

td_template *td_template_create(td_context *c, const char *source, td_template_options options) {
    if (!context_ok(c)) return NULL;
    if (!source) return refuse(c, "template_create: source is NULL");
    td_template *t = allocate_zeroed(&c->failure, 1, sizeof *t);
    if (!t) return NULL;
    t->name = allocate_text(&c->failure, "%s", options.name ? options.name : "chat template");
    t->source = allocate_copy(&c->failure, source, strlen(source) + 1);
    t->constants = (machine){&c->failure, TD_ERROR_FORMAT, t->name};
    t->tokenizer = tokenizer_retain(options.tokenizer);
    t->turn_end = NO_TOKEN;
    if (t->source) read_source(t, options.variables);
    if (context_ok(c) && options.tools_source) read_tools_source(&c->failure, t, options.tools_source);
    if (context_ok(c) && t->tokenizer) find_markers(c, t);
    if (context_ok(c)) return t;
    td_template_destroy(t);
    return NULL;
}

void td_template_destroy(td_template *chat_template) {
    if (!chat_template) return;
    jinja_release(&chat_template->constants);
    added_free(&chat_template->guarded);
    td_tokenizer_destroy(chat_template->tokenizer);
    td_free(chat_template->source);
    td_free(chat_template->tools_source);
    td_free(chat_template->name);
    td_free(chat_template);
}

const char *td_template_source(const td_template *chat_template) {
    return chat_template ? chat_template->source : "";
}

int32_t td_template_turn_end(const td_template *chat_template) {
    return chat_template ? chat_template->turn_end : NO_TOKEN;
}
