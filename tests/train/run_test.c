// Whole runs, where the command's tests cannot reach: failures and cancellations at exact moments.
#include "disk.h"

#include <xxhash.h>

#include "train/run.h"

static td_run_options small_run(const char *out) {
    static const char *const data[] = {"text.txt"};
    return (td_run_options){
        .data = data,
        .data_count = 1,
        .out = out,
        .validation = "other.txt",
        .settings = {.layers = 1,
                     .heads = 1,
                     .width = 8,
                     .feed_forward = 8,
                     .steps = 4,
                     .context = 8,
                     .batch = 2,
                     .optimizer = "adamw",
                     .dropout = 0.1,
                     .eval_every = 2,
                     .save_every = 3},
        .resume = true,
    };
}

static void put_texts(void) {
    put_text_file("text.txt", "Pack my box with five dozen liquor jugs, and then pack it again.");
    put_text_file("other.txt", "Pack my jugs.");
}

static td_run_summary train(td_context *c, td_run_options options) {
    td_run *run = td_run_prepare(c, options);
    td_run_summary summary = td_run_train(c, run);
    td_run_destroy(c, run);
    return summary;
}

// Of the names and the bytes of its files.
static uint64_t hash_of_folder(const char *folder) {
    names list = folder_list(&(failure){0}, folder);
    uint64_t hash = 0;
    for (size_t i = 0; i < list.count; i++) {
        char path[256];
        size_t size = 0;
        snprintf(path, sizeof path, "%s/%s", folder, list.items[i]);
        const char *content = content_of(path, &size);
        hash = XXH3_64bits_withSeed(content, size,
                                    XXH3_64bits_withSeed(list.items[i], strlen(list.items[i]), hash));
    }
    names_free(&list);
    return hash;
}

