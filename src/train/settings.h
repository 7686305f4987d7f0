// A run's settings: checking them, holding them against a checkpoint's, and what they mean to the library.
#pragma once

#include "train/fields.h"
#include "treadle/training_run.h"

// Named as the command's options.
extern const field setting_fields[];

// The amount that a chosen setting stands for.
#define AMOUNT(setting) ((setting) == TD_ZERO ? 0 : (setting))

bool settings_check(td_context *c, const td_run_settings *s);

// The name of a setting that shapes a new model; NULL if none is set.
const char *settings_first_of_model(const td_run_settings *s);

// Fails, naming it, if a setting in `given` is set and differs from the `recorded` one.
bool settings_agree(td_context *c, const char *folder, const td_run_settings *given,
                    const td_run_settings *recorded);

// The same with each TD_ZERO as 0.
td_run_settings settings_as_amounts(td_run_settings s);

td_model_config settings_model(const td_run_settings *s, int64_t vocabulary);
td_trainer_options settings_trainer(const td_run_settings *s);
double settings_rate(const td_run_settings *s, int64_t step);
