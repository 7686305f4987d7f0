// Going through files, pipes and folders, for their text and their records.
#include "text/corpus.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "tensor/context.h"

enum { PROGRESS_BYTES = 1 << 20 };

// The folders that are being read, innermost first.
typedef struct descent {
    const char *folder;
    const struct descent *outer;
} descent;

static void count_bytes(corpus *all, int64_t file_bytes) {
    all->summary.bytes += file_bytes - all->file_bytes;
    all->file_bytes = file_bytes;
    if (all->options.on_progress && all->summary.bytes - all->reported_bytes >= PROGRESS_BYTES) {
        all->reported_bytes = all->summary.bytes;
        all->options.on_progress(&all->summary, all->options.user);
    }
}

static void count_piece(td_context *c, text_piece piece, void *user) {
    corpus *all = user;
    if (!piece.place.continued && piece.text.length == 0) return;
    all->summary.files += !piece.place.continued;
    all->take(c, piece, all->user);
    count_bytes(all, piece.bytes);
}

static void count_record(td_context *c, const record *r, void *user) {
    corpus *all = user;
    all->summary.files += all->file_bytes == 0;
    all->has_records = true;
    if (context_may_run(c)) all->take_record(c, r, all->user);
    count_bytes(all, larger(r->bytes, 1));
}

void corpus_read_records(td_context *c, corpus *all, input *in, record_format format) {
    all->file = in;
    all->file_bytes = 0;
    read_records(c, in, (record_reading){format, all->options.columns, count_record, all});
    if (all->file_bytes && in->size > 0) count_bytes(all, in->size);
}

bool check_apart(td_context *c, const char *output_folder, const char *path) {
    if (output_folder && path_holds(output_folder, path))
        refuse(c, "%s: the output%s is or holds the input %s; choose another", output_folder,
               path_kind_of(output_folder) == PATH_FOLDER ? " folder" : "", path);
    return context_ok(c);
}

// Notes have spreadsheets, settings and tables among them. Files of these kinds are surely meant as data.
static bool is_surely_data(const char *path) {
    static const char *const endings[] = {".jsonl", ".ndjson", ".parquet", ".arrow"};
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < LENGTH(endings); i++)
        if (strcasecmp(ending, endings[i]) == 0) return true;
    return false;
}

// Whether the failure is only that a file in a folder turned out not to begin with a record.
static bool forgive_stray(td_context *c, corpus *all, const char *path) {
    bool unreadable = td_error(c) == TD_ERROR_FORMAT || td_error(c) == TD_ERROR_UNSUPPORTED;
    if (!unreadable || all->file_bytes || is_surely_data(path)) return false;
    if (!failed(&all->stray_failure)) all->stray_failure = c->failure;
    td_clear_error(c);
    return true;
}

static void read_as_text(td_context *c, corpus *all, input *in, bool in_folder) {
    if (in && !read_pieces(c, all->tokenizer, in, in_folder ? TEXT_CLEANED_IF_TEXT : TEXT_CLEANED,
                           count_piece, all))
        all->summary.skipped_binary++;
}

static void read_file(td_context *c, corpus *all, const char *path, bool in_folder) {
    input *in = check_apart(c, all->options.output_folder, path) ? input_open(&c->failure, path) : NULL;
    if (!in) return;
    all->file_bytes = 0;
    record_format format = records_format(c, in, in_folder ? NULL : all->options.columns);
    if (format != RECORDS_NONE) corpus_read_records(c, all, in, format);
    if (in_folder && forgive_stray(c, all, path)) {
        int64_t files = all->summary.files;
        input_close(in);
        read_as_text(c, all, in = input_open(&c->failure, path), true);
        all->strays += all->summary.files - files;
    } else if (format == RECORDS_NONE && context_ok(c)) {
        read_as_text(c, all, in, in_folder);
    }
    input_close(in);
}

// A model, an adapter, or what a training run has written on its way to a model.
static bool is_model_folder(names entries) {
    bool config = false, weights = false, metrics = false;
    size_t visible = 0;
    for (size_t i = 0; i < entries.count; i++) {
        const char *name = entries.items[i];
        if (!strcmp(name, "adapter_config.json") || !strcmp(name, "checkpoint.safetensors")) return true;
        config |= !strcmp(name, "config.json");
        weights |= path_ends_with(name, ".safetensors") || !strcmp(name, "pytorch_model.bin");
        metrics |= !strcmp(name, "metrics.jsonl");
        visible += name[0] != '.';
    }
    return (config && weights) || (metrics && visible == 1);
}

static bool leads_back(const char *folder, const descent *above) {
    if (!path_is_link(folder)) return false;
    for (; above; above = above->outer)
        if (path_holds(folder, above->folder)) return true;
    return false;
}

static void read_folder(td_context *c, corpus *all, const descent *here) {
    names entries = folder_list(&c->failure, here->folder);
    bool is_model = is_model_folder(entries);
    all->summary.skipped_models += is_model;
    for (size_t i = 0; !is_model && i < entries.count && context_ok(c); i++) {
        char *path = path_join(&c->failure, here->folder, entries.items[i]);
        if (!path) break;
        path_kind kind = path_kind_of(path);
        if (entries.items[i][0] == '.')
            all->summary.skipped_hidden++;
        else if (kind == PATH_FILE)
            read_file(c, all, path, true);
        else if (kind == PATH_FOLDER && !leads_back(path, here))
            read_folder(c, all, &(descent){path, here});
        else
            all->summary.skipped_other++;
        td_free(path);
    }
    names_free(&entries);
}

static void read_operand(td_context *c, corpus *all, const char *path) {
    int64_t files_before = all->summary.files;
    all->strays = 0;
    all->stray_failure = (failure){0};
    bool is_folder = path_kind_of(path) == PATH_FOLDER;
    if (is_folder)
        read_folder(c, all, &(descent){path, NULL});
    else
        read_file(c, all, path, false);
    bool only_strays = all->summary.files - files_before == all->strays;
    if (failed(&all->stray_failure) && (only_strays || (all->options.columns && !all->has_records)))
        td_fail(c, all->stray_failure.status, "%s", all->stray_failure.message);
    if (all->summary.files == files_before)
        td_fail(c, TD_ERROR_FORMAT, "%s: %s", path,
                is_folder ? "holds no text; hidden entries, binary files and model folders are skipped"
                          : "is empty; give a file with text in it");
}

// A slip in the last name is reported before hours go into reading the first.
static bool check_operands(td_context *c, const char *op, const char *const *paths, size_t count,
                           const char *output_folder) {
    if (!paths && count > 0) return refuse(c, "%s: paths is NULL", op);
    if (count == 0) return refuse(c, "%s: there are no paths", op);
    for (size_t i = 0; i < count && context_ok(c); i++) {
        if (!paths[i]) return refuse(c, "%s: path %zu is NULL", op, i);
        if (path_kind_of(paths[i]) == PATH_MISSING) input_close(input_open(&c->failure, paths[i]));
        check_apart(c, output_folder, paths[i]);
    }
    return context_ok(c);
}

void corpus_read(td_context *c, const char *op, corpus *all, const char *const *paths, size_t count) {
    if (!check_count(c, op, "count", count) || !check_columns(c, all->options.columns) ||
        !check_operands(c, op, paths, count, all->options.output_folder))
        return;
    for (size_t i = 0; i < count && context_ok(c); i++)
        read_operand(c, all, paths[i]);
}

const char *corpus_scratch_folder(td_dataset_options options) {
    const char *temporary = getenv("TMPDIR");
    return options.output_folder ? options.output_folder : temporary && *temporary ? temporary : "/tmp";
}
