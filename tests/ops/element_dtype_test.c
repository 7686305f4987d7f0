// Element functions on integers and bools against 128-bit arithmetic; promotion; and casts.
#include <math.h>
#include <string.h>

#include "support.h"

#include "base/dtype.h"
#include "base/numbers.h"
#include "treadle/element.h"

__extension__ typedef __int128 wide;

static wide floored_quotient(wide a, wide b) {
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}

static wide wrapped_power(wide a, wide b) {
    if (b < 0) return a == 1 || a == -1 ? (b % 2 ? a : 1) : 0;
    uint64_t half = b ? (uint64_t)wrapped_power(a, b / 2) : 1;
    return half * half * (b % 2 ? (uint64_t)a : 1);
}

#define IS(text, value)                                                                                      \
    if (strcmp(name, text) == 0) return value

static wide exact(const char *name, td_dtype dtype, wide a, wide b, wide c) {
    bool shifts_out = b < 0 || b >= 8 * dtype_size(dtype);
    wide high = a > b ? a : b;
    IS("add", a + b);
    IS("subtract", a - b);
    IS("multiply", (uint64_t)a * (uint64_t)b);
    IS("negative", -a);
    IS("square", (uint64_t)a * (uint64_t)a);
    IS("abs", a < 0 ? -a : a);
    IS("sign", (a > 0) - (a < 0));
    IS("truncate_divide", b ? a / b : 0);
    IS("fmod", b ? a % b : 0);
    IS("floor_divide", floored_quotient(a, b));
    IS("remainder", b ? a - floored_quotient(a, b) * b : 0);
    IS("power", wrapped_power(a, b));
    IS("minimum", a < b ? a : b);
    IS("maximum", high);
    IS("clip", high < c ? high : c);
    IS("relu", a > 0 ? a : 0);
    IS("floor", a);
    IS("ceil", a);
    IS("trunc", a);
    IS("round", a);
    IS("equal", a == b);
    IS("not_equal", a != b);
    IS("less", a < b);
    IS("less_equal", a <= b);
    IS("greater", a > b);
    IS("greater_equal", a >= b);
    IS("isnan", 0);
    IS("isinf", 0);
    IS("isfinite", 1);
    IS("logical_and", a && b);
    IS("logical_or", a || b);
    IS("logical_xor", !a != !b);
    IS("logical_not", !a);
    IS("bitwise_and", a & b);
    IS("bitwise_or", a | b);
    IS("bitwise_xor", a ^ b);
    IS("bitwise_not", dtype == TD_BOOL ? !a : ~a);
    IS("left_shift", shifts_out ? 0 : (uint64_t)a << b);
    IS("right_shift", shifts_out ? -(a < 0) : a >> b);
    IS("where", a ? b : c);
    fail_msg("%s has no reference on integers", name);
    return 0;
}

// Reads the low bytes of `bits` as an element of that dtype.
static wide wrapped(wide bits, td_dtype dtype) {
    if (dtype == TD_BOOL) return bits != 0;
    wide modulus = (wide)1 << 8 * dtype_size(dtype), low = bits & (modulus - 1);
    return dtype_is_signed_integer(dtype) && low >= modulus / 2 ? low - modulus : low;
}

static wide element(td_context *c, td_tensor *x, int64_t i) {
    uint64_t bits = 0;
    size_t size = td_dtype_size(td_dtype_of(x));
    memcpy(&bits, (const char *)td_const_data(c, x) + (size_t)i * size, size);
    return wrapped(bits, td_dtype_of(x));
}

enum { EDGES = 9, COUNT = 203 };

// The first elements of operands 0 and 1 are every pair of edge values.
static td_tensor *integers(td_context *c, td_dtype dtype, int operand) {
    size_t size = td_dtype_size(dtype);
    uint64_t top = (uint64_t)1 << (8 * size - 1),
             edges[EDGES] = {0, 1, UINT64_MAX, 2, 7, 8 * size, top, top - 1, (uint64_t)-3};
    char bytes[COUNT * 8];
    for (size_t i = 0; i < COUNT; i++) {
        uint64_t bits = (uint64_t)(int64_t)ldexp(noise(), (int)noise_below(8 * (int64_t)size));
        if (i < (size_t)EDGES * EDGES && operand < 2) bits = edges[operand ? i / EDGES : i % EDGES];
        memcpy(bytes + i * size, &bits, size);
    }
    return td_from_array(c, dtype, TD_SHAPE(COUNT), bytes);
}

static void integer_functions_are_exact(void **state) {
    td_context *c = *state;
    const char *name;
    for (td_dtype dtype = TD_I8; dtype <= TD_BOOL; dtype++) {
        for (int index = 0; (name = td_element_name(index)); index++) {
            td_tensor *x[] = {integers(c, strcmp(name, "where") ? dtype : TD_BOOL, 0), integers(c, dtype, 1),
                              integers(c, dtype, 2)};
            td_tensor *y = td_element(c, name, x, td_element_arity(name));
            if (!y && dtype == TD_BOOL) assert_refused(c, "it takes");
            assert_ok(c);
            for (int64_t i = 0; y && td_dtype_of(y) != TD_F32 && i < COUNT; i++) {
                wide a = element(c, x[0], i), b = element(c, x[1], i);
                if (element(c, y, i) !=
                    wrapped(exact(name, dtype, a, b, element(c, x[2], i)), td_dtype_of(y)))
                    fail_msg("%s %s(%lld, %lld)", td_dtype_name(dtype), name, (long long)a, (long long)b);
            }
        }
    }
}

