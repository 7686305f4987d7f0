// SafeTensors files and folders of shards, against files that are spelt out here byte by byte.
#include "base/dtype.h"
#include "disk.h"
#include "tensor/tensor.h"
#include "treadle/format.h"
#include "treadle/gradient.h"

static void put_safetensors(const char *path, const char *header, const void *data, size_t size) {
    char bytes[4096];
    uint64_t length = strlen(header);
    char *end = mempcpy(mempcpy(mempcpy(bytes, &length, 8), header, length), data, size);
    put_file(path, bytes, (size_t)(end - bytes));
}

#define TENSOR(name, dtype, shape, offsets)                                                                  \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static const float six[] = {1, 2, 3, 4, 5, 6};

static void put_six(const char *path) {
    put_safetensors(path, "{" TENSOR("w", "F32", "2,3", "0,24") "}", six, sizeof six);
}

static void save_one(td_context *c, const char *path, td_tensor *x, td_safetensors_options options) {
    td_map *map = td_map_create(c);
    td_map_add(c, map, "w", x);
    td_save_safetensors(c, path, map, options);
    td_map_destroy(c, map);
}

static td_tensor *load_one(td_context *c, const char *path, const char *name) {
    td_tensor_file *file = td_tensor_file_open(c, path);
    td_tensor *x = td_tensor_file_read(c, file, name);
    td_tensor_file_close(file);
    return x;
}

static td_tensor *strided(td_context *c, const void *first, td_dtype dtype, td_shape shape,
                          const int64_t *strides) {
    td_tensor *x = td_wrap(c, dtype, shape, (void *)first, (td_wrap_options){.strides = strides});
    if (!x || !c->device->memory) return x;
    return tensor_view(c, td_from_array(c, TD_U8, TD_SHAPE((int64_t)x->storage->bytes), x->storage->buffer),
                       &x->layout);
}

static void a_saved_file_has_exactly_these_bytes(void **state) {
    td_context *c = *state;
    td_map *map = td_map_create(c);
    td_map_add(c, map, "b", td_from_array(c, TD_U8, TD_SHAPE(3), "abc"));
    td_map_add(c, map, "a", td_from_array(c, TD_I16, (td_shape){0}, "de"));
    td_save_safetensors(c, "saved", map, (td_safetensors_options){&(td_metadata){"format", "pt"}, 1});
    td_map_destroy(c, map);
    const char expected[] = "\x88\0\0\0\0\0\0\0{\"__metadata__\":{\"format\":\"pt\"}," TENSOR(
        "b", "U8", "3", "2,5") "," TENSOR("a", "I16", "", "0,2") "}deabc";
    size_t size = 0;
    assert_memory_equal(content_of("saved", &size), expected, sizeof expected);
    assert_int_equal(size, sizeof expected - 1);
}

static void every_dtype_comes_back_bit_for_bit(void **state) {
    td_context *c = *state;
    uint8_t bytes[3 * 5 * 8];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)noise_below(256);
    td_map *saved = td_map_create(c);
    for (td_dtype dtype = 0; dtype_is_valid(dtype); dtype++)
        td_map_add(c, saved, td_dtype_name(dtype), td_from_array(c, dtype, TD_SHAPE(3, 5), bytes));
    td_map_add(c, saved, "empty", td_empty(c, TD_F32, TD_SHAPE(2, 0, 3)));
    td_map_add(c, saved, "", td_scalar(c, 2.5));
    td_save_safetensors(c, "all", saved, (td_safetensors_options){0});
    td_map *loaded = td_load_tensors(c, "all");
    assert_int_equal(td_map_count(loaded), DTYPE_COUNT + 2);
    for (size_t i = 0; i < td_map_count(saved); i++) {
        td_tensor *x = td_map_tensor(loaded, i), *expected = td_map_tensor(saved, i);
        td_shape shape = td_shape_of(x), expected_shape = td_shape_of(expected);
        assert_string_equal(td_map_name(loaded, i), td_map_name(saved, i));
        assert_int_equal(td_dtype_of(x), td_dtype_of(expected));
        assert_int_equal(shape.rank, expected_shape.rank);
        assert_memory_equal(shape.sizes, expected_shape.sizes, sizeof shape.sizes);
        assert_memory_equal(td_const_data(c, x), td_const_data(c, expected),
                            td_count(x) * dtype_size(td_dtype_of(x)));
    }
    td_map_destroy(c, loaded);
    td_map_destroy(c, saved);
}

