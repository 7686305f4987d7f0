// treadle inspect: the tensors and metadata of a file or a model's folder, from its headers alone.
#include <inttypes.h>
#include <json-c/json_tokener.h>
#include <json-c/linkhash.h>
#include <stdlib.h>
#include <string.h>

#include "terminal.h"
#include "treadle/treadle.h"

enum { MAX_CONFIG_DEPTH = 256, MAX_NAME_COLUMNS = 64, MAX_VALUE_COLUMNS = 200 };

typedef struct subject {
    const char *path;
    const td_tensor_file *file;
    json_object *config; // NULL unless it is a model's folder
    int64_t elements, parameters, bytes;
} subject;

// What describes a model at a glance, under each family's name for it.
static const struct {
    const char *label, *keys[2];
} settings[] = {
    {"family", {"model_type"}},
    {"layers", {"num_hidden_layers", "n_layer"}},
    {"width", {"hidden_size", "n_embd"}},
    {"heads", {"num_attention_heads", "n_head"}},
    {"key-value heads", {"num_key_value_heads"}},
    {"query rank", {"q_lora_rank"}},
    {"key-value rank", {"kv_lora_rank"}},
    {"feed-forward", {"intermediate_size", "n_inner"}},
    {"context", {"max_position_embeddings", "n_positions"}},
    {"vocabulary", {"vocab_size"}},
    {"tied output", {"tie_word_embeddings"}},
};

static int64_t element_count(const td_tensor_entry *entry) {
    int64_t count = 1;
    for (int axis = 0; axis < entry->shape.rank; axis++)
        count *= entry->shape.sizes[axis];
    return count;
}

static bool is_tied(json_object *config) {
    json_object *tied = json_object_object_get(config, "tie_word_embeddings");
    const char *family = json_object_get_string(json_object_object_get(config, "model_type"));
    return tied ? json_object_get_boolean(tied)
                : family && (strcmp(family, "gpt2") == 0 || strcmp(family, "smollm3") == 0);
}

// Older files also hold attention masks, rotary frequencies and a second copy of a tied matrix.
static bool is_parameter(const char *name, json_object *config) {
    if (strcmp(name, "lm_head.weight") == 0) return !is_tied(config);
    return !ends_with(name, ".attn.bias") && !ends_with(name, ".masked_bias") &&
           !ends_with(name, ".inv_freq");
}

static void add_up(subject *s) {
    const td_tensor_entry *entry;
    for (size_t i = 0; (entry = td_tensor_file_entry(s->file, i)); i++) {
        s->bytes += entry->bytes;
        s->elements += element_count(entry);
        if (s->config && is_parameter(entry->name, s->config)) s->parameters += element_count(entry);
    }
}

// A config may hold NaN, which JSON does not allow, so it is copied value by value.
static void put_copy(json_object *parent, const char *key, json_object *value) {
    switch (json_object_get_type(value)) {
    case json_type_null: put_text(parent, key, NULL); break;
    case json_type_boolean: put_boolean(parent, key, json_object_get_boolean(value)); break;
    case json_type_int: put_integer(parent, key, json_object_get_int64(value)); break;
    case json_type_double: put_number(parent, key, json_object_get_double(value)); break;
    case json_type_string:
        put_bytes(parent, key, json_object_get_string(value), (size_t)json_object_get_string_len(value));
        break;
    case json_type_array:
        parent = put_array(parent, key);
        for (size_t i = 0; i < json_object_array_length(value); i++)
            put_copy(parent, NULL, json_object_array_get_idx(value, i));
        break;
    case json_type_object:
        parent = put_object(parent, key);
        for (struct lh_entry *e = lh_table_head(json_object_get_object(value)); e; e = lh_entry_next(e))
            put_copy(parent, lh_entry_k(e), lh_entry_v(e));
        break;
    }
}

static void print_as_json(const subject *s) {
    json_object *line = json_object_new_object();
    put_text(line, "path", s->path);
    put_text(line, "format", td_tensor_file_format(s->file));
    put_integer(line, "elements", s->elements);
    put_integer(line, "bytes", s->bytes);
    if (s->config) {
        put_integer(line, "parameters", s->parameters);
        put_copy(line, "config", s->config);
    }
    json_object *metadata = put_object(line, "metadata"), *tensors = put_array(line, "tensors");
    const td_metadata *m;
    for (size_t i = 0; (m = td_tensor_file_metadata(s->file, i)); i++)
        put_text(metadata, m->key, m->value);
    const td_tensor_entry *entry;
    for (size_t i = 0; (entry = td_tensor_file_entry(s->file, i)); i++) {
        json_object *tensor = put_object(tensors, NULL);
        put_text(tensor, "name", entry->name);
        put_text(tensor, "dtype", entry->dtype_name);
        put_shape(tensor, "shape", entry->shape);
        put_integer(tensor, "bytes", entry->bytes);
    }
    print_json(line);
}

