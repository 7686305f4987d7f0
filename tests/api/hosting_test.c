// What a program that embeds the library may do to it: cancel from another thread, change the locale, and
// fork.
#include <locale.h>
#include <pthread.h>
#include <sys/wait.h>

#include "disk.h"
#include "treadle/treadle.h"

static const char TEXT[] = "Over one thread and under the next, over one thread and under the next again.";
static const td_model_config CONFIG = {
    .context = 8, .layers = 1, .block = {TD_LLAMA, 8, 2, .feed_forward = 8, .rotary_base = 100.5}};
static const td_generate_options SAMPLED = {
    .sampling.temperature = 0.5, .max_tokens = 12, .ignore_end = true};

static void *cancel(void *c) {
    td_cancel(c);
    return NULL;
}

// Another thread cancels `c` at its Nth event: an allocation, a step or a token.
static struct {
    td_context *c;
    int64_t events_left, live;
} ambush;

static bool pass_event(void) {
    pthread_t thread;
    if (ambush.c && ambush.events_left-- == 0) {
        assert_int_equal(pthread_create(&thread, NULL, cancel, ambush.c), 0);
        pthread_join(thread, NULL);
    }
    return true;
}

static void *allocate_as_event(void *user, size_t bytes) {
    (void)user;
    void *memory;
    ambush.live += pass_event();
    return posix_memalign(&memory, 64, bytes) == 0 ? memory : NULL;
}

static void release(void *user, void *memory) {
    (void)user;
    ambush.live--;
    free(memory);
}

static bool step_as_event(const td_step *step, void *user) {
    (void)step, (void)user;
    return pass_event();
}

static bool token_as_event(int32_t id, const char *text, size_t length, void *user) {
    (void)id, (void)text, (void)length, (void)user;
    return pass_event();
}

// Ends the ambush, clears the error, and returns whether the call just made was cancelled.
static bool was_cancelled(td_context *c) {
    bool cancelled = td_error(c) == TD_CANCELLED;
    if (!cancelled && ambush.events_left < 0) td_ones(c, TD_F32, TD_SHAPE(1)); // it came too late, and waits
    assert_int_equal(td_error(c), ambush.events_left < 0 ? TD_CANCELLED : TD_OK);
    td_clear_error(c);
    ambush.c = NULL;
    return cancelled;
}

// Runs `trial` with the cancellation at each event in turn. The trial starts the ambush, and returns
// was_cancelled's answer. Only the events after a call's last op may come too late.
static void cancel_at_each_event(bool (*trial)(td_context *c, const td_model *original)) {
    int64_t cancelled = 0, events = 0;
    td_set_allocator(&(td_allocator){allocate_as_event, release, NULL});
    do {
        td_context *c = td_context_create((td_context_options){.threads = 1});
        td_model *original = td_model_create(c, CONFIG, (td_model_options){0});
        if (events == 0) td_model_save(c, original, "model", (td_model_save_options){0});
        ambush.events_left = events++;
        cancelled += trial(c, original);
        assert_ok(c);
        td_model_destroy(c, original);
        td_context_destroy(c);
        assert_int_equal(ambush.live, 0);
    } while (ambush.events_left < 0);
    td_set_allocator(NULL);
    assert_true(cancelled > events * 3 / 4);
}

static void assert_same_model(td_context *c, const td_model *model, const td_model *expected) {
    td_tensor *ids = td_arange(c, TD_I32, 97, 101, 1);
    assert_close(c, td_model_logits(c, model, ids, NULL), td_model_logits(c, expected, ids, NULL), 0);
}

static bool load_trial(td_context *c, const td_model *original) {
    ambush.c = c;
    td_model *model = td_model_load(c, "model", (td_model_load_options){0});
    bool cancelled = was_cancelled(c);
    assert_int_equal(model == NULL, cancelled);
    if (cancelled) model = td_model_load(c, "model", (td_model_load_options){0});
    assert_same_model(c, model, original);
    td_model_destroy(c, model);
    return cancelled;
}

static bool train_trial(td_context *c, const td_model *original) {
    td_model *model = td_model_create(c, CONFIG, (td_model_options){0});
    td_model *twin = td_model_create(c, CONFIG, (td_model_options){0});
    td_dataset *text = td_dataset_from_text(c, td_model_tokenizer(c, original), TEXT, strlen(TEXT));
    td_train_options options = {
        .trainer.batch = 1, .schedule.kind = TD_SCHEDULE_CONSTANT, .steps = 3, .on_step = step_as_event};
    ambush.c = c;
    options.steps = td_train(c, model, text, options).number;
    bool cancelled = was_cancelled(c);

    // It is as those whole steps left it, and trains on as if nothing had happened.
    if (options.steps > 0) td_train(c, twin, text, options);
    options.steps = 1;
    td_train(c, model, text, options);
    td_train(c, twin, text, options);
    assert_same_model(c, model, twin);
    td_dataset_destroy(text);
    td_model_destroy(c, model);
    td_model_destroy(c, twin);
    return cancelled;
}

static bool generate_trial(td_context *c, const td_model *original) {
    td_generate_options options = SAMPLED;
    options.max_tokens = 3;
    options.on_token = token_as_event;
    ambush.c = c;
    td_generation part = td_generate(c, original, "Over", options);
    bool cancelled = was_cancelled(c);
    td_generation whole = td_generate(c, original, "Over", options);
    assert_int_equal(whole.count, 3);
    assert_memory_equal(part.ids, whole.ids, part.count * sizeof *part.ids);
    td_generation_free(&part);
    td_generation_free(&whole);
    return cancelled;
}

