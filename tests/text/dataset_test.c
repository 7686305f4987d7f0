// Datasets: what is read from files and folders, and the batches that are drawn from them.
#include "disk.h"

#include <sys/stat.h>

#include "treadle/dataset.h"

static td_dataset *read_paths(td_context *c, const char *const *paths, size_t count, const char *out) {
    td_tokenizer *bytes = td_tokenizer_bytes(c);
    td_dataset *dataset =
        td_dataset_from_files(c, bytes, paths, count, (td_dataset_options){.output_folder = out});
    td_tokenizer_destroy(bytes);
    return dataset;
}

static td_dataset *read_path(td_context *c, const char *path) {
    return read_paths(c, &path, 1, ".out");
}

// The dataset holds these bytes, where '|' stands for the end token. Destroys it.
static void assert_text(td_context *c, td_dataset *dataset, const char *text) {
    assert_ok(c);
    int64_t count = (int64_t)strlen(text);
    assert_int_equal(td_dataset_describe(dataset).tokens, count);
    int32_t *ids = malloc((size_t)count * sizeof *ids);
    td_dataset_read(c, dataset, 0, ids, count);
    int64_t same = 0;
    while (same < count && ids[same] == (text[same] == '|' ? 256 : (unsigned char)text[same]))
        same++;
    assert_int_equal(same, count);
    free(ids);
    td_dataset_destroy(dataset);
}

static td_dataset *counting(td_context *c, int count) {
    int32_t *ids = malloc((size_t)count * sizeof *ids);
    for (int i = 0; i < count; i++)
        ids[i] = i;
    td_dataset *dataset = td_dataset_from_ids(c, ids, count);
    free(ids);
    return dataset;
}

