// The hash table, against a plain array.
#include "base/table.h"
#include "support.h"

enum { KEYS = 3000 };

// Zero, and keys that differ only in their high bits or are aligned as addresses are.
static uint64_t key_number(int64_t i) {
    return (uint64_t)i << (i % 2 ? 48 : 6);
}

static void it_keeps_the_last_position_of_each_key(void **state) {
    (void)state;
    static int64_t expected[KEYS];
    for (int i = 0; i < KEYS; i++)
        expected[i] = ABSENT;
    table t = {0};
    assert_int_equal(table_find(&t, 0), ABSENT);
    for (int64_t position = 0; position < KEYS; position++) {
        int64_t i = position ? noise_below(KEYS) : 0;
        expected[i] = position;
        assert_true(table_put(&(failure){0}, &t, key_number(i), position));
    }
    size_t count = 0;
    for (int i = 0; i < KEYS; i++) {
        assert_int_equal(table_find(&t, key_number(i)), expected[i]);
        count += expected[i] != ABSENT;
    }
    assert_int_equal(t.count, count);
    table_free(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_keeps_the_last_position_of_each_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
