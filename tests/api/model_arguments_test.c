// Every public function of layers, models, files and training, with each argument wrong and each allocation
// failing.
#include "sweep.h"

static const char TEXT[] = "Round and round the garden, like a teddy bear.";
static const td_model_config CONFIG = {
    .context = 4, .layers = 1, .block = {TD_LLAMA, 4, 1, .feed_forward = 4}};
static const int32_t IDS[] = {1, 2, 3, 4};

static td_tensor *x, *ids; // f32 [2, 4], i32 [2]
static td_map *map;
static td_layer *net, *linear;
static td_optimizer *optimizer;
static td_tokenizer *tokenizer;
static td_template *chatml;
static td_chat *chat;
static td_dataset *dataset, *records;
static td_model *model, *base;
static td_session *session;
static td_batcher *batcher;
static td_request *request;
static td_trainer *trainer;
static td_tensor_file *file;

// What a call hands over.
static struct {
    void *memory;
    td_map *map;
    td_layer *net;
    td_optimizer *optimizer;
    td_tokenizer *tokenizer;
    td_template *template;
    td_chat *chat;
    td_dataset *dataset;
    td_model *model;
    td_session *session;
    td_batcher *batcher;
    td_trainer *trainer;
    td_tensor_file *file;
    td_generation generation;
    td_run *run;
} made;

static const char *const PATHS[] = {"text.txt"}, *const RECORD_PATHS[] = {"pairs.csv"};
static const td_run_options RUN = {
    PATHS,
    1,
    "run",
    .validation = "none",
    .overwrite = true,
    .settings = {
        .layers = 1, .heads = 1, .width = 4, .steps = 1, .context = 4, .batch = 1, .optimizer = "sgd"}};

// Most operands are made only for the calls that mention them.
static bool uses(const char *word) {
    return strstr(sweep.call, word);
}

static void make_operands(void) {
    x = td_ones(c, TD_F32, TD_SHAPE(2, 4));
    ids = td_from_array(c, TD_I32, TD_SHAPE(2), IDS);
    map = td_map_create(c);
    td_map_add(c, map, "x", x);
    net = td_network(c, (td_network_options){0});
    linear = td_linear_layer(c, net, "linear", (td_linear_layer_options){4, 4});
    tokenizer = td_tokenizer_bytes(c);
    chatml = uses("(chatml)")
                 ? td_template_create(c, TD_CHATML, (td_template_options){.tokenizer = tokenizer})
                 : NULL;
    dataset = uses("dataset") ? td_dataset_from_text(c, tokenizer, TEXT, strlen(TEXT)) : NULL;
    records = uses("records)") ? td_dataset_from_files(c, tokenizer, RECORD_PATHS, 1, (td_dataset_options){0})
                               : NULL;
    model = uses("model") || uses("(chat)") || uses("session") || uses("batcher") || uses("request") ||
                    uses("trainer")
                ? td_model_create(c, CONFIG, (td_model_options){0})
                : NULL;
    base = uses("(base)") ? td_model_load(c, "folder", (td_model_load_options){0}) : NULL;
    chat = uses("(chat)") ? td_chat_create(c, model, (td_chat_options){0}) : NULL;
    session = uses("(session)") ? td_session_create(c, model) : NULL;
    batcher =
        uses("(batcher)") || uses("(request)") ? td_batcher_create(c, model, (td_batcher_options){0}) : NULL;
    request = batcher ? td_batcher_add(c, batcher, IDS, 2, (td_request_options){.score_prompt = true}) : NULL;
    trainer = uses("(trainer)") ? td_trainer_create(c, model, (td_trainer_options){1, 4}) : NULL;
    file = uses("(file)") ? td_tensor_file_open(c, "tensors.safetensors") : NULL;
    optimizer = td_optimizer_create(c, td_layer_parameters(net), (td_optimizer_options){TD_MUON});
    if (uses("(optimizer)")) td_backward(c, td_forward(c, net, x, NULL), x);
    if (uses("(made.run)")) made.run = td_run_prepare(c, RUN);
}

