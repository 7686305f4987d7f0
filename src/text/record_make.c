// From a record's fields to its text or its messages.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/numbers.h"
#include "tensor/context.h"
#include "text/record_fields.h"
#include "text/tokenizer.h"

typedef struct making {
    failure *f;
    json fields[FIELD_COUNT];
    LIST(td_message) messages;
    size_t prompt_count;
    LIST(char *) texts;       // made on the way
    json parsed[FIELD_COUNT]; // the fields that held JSON as text
} making;

static char *kept(making *m, char *text) {
    if (!text || LIST_PUSH(m->f, m->texts, text)) return text;
    td_free(text);
    return NULL;
}

// pandas writes NaN for an empty cell.
static bool is_blank(json j) {
    if (json_is(j, json_type_double)) return isnan(json_number(j));
    if (json_is(j, json_type_array)) return json_count(j) == 0;
    return !json_present(j) || (json_is(j, json_type_string) && json_span(j).length == 0);
}

// A number counts as the text that spells it.
static span text_of(json j) {
    bool is_number = (json_is(j, json_type_int) || json_is(j, json_type_double)) && !is_blank(j);
    if (!is_number) return json_span(j);
    const char *digits = json_object_get_string(j.value);
    if (!digits) fail(j.f, TD_ERROR_MEMORY, "out of memory: could not read a number");
    return span_of(digits ? digits : "");
}

// A table's empty cell may have been saved as null.
static span cell_text(json field) {
    return is_blank(field) ? span_of("") : text_of(field);
}

// A list, which a CSV cell or a JSON string may hold as text.
static json list_in(making *m, record_field field) {
    json list = m->fields[field];
    if (json_is(list, json_type_string)) {
        m->parsed[field] = json_parse_if_valid(list.f, json_text(list), json_span(list).length);
        if (json_present(m->parsed[field])) list.value = m->parsed[field].value;
    }
    json_expect(list, json_type_array);
    return list;
}

// A record may have its system prompt both as a field and as its first message.
static bool repeats_system_prompt(const making *m, const char *role, span content) {
    const td_message *first = m->messages.items;
    return m->messages.count == 1 && strcmp(role, "system") == 0 && strcmp(first->role, role) == 0 &&
           span_equals(content, (span){first->content, first->length});
}

static void add_message(making *m, const char *role, span content, const char *fields) {
    if (repeats_system_prompt(m, role, content)) m->messages.count = 0;
    (void)LIST_PUSH(m->f, m->messages, (td_message){role, content.bytes, content.length, fields});
}

// Takes over the list.
static span finished(making *m, byte_list text) {
    size_t length = text.count;
    append_bytes(m->f, &text, (span){"", 1});
    const char *bytes = kept(m, text.items);
    return failed(m->f) ? span_of("") : (span){bytes, length};
}

static span content_of(making *m, json content) {
    if (!json_is(content, json_type_array)) return text_of(content);
    byte_list text = {0};
    for (size_t i = 0; i < json_count(content); i++) {
        json part = json_item(content, i);
        const char *type = json_text_or(json_field(part, "type"), "text");
        if (strcmp(type, "text") != 0) json_fail(part, TD_ERROR_UNSUPPORTED, "is of type %s, not text", type);
        append_bytes(m->f, &text, json_span(json_field(part, "text")));
    }
    return finished(m, text);
}

static const char *role_of(json speaker) {
    static const char *const roles[][2] = {
        {"user", "user"},         {"assistant", "assistant"}, {"system", "system"},
        {"tool", "tool"},         {"developer", "developer"}, {"function", "function"},
        {"ipython", "ipython"},   {"human", "user"},          {"gpt", "assistant"},
        {"chatgpt", "assistant"}, {"bot", "assistant"},       {"model", "assistant"},
        {"observation", "tool"},
    };
    const char *name = json_text(speaker);
    for (size_t i = 0; i < LENGTH(roles); i++)
        if (strcasecmp(name, roles[i][0]) == 0) return roles[i][1];
    json_fail(speaker, TD_ERROR_FORMAT, "must be system, user, assistant or tool, not \"%.40s\"", name);
    return "";
}

// As JSON, or NULL. Nulls are left out: tables give every message every field, and templates ask `in`.
static const char *other_fields(making *m, json message, const char *role_key, const char *content_key) {
    if (failed(m->f) ||
        json_object_object_length(message.value) <= 2 - !json_present(json_field(message, content_key)))
        return NULL;
    json others = json_new(m->f);
    JSON_EACH_KEY(message, key) {
        json field = json_field(message, key);
        if (strcmp(key, role_key) != 0 && strcmp(key, content_key) != 0 && json_present(field))
            json_put_value(others, key, field);
    }
    const char *text = kept(m, json_format(others));
    json_release(others);
    return text;
}

// OpenAI's "weight": 0 marks a reply that is not to be learned.
static void heed_weight(making *m, json weight) {
    if (json_number_or(weight, 1) != 0) return;
    for (size_t i = m->prompt_count; i + 1 < m->messages.count; i++)
        if (strcmp(m->messages.items[i].role, "assistant") == 0)
            json_fail(weight, TD_ERROR_UNSUPPORTED,
                      "is 0 after a reply that is trained; split the record there");
    m->prompt_count = m->messages.count;
}

