// Element ops on views, in place, fused and backward, and how they fail.
#include <string.h>

#include "support.h"

#include "base/dtype.h"
#include "base/numbers.h"
#include "treadle/create.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/plan.h"
#include "treadle/view.h"

// Whole numbers below 10 in a view of three axes that may be transposed, stepped, reversed and broadcast.
static td_tensor *random_view(td_context *c, td_dtype dtype, td_shape shape, bool may_broadcast) {
    int turned = (int)noise_below(4);
    int64_t step = (int64_t[]){1, 1, 2, -1}[noise_below(4)];
    for (int axis = 0; axis < 3; axis++)
        if (may_broadcast && noise_below(4) == 0) shape.sizes[axis] = 1;
    td_shape stored = shape;
    if (turned < 2) stored.sizes[turned] = shape.sizes[2], stored.sizes[2] = shape.sizes[turned];
    stored.sizes[2] *= step == 2 ? 2 : 1;
    td_tensor *x =
        td_cast(c, td_floor(c, td_multiply(c, td_abs(c, noisy(c, stored)), td_scalar(c, 9.9))), dtype);
    x = td_slice(c, x, TD_ALL, TD_ALL, TD_STEP(TD_END, TD_END, step));
    return turned < 2 ? td_transpose(c, x, turned, 2) : x;
}

// By the strides alone, so that no kernel takes part in the reference.
static const char *address(const char *first, td_tensor *x, td_shape shape, int64_t position) {
    int64_t offset = 0;
    for (int axis = 2; axis >= 0; position /= shape.sizes[axis--])
        offset += position % shape.sizes[axis] % td_size(x, axis) * td_stride(x, axis);
    return first + offset * dtype_size(td_dtype_of(x));
}

static void any_views_broadcast_and_give_the_same_elements(void **state) {
    td_context *c = *state;
    const td_dtype dtypes[] = {TD_F32, TD_F64, TD_BF16, TD_U8};
    const int64_t sizes[] = {1, 2, 3, 16, 17, 33, 64, 70, 300};
    for (int trial = 0; trial < 120; trial++) {
        td_scope scope = td_scope_begin(c);
        td_dtype dtype = dtypes[trial % 4];
        td_shape shape = TD_SHAPE(1 + noise_below(3), sizes[noise_below(8)], sizes[noise_below(9)]);
        if (trial < 4) shape = TD_SHAPE(1, 290, 300);
        td_tensor *a = random_view(c, dtype, shape, true), *b = random_view(c, dtype, shape, true);
        td_tensor *condition = random_view(c, TD_BOOL, shape, false),
                  *out = random_view(c, dtype, shape, false);
        assert_non_null(td_where_into(c, out, condition, a, b));
        const char *got = td_strided_const_data(c, out), *truths = td_strided_const_data(c, condition),
                   *of_a = td_strided_const_data(c, a), *of_b = td_strided_const_data(c, b);
        for (int64_t i = 0; i < td_count(out); i++)
            if (memcmp(address(got, out, shape, i),
                       *address(truths, condition, shape, i) ? address(of_a, a, shape, i)
                                                             : address(of_b, b, shape, i),
                       td_dtype_size(dtype)) != 0)
                fail_msg("trial %d, element %lld", trial, (long long)i);
        td_scope_end(c, scope);
    }
}

static void a_result_keeps_the_order_that_its_operands_agree_on(void **state) {
    td_context *c = *state;
    td_tensor *x = td_permute(c, noisy(c, TD_SHAPE(4, 5, 6)), TD_AXES(2, 0, 1)), *plain = td_copy(c, x);
    td_tensor *row = noisy(c, TD_SHAPE(5)), *wide = td_expand(c, row, td_shape_of(x));
    td_tensor *stepped = td_slice(c, td_permute(c, noisy(c, TD_SHAPE(4, 5, 12)), TD_AXES(2, 0, 1)),
                                  TD_STEP(TD_END, TD_END, -2));
    td_tensor *kept[] = {td_exp(c, x), td_cast(c, x, TD_F64), td_add(c, row, x), td_less(c, wide, stepped),
                         td_add(c, x, stepped)};
    for (size_t i = 0; i < LENGTH(kept); i++)
        assert_true(td_is_contiguous(td_permute(c, kept[i], TD_AXES(1, 2, 0))) && !td_error(c));
    assert_close(c, kept[2], td_add(c, row, plain), 0);

    td_tensor *other = td_transpose(c, noisy(c, TD_SHAPE(6, 5, 4)), 1, 2);
    assert_true(td_is_contiguous(plain) && td_is_contiguous(td_exp(c, wide)));
    assert_true(td_is_contiguous(td_add(c, x, plain)) && td_is_contiguous(td_add(c, x, other)) &&
                !td_error(c));
}

