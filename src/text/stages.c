// Running normalisers and splitters.
#include "text/stages.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    LONGEST_DECOMPOSITION = 18,
    POINT_BITS = 21,
    ARCHAIC_VOWEL = 0x11a7, // which utf8proc 2.8 loses after a Hangul syllable. It joins with nothing
};

static int ascending(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

// Puts the waiting marks in their canonical order. utf8proc's own sort is quadratic.
static void place_marks(stages_run *run) {
    if (run->marks.count > 1) qsort(run->marks.items, run->marks.count, sizeof(uint64_t), ascending);
    for (size_t i = 0; i < run->marks.count; i++)
        (void)LIST_PUSH(run->f, run->points, (int32_t)(run->marks.items[i] & ((1 << POINT_BITS) - 1)));
    run->marks.count = 0;
}

static void add_point(stages_run *run, int32_t point) {
    uint64_t order = (uint64_t)utf8proc_get_property(point)->combining_class << 56;
    if (order) {
        order |= (uint64_t)run->marks.count << POINT_BITS;
        (void)LIST_PUSH(run->f, run->marks, order | (uint64_t)point);
    } else {
        place_marks(run);
        (void)LIST_PUSH(run->f, run->points, point);
    }
}

static void append_in_form(stages_run *run, const normaliser *n, span text, byte_list *out) {
    utf8proc_option_t form = UTF8PROC_STABLE | (n->composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                             (n->compatible ? UTF8PROC_COMPAT : 0);
    run->points.count = 0;
    for (size_t at = 0; at < text.length; at += (size_t)character_at(text.bytes + at).length) {
        int32_t parts[LONGEST_DECOMPOSITION];
        ptrdiff_t count = utf8proc_decompose_char(character_at(text.bytes + at).point, parts,
                                                  LONGEST_DECOMPOSITION, form, NULL);
        for (ptrdiff_t i = 0; i < count && i < LONGEST_DECOMPOSITION; i++)
            add_point(run, parts[i]);
    }
    place_marks(run);
    if (failed(run->f) || !LIST_RESERVE(run->f, run->points, 1)) return; // for the NUL that ends the result
    ptrdiff_t length = utf8proc_reencode(run->points.items, (ptrdiff_t)run->points.count, form);
    append_bytes(run->f, out, (span){(const char *)run->points.items, (size_t)length});
}

// ASCII is in every form, and joins with nothing before it. So only the other runs need work, each with the
// character in front of it.
static void to_form(stages_run *run, const normaliser *n, span text, byte_list *out) {
    for (size_t at = 0, start, end; at < text.length; at = end) {
        for (start = at; start < text.length && (uint8_t)text.bytes[start] < 0x80;)
            start++;
        for (end = start; end < text.length;) {
            character next = character_at(text.bytes + end);
            if (next.length == 1 || (next.point == ARCHAIC_VOWEL && end > start)) break;
            end += (size_t)next.length;
        }
        start -= start > at;
        append_bytes(run->f, out, span_part(text, at, start));
        append_in_form(run, n, span_part(text, start, end), out);
    }
}

static void to_lowercase(failure *f, span text, byte_list *out) {
    for (size_t at = 0; at < text.length && LIST_RESERVE(f, *out, LONGEST_CHARACTER);) {
        character next = character_at(text.bytes + at);
        at += (size_t)next.length;
        out->count +=
            (size_t)utf8proc_encode_char(utf8proc_tolower(next.point), (uint8_t *)out->items + out->count);
        if (next.point == 0x130) append_bytes(f, out, span_of("\u0307")); // the dot of a dotted capital I
    }
}

static void replace(stages_run *run, const pattern *p, span content, span text, byte_list *out) {
    size_t done = 0;
    for (search s = {text}; pattern_next(run->f, p, &run->matching, &s); done = s.end) {
        append_bytes(run->f, out, span_part(text, done, s.start));
        append_bytes(run->f, out, content);
    }
    append_bytes(run->f, out, span_part(text, done, text.length));
}

static span stripped(const normaliser *n, span text, bool *at_start) {
    size_t start = n->left ? leading_space(text) : 0;
    if (start > 0) *at_start = false;
    text = span_part(text, start, text.length);
    return span_part(text, 0, text.length - (n->right ? trailing_space(text) : 0));
}

span normalise(stages_run *run, span text, bool continued, bool *at_start) {
    for (int i = 0; i < run->stages->normaliser_count && text.length > 0; i++) {
        const normaliser *n = &run->stages->normalisers[i];
        byte_list *out = &run->normalised[i % 2];
        out->count = 0;
        switch (n->kind) {
        case UNICODE_FORM: to_form(run, n, text, out); break;
        case LOWERCASE: to_lowercase(run->f, text, out); break;
        case REPLACE: replace(run, &n->pattern, span_of_list(&n->content), text, out); break;
        case STRIP: append_bytes(run->f, out, stripped(n, text, at_start)); break;
        case PREPEND:
            if (!continued) append_bytes(run->f, out, span_of_list(&n->content));
            append_bytes(run->f, out, text);
        }
        if (failed(run->f)) out->count = 0;
        text = span_of_list(out);
    }
    return text;
}

static span with_marks(stages_run *run, int stage, span text, bool at_start) {
    const splitter *s = &run->stages->splitters[stage];
    span mark = span_of(s->mark);
    bool prefixed = (s->prefix == PREFIX_ALWAYS || (s->prefix == PREFIX_FIRST && at_start)) &&
                    text.bytes[0] != ' ' && !span_starts_with(text, mark);
    if (!prefixed && s->mark[0] == ' ') return text;
    byte_list *out = &run->marked[stage];
    out->count = 0;
    if (prefixed) append_bytes(run->f, out, mark);
    replace(run, &(pattern){" ", 1, .literal = true}, mark, text, out);
    if (failed(run->f)) out->count = 0;
    return span_of_list(out);
}

static void split_from(stages_run *run, int stage, span text, size_t start, size_t end, bool at_start);

static void split_into_words(stages_run *run, int stage, span text, bool at_start) {
    size_t bounds[WORD_BATCH + 1] = {0};
    for (size_t count; bounds[0] < text.length && !failed(run->f); bounds[0] = bounds[count]) {
        count = run->stages->splitters[stage].find_words(text, bounds);
        if (stage + 1 == run->stages->splitter_count)
            run->take(run->user, text, bounds, count);
        else
            for (size_t i = 0; i < count; i++)
                split_from(run, stage + 1, text, bounds[i], bounds[i + 1], at_start);
    }
}

// A text is a row of segments, each a match or the gap between two. A piece is one or more of them.
typedef struct segments {
    stages_run *run;
    int stage;
    span text;
    bool at_start;
    size_t piece, end; // where the current piece begins, and where its latest segment ends
    bool matched;      // whether that segment is a match
} segments;

static void end_piece(segments *row) {
    if (row->run->stages->splitters[row->stage].behaviour != REMOVED || !row->matched)
        split_from(row->run, row->stage + 1, row->text, row->piece, row->end, row->at_start);
    row->piece = row->end;
}

static void add_segment(segments *row, size_t end, bool matched) {
    const splitter *s = &row->run->stages->splitters[row->stage];
    matched ^= s->inverted;
    bool joins = s->behaviour == CONTIGUOUS      ? matched == row->matched
                 : s->behaviour == WITH_PREVIOUS ? matched && !row->matched
                                                 : s->behaviour == WITH_NEXT && row->matched && !matched;
    if (!joins) end_piece(row);
    row->end = end, row->matched = matched;
}

static void split_at_matches(stages_run *run, int stage, span text, bool at_start) {
    segments row = {run, stage, text, at_start};
    const pattern *p = &run->stages->splitters[stage].pattern;
    for (search s = {text}; !failed(run->f) && pattern_next(run->f, p, &run->matching, &s);) {
        if (s.start > row.end) add_segment(&row, s.start, false);
        add_segment(&row, s.end, true);
    }
    if (row.end < text.length) add_segment(&row, text.length, false);
    end_piece(&row);
}

// Runs the splitters from number `stage` on, over part of a text.
static void split_from(stages_run *run, int stage, span text, size_t start, size_t end, bool at_start) {
    if (start == end || failed(run->f)) return;
    if (stage == run->stages->splitter_count) {
        run->take(run->user, text, (size_t[]){start, end}, 1);
        return;
    }
    const splitter *s = &run->stages->splitters[stage];
    at_start &= start == 0;
    span piece = with_marks(run, stage, span_part(text, start, end), at_start);
    if (s->find_words)
        split_into_words(run, stage, piece, at_start);
    else if (s->pattern.source || s->pattern.accepts)
        split_at_matches(run, stage, piece, at_start);
    else
        split_from(run, stage + 1, piece, 0, piece.length, at_start);
}

void split(stages_run *run, span text, bool at_start) {
    split_from(run, 0, text, 0, text.length, at_start);
}

void stages_run_free(stages_run *run) {
    td_free(run->normalised[0].items);
    td_free(run->normalised[1].items);
    for (int i = 0; i < MAX_STAGES; i++)
        td_free(run->marked[i].items);
    td_free(run->points.items);
    td_free(run->marks.items);
    match_memory_free(run->matching);
}
