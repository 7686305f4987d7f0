// What the readers of JSON and CSV share: the fields that a record may have, and making a record of them.
#pragma once

#include "format/json.h"
#include "text/records.h"

enum { MOST_RECORD_BYTES = 64 << 20, MOST_MESSAGES = 10000 };

typedef enum record_field {
    FIELD_MESSAGES,
    FIELD_PROMPT,
    FIELD_COMPLETION,
    FIELD_INSTRUCTION,
    FIELD_OUTPUT,
    FIELD_TEXT,
    FIELD_INPUT, // from here on they are optional
    FIELD_SYSTEM,
    FIELD_HISTORY,
    FIELD_TOOLS,
    FIELD_COUNT, // also stands for none
} record_field;

// The name that `columns` gives each field; empty for those that keep their own.
typedef struct column_names {
    span of[FIELD_COUNT];
} column_names;

column_names columns_parse(failure *f, const char *columns);

// The field of a key or column, whatever its case and the space around it.
record_field field_named(const column_names *columns, span name);

// The keys of an object, or the columns of a header.
typedef struct heading {
    bool has[FIELD_COUNT];
    record_field doubled; // one that two names stand for; FIELD_COUNT if none
    char names[400];      // for errors
    size_t count;
} heading;

#define NO_HEADING ((heading){.doubled = FIELD_COUNT})

record_field heading_add(heading *h, const column_names *columns, span name);

// FIELD_MESSAGES, FIELD_PROMPT, FIELD_INSTRUCTION or FIELD_TEXT; FIELD_COUNT if they make no record.
record_field heading_form(const heading *h, const column_names *columns);

// The same, but past any form whose fields are all blank, as they are in a table of several forms.
record_field filled_form(const heading *h, const column_names *columns, const bool blank[FIELD_COUNT]);

typedef struct record_source {
    td_context *c;
    input *in;
    record_reading reading;
    column_names columns;
    int64_t line, bytes; // of the record being read
    int64_t count;       // so far
    bool seen[FIELD_COUNT];
} record_source;

// Fails with "FILE:LINE: " and your words. Returns false.
bool record_fail(const record_source *s, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Whether the heading makes a record, and without doubt; otherwise an error that lists its names.
bool check_heading(const record_source *s, const heading *h);

// Makes a record of these values, which it borrows, and hands it over (record_make.c).
void record_deliver(record_source *s, const heading *h, json_object *const values[FIELD_COUNT]);

span field_name(const column_names *columns, record_field field);

void read_json_records(record_source *s);
void read_csv_records(record_source *s);

// Whether a text begins with a header of two or more columns that make a record.
bool begins_as_csv(span text);
