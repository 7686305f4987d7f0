// The decoder: its sizes, its loss, its capture and its folders.
#include <errno.h>
#include <math.h>

#include "disk.h"
#include "models.h"

static void published_shapes_have_their_published_counts(void **state) {
    td_context *c = *state;
    td_model_config gpt2 = {TD_BASE, 50257, .block.family = TD_GPT};
    td_model_config llama2 = {.vocabulary = 32000,
                              .layers = 32,
                              .untied = true,
                              .block = {TD_LLAMA, 4096, 32, .feed_forward = 11008}};
    assert_int_equal(td_model_parameter_count(c, gpt2), 124439808);
    assert_int_equal(td_model_parameter_count(c, llama2), 6738415616);
    for (int family = 0; family < FAMILIES; family++) {
        td_block_options block = {(td_family)family};
        assert_in_range(td_model_parameter_count(c, (td_model_config){TD_TINY, .block = block}), 700000,
                        1300000);
        assert_in_range(td_model_parameter_count(c, (td_model_config){TD_SMALL, .block = block}), 8000000,
                        12000000);
    }
}

static void impossible_configs_name_the_setting(void **state) {
    td_context *c = *state;
    const struct {
        td_model_config config;
        const char *words;
    } cases[] = {
        {{.block = {TD_GPT, 100, 3}}, "3 heads do not divide the width 100"},
        {{.block = {TD_DEEPSEEK, 100, 3}}, "3 heads do not divide the width 100"},
        {{.block = {TD_LLAMA, 128, 4, 3}}, "3 key-value heads do not divide the 4 heads"},
        {{.block = {TD_LLAMA, 12, 4}}, "each head is 3 wide"},
        {{.block = {TD_GPT, .kv_heads = 2}}, "fewer key-value heads"},
        {{.block = {TD_LLAMA, .query_rank = 8}}, "a query rank"},
        {{.block.feed_forward = INT64_MAX}, "the feed-forward width"},
        {{.block.norm_epsilon = NAN}, "epsilon"},
        {{.block = {TD_LLAMA, .window = 8}}, "cannot have a window"},
        {{.block = {TD_MISTRAL, .window = -1}}, "the window"},
        {{.block = {TD_MISTRAL, .attention_bias = true}}, "attention biases"},
        {{.exceptions[1].no_rotation = true}, "a block without rotation"},
        {{.block = {TD_GPT, .rotary_scaling = {TD_SCALING_LINEAR, 2}}}, "cannot have rotary scaling"},
        {{.block.rotary_scaling = {TD_SCALING_LINEAR}}, "factor is 0"},
        {{.block.rotary_scaling = {.factor = 2}}, "cannot have a factor"},
        {{.block.rotary_scaling = {TD_SCALING_YARN, 2}}, "original context"},
        {{.block.rotary_scaling = {TD_SCALING_LLAMA3, 2, 64, 8}}, "fewer than its slow turns"},
        {{.block.rotary_scaling = {TD_SCALING_LISTED, .divisors = {1, 2}}}, "a rotary divisor is 0"},
        {{.layers = -1}, "the number of layers is -1"},
        {{.size = (td_model_size)7}, "7 is no size"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(td_model_create(c, cases[i].config, (td_model_options){0}));
        assert_refused(c, cases[i].words);
    }
}

static void a_new_model_guesses_evenly_and_knows_its_hidden_matrices(void **state) {
    td_context *c = *state;
    int32_t ids[33];
    td_tensor *text = noisy_ids(c, ids, 33);
    for (int family = 0; family < FAMILIES; family++) {
        td_model_config config = {.layers = 1, .block.family = (td_family)family};
        td_model *model = td_model_create(c, config, (td_model_options){0});
        td_tensor *loss = td_model_loss(c, model, td_narrow(c, text, 0, 0, 32), td_narrow(c, text, 0, 1, 32),
                                        NULL, (td_model_loss_options){0});
        assert_values(c, loss, (double[]){log(VOCABULARY)}, 0.03);
        assert_true(td_model_is_hidden("blocks.0.attention.output.weight", model));
        assert_false(td_model_is_hidden("blocks.0.attention_norm.weight", model));
        assert_false(td_model_is_hidden("tokens.weight", model));
        td_model_destroy(c, model);
    }
}

static void the_loss_is_the_weighted_cross_entropy_of_the_logits(void **state) {
    td_context *c = *state;
    int32_t ids[12];
    td_tensor *inputs = td_reshape(c, noisy_ids(c, ids, 12), TD_SHAPE(3, 4));
    td_tensor *targets = td_reshape(c, noisy_ids(c, ids, 12), TD_SHAPE(3, 4));
    td_tensor *weights = noisy(c, TD_SHAPE(3, 4)), *losses;
    for (int family = 0; family < FAMILIES; family++) {
        td_model *model = small_model(c, family, 8, 1);
        td_tensor *logs = td_log_softmax(c, td_model_logits(c, model, inputs, NULL), 2);
        td_tensor *expected =
            td_negative(c, td_reshape(c, td_gather(c, logs, td_unsqueeze(c, targets, 2), 2), TD_SHAPE(12)));
        td_tensor *loss =
            td_model_loss(c, model, inputs, targets, NULL, (td_model_loss_options){weights, &losses});
        assert_close(c, losses, expected, 1e-5);
        assert_close(c, loss, td_matmul(c, expected, td_reshape(c, weights, TD_SHAPE(12))), 1e-5);
        td_model_destroy(c, model);
    }
}

static void differentiate(td_context *c, td_model *model, td_tensor *text, td_generator *generator,
                          td_tensor *out) {
    td_batch batch = {.dropout = 0.2, .generator = generator};
    const td_map *parameters = td_model_parameters(model);
    for (size_t i = 0; i < td_map_count(parameters); i++)
        td_zero_grad(c, td_map_tensor(parameters, i));
    td_backward(c,
                td_model_loss(c, model, td_narrow(c, text, 1, 0, 6), td_narrow(c, text, 1, 1, 6), &batch,
                              (td_model_loss_options){0}),
                NULL);
    td_copy_into(c, out, td_grad(td_map_get(c, parameters, "tokens.weight")));
}

static void a_captured_step_gives_the_gradients_of_an_immediate_one(void **state) {
    td_context *c = *state;
    int32_t ids[14];
    td_tensor *text = td_reshape(c, noisy_ids(c, ids, 14), TD_SHAPE(2, 7));
    for (int family = 0; family < FAMILIES; family++) {
        td_model *model = small_model(c, family, 8, 1);
        td_tensor *expected = noisy(c, TD_SHAPE(VOCABULARY, 16));
        td_generator *generator = td_generator_create(c, 5);
        differentiate(c, model, text, generator, expected);
        for (td_recompute recompute = TD_RECOMPUTE_NONE; recompute <= TD_RECOMPUTE_ALL; recompute++) {
            td_tensor *replayed = noisy(c, TD_SHAPE(VOCABULARY, 16));
            td_write(c, td_generator_state(generator), TD_I64, (int64_t[]){5, 0}, 2);
            td_capture_begin(c);
            differentiate(c, model, text, generator, replayed);
            td_plan *plan = td_capture_end(c, (td_plan_options){recompute});
            td_replay(c, plan);
            assert_close(c, replayed, expected, 1e-5);
            td_plan_destroy(c, plan);
        }
        td_generator_destroy(c, generator);
        td_model_destroy(c, model);
    }
}

#define MODEL_FILES                                                                                          \
    "config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json"

static void assert_folder_holds(td_context *c, const char *folder, const td_model *model, bool trainable) {
    td_tensor *ids = td_arange(c, TD_I32, 65, 70, 1);
    td_model *loaded = td_model_load(c, folder, (td_model_load_options){trainable});
    assert_close(c, td_model_logits(c, loaded, ids, NULL), td_model_logits(c, model, ids, NULL), 0);
    assert_int_equal(td_is_tracked(td_map_tensor(td_model_parameters(loaded), 0)), trainable);
    assert_non_null(td_model_tokenizer(c, loaded));
    td_model_destroy(c, loaded);
}

static void a_saved_model_loads_with_the_same_logits(void **state) {
    td_context *c = *state;
    char folder[] = "folder";
    for (int family = 0; family < FAMILIES; family++) {
        td_model *model = small_model(c, family, 8, 1);
        td_model_save(c, model, folder, (td_model_save_options){0});
        if (family > 0) assert_refused(c, "exists already");
        td_model_save(c, model, folder, (td_model_save_options){.overwrite = true});
        assert_folder_holds(c, folder, model, false);

        td_model *encoded = td_model_load(c, folder, (td_model_load_options){0});
        td_model_save(c, encoded, folder, (td_model_save_options){.overwrite = true});
        assert_folder_holds(c, folder, model, true);
        td_model_destroy(c, encoded);
        td_model_destroy(c, model);
    }
    assert_string_equal(listing_of(folder), MODEL_FILES);
}

static void overwriting_removes_the_listed_shards_and_nothing_else(void **state) {
    td_context *c = *state;
    td_model *model = small_model(c, TD_GPT, 8, 1);
    td_model_save(c, model, "folder", (td_model_save_options){0});
    put_text_file("folder/model.safetensors.index.json",
                  "{\"weight_map\": {\"a\": \"1.safetensors\", \"b\": \"1.safetensors\", \"c\": \"notes\","
                  "\"d\": \"../outside.safetensors\", \"e\": \"model.safetensors\"}}");
    const char *paths[] = {"folder/1.safetensors", "folder/2.safetensors", "folder/notes",
                           "outside.safetensors"};
    for (int i = 0; i < 4; i++)
        put_text_file(paths[i], "earlier");
    td_model_save(c, model, "folder", (td_model_save_options){.overwrite = true});
    for (int i = 0; i < 4; i++)
        assert_string_equal(content_of(paths[i], NULL), i == 0 ? "(missing)" : "earlier");
    assert_folder_holds(c, "folder", model, false);
    td_model_destroy(c, model);
}

static int fail_in_turn(void *countdown) {
    return --*(int *)countdown == 0 ? ENOSPC : 0;
}

static void a_failed_save_leaves_a_whole_model(void **state) {
    td_context *c = *state;
    char folder[] = "folder";
    td_model *earlier = small_model(c, TD_GPT, 8, 1), *later = small_model(c, TD_GPT, 8, 2);
    td_model_save(c, earlier, folder, (td_model_save_options){0});
    for (int turn = 1, countdown = 0; countdown <= 0; turn++) {
        countdown = turn;
        output_set_hook(fail_in_turn, &countdown);
        td_model_save(c, later, folder, (td_model_save_options){.overwrite = true});
        output_set_hook(NULL, NULL);
        if (countdown <= 0) assert_refused(c, "No space");
        if (turn < 8) assert_folder_holds(c, folder, earlier, false);
        td_model_destroy(c, td_model_load(c, folder, (td_model_load_options){0}));
        assert_ok(c);
    }
    assert_folder_holds(c, folder, later, false);
    td_model_destroy(c, earlier);
    td_model_destroy(c, later);
    assert_string_equal(listing_of(folder), MODEL_FILES);
}

static void create_and_save(td_context *c, void *folder) {
    td_model_config config = {
        .context = 4, .layers = 1, .block = {TD_DEEPSEEK, 4, 1, .query_rank = TD_NO_RANK}};
    td_model *model = td_model_create(c, config, (td_model_options){0});
    td_model_save(c, model, folder, (td_model_save_options){.overwrite = true});
    td_model_destroy(c, model);
}

static void load_and_run(td_context *c, void *folder) {
    td_model *model = td_model_load(c, folder, (td_model_load_options){0});
    td_generation g = td_generate(c, model, "a", (td_generate_options){.max_tokens = 2});
    td_generation_free(&g);
    td_evaluate(c, model, td_zeros(c, TD_I32, TD_SHAPE(3)), (td_evaluate_options){0});
    td_model_destroy(c, model);
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    char folder[] = "folder";
    assert_survives_failed_allocations(create_and_save, folder);
    assert_survives_failed_allocations(load_and_run, folder);
    assert_string_equal(listing_of(folder), MODEL_FILES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(published_shapes_have_their_published_counts),
        CONTEXT_TEST(impossible_configs_name_the_setting),
        CONTEXT_TEST(a_new_model_guesses_evenly_and_knows_its_hidden_matrices),
        CONTEXT_TEST(the_loss_is_the_weighted_cross_entropy_of_the_logits),
        CONTEXT_TEST(a_captured_step_gives_the_gradients_of_an_immediate_one),
        DISK_TEST(a_saved_model_loads_with_the_same_logits),
        DISK_TEST(overwriting_removes_the_listed_shards_and_nothing_else),
        DISK_TEST(a_failed_save_leaves_a_whole_model),
        FOLDER_TEST(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