static void make_notes(void) {
    static const char *const folders[] = {"notes", "notes/.git", "notes/a", "notes/model"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);
    put_text_file("notes/Z.txt", "first");
    put_text_file("notes/a/deep.txt", "second");
    put_text_file("notes/b.txt", "third");
    put_text_file("notes/empty.txt", "");
    put_text_file("notes/.git/HEAD", "ref");
    put_text_file("notes/.DS_Store", "x");
    put_file("notes/picture.png", "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16);
    put_text_file("notes/model/config.json", "{}");
    put_text_file("notes/model/model.safetensors", "");
    assert_int_equal(symlink("..", "notes/a/loop"), 0);
    assert_int_equal(symlink("nowhere", "notes/dangling"), 0);
    assert_int_equal(mkfifo("notes/pipe", 0600), 0);
}

static void a_folder_gives_its_notes_alone_in_byte_order(void **state) {
    td_context *c = *state;
    make_notes();
    put_text_file("more.txt", "fourth");
    td_dataset *dataset = read_paths(c, (const char *[]){"notes", "more.txt"}, 2, NULL);
    td_dataset_summary summary = td_dataset_describe(dataset);
    assert_text(c, dataset, "first|second|third|fourth");
    assert_int_equal(summary.files, 4);
    assert_int_equal(summary.bytes, 22);
    assert_int_equal(summary.skipped_hidden, 2);
    assert_int_equal(summary.skipped_binary, 1);
    assert_int_equal(summary.skipped_models, 1);
    assert_int_equal(summary.skipped_other, 3);
}

static void a_mark_and_crlf_give_the_clean_text(void **state) {
    td_context *c = *state;
    put_text_file("saved.txt", "\xEF\xBB\xBFone\r\n\r\ntwo\rthree\r");
    assert_text(c, read_path(c, "saved.txt"), "one\n\ntwo\rthree\r");
}

// The leads move the ends of the pieces through the line.
static void a_long_file_is_whole_across_pieces_and_leaves_no_file(void **state) {
    td_context *c = *state;
    static const char saved[] = "\xF0\x9F\x98\x80\xC3\xA9<|endoftext|>\r\n",
                      clean[] = "\xF0\x9F\x98\x80\xC3\xA9|\n";
    enum { LINES = 300000 };
    for (size_t lead = 0; lead < sizeof saved - 1; lead += 8) {
        char *file = calloc(LINES + 1, sizeof saved), *expected = calloc(LINES + 1, sizeof saved);
        char *file_end = (char *)memset(file, 'x', lead) + lead,
             *expected_end = (char *)memset(expected, 'x', lead) + lead;
        for (int i = 0; i < LINES; i++) {
            file_end = stpcpy(file_end, saved);
            expected_end = stpcpy(expected_end, clean);
        }
        put_text_file("long.txt", file);
        td_dataset *dataset = read_path(c, "long.txt");
        put_text_file("long.txt", "edited since");
        assert_string_equal(listing_of("."), "long.txt");
        assert_text(c, dataset, expected);
        free(file);
        free(expected);
    }
}

static void other_encodings_are_refused_with_the_offset_and_a_remedy(void **state) {
    td_context *c = *state;
    assert_int_equal(mkdir("notes", 0700), 0);
    put_text_file("notes/a.txt", "caf\xE9 au lait");
    read_path(c, "notes");
    assert_refused(c, "notes/a.txt: not UTF-8 text at byte offset 3; convert it, for example with iconv");
    put_file("notes/a.txt", "\xFF\xFEh\0i\0", 6);
    read_path(c, "notes");
    assert_refused(c, "notes/a.txt: not UTF-8 text at byte offset 0; it is UTF-16");
    put_file("bare.txt", "h\0i\0", 4);
    read_path(c, "bare.txt");
    assert_refused(c, "bare.txt: not UTF-8 text at byte offset 1");
    put_text_file("cut.txt", "ab\xE2\x82");
    read_path(c, "cut.txt");
    assert_refused(c, "cut.txt: not UTF-8 text at byte offset 2");
}

static void inputs_without_text_or_inside_the_output_are_refused(void **state) {
    td_context *c = *state;
    make_notes();
    read_path(c, "missing.txt");
    assert_refused(c, "missing.txt: cannot open");
    read_path(c, "notes/empty.txt");
    assert_refused(c, "notes/empty.txt: is empty");
    read_path(c, "notes/model");
    assert_refused(c, "notes/model: holds no text");
    read_paths(c, (const char *[]){"notes"}, 1, "notes/a");
    assert_refused(c, "notes/a: the output folder is or holds the input notes/a/deep.txt");
}

static void an_epoch_takes_each_window_once_in_an_order_of_its_own(void **state) {
    td_context *c = *state;
    enum { WINDOWS = 30, CONTEXT = 4, BATCH = 4 };
    td_dataset *dataset = counting(c, WINDOWS * CONTEXT + 1);
    assert_int_equal(td_dataset_windows(dataset, CONTEXT), WINDOWS);
    int32_t ids[2 * WINDOWS][CONTEXT], targets[2 * WINDOWS][CONTEXT], other[BATCH][CONTEXT];
    for (int step = 2 * WINDOWS / BATCH; step >= 1; step--)
        td_dataset_batch(c, dataset, (td_batching){BATCH, CONTEXT, 7}, step, ids[(step - 1) * BATCH],
                         targets[(step - 1) * BATCH], NULL);

    int seen[2][WINDOWS] = {{0}};
    for (int row = 0; row < 2 * WINDOWS; row++) {
        assert_int_equal(ids[row][0] % CONTEXT, 0);
        assert_int_equal(seen[row / WINDOWS][ids[row][0] / CONTEXT]++, 0);
        for (int i = 0; i < CONTEXT; i++) {
            assert_int_equal(ids[row][i], ids[row][0] + i);
            assert_int_equal(targets[row][i], ids[row][i] + 1);
        }
    }
    assert_memory_not_equal(ids[0], ids[WINDOWS], sizeof ids / 2);
    td_dataset_batch(c, dataset, (td_batching){BATCH, CONTEXT, 8}, 1, other[0], targets[0], NULL);
    assert_memory_not_equal(other, ids, sizeof other);
    td_dataset_destroy(dataset);
}

static void shifted_windows_never_reach_the_held_out_tail(void **state) {
    td_context *c = *state;
    td_dataset *dataset = counting(c, 1000), *tail = td_dataset_hold_out(c, dataset, 100);
    int32_t ids[8], targets[8], last = 0;
    bool shifted = false;
    for (int step = 1; step <= 1000; step++) {
        td_dataset_batch(c, dataset, (td_batching){1, 8, 0}, step, ids, targets, NULL);
        shifted |= ids[0] % 8 != 0;
        if (targets[7] > last) last = targets[7];
    }
    assert_true(shifted);
    assert_int_equal(last, 899);
    td_dataset_destroy(dataset);
    td_dataset_read(c, tail, 0, ids, 1);
    assert_int_equal(ids[0], 900);
    td_dataset_read(c, tail, 99, ids, 2);
    assert_refused(c, "dataset_read: 2 ids from 99, but there are 100");
    td_dataset_batch(c, tail, (td_batching){1, 100, 0}, 1, ids, targets, NULL);
    assert_refused(c, "the dataset has 100 tokens");
    td_dataset_destroy(tail);
}

// So many that their lists go to files, and that they are packed in several lots. Each spells its number.
static void each_of_many_records_is_trained_or_held_out_once(void **state) {
    td_context *c = *state;
    enum { RECORDS = 110000, HELD = 100, CONTEXT = 64 };
    FILE *file = fopen("many.csv", "w");
    fputs("text\n", file);
    for (int i = 0; i < RECORDS; i++)
        fprintf(file, "#%d\n", i);
    fclose(file);
    td_dataset *all = read_path(c, "many.csv"), *parts[2] = {td_dataset_pack(c, all, CONTEXT)};
    td_dataset_destroy(all);
    parts[1] = td_dataset_hold_out_records(c, parts[0], HELD, 1);
    assert_ok(c);
    assert_string_equal(listing_of("."), "many.csv");
    assert_int_equal(td_dataset_describe(parts[1]).records, HELD);
    assert_true(td_dataset_windows(parts[0], CONTEXT) * CONTEXT <
                td_dataset_describe(parts[0]).targets * 1.1);

    char *times = calloc(RECORDS, 1);
    for (int part = 0; part < 2; td_dataset_destroy(parts[part++]))
        for (int64_t step = 1; step <= td_dataset_windows(parts[part], CONTEXT); step++) {
            int32_t ids[CONTEXT], targets[CONTEXT], positions[CONTEXT], number = 0;
            int64_t used =
                td_dataset_batch(c, parts[part], (td_batching){1, CONTEXT}, step, ids, targets, positions);
            for (int64_t i = 0; i < used; i++) {
                number = positions[i] == 0 ? 0 : 10 * number + ids[i] - '0';
                times[number] = (char)(times[number] + (targets[i] == 256));
            }
        }
    int once = 0;
    for (int i = 0; i < RECORDS; i++)
        once += times[i] == 1;
    assert_int_equal(once, RECORDS);
    free(times);
}

static void read_notes(td_context *c, void *user) {
    (void)user;
    td_dataset *dataset = read_path(c, "notes");
    td_dataset_destroy(td_dataset_hold_out(c, dataset, 2));
    td_dataset_destroy(dataset);
}

static void reading_survives_failed_allocations(void **state) {
    (void)state;
    make_notes();
    assert_survives_failed_allocations(read_notes, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(a_folder_gives_its_notes_alone_in_byte_order),
        DISK_TEST(a_mark_and_crlf_give_the_clean_text),
        DISK_TEST(a_long_file_is_whole_across_pieces_and_leaves_no_file),
        DISK_TEST(other_encodings_are_refused_with_the_offset_and_a_remedy),
        DISK_TEST(inputs_without_text_or_inside_the_output_are_refused),
        CONTEXT_TEST(an_epoch_takes_each_window_once_in_an_order_of_its_own),
        CONTEXT_TEST(shifted_windows_never_reach_the_held_out_tail),
        DISK_TEST(each_of_many_records_is_trained_or_held_out_once),
        FOLDER_TEST(reading_survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