static void release_operands(void) {
    td_free(made.memory);
    td_generation_free(&made.generation);
    td_run_destroy(c, made.run);
    for (int i = 0; i < 2; i++) {
        td_chat_destroy(c, i ? chat : made.chat);
        td_session_destroy(c, i ? session : made.session);
        td_batcher_destroy(c, i ? batcher : made.batcher);
        td_trainer_destroy(c, i ? trainer : made.trainer);
        td_optimizer_destroy(c, i ? optimizer : made.optimizer);
        td_model_destroy(c, i ? model : made.model);
        td_network_destroy(c, i ? net : made.net);
        td_map_destroy(c, i ? map : made.map);
        td_template_destroy(i ? chatml : made.template);
        td_dataset_destroy(i ? dataset : made.dataset);
        td_tokenizer_destroy(i ? tokenizer : made.tokenizer);
        td_tensor_file_close(i ? file : made.file);
    }
    td_dataset_destroy(records);
    td_model_destroy(c, base);
    memset(&made, 0, sizeof made);
}

static int make_files(void **state) {
    if (enter_folder(state)) return -1;
    sweep.call = "model";
    c = td_context_create((td_context_options){.threads = 1});
    make_operands();
    put_text_file(PATHS[0], TEXT);
    put_text_file(RECORD_PATHS[0], "prompt,completion\na,b\nc,d\n");
    td_save_safetensors(c, "tensors.safetensors", map, (td_safetensors_options){0});
    td_save_npy(c, "x.npy", x);
    td_layer_save(c, net, "net.safetensors");
    td_model_save(c, model, "folder", (td_model_save_options){0});
    base = td_model_load(c, "folder", (td_model_load_options){0});
    td_model_adapt(c, base, (td_adapter_options){2, .tokens = IDS, .token_count = 2});
    td_model_save(c, base, "adapter", (td_model_save_options){0});
    assert_ok(c);
    release_operands();
    td_context_destroy(c);
    c = NULL;
    return 0;
}

