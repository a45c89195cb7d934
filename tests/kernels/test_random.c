#include "tests/kernels/harness.h"

#include <math.h>

enum { SIDE = 400, ELEMENTS = SIDE * SIDE, BINS = 10, IN_EACH_BIN = ELEMENTS / BINS };

static call init(integers shape, td_dtype dtype, int64_t seed) {
    return CALL("init_uniform", list_arg("shape", shape), text_arg("dtype", td_dtype_name(dtype)),
                integer_arg("seed", seed));
}

static void expect_uniform(td_tensor x, double bound) {
    int bins[BINS] = {0};
    double largest = 0;
    for (int64_t i = 0; i < ELEMENTS; i++) {
        assert_true(fabs(get_element(x, i)) < bound);
        largest = fmax(largest, fabs(get_element(x, i)));
        bins[(int)((get_element(x, i) / bound + 1) / 2 * BINS)]++;
    }
    assert_true(largest > 0.999 * bound);
    for (int i = 0; i < BINS; i++)
        assert_in_range(bins[i], IN_EACH_BIN - 600, IN_EACH_BIN + 600);
}

static void expect_unrelated(td_tensor a, td_tensor b, int64_t shift) {
    double sum = 0;
    for (int64_t i = 0; i < ELEMENTS; i++)
        sum += get_element(a, i) * get_element(b, (i + shift) % ELEMENTS);
    assert_true(fabs(sum) < 0.012 * dot(a, a));
}

TEST(values_are_uniform_and_unrelated) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT64; dtype++) {
        call first = init(SHAPE(SIDE, SIDE), dtype, 0);
        td_tensor x = compute(first), other = compute(init(SHAPE(SIDE, SIDE), dtype, 1));
        expect_uniform(x, 1.0 / SIDE);
        expect_uniform(compute(with_arg(first, number_arg("stdv", 2))), 2 * sqrt(3));
        for (int64_t shift = 1; shift < ELEMENTS; shift *= 2) {
            expect_unrelated(x, x, shift);
            expect_unrelated(x, other, shift / 2);
            expect_unrelated(other, x, shift);
        }
    }
}

TEST(values_depend_on_the_arguments_alone) {
    for (int64_t length = 0; length < 10000; length += length / 3 + 1) {
        call made = init(SHAPE(3, length), random_dtype(false), -length);
        expect_result(made, compute(made), EXACT);
        free_tensors();
    }
}

TEST(no_deviation_gives_zeros) {
    td_tensor wanted = zeros(TD_FLOAT32, SHAPE(50));
    td_tensor x = compute(CALL("init_uniform", number_arg("shape", 50), number_arg("stdv", 0)));
    assert_memory_equal(x.data, wanted.data, td_tensor_bytes(&wanted));
}

TEST(refusals) {
    call plain = init(SHAPE(2), TD_FLOAT32, 0);
    expect_refusal(with_arg(plain, number_arg("stdv", -1)), TD_INVALID_ARGUMENT, "stdv");
    expect_refusal(with_arg(plain, number_arg("stdv", 1e39)), TD_INVALID_ARGUMENT, "float32");
    expect_refusal(init(SHAPE(2), TD_UINT8, 0), TD_INVALID_ARGUMENT, "uint8");
    expect_refusal(init(SHAPE(-1), TD_FLOAT32, 0), TD_INVALID_ARGUMENT, "shape");
    expect_refusal(init(SHAPE(1 << 30, 1 << 30), TD_FLOAT32, 0), TD_TOO_LARGE, "the result");
}

TEST(work_is_bounded) {
    expect_bounded_work(init(SHAPE(INT64_C(1) << 40), TD_FLOAT64, 0), 0);
}

TEST(rand_and_randn_have_their_distributions) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT64; dtype++) {
        call made = init(SHAPE(SIDE, SIDE), dtype, 7);
        made.op = "rand";
        expect_uniform(compute(with_arg(made, number_arg("low", -1))), 1);
        made = with_arg(with_arg(made, number_arg("low", 1)), number_arg("high", 1 + 0x1p-23));
        td_tensor narrow = compute(made);
        made = init(SHAPE(SIDE, SIDE), dtype, 7);
        made.op = "randn";
        td_tensor x = compute(made);
        expect_result(made, x, CLOSE);
        expect_unrelated(x, x, 1);
        int below[3] = {0};
        for (int64_t i = 0; i < ELEMENTS; i++) {
            assert_true(get_element(narrow, i) >= 1 && get_element(narrow, i) < 1 + 0x1p-23);
            for (int j = 0; j < 3; j++)
                below[j] += get_element(x, i) < -j;
        }
        for (int j = 0; j < 3; j++)
            assert_true(fabs(below[j] - ELEMENTS * erfc(j / sqrt(2)) / 2) < 4 * sqrt(below[j]));
        expect_refusal(with_arg(made, number_arg("std", -1)), TD_INVALID_ARGUMENT, "std");
        expect_refusal(
            CALL("randn", number_arg("shape", 1), number_arg("seed", 1), number_arg("mean", 1e39)),
            TD_INVALID_ARGUMENT, "mean");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rand_and_randn_have_their_distributions),
        cmocka_unit_test(values_are_uniform_and_unrelated),
        cmocka_unit_test(values_depend_on_the_arguments_alone),
        cmocka_unit_test(no_deviation_gives_zeros),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
