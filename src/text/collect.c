// From text and records to a dataset.
#include "text/collect.h"

#include <string.h>
#include <xxhash.h>

#include "format/json.h"
#include "tensor/context.h"
#include "text/turns.h"

enum { FEW_REPLIES = 8 }; // which are as quickly found one by one

typedef struct collecting {
    corpus corpus;
    collecting_options options;
    encoder *encoder;
    snapshot *snapshot;
    spool examples;
    example last;      // which grows with the snapshot, and is not among them yet
    bool text_is_open; // whether that is a text which still lacks its end token
    uint64_t examples_hash;
    int64_t targets;

    td_template *chat_template;
    bool asked_for_template, has_plain_pairs;
    const char *chatml;
    int32_t ending;
    id_list conversation; // the ids of the last example, while further replies may extend it
    turn turn;
    LIST(reply_place) replies; // of the current record
} collecting;

static void append(td_context *c, collecting *all, const int32_t *ids, size_t count, bool trained) {
    if (count == 0 || !snapshot_append(&c->failure, all->snapshot, ids, count, trained)) return;
    if (trained) all->last.targets += (int64_t)count - (all->last.length == 0);
    all->last.length += (int64_t)count;
    all->corpus.summary.tokens = all->snapshot->count;
}

static void end_text(td_context *c, collecting *all) {
    const td_tokenizer *t = all->corpus.tokenizer;
    bool ends_itself = t->after.count > 0 && t->after.items[t->after.count - 1] == t->end;
    if (all->text_is_open && t->end != NO_TOKEN && !ends_itself) append(c, all, &t->end, 1, true);
    all->text_is_open = false;
}

// The same ids may be other examples, so those have a hash too.
static void end_example(td_context *c, collecting *all) {
    const example *e = &all->last;
    if (e->length == 0) return;
    spool_append(&c->failure, &all->examples, e, 1);
    all->targets += e->targets;
    all->examples_hash =
        XXH3_64bits_withSeed((int64_t[]){e->length, e->record}, 2 * sizeof(int64_t), all->examples_hash);
}

static void begin_example(td_context *c, collecting *all, int64_t number, bool is_text) {
    end_text(c, all);
    end_example(c, all);
    all->last = (example){all->snapshot->count, 0, number, 0, is_text};
    all->text_is_open = is_text;
    all->conversation.count = 0;
}

static void collect_piece(td_context *c, text_piece piece, void *user) {
    collecting *all = user;
    if (!piece.place.continued) begin_example(c, all, NO_RECORD, true);
    const id_list *ids = encode(c, all->encoder, piece.text, piece.place);
    if (ids) append(c, all, ids->items, ids->count, true);
}

static bool collect_text(td_context *c, collecting *all, span text) {
    const id_list *ids = text.length ? encode(c, all->encoder, text, (td_tokenize_options){0}) : NULL;
    if (!ids || ids->count == 0) return false;
    bool ended =
        all->corpus.tokenizer->end == NO_TOKEN || ids->items[ids->count - 1] == all->corpus.tokenizer->end;
    if (ended && ids->count == 1) return false;
    begin_example(c, all, all->corpus.summary.records, true);
    append(c, all, ids->items, ids->count, true);
    all->text_is_open = !ended;
    end_text(c, all);
    return true;
}

// Without a template of the model's own, the first prompt or conversation decides how all are laid out.
static void choose_template(td_context *c, collecting *all, record_kind kind) {
    const collecting_options *o = &all->options;
    if (!all->asked_for_template && !o->chatml && o->make_template)
        all->chat_template = o->make_template(c, o->user);
    all->asked_for_template = true;
    if (!all->chat_template && kind == RECORD_CONVERSATION && all->has_plain_pairs)
        refuse(c, "a conversation follows prompts and completions, and the model has no chat template; put a "
                  "conversation first, and all will use ChatML");
    if (!all->chat_template && (kind == RECORD_CONVERSATION || o->chatml))
        all->chat_template = chatml_for(c, o->tokenizer, &all->chatml);
    all->has_plain_pairs = !all->chat_template;
    if (td_template_turn_end(all->chat_template) != NO_TOKEN)
        all->ending = td_template_turn_end(all->chat_template);
    if (all->ending == NO_TOKEN)
        refuse(c, "the tokenizer has no end token to end a reply with; name one as eos_token in its "
                  "tokenizer_config.json");
}

// A reply joins the last example if its prompt begins with that. Some templates rewrite earlier turns.
static void add_turn(td_context *c, collecting *all) {
    const turn *t = &all->turn;
    id_list *known = &all->conversation;
    if (known->count == 0 || known->count > t->prompt ||
        memcmp(known->items, t->ids.items, known->count * sizeof(int32_t)) != 0)
        begin_example(c, all, all->corpus.summary.records, false);
    append(c, all, t->ids.items + known->count, t->prompt - known->count, false);
    append(c, all, t->ids.items + t->prompt, t->ids.count - t->prompt, true);
    id_list spare = *known;
    *known = t->ids;
    all->turn.ids = spare;
}