static void add_messages(making *m, json list) {
    if (json_count(list) == 0) json_fail(list, TD_ERROR_FORMAT, "has no messages");
    for (size_t i = 0; i < json_count(list) && json_expect(json_item(list, i), json_type_object); i++) {
        json message = json_item(list, i);
        bool is_sharegpt = json_present(json_field(message, "from"));
        const char *role_key = is_sharegpt ? "from" : "role",
                   *content_key = is_sharegpt ? "value" : "content";
        const char *role = role_of(json_field(message, role_key));
        json content = json_field(message, content_key);
        bool only_calls = !json_present(content) && json_present(json_field(message, "tool_calls"));
        span text = only_calls ? span_of("") : content_of(m, content);
        add_message(m, role, text, other_fields(m, message, role_key, content_key));
        if (strcmp(role, "assistant") == 0) heed_weight(m, json_field(message, "weight"));
    }
}

static void add_history(making *m) {
    json history = list_in(m, FIELD_HISTORY);
    for (size_t i = 0; i < json_count(history); i++) {
        add_message(m, "user", text_of(json_item(json_item(history, i), 0)), NULL);
        add_message(m, "assistant", text_of(json_item(json_item(history, i), 1)), NULL);
    }
}

// Alpaca's input follows the instruction, after a blank line.
static span with_input(making *m, span request) {
    if (is_blank(m->fields[FIELD_INPUT])) return request;
    byte_list text = {0};
    append_bytes(m->f, &text, request);
    append_bytes(m->f, &text, span_of(request.length > 0 ? "\n\n" : ""));
    append_bytes(m->f, &text, text_of(m->fields[FIELD_INPUT]));
    return finished(m, text);
}

static void add_turn(making *m, const char *role, json said, bool takes_input) {
    if (json_is(said, json_type_array))
        add_messages(m, said);
    else
        add_message(m, role, takes_input ? with_input(m, cell_text(said)) : cell_text(said), NULL);
}

static record_kind add_conversation(making *m, record_field form) {
    const json *fields = m->fields;
    if (!is_blank(fields[FIELD_SYSTEM])) add_message(m, "system", text_of(fields[FIELD_SYSTEM]), NULL);
    if (form == FIELD_MESSAGES) {
        add_messages(m, list_in(m, form));
        return RECORD_CONVERSATION;
    }
    if (!is_blank(fields[FIELD_HISTORY])) add_history(m);
    bool is_alpaca = form == FIELD_INSTRUCTION;
    json reply = fields[is_alpaca ? FIELD_OUTPUT : FIELD_COMPLETION];
    add_turn(m, "user", fields[form], true);
    if (!is_alpaca) m->prompt_count = m->messages.count;
    add_turn(m, "assistant", reply, false);
    bool has_lists = json_is(fields[form], json_type_array) || json_is(reply, json_type_array);
    return is_alpaca || has_lists ? RECORD_CONVERSATION : RECORD_PAIR;
}

static const char *tools_as_variables(making *m) {
    json tools = m->fields[FIELD_TOOLS];
    if (is_blank(tools) || is_blank(tools = list_in(m, FIELD_TOOLS))) return NULL;
    json variables = json_new(m->f);
    json_put_value(variables, "tools", tools);
    const char *text = kept(m, json_format(variables));
    json_release(variables);
    return text;
}

void record_deliver(record_source *s, const heading *h, json_object *const values[FIELD_COUNT]) {
    if (!context_may_run(s->c) || !check_heading(s, h)) return;
    char place[512];
    snprintf(place, sizeof place, "%s:%" PRId64, s->in->path, s->line);
    making m = {&s->c->failure};
    bool blank[FIELD_COUNT];
    for (record_field field = 0; field < FIELD_COUNT; field++) {
        span name = field_name(&s->columns, field);
        m.fields[field] = (json){m.f, values[field], place};
        memcpy(m.fields[field].path, name.bytes,
               (size_t)smaller((int64_t)name.length, sizeof m.fields->path - 1));
        blank[field] = is_blank(m.fields[field]);
        s->seen[field] |= h->has[field];
    }

    record r = {RECORD_TEXT, span_of(""), .line = s->line, .bytes = s->bytes};
    record_field form = filled_form(h, &s->columns, blank);
    if (form == FIELD_TEXT) {
        r.text = cell_text(m.fields[form]);
    } else {
        r.kind = add_conversation(&m, form);
        r.messages = m.messages.items, r.count = m.messages.count, r.prompt_count = m.prompt_count;
        r.variables = tools_as_variables(&m);
    }
    if (r.count > MOST_MESSAGES)
        record_fail(s, "the record has %zu messages, and the limit is %d; split it", r.count, MOST_MESSAGES);
    if (context_ok(s->c)) s->reading.take(s->c, &r, s->reading.user);
    s->count++;

    for (size_t i = 0; i < m.texts.count; i++)
        td_free(m.texts.items[i]);
    for (record_field field = 0; field < FIELD_COUNT; field++)
        json_release(m.parsed[field]);
    td_free(m.texts.items);
    td_free(m.messages.items);
}
