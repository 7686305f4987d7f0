// The generation loop, over any predictor, and a model as such a predictor.
#include <string.h>

#include "base/numbers.h"
#include "base/system.h"
#include "base/text.h"
#include "lm/model.h"
#include "lm/sampler.h"
#include "text/tokenizer.h"
#include "treadle/gradient.h"
#include "treadle/view.h"

enum { DEFAULT_MAX_TOKENS = 256 };

typedef struct generating {
    td_predictor predictor;
    td_generate_options options;
    sampler sampler;
    LIST(int32_t) ids; // the prompt's, and then the new ones
    text_stream stream;
    size_t delivered; // bytes of the text
} generating;

static bool check_request(td_context *c, const td_predictor *p, const int32_t *prompt, size_t count,
                          const td_generate_options *o) {
    if (!p->logits || !prompt || (p->end_count && !p->end_ids) || (o->stop_count && !o->stops))
        return refuse(c, "generate: %s is NULL",
                      !p->logits                   ? "the predictor's function"
                      : !prompt                    ? "prompt"
                      : o->stop_count && !o->stops ? "stops"
                                                   : "end_ids");
    if (!check_count(c, "generate", "count", count) ||
        !check_count(c, "generate", "end_count", p->end_count) ||
        !check_count(c, "generate", "stop_count", o->stop_count))
        return false;
    if (count == 0) return refuse(c, "generate: the prompt has no ids");
    if (o->max_tokens < 0) return refuse(c, "generate: max_tokens is %lld", (long long)o->max_tokens);
    if (o->stop_count && !p->tokenizer) return refuse(c, "generate: stop strings need a tokenizer");
    for (size_t i = 0; i < o->stop_count; i++) {
        if (!o->stops[i]) return refuse(c, "generate: stop string %zu is NULL", i + 1);
        size_t length = strlen(o->stops[i]);
        if (length == 0 || utf8_valid_length(o->stops[i], length) < length)
            return refuse(c, "generate: stop string %zu is empty or is not UTF-8", i + 1);
    }
    return check_sampling(c, &o->sampling);
}

static int32_t next_token(td_context *c, generating *g) {
    if (!context_may_run(c)) return -1;
    td_scope scope = td_scope_begin(c);
    bool tracking = td_set_tracking(c, false);
    td_tensor *logits = g->predictor.logits(c, g->ids.items, g->ids.count, g->predictor.user);
    if (check_tensor(c, "generate", "the predictor's result", logits) &&
        (td_rank(logits) < 1 || td_rank(logits) > 2 || td_count(logits) == 0 ||
         td_size(logits, -1) > INT32_MAX))
        refuse(c, "generate: the logits are %s, not [vocabulary] or [tokens, vocabulary]",
               SHAPE_TEXT(logits));
    if (td_rank(logits) == 2) logits = td_slice(c, logits, TD_AT(-1));
    int32_t id = sampler_choose(c, &g->sampler, logits, g->ids.items, g->ids.count);
    td_set_tracking(c, tracking);
    td_scope_end(c, scope);
    return id >= 0 && LIST_PUSH(&c->failure, g->ids, id) ? id : -1;
}

static bool is_end(const generating *g, int32_t id) {
    for (size_t i = 0; !g->options.ignore_end && i < g->predictor.end_count; i++)
        if (g->predictor.end_ids[i] == id) return true;
    return false;
}

static void add_text(td_context *c, generating *g, int32_t id) {
    const td_tokenizer *tokenizer = g->predictor.tokenizer;
    if (!tokenizer || td_token_is_special(tokenizer, id)) return;
    size_t before = g->ids.count - 1;
    while (before > 0 && td_token_is_special(tokenizer, g->ids.items[before - 1]))
        before--;
    text_stream_add_token(&c->failure, &g->stream, tokenizer, id, before == 0);
}

// Hands the caller the text that has become certain, and returns whether to go on.
static bool deliver(generating *g, int32_t id) {
    size_t start = g->delivered;
    g->delivered = g->stream.certain;
    const char *piece = g->stream.text.items ? g->stream.text.items + start : "";
    return !g->options.on_token || g->options.on_token(id, piece, g->delivered - start, g->options.user);
}

