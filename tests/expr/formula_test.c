// Parsing and printing formulas.
#include <string.h>

#include "support.h"

#include "expr/formula.h"

static const char *const names[] = {"a", "b"};

static void operators_bind_as_in_c(void **state) {
    (void)state;
    failure f = {0};
    formula parsed;
    char text[1000];
    assert_true(formula_parse(&f, &parsed, "d = a - b - -a * 2.5e-1; d < b ? exp(d) : a", names, 2, 0));
    formula_print(&(source){text, 0, sizeof text}, &parsed, names, "T");
    assert_string_equal(text, "    number_T t0 = a;\n"
                              "    number_T t1 = b;\n"
                              "    number_T t2 = t0 - t1;\n"
                              "    number_T t3 = -t0;\n"
                              "    number_T t4 = constant_T(0x10000000000000p-54);\n"
                              "    number_T t5 = t3 * t4;\n"
                              "    number_T t6 = t2 - t5;\n"
                              "    truth_T t7 = t6 < t1;\n"
                              "    number_T t8 = exp_T(t6);\n"
                              "    number_T t9 = where_T(t7, t8, t0);\n"
                              "    return t9;\n");
}

// A GPU's truth is 0 or 1, so its bits cannot simply be flipped.
static void a_negation_is_printed_as_a_comparison(void **state) {
    (void)state;
    formula parsed;
    char text[1000];
    assert_true(formula_parse(&(failure){0}, &parsed, "!(a < b)", names, 2, 0));
    formula_print(&(source){text, 0, sizeof text}, &parsed, names, "T");
    assert_non_null(strstr(text, "truth_T t3 = t2 == 0;"));
}

static void assert_rejected(const char *text, const char *words) {
    failure f = {0};
    formula parsed;
    assert_false(formula_parse(&f, &parsed, text, names, 2, 0));
    if (!strstr(f.message, words)) fail_msg("%s", f.message);
}

static void mistakes_are_named_with_their_place(void **state) {
    (void)state;
    assert_rejected("a +", "column 4: expected a value");
    assert_rejected("a b", "column 3: expected the end");
    assert_rejected("c", "no such name");
    assert_rejected("cbrt(a)", "no such function");
    assert_rejected("power(a)", "expected another argument");
    assert_rejected("a ? a : b", "a number where a truth belongs");
    assert_rejected("(a < b) + 1", "a truth where a number belongs");
    char deep[200] = "";
    memset(deep, '(', sizeof deep - 1);
    assert_rejected(deep, "nested too deeply");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operators_bind_as_in_c),
        cmocka_unit_test(a_negation_is_printed_as_a_comparison),
        cmocka_unit_test(mistakes_are_named_with_their_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
