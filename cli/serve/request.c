// A completion request, with the fields of OpenAI's API, as a job. A field that only describes or offers
// something is ignored, and one that demands what Treadle cannot do is refused.
#include <json-c/linkhash.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "serve.h"

enum { UNTIL_FULL = -1, DEFAULT_COMPLETION_TOKENS = 16, MOST_BIAS = 100 };

// A reply is held whole, so what multiplies its size has bounds. A scored token takes about as much memory as
// TOKEN_WEIGHT of its alternatives.
enum { MOST_ECHOED_BYTES = 64 << 20, MOST_SCORES_WEIGHT = 5000000, TOKEN_WEIGHT = 5 };

static const served *read_model(const server *s, json_object *request, refusal *r) {
    json_object *name = typed_field(r, request, "model", json_type_string);
    if (name) return find_served(s, json_object_get_string(name), r);
    if (s->model_count > 1) refuse_field(r, "model", "\"model\" is required, as several are served");
    return s->models;
}

static bool is_optional_call(json_object *choice_of_tool) {
    return !choice_of_tool || is_word(choice_of_tool, "none") || is_word(choice_of_tool, "auto") ||
           is_word(field(field(choice_of_tool, "allowed_tools"), "mode"), "auto");
}

static void refuse_demands(json_object *request, refusal *r) {
    static const char *const calls[] = {"tool_choice", "function_call", NULL};
    static const char *const others[] = {
        "audio",         "suffix",         "web_search_options", "moderation",
        "grammar",       "json_schema",    "guided_json",        "guided_regex",
        "guided_choice", "guided_grammar", "structured_outputs", NULL};
    for (const char *const *name = calls; *name; name++)
        if (!is_optional_call(field(request, *name)))
            refuse_field(r, *name, "a tool call cannot be forced; \"%s\" must be \"auto\" or \"none\"",
                         *name);
    for (const char *const *name = others; *name; name++)
        if (field(request, *name)) refuse_field(r, *name, "\"%s\" is not supported; leave it out", *name);

    bool continues = false, opens_turn = true;
    flag_field(r, request, "continue_final_message", &continues);
    flag_field(r, request, "add_generation_prompt", &opens_turn);
    const char *asked = continues ? "continue_final_message" : "add_generation_prompt";
    if (continues || !opens_turn)
        refuse_field(r, asked, "a reply is always a new turn; leave \"%s\" out", asked);

    json_object *format = typed_field(r, request, "response_format", json_type_object);
    if (format && !is_word(field(format, "type"), "text"))
        refuse_field(r, "response_format",
                     "a reply cannot be held to a format; its \"type\" must be \"text\"");
    json_object *modalities = typed_field(r, request, "modalities", json_type_array);
    for (size_t i = 0; modalities && i < json_object_array_length(modalities); i++)
        if (!is_word(json_object_array_get_idx(modalities, i), "text"))
            refuse_field(r, "modalities", "replies are text only, so \"modalities\" must be [\"text\"]");
}

static td_sampling read_sampling(const job *j, refusal *r) {
    sampling_request given = unset_sampling();
    number_field(r, j->request, "temperature", 0, 2, &given.temperature);
    number_field(r, j->request, "top_p", 0, 1, &given.top_p);
    number_field(r, j->request, "min_p", 0, 1, &given.min_p);
    number_field(r, j->request, "repetition_penalty", 0.01, 100, &given.repeat_penalty);
    number_field(r, j->request, "repeat_penalty", 0.01, 100, &given.repeat_penalty);
    if (integer_field(r, j->request, "top_k", -1, INT32_MAX, &given.top_k) && given.top_k < 0)
        given.top_k = 0;

    td_sampling sampling = choose_sampling(j->model->model, &given);
    int64_t seed;
    if (integer_field(r, j->request, "seed", INT64_MIN, INT64_MAX, &seed)) sampling.seed = (uint64_t)seed;
    number_field(r, j->request, "presence_penalty", -2, 2, &sampling.presence_penalty);
    number_field(r, j->request, "frequency_penalty", -2, 2, &sampling.frequency_penalty);
    return sampling;
}

static void read_stops(job *j, refusal *r) {
    json_object *given = field(j->request, "stop");
    bool is_list = json_object_is_type(given, json_type_array);
    size_t count = is_list ? json_object_array_length(given) : given != NULL;
    if (count > MOST_STOPS)
        refuse_field(r, "stop", "\"stop\" has %zu strings; the most is %d", count, MOST_STOPS);
    j->options.generate.stops = j->stops;
    for (size_t i = 0; i < count && !r->status; i++) {
        json_object *stop = is_list ? json_object_array_get_idx(given, i) : given;
        const char *text = json_object_get_string(stop);
        if (!stop) continue;
        if (!is_word(stop, text) || strlen(text) > MOST_STOP_BYTES)
            refuse_field(r, "stop",
                         "\"stop\" must be a string or a list of them, each of at most %d bytes and no NUL",
                         MOST_STOP_BYTES);
        else if (*text)
            j->stops[j->options.generate.stop_count++] = text;
    }
}

static void read_biases(job *j, refusal *r) {
    json_object *biases = typed_field(r, j->request, "logit_bias", json_type_object);
    if (!biases) return;
    for (struct lh_entry *e = lh_table_head(json_object_get_object(biases)); e && !r->status;
         e = lh_entry_next(e)) {
        const char *key = lh_entry_k(e);
        char *end;
        long long id = strtoll(key, &end, 10);
        double bias;
        if (end == key || *end || id < 0 || id >= j->model->vocabulary ||
            !number_field(&(refusal){0}, biases, key, -MOST_BIAS, MOST_BIAS, &bias))
            refuse_field(r, "logit_bias",
                         "\"logit_bias\" must map token ids below %lld to numbers from -%d to %d",
                         (long long)j->model->vocabulary, MOST_BIAS, MOST_BIAS);
        else
            buffer_add(&j->biases, &(td_token_value){(int32_t)id, (float)bias}, sizeof(td_token_value));
    }
    j->options.generate.biases = (const void *)j->biases.bytes;
    j->options.generate.bias_count = j->biases.size / sizeof(td_token_value);
}

