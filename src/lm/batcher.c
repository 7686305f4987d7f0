// Continuous batching: which requests run, and which of their tokens make up each step.
//
// Requests start in the order that they came. A token's logits do not depend on what shares its pass or on
// when its keys were made, so a request can be paused, or take its keys from another, with no effect on its
// text.
#include "treadle/batcher.h"

#include <string.h>

#include "base/numbers.h"
#include "lm/continuation.h"
#include "lm/pages.h"
#include "treadle/transformer.h"
#include "treadle/view.h"

enum {
    DEFAULT_PARALLEL = 8,
    MEMORIES_A_SEQUENCE = 2,
    WORTH_WAITING = 16, // tokens that a request would share with a prompt that is still being read
    LOGITS_AT_ONCE = 32,
};

#define DEFAULT_CACHE_SHARE 0.25

_Static_assert(TD_MOST_PARALLEL <= MAX_CHUNK, "every running request has a token in each step");

struct td_request {
    td_batcher *batcher;
    continuation text;
    sequence keys;
    size_t needed; // the first token whose logits are still wanted
    bool prompt_only, running;
};

struct td_batcher {
    page_pool pool;
    sampler sampler;
    int64_t context;
    LIST(td_request *) requests; // the oldest first

    // The step under way, whose sequence s is running[s].
    td_request *running[TD_MOST_PARALLEL];
    int64_t running_count;
    chunk chunk;
};

static void size_cache(td_context *c, td_batcher *b, td_batcher_options options) {
    int64_t bytes = options.cache_bytes;
    const runner *r = &b->pool.runner;
    int64_t page = cache_page_bytes(&r->cache), context = r->model->config.context;
    if (bytes && bytes < page)
        refuse(c, "batcher_create: cache_bytes is %lld, but a page of %d tokens takes %lld", (long long)bytes,
               TD_PAGE_TOKENS, (long long)page);
    double share = OR_DEFAULT(options.cache_share, DEFAULT_CACHE_SHARE);
    int64_t allowed = bytes ? bytes / page
                            : (int64_t)(share * (double)c->device->available_bytes(c->device) / (double)page);
    int64_t useful = (r->sequences + (int64_t)b->pool.most_memories) * divide_up(context, TD_PAGE_TOKENS);
    b->pool.most_pages = clamped(allowed, 1, smaller(useful, INT32_MAX / TD_PAGE_TOKENS));
    b->context = smaller(context, b->pool.most_pages * TD_PAGE_TOKENS);
}

td_batcher *td_batcher_create(td_context *c, const td_model *model, td_batcher_options options) {
    if (!check_model(c, "batcher_create", model)) return NULL;
    int64_t parallel = OR_DEFAULT(options.parallel, DEFAULT_PARALLEL);
    if (parallel < 1 || parallel > TD_MOST_PARALLEL)
        return refuse(c, "batcher_create: parallel is %lld; it must be from 1 to %d", (long long)parallel,
                      TD_MOST_PARALLEL);
    if (!(options.cache_share >= 0 && options.cache_share <= 1))
        return refuse(c, "batcher_create: cache_share is %g; it must be from 0 to 1", options.cache_share);
    td_batcher *b = allocate_zeroed(&c->failure, 1, sizeof *b);
    if (!b) return NULL;
    b->pool.runner = runner_create(c, "batcher_create", model, parallel);
    b->pool.most_memories = (size_t)(MEMORIES_A_SEQUENCE * parallel);
    if (context_ok(c)) size_cache(c, b, options);
    if (context_ok(c)) return b;
    td_batcher_destroy(c, b);
    return NULL;
}

static void discard(td_context *c, td_request *r) {
    r->text.options.on_token = NULL;
    td_generation unwanted = td_request_end(c, r);
    td_generation_free(&unwanted);
}

void td_batcher_destroy(td_context *c, td_batcher *b) {
    if (!b) return;
    while (b->requests.count > 0)
        discard(c, b->requests.items[b->requests.count - 1]);
    td_free(b->requests.items);
    sampler_release(&b->sampler);
    pages_release(c, &b->pool);
    td_free(b);
}

td_batcher_info td_batcher_describe(const td_batcher *b) {
    if (!b) return (td_batcher_info){0};
    int64_t page = cache_page_bytes(&b->pool.runner.cache);
    td_batcher_info info = {b->context, 0, 0, (int64_t)b->pool.uses.count * page, b->pool.most_pages * page};
    for (size_t i = 0; i < b->requests.count; i++) {
        const td_request *r = b->requests.items[i];
        info.running += r->running;
        info.waiting += !r->running && !r->text.finished;
    }
    return info;
}

static bool check_batcher(td_context *c, const char *op, const td_batcher *b) {
    return b ? runner_check(c, op, &b->pool.runner) : refuse(c, "%s: batcher is NULL", op) != NULL;
}