static void views_save_their_logical_values(void **state) {
    td_context *c = *state;
    save_one(c, "view", strided(c, six, TD_F32, TD_SHAPE(3, 2), (int64_t[]){1, 3}),
             (td_safetensors_options){0});
    assert_values(c, load_one(c, "view", "w"), ((double[]){1, 4, 2, 5, 3, 6}), 0);
    save_one(c, "view", strided(c, six + 4, TD_F32, TD_SHAPE(2, 3), (int64_t[]){0, -2}),
             (td_safetensors_options){.convert_floats = true, .float_dtype = TD_BF16});
    td_tensor *x = load_one(c, "view", "w");
    assert_int_equal(td_dtype_of(x), TD_BF16);
    assert_values(c, x, ((double[]){5, 3, 1, 5, 3, 1}), 0);
}

// Pieces then end inside an axis that has others before and after it.
static void views_of_many_pieces_go_out_and_in(void **state) {
    td_context *c = *state;
    enum { A = 2, B = 50000, C = 3, COUNT = A * B * C };
    int64_t *values = scratch_array(c, COUNT, sizeof *values);
    int32_t *narrow = scratch_array(c, COUNT, sizeof *narrow);
    for (int i = 0; i < COUNT; i++)
        values[i] = i;
    const int64_t strides[] = {1, A, A * B};
    save_one(c, "large", strided(c, values, TD_I64, TD_SHAPE(A, B, C), strides), (td_safetensors_options){0});
    td_tensor_file *file = td_tensor_file_open(c, "large");
    const int64_t *loaded = td_const_data(c, td_tensor_file_read(c, file, "w"));
    td_tensor *view = strided(c, narrow, TD_I32, TD_SHAPE(A, B, C), strides);
    const int32_t *filled = td_strided_const_data(c, td_tensor_file_read_into(c, view, file, "w"));
    td_tensor_file_close(file);
    assert_ok(c);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(loaded[i], i / (B * C) + i / C % B * A + i % C * A * B);
        assert_int_equal(filled[i], i);
    }
}

static void data_at_an_odd_offset_is_read(void **state) {
    td_context *c = *state;
    char data[1 + sizeof six] = {7};
    memcpy(data + 1, six, sizeof six);
    put_safetensors("odd", "{" TENSOR("w", "F32", "6", "1,25") "," TENSOR("on", "BOOL", "", "0,1") "} ", data,
                    sizeof data);
    assert_values(c, load_one(c, "odd", "w"), ((double[]){1, 2, 3, 4, 5, 6}), 0);
    assert_int_equal(*(const uint8_t *)td_const_data(c, load_one(c, "odd", "on")), 1);
}

static void a_parameter_is_read_into_and_stays_one(void **state) {
    td_context *c = *state;
    put_six("six");
    td_tensor_file *file = td_tensor_file_open(c, "six");
    td_tensor *parameter = td_track(c, td_empty(c, TD_F64, TD_SHAPE(2, 3)));
    assert_values(c, td_tensor_file_read_into(c, parameter, file, "w"), ((double[]){1, 2, 3, 4, 5, 6}), 0);
    assert_true(td_is_tracked(parameter));

    td_tensor_file_read_into(c, td_empty(c, TD_F32, TD_SHAPE(3, 2)), file, "w");
    assert_refused(c, "six: \"w\" has shape [2, 3], but [3, 2] is needed");
    td_tensor_file_read_into(c, strided(c, six, TD_F32, TD_SHAPE(2, 3), (int64_t[]){0, 1}), file, "w");
    assert_refused(c, "may hold an element twice");
    td_tensor_file_read_into(
        c, td_wrap(c, TD_F32, TD_SHAPE(2, 3), (void *)six, (td_wrap_options){.read_only = true}), file, "w");
    assert_refused(c, "read-only");
    td_tensor_file_read(c, file, "v");
    assert_refused(c, "six: no tensor is named \"v\"");
    td_tensor_file_close(file);
}