// A blank one is a gap in the data, unless it calls a tool.
static bool is_reply(td_context *c, const td_message *m) {
    span content = content_of(m);
    if (strcmp(m->role, "assistant") != 0) return false;
    if (leading_space(content) < content.length) return true;
    json fields = m->fields ? json_parse(&c->failure, "", m->fields, strlen(m->fields)) : (json){&c->failure};
    json calls = json_field(fields, "tool_calls");
    bool has_calls = json_is(calls, json_type_array) ? json_count(calls) > 0 : json_present(calls);
    has_calls |= json_present(json_field(fields, "function_call"));
    json_release(fields);
    return has_calls;
}

// One example, for a conversation whose replies all lie within its last turn.
static void add_whole_conversation(td_context *c, collecting *all) {
    const int32_t *ids = all->turn.ids.items;
    begin_example(c, all, all->corpus.summary.records, false);
    size_t done = 0;
    for (size_t i = 0; i < all->replies.count; done = all->replies.items[i++].end) {
        reply_place next = all->replies.items[i];
        append(c, all, ids + done, next.start - done, false);
        append(c, all, ids + next.start, next.end - next.start, true);
    }
}

static bool collect_replies(td_context *c, collecting *all, const record *r) {
    choose_template(c, all, r->kind);
    turn_style style = {all->options.tokenizer, all->chat_template, all->ending};
    all->conversation.count = all->replies.count = 0;
    for (size_t i = r->prompt_count ? r->prompt_count : 1; i < r->count && context_ok(c); i++)
        if (is_reply(c, &r->messages[i])) (void)LIST_PUSH(&c->failure, all->replies, (reply_place){i});
    if (all->replies.count > FEW_REPLIES &&
        find_replies(c, &style, r, all->replies.items, all->replies.count, &all->turn)) {
        add_whole_conversation(c, all);
        return true;
    }
    for (size_t i = 0; i < all->replies.count && context_may_run(c); i++) {
        find_turn(c, &style, r, all->replies.items[i].message, &all->turn);
        if (context_ok(c) && all->turn.ids.count > 1) add_turn(c, all);
    }
    return all->conversation.count > 0;
}

static void collect_record(td_context *c, const record *r, void *user) {
    collecting *all = user;
    bool kept = r->kind == RECORD_TEXT ? collect_text(c, all, r->text) : collect_replies(c, all, r);
    all->corpus.summary.records += kept;
    all->corpus.summary.unanswered += !kept;
    if (td_error(c) != TD_ERROR_ARGUMENT) return;
    failure cause = c->failure;
    td_clear_error(c);
    td_fail(c, TD_ERROR_FORMAT, "%s:%lld: %s", all->corpus.file->path, (long long)r->line, cause.message);
}

static void collecting_begin(td_context *c, collecting *all, collecting_options o) {
    *all = (collecting){
        {o.tokenizer, o.reading, collect_piece, collect_record, all}, o, encoder_create(c, o.tokenizer)};
    all->snapshot =
        snapshot_create(&c->failure, corpus_scratch_folder(o.reading), td_tokenizer_size(o.tokenizer));
    all->examples = (spool){all->snapshot ? all->snapshot->folder : NULL, sizeof(example)};
    all->ending = td_tokenizer_end(o.tokenizer);
}

static void give_examples(td_context *c, td_dataset *d, collecting *all, const char *source) {
    end_example(c, all);
    spool_finish(&c->failure, &all->examples);
    d->examples = all->examples;
    all->examples = (spool){0};
    d->ending = all->ending;
    d->chatml = all->chatml;
    d->summary.targets = all->targets;
    d->summary.hash = XXH3_64bits_withSeed(&all->examples_hash, sizeof all->examples_hash, d->summary.hash);
    d->snapshot->source = allocate_text(&c->failure, "%s", source);
}

static td_dataset *collecting_end(td_context *c, collecting *all, const char *source) {
    td_dataset_summary summary = all->corpus.summary;
    if (summary.unanswered && !summary.records)
        td_fail(c, TD_ERROR_FORMAT, "%s: no record has any text, or a reply from the assistant, to train on",
                source);
    if (summary.records) end_text(c, all);
    td_dataset *dataset = dataset_over(c, all->snapshot, summary);
    if (dataset && summary.records) give_examples(c, dataset, all, source);
    encoder_destroy(all->encoder);
    td_template_destroy(all->chat_template);
    spool_free(&all->examples);
    td_free(all->replies.items);
    td_free(all->conversation.items);
    td_free(all->turn.ids.items);
    return dataset_if_whole(c, dataset);
}

td_dataset *collect_files(td_context *c, const char *op, const char *const *paths, size_t count,
                          collecting_options options) {
    if (!context_ok(c)) return NULL;
    if (!options.tokenizer) return refuse(c, "%s: tokenizer is NULL", op);
    collecting all;
    collecting_begin(c, &all, options);
    if (context_ok(c)) corpus_read(c, op, &all.corpus, paths, count);
    return collecting_end(c, &all, context_ok(c) ? paths[0] : "");
}

td_dataset *collect_records(td_context *c, input *in, record_format format, collecting_options options) {
    if (!context_ok(c)) return NULL;
    collecting all;
    collecting_begin(c, &all, options);
    if (context_ok(c)) corpus_read_records(c, &all.corpus, in, format);
    return collecting_end(c, &all, in->path);
}

td_dataset *td_dataset_from_files(td_context *c, const td_tokenizer *tokenizer, const char *const *paths,
                                  size_t count, td_dataset_options options) {
    return collect_files(c, "dataset_from_files", paths, count, (collecting_options){tokenizer, options});
}
