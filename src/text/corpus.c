// Datasets from files, pipes and folders.
#include "text/corpus.h"

#include <stdlib.h>
#include <string.h>

#include "tensor/context.h"

enum { PROGRESS_BYTES = 1 << 20 };

// The folders that are being read, innermost first.
typedef struct descent {
    const char *folder;
    const struct descent *outer;
} descent;

static void count_piece(td_context *c, text_piece piece, void *user) {
    corpus *all = user;
    if (!piece.place.continued && piece.text.length == 0) return;
    all->summary.files += !piece.place.continued;
    all->summary.bytes += piece.bytes - all->file_bytes;
    all->file_bytes = piece.bytes;
    all->take(c, piece, all->user);
    if (all->options.on_progress && all->summary.bytes - all->reported_bytes >= PROGRESS_BYTES) {
        all->reported_bytes = all->summary.bytes;
        all->options.on_progress(&all->summary, all->options.user);
    }
}

bool check_apart(td_context *c, const char *output_folder, const char *path) {
    if (output_folder && path_holds(output_folder, path))
        refuse(c, "%s: the output%s is or holds the input %s; choose another", output_folder,
               path_kind_of(output_folder) == PATH_FOLDER ? " folder" : "", path);
    return context_ok(c);
}

static void read_file(td_context *c, corpus *all, const char *path, bool in_folder) {
    if (!check_apart(c, all->options.output_folder, path)) return;
    input *in = input_open(&c->failure, path);
    all->file_bytes = 0;
    if (in && !read_pieces(c, all->tokenizer, in, in_folder ? TEXT_CLEANED_IF_TEXT : TEXT_CLEANED,
                           count_piece, all))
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
    if (!check_count(c, op, "count", count) ||
        !check_operands(c, op, paths, count, all->options.output_folder))
        return;
    for (size_t i = 0; i < count && context_ok(c); i++)
        read_operand(c, all, paths[i]);
}

const char *corpus_scratch_folder(td_dataset_options options) {
    const char *temporary = getenv("TMPDIR");
    return options.output_folder ? options.output_folder : temporary && *temporary ? temporary : "/tmp";
}

typedef struct collecting {
    corpus corpus;
    encoder *encoder;
    snapshot *snapshot;
} collecting;

static void collect_piece(td_context *c, text_piece piece, void *user) {
    collecting *all = user;
    const td_tokenizer *t = all->corpus.tokenizer;
    bool ends_itself = t->after.count > 0 && t->after.items[t->after.count - 1] == t->end;
    if (!piece.place.continued && all->corpus.summary.files > 1 && t->end != NO_TOKEN && !ends_itself)
        snapshot_append(&c->failure, all->snapshot, &t->end, 1);
    const id_list *ids = encode(c, all->encoder, piece.text, piece.place);
    if (ids) snapshot_append(&c->failure, all->snapshot, ids->items, ids->count);
    all->corpus.summary.tokens = all->snapshot->count;
}

td_dataset *td_dataset_from_files(td_context *c, const td_tokenizer *tokenizer, const char *const *paths,
                                  size_t count, td_dataset_options options) {
    if (!context_ok(c)) return NULL;
    if (!tokenizer) return refuse(c, "dataset_from_files: tokenizer is NULL");
    collecting all = {{tokenizer, options, collect_piece, &all}, encoder_create(c, tokenizer)};
    all.snapshot = snapshot_create(&c->failure, corpus_scratch_folder(options), td_tokenizer_size(tokenizer));
    if (context_ok(c)) corpus_read(c, "dataset_from_files", &all.corpus, paths, count);
    encoder_destroy(all.encoder);
    return dataset_over(c, all.snapshot, all.corpus.summary);
}