td_request *td_batcher_add(td_context *c, td_batcher *b, const int32_t *prompt, size_t count,
                           td_request_options options) {
    if (!check_batcher(c, "batcher_add", b) || !LIST_RESERVE(&c->failure, b->requests, 1)) return NULL;
    td_request *r = allocate_zeroed(&c->failure, 1, sizeof *r);
    if (!r) return NULL;
    b->requests.items[b->requests.count++] = r;
    td_predictor source = model_predictor(c, b->pool.runner.model, &options.generate);
    *r = (td_request){b, continuation_begin(c, source, prompt, count, options.generate),
                      .needed = options.score_prompt ? 0 : count - 1, .prompt_only = options.prompt_only};
    int64_t room = b->context - (int64_t)r->text.ids.count;
    if (context_ok(c) && runner_check_ids(c, "batcher_add", &b->pool.runner, prompt, count) &&
        room < !options.prompt_only)
        refuse(c, "batcher_add: the prompt's %zu tokens leave no room in a context of %lld", count,
               (long long)b->context);
    if (!context_ok(c)) {
        discard(c, r);
        return NULL;
    }
    r->text.options.max_tokens = smaller(r->text.options.max_tokens, room);
    if (r->prompt_only && r->needed == count - 1) continuation_finish(&r->text, TD_FINISH_LENGTH);
    return r;
}

bool td_request_is_finished(const td_request *r) {
    return !r || r->text.finished;
}

static void set_aside(td_request *r) {
    if (r->running) pages_remember(&r->batcher->pool, &r->keys, r->text.ids.items);
    r->running = false;
}

td_generation td_request_end(td_context *c, td_request *r) {
    (void)c;
    if (!r) return (td_generation){0};
    set_aside(r);
    td_batcher *b = r->batcher;
    size_t place = 0;
    while (b->requests.items[place] != r)
        place++;
    memmove(b->requests.items + place, b->requests.items + place + 1,
            (--b->requests.count - place) * sizeof(td_request *));
    td_generation result = continuation_end(&r->text);
    td_free(r);
    return result;
}

// Each running request gets the page that its next token needs. Where there is none, the newest pause.
static void continue_running(td_context *c, td_batcher *b) {
    b->running_count = 0;
    for (size_t i = 0; i < b->requests.count; i++)
        if (b->requests.items[i]->running) b->running[b->running_count++] = b->requests.items[i];
    for (int64_t i = 0; i < b->running_count && context_ok(c);) {
        td_request *r = b->running[i];
        if (pages_extend(c, &b->pool, &r->keys, r->text.ids.count))
            i++;
        else if (context_ok(c))
            set_aside(b->running[--b->running_count]);
    }
}

// The sequence that has the keys of the longest start of a request's ids, if any does.
typedef struct match {
    const sequence *source;
    size_t tokens;
    size_t coming; // the longest start that a running request has or is still to read
} match;

static match find_start(const td_batcher *b, const td_request *r) {
    match best = {0};
    best.source = pages_recall(&b->pool, r->text.ids.items, r->needed, &best.tokens);
    for (int64_t i = 0; i < b->running_count; i++) {
        const td_request *other = b->running[i];
        size_t length =
            shared_start(other->text.ids.items, other->text.ids.count, r->text.ids.items, r->needed);
        if (length > best.coming) best.coming = length;
        if (length > other->keys.filled) length = other->keys.filled;
        if (length > best.tokens) best.source = &other->keys, best.tokens = length;
    }
    return best;
}

// Whether the running requests leave enough pages for all of this one's ids, beside the whole ones it shares.
static bool has_room(td_batcher *b, const td_request *r) {
    sequence whole = r->keys;
    whole.pages.count = whole.filled / TD_PAGE_TOKENS;
    int64_t pages = divide_up((int64_t)r->text.ids.count, TD_PAGE_TOKENS) - (int64_t)whole.pages.count;
    for (int64_t i = 0; i <= b->running_count; i++)
        pages += pages_mark(&b->pool, i < b->running_count ? &b->running[i]->keys : &whole, true);
    for (int64_t i = 0; i <= b->running_count; i++)
        pages_mark(&b->pool, i < b->running_count ? &b->running[i]->keys : &whole, false);
    return pages <= b->pool.most_pages;
}

static bool start(td_context *c, td_batcher *b, td_request *r, match shared) {
    if (shared.source) pages_share(c, &b->pool, &r->keys, shared.source, shared.tokens);
    if (context_ok(c) && has_room(b, r)) {
        pages_separate(c, &b->pool, &r->keys);
        r->running = context_ok(c) && pages_extend(c, &b->pool, &r->keys, r->text.ids.count);
    }
    if (!r->running) {
        pages_drop(&b->pool, &r->keys);
        return false;
    }
    if (r->text.result.count == 0) r->text.result.reused_tokens = r->keys.filled;
    b->running[b->running_count++] = r;
    return true;
}