static void a_foreign_dtype_is_listed_but_not_read(void **state) {
    td_context *c = *state;
    put_safetensors("f8", "{" TENSOR("w", "F8_E4M3", "4", "0,4") "}", six, 4);
    td_tensor_file *file = td_tensor_file_open(c, "f8");
    assert_false(td_tensor_file_entry(file, 0)->readable);
    td_tensor_file_read(c, file, "w");
    assert_refused(c, "f8: \"w\" is f8_e4m3");
    td_tensor_file_close(file);
}

static void malformed_headers_are_refused_by_cause(void **state) {
    td_context *c = *state;
    static const char *const cases[][2] = {
        {"{" TENSOR("w", "F32", "5", "0,24") "}", "does not fit its dtype and shape [5]"},
        {"{" TENSOR("w", "F32", "4294967296,4294967296,6", "0,24") "}", "does not fit"},
        {"{" TENSOR("w", "F32", "-6", "0,24") "}", "\"w.shape[0]\" must be at least 0"},
        {"{" TENSOR("w", "F32", "1,1,1,1,1,1,1,1,6", "0,24") "}", "has 9 axes"},
        {"{" TENSOR("w", "F33", "6", "0,24") "}", "no known dtype"},
        {"{" TENSOR("w", "F32", "6", "24,0") "}", "must be at least 24"},
        {"{" TENSOR("w", "F32", "6", "0") "}", "two numbers"},
        {"{" TENSOR("w", "U8", "1000000000000", "0,1000000000000") "}", "cut short"},
        {"{" TENSOR("w", "F32", "5", "0,20") "}", "4 bytes follow the last tensor"},
        {"{" TENSOR("w", "F32", "5", "4,24") "}", "leaves a gap"},
        {"{" TENSOR("w", "F32", "6", "0,24") "," TENSOR("v", "F32", "1", "20,24") "}", "\"v\" overlaps"},
        {"{" TENSOR("w", "F32", "6", "0,24") ",\"__metadata__\":{\"n\":1}}",
         "\"__metadata__.n\" must be a string"},
        {"{\"w\":3}", "\"w\" must be an object"},
        {"{\"w\":", "not valid JSON"},
        {"[]", "not a SafeTensors"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_safetensors("bad", cases[i][0], six, sizeof six);
        assert_null(td_load_tensors(c, "bad"));
        assert_non_null(strstr(td_error_message(c), "bad:"));
        assert_refused(c, cases[i][1]);
    }
}

static void a_file_cut_anywhere_is_named_even_while_open(void **state) {
    td_context *c = *state;
    put_six("six");
    td_tensor_file *file = td_tensor_file_open(c, "six");
    size_t size = 0;
    content_of("six", &size);
    while (--size > 0) {
        assert_int_equal(truncate("six", (off_t)size), 0);
        assert_null(td_tensor_file_read(c, file, "w"));
        assert_refused(c, "six: cut short");
        assert_null(td_tensor_file_open(c, "six"));
        assert_refused(c, "six: cut short");
    }
    td_tensor_file_close(file);
}

static void put_shards(void) {
    put_safetensors("one.safetensors",
                    "{" TENSOR("a", "F32", "1", "0,4") "," TENSOR("b", "F32", "1", "4,8") "}", six, 8);
    put_safetensors("two.safetensors", "{\"__metadata__\":{\"k\":\"v\"}," TENSOR("b", "F32", "1", "0,4") "}",
                    six + 5, 4);
    put_text_file("model.safetensors.index.json",
                  "{\"weight_map\":{\"b\":\"two.safetensors\",\"a\":\"one.safetensors\"}}");
}

static void the_index_decides_what_a_folder_holds(void **state) {
    td_context *c = *state;
    td_tensor_file_open(c, ".");
    assert_refused(c, "no model.safetensors");
    put_shards();
    put_six("stray.safetensors");
    td_tensor_file *file = td_tensor_file_open(c, ".");
    assert_int_equal(td_tensor_file_count(file), 2);
    assert_string_equal(td_tensor_file_find_metadata(file, "k"), "v");
    assert_true(td_item(c, td_tensor_file_read(c, file, "a")) == 1);
    assert_true(td_item(c, td_tensor_file_read(c, file, "b")) == 6);
    td_tensor_file_close(file);

    put_six("model.safetensors");
    td_tensor_file_open(c, ".");
    assert_refused(c, "both model.safetensors and the shards of model.safetensors.index.json");
    put_six("one.safetensors");
    td_tensor_file_open(c, ".");
    assert_refused(c, "one.safetensors: no tensor is named \"a\"");
    remove("two.safetensors");
    td_tensor_file_open(c, ".");
    assert_refused(c, "two.safetensors: missing");
    put_text_file("model.safetensors.index.json", "{\"weight_map\":{\"w\":\"../w.safetensors\"}}");
    td_tensor_file_open(c, ".");
    assert_refused(c, "must name a file beside the index");
}

static void wrong_arguments_are_named_and_write_nothing(void **state) {
    td_context *c = *state;
    td_tensor *x = noisy(c, TD_SHAPE(2));
    td_save_safetensors(c, "out", NULL, (td_safetensors_options){0});
    assert_refused(c, "save_safetensors: tensors is NULL");
    save_one(c, NULL, x, (td_safetensors_options){0});
    assert_refused(c, "save_safetensors: path is NULL");
    save_one(c, "out", x, (td_safetensors_options){.convert_floats = true, .float_dtype = TD_I8});
    assert_refused(c, "float_dtype is i8");
    save_one(c, "out", x, (td_safetensors_options){(td_metadata[]){{"k", "1"}, {"k", "2"}}, 2});
    assert_refused(c, "\"k\" twice");
    save_one(c, "out", x, (td_safetensors_options){&(td_metadata){"k", NULL}, 1});
    assert_refused(c, "NULL value");
    save_one(c, "out", x, (td_safetensors_options){&(td_metadata){"k", "\xFF"}, 1});
    assert_refused(c, "UTF-8");
    td_cancel(c);
    save_one(c, "out", x, (td_safetensors_options){0});
    assert_refused(c, "cancelled");
    td_tensor_file_read(c, NULL, "w");
    assert_refused(c, "tensor_file_read: file is NULL");
    assert_string_equal(listing_of("."), "");
}

static void save_broadcast(td_context *c, void *user) {
    (void)user;
    save_one(c, "out", strided(c, six, TD_F32, TD_SHAPE(20000, 2), (int64_t[]){0, 1}),
             (td_safetensors_options){0});
}

static void check_old_or_whole(td_context *c, bool succeeded, void *user) {
    (void)user;
    int64_t count = td_count(load_one(c, "out", "w"));
    assert_true(count == 40000 || (count == 6 && !succeeded));
    assert_string_equal(listing_of("."), "out");
    put_six("out");
}

static void a_failed_write_leaves_the_old_file_or_the_new(void **state) {
    put_six("out");
    assert_survives_failed_writes(*state, save_broadcast, check_old_or_whole, NULL);
}

static void save_and_load(td_context *c, void *user) {
    save_broadcast(c, user);
    td_map_destroy(c, td_load_tensors(c, "out"));
    td_map_destroy(c, td_load_tensors(c, "."));
}

static void saving_and_loading_survive_failed_allocations(void **state) {
    (void)state;
    put_shards();
    assert_survives_failed_allocations(save_and_load, NULL);
    assert_null(strstr(listing_of("."), "partial"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(a_saved_file_has_exactly_these_bytes),
        DISK_TEST(every_dtype_comes_back_bit_for_bit),
        DISK_TEST(views_save_their_logical_values),
        DISK_TEST(views_of_many_pieces_go_out_and_in),
        DISK_TEST(data_at_an_odd_offset_is_read),
        DISK_TEST(a_parameter_is_read_into_and_stays_one),
        DISK_TEST(a_foreign_dtype_is_listed_but_not_read),
        DISK_TEST(malformed_headers_are_refused_by_cause),
        DISK_TEST(a_file_cut_anywhere_is_named_even_while_open),
        DISK_TEST(the_index_decides_what_a_folder_holds),
        DISK_TEST(wrong_arguments_are_named_and_write_nothing),
        DISK_TEST(a_failed_write_leaves_the_old_file_or_the_new),
        FOLDER_TEST(saving_and_loading_survive_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
