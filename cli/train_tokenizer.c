// treadle train-tokenizer: learns a byte-level BPE from text.
#include <inttypes.h>
#include <unistd.h>

#include "cli.h"
#include "treadle/dataset.h"

static void on_reading(const td_dataset_summary *so_far, void *started) {
    progress_of_reading(so_far->bytes, *(const double *)started);
}

static void report(const td_tokenizer *tokenizer, int64_t wanted, const char *out, double seconds,
                   bool json) {
    int32_t size = td_tokenizer_size(tokenizer);
    if (size < wanted)
        note("Every word of the text is one token at %d, so there are not %" PRId64 ".", size, wanted);
    if (!json) {
        print("Wrote %s: %d tokens, in %s\n", out, size, human_seconds(seconds).text);
        return;
    }
    json_object *line = json_object_new_object();
    put_integer(line, "vocab", size);
    put_number(line, "seconds", seconds);
    print_json(line);
}

int train_tokenizer_command(int argc, const char **argv) {
    double started = seconds_now();
    int64_t vocabulary = 0;
    const char *out = NULL, *columns = NULL;
    td_tokenizer_save_options saving = {0};
    const option options[] = {
        {"vocab", "N", "Tokens in all, with the 256 bytes and an end token", .integer = &vocabulary,
         .least = TD_FEWEST_TOKENS, .most = TD_MOST_TOKENS, .required = true},
        {"out", "FILE", "The tokenizer.json to write", .text = &out, .required = true},
        {"columns", "NAME=FIELD,...", "Other names for the records' fields", .text = &columns},
        {"overwrite", NULL, "Replace FILE if it is a tokenizer", .flag = &saving.overwrite},
        {0},
    };
    const usage train_usage = {
        .operands = "DATA...",
        .description = "Trains a byte-level BPE on UTF-8 text or records: files, folders or pipes.",
        .example = "treadle train-tokenizer notes/ --vocab 4096 --out tokenizer.json",
        .options = options,
        .computes = true,
    };
    arguments given = parse_arguments(&train_usage, argc, argv);
    td_context *c = td_context_create(given.context);
    if (!saving.overwrite && access(out, F_OK) == 0) // before the work, as saving does after it
        td_fail(c, TD_ERROR_FILE, "%s: it exists already; choose another --out, or add --overwrite", out);
    catch_stop_signals(c);
    td_tokenizer *tokenizer =
        td_tokenizer_from_files(c, given.operands.items, given.operands.count, vocabulary,
                                (td_dataset_options){out, on_reading, &started, columns});
    progress_end();
    td_tokenizer_save(c, tokenizer, out, saving);
    if (td_error(c) == TD_OK) report(tokenizer, vocabulary, out, seconds_now() - started, given.json);
    td_tokenizer_destroy(tokenizer);
    return finish(c);
}
