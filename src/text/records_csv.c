// Records in CSV or TSV, through libcsv. The separator is the one under which the header makes sense.
#include <csv.h>

#include "base/numbers.h"
#include "tensor/context.h"
#include "text/reader.h"
#include "text/record_fields.h"

enum {
    STRICT = CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL,
    NO_SEPARATOR = 0xff,      // a byte that UTF-8 lacks
    HEADER_BYTES = 256 << 10, // within which the header ends
    MOST_TITLES = 16,         // rows of one cell above it
};

typedef struct sheet {
    record_source *source; // NULL while a separator is on trial, when it reads only the header
    const column_names *columns;
    struct csv_parser parser;
    int64_t line, row_line;

    heading header; // if none makes a record, the likeliest row
    int64_t header_line;
    enum { SEEKING, FOUND, NOT_FOUND } state;
    int titles;
    size_t padded; // of the last row that was tried as the header, the cells that begin with a space
    size_t places[FIELD_COUNT + 1], width;

    heading row; // before the header
    size_t cells;
    bool filled, too_wide;
    json_object *values[FIELD_COUNT];
} sheet;

static int is_never_space(unsigned char byte) {
    (void)byte;
    return false;
}

static int is_plain_space(unsigned char byte) {
    return byte == ' ';
}

static void keep_cell(sheet *t, span text) {
    bool blank = leading_space(text) == text.length;
    t->filled |= !blank;
    t->too_wide |= !blank && t->cells >= t->width;
    for (record_field field = 0; field < FIELD_COUNT; field++) {
        if (!t->header.has[field] || t->places[field] != t->cells) continue;
        t->values[field] = json_object_new_string_len(text.bytes, (int)text.length);
        if (!t->values[field])
            td_fail(t->source->c, TD_ERROR_MEMORY, "%s: out of memory", t->source->in->path);
    }
}

static void take_cell(void *bytes, size_t length, void *user) {
    sheet *t = user;
    span text = {bytes ? bytes : "", length};
    if (t->state == SEEKING) {
        t->places[heading_add(&t->row, t->columns, text)] = t->cells;
        t->padded = t->cells == 0 ? 0 : t->padded + span_starts_with(text, span_of(" "));
    } else if (t->source) {
        keep_cell(t, text);
    }
    t->cells++;
    for (size_t i = 0; i < length; i++)
        t->line += text.bytes[i] == '\n';
}

static void consider_as_header(sheet *t) {
    if (heading_form(&t->row, t->columns) != FIELD_COUNT)
        t->state = FOUND;
    else if (t->row.count > 1 || (t->titles += (int)t->row.count) > MOST_TITLES)
        t->state = NOT_FOUND;
    if (t->state == FOUND || t->row.count > t->header.count)
        t->header = t->row, t->header_line = t->row_line, t->width = t->cells;
    t->row = NO_HEADING;
}

static void deliver_row(sheet *t) {
    record_source *s = t->source;
    s->line = t->row_line;
    bool too_narrow = false;
    for (record_field field = 0; field < FIELD_INPUT; field++)
        too_narrow |= t->header.has[field] && !t->values[field];
    if (t->too_wide || too_narrow)
        record_fail(s, "the header has %zu cells, but this row has %zu%s", t->width, t->cells,
                    t->too_wide ? "; a cell that holds the separator needs double quotes around it" : "");
    record_deliver(s, &t->header, t->values);
}

static void release_row(sheet *t) {
    for (record_field field = 0; field < FIELD_COUNT; field++)
        json_object_put(t->values[field]), t->values[field] = NULL;
    t->cells = 0, t->filled = t->too_wide = false;
}

static void take_row(int ending, void *user) {
    (void)ending;
    sheet *t = user;
    if (t->state == SEEKING)
        consider_as_header(t);
    else if (t->filled)
        deliver_row(t);
    release_row(t);
    t->row_line = ++t->line;
}

static void sheet_begin(sheet *t, record_source *source, const column_names *columns,
                        unsigned char separator) {
    *t = (sheet){source, columns, .line = 1, .row_line = 1, NO_HEADING, 1, .row = NO_HEADING};
    csv_init(&t->parser, STRICT);
    csv_set_delim(&t->parser, separator);
    csv_set_space_func(&t->parser, is_never_space);
    csv_set_blk_size(&t->parser, 64 << 10);
}

