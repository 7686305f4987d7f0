// Paths, folders and reading.
#include <sys/stat.h>

#include "disk.h"
#include "tensor/context.h"

static void assert_text(char *text, const char *expected) {
    assert_string_equal(text, expected);
    td_free(text);
}

static void paths_split_and_join(void **state) {
    failure *f = &((td_context *)*state)->failure;
    static const char *const parents[][2] = {{"a", "."},  {"a/b", "a"}, {"a//b//", "a"},
                                             {"/a", "/"}, {"/", "/"},   {"", "."}};
    for (size_t i = 0; i < sizeof parents / sizeof *parents; i++)
        assert_text(path_parent(f, parents[i][0]), parents[i][1]);
    assert_text(path_join(f, "a", "b"), "a/b");
    assert_text(path_join(f, "a/", "b"), "a/b");
    assert_string_equal(path_name("a/b.txt"), "b.txt");
    assert_true(path_ends_with("b.txt", ".txt"));
    assert_false(path_ends_with("t", ".txt"));
}

static void kinds_are_seen_through_links(void **state) {
    (void)state;
    put_text_file("file", "");
    assert_int_equal(mkfifo("pipe", 0600) | symlink(".", "here") | symlink("nowhere", "broken"), 0);
    assert_int_equal(path_kind_of("file"), PATH_FILE);
    assert_int_equal(path_kind_of("here"), PATH_FOLDER);
    assert_int_equal(path_kind_of("pipe"), PATH_STREAM);
    assert_int_equal(path_kind_of("broken"), PATH_MISSING);
    assert_int_equal(path_kind_of("file/inside"), PATH_MISSING);
}

static void holding_is_decided_by_identity(void **state) {
    td_context *c = *state;
    folder_make(&c->failure, "out/deep");
    folder_make(&c->failure, "out2");
    put_text_file("out/deep/data", "");
    put_text_file("outside", "");
    assert_int_equal(symlink("out", "alias") | symlink("out/deep/data", "shortcut") |
                         symlink("../outside", "out/link") | link("outside", "twin"),
                     0);
    static const char *const held[][2] = {
        {"out", "out"},      {"out/", "./out/deep/data"}, {"alias", "out/deep/data"},
        {"out", "shortcut"}, {"out", "alias/new/newer"},  {"out", "out/link"},
        {"twin", "outside"}, {"new/../out", "shortcut"},  {".", "outside"},
        {"/", "outside"},
    };
    static const char *const apart[][2] = {
        {"out", "out2"},    {"out/deep", "out"}, {"out", "out/../outside"},
        {"new", "outside"}, {"out", "outside"},
    };
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        assert_true(path_holds(held[i][0], held[i][1]));
    for (size_t i = 0; i < sizeof apart / sizeof *apart; i++)
        assert_false(path_holds(apart[i][0], apart[i][1]));
}

static void folders_list_in_byte_order(void **state) {
    td_context *c = *state;
    static const char *const files[] = {"b", "\xC3\xA9", "B", ".hidden", "a10", "a9"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        put_text_file(files[i], "");
    assert_string_equal(listing_of("."), ".hidden B a10 a9 b \xC3\xA9");
    assert_int_equal(folder_list(&c->failure, "absent").count, 0);
    assert_refused(c, "absent: cannot list the folder: No such file");
}

static void free_space_is_known_for_a_folder_not_made_yet(void **state) {
    (void)state;
    assert_in_range(folder_free_space("not/made/yet"), 1, INT64_MAX - 1);
}

static void a_locked_folder_refuses_a_second_holder(void **state) {
    td_context *c = *state;
    folder_lock first = folder_lock_take(&c->failure, ".");
    assert_false(folder_lock_take(&c->failure, ".").held);
    assert_refused(c, "in use by another run");
    folder_unlock(&first);
    folder_lock second = folder_lock_take(&c->failure, ".");
    assert_true(second.held);
    folder_unlock(&second);
    assert_string_equal(listing_of("."), "");
}

static void whole_files_are_read_up_to_a_limit(void **state) {
    td_context *c = *state;
    put_file("data", "ab\0cd", 5);
    size_t size;
    char *text = file_read(&c->failure, "data", 5, &size);
    assert_int_equal(size, 5);
    assert_memory_equal(text, "ab\0cd", 6);
    td_free(text);
    assert_null(file_read(&c->failure, "data", 4, NULL));
    assert_refused(c, "data: larger than the limit of 4 bytes");
    file_read(&c->failure, "/dev/zero", 200000, NULL);
    assert_refused(c, "larger than the limit");
    file_read(&c->failure, ".", 9, NULL);
    assert_refused(c, "Is a directory");
    file_read(&c->failure, "absent", 9, NULL);
    assert_refused(c, "absent: cannot open: No such file");
}

static void a_pipe_is_read_to_its_end(void **state) {
    td_context *c = *state;
    int ends[2];
    char path[32];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], "through a pipe", 14), 14);
    close(ends[1]);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    assert_text(file_read(&c->failure, path, 100, NULL), "through a pipe");
    close(ends[0]);
}

static void a_file_cut_while_open_is_named(void **state) {
    td_context *c = *state;
    put_text_file("data", "0123456789");
    input *in = input_open(&c->failure, "data");
    char bytes[4];
    assert_true(input_read_at(&c->failure, in, 6, bytes, 4));
    assert_memory_equal(bytes, "6789", 4);
    assert_int_equal(truncate("data", 8), 0);
    assert_false(input_read_at(&c->failure, in, 6, bytes, 4));
    assert_refused(c, "data: cut short");
    input_close(in);
}

static void list_and_read(td_context *c, void *user) {
    (void)user;
    if (!c) return;
    names list = folder_list(&c->failure, ".");
    for (size_t i = 0; i < list.count; i++)
        td_free(file_read(&c->failure, list.items[i], 100, NULL));
    names_free(&list);
}

static void reading_survives_failed_allocations(void **state) {
    (void)state;
    put_text_file("a", "first");
    put_text_file("b", "");
    assert_survives_failed_allocations(list_and_read, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(paths_split_and_join),
        FOLDER_TEST(kinds_are_seen_through_links),
        DISK_TEST(holding_is_decided_by_identity),
        DISK_TEST(folders_list_in_byte_order),
        FOLDER_TEST(free_space_is_known_for_a_folder_not_made_yet),
        DISK_TEST(a_locked_folder_refuses_a_second_holder),
        DISK_TEST(whole_files_are_read_up_to_a_limit),
        DISK_TEST(a_pipe_is_read_to_its_end),
        DISK_TEST(a_file_cut_while_open_is_named),
        FOLDER_TEST(reading_survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
