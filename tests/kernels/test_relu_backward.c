#include "tests/kernels/harness.h"

TEST(the_gradient_passes_where_relu_does) {
    for (int round = 0; round < 100; round++) {
        td_tensor x = sometimes_awkward(random_planes(random_dtype(false))),
                  y = zeros(x.dtype, shape_of(x));
        td_tensor grad = sometimes_awkward(random_tensor(x.dtype, shape_of(x)));
        for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++)
            set_element(y, i, get_element(x, i) <= 0 ? 0 : get_element(grad, i));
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gradient_passes_where_relu_does),
        cmocka_unit_test(refuses_a_gradient_of_another_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
