// Reading the "normalizer" and "pre_tokenizer" of a tokenizer.json.
#include "base/numbers.h"
#include "text/stages.h"

bool stage_is(json stage, const char *type) {
    return strcmp(json_text(json_field(stage, "type")), type) == 0;
}

void stage_refuse(json stage, const char *those_known) {
    json_fail(stage, TD_ERROR_UNSUPPORTED, "is %.60s, which Treadle lacks; it has %s",
              json_text(json_field(stage, "type")), those_known);
}

static bool has_room(json stage, int count) {
    return count < MAX_STAGES ||
           json_fail(stage, TD_ERROR_UNSUPPORTED, "is past the limit of %d stages", MAX_STAGES);
}

static void read_normaliser(stages *s, json stage) {
    if (stage_is(stage, "Sequence")) {
        json list = json_field(stage, "normalizers");
        for (size_t i = 0; i < json_count(list); i++)
            read_normaliser(s, json_item(list, i));
        return;
    }
    if (!has_room(stage, s->normaliser_count)) return;
    normaliser *n = &s->normalisers[s->normaliser_count++];
    if (stage_is(stage, "NFC") || stage_is(stage, "NFD") || stage_is(stage, "NFKC") ||
        stage_is(stage, "NFKD")) {
        const char *form = json_text(json_field(stage, "type"));
        *n = (normaliser){UNICODE_FORM, strchr(form, 'C'), strchr(form, 'K')};
    } else if (stage_is(stage, "Lowercase")) {
        n->kind = LOWERCASE;
    } else if (stage_is(stage, "Prepend")) {
        n->kind = PREPEND;
        append_bytes(stage.f, &n->content, json_span(json_field(stage, "prepend")));
    } else if (stage_is(stage, "Replace")) {
        *n = (normaliser){REPLACE, .pattern = pattern_read(json_field(stage, "pattern"))};
        append_bytes(stage.f, &n->content, json_span(json_field(stage, "content")));
    } else if (stage_is(stage, "Strip")) {
        *n = (normaliser){STRIP, .left = json_boolean(json_field(stage, "strip_left")),
                          .right = json_boolean(json_field(stage, "strip_right"))};
    } else {
        stage_refuse(stage, "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace and Strip");
    }
}

// The position of a field's text among `choices`.
static int read_choice(json field, const char *const *choices, size_t count, const char *fallback) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(json_text_or(field, fallback), choices[i]) == 0) return (int)i;
    return json_fail(field, TD_ERROR_UNSUPPORTED, "is %.60s, which Treadle lacks", json_text(field));
}

static split_behaviour read_behaviour(json stage) {
    static const char *const behaviours[] = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                             "Contiguous"};
    return (split_behaviour)read_choice(json_field(stage, "behavior"), behaviours, LENGTH(behaviours),
                                        "Isolated");
}

static void read_split(splitter *s, json stage) {
    s->pattern = pattern_read(json_field(stage, "pattern"));
    s->behaviour = read_behaviour(stage);
    s->inverted = json_boolean_or(json_field(stage, "invert"), false);
    if (!keeps_matches_apart(s)) return;
    s->find_words = pattern_is(&s->pattern, false, GPT2_PATTERN)     ? find_gpt2_words
                    : pattern_is(&s->pattern, false, LLAMA3_PATTERN) ? find_llama3_words
                    : pattern_is(&s->pattern, false, QWEN2_PATTERN)  ? find_qwen2_words
                                                                     : NULL;
}

static void read_metaspace(splitter *s, json stage) {
    static const char *const schemes[] = {"never", "first", "always"};
    json replacement = json_field(stage, "replacement");
    span mark = json_span(replacement);
    if (!*mark.bytes || mark.length != (size_t)character_at(mark.bytes).length) {
        json_fail(replacement, TD_ERROR_FORMAT, "must be one character");
        return;
    }
    memcpy(s->mark, mark.bytes, mark.length + 1);
    s->prefix =
        (prefixing)read_choice(json_field(stage, "prepend_scheme"), schemes, LENGTH(schemes), "always");
    if (!json_boolean_or(json_field(stage, "add_prefix_space"), true)) s->prefix = PREFIX_NEVER;
    s->behaviour = WITH_NEXT;
    if (json_boolean_or(json_field(stage, "split"), true)) s->pattern = pattern_of_literal(stage.f, mark);
}

static void read_splitter(stages *all, json stage) {
    if (stage_is(stage, "Sequence")) {
        json list = json_field(stage, "pretokenizers");
        for (size_t i = 0; i < json_count(list); i++)
            read_splitter(all, json_item(list, i));
        return;
    }
    if (all->byte_level)
        json_fail(stage, TD_ERROR_UNSUPPORTED, "follows ByteLevel, which Treadle takes only last");
    if (!has_room(stage, all->splitter_count)) return;
    splitter *s = &all->splitters[all->splitter_count++];
    *s = (splitter){.mark = " "};
    if (stage_is(stage, "ByteLevel")) {
        all->byte_level = true;
        if (json_boolean_or(json_field(stage, "add_prefix_space"), true)) s->prefix = PREFIX_ALWAYS;
        if (json_boolean_or(json_field(stage, "use_regex"), true)) s->find_words = find_gpt2_words;
        if (!s->prefix && !s->find_words) all->splitter_count--; // the BPE spells the bytes itself
    } else if (stage_is(stage, "Split")) {
        read_split(s, stage);
    } else if (stage_is(stage, "Metaspace")) {
        read_metaspace(s, stage);
    } else if (stage_is(stage, "Digits")) {
        s->pattern.accepts = is_number;
        s->behaviour = json_boolean_or(json_field(stage, "individual_digits"), false) ? ISOLATED : CONTIGUOUS;
    } else if (stage_is(stage, "Punctuation")) {
        s->pattern.accepts = is_punctuation;
        s->behaviour = read_behaviour(stage);
    } else if (stage_is(stage, "WhitespaceSplit")) {
        s->pattern.accepts = is_white_space;
        s->behaviour = REMOVED;
    } else {
        stage_refuse(stage, "ByteLevel, Split, Metaspace, Digits, Punctuation and WhitespaceSplit");
    }
}

bool marks_spaces(const normaliser *n) {
    return n->kind == REPLACE && pattern_is(&n->pattern, true, " ") &&
           span_equals(span_of_list(&n->content), span_of(SPACE_MARK));
}

void stages_read(stages *s, json root) {
    json normalisers = json_field(root, "normalizer"), splitters = json_field(root, "pre_tokenizer");
    if (json_present(normalisers)) read_normaliser(s, normalisers);
    if (json_present(splitters)) read_splitter(s, splitters);
}

void stages_free(stages *s) {
    for (int i = 0; i < s->normaliser_count; i++) {
        pattern_free(&s->normalisers[i].pattern);
        td_free(s->normalisers[i].content.items);
    }
    for (int i = 0; i < s->splitter_count; i++)
        pattern_free(&s->splitters[i].pattern);
}
