/* bias_add, add and mul. */
#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"

#include <math.h>

static td_tensor naive_combine(td_tensor a, td_tensor b, bool product, double scale) {
    integers shape = shape_of(a.rank > b.rank ? a : b), other = shape_of(a.rank > b.rank ? b : a);
    for (int i = 0; i < other.count; i++) {
        if (other.items[i] != 1)
            shape.items[shape.count - other.count + i] = other.items[i];
    }
    td_tensor y = zeros(a.dtype, shape);
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
        double left = cell(a, broadcast_index(shape_of(a), shape, i));
        double right = cell(b, broadcast_index(shape_of(b), shape, i));
        set_cell(y, i, product ? left * right : left + scale * right);
    }
    return y;
}

static call bias_add(td_tensor x, td_tensor bias) {
    return CALL("bias_add", tensor_arg("x", x), tensor_arg("bias", bias));
}

static call binary(const char *op, td_tensor a, td_tensor b) {
    return CALL(op, tensor_arg("a", a), tensor_arg("b", b));
}

static td_tensor random_operand(td_dtype dtype, integers shape) {
    return sometimes_awkward(
        random_tensor(dtype, random_chance(0.3) ? shape : random_broadcastable(shape)));
}

TEST(match_the_reference) {
    for (int round = 0; round < 400; round++) {
        integers shape = random_shape();
        td_tensor x = random_tensor(random_dtype(false), shape);
        td_tensor a = random_operand(x.dtype, shape), b = random_operand(x.dtype, shape);
        double scale = random_chance(0.5) ? 1 : -0.1;
        expect_result(bias_add(x, b), naive_combine(x, b, false, 1), EXACT);
        expect_result(binary("mul", a, b), naive_combine(a, b, true, 1), EXACT);
        expect_result(with_arg(binary("add", a, b), number_arg("scale", scale)),
                      naive_combine(a, b, false, scale), EXACT);
        free_tensors();
    }
}

TEST(rows_of_every_short_length) {
    for (int64_t length = 1; length <= 66; length++) {
        td_tensor x = random_tensor(random_dtype(false), SHAPE(3, 45, length));
        td_tensor across = random_tensor(x.dtype, SHAPE(length));
        td_tensor down = random_tensor(x.dtype, SHAPE(45, 1));
        expect_result(bias_add(x, across), naive_combine(x, across, false, 1), EXACT);
        expect_result(bias_add(x, down), naive_combine(x, down, false, 1), EXACT);
        expect_result(binary("mul", down, across), naive_combine(down, across, true, 1), EXACT);
        free_tensors();
    }
}

TEST(biases_with_long_periods) {
    for (int64_t channels = 2047; channels <= 2049; channels++) {
        td_tensor x = random_tensor(TD_FLOAT32, SHAPE(5, channels, 2, 2));
        td_tensor bias = random_tensor(x.dtype, SHAPE(channels, 1, 1));
        expect_result(bias_add(x, bias), naive_combine(x, bias, false, 1), EXACT);
        free_tensors();
    }
}

TEST(a_bias_that_does_not_broadcast_adds_in_memory_order) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(2, 3, 5));
    td_tensor whole = random_tensor(TD_FLOAT32, SHAPE(5, 3, 1, 2));
    td_tensor sample = random_tensor(TD_FLOAT32, SHAPE(15));
    td_tensor whole_aligned = x, sample_aligned = shape_only(TD_FLOAT32, SHAPE(3, 5));
    whole_aligned.data = whole.data;
    sample_aligned.data = sample.data;
    expect_result(bias_add(x, whole), naive_combine(x, whole_aligned, false, 1), EXACT);
    expect_result(bias_add(x, sample), naive_combine(x, sample_aligned, false, 1), EXACT);
}

TEST(of_two_nans_the_first_survives) {
    td_tensor a = filled(TD_FLOAT32, SHAPE(37, 41), -NAN), b = filled(TD_FLOAT32, SHAPE(41), NAN);
    expect_result(binary("add", a, b), a, EXACT);
    assert_memory_equal(compute(binary("add", a, b)).data, a.data, td_tensor_bytes(&a));
    assert_memory_equal(compute(binary("mul", a, b)).data, a.data, td_tensor_bytes(&a));
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 3, 4, 5)), three = zeros(TD_FLOAT32, SHAPE(3));
    expect_refusal(bias_add(x, three), TD_INVALID_ARGUMENT, "[C, 1, 1]");
    expect_refusal(bias_add(x, zeros(TD_FLOAT32, SHAPE(60, 1, 1, 1))), TD_INVALID_ARGUMENT, "bias");
    expect_refusal(bias_add(x, zeros(TD_FLOAT64, SHAPE(5))), TD_INVALID_ARGUMENT, "float64");
    expect_refusal(binary("add", x, three), TD_INVALID_ARGUMENT, "does not broadcast");
    expect_refusal(binary("mul", zeros(TD_FLOAT32, SHAPE(0)), three), TD_INVALID_ARGUMENT, "[0]");
    td_tensor empty = zeros(TD_FLOAT32, SHAPE(1 << 30, 0));
    expect_refusal(binary("mul", empty, zeros(TD_FLOAT32, SHAPE(1 << 30, 0, 1, 1))), TD_TOO_LARGE,
                   "the result");
}

TEST(work_is_bounded) {
    td_tensor row = shape_only(TD_FLOAT32, SHAPE(INT64_C(1) << 39));
    expect_bounded_work(binary("mul", row, shape_only(TD_FLOAT32, SHAPE(2, 1))), 0);
    expect_bounded_work(bias_add(shape_only(TD_FLOAT32, SHAPE(INT64_C(1) << 39, 2)),
                                 shape_only(TD_FLOAT32, SHAPE(2))),
                        0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(match_the_reference),
        cmocka_unit_test(rows_of_every_short_length),
        cmocka_unit_test(biases_with_long_periods),
        cmocka_unit_test(a_bias_that_does_not_broadcast_adds_in_memory_order),
        cmocka_unit_test(of_two_nans_the_first_survives),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
