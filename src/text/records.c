// Telling files of records apart, and reading one.
#include <strings.h>

#include "base/numbers.h"
#include "base/text.h"
#include "tensor/context.h"
#include "text/record_fields.h"

#define FROM_SHEET "save the sheet as \"CSV UTF-8\""
#define TO_LINES ".to_json(\"data.jsonl\", orient=\"records\", lines=True)"
#define UNPACK(program) "unpack it, or give <(" program " FILE) in its place"
#define FROM_ARROW                                                                                           \
    "export it with datasets.Dataset.from_file(FILE).to_json(\"data.jsonl\"), or for Feather with "          \
    "pandas.read_feather(FILE)" TO_LINES

static const struct {
    const char *ending, *start; // of its name, and of its bytes
    const char *kind, *advice;
} foreign_formats[] = {
    {".parquet", "PAR1\x15", "Parquet", "export it with pandas.read_parquet(FILE)" TO_LINES},
    {".arrow", "ARROW1", "Arrow", FROM_ARROW},
    {".feather", NULL, "Arrow", FROM_ARROW},
    {".xlsx", NULL, "xlsx", FROM_SHEET},
    {".xls", NULL, "xls", FROM_SHEET},
    {".ods", NULL, "ods", FROM_SHEET},
    {".gz", "\x1F\x8B", "gzip", UNPACK("zcat")},
    {".zst", "\x28\xB5\x2F\xFD", "zstd", UNPACK("zstdcat")},
    {".xz", NULL, "xz", UNPACK("xzcat")},
    {".bz2", NULL, "bzip2", UNPACK("bzcat")},
    {".zip", NULL, "zip", "unpack it"},
};

static const struct {
    const char *ending;
    record_format format;
} own_formats[] = {
    {".jsonl", RECORDS_JSON}, {".ndjson", RECORDS_JSON}, {".json", RECORDS_JSON},
    {".csv", RECORDS_CSV},    {".tsv", RECORDS_CSV},
};

static bool pass_mark(span *text, const char *mark) {
    *text = span_part(*text, leading_space(*text), text->length);
    bool found = span_starts_with(*text, span_of(mark));
    if (found) *text = span_part(*text, strlen(mark), text->length);
    return found;
}

static bool begins_as_json(span text) {
    pass_mark(&text, "[");
    return pass_mark(&text, "{") && pass_mark(&text, "\"");
}

record_format records_format(td_context *c, input *in, const char *columns) {
    if (!context_ok(c)) return RECORDS_NONE;
    input_peek(&c->failure, in);
    span start = {in->ahead, in->ahead_count};
    const char *ending = strchr(path_name(in->path), '.') ? strrchr(in->path, '.') : "";
    for (size_t i = 0; i < LENGTH(foreign_formats); i++)
        if (strcasecmp(ending, foreign_formats[i].ending) == 0 ||
            (foreign_formats[i].start && span_starts_with(start, span_of(foreign_formats[i].start))))
            td_fail(c, TD_ERROR_UNSUPPORTED, "%s: Treadle does not read %s files; %s", in->path,
                    foreign_formats[i].kind, foreign_formats[i].advice);
    if (!context_ok(c)) return RECORDS_NONE;
    for (size_t i = 0; i < LENGTH(own_formats); i++)
        if (strcasecmp(ending, own_formats[i].ending) == 0) return own_formats[i].format;
    if (*ending && in->size >= 0 && !columns) return RECORDS_NONE;

    start.length = utf8_valid_length(start.bytes, start.length);
    pass_mark(&start, "\ufeff");
    return begins_as_json(start)             ? RECORDS_JSON
           : columns || begins_as_csv(start) ? RECORDS_CSV
                                             : RECORDS_NONE;
}

void read_records(td_context *c, input *in, record_reading reading) {
    if (!context_ok(c)) return;
    record_source s = {c, in, reading, columns_parse(&c->failure, reading.columns), 1};
    (reading.format == RECORDS_JSON ? read_json_records : read_csv_records)(&s);
    if (s.count == 0) td_fail(c, TD_ERROR_FORMAT, "%s: holds no records", in->path);
    for (record_field field = 0; field < FIELD_COUNT; field++)
        if (s.columns.of[field].length > 0 && !s.seen[field])
            td_fail(c, TD_ERROR_FORMAT, "%s: no record has \"%.*s\", which --columns names", in->path,
                    (int)s.columns.of[field].length, s.columns.of[field].bytes);
}
