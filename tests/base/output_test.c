// Atomic outputs, logs and scratch files.
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "disk.h"
#include "tensor/context.h"

static void an_output_appears_only_when_it_ends(void **state) {
    failure *f = &((td_context *)*state)->failure;
    put_text_file("file", "old");
    output *out = output_begin(f, "file");
    output_print(f, out, "%s %.1f", "new", 1.5);
    output_sync(f, out);
    assert_string_equal(content_of("file", NULL), "old");
    assert_true(output_end(f, out));
    assert_string_equal(content_of("file", NULL), "new 1.5");
    assert_string_equal(listing_of("."), "file");
}

static void writes_of_any_size_keep_their_order(void **state) {
    failure *f = &((td_context *)*state)->failure;
    static char bytes[400000];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)('a' + noise_below(26));
    output *out = output_begin(f, "file");
    static const size_t sizes[] = {0, 1, 65535, 1, 65537, 65536, 3000};
    size_t done = 0, size;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; done += sizes[i++])
        output_write(f, out, bytes + done, sizes[i]);
    output_print(f, out, "%.*s", (int)(sizeof bytes - done), bytes + done);
    assert_int_equal(output_size(out), sizeof bytes);
    output_end(f, out);
    char *read = file_read(f, "file", sizeof bytes, &size);
    assert_int_equal(size, sizeof bytes);
    assert_memory_equal(read, bytes, size);
    td_free(read);
}

