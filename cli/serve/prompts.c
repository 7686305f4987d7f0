// A request's "messages" or "prompt", as token ids.
#include <stdlib.h>
#include <string.h>

#include "serve.h"

// Tokenizing a word of megabytes takes seconds, so a text that no ordinary tokens could fit into the context
// is refused by its size. Prose has about four bytes for each token.
enum { MOST_BYTES_A_TOKEN = 32, MOST_MESSAGES = 32768, MOST_TEMPLATE_VARIABLES = 256 };

static const char *prompt_field(const job *j) {
    return j->is_chat ? "messages" : "prompt";
}

static bool check_length(const job *j, size_t length, size_t most, const char *unit, refusal *r) {
    return length <= most ||
           refuse_with(
               r, 400, "context_length_exceeded", prompt_field(j),
               "this model's maximum context length is %lld tokens, with the reply, but the prompt has "
               "%zu %s; shorten it",
               (long long)j->model->context, length, unit);
}

static bool check_bytes(const job *j, size_t size, refusal *r) {
    return check_length(j, size, MOST_BYTES_A_TOKEN * (size_t)j->model->context, "bytes", r);
}

static bool check_tokens(const job *j, size_t count, refusal *r) {
    return check_length(j, count, (size_t)j->model->context - !j->options.prompt_only, "tokens", r);
}

static void add_string(buffer *b, json_object *string) {
    buffer_add(b, json_object_get_string(string), (size_t)json_object_get_string_len(string));
}

static const char *read_role(json_object *message, size_t index, refusal *r) {
    static const char *const roles[][2] = {{"system", "system"}, {"developer", "system"},
                                           {"user", "user"},     {"assistant", "assistant"},
                                           {"tool", "tool"},     {"function", "tool"}};
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (is_word(field(message, "role"), roles[i][0])) return roles[i][1];
    refuse_field(
        r, "messages",
        "messages[%zu] must be an object whose \"role\" is system, developer, user, assistant or tool",
        index);
    return "";
}

// A string, or text parts, which are joined as they are. An assistant that only called a tool has none.
static void read_content(buffer *text, json_object *content, const char *role, size_t index, refusal *r) {
    buffer_add(text, "", 0);
    bool has_parts = json_object_is_type(content, json_type_array);
    if (json_object_is_type(content, json_type_string))
        add_string(text, content);
    else if (!has_parts && (content || strcmp(role, "assistant") != 0))
        refuse_field(r, "messages", "messages[%zu].content must be a string or a list of text parts", index);
    for (size_t i = 0; has_parts && i < json_object_array_length(content); i++) {
        json_object *part = json_object_array_get_idx(content, i), *type = field(part, "type");
        json_object *words = is_word(type, "text") || is_word(type, "refusal")
                                 ? json_object_object_get(part, json_object_get_string(type))
                                 : NULL;
        if (json_object_is_type(words, json_type_string))
            add_string(text, words);
        else
            refuse_field(r, "messages",
                         "messages[%zu].content[%zu] is not a text part, and the model reads only text",
                         index, i);
    }
}

// Those that templates read, or NULL. A template takes one that is present to be in use, so empty ones stay
// out.
static json_object *other_fields(json_object *message) {
    static const char *const names[] = {
        "name", "tool_calls", "tool_call_id", "reasoning_content", "thinking", "reasoning", NULL};
    json_object *fields = NULL;
    for (const char *const *name = names; *name; name++) {
        json_object *value = field(message, *name);
        if (value && !fields) fields = or_exit(json_object_new_object());
        if (value && json_object_object_add(fields, *name, json_object_get(value)) != 0) or_exit(NULL);
    }
    return fields;
}

static const char *json_or_null(json_object *object) {
    return object ? or_exit((void *)json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN)) : NULL;
}

static void set_ids(prompt *p, const int32_t *ids, size_t count) {
    free(p->ids);
    p->ids = memcpy(or_exit(malloc((count + 1) * sizeof *ids)), ids, count * sizeof *ids);
    p->count = count;
}

static void tokenize(td_context *c, const job *j, prompt *p, td_tokenize_options options, refusal *r) {
    if (!check_bytes(j, p->text.size, r)) return;
    size_t count;
    buffer_add(&p->text, "", 0);
    int32_t *ids = td_tokenize(c, j->model->tokenizer, p->text.bytes, p->text.size, &count, options);
    if (ids) set_ids(p, ids, count);
    td_free(ids);
}

// What counts is the text that the template makes, since it may leave out much, such as old reasoning.
static void tokenize_templated(td_context *c, const job *j, const td_message *messages, size_t count,
                               refusal *r) {
    json_object *variables = typed_field(r, j->request, "chat_template_kwargs", json_type_object);
    if (variables && json_object_object_length(variables) > MOST_TEMPLATE_VARIABLES)
        refuse_field(r, "chat_template_kwargs", "\"chat_template_kwargs\" has %d variables at most",
                     MOST_TEMPLATE_VARIABLES);
    if (r->status) return;
    const td_template *template = j->model->chat_template;
    td_render_options options = {.generation_prompt = true, .variables = json_or_null(variables)};
    size_t size, id_count;
    td_free(td_template_render(c, template, messages, count, &size, options));
    if (!check_bytes(j, size, r)) return;
    int32_t *ids = td_template_tokenize(c, template, messages, count, &id_count, options);
    if (ids) set_ids(j->prompts, ids, id_count);
    td_free(ids);
}