// Starts a row with text from a file, padded to `columns`.
static void print_label(const char *text, int columns) {
    char *shown = printable(text);
    int padding = columns - text_width(shown);
    print("  %s%*s  ", shown, padding > 0 ? padding : 0, "");
    free(shown);
}

// `columns`, or what this label needs if that is more and still reasonable.
static int widen(int columns, const char *text) {
    char *shown = printable(text);
    int width = text_width(shown);
    free(shown);
    return width > columns && width <= MAX_NAME_COLUMNS ? width : columns;
}

static void print_field(const char *key, int columns, const char *value) {
    char *shown = printable(value);
    size_t fitting = text_fitting(shown, MAX_VALUE_COLUMNS);
    print_label(key, columns);
    print("%.*s%s\n", (int)fitting, shown, shown[fitting] ? "... (--json shows all)" : "");
    free(shown);
}

static void print_model(const subject *s) {
    enum { COLUMNS = sizeof "key-value heads" - 1 };
    print("\nModel\n");
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        json_object *value = json_object_object_get(s->config, settings[i].keys[0]);
        if (!value && settings[i].keys[1]) value = json_object_object_get(s->config, settings[i].keys[1]);
        if (value) print_field(settings[i].label, COLUMNS, json_object_get_string(value));
    }
    print_label("parameters", COLUMNS);
    print("%s (%" PRId64 ")\n", human_count((double)s->parameters).text, s->parameters);
}

static void print_metadata(const td_tensor_file *file) {
    const td_metadata *m;
    int columns = 0;
    for (size_t i = 0; (m = td_tensor_file_metadata(file, i)); i++)
        columns = widen(columns, m->key);
    print("\nMetadata\n");
    for (size_t i = 0; (m = td_tensor_file_metadata(file, i)); i++)
        print_field(m->key, columns, m->value);
}

static void print_tensors(const td_tensor_file *file) {
    const td_tensor_entry *entry;
    int name_columns = 0, dtype_columns = 0, shape_columns = 0;
    for (size_t i = 0; (entry = td_tensor_file_entry(file, i)); i++) {
        name_columns = widen(name_columns, entry->name);
        dtype_columns = widen(dtype_columns, entry->dtype_name);
        shape_columns = widen(shape_columns, describe_shape(entry->shape).text);
    }
    print("\nTensors\n");
    for (size_t i = 0; (entry = td_tensor_file_entry(file, i)); i++) {
        print_label(entry->name, name_columns);
        print("%-*s  %-*s  %7s\n", dtype_columns, entry->dtype_name, shape_columns,
              describe_shape(entry->shape).text, human_bytes((double)entry->bytes).text);
    }
}

static void print_as_text(const subject *s) {
    size_t count = td_tensor_file_count(s->file);
    char *path = printable(s->path);
    print("%s: %s, %zu tensor%s, %s element%s, %s\n", path, td_tensor_file_format(s->file), count,
          count == 1 ? "" : "s", human_count((double)s->elements).text, s->elements == 1 ? "" : "s",
          human_bytes((double)s->bytes).text);
    free(path);
    if (s->config) print_model(s);
    if (td_tensor_file_metadata(s->file, 0)) print_metadata(s->file);
    if (count > 0) print_tensors(s->file);
}

static json_object *read_config(td_context *c, const char *path) {
    char *text = td_load_config(c, path);
    if (!text) return NULL;
    json_tokener *tokener = or_exit(json_tokener_new_ex(MAX_CONFIG_DEPTH));
    json_object *config = or_exit(json_tokener_parse_ex(tokener, text, -1));
    json_tokener_free(tokener);
    td_free(text);
    return config;
}

int inspect_command(int argc, const char **argv) {
    bool draws = false;
    const option options[] = {{"dot", NULL, "Draw the model's graph, in Graphviz's language", .flag = &draws},
                              {0}};
    const usage inspect_usage = {
        .operands = "FILE",
        .description =
            "Lists the tensors and metadata of a SafeTensors, GGUF, ONNX or .npy file or a model's folder,\n"
            "without reading their values. Shapes are in NumPy's order.",
        .example = "treadle inspect my-model\ntreadle inspect weights.safetensors --json\n"
                   "treadle inspect model.onnx --dot | dot -Tsvg > model.svg",
        .options = options,
        .takes_base = true,
    };
    arguments given = parse_arguments(&inspect_usage, argc, argv);
    td_context *c = td_context_create((td_context_options){.threads = 1});
    if (draws) {
        print_drawing(c, given.operands.items[0], given.base, given.json);
        return finish(c);
    }
    path_text found = find_model(c, given.operands.items[0], NEED_FILES);
    const char *path = found.text;
    td_tensor_file *file = td_tensor_file_open(c, path);
    subject s = {path, file, read_config(c, path)};
    if (td_error(c) == TD_OK) {
        add_up(&s);
        (given.json ? print_as_json : print_as_text)(&s);
    }
    json_object_put(s.config);
    td_tensor_file_close(file);
    return finish(c);
}