#define PRECISION need(TD_PRECISION_F32)
#define BATCH any((&(td_batch){.precision = PRECISION, .dropout = need(0.0)}))
#define FOUR need(SIZE(4))
#define DEFAULT need(SIZE(0))
#define SOME(count)                                                                                          \
    (chosen_integer(#count, OUT_OF_RANGE, OUT_OF_RANGE, -1) ? -1 : (count)) // of an array's items

static void files(void **state) {
    (void)state;
    SWEEP(made.map = td_load_tensors(need(c), need("tensors.safetensors")));
    SWEEP(td_save_safetensors(need(c), need("saved.safetensors"), need(map),
                              (td_safetensors_options){need((&(td_metadata){need("key"), need("value")})),
                                                       need(COUNT(1)), true, need(TD_F16)}));
    SWEEP(y = td_load_npy(need(c), need("x.npy")));
    SWEEP(td_save_npy(need(c), need("saved.npy"), need(x)));
    SWEEP(td_save_npy_folder(need(c), need("numbered"), need(((td_tensor *[]){need(x)})), need(COUNT(1)),
                             (td_npy_folder_options){need(PATHS), need(COUNT(1)), true}));
    SWEEP(td_check_npy_folder(need(c), need("numbered"),
                              (td_npy_folder_options){need(PATHS), need(COUNT(1)), true}));
    SWEEP(made.memory = td_load_config(need(c), need("folder")));
    SWEEP(made.file = td_tensor_file_open(need(c), need("folder")));
    SWEEP(td_tensor_file_close(NULL));
    SWEEP(td_tensor_file_format(any(file)));
    SWEEP(td_tensor_file_count(any(file)));
    SWEEP(td_tensor_file_entry(any(file), any(COUNT(0))));
    SWEEP(td_tensor_file_find(any(file), any("x")));
    SWEEP(td_tensor_file_metadata(any(file), any(COUNT(0))));
    SWEEP(td_tensor_file_find_metadata(any(file), any("key")));
    SWEEP(y = td_tensor_file_read(need(c), need(file), need("x")));
    SWEEP_AS("tensor", y = td_tensor_file_read_into(need(c), output(x), need(file), need("x")));
    assert_swept();
}

static td_tensor *unchanged(td_context *context, const void *state, td_tensor *given, const td_batch *batch) {
    (void)context, (void)state, (void)batch;
    return given;
}

#define CHILD need(c), need(net), any("child")
#define ROTATION ((td_rotation){need(SIZE(2)), need(100.0)})
#define SETTING any(SIZE(0)) // a family that has no use for one refuses it by name, not by value
#define BLOCK(family)                                                                                        \
    ((td_block_options){need(family), FOUR, need(SIZE(1)), SETTING, SETTING, DEFAULT, SETTING, SETTING,      \
                        SETTING, SETTING, .rotary_base = need(0.0), need(0.0), need(TD_SILU),                \
                        .deviation = need(0.0), need(0.0)})

static void layers(void **state) {
    (void)state;
    SWEEP(made.net = td_network(need(c), (td_network_options){0}));
    SWEEP(td_network_destroy(any(c), NULL));
    SWEEP(y = td_forward(need(c), need(net), x, BATCH));
    SWEEP_AS(INNER_OP, td_forward(c, net, fit(x), NULL));
    SWEEP(td_layer_parameters(any(net)));
    SWEEP(td_layer_find(need(c), need(net), need("linear")));
    SWEEP(td_layer_freeze(need(c), need(net)));
    SWEEP(td_layer_unfreeze(need(c), need(net)));
    SWEEP(td_layer_save(need(c), need(net), need("saved.safetensors")));
    SWEEP(td_layer_load(need(c), need(net), need("net.safetensors")));
    SWEEP(td_custom_layer(CHILD, need(unchanged), need(COUNT(8))));
    SWEEP(td_layer_state(any(linear)));
    SWEEP(y = td_layer_parameter(need(c), need(net), need("w"), need(TD_SHAPE(2)),
                                 (td_initial){need(0.0), need(1.0)}));
    SWEEP(td_stack_layer(CHILD));
    SWEEP(td_linear_layer(CHILD, (td_linear_layer_options){FOUR, FOUR, false, need(0.1)}));
    SWEEP(td_activation_layer(CHILD, need(TD_GELU)));
    SWEEP(td_dropout_layer(CHILD, need(0.5)));
    SWEEP(td_perceptron_layer(
        CHILD, (td_perceptron_options){need(((int64_t[]){FOUR, FOUR, 4})), need(COUNT(3)), need(TD_RELU)}));
    SWEEP(td_feed_forward_layer(
        CHILD, (td_feed_forward_options){FOUR, FOUR, true, need(TD_SILU), true, need(0.1), need(0.1)}));
    SWEEP(td_layer_norm_layer(CHILD, (td_norm_options){FOUR, need(1e-5)}));
    SWEEP(td_rms_norm_layer(CHILD, (td_norm_options){FOUR, need(1e-5)}));
    SWEEP(td_embedding_layer(CHILD, (td_embedding_options){FOUR, FOUR, need(1.0)}));
    SWEEP(td_position_layer(CHILD, (td_embedding_options){FOUR, FOUR, need(1.0)}));
    SWEEP(td_rotary_layer(CHILD, ROTATION));
    SWEEP(td_attention_layer(CHILD,
                             (td_attention_layer_options){FOUR, need(SIZE(2)), DEFAULT, DEFAULT,
                                                          .rotation = ROTATION, .deviation = need(0.1)}));
    SWEEP(td_latent_attention_layer(
        CHILD, (td_latent_attention_options){FOUR, FOUR, FOUR, FOUR, FOUR, ROTATION, FOUR, true, need(0.1)}));
    SWEEP(td_block_layer(CHILD, BLOCK(TD_LLAMA)));
    SWEEP(td_block_layer(CHILD, BLOCK(TD_DEEPSEEK)));

#define OPTIMIZER(kind)                                                                                      \
    ((td_optimizer_options){need(kind), need(0.1), need(1.0), need(0.9), need(0.9), need(1e-8), need(0.9),   \
                            .precision = PRECISION})
    SWEEP(made.optimizer = td_optimizer_create(need(c), need(td_layer_parameters(net)), OPTIMIZER(TD_ADAMW)));
    SWEEP(td_optimizer_destroy(any(c), NULL));
    SWEEP(y = td_optimizer_step(need(c), need(optimizer), fit(td_scalar(c, 0.1))));
    SWEEP(td_optimizer_state(any(optimizer)));
    assert_swept();
}

static void count_ids(const int32_t *taken, size_t count, void *user) {
    (void)taken;
    *(size_t *)user += count;
}

static void text(void **state) {
    (void)state;
    static size_t count;
    static int32_t room[8], targets[8];
    SWEEP(made.tokenizer = td_tokenizer_bytes(need(c)));
    SWEEP(made.tokenizer = td_tokenizer_load(need(c), need("folder")));
    SWEEP(made.tokenizer = td_tokenizer_from_text(need(c), need(TEXT), need(COUNT(9)), need((int64_t)260)));
    SWEEP(made.tokenizer =
              td_tokenizer_from_files(need(c), need(((const char *[]){need(PATHS[0])})), need(COUNT(1)),
                                      need((int64_t)260), (td_dataset_options){0}));
    SWEEP(td_tokenizer_save(need(c), need(tokenizer), need("saved.json"), (td_tokenizer_save_options){true}));
    SWEEP(td_tokenizer_destroy(NULL));
    SWEEP(td_tokenizer_size(any(tokenizer)));
    SWEEP(td_tokenizer_start(any(tokenizer)));
    SWEEP(td_tokenizer_end(any(tokenizer)));
    SWEEP(made.memory = td_tokenize(need(c), need(tokenizer), need(TEXT), need(COUNT(5)), need(&count),
                                    (td_tokenize_options){0}));
    SWEEP(td_tokenize_file(need(c), need(tokenizer), need(PATHS[0]), need(count_ids), &count));
    SWEEP(td_tokenizer_settled(any(tokenizer), any(TEXT), 5));
    SWEEP(td_token_bytes(any(tokenizer), any(1), any(&count)));
    SWEEP(td_token_is_special(any(tokenizer), any(1)));
    SWEEP(made.memory = td_detokenize(need(c), need(tokenizer), need(IDS), need(COUNT(4)), any(&count)));

    SWEEP(made.dataset =
              td_dataset_from_files(need(c), need(tokenizer), need(((const char *[]){need(PATHS[0])})),
                                    need(COUNT(1)), (td_dataset_options){0}));
    SWEEP(made.dataset = td_dataset_from_text(need(c), need(tokenizer), need(TEXT), need(COUNT(9))));
    SWEEP(made.dataset = td_dataset_from_ids(need(c), need(IDS), SOME(4)));
    SWEEP(td_dataset_destroy(NULL));
    SWEEP(td_dataset_describe(any(dataset)));
    SWEEP(made.dataset = td_dataset_hold_out(need(c), need(dataset), FOUR));
    SWEEP(td_dataset_read(need(c), need(dataset), DEFAULT, need(room), FOUR));
    SWEEP(made.dataset = td_dataset_from_files(c, tokenizer, RECORD_PATHS, 1, (td_dataset_options){0}));
    SWEEP(made.dataset = td_dataset_hold_out_records(need(c), need(records), need(SIZE(1)), 0));
    SWEEP(td_dataset_context(need(c), need(records)));
    SWEEP(made.dataset = td_dataset_pack(need(c), need(records), FOUR));
    SWEEP(made.memory = td_dataset_example(need(c), need(records), any(SIZE(0))).ids);
    SWEEP(td_dataset_windows(any(dataset), any(SIZE(4))));
    SWEEP(td_dataset_batch(need(c), need(dataset), (td_batching){SOME(1), FOUR}, any(SIZE(1)), need(room),
                           need(targets), any(room)));
    assert_swept();
}

#define MODEL ((td_model_config){need(TD_TINY), DEFAULT, FOUR, need(SIZE(1)), true, BLOCK(TD_GPT)})

static void models(void **state) {
    (void)state;
    SWEEP(td_family_name(any(TD_GPT)));
    SWEEP_AS("model", td_model_config_resolve(need(c), MODEL));
    SWEEP_AS("model", td_model_parameter_count(need(c), MODEL));
    SWEEP_AS("model", made.model = td_model_create(need(c), MODEL, (td_model_options){0, any(tokenizer)}));
    SWEEP(td_model_config_load(need(c), need("folder")));
    SWEEP(made.model = td_model_load(need(c), need("folder"), (td_model_load_options){0}));
    SWEEP(made.model = td_model_load(c, "folder", (td_model_load_options){.trainable = true}));
    SWEEP(td_model_save(need(c), need(model), need("saved"), (td_model_save_options){.overwrite = true}));
    SWEEP(td_convert(need(c), need("folder"), need("model.gguf"),
                     (td_convert_options){need(TD_WEIGHTS_F16), true}));
    SWEEP(td_model_adapt(
        need(c), need(base),
        (td_adapter_options){need(SIZE(2)), need(1.0), 0, need(((int32_t[]){any(1)})), need(COUNT(1))}));
    SWEEP(made.model = td_model_load(c, "adapter", (td_model_load_options){0}));
    SWEEP(made.model = td_model_load(c, "adapter", (td_model_load_options){true, any("folder")}));
    SWEEP(made.memory = td_adapter_base(need(c), need("adapter")));
    SWEEP(td_convert(c, "adapter", "model.gguf", (td_convert_options){.overwrite = true, .modelfile = true}));
    SWEEP(td_model_trained(any(model)));
    SWEEP(td_model_destroy(any(c), NULL));
    SWEEP(td_model_config_of(any(model)));
    SWEEP(td_model_tokenizer(need(c), need(model)));
    SWEEP(td_model_layers(any(model)));
    SWEEP(td_model_parameters(any(model)));
    SWEEP(td_model_is_hidden(any("norm.weight"), any(model)));
    SWEEP(td_model_sampling(any(model)));
    SWEEP(td_model_hidden(need(c), need(model), integers(ids), BATCH));
    SWEEP(td_model_logits(need(c), need(model), integers(ids), BATCH));
    SWEEP(y = td_model_loss(need(c), need(model), integers(ids), fit(ids), BATCH,
                            (td_model_loss_options){optional(td_cast(c, ids, TD_F32))}));
#define EVALUATION ((td_evaluate_options){FOUR, PRECISION, any(model)})
    SWEEP_AS(INNER_OP, td_evaluate(need(c), need(model), integers(ids), EVALUATION));
    SWEEP_AS(INNER_OP, td_evaluate_dataset(need(c), need(model), need(dataset), EVALUATION));
    SWEEP_AS(INNER_OP,
             td_evaluate_dataset(c, model, (records), (td_evaluate_options){.part = any(0), any(1)}));
    SWEEP(made.dataset = td_dataset_for_model(need(c), need(model), need(RECORD_PATHS), need(COUNT(1)),
                                              (td_dataset_options){0}));
    SWEEP(td_model_adapt(c, (base), (td_adapter_options){.data = (records)}));
    SWEEP_AS(INNER_OP, td_evaluate_file(need(c), need(model), need(PATHS[0]), EVALUATION));
    assert_swept();
}

static td_tensor *even_logits(td_context *context, const int32_t *so_far, size_t count, void *user) {
    (void)so_far, (void)count, (void)user;
    return td_zeros(context, TD_F32, TD_SHAPE(257));
}

static bool stop_generating(int32_t id, const char *piece, size_t length, void *user) {
    (void)id, (void)piece, (void)length, (void)user;
    return false;
}

static void ignore_score(const td_token_score *score, void *user) {
    (void)score, (void)user;
}

#define GENERATION                                                                                           \
    ((td_generate_options){{need(1.1), false, need(1.0), any(SIZE(4)), need(0.9), need(0.1)},                \
                           any(SIZE(2)),                                                                     \
                           need(((const char *[]){need("stop")})),                                           \
                           need(COUNT(1)),                                                                   \
                           .on_token = stop_generating})

static void generating(void **state) {
    (void)state;
    SWEEP(td_generation_free(any(&made.generation)));
    SWEEP(made.generation = td_generate(need(c), need(model), need("a"), GENERATION));
    SWEEP_AS(INNER_OP, made.generation = td_generate_from_ids(
                           need(c), need(model), need(((int32_t[]){any(1)})), need(COUNT(1)), GENERATION));
    SWEEP_AS("generate",
             made.generation = td_generate_with(
                 need(c), (td_predictor){need(even_logits), NULL, tokenizer, need(IDS), need(COUNT(1))},
                 need(IDS), need(COUNT(2)), GENERATION));
    SWEEP(made.session = td_session_create(need(c), need(model)));
    SWEEP(td_session_destroy(any(c), NULL));
    SWEEP(y = td_session_feed(need(c), need(session), need(((int32_t[]){any(1)})), need(COUNT(1))));
    SWEEP(td_session_length(any(session)));
    SWEEP(td_session_truncate(any(session), any(COUNT(1))));
    SWEEP_AS(INNER_OP, made.generation = td_session_generate(
                           need(c), need(session), need(IDS), need(COUNT(2)),
                           (td_generate_options){{.presence_penalty = need(1.0), need(1.0)},
                                                 2,
                                                 .on_score = ignore_score,
                                                 need(SIZE(2)),
                                                 need((&(td_token_value){any(1), 1})),
                                                 need(COUNT(1)),
                                                 need(IDS),
                                                 need(COUNT(1))}));

    SWEEP(made.batcher = td_batcher_create(need(c), need(model),
                                           (td_batcher_options){need(SIZE(2)), any(SIZE(0)), need(0.1)}));
    SWEEP(td_batcher_destroy(any(c), NULL));
    SWEEP(td_batcher_describe(any(batcher)));
    SWEEP_AS(INNER_OP, td_batcher_add(need(c), need(batcher), need(((int32_t[]){any(1)})), need(COUNT(1)),
                                      (td_request_options){GENERATION}));
    SWEEP(td_batcher_step(need(c), need(batcher)));
    SWEEP(td_request_is_finished(any(request)));
    SWEEP(made.generation = td_request_end(any(c), any(request)));
    assert_swept();
}

static bool stop_training(const td_step *step, void *user) {
    (void)step, (void)user;
    return false;
}

#define SCHEDULE(marker) ((td_schedule){marker(TD_SCHEDULE_COSINE), marker(0.1), any(SIZE(1)), marker(0.5)})
#define TRAINER                                                                                              \
    ((td_trainer_options){need(SIZE(1)),                                                                     \
                          any(SIZE(4)),                                                                      \
                          any(SIZE(1)),                                                                      \
                          {TD_SGD},                                                                          \
                          PRECISION,                                                                         \
                          need(0.0),                                                                         \
                          .memory_limit = any(SIZE(0))})
#define TRAINING                                                                                             \
    ((td_train_options){TRAINER, SCHEDULE(need), any(SIZE(2)), need(0.0), any(0.0), stop_training})

static void training(void **state) {
    (void)state;
    SWEEP_AS("train", made.trainer = td_trainer_create(need(c), need(model), TRAINER));
    SWEEP(td_trainer_destroy(any(c), NULL));
    SWEEP(td_trainer_step(need(c), need(trainer), need(((int32_t[4]){any(1)})), need(((int32_t[4]){any(1)})),
                          need(0.1)));
    SWEEP_AS("trainer_step", td_trainer_step_packed(need(c), need(trainer), need(IDS), need(IDS),
                                                    need(((int32_t[4]){0, any(1), 2, 3})), need(0.1)));
    SWEEP(td_trainer_bytes(any(trainer)));
    SWEEP(td_schedule_rate(SCHEDULE(any), any(SIZE(1)), any(SIZE(2))));
    SWEEP(td_train(need(c), need(model), need(dataset), TRAINING));
    SWEEP(td_train(c, model, (records), (td_train_options){.trainer.batch = 1}));
    SWEEP_AS(INNER_OP,
             td_fit(need(c), (td_objective){any(net), .loss = need(td_cross_entropy)}, x, ids, TRAINING));
    SWEEP_AS(INNER_OP, td_fit(c, (td_objective){net, .loss = td_cross_entropy}, fit(x), fit(ids),
                              (td_train_options){0}));

    // A run's errors name its options as the command does.
    SWEEP_AS("", td_run_check(need(c), (td_run_options){any(PATHS), need(COUNT(1)), any("run")}));
    SWEEP(made.run = td_run_prepare(need(c), RUN));
    SWEEP(td_run_destroy(any(c), NULL));
    SWEEP(td_run_describe(any(made.run)));
    SWEEP(td_run_train(need(c), need(made.run)));
    assert_swept();
}

#define MESSAGES need((&(td_message){need("user"), any("Hello"), need(COUNT(5)), any("{}")})), need(COUNT(1))

static void chatting(void **state) {
    (void)state;
    static size_t count;
    SWEEP(made.template = td_template_create(
              need(c), need("{{ 1 }}"),
              (td_template_options){any("name"), any(tokenizer), any("{}"), any("{{ 2 }}")}));
    SWEEP(td_template_destroy(NULL));
    SWEEP(td_template_source(any(chatml)));
    SWEEP(td_template_turn_end(any(chatml)));
    SWEEP_AS("template", made.memory = td_template_render(need(c), need(chatml), MESSAGES, any(&count),
                                                          (td_render_options){true, any("{}")}));
    SWEEP_AS("template", made.memory = td_template_tokenize(need(c), need(chatml), MESSAGES, need(&count),
                                                            (td_render_options){0}));
    SWEEP(made.template = td_model_template(need(c), need(model)));
    SWEEP(made.chat = td_chat_create(need(c), need(model), (td_chat_options){any("Be brief."), any("{}")}));
    SWEEP(td_chat_destroy(any(c), NULL));
    SWEEP(made.generation =
              td_chat_reply(need(c), need(chat), need("Hi"), (td_generate_options){.max_tokens = 1}));
    SWEEP(td_chat_describe(any(chat)));
    SWEEP(td_chat_truncate(any(chat), any(COUNT(1))));
    assert_swept();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files),    cmocka_unit_test(layers),     cmocka_unit_test(text),
        cmocka_unit_test(models),   cmocka_unit_test(generating), cmocka_unit_test(training),
        cmocka_unit_test(chatting),
    };
    return cmocka_run_group_tests(tests, make_files, leave_folder);
}
