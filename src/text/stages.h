// The stages that a text passes on its way to being words: normalisers, and then splitters.
#pragma once

#include "text/pattern.h"

enum { MAX_STAGES = 16, LONGEST_CHARACTER = 4 };

typedef enum normaliser_kind { UNICODE_FORM, LOWERCASE, PREPEND, REPLACE, STRIP } normaliser_kind;

typedef struct normaliser {
    normaliser_kind kind;
    bool composed, compatible; // UNICODE_FORM
    bool left, right;          // STRIP
    pattern pattern;           // REPLACE
    byte_list content;         // PREPEND, REPLACE
} normaliser;

// What becomes of a match, in the order of `tokenizers`' names for it.
typedef enum split_behaviour { ISOLATED, REMOVED, WITH_PREVIOUS, WITH_NEXT, CONTIGUOUS } split_behaviour;

typedef enum prefixing { PREFIX_NEVER, PREFIX_FIRST, PREFIX_ALWAYS } prefixing;

// It turns each space into `mark`, puts a mark in front of a piece that lacks one, and splits. Any of the
// three may be left out.
typedef struct splitter {
    char mark[LONGEST_CHARACTER + 1]; // " " leaves spaces as they are
    prefixing prefix;
    pattern pattern;
    split_behaviour behaviour;
    bool inverted;
    word_finder *find_words; // does the pattern's work, if it is set
} splitter;

// Whether each match of its pattern becomes a piece by itself.
static inline bool keeps_matches_apart(const splitter *s) {
    return s->behaviour == ISOLATED || (s->behaviour == REMOVED && s->inverted);
}

// Its zero value is empty, and stages_free releases it.
typedef struct stages {
    normaliser normalisers[MAX_STAGES];
    splitter splitters[MAX_STAGES + 1]; // the last place is for one that the BPE implies
    int normaliser_count, splitter_count;
    bool byte_level;
} stages;

// From a tokenizer.json's root.
void stages_read(stages *s, json root);
void stages_free(stages *s);

// Whether a stage has that "type"; and failing because Treadle lacks its type.
bool stage_is(json stage, const char *type);
void stage_refuse(json stage, const char *those_known);

// Whether it replaces each space with SPACE_MARK.
bool marks_spaces(const normaliser *n);

// Receives `count` words of `text`. Word i runs from bounds[i] to bounds[i + 1].
typedef void word_taker(void *user, span text, const size_t *bounds, size_t count);

// One thread's passage through the stages. Set the first four, and release it with stages_run_free.
typedef struct stages_run {
    failure *f;
    const stages *stages;
    word_taker *take;
    void *user;

    byte_list normalised[2], marked[MAX_STAGES];
    LIST(int32_t) points;
    LIST(uint64_t) marks; // each a combining class, a position and a code point
    match_memory *matching;
} stages_run;

// The result lives until the next call. `*at_start` says whether the text begins its document, and is cleared
// if that beginning is stripped. Nothing is prepended to a `continued` text.
span normalise(stages_run *run, span text, bool continued, bool *at_start);

// Hands the words of a normalised text to `take`.
void split(stages_run *run, span text, bool at_start);

void stages_run_free(stages_run *run);
