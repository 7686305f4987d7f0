// treadle eval: how well a model predicts a text, and how far it is from another model.
#include <inttypes.h>
#include <math.h>

#include "cli.h"
#include "treadle/evaluate.h"

static void show_progress(const td_evaluation *so_far, double share, void *user) {
    (void)user;
    progress_show(isnan(share) ? 0 : share, "%s tokens  loss %.4f", human_count((double)so_far->tokens).text,
                  so_far->loss);
}

static void print_as_json(const td_evaluation *e, bool compared) {
    json_object *line = json_object_new_object();
    put_number(line, "loss", e->loss);
    put_number(line, "perplexity", exp(e->loss));
    put_number(line, "bits_per_byte", e->bits_per_byte);
    put_integer(line, "tokens", e->tokens);
    if (e->records) {
        put_integer(line, "records", e->records);
        put_integer(line, "dropped", e->dropped);
        put_integer(line, "cut", e->cut);
    }
    if (compared) {
        put_number(line, "kl", e->kl);
        put_number(line, "agreement", e->agreement);
    }
    print_json(line);
}

static void print_as_text(const td_evaluation *e, bool compared) {
    print(
        "loss           %.4f nats a token\nperplexity     %.3f\nbits per byte  %.4f\ntokens         %" PRId64
        "\n",
        e->loss, exp(e->loss), e->bits_per_byte, e->tokens);
    if (e->records) print("records        %" PRId64 "\n", e->records);
    if (e->dropped || e->cut)
        print("too long       %" PRId64 " dropped, %" PRId64 " cut short\n", e->dropped, e->cut);
    if (compared)
        print("KL divergence  %.6f nats a token\nagreement      %.2f%% of top tokens\n", e->kl,
              100 * e->agreement);
}

int eval_command(int argc, const char **argv) {
    td_evaluate_options settings = {.progress = show_progress};
    const char *against = NULL;
    const option options[] = {
        {"context", "N", "Tokens a window (default: the model's, at most 2,048)",
         .integer = &settings.context, .least = 1},
        {"columns", "NAME=FIELD,...", "Other names for the records' fields", .text = &settings.columns},
        {"against", "REFERENCE", "Also compare its predictions with this model's", .text = &against},
        {0},
    };
    const usage eval_usage = {
        .operands = "MODEL FILE",
        .description =
            "Gives a model's mean loss over every token of a UTF-8 text but the first. Of records, such as\n"
            "conversations, it scores what `treadle train` would train. FILE may be a pipe.",
        .example =
            "treadle eval my-model held-out.txt\ntreadle eval small.gguf held-out.txt --against my-model",
        .options = options,
        .computes = true,
        .takes_base = true,
    };
    arguments given = parse_arguments(&eval_usage, argc, argv);
    td_context *c = td_context_create(given.context);
    td_model *model = load_model(c, given.operands.items[0], given.base);
    td_model *reference = against ? load_model(c, against, given.base) : NULL;
    settings.reference = reference;

    catch_stop_signals(c);
    td_evaluation e = td_evaluate_file(c, model, given.operands.items[1], settings);
    progress_end();
    if (!isfinite(e.loss) || (against && isnan(e.kl)))
        td_fail(c, TD_ERROR_NUMERIC, "%s: its predictions are not finite; its weights may have diverged",
                isfinite(e.loss) ? against : given.operands.items[0]);
    if (td_error(c) == TD_OK) (given.json ? print_as_json : print_as_text)(&e, against != NULL);
    td_model_destroy(c, reference);
    td_model_destroy(c, model);
    return finish(c);
}
