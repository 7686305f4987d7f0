// Converting models and loading GGUF files, when memory, the disk or the file itself fails.
#include "disk.h"
#include "models.h"

static const td_convert_options OVERWRITE = {.overwrite = true};

static void save_folder(td_context *c, td_model *model) {
    td_model_save(c, model, "folder", (td_model_save_options){.overwrite = true});
    td_model_destroy(c, model);
}

static td_model *model_for_gguf(td_context *c, int family) {
    return family == TD_SMOLLM3 ? td_model_create(c,
                                                  (td_model_config){.context = 8,
                                                                    .layers = 4,
                                                                    .block = {TD_SMOLLM3, 16, 2},
                                                                    .exceptions[3].no_rotation = true},
                                                  (td_model_options){0})
                                : small_model(c, family, 8, 1);
}

static void every_family_gives_the_same_logits_from_a_gguf_file(void **state) {
    td_context *c = *state;
    int32_t storage[8];
    td_tensor *ids = noisy_ids(c, storage, 8);
    for (int family = 0; family < FAMILIES; family++) {
        td_model *original = model_for_gguf(c, family);
        td_tensor *expected = td_detach(c, td_model_logits(c, original, ids, NULL));
        save_folder(c, original);
        td_convert(c, "folder", "model.gguf", OVERWRITE);
        td_convert(c, "model.gguf", "back", OVERWRITE);
        for (int way = 0; way < 3; way++) {
            td_model *loaded =
                td_model_load(c, way < 2 ? "model.gguf" : "back", (td_model_load_options){way == 1});
            assert_close(c, td_model_logits(c, loaded, ids, NULL), expected, 1e-5);
            td_model_destroy(c, loaded);
        }
    }
}

// The keys are read in several pieces, whose ends fall inside heads.
static void heads_are_put_in_order_across_pieces(void **state) {
    td_context *c = *state;
    td_block_options block = {TD_LLAMA, 768, 2, .head_width = 250, .feed_forward = 8};
    td_model *model =
        td_model_create(c, (td_model_config){.layers = 1, .block = block}, (td_model_options){0});
    const char *name = "blocks.0.attention.key.weight";
    td_tensor *expected = td_detach(c, td_map_find(td_model_parameters(model), name));
    save_folder(c, model);
    td_convert(c, "folder", "model.gguf", OVERWRITE);
    model = td_model_load(c, "model.gguf", (td_model_load_options){0});
    assert_close(c, td_decode(c, td_map_find(td_model_parameters(model), name)), expected, 0);
    td_model_destroy(c, model);
}

static void make_tiny_files(td_context *c, int64_t vocabulary) {
    td_model_config config = {.vocabulary = vocabulary,
                              .context = 8,
                              .layers = 1,
                              .block = {TD_LLAMA, 32, 2, 1, .feed_forward = 4}};
    save_folder(c, td_model_create(c, config, (td_model_options){0}));
    td_convert(c, "folder", "model.gguf", (td_convert_options){TD_WEIGHTS_Q4_0});
    assert_ok(c);
}

static void a_damaged_header_is_refused_or_still_makes_a_model(void **state) {
    td_context *c = *state;
    make_tiny_files(c, VOCABULARY);
    static char whole[1 << 16];
    size_t size = 0;
    const char *content = content_of("model.gguf", &size);
    memcpy(whole, content, size);
    const char *last = memmem(whole, size, "output_norm", strlen("output_norm"));
    int refusals = 0;
    for (size_t at = 0; at < (size_t)(last - whole) + 64; at += 1 + (size_t)noise_below(8)) {
        put_file("cut.gguf", whole, at + 4);
        assert_null(td_model_load(c, "cut.gguf", (td_model_load_options){0}));
        assert_refused(c, "cut.gguf");

        char kept = whole[at];
        whole[at] = (char)noise_below(256);
        put_file("damaged.gguf", whole, size);
        whole[at] = kept;
        td_model *model = td_model_load(c, "damaged.gguf", (td_model_load_options){0});
        if (!model) assert_refused(c, "damaged.gguf");
        refusals += !model;
        td_model_destroy(c, model);
    }
    assert_true(refusals > 100);
}

static void read_file(td_context *c, void *user) {
    (void)user;
    td_convert(c, "model.gguf", "back", OVERWRITE);
    td_model_destroy(c, td_model_load(c, "model.gguf", (td_model_load_options){0}));
}

static void it_survives_failed_allocations(void **state) {
    (void)state;
    td_context *c = td_context_create((td_context_options){.threads = 1});
    make_tiny_files(c, 8);
    td_context_destroy(c);
    assert_survives_failed_allocations(read_file, NULL);
}

static void replace_with_f32(td_context *c, void *user) {
    (void)user;
    td_convert(c, "folder", "model.gguf", OVERWRITE);
}

static void check_file_is_whole(td_context *c, bool succeeded, void *user) {
    (void)user;
    assert_string_equal(listing_of("."), "folder model.gguf");
    td_tensor_file *file = td_tensor_file_open(c, "model.gguf");
    assert_ok(c);
    if (succeeded) assert_string_equal(td_tensor_file_entry(file, 0)->dtype_name, "f32");
    td_tensor_file_close(file);
}

static void a_failed_write_leaves_a_whole_file(void **state) {
    make_tiny_files(*state, 8);
    assert_survives_failed_writes(*state, replace_with_f32, check_file_is_whole, NULL);
}

static void cancel_halfway(double share, void *c) {
    if (share > 0.5) td_cancel(c);
}

static void a_cancellation_leaves_no_file(void **state) {
    td_context *c = *state;
    make_tiny_files(c, 8);
    td_conversion made =
        td_convert(c, "folder", "new.gguf", (td_convert_options){.progress = cancel_halfway, .user = c});
    assert_int_equal(td_error(c), TD_CANCELLED);
    td_clear_error(c);
    assert_int_equal(made.bytes, 0);
    assert_string_equal(listing_of("."), "folder model.gguf");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(every_family_gives_the_same_logits_from_a_gguf_file),
        DISK_TEST(heads_are_put_in_order_across_pieces),
        DISK_TEST(a_damaged_header_is_refused_or_still_makes_a_model),
        FOLDER_TEST(it_survives_failed_allocations),
        DISK_TEST(a_failed_write_leaves_a_whole_file),
        DISK_TEST(a_cancellation_leaves_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
