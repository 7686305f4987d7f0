// .npy files, against files that are spelt out here byte by byte.
#include "disk.h"
#include "treadle/format.h"

static void put_npy(char version, const char *dict, const void *data, size_t size) {
    char bytes[1024] = {'\x93', 'N', 'U', 'M', 'P', 'Y', version};
    uint32_t length = (uint32_t)strlen(dict);
    char *end = mempcpy(mempcpy(mempcpy(bytes + 8, &length, version == 1 ? 2 : 4), dict, length), data, size);
    put_file("x.npy", bytes, (size_t)(end - bytes));
}

static void a_saved_file_has_exactly_these_bytes(void **state) {
    td_context *c = *state;
    td_save_npy(c, "x.npy", td_from_array(c, TD_I16, TD_SHAPE(2), "abcd"));
    char expected[256];
    int length = sprintf(expected, "\x93NUMPY\x01%cv%c%-117s\nabcd", 0, 0,
                         "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }");
    size_t size = 0;
    assert_memory_equal(content_of("x.npy", &size), expected, length);
    assert_int_equal(size, length);
}

static void bf16_is_saved_as_f32(void **state) {
    td_context *c = *state;
    td_save_npy(c, "x.npy", td_from_array(c, TD_BF16, TD_SHAPE(2, 1), (uint16_t[]){0x3FC0, 0xC000}));
    td_tensor *x = td_load_npy(c, "x.npy");
    assert_int_equal(td_dtype_of(x), TD_F32);
    assert_close(c, x, td_from_array(c, TD_F32, TD_SHAPE(2, 1), (float[]){1.5f, -2}), 0);
}

static void scalars_and_empty_arrays_come_back(void **state) {
    td_context *c = *state;
    td_tensor *tensors[] = {td_scalar(c, 0.1), td_empty(c, TD_BOOL, TD_SHAPE(3, 0))};
    for (int i = 0; i < 2; i++) {
        td_save_npy(c, "x.npy", tensors[i]);
        assert_close(c, td_load_npy(c, "x.npy"), tensors[i], 0);
    }
}

static void big_endian_fortran_order_is_read_in_every_version(void **state) {
    td_context *c = *state;
    for (char version = 1; version <= 3; version++) {
        put_npy(version, "{\"shape\":(2L, 3L),'fortran_order' : True, 'descr': '>i2'}\n",
                "\0\1\0\2\0\3\0\4\1\0\xFF\xFE", 12);
        td_tensor *x = td_load_npy(c, "x.npy");
        assert_close(c, x, td_from_array(c, TD_I32, TD_SHAPE(2, 3), (int32_t[]){1, 3, 256, 2, 4, -2}), 0);
        assert_true(td_is_contiguous(x));
    }
}

#define DICT(dtype, shape) "{'descr': " dtype ", 'fortran_order': False, 'shape': " shape "}"

static void malformed_headers_are_refused_by_cause(void **state) {
    td_context *c = *state;
    static const char *const cases[][2] = {
        {DICT("'<f4'", "(3,)"), "x.npy: cut short"},
        {DICT("'<f4'", "(99999999999999999999999, 4)"), "too large"},
        {DICT("'<f4'", "(1, 1, 1, 1, 1, 1, 1, 1, 1, 1)"), "has 10 axes"},
        {DICT("'<f4'", "(-1,)"), "not a dict"},
        {DICT("'<c8'", "(1,)"), "'<c8' is not one of Treadle's"},
        {DICT("'|O'", "(1,)"), "'|O' is not one of Treadle's"},
        {DICT("[('a', '<f4')]", "(1,)"), "structured"},
        {"{'descr': '<f4', 'shape': (1,)}", "not a dict"},
        {"{'descr': '<f", "not a dict"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_npy(1, cases[i][0], "12345678", 8);
        assert_null(td_load_npy(c, "x.npy"));
        assert_refused(c, cases[i][1]);
    }
    put_npy(4, DICT("'<f4'", "()"), "1234", 4);
    td_load_npy(c, "x.npy");
    assert_refused(c, "version 4.0");
    put_file("x.npy", (char[32]){"GGUF\3"}, 32);
    td_load_npy(c, "x.npy");
    assert_refused(c, "its format is gguf, not .npy");
    td_save_npy(c, "x.npy", NULL);
    assert_refused(c, "save_npy: x is NULL");
}

static void save(td_context *c, void *user) {
    (void)user;
    td_save_npy(c, "x.npy", td_from_array(c, TD_BF16, TD_SHAPE(1), (uint16_t[]){0x4000}));
}

static void check_absent_or_whole(td_context *c, bool succeeded, void *user) {
    (void)user;
    if (succeeded || *listing_of(".")) assert_true(td_item(c, td_load_npy(c, "x.npy")) == 2);
    remove("x.npy");
    assert_string_equal(listing_of("."), "");
}

static void a_failed_write_leaves_no_part_of_a_file(void **state) {
    assert_survives_failed_writes(*state, save, check_absent_or_whole, NULL);
}

static void save_and_load(td_context *c, void *user) {
    save(c, user);
    td_load_npy(c, "x.npy");
}

static void saving_and_loading_survive_failed_allocations(void **state) {
    (void)state;
    assert_survives_failed_allocations(save_and_load, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(a_saved_file_has_exactly_these_bytes),
        DISK_TEST(bf16_is_saved_as_f32),
        DISK_TEST(scalars_and_empty_arrays_come_back),
        DISK_TEST(big_endian_fortran_order_is_read_in_every_version),
        DISK_TEST(malformed_headers_are_refused_by_cause),
        DISK_TEST(a_failed_write_leaves_no_part_of_a_file),
        FOLDER_TEST(saving_and_loading_survive_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
