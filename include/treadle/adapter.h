// LoRA adapters: a small trained change to a model whose own weights stay as they are, even quantised.
//
//     td_model *model = td_model_load(c, "base.gguf", (td_model_load_options){0});
//     td_model_adapt(c, model, (td_adapter_options){.rank = 16});
//     td_train(c, model, dataset, options);
//     td_model_save(c, model, "adapter", (td_model_save_options){0});
//
// An adapter is kept as a PEFT folder, which records its base. td_model_load reads the two as one model, and
// td_convert merges them.
#ifndef TREADLE_ADAPTER_H
#define TREADLE_ADAPTER_H

#include "treadle/model.h"

TD_API_BEGIN

#define TD_MAX_ADAPTER_RANK 4096

typedef struct td_adapter_options {
    int64_t rank; // default: 16
    double alpha; // the change is scaled by alpha / rank; default: twice the rank
    uint64_t seed;

    // Tokens whose rows of the embedding and of the output layer are trained too. Without that, no adapter
    // can teach a token that the base has never learned.
    const int32_t *tokens;
    size_t token_count;
    // The records that it will be trained on. If the base has never learned the token that ends their
    // replies, that one and the others that mark turns join `tokens`.
    const td_dataset *data;
} td_adapter_options;

// Gives every linear layer of the blocks a tracked adapter, which starts as no change. The model is one that
// was loaded read-only. If it has an adapter already, that one becomes tracked, and a rank or alpha that is
// given must be its own. Make trainers and sessions afterwards. A failure leaves the model as it was.
void td_model_adapt(td_context *c, td_model *model, td_adapter_options options);

// What training may change, borrowed from the model: its adapter's tensors, such as
// "blocks.0.attention.query.lora_A.weight", or without an adapter td_model_parameters.
const td_map *td_model_trained(const td_model *model);

// The base that an adapter's folder names, a path or a hub name with any @REVISION, which is yours to
// td_free. It is "" if the folder names none, and NULL, with no failure, if `path` is not an adapter's
// folder.
char *td_adapter_base(td_context *c, const char *path);

TD_API_END
#endif
