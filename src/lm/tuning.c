// Tuning on records: the model's template for the data, and the data's format for the model.
#include "lm/tuning.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "lm/folder.h"
#include "treadle/chat.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/reduce.h"
#include "treadle/transformer.h"
#include "treadle/view.h"

enum { PROBED_EXAMPLES = 4, SEARCHED_EXAMPLES = 256, LONGEST_PROBE = 1024, ROWS_AT_ONCE = 256 };

// A token that was never a target is pushed far below chance, by more nats than this.
#define UNTRAINED_MARGIN 1.5
// One that was added afterwards has a row of zeros, or another's: within this share of the mean square.
#define TWIN_SHARE 0.003

static td_template *template_of(td_context *c, const void *model) {
    return td_model_template(c, model);
}

collecting_options collecting_for(td_context *c, const td_model *model, td_dataset_options reading) {
    if (!model) return (collecting_options){.reading = reading};
    return (collecting_options){td_model_tokenizer(c, model), reading, template_of, model};
}

td_dataset *td_dataset_for_model(td_context *c, const td_model *model, const char *const *paths, size_t count,
                                 td_dataset_options options) {
    if (!check_model(c, "dataset_for_model", model)) return NULL;
    return collect_files(c, "dataset_for_model", paths, count, collecting_for(c, model, options));
}

static void adopt_template(td_context *c, td_model *model, const char *source) {
    td_template *own = td_model_template(c, model);
    if (own && strcmp(td_template_source(own), source) != 0)
        refuse(c, "train: the model has a chat template of its own; read its data with td_dataset_for_model");
    if (!own)
        companion_set(&c->failure, model, TEMPLATE_FILE, allocate_text(&c->failure, "%s", source),
                      strlen(source));
    td_template_destroy(own);
}

// It goes first, since a GGUF file has room for only three that llama.cpp reads. The rest of the model's
// generation_config.json stays.
static void adopt_ending(failure *f, td_model *model, int32_t ending) {
    size_t count = model->end_ids.count;
    model_add_end_id(f, model, ending);
    if (model->end_ids.count == count) return;
    memmove(model->end_ids.items + 1, model->end_ids.items, count * sizeof ending);
    model->end_ids.items[0] = ending;

    json root = companion_json(f, model, GENERATION_FILE);
    if (!json_present(root)) return;
    json ends = json_put_array(root, "eos_token_id");
    for (size_t i = 0; i <= count; i++)
        json_put_integer(ends, NULL, model->end_ids.items[i]);
    char *text = json_format(root);
    json_release(root);
    companion_set(f, model, GENERATION_FILE, text, text ? strlen(text) : 0);
}

void model_adopt_format(td_context *c, td_model *model, const td_dataset *data) {
    if (!context_ok(c) || !data->examples.count) return;
    if (data->chatml) adopt_template(c, model, data->chatml);
    if (context_ok(c) && data->ending < model->config.vocabulary)
        adopt_ending(&c->failure, model, data->ending);
}

// The least loss of the example's last token, over the places where that occurs. A model that knows it
// expects it somewhere, such as after a question, however strange the replies are.
static double least_loss_of_ending(td_context *c, const td_model *model, td_example e) {
    td_tensor *hidden =
        td_model_hidden(c, model, td_from_array(c, TD_I32, TD_SHAPE((int64_t)e.count - 1), e.ids), NULL);
    double least = INFINITY;
    for (int64_t i = 1; i < (int64_t)e.count; i++) {
        if (e.ids[i] != e.ids[e.count - 1]) continue;
        td_scope scope = td_scope_begin(c);
        td_tensor *logits = model_project(c, model, td_slice(c, hidden, TD_AT(i - 1)), TD_PRECISION_F32);
        least = fmin(least, -td_item(c, td_slice(c, td_log_softmax(c, logits, 0), TD_AT(e.ids[i]))));
        td_scope_end(c, scope);
    }
    return least;
}

static td_tensor *row_squares(td_context *c, td_tensor *x) {
    return td_sum(c, td_square(c, x), (td_reduce_options){TD_AXES(1)});
}

// A few rows at a time, since a quantised model's whole table would take gigabytes as floats.
static bool has_blank_or_twin_row(td_context *c, const td_model *model, int32_t id) {
    td_tensor *weight = ((const decoder *)td_layer_state(model->network))->output;
    td_tensor *own = td_embedding(c, weight, td_from_array(c, TD_I32, TD_SHAPE(1), &id));
    int64_t count = td_size(weight, 0);
    td_reduce_options all = {0};
    double squares = 0, nearest = td_item(c, row_squares(c, own));
    for (int64_t first = 0; first < count && context_may_run(c); first += ROWS_AT_ONCE) {
        td_scope scope = td_scope_begin(c);
        td_tensor *ids = td_arange(c, TD_I32, (double)first, (double)smaller(first + ROWS_AT_ONCE, count), 1);
        td_tensor *rows = td_embedding(c, weight, ids),
                  *distances = row_squares(c, td_subtract(c, rows, own));
        distances = td_where(c, td_equal(c, ids, td_integer(c, id)), td_scalar(c, INFINITY), distances);
        squares += td_item(c, td_sum(c, row_squares(c, rows), all));
        nearest = fmin(nearest, td_item(c, td_min(c, distances, all)));
        td_scope_end(c, scope);
    }
    return nearest < TWIN_SHARE * squares / (double)count;
}

static void add_special_tokens(td_context *c, const td_model *model, td_example e, id_list *tokens) {
    for (size_t i = 1; i < e.count; i++)
        if (td_token_is_special(model->tokenizer, e.ids[i])) (void)LIST_PUSH(&c->failure, *tokens, e.ids[i]);
}

void find_untrained_tokens(td_context *c, const td_model *model, const td_dataset *data, id_list *tokens) {
    if (!data->examples.count || data->ending < 0 || data->ending >= model->config.vocabulary) return;
    size_t given = tokens->count, longest = (size_t)smaller(model->config.context, LONGEST_PROBE);
    td_scope scope = td_scope_begin(c);
    bool tracking = td_set_tracking(c, false);
    (void)LIST_PUSH(&c->failure, *tokens, data->ending);
    double loss = 0;
    int probed = 0;
    for (int64_t i = 0; i < SEARCHED_EXAMPLES && probed < PROBED_EXAMPLES; i++) {
        td_example e = td_dataset_example(c, data, i);
        if (e.count > 1 && e.ids[e.count - 1] == data->ending) {
            size_t skipped = e.count > longest ? e.count - longest : 0;
            loss += least_loss_of_ending(c, model, (td_example){e.ids + skipped, NULL, e.count - skipped});
            add_special_tokens(c, model, e, tokens);
            probed++;
        }
        td_free(e.ids);
    }
    bool unlikely = loss > probed * (log((double)model->config.vocabulary) + UNTRAINED_MARGIN);
    if (!unlikely && !has_blank_or_twin_row(c, model, data->ending)) tokens->count = given;
    td_set_tracking(c, tracking);
    td_scope_end(c, scope);
}
