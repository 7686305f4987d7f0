// Datasets from files, pipes and folders.
#include "text/corpus.h"

#include <stdlib.h>
#include <string.h>

#include "tensor/context.h"
#include "text/reader.h"
#include "text/snapshot.h"

enum { PROGRESS_BYTES = 1 << 20 };

typedef struct corpus {
    const td_tokenizer *tokenizer;
    td_dataset_options options;
    snapshot *snapshot;
    td_dataset_summary summary;
    int64_t file_bytes;     // read from the current file
    int64_t reported_bytes; // when on_progress was last called
} corpus;

// The folders that are being read, innermost first.
typedef struct descent {
    const char *folder;
    const struct descent *outer;
} descent;

static void take_ids(td_context *c, const int32_t *ids, size_t count, int64_t bytes, void *user) {
    corpus *all = user;
    if (all->file_bytes == 0 && all->summary.files++ > 0)
        snapshot_append(&c->failure, all->snapshot, &(int32_t){td_tokenizer_end(all->tokenizer)}, 1);
    snapshot_append(&c->failure, all->snapshot, ids, count);
    all->summary.tokens = all->snapshot->count;
    all->summary.bytes += bytes - all->file_bytes;
    all->file_bytes = bytes;
    if (all->options.on_progress && all->summary.bytes - all->reported_bytes >= PROGRESS_BYTES) {
        all->reported_bytes = all->summary.bytes;
        all->options.on_progress(&all->summary, all->options.user);
    }
}

bool check_apart(td_context *c, const char *output_folder, const char *path) {
    if (output_folder && path_holds(output_folder, path))
        refuse(c, "%s: the output folder is or holds the input %s; choose another", output_folder, path);
    return context_ok(c);
}

static void read_file(td_context *c, corpus *all, const char *path, bool in_folder) {
    if (!check_apart(c, all->options.output_folder, path)) return;
    input *in = input_open(&c->failure, path);
    all->file_bytes = 0;
    if (in && !read_text(c, all->tokenizer, in, (text_reading){in_folder, take_ids, all}))
        all->summary.skipped_binary++;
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
    bool is_folder = path_kind_of(path) == PATH_FOLDER;
    if (is_folder)
        read_folder(c, all, &(descent){path, NULL});
    else
        read_file(c, all, path, false);
    if (all->summary.files == files_before)
        td_fail(c, TD_ERROR_FORMAT, "%s: %s", path,
                is_folder ? "holds no text; hidden entries, binary files and model folders are skipped"
                          : "is empty; give a file with text in it");
}

// A slip in the last name is reported before hours go into reading the first.
static bool check_operands(td_context *c, const char *const *paths, size_t count, const char *output_folder) {
    if (!paths && count > 0) return refuse(c, "dataset_from_files: paths is NULL");
    if (count == 0) return refuse(c, "dataset_from_files: there are no paths");
    for (size_t i = 0; i < count && context_ok(c); i++) {
        if (!paths[i]) return refuse(c, "dataset_from_files: path %zu is NULL", i);
        if (path_kind_of(paths[i]) == PATH_MISSING) input_close(input_open(&c->failure, paths[i]));
        check_apart(c, output_folder, paths[i]);
    }
    return context_ok(c);
}

td_dataset *td_dataset_from_files(td_context *c, const td_tokenizer *tokenizer, const char *const *paths,
                                  size_t count, td_dataset_options options) {
    if (!context_ok(c) || !check_count(c, "dataset_from_files", "count", count)) return NULL;
    if (!tokenizer) return refuse(c, "dataset_from_files: tokenizer is NULL");
    if (!check_operands(c, paths, count, options.output_folder)) return NULL;
    const char *temporary = getenv("TMPDIR");
    const char *folder = options.output_folder     ? options.output_folder
                         : temporary && *temporary ? temporary
                                                   : "/tmp";
    corpus all = {tokenizer, options, snapshot_create(&c->failure, folder, td_tokenizer_size(tokenizer))};
    for (size_t i = 0; i < count && context_ok(c); i++)
        read_operand(c, &all, paths[i]);
    return dataset_over(c, all.snapshot, all.summary);
}
