// A layer's parameters: adding, freezing, saving and loading them.
#include <math.h>
#include <string.h>

#include "nn/layer.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/format.h"
#include "treadle/gradient.h"
#include "treadle/plan.h"
#include "treadle/random.h"

static bool has_shape(const td_tensor *x, td_shape shape) {
    return td_rank(x) == shape.rank &&
           memcmp(x->layout.sizes, shape.sizes, (size_t)shape.rank * sizeof *shape.sizes) == 0;
}

static td_tensor *make_parameter(td_context *c, const td_layer *network, const char *name, td_shape shape,
                                 td_initial initial) {
    if (network->options.supply) {
        td_tensor *x = network->options.supply(c, name, shape, initial, network->options.user);
        if (x && x->storage->memory != network->memory)
            return refuse(c, "layer_parameter: \"%s\" was supplied on %s, but the model lies on %s", name,
                          td_device_of(x), td_context_device(c));
        if (x && has_shape(x, shape)) return x;
        return refuse(c, "layer_parameter: \"%s\" must be %s, but %s was supplied", name,
                      shape_text(shape.rank, shape.sizes).text, x ? SHAPE_TEXT(x) : "NULL");
    }
    if (initial.deviation == 0) return td_track(c, td_full(c, TD_F32, shape, initial.mean));
    td_normal_options normal = {.mean = initial.mean, .std = initial.deviation};
    return td_track(c, td_normal(c, network->generator, shape, normal));
}

// Makes the parameter at the root, and enters it in each map on the way back down. `name` is from `layer`.
static td_tensor *add_parameter(td_context *c, td_layer *layer, const char *name, td_shape shape,
                                td_initial initial) {
    if (!layer->parent)
        return td_map_add(c, layer->parameters, name, make_parameter(c, layer, name, shape, initial));
    char *longer = allocate_text(&c->failure, "%s.%s", layer->name, name);
    td_tensor *x = longer ? add_parameter(c, layer->parent, longer, shape, initial) : NULL;
    td_free(longer);
    return td_map_add(c, layer->parameters, name, x);
}

td_tensor *td_layer_parameter(td_context *c, td_layer *layer, const char *name, td_shape shape,
                              td_initial initial) {
    if (!check_shape(c, "layer_parameter", TD_F32, shape.rank, shape.sizes) ||
        !check_layer_number(c, "layer_parameter", "deviation", initial.deviation))
        return NULL;
    if (!layer || !name) return refuse(c, "layer_parameter: %s is NULL", layer ? "name" : "layer");
    if (!check_layer_device(c, "layer_parameter", layer)) return NULL;
    if (!isfinite(initial.mean))
        return refuse(c, "layer_parameter: mean is %g; it must be finite", initial.mean);
    if (td_is_capturing(c))
        td_fail(c, TD_ERROR_STATE, "layer_parameter: \"%s\" cannot be made under capture", name);
    td_scope scope = td_scope_begin(c);
    td_tensor *x = add_parameter(c, layer, name, shape, initial);
    td_scope_end(c, scope);
    return x;
}

const td_map *td_layer_parameters(const td_layer *layer) {
    return layer ? layer->parameters : NULL;
}

td_tensor *layer_weight(const td_layer *layer) {
    return td_map_find(td_layer_parameters(layer), "weight");
}

static bool check_layer(td_context *c, const char *op, const td_layer *layer) {
    if (!layer) refuse(c, "%s: layer is NULL", op);
    return context_ok(c);
}

static bool check_layer_and_path(td_context *c, const char *op, const td_layer *layer, const char *path) {
    return check_layer(c, op, layer) && (path || refuse(c, "%s: path is NULL", op));
}

void td_layer_freeze(td_context *c, td_layer *layer) {
    if (!check_layer(c, "layer_freeze", layer)) return;
    for (size_t i = 0; i < td_map_count(layer->parameters); i++) {
        td_tensor *x = td_map_tensor(layer->parameters, i);
        if (td_is_tracked(x)) td_freeze(c, x);
    }
}

void td_layer_unfreeze(td_context *c, td_layer *layer) {
    if (!check_layer(c, "layer_unfreeze", layer)) return;
    for (size_t i = 0; i < td_map_count(layer->parameters); i++) {
        td_tensor *x = td_map_tensor(layer->parameters, i);
        if (!td_is_tracked(x)) td_track(c, x);
    }
}

void td_layer_save(td_context *c, const td_layer *layer, const char *path) {
    if (!check_layer_and_path(c, "layer_save", layer, path)) return;
    td_safetensors_options options = {.metadata = &(td_metadata){"format", "pt"}, .metadata_count = 1};
    td_save_safetensors(c, path, layer->parameters, options);
}

static void check_loaded(td_context *c, const char *path, const td_map *parameters, const td_map *loaded) {
    for (size_t i = 0; i < td_map_count(parameters); i++) {
        const char *name = td_map_name(parameters, i);
        td_tensor *own = td_map_tensor(parameters, i), *x = td_map_find(loaded, name);
        if (!x)
            td_fail(c, TD_ERROR_FORMAT, "%s: it has no tensor \"%s\"", path, name);
        else if (!has_shape(x, td_shape_of(own)))
            td_fail(c, TD_ERROR_FORMAT, "%s: \"%s\" is %s, but the layer's is %s", path, name, SHAPE_TEXT(x),
                    SHAPE_TEXT(own));
        check_tensor(c, "layer_load", name, own);
    }
    for (size_t i = 0; i < td_map_count(loaded); i++)
        if (!td_map_find(parameters, td_map_name(loaded, i)))
            td_fail(c, TD_ERROR_FORMAT, "%s: the layer has no parameter \"%s\"", path,
                    td_map_name(loaded, i));
}

// The file is read whole and then copied by one plan, so that no failure leaves some parameters changed.
void td_layer_load(td_context *c, td_layer *layer, const char *path) {
    if (!check_layer_and_path(c, "layer_load", layer, path)) return;
    td_map *loaded = td_load_tensors(c, path);
    if (!loaded) return;
    check_loaded(c, path, layer->parameters, loaded);

    bool tracking = td_set_tracking(c, false);
    td_scope scope = td_scope_begin(c);
    td_capture_begin(c);
    for (size_t i = 0; i < td_map_count(loaded); i++)
        td_copy_into(c, td_map_find(layer->parameters, td_map_name(loaded, i)), td_map_tensor(loaded, i));
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    td_replay(c, plan);
    td_plan_destroy(c, plan);
    td_scope_end(c, scope);
    td_set_tracking(c, tracking);
    td_map_destroy(c, loaded);
}