// A model with no template continues the messages' text, a line or more for each.
static void tokenize_joined(td_context *c, const job *j, const td_message *messages, size_t count,
                            refusal *r) {
    prompt *p = j->prompts;
    for (size_t i = 0; i < count; i++) {
        buffer_add(&p->text, "\n", i > 0);
        buffer_add(&p->text, messages[i].content, messages[i].length);
    }
    tokenize(c, j, p, (td_tokenize_options){.literal = true}, r);
}

static void read_messages(td_context *c, job *j, refusal *r) {
    json_object *list = typed_field(r, j->request, "messages", json_type_array);
    size_t count = list ? json_object_array_length(list) : 0, read = 0;
    if (count == 0 || count > MOST_MESSAGES) {
        refuse_field(r, "messages", "\"messages\" is required, with from 1 to %d of them", MOST_MESSAGES);
        return;
    }
    td_message *messages = or_exit(calloc(count, sizeof *messages));
    json_object **fields = or_exit(calloc(count, sizeof(json_object *)));
    for (; read < count && !r->status; read++) {
        json_object *message = json_object_array_get_idx(list, read);
        const char *role = read_role(message, read, r);
        buffer text = {0};
        read_content(&text, json_object_object_get(message, "content"), role, read, r);
        fields[read] = other_fields(message);
        messages[read] = (td_message){role, text.bytes, text.size, json_or_null(fields[read])};
    }
    if (!r->status)
        (j->model->chat_template ? tokenize_templated : tokenize_joined)(c, j, messages, count, r);
    for (size_t i = 0; i < read; i++) {
        free((char *)messages[i].content);
        json_object_put(fields[i]);
    }
    free(fields);
    free(messages);
}

static void refuse_prompt(const job *j, refusal *r) {
    refuse_field(r, "prompt",
                 "\"prompt\" must be a string, a list of token ids below %lld, or a list of either",
                 (long long)j->model->vocabulary);
}

static void read_ids(td_context *c, const job *j, prompt *p, json_object *list, refusal *r) {
    if (!check_tokens(j, json_object_array_length(list), r)) return;
    buffer ids = {0};
    for (; p->count < json_object_array_length(list) && !r->status; p->count++) {
        json_object *item = json_object_array_get_idx(list, p->count);
        int32_t id = json_object_is_type(item, json_type_int) ? json_object_get_int(item) : -1;
        if (id < 0 || id >= j->model->vocabulary) refuse_prompt(j, r);
        buffer_add(&ids, &id, sizeof id);
    }
    p->ids = (void *)ids.bytes;
    if (r->status || p->count == 0) return;
    size_t length;
    char *text = td_detokenize(c, j->model->tokenizer, p->ids, p->count, &length);
    if (text && check_bytes(j, length, r)) buffer_add(&p->text, text, length);
    td_free(text);
}

static void read_prompt(td_context *c, const job *j, prompt *p, json_object *given, refusal *r) {
    if (json_object_is_type(given, json_type_array)) {
        read_ids(c, j, p, given, r);
    } else if (!given || json_object_is_type(given, json_type_string)) {
        if (given) add_string(&p->text, given);
        tokenize(c, j, p, (td_tokenize_options){0}, r);
    } else {
        refuse_prompt(j, r);
    }
}

static void start_document(const job *j, prompt *p, refusal *r) {
    int32_t start = td_tokenizer_start(j->model->tokenizer);
    if (start < 0) refuse_field(r, prompt_field(j), "the prompt is empty, and the model has no start token");
    set_ids(p, &start, 1);
}

void read_prompts(td_context *c, job *j, size_t each, refusal *r) {
    const char *name = prompt_field(j);
    json_object *given = field(j->request, name);
    bool is_batch = !j->is_chat && json_object_is_type(given, json_type_array) &&
                    !json_object_is_type(json_object_array_get_idx(given, 0), json_type_int);
    size_t count = is_batch ? json_object_array_length(given) : 1;
    if (count * each > MOST_CHOICES) {
        refuse_field(r, count > MOST_CHOICES ? name : "n",
                     "that makes %zu choices; the most in one request is %d", count * each, MOST_CHOICES);
        return;
    }
    j->prompts = or_exit(calloc(count, sizeof *j->prompts));
    j->prompt_count = count;
    for (size_t i = 0; i < count && !r->status; i++) {
        prompt *p = &j->prompts[i];
        if (j->is_chat)
            read_messages(c, j, r);
        else
            read_prompt(c, j, p, is_batch ? json_object_array_get_idx(given, i) : given, r);
        if (td_error(c))
            refuse_with(r, td_error(c) == TD_ERROR_MEMORY ? 500 : 400, NULL, name, "%s", td_error_message(c));
        td_clear_error(c);
        if (p->count == 0) start_document(j, p, r);
        check_tokens(j, p->count, r);
    }
}
