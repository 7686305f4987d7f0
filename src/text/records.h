// Reading the records of a JSON Lines, JSON, CSV or TSV file, one at a time.
#pragma once

#include "base/file.h"
#include "text/unicode.h"
#include "treadle/template.h"

typedef enum record_kind {
    RECORD_TEXT,         // "text"
    RECORD_PAIR,         // "prompt" and "completion" as strings, which are also its last two messages
    RECORD_CONVERSATION, // "messages", ShareGPT, Alpaca, or "prompt" and "completion" as lists of messages
} record_kind;

// It lasts until its taker returns. Its text is UTF-8, and may hold NULs.
typedef struct record {
    record_kind kind;
    span text;
    const td_message *messages; // with ShareGPT's speakers renamed "system", "user", "assistant" and "tool"
    size_t count;
    size_t prompt_count;   // replies among this many first messages belong to a prompt, and are not trained
    const char *variables; // for td_render_options: the record's "tools"; or NULL
    int64_t line;          // where it begins, from 1
    int64_t bytes;         // of the file, read so far
} record;

typedef enum record_format { RECORDS_NONE, RECORDS_JSON, RECORDS_CSV } record_format;

// By the file's name: .jsonl, .ndjson, .json, .csv or .tsv, in any case. A pipe, or a name with no ending,
// goes by its first bytes, which stay to be read. With `columns`, any other file is JSON or CSV. RECORDS_NONE
// means plain text. Parquet, Arrow, spreadsheet and compressed files fail with TD_ERROR_UNSUPPORTED, and the
// message says how to export them.
record_format records_format(td_context *c, input *in, const char *columns);

typedef struct record_reading {
    record_format format;
    const char *columns; // such as "prompt=Question,completion=Answer"; or NULL
    void (*take)(td_context *c, const record *r, void *user);
    void *user;
} record_reading;

// Hands over each record, until the context fails. An error names the file and the line. A file with no
// records is one too.
void read_records(td_context *c, input *in, record_reading reading);

// Whether `columns`, which may be NULL, is well formed. read_records checks it too.
bool check_columns(td_context *c, const char *columns);
