// Replies in the forms of OpenAI's API, whole or as server-sent events.
#include <stdlib.h>
#include <string.h>

#include "serve.h"
#include "treadle/transformer.h"

json_object *refusal_json(const refusal *r) {
    json_object *root = json_object_new_object(), *error = put_object(root, "error");
    put_text(error, "message", r->message);
    put_text(error, "type",
             r->status >= 500   ? "server_error"
             : r->status == 429 ? "rate_limit_error"
                                : "invalid_request_error");
    put_text(error, "param", r->parameter);
    put_text(error, "code", r->code);
    return root;
}

json_object *health_json(engine_state state) {
    json_object *root = json_object_new_object();
    put_text(root, "status", state.draining ? "draining" : "ok");
    put_integer(root, "running", state.running);
    put_integer(root, "waiting", state.waiting);
    put_integer(root, "cache_bytes", state.cache_bytes);
    return root;
}

static json_object *put_model(json_object *entry, const server *s, const served *model) {
    put_text(entry, "id", model->id);
    put_text(entry, "object", "model");
    put_integer(entry, "created", s->started);
    put_text(entry, "owned_by", "treadle");
    put_integer(entry, "context_length", model->context);
    put_boolean(entry, "chat", model->chat_template != NULL);
    return entry;
}

json_object *model_json(const server *s, const served *model) {
    return put_model(json_object_new_object(), s, model);
}

json_object *models_json(const server *s) {
    json_object *root = json_object_new_object();
    put_text(root, "object", "list");
    json_object *list = put_array(root, "data");
    for (size_t i = 0; i < s->model_count; i++)
        put_model(put_object(list, NULL), s, &s->models[i]);
    return root;
}

static json_object *begin_reply(const job *j, json_object **choices) {
    json_object *root = json_object_new_object();
    put_text(root, "id", j->id);
    put_text(root, "object",
             !j->is_chat  ? "text_completion"
             : j->streams ? "chat.completion.chunk"
                          : "chat.completion");
    put_integer(root, "created", j->created);
    put_text(root, "model", j->model->id);
    *choices = put_array(root, "choices");
    if (j->streams && j->streams_usage) put_text(root, "usage", NULL);
    return root;
}

// A prompt counts once, however many choices it has. Reuse counts in whole pages, or a client could guess
// another's prompt a token at a time.
static void put_usage(json_object *root, const job *j) {
    size_t read = 0, reused = 0, made = 0;
    for (size_t i = 0; i < j->choice_count; i++) {
        const choice *k = &j->choices[i];
        made += k->taken.tokens;
        if (i > 0 && k->prompt == k[-1].prompt) continue;
        read += k->prompt->count;
        reused += k->taken.reused_tokens / TD_PAGE_TOKENS * TD_PAGE_TOKENS;
    }
    json_object *counts = put_object(root, "usage");
    put_integer(counts, "prompt_tokens", (int64_t)read);
    put_integer(counts, "completion_tokens", (int64_t)made);
    put_integer(counts, "total_tokens", (int64_t)(read + made));
    put_integer(put_object(counts, "prompt_tokens_details"), "cached_tokens", (int64_t)reused);
}

// The text that has not been written yet, after the prompt's if that is echoed.
static void put_new_text(json_object *parent, const char *key, choice *k) {
    buffer text = {0};
    if (k->job->echoes && !k->opened) buffer_add(&text, k->prompt->text.bytes, k->prompt->text.size);
    if (k->taken.text.bytes)
        buffer_add(&text, k->taken.text.bytes + k->text_written, k->taken.text.size - k->text_written);
    k->text_written = k->taken.text.size;
    put_bytes(parent, key, text.bytes, text.size);
    free(text.bytes);
}

// Appends all that is new of a choice. If it `closes`, that includes why it finished.
static void put_choice(json_object *choices, choice *k, bool closes) {
    const job *j = k->job;
    json_object *entry = put_object(choices, NULL);
    put_integer(entry, "index", k - j->choices);
    if (j->is_chat) {
        json_object *message = put_object(entry, j->streams ? "delta" : "message");
        if (!k->opened) put_text(message, "role", "assistant");
        if (!j->streams || !closes) put_new_text(message, "content", k);
        if (!k->opened) put_text(message, "refusal", NULL);
    } else {
        put_new_text(entry, "text", k);
    }
    put_scores(entry, k);
    put_text(entry, "finish_reason",
             !closes                               ? NULL
             : k->taken.finish == TD_FINISH_LENGTH ? "length"
                                                   : "stop");
    k->opened = true;
    k->closed = closes;
}

json_object *reply_json(job *j) {
    json_object *choices, *root = begin_reply(j, &choices);
    for (size_t i = 0; i < j->choice_count; i++)
        put_choice(choices, &j->choices[i], true);
    put_usage(root, j);
    return root;
}

static void add_event(buffer *events, json_object *data) {
    size_t size;
    char *line = json_line(data, &size);
    buffer_add(events, "data: ", strlen("data: "));
    buffer_add(events, line, size);
    buffer_add(events, "\n", 1);
    free(line);
}

static void add_chunk(buffer *events, choice *k, bool closes) {
    json_object *choices, *root = begin_reply(k->job, &choices);
    put_choice(choices, k, closes);
    add_event(events, root);
}

// A chat opens with its role, before anything has been taken, and closes with an empty delta.
bool add_events(buffer *events, job *j, const refusal *r) {
    if (r->status) {
        add_event(events, refusal_json(r));
        return true;
    }
    for (choice *k = j->choices; k < j->choices + j->choice_count; k++) {
        if (k->text_written < k->taken.text.size || (j->is_chat && !k->opened)) add_chunk(events, k, false);
        if (k->taken.finished && !k->closed) add_chunk(events, k, true);
    }
    if (!j->all_taken) return false;
    if (j->streams_usage) {
        json_object *choices, *root = begin_reply(j, &choices);
        put_usage(root, j);
        add_event(events, root);
    }
    buffer_add(events, "data: [DONE]\n\n", strlen("data: [DONE]\n\n"));
    return true;
}