static void memory_that_is_not_row_major_is_given_only_to_those_who_ask_for_strides(void **state) {
    td_context *c = *state;
    td_tensor *x = td_from_values(c, TD_F32, TD_SHAPE(2, 3), TD_VALUES(1, 2, 3, 4, 5, 6));
    td_tensor *y = td_negative(c, td_transpose(c, x, 0, 1));
    assert_null(td_const_data(c, y));
    assert_refused(c, "const_data: x [3, 2] has strides [1, 3], so it is not contiguous");
    assert_null(td_data(c, y));
    assert_refused(c, "td_strided_data");
    assert_true(((const float *)td_strided_const_data(c, y))[td_stride(y, 1)] == -4);
    assert_true(((const float *)td_const_data(c, td_contiguous(c, y)))[1] == -4);
}

static void bits_depend_on_neither_position_nor_neighbours(void **state) {
    td_context *c = *state;
    td_tensor *x = td_sinh(c, td_multiply(c, noisy(c, TD_SHAPE(19, 37)), td_scalar(c, 14)));
    td_tensor *turned = td_copy(c, td_transpose(c, x, 0, 1)), *number = td_scalar(c, 1.7);
    const char *name;
    for (int index = 0; (name = td_element_name(index)); index++) {
        td_tensor *y = td_element(c, name, (td_tensor *[]){x, number, x}, td_element_arity(name));
        td_tensor *z = td_element(c, name, (td_tensor *[]){turned, number, turned}, td_element_arity(name));
        if (y) assert_close(c, td_transpose(c, z, 0, 1), y, 0);
        td_clear_error(c);
    }
}

static void overlap_gives_what_copies_would(void **state) {
    td_context *c = *state;
    td_tensor *x = noisy(c, TD_SHAPE(128, 128)), *turned = td_transpose(c, x, 0, 1),
              *row = td_slice(c, x, TD_AT(3));
    td_tensor *expected = td_add(c, x, turned);
    assert_close(c, td_add_into(c, x, x, turned), expected, 0);
    expected = td_multiply(c, x, row);
    assert_close(c, td_multiply_into(c, x, x, row), expected, 0);
    expected = td_copy(c, td_narrow(c, x, 1, 0, 127));
    assert_close(c, td_copy_into(c, td_narrow(c, x, 1, 1, 127), td_narrow(c, x, 1, 0, 127)), expected, 0);

    assert_true(td_element_can_run_in_place(c, "add", (td_tensor *[]){x, x}, 2, 0));
    assert_false(td_element_can_run_in_place(c, "add", (td_tensor *[]){x, turned}, 2, 0));
    assert_false(td_element_can_run_in_place(c, "add", (td_tensor *[]){x, td_copy(c, row)}, 2, 1));
    assert_false(td_element_can_run_in_place(c, "less", (td_tensor *[]){x, x}, 2, 0));
}

// Two outputs, of which the first replaces an input that the second needs.
static void update(td_context *c, td_tensor *x, td_tensor *narrow, td_tensor *bias) {
    td_tensor *scaled = td_multiply(c, x, td_exp(c, td_scalar(c, 0.25))), *sum = td_add(c, scaled, bias);
    td_tensor *gated = td_swiglu(c, td_where(c, td_less(c, sum, x), sum, narrow), x);
    td_copy_into(c, x, sum);
    td_copy_into(c, narrow, gated);
}

static void a_fused_chain_has_the_bits_of_its_ops(void **state) {
    td_context *c = *state;
    td_tensor *x = noisy(c, TD_SHAPE(70, 147)), *narrow = td_cast(c, noisy(c, TD_SHAPE(70, 147)), TD_BF16);
    td_tensor *bias = noisy(c, TD_SHAPE(147)), *x_eager = td_copy(c, x), *narrow_eager = td_copy(c, narrow);
    update(c, x_eager, narrow_eager, bias);
    td_capture_begin(c);
    update(c, x, narrow, bias);
    td_plan *plan = td_capture_end(c, (td_plan_options){0});
    td_replay(c, plan);
    td_plan_destroy(c, plan);
    assert_close(c, x, x_eager, 0);
    assert_close(c, narrow, narrow_eager, 0);
}

static td_tensor *by_name(td_context *c, td_tensor *const *inputs, const void *name) {
    if (strcmp(name, "where") == 0)
        return td_where(c, td_less(c, inputs[0], inputs[1]), inputs[1], inputs[2]);
    return td_element(c, name, inputs, td_element_arity(name));
}

