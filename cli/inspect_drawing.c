// treadle inspect --dot: a model's graph, in Graphviz's language.
#include <sys/stat.h>

#include "cli.h"
#include "treadle/treadle.h"

enum { DRAWN_TOKENS = 8 };

static void add_names(td_context *c, td_map *names, const td_map *more) {
    for (size_t i = 0; i < td_map_count(more); i++)
        td_map_add(c, names, td_map_name(more, i), td_map_tensor(more, i));
}

// A language model is drawn as the kernels that give the logits of a few tokens.
static char *draw_decoder(td_context *c, const char *path, const char *base) {
    td_model *model = load_model(c, path, base);
    td_map *names = td_map_create(c);
    add_names(c, names, td_model_parameters(model));
    if (td_model_trained(model) != td_model_parameters(model)) add_names(c, names, td_model_trained(model));
    td_model_config config = td_model_config_of(model);
    int64_t tokens = config.context < DRAWN_TOKENS ? config.context : DRAWN_TOKENS;
    td_tensor *ids = td_map_add(c, names, "ids", td_empty(c, TD_I32, TD_SHAPE(tokens)));
    td_tensor *logits =
        td_map_add(c, names, "logits", td_empty(c, TD_F32, TD_SHAPE(tokens, config.vocabulary)));
    td_capture_begin(c);
    td_copy_into(c, logits, td_model_logits(c, model, ids, NULL));
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    char *drawing = td_plan_draw(c, plan, names);
    td_plan_destroy(c, plan);
    td_map_destroy(c, names);
    td_model_destroy(c, model);
    return drawing;
}

void print_drawing(td_context *c, const char *name, const char *base, bool json) {
    path_text found = find_model(c, name, NEED_MODEL);
    const char *path = found.text;
    struct stat status;
    bool is_decoder = ends_with(path, ".gguf") || (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
    char *drawing = is_decoder ? draw_decoder(c, path, base) : td_onnx_draw(c, path);
    if (drawing && json) {
        json_object *line = json_object_new_object();
        put_text(line, "dot", drawing);
        print_json(line);
    } else if (drawing) {
        print("%s", drawing);
    }
    td_free(drawing);
}
