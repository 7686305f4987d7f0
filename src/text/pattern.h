// What a stage searches a text for.
#pragma once

#include "format/json.h"
#include "text/word_ends.h"

// One of `literal`, `code` and `accepts` is set. pattern_free releases it.
typedef struct pattern {
    char *source; // the literal or the regular expression
    size_t length;
    bool literal;
    struct pcre2_real_code_8 *code;
    bool (*accepts)(int32_t point); // a single character
} pattern;

// A JSON string, which may hold NULs.
span json_span(json text);

pattern pattern_of_literal(failure *f, span text);

// Fails on `place` if PCRE2 cannot read the expression, or would read it otherwise than `tokenizers` does.
pattern pattern_of_regex(json place, span expression);

// From {"String": ...} or {"Regex": ...}.
pattern pattern_read(json description);
void pattern_free(pattern *p);

static inline bool pattern_is(const pattern *p, bool literal, const char *source) {
    return p->source && p->literal == literal && span_equals((span){p->source, p->length}, span_of(source));
}

// PCRE2's working memory for one thread. It starts as NULL.
typedef struct pcre2_real_match_data_8 match_memory;
void match_memory_free(match_memory *memory);

// Set `text`, and leave the rest zero.
typedef struct search {
    span text;
    size_t start, end; // of the latest match
    bool begun;
} search;

// Moves on to the next match, and says whether there is one.
bool pattern_next(failure *f, const pattern *p, match_memory **memory, search *s);

// What a regular expression does where a space follows something that is not white space (pattern_reach.c).
typedef enum gap_conduct {
    MAY_CROSS_GAPS,
    STOPS_AT_GAPS,  // the matches on each side do not depend on the other
    SPLITS_AT_GAPS, // and one begins at the space
} gap_conduct;

gap_conduct pattern_at_gaps(failure *f, const pattern *p);