static void a_replaced_file_keeps_its_mode_and_a_link_is_not_followed(void **state) {
    failure *f = &((td_context *)*state)->failure;
    put_text_file("private", "old");
    assert_int_equal(chmod("private", 0640) | symlink("private", "link"), 0);
    file_write(f, "link", "link", 4);
    assert_string_equal(content_of("private", NULL), "old");
    file_write(f, "private", "new", 3);
    struct stat status;
    assert_int_equal(stat("private", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0640);
}

static void targets_that_are_no_files_are_refused_at_once(void **state) {
    td_context *c = *state;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    static const char *const cases[][2] = {
        {"pipe", "pipe: cannot write: it is a pipe"},
        {".", "Is a directory"},
        {"new/", "Is a directory"},
        {"absent/file", "absent/file: cannot write: No such file"},
        {"", "No such file"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(output_begin(&c->failure, cases[i][0]));
        assert_refused(c, cases[i][1]);
    }
    assert_string_equal(listing_of("."), "pipe");
}

static void the_longest_name_can_be_written(void **state) {
    char name[256] = "";
    memset(name, 'n', 255);
    file_write(&((td_context *)*state)->failure, name, "x", 1);
    assert_string_equal(listing_of("."), name);
}

static void stage_two(td_context *c, void *user) {
    (void)user;
    if (!c) return;
    staging files = {0};
    folder_make(&c->failure, "a/b");
    output_print(&c->failure, staging_add(&c->failure, &files, "a/b/first"), "new");
    output_print(&c->failure, staging_add(&c->failure, &files, "last"), "%2000s", "");
    staging_end(&c->failure, &files);
}

static void check_staged(td_context *c, bool succeeded, void *user) {
    (void)c, (void)user;
    bool first = strcmp(listing_of("a/b"), "first") == 0, last = strcmp(content_of("last", NULL), "old") != 0;
    assert_true(first ? strcmp(content_of("a/b/first", NULL), "new") == 0 : !last && !*listing_of("a/b"));
    if (last || succeeded) assert_int_equal(strlen(content_of("last", NULL)), 2000);
    assert_null(strstr(listing_of("."), "partial"));
    put_text_file("last", "old");
    remove("a/b/first"), remove("a/b"), remove("a");
}

static void a_failed_write_leaves_every_file_old_or_whole(void **state) {
    put_text_file("last", "old");
    assert_survives_failed_writes(*state, stage_two, check_staged, NULL);
}

static void nothing_staged_appears_if_a_later_file_fails(void **state) {
    td_context *c = *state;
    staging files = {0};
    output_print(&c->failure, staging_add(&c->failure, &files, "first"), "new");
    output_print(&c->failure, staging_add(&c->failure, &files, "absent/second"), "new");
    assert_false(staging_end(&c->failure, &files));
    assert_refused(c, "absent/second");
    assert_string_equal(listing_of("."), "");
}

static void staging_survives_failed_allocations(void **state) {
    (void)state;
    assert_survives_failed_allocations(stage_two, NULL);
    assert_string_equal(listing_of("."), "a last");
}

static void begin_and_die(const char *path) {
    pid_t child = fork();
    if (child == 0) {
        output_begin(&(failure){0}, path);
        raise(SIGKILL);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
}

static void only_abandoned_temporaries_are_cleaned_up(void **state) {
    failure *f = &((td_context *)*state)->failure;
    begin_and_die("file");
    assert_true(name_is_temporary(listing_of(".")));
    file_write(f, "file", "x", 1);
    assert_string_equal(listing_of("."), "file");

    begin_and_die("other");
    output *first = output_begin(f, "file"), *second = output_begin(f, "file");
    folder_remove_temporaries(".");
    output_print(f, first, "first");
    output_print(f, second, "second");
    assert_true(output_end(f, first) && output_end(f, second));
    assert_string_equal(content_of("file", NULL), "second");
    assert_string_equal(listing_of("."), "file");
}

static void a_log_is_cut_and_then_grows_in_place(void **state) {
    failure *f = &((td_context *)*state)->failure;
    put_text_file("log", "1\n2\n3");
    output *out = output_begin_log(f, "log", 4);
    output_print(f, out, "three\n");
    output_flush(f, out);
    assert_string_equal(content_of("log", NULL), "1\n2\nthree\n");
    output_end(f, out);

    out = output_begin_log(f, "log", 100);
    assert_int_equal(output_size(out), 10);
    output_end(f, out);

    assert_int_equal(symlink("log", "link"), 0);
    output_end(f, output_begin_log(f, "link", 0));
    assert_string_equal(content_of("log", NULL), "1\n2\nthree\n");
}

static void a_scratch_file_has_no_name_and_outlives_its_output(void **state) {
    failure *f = &((td_context *)*state)->failure;
    output *out = output_begin_scratch(f, ".");
    output_print(f, out, "tokens");
    input *in = output_read_back(f, out);
    output_end(f, out);
    assert_string_equal(listing_of("."), "");
    char bytes[6];
    assert_true(in->size == 6 && input_read_at(f, in, 0, bytes, 6));
    assert_memory_equal(bytes, "tokens", 6);
    input_close(in);
}

static void a_file_in_the_way_of_a_folder_is_named(void **state) {
    td_context *c = *state;
    put_text_file("file", "");
    folder_make(&c->failure, "file");
    assert_refused(c, "file: cannot make the folder: File exists");
    folder_make(&c->failure, "file/a/b");
    assert_refused(c, "Not a directory");
    assert_true(file_remove(&c->failure, "file") && file_remove(&c->failure, "file"));
    assert_true(folder_make(&c->failure, "file/a/../b/"));
    assert_string_equal(listing_of("file"), "a b");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(an_output_appears_only_when_it_ends),
        DISK_TEST(writes_of_any_size_keep_their_order),
        DISK_TEST(a_replaced_file_keeps_its_mode_and_a_link_is_not_followed),
        DISK_TEST(targets_that_are_no_files_are_refused_at_once),
        DISK_TEST(the_longest_name_can_be_written),
        DISK_TEST(a_failed_write_leaves_every_file_old_or_whole),
        DISK_TEST(nothing_staged_appears_if_a_later_file_fails),
        FOLDER_TEST(staging_survives_failed_allocations),
        DISK_TEST(only_abandoned_temporaries_are_cleaned_up),
        DISK_TEST(a_log_is_cut_and_then_grows_in_place),
        DISK_TEST(a_scratch_file_has_no_name_and_outlives_its_output),
        DISK_TEST(a_file_in_the_way_of_a_folder_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
