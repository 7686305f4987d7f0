// Finding added tokens.
#include "text/added.h"

struct added_node {
    char byte;
    uint32_t child, sibling;
    added_token token; // that ends here; its id is NO_TOKEN if none does
};

static struct added_node *node_at(const added_tokens *set, uint32_t number) {
    return &set->nodes.items[number - 1];
}

// The link to the node for `byte` among the siblings from `link` on, or the empty link after them.
static uint32_t *link_for(const added_tokens *set, uint32_t *link, char byte) {
    while (*link && node_at(set, *link)->byte != byte)
        link = &node_at(set, *link)->sibling;
    return link;
}

bool added_insert(failure *f, added_tokens *set, span content, added_token added) {
    if (content.length == 0) return true;
    if (!LIST_RESERVE(f, set->nodes, content.length)) return false;
    uint32_t *link = &set->roots[(uint8_t)content.bytes[0]];
    if (!*link) set->root_count++, set->last_root = content.bytes[0];
    for (size_t i = 0; i < content.length; i++) {
        if (i > 0) link = link_for(set, &node_at(set, *link)->child, content.bytes[i]);
        if (*link) continue;
        set->nodes.items[set->nodes.count++] = (struct added_node){content.bytes[i], .token.id = NO_TOKEN};
        *link = (uint32_t)set->nodes.count;
    }
    node_at(set, *link)->token = added;
    return true;
}

void added_free(added_tokens *set) {
    td_free(set->nodes.items);
}

// Where a token may begin, from `at` on; or the text's length.
static size_t next_candidate(const added_tokens *set, span text, size_t at) {
    if (set->root_count <= 1) {
        const char *found =
            set->root_count ? memchr(text.bytes + at, set->last_root, text.length - at) : NULL;
        return found ? (size_t)(found - text.bytes) : text.length;
    }
    while (at < text.length && !set->roots[(uint8_t)text.bytes[at]])
        at++;
    return at;
}

static const added_token *longest_at(const added_tokens *set, span text, size_t at, size_t *end) {
    const added_token *longest = NULL;
    for (uint32_t number = set->roots[(uint8_t)text.bytes[at]]; number;) {
        struct added_node *node = node_at(set, number);
        at++;
        if (node->token.id != NO_TOKEN) longest = &node->token, *end = at;
        number = at < text.length ? *link_for(set, &node->child, text.bytes[at]) : 0;
    }
    return longest;
}

static bool touches_word(span text, size_t start, size_t end) {
    return (start > 0 && is_word_character(character_before(text.bytes + start).point)) ||
           (end < text.length && is_word_character(character_at(text.bytes + end).point));
}

bool added_next(const added_tokens *set, added_search *s) {
    span text = s->text;
    if (s->ended) return false;
    for (size_t start; (start = next_candidate(set, text, s->scanned)) < text.length;) {
        size_t end = start + 1;
        const added_token *found = longest_at(set, text, start, &end);
        s->scanned = end;
        if (!found || (s->literal && found->special) ||
            (found->single_word && touches_word(text, start, end)))
            continue;
        s->before = span_part(text, s->taken, start > s->taken ? start : s->taken);
        if (found->strip_left) s->before.length -= trailing_space(s->before);
        s->taken = end + (found->strip_right ? leading_space(span_part(text, end, text.length)) : 0);
        s->id = found->id;
        return true;
    }
    s->before = span_part(text, s->taken, text.length);
    s->id = NO_TOKEN;
    return s->ended = true;
}
