// Rotary embedding in config.json. transformers 4 wrote "rope_theta" and "rope_scaling", and 5 writes
// "rope_parameters". They rank as in 5, and both are written.
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "lm/settings.h"

#define ORIGINAL_CONTEXT "original_max_position_embeddings"

static const struct spelling {
    const char *type, *slow_turns, *fast_turns;
} spellings[] = {
    [TD_SCALING_NONE] = {"default"},
    [TD_SCALING_LINEAR] = {"linear"},
    [TD_SCALING_LLAMA3] = {"llama3", "low_freq_factor", "high_freq_factor"},
    [TD_SCALING_YARN] = {"yarn", "beta_slow", "beta_fast"},
    [TD_SCALING_LISTED] = {"longrope"}, // with one list for both short and long texts
};

static td_scaling_kind read_kind(json rotary) {
    json type = either(json_field(rotary, "rope_type"), json_field(rotary, "type"));
    for (size_t kind = 0; kind < LENGTH(spellings); kind++)
        if (strcmp(json_text_or(type, "default"), spellings[kind].type) == 0) return (td_scaling_kind)kind;
    json_fail(type, TD_ERROR_UNSUPPORTED,
              "is \"%s\", a rotary scaling that Treadle lacks; it has linear, llama3 and yarn",
              json_text(type));
    return TD_SCALING_NONE;
}

static void read_divisors(json rotary, td_rotary_scaling *s, int64_t pairs) {
    json shorter = json_field(rotary, "short_factor"), longer = json_field(rotary, "long_factor");
    if (!json_present(longer) || !json_object_equal(shorter.value, longer.value))
        json_fail(longer, TD_ERROR_UNSUPPORTED,
                  "must equal the list \"short_factor\": Treadle lacks the other forms of \"longrope\"");
    if ((int64_t)json_count(longer) != pairs)
        json_fail(longer, TD_ERROR_FORMAT, "must have a number for each of the %lld rotary pairs",
                  (long long)pairs);
    for (size_t i = 0; i < json_count(longer) && i < TD_MAX_LISTED_PAIRS; i++)
        s->divisors[i] = (float)json_number(json_item(longer, i));
}

static void read_scaling(json root, json rotary, td_model_config *config) {
    td_rotary_scaling *s = &config->block.rotary_scaling;
    s->kind = read_kind(rotary);
    if (s->kind == TD_SCALING_NONE) return;
    const struct spelling *spelling = &spellings[s->kind];
    int64_t original =
        json_integer_or(either(json_field(root, ORIGINAL_CONTEXT), json_field(rotary, ORIGINAL_CONTEXT)), 1,
                        MAX_LAYER_SIZE, config->context);
    json given = json_field(rotary, "factor"), attention = json_field(rotary, "attention_factor");
    double factor = read_positive(given, (double)config->context / (double)original);
    if (s->kind == TD_SCALING_LISTED) {
        read_divisors(rotary, s, block_rotation(&config->block).width / 2);
        s->attention_factor =
            read_positive(attention, factor <= 1 ? 1 : sqrt(1 + log(factor) / log((double)original)));
    } else {
        s->factor = s->kind == TD_SCALING_YARN ? factor : json_number(given);
    }
    if (spelling->slow_turns) {
        s->original_context = original;
        s->slow_turns = json_number_or(json_field(rotary, spelling->slow_turns), 0);
        s->fast_turns = json_number_or(json_field(rotary, spelling->fast_turns), 0);
    }
    s->mscale_all_dim = json_number_or(json_field(rotary, "mscale_all_dim"), 0);
    if (s->kind == TD_SCALING_YARN) {
        s->attention_factor = json_present(attention) ? read_positive(attention, 1) : 0;
        s->mscale = json_number_or(json_field(rotary, "mscale"), 0);
        s->fractional_bounds = !json_boolean_or(json_field(rotary, "truncate"), !is_null(rotary, "truncate"));
    }
}

void read_rotary(json root, td_model_config *config) {
    json scaling = json_field(root, "rope_scaling");
    bool scaled = json_present(scaling) && json_expect(scaling, json_type_object) &&
                  json_object_object_length(scaling.value) > 0;
    json rotary = scaled ? scaling : json_field(root, "rope_parameters");

    json nested = either(json_field(rotary, "full_attention"), json_field(rotary, "sliding_attention"));
    if (json_present(nested))
        json_fail(nested, TD_ERROR_UNSUPPORTED, "is set, but Treadle turns every layer by the same angles");
    json share =
        either(json_field(rotary, "partial_rotary_factor"), json_field(root, "partial_rotary_factor"));
    if (json_number_or(share, 1) != 1)
        json_fail(share, TD_ERROR_UNSUPPORTED, "must be 1: Treadle turns whole heads");
    config->block.rotary_base =
        read_positive(either(json_field(rotary, "rope_theta"), json_field(root, "rope_theta")),
                      OR_DEFAULT(hub_families[config->block.family].rotary_base, DEFAULT_ROTARY_BASE));
    read_scaling(root, rotary, config);
}

static void put_if_set(json object, const char *key, double number) {
    if (number != 0) json_put_number(object, key, number);
}

static void write_divisors(json rotary, const td_model_config *config) {
    td_rotation rotation = block_rotation(&config->block);
    json divisors = json_put_array(rotary, "short_factor");
    for (int64_t pair = 0; pair < rotation.width / 2; pair++)
        json_put_number(divisors, NULL, rotation.scaling.divisors[pair]);
    json_put_value(rotary, "long_factor", divisors);
    json_put_number(rotary, "factor", 1);
    json_put_integer(rotary, ORIGINAL_CONTEXT, config->context);
}

static void write_parameters(json rotary, const td_model_config *config) {
    const td_rotary_scaling *s = &config->block.rotary_scaling;
    const struct spelling *spelling = &spellings[s->kind];
    json_put_text(rotary, "rope_type", spelling->type);
    put_if_set(rotary, "factor", s->factor);
    if (spelling->slow_turns) {
        json_put_integer(rotary, ORIGINAL_CONTEXT, s->original_context);
        json_put_number(rotary, spelling->slow_turns, s->slow_turns);
        json_put_number(rotary, spelling->fast_turns, s->fast_turns);
    }
    put_if_set(rotary, "attention_factor", s->attention_factor);
    put_if_set(rotary, "mscale", s->mscale);
    put_if_set(rotary, "mscale_all_dim", s->mscale_all_dim);
    if (s->fractional_bounds) json_put_boolean(rotary, "truncate", false);
    if (s->kind == TD_SCALING_LISTED) write_divisors(rotary, config);
}

void write_rotary(json root, const td_model_config *config) {
    json_put_number(root, "rope_theta", config->block.rotary_base);
    if (config->block.rotary_scaling.kind == TD_SCALING_NONE)
        json_put_null(root, "rope_scaling");
    else
        write_parameters(json_put_object(root, "rope_scaling"), config);
    json rotary = json_put_object(root, "rope_parameters");
    write_parameters(rotary, config);
    json_put_number(rotary, "rope_theta", config->block.rotary_base);
}
