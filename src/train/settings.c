// The table of a run's settings.
#include "train/settings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "tensor/context.h"
#include "train/policy.h"
#include "train/schedule.h"
#include "treadle/adapter.h"

// Each is in the order of its enum.
static const char *const families[] = {"llama", "gpt", "deepseek", NULL};
static const char *const sizes[] = {"tiny", "small", "base", NULL};
static const char *const optimizers[] = {"adamw", "sgd", "muon", NULL};
static const char *const schedules[] = {"linear", "cosine", "constant", NULL};
static const char *const precisions[] = {"f32", "mixed", "bf16", NULL};

#define AT(member) offsetof(td_run_settings, member)

const field setting_fields[] = {
    {"arch", AT(arch), FIELD_CHOICE, .choices = families},
    {"size", AT(size), FIELD_CHOICE, .choices = sizes},
    {"layers", AT(layers), FIELD_INTEGER, .most = INT32_MAX},
    {"heads", AT(heads), FIELD_INTEGER, .most = INT32_MAX},
    {"kv-heads", AT(kv_heads), FIELD_INTEGER, .most = INT32_MAX},
    {"dim", AT(width), FIELD_INTEGER, .most = INT32_MAX},
    {"ffn", AT(feed_forward), FIELD_INTEGER, .most = INT32_MAX},
    {"q-rank", AT(q_rank), FIELD_INTEGER, .most = INT32_MAX, .may_be_zero = true},
    {"kv-rank", AT(kv_rank), FIELD_INTEGER, .most = INT32_MAX},
    {"vocab", AT(vocabulary), FIELD_INTEGER, .most = TD_MOST_TOKENS},
    {"epochs", AT(epochs), FIELD_NUMBER},
    {"minutes", AT(minutes), FIELD_NUMBER},
    {"steps", AT(steps), FIELD_INTEGER, .most = MAX_STEPS},
    {"context", AT(context), FIELD_INTEGER, .most = INT32_MAX},
    {"batch", AT(batch), FIELD_INTEGER, .most = INT32_MAX},
    {"accumulate", AT(accumulate), FIELD_INTEGER, .most = INT32_MAX},
    {"lora", AT(lora), FIELD_INTEGER, .most = TD_MAX_ADAPTER_RANK},
    {"optimizer", AT(optimizer), FIELD_CHOICE, .choices = optimizers},
    {"schedule", AT(schedule), FIELD_CHOICE, .choices = schedules},
    {"precision", AT(precision), FIELD_CHOICE, .choices = precisions},
    {"lr", AT(rate), FIELD_NUMBER, .may_be_zero = true},
    {"warmup", AT(warmup), FIELD_INTEGER, .may_be_zero = true},
    {"decay", AT(decay), FIELD_NUMBER, .most = 1},
    {"weight-decay", AT(weight_decay), FIELD_NUMBER, .may_be_zero = true},
    {"clip", AT(clip), FIELD_NUMBER, .may_be_zero = true},
    {"dropout", AT(dropout), FIELD_NUMBER, .most = 0.99, .may_be_zero = true},
    {"eval-every", AT(eval_every), FIELD_INTEGER, .may_be_zero = true},
    {"log-every", AT(log_every), FIELD_INTEGER},
    {"save-every", AT(save_every), FIELD_INTEGER},
    {"target-loss", AT(target_loss), FIELD_NUMBER},
    {"seed", AT(seed), FIELD_INTEGER, .may_be_zero = true},
    {0},
};

// As it would be typed.
static number_text value_text(const field *f, const td_run_settings *s) {
    const void *member = field_in(f, s);
    number_text shown;
    if (f->kind == FIELD_CHOICE)
        snprintf(shown.text, sizeof shown.text, "%s", *(const char *const *)member);
    else if (f->may_be_zero && field_value(f, s) == TD_ZERO)
        shown = number_text_of(0);
    else if (f->kind == FIELD_INTEGER)
        snprintf(shown.text, sizeof shown.text, "%lld", (long long)*(const int64_t *)member);
    else
        shown = number_text_of(field_value(f, s));
    return shown;
}