// One that waits for a longer start to share keeps its place. One that waits for pages holds up the rest, or
// shorter ones could keep it waiting for ever.
static void start_waiting(td_context *c, td_batcher *b) {
    int64_t places = b->pool.runner.sequences - b->running_count;
    for (size_t i = 0; i < b->requests.count && places > 0; i++) {
        td_request *r = b->requests.items[i];
        if (r->running || r->text.finished) continue;
        places--;
        match shared = find_start(b, r);
        if (shared.coming < shared.tokens + WORTH_WAITING && !start(c, b, r, shared)) return;
    }
}

static int64_t unread(const td_request *r) {
    return (int64_t)(r->text.ids.count - r->keys.filled) - r->prompt_only;
}

// Every running request has a token in the chunk. The prompts share half of the rest equally, so that a short
// one need not wait for a long one, and the oldest have first call on what is left.
static void fill_chunk(td_context *c, td_batcher *b) {
    int64_t prompts = 0, left = MAX_CHUNK, assured[TD_MOST_PARALLEL] = {0};
    for (int64_t s = 0; s < b->running_count; s++)
        prompts += unread(b->running[s]) > 1;
    int64_t each = 1 + (MAX_CHUNK - b->running_count) / 2 / larger(prompts, 1);
    for (int64_t s = 0; s < b->running_count; s++)
        left -= assured[s] = smaller(unread(b->running[s]), each);

    b->chunk.count = 0;
    for (int64_t s = 0; s < b->running_count; s++) {
        const td_request *r = b->running[s];
        int64_t first = (int64_t)r->keys.filled, count = smaller(unread(r), assured[s] + left);
        left -= count - assured[s];
        for (int64_t at = first; at < first + count; at++)
            chunk_add(&b->chunk, r->text.ids.items[at], at, s, r->keys.pages.items[at / TD_PAGE_TOKENS]);
        runner_set_pages(c, &b->pool.runner, s, r->keys.pages.items, (int64_t)r->keys.pages.count);
    }
}

static td_request *request_at(const td_batcher *b, int32_t row) {
    return b->running[b->chunk.inputs[CHUNK_SEQUENCES][row]];
}

// A cancellation waits meanwhile, so a failure here is this request's own, and its keys are not to be
// trusted.
static void use_logits(td_context *c, td_batcher *b, td_request *r, td_tensor *logits) {
    bool was_uninterruptible = c->uninterruptible;
    c->uninterruptible = true;
    r->keys.filled = ++r->needed;
    if (r->needed < r->text.ids.count)
        continuation_score(c, &r->text, &b->sampler, logits, r->needed);
    else
        continuation_advance(c, &r->text, &b->sampler, logits);
    c->uninterruptible = was_uninterruptible;

    if (!context_ok(c)) {
        pages_drop(&b->pool, &r->keys);
        continuation_finish(&r->text, TD_FINISH_CALLBACK);
    }
    if (r->prompt_only && unread(r) == 0) continuation_finish(&r->text, TD_FINISH_LENGTH);
    if (r->text.finished) set_aside(r);
}

// A token counts as read only once its logits have been used, so what a failure skips is read again.
static void use_chunk(td_context *c, td_batcher *b) {
    int32_t rows[MAX_CHUNK];
    int64_t count = 0;
    for (int32_t row = 0; row < b->chunk.count; row++) {
        td_request *r = request_at(b, row);
        if (r->keys.filled < r->needed)
            r->keys.filled++;
        else
            rows[count++] = row;
    }
    for (int64_t first = 0; first < count && context_ok(c); first += LOGITS_AT_ONCE) {
        td_scope scope = td_scope_begin(c);
        int64_t some = smaller(count - first, LOGITS_AT_ONCE);
        td_tensor *logits = runner_logits(c, &b->pool.runner, rows + first, some);
        for (int64_t i = 0; i < some; i++) {
            td_tensor *own = td_slice(c, logits, TD_AT(i));
            if (own) use_logits(c, b, request_at(b, rows[first + i]), own);
        }
        td_scope_end(c, scope);
    }
}

bool td_batcher_step(td_context *c, td_batcher *b) {
    if (!context_ok(c) || !check_batcher(c, "batcher_step", b)) return false;
    continue_running(c, b);
    if (context_ok(c)) start_waiting(c, b);
    if (context_ok(c) && b->running_count > 0) {
        fill_chunk(c, b);
        runner_run(c, &b->pool.runner, &b->chunk);
        if (context_ok(c)) use_chunk(c, b);
    }
    td_batcher_info info = td_batcher_describe(b);
    return context_ok(c) && info.running + info.waiting > 0;
}
