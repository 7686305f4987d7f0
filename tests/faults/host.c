// A program that embeds the library: it tunes a model, saves it, converts it and generates from the result.
// After a failure it clears the error and does it all once more, with the same context.
//
// Usage: fault_host MODEL TEXT
#include <stdio.h>

#include "treadle/treadle.h"

static td_generation work(td_context *c, const char *from, const char *text) {
    td_model *model = td_model_load(c, from, (td_model_load_options){.trainable = true});
    td_dataset *data = td_dataset_for_model(c, model, &text, 1, (td_dataset_options){0});
    td_train(c, model, data, (td_train_options){.trainer = {.batch = 2, .context = 8}, .steps = 2});
    td_model_save(c, model, "out", (td_model_save_options){.overwrite = true});
    td_dataset_destroy(data);
    td_model_destroy(c, model);

    td_convert(c, "out", "model.gguf", (td_convert_options){.type = TD_WEIGHTS_F16, .overwrite = true});
    model = td_model_load(c, "model.gguf", (td_model_load_options){0});
    td_generation generation =
        td_generate(c, model, "the", (td_generate_options){.sampling.greedy = true, .max_tokens = 2});
    td_model_destroy(c, model);
    return generation;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    td_context *c = NULL;
    bool done = false;
    for (int tries = 0; tries < 2 && !done; tries++) {
        if (!c) c = td_context_create((td_context_options){.threads = 1});
        bool is_made = td_error(c) == TD_OK;
        td_generation generation = work(c, argv[1], argv[2]);
        done = td_error(c) == TD_OK;
        for (size_t i = 0; done && i < generation.count; i++)
            printf("%d\n", generation.ids[i]);
        if (!done) fprintf(stderr, "treadle: %s\n", td_error_message(c));
        td_generation_free(&generation);
        td_clear_error(c);
        if (!is_made) td_context_destroy(c), c = NULL;
    }
    td_context_destroy(c);
    return !done;
}
