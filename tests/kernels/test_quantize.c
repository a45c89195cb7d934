/* The operators on the bytes of a quantised model. */
#include "tests/kernels/harness.h"

#include <math.h>

static double to_byte(double number) {
    return fmin(fmax(number, 0), 255);
}

static call with_quantization(const char *op, td_tensor x, double scale, double zero_point) {
    return CALL(op, tensor_arg("x", x), number_arg("scale", scale),
                number_arg("zero_point", zero_point));
}

/* A scale of 41 has no exact reciprocal, and half of the inputs are ties. */
TEST(quantizing_rounds_ties_to_even_and_saturates) {
    for (int round = 0; round < 20; round++) {
        td_tensor x = random_planes(TD_FLOAT32), back = zeros(TD_FLOAT32, shape_of(x));
        td_tensor bytes = zeros(TD_UINT8, shape_of(x));
        double zero_point = (double)random_between(0, 255);
        for (int64_t i = 0; i < td_tensor_count(&x); i++) {
            set_element(x, i, i % 17 == 5 ? INFINITY : (double)random_between(-600, 600) * 20.5);
            set_element(bytes, i, to_byte(rint(get_element(x, i) / 41) + zero_point));
            set_element(back, i, (get_element(bytes, i) - zero_point) * 41);
        }
        expect_result(with_quantization("quantize", x, 41, zero_point), bytes, EXACT);
        expect_result(with_quantization("dequantize", bytes, 41, zero_point), back, EXACT);
        free_tensors();
    }
}

TEST(a_zero_point_is_a_byte) {
    const double others[] = {-1, 0.5, 256, 1e300};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        expect_refusal(with_quantization("quantize", random_planes(TD_FLOAT32), 1, others[i]),
                       TD_INVALID_ARGUMENT, "zero_point: expected a whole number");
    free_tensors();
}

TEST(sums_and_tables_give_each_byte) {
    double table[256];
    for (int round = 0; round < 20; round++) {
        td_tensor a = random_planes(TD_UINT8), b = random_tensor(TD_UINT8, shape_of(a));
        td_tensor sum = zeros(TD_UINT8, shape_of(a)), found = zeros(TD_UINT8, shape_of(a));
        for (size_t i = 0; i < COUNT_OF(table); i++)
            table[i] = (double)random_between(0, 255);
        for (int64_t i = 0; i < td_tensor_count(&a); i++) {
            set_element(sum, i,
                        to_byte(rint(get_element(a, i) * 1.5 + get_element(b, i) / 4 - 70)));
            set_element(found, i, table[(int)get_element(a, i)]);
        }
        expect_result(CALL("quantized_add", tensor_arg("a", a), tensor_arg("b", b),
                           number_arg("a_factor", 1.5), number_arg("b_factor", 0.25),
                           number_arg("shift", -70)),
                      sum, EXACT);
        expect_result(CALL("lookup", tensor_arg("x", a), numbers_arg("table", table, 256),
                           text_arg("dtype", "uint8")),
                      found, EXACT);
        free_tensors();
    }
}

TEST(a_range_has_zero_and_both_ends_wherever_they_lie) {
    const int64_t lengths[] = {2, 63, 200, 40000};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        td_tensor x = filled(TD_FLOAT32, SHAPE(lengths[i]), 1);
        set_element(x, lengths[i] - 1, 510);
        call find = CALL("find_quantization", tensor_arg("x", x));
        expect_result(find, tensor_of(TD_FLOAT32, SHAPE(2), VALUES(2, 0)), EXACT);
        set_element(x, random_between(0, lengths[i] - 2), -255);
        expect_result(find, tensor_of(TD_FLOAT32, SHAPE(2), VALUES(3, 85)), EXACT);
    }
    expect_result(CALL("find_quantization", tensor_arg("x", zeros(TD_FLOAT32, SHAPE(0)))),
                  tensor_of(TD_FLOAT32, SHAPE(2), VALUES(1, 0)), EXACT);
    free_tensors();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantizing_rounds_ties_to_even_and_saturates),
        cmocka_unit_test(a_zero_point_is_a_byte),
        cmocka_unit_test(sums_and_tables_give_each_byte),
        cmocka_unit_test(a_range_has_zero_and_both_ends_wherever_they_lie),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
