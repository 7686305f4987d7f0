// Parsing, typed fields and writing.
#include <locale.h>
#include <math.h>

#include "disk.h"
#include "format/json.h"
#include "tensor/context.h"

static json parse(td_context *c, const char *text) {
    return json_parse(&c->failure, "config.json", text, strlen(text));
}

static void assert_formats_as(json root, const char *expected) {
    char *text = json_format(root);
    assert_string_equal(text ? text : root.f->message, expected);
    td_free(text);
    json_release(root);
}

static void what_python_writes_is_read(void **state) {
    json root = parse(
        *state, "\xEF\xBB\xBF{\"max\": 1000000000000000019884624838656, \"nan\": NaN,\r\n"
                "\"low\": -Infinity, \"eps\": 1e-05, \"whole\": 3.0, \"none\": null, \"ids\": [1, 2],\r\n"
                "\"text\": \"\\ud83d\\ude00\\u0000x\", \"on\": true}\r\n");
    assert_int_equal(json_integer(json_field(root, "max"), 0, INT64_MAX), INT64_MAX);
    assert_true(isnan(json_number(json_field(root, "nan"))));
    assert_true(json_number(json_field(root, "low")) == -INFINITY);
    assert_true(json_number(json_field(root, "eps")) == 1e-5);
    assert_int_equal(json_integer(json_field(root, "whole"), 0, 9), 3);
    assert_int_equal(json_integer_or(json_field(json_field(root, "none"), "inner"), 0, 9, 7), 7);
    assert_int_equal(json_count(json_field(root, "ids")), 2);
    assert_true(json_number(json_item(json_field(root, "ids"), 1)) == 2);
    assert_memory_equal(json_text(json_field(root, "text")), "\xF0\x9F\x98\x80\0x", 7);
    assert_true(json_boolean_or(json_field(root, "on"), false));
    json_release(root);
}

static void keys_keep_their_zero_characters(void **state) {
    const char *text = "{\"\\u0000\":1,\"a\\u0000\\u0000b\":{\"\\\"\\u0000\":\"\\u0000\"},\"\":3,"
                       "\"\\\\u0000\":[\"\\u0000\",\":\"]}";
    json root = parse(*state, text);
    assert_int_equal(json_integer(json_field(root, JSON_KEY_NUL), 0, 9), 1);
    assert_int_equal(json_integer(json_field(root, ""), 0, 9), 3);
    assert_int_equal(json_count(json_field(root, "\\u0000")), 2);
    assert_formats_as(root, text);
}

static void what_people_leave_in_edited_files_is_read(void **state) {
    assert_formats_as(
        parse(*state, "// top\n{'a': [True, NULL, 1E+2,], /* b */ \"c\": 'it\\'s \"x\"',} // end"),
        "{\"a\":[true,null,1E+2],\"c\":\"it's \\\"x\\\"\"}");
    assert_formats_as(parse(*state, "[\"\\ud83dx\\ude00\\ud83d\\u00E9\", 18446744073709551615, -0, {}, []]"),
                      "[\"\xEF\xBF\xBDx\xEF\xBF\xBD\xEF\xBF\xBD\xC3\xA9\",18446744073709551615,0,{},[]]");
}

static void numbers_are_written_again_as_the_same_numbers(void **state) {
    const char *text =
        "[265252859812191058636308480000000,-9223372036854775809,-9223372036854775808,0,-0.50]";
    json root = parse(*state, text);
    assert_string_equal(json_object_get_string(json_item(root, 0).value),
                        "265252859812191058636308480000000");
    assert_formats_as(root, text);
    assert_formats_as(parse(*state, "[10000., -1.e2]"), "[10000.0,-100.0]");
}