static td_tensor *one_of(td_context *c, td_dtype dtype, int rank) {
    return td_copy_into(c, td_empty(c, dtype, (td_shape){rank, {1}}), td_integer(c, 1));
}

static void dtypes_promote_as_in_pytorch(void **state) {
    td_context *c = *state;
    assert_int_equal(td_dtype_of(td_add(c, one_of(c, TD_U8, 1), one_of(c, TD_I8, 1))), TD_I16);
    assert_int_equal(td_dtype_of(td_add(c, one_of(c, TD_F16, 1), one_of(c, TD_BF16, 1))), TD_F32);
    assert_int_equal(td_dtype_of(td_add(c, one_of(c, TD_F16, 1), one_of(c, TD_I64, 1))), TD_F16);
    assert_int_equal(td_dtype_of(td_add(c, one_of(c, TD_F16, 1), one_of(c, TD_F64, 0))), TD_F16);
    assert_int_equal(td_dtype_of(td_add(c, one_of(c, TD_I8, 1), one_of(c, TD_F64, 0))), TD_F64);
    assert_int_equal(td_dtype_of(td_add(c, one_of(c, TD_I64, 1), td_scalar(c, 1))), TD_F32);
    assert_int_equal(td_dtype_of(td_add(c, one_of(c, TD_BF16, 0), td_scalar(c, 1))), TD_BF16);
    assert_int_equal(td_dtype_of(td_add(c, one_of(c, TD_BOOL, 1), td_integer(c, 1))), TD_I64);
    assert_int_equal(td_dtype_of(td_divide(c, one_of(c, TD_I32, 1), td_integer(c, 2))), TD_F32);
    assert_values(c, td_less(c, td_multiply(c, one_of(c, TD_U8, 1), td_integer(c, 200)), td_integer(c, 300)),
                  (double[]){1}, 0);
    assert_values(c, td_multiply(c, one_of(c, TD_F64, 1), td_scalar(c, 0.1)), (double[]){0.1}, 0);
}

static void casts_between_all_dtypes_keep_what_fits(void **state) {
    td_context *c = *state;
    double values[COUNT], truths[COUNT];
    for (int i = 0; i < COUNT; i++)
        truths[i] = (values[i] = i % 128) != 0;
    for (td_dtype from = 0; from <= TD_BOOL; from++)
        for (td_dtype to = 0; to <= TD_BOOL; to++)
            assert_values(c,
                          td_cast(c, td_cast(c, td_from_array(c, TD_F64, TD_SHAPE(COUNT), values), from), to),
                          from == TD_BOOL || to == TD_BOOL ? truths : values, 0);
}

static void floats_truncate_and_stop_at_an_integers_limits(void **state) {
    td_context *c = *state;
    td_tensor *x =
        td_from_array(c, TD_F64, TD_SHAPE(6), (double[]){NAN, INFINITY, -INFINITY, 1e30, 2.75, -2.75});
    for (td_dtype from = TD_F32; from <= TD_BF16; from++) {
        for (td_dtype to = TD_I8; to <= TD_U64; to++) {
            bool is_signed = dtype_is_signed_integer(to);
            wide high = ((wide)1 << (8 * dtype_size(to) - is_signed)) - 1;
            const wide expected[] = {0, high, is_signed ? -high - 1 : 0, high, 2, is_signed ? -2 : 0};
            td_tensor *y = td_cast(c, td_cast(c, x, from), to);
            for (int i = 0; i < 6; i++)
                assert_true(element(c, y, i) == expected[i]);
        }
    }
}

static void narrow_floats_round_once_to_nearest_even(void **state) {
    td_context *c = *state;
    for (td_dtype dtype = TD_F16; dtype <= TD_BF16; dtype++) {
        double half = dtype == TD_F16 ? 0x1p-11 : 0x1p-8;
        td_tensor *x = td_from_array(c, TD_F64, TD_SHAPE(5),
                                     (double[]){1 + half, 1 + 3 * half, 1 + half + 0x1p-40, NAN, -1e300});
        assert_values(c, td_cast(c, x, dtype), ((double[]){1, 1 + 4 * half, 1 + 2 * half, NAN, -INFINITY}),
                      0);
        td_tensor *narrow = td_cast(c, noisy(c, TD_SHAPE(COUNT)), dtype);
        assert_close(c, td_gelu(c, narrow), td_cast(c, td_gelu(c, td_cast(c, narrow, TD_F32)), dtype), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(integer_functions_are_exact),
        CONTEXT_TEST(dtypes_promote_as_in_pytorch),
        CONTEXT_TEST(casts_between_all_dtypes_keep_what_fits),
        CONTEXT_TEST(floats_truncate_and_stop_at_an_integers_limits),
        CONTEXT_TEST(narrow_floats_round_once_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
