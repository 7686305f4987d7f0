// How config.json says which layers have a sliding window, and which have no rotary embedding.
#include <string.h>

#include "lm/settings.h"

enum { USUAL_WINDOW = 4096, USUAL_FULL_LAYERS = 28, USUAL_UNTURNED_INTERVAL = 4 };

// A list with an item for each layer, or an absent value.
static json per_layer(json root, const char *key, const td_model_config *config) {
    json list = json_field(root, key);
    if (json_present(list) && (int64_t)json_count(list) < config->layers)
        json_fail(list, TD_ERROR_FORMAT, "has %zu items, but there are %lld layers", json_count(list),
                  (long long)config->layers);
    return list;
}

// Despite its name, "no_rope_layers" holds 1 for a layer that turns.
static void read_unturned(json root, td_model_config *config) {
    json turns = per_layer(root, "no_rope_layers", config);
    int64_t interval =
        json_integer_or(json_field(root, "no_rope_layer_interval"), 1, INT64_MAX, USUAL_UNTURNED_INTERVAL);
    for (int64_t i = 0; i < config->layers && !failed(root.f); i++)
        config->exceptions[i].no_rotation =
            json_present(turns) ? !json_integer(json_item(turns, (size_t)i), 0, 1) : (i + 1) % interval == 0;
}

static bool read_slides(json type) {
    if (strcmp(json_text(type), "sliding_attention") == 0) return true;
    if (strcmp(json_text(type), "full_attention") != 0)
        json_fail(type, TD_ERROR_UNSUPPORTED, "is \"%s\", a kind of layer that Treadle lacks",
                  json_text(type));
    return false;
}

// The window that sliding layers would have, or 0.
static int64_t read_window(json root, window_rule rule) {
    bool switched_off = !json_boolean_or(json_field(root, "use_sliding_window"), rule == WINDOW_NOWHERE);
    if (is_null(root, "sliding_window")) return 0;
    if (switched_off && (rule == WINDOW_IN_LATER_LAYERS || rule == WINDOW_NOWHERE)) return 0;
    bool has_default = rule == WINDOW_EVERYWHERE || rule == WINDOW_IN_LATER_LAYERS;
    return json_integer_or(json_field(root, "sliding_window"), 1, MAX_LAYER_SIZE,
                           has_default ? USUAL_WINDOW : 0);
}

// Whether a layer slides, given a window, when there are no "layer_types".
static bool slides_by_rule(json root, window_rule rule, const td_model_config *config, int64_t layer) {
    if (rule == WINDOW_IN_LATER_LAYERS)
        return layer >=
               json_integer_or(json_field(root, "max_window_layers"), 0, INT64_MAX, USUAL_FULL_LAYERS);
    if (rule == WINDOW_IN_UNTURNED_LAYERS)
        return config->exceptions[layer].no_rotation &&
               json_boolean_or(json_field(root, "use_sliding_window"), false);
    return true;
}

void read_layer_kinds(json root, td_model_config *config) {
    if (config->layers > TD_MAX_LAYERS) return; // which resolving refuses
    window_rule rule = hub_families[config->block.family].window;
    if (block_styles[config->block.family].may_skip_rotation) read_unturned(root, config);

    int64_t window = read_window(root, rule), sliding_layers = 0;
    json types = per_layer(root, "layer_types", config);
    bool slides[TD_MAX_LAYERS];
    for (int64_t i = 0; i < config->layers; i++) {
        slides[i] = json_present(types) ? read_slides(json_item(types, (size_t)i))
                                        : window && slides_by_rule(root, rule, config, i);
        sliding_layers += slides[i];
    }
    if (sliding_layers == 0 || (rule == WINDOW_NOWHERE && window >= config->context)) return;
    if (!window) json_fail(types, TD_ERROR_FORMAT, "has sliding layers, but no window is in use");
    // transformers would score without the window, and generate with it.
    if (rule == WINDOW_NOWHERE)
        json_fail(json_field(root, "sliding_window"), TD_ERROR_UNSUPPORTED,
                  "is set, but this family has no window; remove it, or name a family that has");
    config->block.window = window;
    for (int64_t i = 0; i < config->layers; i++)
        config->exceptions[i].no_window = !slides[i];
}

static bool layer_slides(const td_model_config *config, int64_t layer) {
    return config->block.window && !config->exceptions[layer].no_window;
}

void write_layer_kinds(json root, const td_model_config *config) {
    window_rule rule = hub_families[config->block.family].window;
    if (block_styles[config->block.family].may_skip_rotation) {
        json turns = json_put_array(root, "no_rope_layers");
        for (int64_t i = 0; i < config->layers; i++)
            json_put_integer(turns, NULL, !config_block(config, i).no_rotation);
    }
    if (rule == WINDOW_NOWHERE) return;

    if (config->block.window)
        json_put_integer(root, "sliding_window", config->block.window);
    else
        json_put_null(root, "sliding_window");
    int64_t first_sliding = config->layers, sliding_layers = 0;
    for (int64_t i = config->layers - 1; i >= 0; i--)
        if (layer_slides(config, i)) first_sliding = i, sliding_layers++;
    if (rule == WINDOW_IN_LATER_LAYERS) json_put_integer(root, "max_window_layers", first_sliding);
    if (rule != WINDOW_EVERYWHERE) json_put_boolean(root, "use_sliding_window", config->block.window != 0);

    // With "layer_types", transformers takes a Mistral for another class.
    if (rule == WINDOW_EVERYWHERE && (!config->block.window || sliding_layers == config->layers)) return;
    json types = json_put_array(root, "layer_types");
    for (int64_t i = 0; i < config->layers; i++)
        json_put_text(types, NULL, layer_slides(config, i) ? "sliding_attention" : "full_attention");
}