// A quote inside an unquoted cell is plain text, as spreadsheets take it. A stray one in a quoted cell stays
// an error, since libcsv would otherwise run on through the rows that follow.
static bool sheet_feed(sheet *t, span text) {
    for (size_t at = 0;;) {
        at += csv_parse(&t->parser, text.bytes + at, text.length - at, take_cell, take_row, t);
        if (at == text.length) return true;
        if (csv_error(&t->parser) != CSV_EPARSE || t->parser.quoted) return false;
        csv_set_opts(&t->parser, CSV_REPALL_NL);
        at += csv_parse(&t->parser, text.bytes + at, 1, take_cell, take_row, t);
        csv_set_opts(&t->parser, STRICT);
    }
}

static bool is_likelier(const sheet *a, const sheet *b) {
    if ((a->state == FOUND) != (b->state == FOUND)) return a->state == FOUND;
    if (a->header.count > 1 && b->header.count > 1 && a->header_line != b->header_line)
        return a->header_line < b->header_line;
    return a->header.count > b->header.count;
}

// Leaves the best trial in `best`. A lone column has no separator, so that its commas need no quotes.
static unsigned char choose_separator(const column_names *columns, span text, sheet *best) {
    static const unsigned char separators[] = {NO_SEPARATOR, ',', ';', '\t', '|'};
    unsigned char chosen = NO_SEPARATOR;
    for (size_t i = 0; i < LENGTH(separators); i++) {
        sheet trial;
        sheet_begin(&trial, NULL, columns, separators[i]);
        if (sheet_feed(&trial, span_part(text, 0, (size_t)smaller((int64_t)text.length, HEADER_BYTES))) &&
            text.length < HEADER_BYTES)
            csv_fini(&trial.parser, take_cell, take_row, &trial);
        csv_free(&trial.parser);
        if (i == 0 || is_likelier(&trial, best)) *best = trial, chosen = separators[i];
    }
    return chosen;
}

bool begins_as_csv(span text) {
    sheet best;
    choose_separator(&(column_names){0}, text, &best);
    return best.state == FOUND && best.header.count > 1 && best.header_line == 1;
}

static void take_piece(td_context *c, text_piece piece, void *user) {
    sheet *t = user;
    record_source *s = t->source;
    s->bytes = piece.bytes;
    if (!piece.place.continued) {
        sheet best;
        csv_set_delim(&t->parser, choose_separator(&s->columns, piece.text, &best));
        // A header typed as "a, b, c" shows that the spaces around cells are only layout.
        if (best.padded > 0 && best.padded == best.width - 1) csv_set_space_func(&t->parser, is_plain_space);
        s->line = best.header_line;
        if (best.header.count == 0 && piece.text.length >= HEADER_BYTES)
            record_fail(s, "the header does not end within the limit of %d KiB", HEADER_BYTES >> 10);
        if (best.header.count == 0 || !check_heading(s, &best.header)) return;
    }
    bool fed = sheet_feed(t, piece.text);
    s->line = t->row_line;
    if (csv_error(&t->parser) == CSV_ENOMEM) td_fail(c, TD_ERROR_MEMORY, "%s: out of memory", s->in->path);
    if (!fed)
        record_fail(
            s, "a cell starts with a double quote, so those inside it must be doubled, and one must end it");
    if (csv_get_buffer_size(&t->parser) > MOST_RECORD_BYTES)
        record_fail(s, "a cell is larger than the limit of %d MiB", MOST_RECORD_BYTES >> 20);
}

void read_csv_records(record_source *s) {
    sheet t;
    sheet_begin(&t, s, &s->columns, NO_SEPARATOR);
    read_pieces(s->c, NULL, s->in, TEXT_CLEANED, take_piece, &t);
    if (context_ok(s->c) && csv_fini(&t.parser, take_cell, take_row, &t) != 0)
        record_fail(s, "a cell starts with a double quote, but the file ends before its closing one");
    release_row(&t);
    csv_free(&t.parser);
}
