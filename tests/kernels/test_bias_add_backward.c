#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"

static call backward(td_tensor grad, integers shape) {
    return CALL("bias_add_backward", tensor_arg("grad", grad), list_arg("shape", shape));
}

static td_tensor naive_backward(td_tensor grad, double scale, td_tensor accumulate) {
    integers shape = shape_of(accumulate), grad_shape = shape_of(grad);
    td_tensor y = zeros(grad.dtype, shape);
    long double *sums = test_calloc((size_t)td_tensor_count(&y) + 1, sizeof *sums);
    for (int64_t i = 0, count = td_tensor_count(&grad); i < count; i++)
        sums[broadcast_index(shape, grad_shape, i)] += get_element(grad, i);
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++)
        set_element(y, i, get_element(accumulate, i) + scale * (double)sums[i]);
    test_free(sums);
    return y;
}

static void expect_sums(integers grad_shape, integers shape) {
    td_tensor grad = random_tensor(random_dtype(false), grad_shape);
    if (random_chance(0.2))
        sometimes_awkward(grad);
    bool accumulates = random_chance(0.5);
    td_tensor before = (accumulates ? random_tensor : zeros)(grad.dtype, shape);
    call made = backward(grad, shape);
    if (accumulates)
        made =
            with_arg(with_arg(made, number_arg("scale", -0.3)), tensor_arg("accumulate", before));
    /* The terms of a long sum may nearly cancel, so docs/operators.md allows it more. */
    bool is_long = td_tensor_count(&grad) > 1000 * td_tensor_count(&before);
    expect_result(made, naive_backward(grad, accumulates ? -0.3 : 1, before),
                  is_long ? LOOSE : CLOSE);
    free_tensors();
}

TEST(matches_the_reference) {
    for (int round = 0; round < 500; round++) {
        integers shape = random_shape();
        expect_sums(shape, random_broadcastable(shape));
    }
}

TEST(blocks_and_splits_at_their_edges) {
    for (int64_t width = 4095; width <= 4097; width++) {
        for (int64_t steps = 15; steps <= 17; steps++) {
            expect_sums(SHAPE(steps, width), SHAPE(width));
            expect_sums(SHAPE(steps, 2, width), SHAPE(2, 1));
        }
    }
    for (int64_t row = 32; row <= 512; row *= 2) {
        for (int64_t extra = -1; extra <= 1; extra++)
            expect_sums(SHAPE(5, 21, row + extra), SHAPE(21, 1));
    }
    expect_sums(SHAPE(70001, 3), SHAPE(3));
    expect_sums(SHAPE(37, 100, 7, 7), SHAPE(100, 1, 1));
    expect_sums(SHAPE(3, 19, 2, 900, 5), SHAPE(3, 1, 2, 1, 5));
    expect_sums(SHAPE(0, 5), SHAPE(5));
}

TEST(is_the_gradient_of_bias_add) {
    const integers shapes[] = {SHAPE(5), SHAPE(3, 1, 1), SHAPE(60), SHAPE(10, 12),
                               SHAPE(2, 1, 4, 1)};
    td_tensor x = zeros(TD_FLOAT64, SHAPE(2, 3, 4, 5)), grad = random_tensor(x.dtype, shape_of(x));
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        td_tensor bias = random_tensor(x.dtype, shapes[i]);
        expect_adjoint(CALL("bias_add", tensor_arg("x", x), tensor_arg("bias", bias)), bias,
                       backward(grad, shapes[i]), grad);
    }
}

TEST(a_bias_of_lower_rank) {
    expect_result(
        with_arg(backward(filled(TD_FLOAT32, SHAPE(4, 2), 1), SHAPE(2)), number_arg("scale", 0.5)),
        filled(TD_FLOAT32, SHAPE(2), 2), EXACT);
}

/* A running float32 sum of ones stops at 2^24. */
TEST(long_sums_do_not_stall) {
    td_tensor ones = filled(TD_FLOAT32, SHAPE(10000000, 2), 1);
    assert_true(get_element(compute(backward(ones, SHAPE(1))), 0) == 20000000);
    assert_true(get_element(compute(backward(ones, SHAPE(2))), 1) == 10000000);
    free_tensors();
}

TEST(refusals) {
    td_tensor grad = zeros(TD_FLOAT32, SHAPE(2, 3, 4, 5));
    expect_refusal(backward(grad, SHAPE(3)), TD_INVALID_ARGUMENT, "[C, 1, 1]");
    expect_refusal(with_arg(backward(grad, SHAPE(5)), tensor_arg("accumulate", grad)),
                   TD_INVALID_ARGUMENT, "accumulate");
}

TEST(work_is_bounded) {
    const int64_t huge = INT64_C(1) << 39;
    td_tensor tall = shape_only(TD_FLOAT32, SHAPE(huge, 2));
    expect_bounded_work(backward(tall, SHAPE(1)), 8 << 20);
    expect_bounded_work(backward(tall, SHAPE(2)), 16 << 20);
    expect_bounded_work(backward(tall, SHAPE(huge, 1)), 0);
    expect_bounded_work(backward(shape_only(TD_FLOAT32, SHAPE(2, huge)), SHAPE(huge)), 0);
    expect_bounded_work(backward(shape_only(TD_FLOAT32, SHAPE(0, huge)), SHAPE(huge)), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference),
        cmocka_unit_test(blocks_and_splits_at_their_edges),
        cmocka_unit_test(is_the_gradient_of_bias_add),
        cmocka_unit_test(a_bias_of_lower_rank),
        cmocka_unit_test(long_sums_do_not_stall),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
