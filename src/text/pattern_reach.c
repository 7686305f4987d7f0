// Reading a regular expression's syntax, for how far a match can reach. What is not understood here counts as
// reaching anywhere.
#include "text/pattern.h"

// Of some part of an expression.
typedef struct reach {
    bool takes_space; // it may take U+0020
    bool takes_word;  // it may take something that is not white space
    bool unbounded;   // it may take that and then a space, or depend on what lies around it
} reach;

static const reach ANYWHERE = {.unbounded = true};

static bool accept(span *rest, const char *start) {
    bool found = span_starts_with(*rest, span_of(start));
    if (found) *rest = span_part(*rest, strlen(start), rest->length);
    return found;
}

static bool begins_with_any(span rest, const char *bytes) {
    return rest.length > 0 && rest.bytes[0] && strchr(bytes, rest.bytes[0]);
}

static void pass_character(span *rest) {
    if (rest->length > 0) *rest = span_part(*rest, (size_t)character_at(rest->bytes).length, rest->length);
}

static void pass_through(span *rest, const char *closing) {
    while (rest->length > 0 && !accept(rest, closing)) {
        accept(rest, "\\");
        pass_character(rest);
    }
}

// Passes a literal, an escape or a class that stands for one character, and says whether there was one.
static bool pass_atom(span *rest) {
    if (accept(rest, "[")) {
        accept(rest, "^");
        accept(rest, "]");
        pass_through(rest, "]");
    } else if (accept(rest, "\\p{") || accept(rest, "\\P{") || accept(rest, "\\x{")) {
        pass_through(rest, "}");
    } else if (accept(rest, "\\") ? begins_with_any(*rest, "sSdDrntf\\^$.|?*+()[]{}-/'\" ")
                                  : !begins_with_any(*rest, "^$?*+{(")) {
        pass_character(rest);
    } else {
        return false;
    }
    return true;
}

// PCRE2 itself says what the atom takes.
static reach reach_of_atom(failure *f, span atom) {
    failure trial = {0};
    match_memory *memory = NULL;
    pattern p = pattern_of_regex((json){&trial, .source = ""}, atom);
    reach r = {!failed(&trial) && pattern_next(&trial, &p, &memory, &(search){span_of(" ")}),
               !span_equals(atom, span_of("\\s")) && !span_equals(atom, span_of(" "))};
    match_memory_free(memory);
    pattern_free(&p);
    if (trial.status == TD_ERROR_MEMORY) fail(f, trial.status, "%s", trial.message);
    return failed(&trial) ? ANYWHERE : r;
}

static reach read_choices(failure *f, span *rest, bool *takes_any_space);

// These two look ahead, but see a space as they see the end of the text, or never come to it after a word.
static reach read_item(failure *f, span *rest) {
    if (accept(rest, "(?!\\S)")) return (reach){0};
    if (accept(rest, "\\s+$")) return (reach){.takes_space = true};
    span start = *rest;
    if (accept(rest, "(?:") || accept(rest, "(?i:") || accept(rest, "(")) {
        reach inside = read_choices(f, rest, &(bool){false});
        return accept(rest, ")") ? inside : ANYWHERE;
    }
    return pass_atom(rest) ? reach_of_atom(f, span_part(start, 0, start.length - rest->length)) : ANYWHERE;
}

static reach followed(reach first, reach second) {
    return (reach){first.takes_space || second.takes_space, first.takes_word || second.takes_word,
                   first.unbounded || second.unbounded || (first.takes_word && second.takes_space)};
}

static reach read_repeated(failure *f, span *rest) {
    reach item = read_item(f, rest);
    bool repeats = accept(rest, "*") || accept(rest, "+");
    if (!repeats && accept(rest, "{")) {
        while (begins_with_any(*rest, "0123456789,"))
            pass_character(rest);
        if (!(repeats = accept(rest, "}"))) return ANYWHERE;
    }
    if ((repeats || accept(rest, "?")) && !accept(rest, "?")) accept(rest, "+"); // lazy or possessive
    return repeats ? followed(item, item) : item;
}

// PCRE2 has compiled the expression, which bounds its nesting.
static reach read_choices(failure *f, span *rest, bool *takes_any_space) {
    reach all = {0};
    do {
        span start = *rest;
        reach one = {0};
        while (rest->length > 0 && !one.unbounded && !begins_with_any(*rest, "|)"))
            one = followed(one, read_repeated(f, rest));
        *takes_any_space |= span_equals(span_part(start, 0, start.length - rest->length), span_of("\\s+"));
        all = (reach){all.takes_space || one.takes_space, all.takes_word || one.takes_word, one.unbounded};
    } while (!all.unbounded && accept(rest, "|"));
    return all;
}

gap_conduct pattern_at_gaps(failure *f, const pattern *p) {
    enum { LONGEST = 4096 }; // each atom takes a compilation
    span rest = {p->source, p->length};
    bool takes_any_space = false;
    if (!p->code || p->length > LONGEST || read_choices(f, &rest, &takes_any_space).unbounded ||
        rest.length > 0)
        return MAY_CROSS_GAPS;
    return takes_any_space ? SPLITS_AT_GAPS : STOPS_AT_GAPS;
}
