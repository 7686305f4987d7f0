// The counter-based numbers.
#include "support.h"

#include "base/random.h"

// The known answers that Threefry's authors publish with Random123.
static void threefry_gives_the_published_answers(void **state) {
    (void)state;
    assert_true(random_bits(0, 0) == 0x99ba4efe6b200159);
    assert_true(random_bits(UINT64_MAX, UINT64_MAX) == 0xbb002be71cb996fc);
    assert_true(random_bits(0x0370734413198a2e, 0x85a308d3243f6a88) == 0x483df7a0c4923a9c);
}

static void a_shuffle_holds_each_item_once(void **state) {
    (void)state;
    for (int64_t count = 1; count <= 1100; count += 1 + count / 8) {
        bool seen[1100] = {false};
        for (int64_t i = 0; i < count; i++) {
            int64_t item = random_shuffled((uint64_t)count, i, count);
            assert_in_range(item, 0, count - 1);
            assert_false(seen[item]);
            seen[item] = true;
        }
    }
}

static void values_are_spread_evenly(void **state) {
    (void)state;
    int first_items[5] = {0}, below[5] = {0}, units[5] = {0};
    for (uint64_t i = 0; i < 5000; i++)
        first_items[random_shuffled(i, 0, 5)]++, below[random_below(1, i, 5)]++,
            units[(int)(random_unit(2, i) * 5)]++;
    for (int i = 0; i < 5; i++) {
        assert_in_range(first_items[i], 890, 1110);
        assert_in_range(below[i], 890, 1110);
        assert_in_range(units[i], 890, 1110);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threefry_gives_the_published_answers),
        cmocka_unit_test(a_shuffle_holds_each_item_once),
        cmocka_unit_test(values_are_spread_evenly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