static void make_tokens(td_context *c, generating *g, td_generation *result) {
    int64_t most = OR_DEFAULT(g->options.max_tokens, DEFAULT_MAX_TOKENS);
    double start = system_seconds();
    for (int32_t id; (id = next_token(c, g)) >= 0;) {
        if (result->count++ == 0) result->prompt_seconds = system_seconds() - start;
        result->seconds = system_seconds() - start - result->prompt_seconds;
        bool ended = is_end(g, id), last = ended || (int64_t)result->count == most;
        if (!ended) add_text(c, g, id);
        if (last) text_stream_end(&g->stream);
        bool wanted = deliver(g, id);
        if (g->stream.stopped || last) {
            result->finish = g->stream.stopped ? TD_FINISH_STOP : ended ? TD_FINISH_END : TD_FINISH_LENGTH;
            return;
        }
        if (!wanted) break;
    }
    result->finish = TD_FINISH_CALLBACK;
    text_stream_end(&g->stream);
    if (g->stream.certain > g->delivered) deliver(g, -1);
}

td_generation td_generate_with(td_context *c, td_predictor predictor, const int32_t *prompt, size_t count,
                               td_generate_options options) {
    td_generation result = {0};
    generating g = {predictor, options, {options.sampling}};
    if (!context_ok(c) || !check_request(c, &predictor, prompt, count, &options) ||
        !LIST_RESERVE(&c->failure, g.ids, count))
        return result;
    memcpy(g.ids.items, prompt, count * sizeof *prompt);
    g.ids.count = result.prompt_tokens = count;
    if (predictor.tokenizer) g.stream = text_stream_begin(&c->failure, options.stops, options.stop_count);

    make_tokens(c, &g, &result);
    sampler_release(&g.sampler);
    result.ids = memmove(g.ids.items, g.ids.items + count, result.count * sizeof *prompt);
    result.text = g.stream.text.items;
    result.length = g.stream.text.count;
    return result;
}

void td_generation_free(td_generation *generation) {
    if (!generation) return;
    td_free(generation->ids);
    td_free(generation->text);
    *generation = (td_generation){0};
}

// A session that holds the ids from number `first` on.
typedef struct window {
    td_session *session;
    size_t first, context;
} window;

static td_tensor *window_logits(td_context *c, const int32_t *ids, size_t count, void *user) {
    window *w = user;
    if (count - w->first > w->context) {
        w->first = count - (size_t)larger((int64_t)w->context / 2, 1);
        td_session_truncate(w->session, 0);
    }
    size_t known = w->first + td_session_length(w->session);
    return td_session_feed(c, w->session, ids + known, count - known);
}

td_generation td_generate_from_ids(td_context *c, const td_model *model, const int32_t *prompt, size_t count,
                                   td_generate_options options) {
    if (!check_model(c, "generate", model)) return (td_generation){0};
    if (options.stop_count) td_model_tokenizer(c, model); // to fail with the reason why there is none
    window w = {td_session_create(c, model), 0, (size_t)model->config.context};
    td_predictor predictor = {window_logits, &w, model->tokenizer, model->end_ids.items,
                              model->end_ids.count};
    td_generation result = td_generate_with(c, predictor, prompt, count, options);
    td_session_destroy(c, w.session);
    return result;
}

td_generation td_generate(td_context *c, const td_model *model, const char *prompt,
                          td_generate_options options) {
    if (!prompt) refuse(c, "generate: prompt is NULL");
    if (!prompt || !check_model(c, "generate", model)) return (td_generation){0};
    const td_tokenizer *tokenizer = td_model_tokenizer(c, model);
    size_t count;
    int32_t *ids = td_tokenize(c, tokenizer, prompt, strlen(prompt), &count, (td_tokenize_options){0});
    int32_t start = model->start_id != NO_TOKEN ? model->start_id : td_tokenizer_start(tokenizer);
    if (count == 0 && start == NO_TOKEN)
        refuse(c, "generate: the prompt is empty, and the model has no start token");
    td_generation result = td_generate_from_ids(c, model, count ? ids : &start, count ? count : 1, options);
    td_free(ids);
    return result;
}
