// Where a text can be cut without changing its ids, which lets it be streamed and shared among threads.
//
// A cut lies in a gap of one space or one line feed, between a character that is not white space and a
// letter: before the space, or after the line feed. Every stage must be known to end a word there, and to
// look no further. A tokenizer with any other stage takes each text whole.
#include <utf8proc.h>

#include "text/tokenizer.h"

// Whether no merge joins a SPACE_MARK to something else on its left, so that words can be merged apart.
static bool marks_begin_words(const bpe *b) {
    span mark = span_of(SPACE_MARK);
    bool apart = !b->byte_level && !b->ignore_merges && bpe_find(b, mark) != NO_TOKEN;
    for (size_t i = 0; apart && i < b->merges.count; i++)
        apart = !span_starts_with(bpe_spelling(b, b->merges.items[i].right), mark) ||
                span_ends_with(bpe_spelling(b, b->merges.items[i].left), mark);
    return apart;
}

// Whether it only sets apart characters that are neither space nor SPACE_MARK.
static bool splits_within_words(const splitter *s) {
    const pattern *p = &s->pattern;
    return (s->behaviour == ISOLATED || s->behaviour == CONTIGUOUS) &&
           (p->accepts == is_number || p->accepts == is_punctuation ||
            pattern_is(p, false, DEEPSEEK3_NUMBERS) || pattern_is(p, false, DEEPSEEK3_SCRIPTS));
}

static cut_rules rules_of_stages(failure *f, const stages *all) {
    bool known = true, known_at_lines = true, marked = false, prefixed = false, at_spaces = false,
         at_lines = false;
    for (int i = 0; i < all->normaliser_count; i++) {
        const normaliser *n = &all->normalisers[i];
        known &= n->kind != STRIP && (n->kind != REPLACE || marks_spaces(n));
        marked |= n->kind == REPLACE;
        prefixed |= n->kind == PREPEND;
    }
    for (int i = 0; i < all->splitter_count; i++) {
        const splitter *s = &all->splitters[i];
        bool isolates = s->behaviour == ISOLATED;
        known &= s->mark[0] == ' ' || strcmp(s->mark, SPACE_MARK) == 0;
        known &= s->prefix == PREFIX_NEVER || !marked || s->mark[0] != ' ';
        marked |= s->mark[0] != ' ';
        prefixed |= s->prefix != PREFIX_NEVER;
        if (s->find_words == find_marked_words ||
            (pattern_is(&s->pattern, true, SPACE_MARK) && s->behaviour == WITH_NEXT && !s->inverted)) {
            at_spaces |= marked;
        } else if (s->find_words || (isolates && pattern_is(&s->pattern, false, DEEPSEEK3_WORDS))) {
            known &= !marked;
            at_spaces = at_lines = true;
        } else if (s->pattern.accepts == is_white_space) {
            known &= !marked;
            at_spaces = at_lines = true;
        } else if ((s->pattern.accepts || s->pattern.source) && !splits_within_words(s)) {
            gap_conduct conduct = pattern_at_gaps(f, &s->pattern);
            known &= !marked && keeps_matches_apart(s) && conduct != MAY_CROSS_GAPS;
            at_spaces |= conduct == SPLITS_AT_GAPS;
            known_at_lines = false;
        }
    }
    return (cut_rules){.before_space = known && at_spaces,
                       .after_line = known && known_at_lines && at_lines && !prefixed};
}