static void gradients_match_finite_differences(void **state) {
    td_context *c = *state;
    const char *const above_one[] = {"log", "log2", "log10", "sqrt", "rsqrt", "power", "arccosh"}, *name;
    for (int index = 0; (name = td_element_name(index)); index++) {
        td_tensor *x[3];
        for (int k = 0; k < 3; k++)
            x[k] = td_cast(c, noisy(c, k == 1 ? TD_SHAPE(5) : TD_SHAPE(3, 5)), TD_F64);
        for (size_t i = 0; i < LENGTH(above_one); i++)
            if (strcmp(above_one[i], name) == 0) x[0] = td_add(c, x[0], td_scalar(c, 2.1));
        td_tensor *y = by_name(c, x, name);
        td_clear_error(c);
        if (y && td_dtype_of(y) == TD_F64) assert_gradients(c, by_name, name, x[0], x[1], x[2]);
    }
}

static void a_gradient_needs_only_the_operands_in_its_formula(void **state) {
    td_context *c = *state;
    td_tensor *w = td_track(c, noisy(c, TD_SHAPE(2))), *x = noisy(c, TD_SHAPE(2)),
              *dy = noisy(c, TD_SHAPE(2));
    td_tensor *sum = td_add(c, w, x), *product = td_multiply(c, w, x);
    td_negative_into(c, x, x);
    td_backward(c, sum, dy);
    assert_close(c, td_grad(w), dy, 0);
    td_backward(c, product, dy);
    assert_refused(c, "overwritten");
}

static void empty_and_scalar_shapes_broadcast(void **state) {
    td_context *c = *state;
    td_tensor *empty = td_add(c, td_empty(c, TD_F32, TD_SHAPE(0, 1)), noisy(c, TD_SHAPE(3)));
    assert_true(td_rank(empty) == 2 && td_size(empty, 0) == 0 && td_size(empty, 1) == 3);
    td_tensor *scalar = td_subtract(c, td_scalar(c, 5), td_integer(c, 2));
    assert_true(td_rank(scalar) == 0 && td_item(c, scalar) == 3);
}

static void errors_name_the_op_and_what_it_received(void **state) {
    td_context *c = *state;
    td_tensor *x = noisy(c, TD_SHAPE(2, 3)), *y = noisy(c, TD_SHAPE(4));
    td_add(c, x, y);
    assert_refused(c, "add: f32 [2, 3] and f32 [4]: the shapes do not broadcast");
    td_swiglu(c, x, NULL);
    assert_refused(c, "swiglu: up is NULL");
    td_exp_into(c, NULL, x);
    assert_refused(c, "exp: out is NULL");
    td_less_into(c, x, x, x);
    assert_refused(c, "less: out is f32 [2, 3], but the result is bool [2, 3]");
    td_bitwise_not(c, x);
    assert_refused(c, "bitwise_not: f32 [2, 3]: it takes integers or bools");
    td_where(c, x, x, x);
    assert_refused(c, "the condition must be bool");
    td_cast(c, x, (td_dtype)99);
    assert_refused(c, "cast: 99 is not a dtype");
    td_copy_into(c, y, x);
    assert_refused(c, "copy: x [2, 3] does not broadcast to out [4]");
    td_element(c, "gelu_gradient", &x, 1);
    assert_refused(c, "no function \"gelu_gradient\"");
    td_element(c, "add", &x, 1);
    assert_refused(c, "add: 1 operands, but it takes 2");
    assert_null(td_exp(NULL, x));
}

static void forward_and_backward(td_context *c, void *user) {
    (void)user;
    td_tensor *x = td_copy_into(c, td_empty(c, TD_F32, TD_SHAPE(9, 9)), td_scalar(c, 2));
    td_add_into(c, x, x, td_transpose(c, x, 0, 1));
    td_track(c, x);
    td_backward(c, td_power(c, td_gelu(c, td_cast(c, x, TD_F64)), td_floor(c, x)), x);
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    assert_survives_failed_allocations(forward_and_backward, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(any_views_broadcast_and_give_the_same_elements),
        CONTEXT_TEST(a_result_keeps_the_order_that_its_operands_agree_on),
        CONTEXT_TEST(memory_that_is_not_row_major_is_given_only_to_those_who_ask_for_strides),
        CONTEXT_TEST(bits_depend_on_neither_position_nor_neighbours),
        CONTEXT_TEST(overlap_gives_what_copies_would),
        CONTEXT_TEST(a_fused_chain_has_the_bits_of_its_ops),
        CONTEXT_TEST(gradients_match_finite_differences),
        CONTEXT_TEST(a_gradient_needs_only_the_operands_in_its_formula),
        CONTEXT_TEST(empty_and_scalar_shapes_broadcast),
        CONTEXT_TEST(errors_name_the_op_and_what_it_received),
        cmocka_unit_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