static void read_chat_fields(job *j, refusal *r) {
    td_generate_options *o = &j->options.generate;
    o->max_tokens = UNTIL_FULL;
    integer_field(r, j->request, "max_tokens", 1, INT64_MAX, &o->max_tokens);
    integer_field(r, j->request, "max_completion_tokens", 1, INT64_MAX, &o->max_tokens);
    flag_field(r, j->request, "logprobs", &j->scores);
    integer_field(r, j->request, "top_logprobs", 0, TD_MOST_ALTERNATIVES, &o->alternatives);
    if (o->alternatives && !j->scores)
        refuse_field(r, "top_logprobs", "\"top_logprobs\" needs \"logprobs\": true");
    if (!j->model->chat_template) return;
    j->turn_end = td_template_turn_end(j->model->chat_template);
    o->end_ids = &j->turn_end;
    o->end_count = j->turn_end >= 0;
    o->starts_text = true;
}

static void read_completion_fields(job *j, int64_t each, refusal *r) {
    td_generate_options *o = &j->options.generate;
    o->max_tokens = DEFAULT_COMPLETION_TOKENS;
    integer_field(r, j->request, "max_tokens", 0, INT64_MAX, &o->max_tokens);
    json_object *scores = field(j->request, "logprobs");
    if (!json_object_is_type(scores, json_type_boolean) || json_object_get_boolean(scores))
        j->scores = integer_field(r, j->request, "logprobs", 0, TD_MOST_ALTERNATIVES, &o->alternatives);
    flag_field(r, j->request, "echo", &j->echoes);
    j->options.prompt_only = o->max_tokens == 0;
    j->options.score_prompt = j->echoes && j->scores;
    int64_t best_of = 1;
    integer_field(r, j->request, "best_of", 0, INT64_MAX, &best_of);
    if (best_of > each) refuse_field(r, "best_of", "\"best_of\" above \"n\" is not supported; leave it out");
}

static void make_choices(job *j, size_t each) {
    j->choices = or_exit(calloc(j->prompt_count * each, sizeof *j->choices));
    for (; j->choice_count < j->prompt_count * each; j->choice_count++)
        j->choices[j->choice_count] = (choice){j, &j->prompts[j->choice_count / each]};
}

// A chat that sets no length of its own gets the longest that keeps within the bounds.
static void bound_reply(job *j, refusal *r) {
    td_generate_options *o = &j->options.generate;
    int64_t most_scored = MOST_SCORES_WEIGHT / (TOKEN_WEIGHT + o->alternatives), scored = 0, echoed = 0;
    if (o->max_tokens == UNTIL_FULL)
        o->max_tokens = j->scores ? most_scored / (int64_t)j->choice_count : j->model->context;
    for (const choice *k = j->choices; k < j->choices + j->choice_count; k++) {
        int64_t count = (int64_t)k->prompt->count, room = j->model->context - count;
        scored += (j->echoes ? count : 0) + (o->max_tokens < room ? o->max_tokens : room);
        echoed += j->echoes ? (int64_t)k->prompt->text.size : 0;
    }
    if (j->scores && scored > most_scored)
        refuse_field(
            r, "logprobs",
            "that could score %lld tokens, and with %lld alternatives the most in one request is %lld; "
            "ask for fewer tokens or choices",
            (long long)scored, (long long)o->alternatives, (long long)most_scored);
    if (echoed > MOST_ECHOED_BYTES)
        refuse_field(r, "echo", "one request can echo %d MiB at most; ask for fewer choices",
                     MOST_ECHOED_BYTES >> 20);
}

static void read_fields(td_context *c, job *j, refusal *r) {
    refuse_demands(j->request, r);
    j->options.generate.sampling = read_sampling(j, r);
    read_stops(j, r);
    read_biases(j, r);
    flag_field(r, j->request, "ignore_eos", &j->options.generate.ignore_end);
    flag_field(r, j->request, "stream", &j->streams);
    flag_field(r, typed_field(r, j->request, "stream_options", json_type_object), "include_usage",
               &j->streams_usage);
    int64_t each = 1;
    integer_field(r, j->request, "n", 1, MOST_CHOICES, &each);
    if (j->is_chat)
        read_chat_fields(j, r);
    else
        read_completion_fields(j, each, r);
    if (!r->status) read_prompts(c, j, (size_t)each, r);
    if (r->status) return;
    make_choices(j, (size_t)each);
    bound_reply(j, r);
}

job *job_read(td_context *c, const server *s, const buffer *body, bool is_chat, refusal *r) {
    job *j = job_create();
    j->is_chat = is_chat;
    j->created = time(NULL);
    snprintf(j->id, sizeof j->id, "%s-%08x%08x%08x", is_chat ? "chatcmpl" : "cmpl", (unsigned)fresh_seed(),
             (unsigned)fresh_seed(), (unsigned)fresh_seed());
    j->request = parse_body(body, r);
    if (!r->status) j->model = read_model(s, j->request, r);
    if (!r->status) read_fields(c, j, r);

    // Of all the parsed request, a job that waits holds only its stop strings.
    json_object *stops = json_object_get(field(j->request, "stop"));
    json_object_put(j->request);
    j->request = stops;
    if (!r->status) return j;
    job_release(j);
    return NULL;
}