bool settings_check(td_context *c, const td_run_settings *s) {
    for (const field *f = setting_fields; f->name; f++) {
        double value = field_value(f, s);
        if (f->may_be_zero && value == TD_ZERO) continue;
        if (f->kind == FIELD_CHOICE && value < 0)
            refuse(c, "--%s %s is unknown; try %s or %s", f->name, value_text(f, s).text, f->choices[0],
                   f->choices[1]);
        else if (!(value >= 0 && isfinite(value)))
            refuse(c, "--%s %s must be a finite number that is not negative", f->name, value_text(f, s).text);
        else if (f->most && value > f->most)
            refuse(c, "--%s %s is too large; the most is %s", f->name, value_text(f, s).text,
                   number_text_of(f->most).text);
    }
    if (s->batch && s->accumulate > s->batch)
        refuse(c, "--accumulate %lld splits the batch, so it cannot be more than --batch %lld",
               (long long)s->accumulate, (long long)s->batch);
    return context_ok(c);
}

const char *settings_first_of_model(const td_run_settings *s) {
    for (const field *f = setting_fields; f->offset < AT(steps); f++)
        if (field_value(f, s) != 0) return f->name;
    return NULL;
}

bool settings_agree(td_context *c, const char *folder, const td_run_settings *given,
                    const td_run_settings *recorded) {
    for (const field *f = setting_fields; f->name; f++) {
        if (field_value(f, given) == 0) continue;
        number_text wanted = value_text(f, given);
        if (field_value(f, recorded) == 0)
            refuse(c, "%s: the run began without --%s, so it cannot resume with it; leave it out", folder,
                   f->name);
        else if (strcmp(wanted.text, value_text(f, recorded).text) != 0)
            refuse(c,
                   "%s: the run began with --%s %s, so it cannot resume with %s; leave it out, or train on "
                   "in another folder with --from",
                   folder, f->name, value_text(f, recorded).text, wanted.text);
    }
    return context_ok(c);
}

td_run_settings settings_as_amounts(td_run_settings s) {
    for (const field *f = setting_fields; f->name; f++)
        if (f->may_be_zero && field_value(f, &s) == TD_ZERO) memset(field_in(f, &s), 0, sizeof(int64_t));
    return s;
}

static int chosen(const char *const *choices, const char *text) {
    return (int)larger(0, choice_index(choices, text));
}

td_model_config settings_model(const td_run_settings *s, int64_t vocabulary) {
    return (td_model_config){
        .size = (td_model_size)chosen(sizes, s->size),
        .vocabulary = vocabulary,
        .context = s->context,
        .layers = s->layers,
        .block = {.family = (td_family)chosen(families, s->arch),
                  .width = s->width,
                  .heads = s->heads,
                  .kv_heads = s->kv_heads,
                  .feed_forward = s->feed_forward,
                  .query_rank = s->q_rank == TD_ZERO ? TD_NO_RANK : s->q_rank,
                  .kv_rank = s->kv_rank},
    };
}

td_trainer_options settings_trainer(const td_run_settings *s) {
    td_optimizer_kind kind = (td_optimizer_kind)chosen(optimizers, s->optimizer);
    return (td_trainer_options){
        .batch = s->batch,
        .context = s->context,
        .accumulate = s->accumulate,
        .optimizer = {.kind = kind,
                      .weight_decay = AMOUNT(s->weight_decay),
                      .clip = AMOUNT(s->clip),
                      .beta2 = kind == TD_MUON ? BETA2_BESIDE_MUON : 0},
        .precision = (td_precision)chosen(precisions, s->precision),
        .dropout = AMOUNT(s->dropout),
        .seed = (uint64_t)AMOUNT(s->seed),
    };
}

static td_schedule settings_schedule(const td_run_settings *s) {
    return (td_schedule){(td_schedule_kind)chosen(schedules, s->schedule), s->rate, AMOUNT(s->warmup),
                         s->decay};
}

double settings_rate(const td_run_settings *s, int64_t step) {
    return s->rate == TD_ZERO ? 0 : td_schedule_rate(settings_schedule(s), step, s->steps);
}