static void remove_folder(const char *folder) {
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void train_broken(td_context *c, void *user) {
    (void)user;
    train(c, small_run("broken"));
}

static void resume_and_compare(td_context *c, bool succeeded, void *user) {
    (void)succeeded, (void)user;
    train(c, small_run("broken"));
    assert_ok(c);
    assert_string_equal(listing_of("broken"),
                        "checkpoint.safetensors config.json generation_config.json loss.svg "
                        "metrics.jsonl model.safetensors tokenizer.json tokenizer_config.json");
    assert_int_equal(hash_of_folder("broken"), hash_of_folder("unbroken"));
    remove_folder("broken");
}

static void a_run_resumes_exactly_after_any_failed_write(void **state) {
    td_context *c = *state;
    put_texts();
    assert_int_equal(train(c, small_run("unbroken")).ending, TD_RUN_COMPLETED);
    assert_survives_failed_writes(c, train_broken, resume_and_compare, NULL);
}

typedef struct interruption {
    td_context *context;
    int64_t step;
} interruption;

static void cancel_at_step(const td_run_progress *progress, void *user) {
    const interruption *at = user;
    if (progress->step.number == at->step) td_cancel(at->context);
}

static void a_cancelled_run_saves_and_resumes_exactly(void **state) {
    td_context *c = *state;
    put_texts();
    train(c, small_run("unbroken"));
    for (int64_t step = 1; step <= 3; step++) {
        td_run_options options = small_run("broken");
        options.on_step = cancel_at_step;
        options.user = &(interruption){c, step};
        td_run_summary summary = train(c, options);
        assert_int_equal(td_error(c), TD_CANCELLED);
        td_clear_error(c);
        assert_int_equal(summary.checkpoint_step, step);
        assert_int_equal(summary.model_step, step == 3 ? 2 : step);
        resume_and_compare(c, true, NULL);
    }
}

typedef struct slowing {
    interruption stop;
    td_run *run;
} slowing;

// As if step 40 had taken an hour.
static void lose_an_hour(const td_run_progress *progress, void *user) {
    slowing *s = user;
    if (progress->step.number == 40) s->run->started -= 3600, s->run->timed_seconds += 3600;
    if (progress->step.number == 42) assert_int_equal(s->run->checkpoint_step, 41);
    cancel_at_step(progress, &s->stop);
}

static td_run_options hour_long_run(const char *out) {
    td_run_options options = small_run(out);
    options.validation = "none";
    options.settings.steps = 0, options.settings.minutes = 60, options.settings.save_every = 10;
    return options;
}

static void a_late_run_by_the_clock_is_cut_and_still_resumes_exactly(void **state) {
    td_context *c = *state;
    put_texts();
    for (int breaks = 0; breaks < 2; breaks++) {
        slowing s = {{c, breaks ? 42 : 0}};
        td_run_options options = hour_long_run(breaks ? "broken" : "unbroken");
        options.on_step = lose_an_hour, options.user = &s;
        s.run = td_run_prepare(c, options);
        assert_true(td_run_describe(s.run).settings.steps > 80);
        assert_int_equal(td_run_train(c, s.run).steps, breaks ? 42 : 45);
        td_clear_error(c);
        td_run_destroy(c, s.run);
    }
    assert_int_equal(train(c, hour_long_run("broken")).steps, 45);
    assert_int_equal(hash_of_folder("broken"), hash_of_folder("unbroken"));
}

// As if the process had been stopped for most of its hour, in a step after its first checkpoint.
static void pause_in_a_step(const td_run_progress *progress, void *user) {
    td_run *run = *(td_run **)user;
    if (progress->step.number != 20) return;
    run->started -= 3000;
    pace_count_step(run, 3000);
}

static void a_pause_cuts_no_steps_that_still_fit(void **state) {
    td_context *c = *state;
    put_texts();
    td_run *run;
    td_run_options options = hour_long_run("paused");
    options.on_step = pause_in_a_step, options.user = (void *)&run;
    run = td_run_prepare(c, options);
    int64_t planned = td_run_describe(run).settings.steps;
    assert_int_equal(td_run_train(c, run).steps, planned);
    td_run_destroy(c, run);
}

static void a_run_that_cannot_fit_writes_nothing(void **state) {
    td_context *c = *state;
    put_texts();
    td_run_options options = small_run("out");
    options.settings.width = 512;
    options.memory_limit = 30000000;
    assert_null(td_run_prepare(c, options));
    assert_int_equal(td_error(c), TD_ERROR_MEMORY);
    assert_refused(c, "use a smaller model");
    assert_string_equal(listing_of("."), "other.txt text.txt");
}

static void of_two_prepared_runs_only_the_first_gets_the_folder(void **state) {
    td_context *c = *state;
    put_texts();
    td_run *first = td_run_prepare(c, small_run("out")), *second = td_run_prepare(c, small_run("out"));
    td_run_train(c, first);
    assert_ok(c);
    td_run_train(c, second);
    assert_refused(c, "out: in use by another run");
    td_run_destroy(c, first);
    td_run_train(c, second);
    assert_refused(c, "out: another run has begun to use it");
    td_run_destroy(c, second);
}

static void resume_finished(td_context *c, void *user) {
    (void)user;
    train(c, small_run("out"));
}

static void resuming_survives_failed_allocations(void **state) {
    (void)state;
    put_texts();
    td_context *c = td_context_create((td_context_options){.threads = 1});
    resume_finished(c, NULL);
    assert_ok(c);
    td_context_destroy(c);
    uint64_t before = hash_of_folder("out");
    assert_survives_failed_allocations(resume_finished, NULL);
    assert_int_equal(hash_of_folder("out"), before);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(a_run_resumes_exactly_after_any_failed_write),
        DISK_TEST(a_cancelled_run_saves_and_resumes_exactly),
        DISK_TEST(a_late_run_by_the_clock_is_cut_and_still_resumes_exactly),
        DISK_TEST(a_pause_cuts_no_steps_that_still_fit),
        DISK_TEST(a_run_that_cannot_fit_writes_nothing),
        DISK_TEST(of_two_prepared_runs_only_the_first_gets_the_folder),
        FOLDER_TEST(resuming_survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