static void a_cancelled_load_gives_no_model_and_can_be_repeated(void **state) {
    (void)state;
    cancel_at_each_event(load_trial);
}

static void a_cancelled_training_leaves_whole_steps_to_go_on_from(void **state) {
    (void)state;
    cancel_at_each_event(train_trial);
}

static void a_cancelled_generation_gives_the_start_of_the_whole_one(void **state) {
    (void)state;
    cancel_at_each_event(generate_trial);
}

static void interrupt_run(const td_run_progress *progress, void *c) {
    if (progress->step.number == 2) td_cancel(c);
}

// A run that is cancelled and resumed, so that its checkpoint is written and read.
static void run_with_a_break(td_context *c, const char *folder) {
    td_run_options options = {(const char *[]){"text.txt"}, 1,        folder, .validation = "none",
                              .on_step = interrupt_run,     .user = c};
    options.settings = (td_run_settings){.layers = 1,
                                         .heads = 2,
                                         .width = 8,
                                         .steps = 4,
                                         .context = 8,
                                         .batch = 2,
                                         .rate = 0.0025,
                                         .weight_decay = 0.5,
                                         .log_every = 1};
    for (int part = 0; part < 2; part++, options.resume = true) {
        if (td_error(c) == TD_CANCELLED) td_clear_error(c);
        td_run *run = td_run_prepare(c, options);
        td_run_train(c, run);
        td_run_destroy(c, run);
    }
}

// Trains, saves, loads and generates under `name`, and writes all that came of it to "NAME.txt". It asserts
// nothing, so that a forked child can run it.
static bool do_everything(td_context *c, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "%s.txt", name);
    FILE *record = fopen(path, "w");
    if (!record) return false;
    td_print_options exactly = {.digits = 9};

    run_with_a_break(c, name);
    td_model *models[2] = {td_model_load(c, name, (td_model_load_options){.trainable = true}),
                           td_model_create(c, CONFIG, (td_model_options){0})};
    for (int i = 0; i < 2; i++) {
        td_dataset *text = td_dataset_from_text(c, td_model_tokenizer(c, models[i]), TEXT, strlen(TEXT));
        td_step step = td_train(c, models[i], text, (td_train_options){.steps = 2});
        td_print(c, record, td_scalar(c, step.loss), exactly);
        td_model_save(c, models[i], name, (td_model_save_options){.overwrite = true});
        td_model *loaded = td_model_load(c, name, (td_model_load_options){0});
        td_generation g = td_generate(c, loaded, "Over", SAMPLED);
        td_print(c, record, td_from_array(c, TD_I32, TD_SHAPE((int64_t)g.count), g.ids), exactly);
        td_print(c, record,
                 td_scalar(c, td_evaluate_file(c, loaded, "text.txt", (td_evaluate_options){0}).loss),
                 exactly);
        td_generation_free(&g);
        td_dataset_destroy(text);
        td_model_destroy(c, loaded);
        td_model_destroy(c, models[i]);
    }
    char *config = td_load_config(c, name);
    fputs(config ? config : "", record);
    td_free(config);

    td_tensor *x =
        td_reshape(c, td_linspace(c, TD_F32, -1, 2, 40000), TD_SHAPE(200, 200)); // enough for threads
    td_save_npy(c, "product.npy", td_gelu(c, td_matmul(c, x, x)));
    td_print(c, record, td_load_npy(c, "product.npy"), exactly);
    return fclose(record) == 0 && td_error(c) == TD_OK;
}

static void assert_same_record(td_context *c, const char *path, const char *expected_path) {
    char *expected = td_data(c, td_zeros(c, TD_U8, TD_SHAPE(1 << 17)));
    snprintf(expected, 1 << 17, "%s", content_of(expected_path, NULL));
    assert_non_null(strstr(expected, "100.5"));
    assert_string_equal(content_of(path, NULL), expected);
}

static void a_decimal_comma_changes_no_result_and_stays_set(void **state) {
    td_context *c = *state;
    put_text_file("text.txt", TEXT);
    do_everything(c, "point");
    use_decimal_comma();
    do_everything(c, "comma");
    assert_string_equal(localeconv()->decimal_point, ",");
    setlocale(LC_NUMERIC, "C");
    assert_ok(c);
    assert_same_record(c, "comma.txt", "point.txt");
    assert_non_null(strstr(content_of("comma/metrics.jsonl", NULL), "0.0025"));
}

static void both_sides_of_a_fork_carry_on_with_one_context(void **state) {
    td_context *c = *state;
    put_text_file("text.txt", TEXT);
    do_everything(c, "before");
    pid_t child = fork_among_threads();
    if (child == 0) {
        bool done = do_everything(c, "child");
        td_context_destroy(c);
        _exit(!done);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    do_everything(c, "after");
    assert_ok(c);
    assert_same_record(c, "child.txt", "before.txt");
    assert_same_record(c, "after.txt", "before.txt");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_cancelled_load_gives_no_model_and_can_be_repeated),
        FOLDER_TEST(a_cancelled_training_leaves_whole_steps_to_go_on_from),
        FOLDER_TEST(a_cancelled_generation_gives_the_start_of_the_whole_one),
        DISK_TEST(a_decimal_comma_changes_no_result_and_stays_set),
        DISK_TEST(both_sides_of_a_fork_carry_on_with_one_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
