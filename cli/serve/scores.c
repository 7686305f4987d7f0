// "logprobs", in the form of chat completions and in the older one of plain completions.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "serve.h"

#define LEAST_LOGPROB (-9999.0F) // stands for any lower one

typedef struct token {
    const char *bytes;
    size_t size;
} token;

static token token_of(const choice *k, int32_t id) {
    token t;
    t.bytes = td_token_bytes(k->job->model->tokenizer, id, &t.size);
    return t;
}

// Its text, or if it is not whole characters, the likes of "bytes:\xe2\x80". Yours to free.
static char *name_of(token t) {
    if (valid_length(t.bytes, t.size) == t.size && !memchr(t.bytes, 0, t.size))
        return or_exit(strndup(t.bytes, t.size));
    char *name = or_exit(malloc(sizeof "bytes:" + 4 * t.size)), *end = stpcpy(name, "bytes:");
    for (size_t i = 0; i < t.size; i++)
        end += sprintf(end, "\\x%02x", (unsigned char)t.bytes[i]);
    return name;
}

static void put_name(json_object *parent, const char *key, token t) {
    char *name = name_of(t);
    put_text(parent, key, name);
    free(name);
}

static void put_logprob(json_object *parent, const char *key, td_token_value scored) {
    put_float(parent, key, fmaxf(scored.value, LEAST_LOGPROB));
}

// Appends an object as its text alone, which takes a twentieth of the memory.
static void append_written(json_object *list, json_object *object) {
    size_t size;
    char *line = json_line(object, &size), *text = or_exit(strndup(line, size - 1));
    json_object *written = or_exit(json_object_new_boolean(true));
    json_object_set_serializer(written, json_object_userdata_to_json_string, text, json_object_free_userdata);
    if (json_object_array_add(list, written) != 0) or_exit(NULL);
    free(line);
}

static void put_chat_token(json_object *entry, const choice *k, td_token_value scored) {
    token t = token_of(k, scored.id);
    put_name(entry, "token", t);
    put_logprob(entry, "logprob", scored);
    json_object *bytes = put_array(entry, "bytes");
    for (size_t i = 0; i < t.size; i++)
        put_integer(bytes, NULL, (unsigned char)t.bytes[i]);
}

static void put_chat_score(json_object *content, const choice *k, const td_token_score *score) {
    json_object *entry = json_object_new_object();
    put_chat_token(entry, k, score->token);
    json_object *top = put_array(entry, "top_logprobs");
    for (size_t i = 0; i < score->alternative_count; i++)
        put_chat_token(put_object(top, NULL), k, score->alternatives[i]);
    append_written(content, entry);
}

// The lists of a plain completion, which have an item for each token.
typedef struct columns {
    json_object *tokens, *logprobs, *alternatives, *offsets;
} columns;

// The chosen token is always among the alternatives. The first of a prompt has no score.
static void put_row(const columns *to, const choice *k, int32_t id, const td_token_score *score) {
    put_name(to->tokens, NULL, token_of(k, id));
    put_integer(to->offsets, NULL, (int64_t)k->scored.characters);
    if (!score) {
        put_text(to->logprobs, NULL, NULL);
        put_text(to->alternatives, NULL, NULL);
        return;
    }
    put_logprob(to->logprobs, NULL, score->token);
    json_object *top = or_exit(json_object_new_object());
    for (size_t i = 0; i <= score->alternative_count; i++) {
        td_token_value scored = i < score->alternative_count ? score->alternatives[i] : score->token;
        char *name = name_of(token_of(k, scored.id));
        if (!json_object_object_get(top, name)) put_logprob(top, name, scored);
        free(name);
    }
    append_written(to->alternatives, top);
}

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

// Moves to byte `end` of the text, or to its end. A place inside a character counts as that character's.
static void advance(place *at, const buffer *text, size_t end) {
    while (at->bytes < end && at->bytes < text->size)
        at->characters += !continues_character(text->bytes[++at->bytes]);
}

// The bytes that a prompt's token takes of its text. The tokenizer may have added it, or a space before it.
static size_t size_in_text(const choice *k, int32_t id) {
    token t = token_of(k, id);
    size_t at = k->scored.bytes, left = k->prompt->text.size - at;
    if (t.size == 0 || left == 0) return 0;
    if (t.size <= left && memcmp(k->prompt->text.bytes + at, t.bytes, t.size) == 0) return t.size;
    return td_token_is_special(k->job->model->tokenizer, id) ? 0 : t.size - (t.bytes[0] == ' ');
}

// Offsets count from the start of the prompt, whether or not it is echoed.
static void pass_prompt(const columns *to, choice *k, const td_token_score *scores) {
    const prompt *p = k->prompt;
    for (size_t i = 0; k->job->echoes && i < p->count; i++) {
        put_row(to, k, p->ids[i], i ? &scores[k->scores_written++] : NULL);
        advance(&k->scored, &p->text, k->scored.bytes + size_in_text(k, p->ids[i]));
    }
    advance(&k->scored, &p->text, p->text.size);
    k->scored.bytes = 0;
}

// A token waits for its text, which a stop string may yet take. A chat also leaves out its end token, which a
// plain completion lists, as scoring tools count back from its last token.
static bool is_due(const choice *k, const td_token_score *score, bool is_last) {
    const output *o = &k->taken;
    if (score->offset < o->text.size) return true;
    return o->finished && o->finish != TD_FINISH_STOP &&
           !(k->job->is_chat && is_last && o->finish == TD_FINISH_END);
}

void put_scores(json_object *parent, choice *k) {
    if (!k->job->scores) {
        put_text(parent, "logprobs", NULL);
        return;
    }
    const td_token_score *scores = (const void *)k->taken.scores.bytes;
    size_t count = k->taken.scores.size / sizeof *scores;
    json_object *root = put_object(parent, "logprobs"), *content = NULL;
    columns to = {0};
    if (k->job->is_chat) {
        content = put_array(root, "content");
        put_text(root, "refusal", NULL);
    } else {
        to.tokens = put_array(root, "tokens");
        to.logprobs = put_array(root, "token_logprobs");
        to.alternatives = put_array(root, "top_logprobs");
        to.offsets = put_array(root, "text_offset");
        if (!k->opened) pass_prompt(&to, k, scores);
    }
    for (; k->scores_written < count; k->scores_written++) {
        const td_token_score *score = &scores[k->scores_written];
        if (!is_due(k, score, k->scores_written + 1 == count)) break;
        advance(&k->scored, &k->taken.text, score->offset);
        if (content)
            put_chat_score(content, k, score);
        else
            put_row(&to, k, score->token.id, score);
    }
}