static void syntax_errors_give_the_line_and_the_cause(void **state) {
    td_context *c = *state;
    static const char *const cases[][2] = {
        {"{\n\"a\": 1\n\"b\": 2}", "config.json:3: not valid JSON"},
        {"{\"a\": [1,\n", "config.json:2: not valid JSON: it is cut short"},
        {"{\"a\\u0000", "cut short"},
        {"{}\n{}", "config.json:2: not valid JSON: more follows"},
        {"[1,,2]", "a value was expected"},
        {"[1e]", "no digits"},
        {"[00501]", "leading zero"},
        {"[-01.5]", "leading zero"},
        {"{\"a\" 1}", "a colon"},
        {"\"\\u12x4\"", "wrong escape"},
        {" \n", "empty"},
        {"\xFF\xFE{", "UTF-16"},
        {"{\n\"a\": \"caf\xE9\"}", "config.json:2: byte 0xE9 is not UTF-8"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(parse(c, cases[i][0]).value);
        assert_refused(c, cases[i][1]);
    }
    char deep[10000] = "";
    memset(deep, '[', sizeof deep - 1);
    parse(c, deep);
    assert_refused(c, "config.json: JSON with more than the limit of 128 levels");
    put_text_file("list.json", "[]");
    json_read(&c->failure, "list.json");
    assert_refused(c, "list.json: the JSON must be an object, not a list");
}

static void field_errors_name_the_file_and_the_field(void **state) {
    td_context *c = *state;
    json root = parse(c, "{\"rope\": {\"factors\": [1.5, \"two\"]}, \"layers\": -1, \"huge\": 1e300}");
    json factors = json_field(json_field(root, "rope"), "factors");
    json_number(json_item(factors, 1));
    assert_refused(c, "config.json: \"rope.factors[1]\" must be a number, not \"two\"");
    json_integer(json_item(factors, 0), 0, 9);
    assert_refused(c, "must be a whole number, not 1.5");
    json_integer_or(json_field(root, "layers"), 1, 9, 1);
    assert_refused(c, "\"layers\" must be at least 1, not -1");
    json_integer(json_field(root, "huge"), 1, 9);
    assert_refused(c, "must be at most 9, not 1e300");
    assert_string_equal(json_text(json_field(root, "name")), "");
    assert_refused(c, "\"name\" is missing");
    json_field(factors, "key");
    assert_refused(c, "\"rope.factors\" must be an object, not a list");
    json_release(root);
}

static json sample(failure *f) {
    json root = json_new(f), list = json_put_array(root, "list");
    static const double numbers[] = {1, 1e-5, 0.1, 1.0 / 3, 500000, NAN};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        json_put_number(list, NULL, numbers[i]);
    json_put_integer(json_put_object(root, "inner"), "n", INT64_MIN);
    json_put_text(root, "text", "a/\"\n\xC3\xA9");
    json_put_boolean(root, "on", true);
    return root;
}

#define SAMPLE                                                                                               \
    "{\"list\":[1.0,1e-05,0.1,0.3333333333333333,500000.0,null],\"inner\":{\"n\":-9223372036854775808},"     \
    "\"text\":\"a/\\\"\\n\xC3\xA9\",\"on\":true}"

static void values_are_written_as_python_writes_them(void **state) {
    assert_formats_as(sample(&((td_context *)*state)->failure), SAMPLE);
}

static void text_that_is_not_utf8_is_not_written(void **state) {
    td_context *c = *state;
    json root = json_new(&c->failure);
    json_put_text(root, "name", "caf\xE9");
    assert_null(json_format(root));
    assert_refused(c, "byte 0xE9 follows \"caf\"");
    json_release(root);
}

static void a_decimal_comma_changes_nothing(void **state) {
    td_context *c = *state;
    use_decimal_comma();
    assert_formats_as(sample(&c->failure), SAMPLE);
    json root = parse(c, "[2.5]");
    assert_true(json_number(json_item(root, 0)) == 2.5);
    json_release(root);
    assert_string_equal(localeconv()->decimal_point, ",");
    setlocale(LC_NUMERIC, "C");
}

static void write_and_read(td_context *c, void *user) {
    (void)user;
    if (!c) return;
    json root = sample(&c->failure);
    output *out = output_begin(&c->failure, "sample.json");
    json_write(root, out);
    output_end(&c->failure, out);
    json_release(root);
    root = json_read(&c->failure, "sample.json");
    char *text = json_format(root);
    if (text) assert_string_equal(text, SAMPLE);
    td_free(text);
    json_release(root);
}

static void a_round_trip_survives_failed_allocations(void **state) {
    (void)state;
    assert_survives_failed_allocations(write_and_read, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(what_python_writes_is_read),
        DISK_TEST(keys_keep_their_zero_characters),
        DISK_TEST(what_people_leave_in_edited_files_is_read),
        DISK_TEST(numbers_are_written_again_as_the_same_numbers),
        DISK_TEST(syntax_errors_give_the_line_and_the_cause),
        DISK_TEST(field_errors_name_the_file_and_the_field),
        DISK_TEST(values_are_written_as_python_writes_them),
        DISK_TEST(text_that_is_not_utf8_is_not_written),
        DISK_TEST(a_decimal_comma_changes_nothing),
        FOLDER_TEST(a_round_trip_survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
