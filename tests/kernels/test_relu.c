#include "tests/kernels/harness.h"

static td_tensor naive_relu(td_tensor x) {
    td_tensor y = zeros(x.dtype, shape_of(x));
    for (int64_t i = 0; i < td_tensor_count(&x); i++)
        set_cell(y, i, cell(x, i) <= 0 ? 0 : cell(x, i));
    return y;
}

TEST(matches_the_reference) {
    for (int round = 0; round < 100; round++) {
        td_tensor x = sometimes_awkward(random_planes(random_dtype(false)));
        expect_result(CALL("relu", tensor_arg("x", x)), naive_relu(x), EXACT);
        free_tensors();
    }
}

TEST(the_gradient_passes_where_relu_does) {
    for (int round = 0; round < 100; round++) {
        td_tensor x = sometimes_awkward(random_planes(random_dtype(false))), y = naive_relu(x);
        td_tensor grad = sometimes_awkward(random_tensor(x.dtype, shape_of(x)));
        for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++)
            set_cell(y, i, cell(y, i) == 0 ? 0 : cell(grad, i));
        expect_result(CALL("relu_backward", tensor_arg("x", x), tensor_arg("grad", grad)), y,
                      EXACT);
        free_tensors();
    }
}

TEST(refuses_a_gradient_of_another_shape) {
    expect_refusal(CALL("relu_backward", tensor_arg("x", zeros(TD_FLOAT32, SHAPE(2))),
                        tensor_arg("grad", zeros(TD_FLOAT32, SHAPE(1, 2)))),
                   TD_INVALID_ARGUMENT, "grad");
}

TEST(refuses_integers) {
    expect_refusal(CALL("relu", tensor_arg("x", zeros(TD_UINT8, SHAPE(2)))), TD_INVALID_ARGUMENT,
                   "uint8");
}

TEST(splits_one_long_row) {
    td_tensor x = shape_only(TD_FLOAT32, SHAPE(INT64_C(1) << 40));
    expect_bounded_work(CALL("relu", tensor_arg("x", x)), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference),
        cmocka_unit_test(the_gradient_passes_where_relu_does),
        cmocka_unit_test(refuses_a_gradient_of_another_shape),
        cmocka_unit_test(refuses_integers),
        cmocka_unit_test(splits_one_long_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
