// Finishing a tokenizer from its description: a tokenizer.json, less the vocabulary and the merges.
#include "base/numbers.h"
#include "tensor/context.h"
#include "text/tokenizer.h"

static void read_model_options(bpe *b, json model) {
    json unknown = json_field(model, "unk_token"), dropout = json_field(model, "dropout");
    b->ignore_merges = json_boolean_or(json_field(model, "ignore_merges"), false);
    b->byte_fallback = json_boolean_or(json_field(model, "byte_fallback"), false);
    b->fuse_unknown = json_boolean_or(json_field(model, "fuse_unk"), false);
    b->unknown = json_present(unknown) ? bpe_find(b, json_span(unknown)) : NO_TOKEN;
    if (json_present(unknown) && b->unknown == NO_TOKEN && !b->byte_level)
        json_fail(unknown, TD_ERROR_FORMAT, "is not in the vocabulary");
    if (json_number_or(dropout, 0) != 0)
        json_fail(dropout, TD_ERROR_UNSUPPORTED, "is set, and Treadle does not drop merges at random");
    json affixes[] = {json_field(model, "continuing_subword_prefix"),
                      json_field(model, "end_of_word_suffix")};
    for (size_t i = 0; i < LENGTH(affixes); i++)
        if (*json_text_or(affixes[i], ""))
            json_fail(affixes[i], TD_ERROR_UNSUPPORTED, "is set, and Treadle does not mark parts of words");
}

// As in `tokenizers`, a token that the model has keeps that id, and the others are numbered on from the
// model.
static void read_added_tokens(td_tokenizer *t, json list) {
    stages_run run = {list.f, &t->stages};
    int32_t next_id = (int32_t)t->bpe.ids.count;
    for (size_t i = 0; i < json_count(list) && !failed(list.f); i++) {
        json item = json_item(list, i);
        span content = json_span(json_field(item, "content"));
        added_token added = {
            bpe_find(&t->bpe, content),
            json_boolean_or(json_field(item, "special"), false),
            json_boolean_or(json_field(item, "single_word"), false),
            json_boolean_or(json_field(item, "lstrip"), false),
            json_boolean_or(json_field(item, "rstrip"), false),
        };
        if (content.length == 0) continue;
        if (added.id == NO_TOKEN) {
            added.id = next_id;
            if (added.id >= MAX_TOKENS || bpe_has_id(&t->bpe, added.id))
                json_fail(item, TD_ERROR_FORMAT, "comes next at id %d, which is not free", added.id);
            if (failed(list.f) || !bpe_add_token(list.f, &t->bpe, added.id, content, false)) break;
        }
        if (added.id >= next_id) next_id = added.id + 1;
        t->bpe.tokens.items[added.id].added = true;
        t->bpe.tokens.items[added.id].special = added.special;
        if (json_boolean_or(json_field(item, "normalized"), !added.special))
            added_insert(list.f, &t->normalised_added, normalise(&run, content, false, &(bool){true}), added);
        else
            added_insert(list.f, &t->raw_added, content, added);
    }
    stages_run_free(&run);
}

static void push_id(const td_tokenizer *t, id_list *ids, json id) {
    int64_t value = json_integer(id, 0, INT32_MAX);
    if (!bpe_has_id(&t->bpe, value)) json_fail(id, TD_ERROR_FORMAT, "is not the id of a token");
    (void)LIST_PUSH(id.f, *ids, (int32_t)value);
}

static void read_template(td_tokenizer *t, json stage) {
    json single = json_field(stage, "single");
    int texts = 0;
    for (size_t i = 0; i < json_count(single); i++) {
        json special = json_field(json_item(single, i), "SpecialToken");
        texts += !json_present(special);
        if (!json_present(special)) continue;
        const char *name = json_text(json_field(special, "id"));
        json ids = json_field(json_field(json_field(stage, "special_tokens"), name), "ids");
        for (size_t k = 0; json_expect(ids, json_type_array) && k < json_count(ids); k++)
            push_id(t, texts ? &t->after : &t->before, json_item(ids, k));
    }
    if (texts != 1) json_fail(single, TD_ERROR_UNSUPPORTED, "must hold the text once");
}

static void read_post_processor(td_tokenizer *t, json stage) {
    if (!json_present(stage) || stage_is(stage, "ByteLevel")) return; // which only moves offsets
    if (stage_is(stage, "Sequence")) {
        json list = json_field(stage, "processors");
        for (size_t i = 0; i < json_count(list); i++)
            read_post_processor(t, json_item(list, i));
    } else if (t->before.count || t->after.count) {
        json_fail(stage, TD_ERROR_UNSUPPORTED, "is a second stage that adds tokens");
    } else if (stage_is(stage, "TemplateProcessing")) {
        read_template(t, stage);
    } else if (stage_is(stage, "RobertaProcessing") || stage_is(stage, "BertProcessing")) {
        push_id(t, &t->before, json_item(json_field(stage, "cls"), 1));
        push_id(t, &t->after, json_item(json_field(stage, "sep"), 1));
    } else {
        stage_refuse(stage, "ByteLevel, TemplateProcessing, RobertaProcessing and BertProcessing");
    }
}

static int32_t first_found(const td_tokenizer *t, const char *const *spellings) {
    for (; *spellings; spellings++) {
        int32_t id = tokenizer_find(t, span_of(*spellings));
        if (id != NO_TOKEN && t->bpe.tokens.items[id].added) return id;
    }
    return NO_TOKEN;
}

static void guess_start_and_end(td_tokenizer *t) {
    static const char *const ends[] = {
        END_TOKEN, "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>", "[EOS]", NULL};
    t->start = t->before.count ? t->before.items[0] : NO_TOKEN;
    t->end = t->after.count ? t->after.items[t->after.count - 1] : first_found(t, ends);
}

td_tokenizer *tokenizer_finish(td_context *c, td_tokenizer *t, json description) {
    if (context_ok(c)) {
        stages_read(&t->stages, description);
        t->bpe.byte_level = t->stages.byte_level;
        read_model_options(&t->bpe, json_field(description, "model"));
        read_added_tokens(t, json_field(description, "added_tokens"));
        read_post_processor(t, json_field(description, "post_processor"));
        decoder_read(t, json_field(description, "decoder"));
        t->description = json_format(description);
    }
    if (context_ok(c) && bpe_finish(&c->failure, &t->bpe)) {
        guess_start_and_end(t);
        cuts_choose(t, json_field(description, "added_tokens"));
    }
    if (context_ok(c)) return t;
    td_tokenizer_destroy(t);
    return NULL;
}