// No cut may fall inside an added token, at its end, or in the space that it strips.
static void keep_clear_of(td_tokenizer *t, json added) {
    cut_rules *rules = &t->cuts;
    span content = json_span(json_field(added, "content"));
    bool strips_left = json_boolean_or(json_field(added, "lstrip"), false);
    bool strips_right = json_boolean_or(json_field(added, "rstrip"), false);
    bool single_word = json_boolean_or(json_field(added, "single_word"), false);
    if (strips_left || strips_right || single_word) t->added_look_around = true;
    if (strips_left || memchr(content.bytes, '\n', content.length)) rules->after_line = false;
    if (single_word && content.bytes[0] == ' ') rules->before_space = false;
    for (size_t i = 0; i < content.length; i++)
        if (i + 1 == content.length || content.bytes[i + 1] == ' ')
            rules->not_after[(uint8_t)content.bytes[i]] = true;

    // What a normaliser makes of a character is known here only for ASCII, up to its case.
    bool special = json_boolean_or(json_field(added, "special"), false);
    if (t->stages.normaliser_count == 0 || !json_boolean_or(json_field(added, "normalized"), !special))
        return;
    for (size_t i = 0; i < content.length; i++)
        if ((uint8_t)content.bytes[i] >= 0x80 || single_word) rules->before_space = rules->after_line = false;
    for (int byte = 0; byte < BYTE_COUNT; byte++)
        rules->not_after[byte] |= byte >= 0x80 || rules->not_after[byte ^ 0x20];
}

static bool is_bytewise(const td_tokenizer *t) {
    const stages *all = &t->stages;
    bool bytewise = all->byte_level && !t->added_look_around && t->bpe.merges.count == 0 &&
                    !t->bpe.ignore_merges && all->normaliser_count == 0 && all->splitter_count <= 1 &&
                    (all->splitter_count == 0 || (all->splitters[0].find_words && !all->splitters[0].prefix));
    for (int byte = 0; byte < BYTE_COUNT; byte++)
        bytewise &= t->bpe.byte_ids[byte] != NO_TOKEN;
    return bytewise;
}

void cuts_choose(td_tokenizer *t, json added) {
    if (marks_begin_words(&t->bpe))
        t->stages.splitters[t->stages.splitter_count++] = (splitter){" ", .find_words = find_marked_words};
    t->cuts = rules_of_stages(added.f, &t->stages);
    for (size_t i = 0; i < json_count(added); i++)
        keep_clear_of(t, json_item(added, i));
    t->bytewise = is_bytewise(t);
}

// Whether the bytes from `start` begin with a whole character, and which.
static bool read_character(span text, size_t start, int32_t *point) {
    return utf8proc_iterate((const uint8_t *)text.bytes + start, (ptrdiff_t)(text.length - start), point) > 0;
}

static bool is_clean_gap(const cut_rules *rules, span text, size_t gap) {
    size_t start = gap - 1;
    while (start > 0 && gap - start < LONGEST_CHARACTER && continues_character(text.bytes[start]))
        start--;
    int32_t before, after;
    return !rules->not_after[(uint8_t)text.bytes[gap - 1]] && read_character(text, start, &before) &&
           !is_white_space(before) && before != character_at(SPACE_MARK).point &&
           read_character(text, gap + 1, &after) && class_of(after) == CLASS_LETTER &&
           !utf8proc_get_property(after)->decomp_type;
}

// The last place that is not inside what may be an added token.
static size_t before_begun_tokens(const td_tokenizer *t, span text) {
    for (size_t id = 0; id < t->bpe.tokens.count; id++) {
        span content = bpe_spelling(&t->bpe, (int32_t)id);
        size_t begun =
            t->bpe.tokens.items[id].added ? begun_at_end(text.bytes, text.length, content.bytes) : 0;
        if (begun > 0) text.length -= begun, id = SIZE_MAX;
    }
    return text.length;
}

size_t td_tokenizer_settled(const td_tokenizer *tokenizer, const char *text, size_t length) {
    if (!tokenizer || !text) return 0;
    span all = {text, length};
    if (tokenizer->bytewise) return before_begun_tokens(tokenizer, all);
    const cut_rules *rules = &tokenizer->cuts;
    for (size_t gap = length > 2 ? length - 2 : 0; gap > 0; gap--) {
        bool allowed = text[gap] == ' ' ? rules->before_space : text[gap] == '\n' && rules->after_line;
        if (allowed && is_clean_gap(rules, all, gap)) return gap + (text[gap] == '\n');
    }
    return 0;
}
