/* Means, filters and norms at both ends of a float's range, where their sums do not fit. Scaling by
 * a power of two is exact, so the result for ordinary values tells what is wanted. */
#include "tests/kernels/harness.h"
#include "tests/kernels/runner.h"

#include <float.h>
#include <math.h>

static double largest(td_dtype dtype) {
    return dtype == TD_FLOAT32 ? FLT_MAX : DBL_MAX;
}

static td_tensor scaled(td_tensor x, int exponent) {
    td_tensor y = zeros(x.dtype, shape_of(x));
    for (int64_t i = 0; i < td_tensor_count(&x); i++)
        set_element(y, i, ldexp(get_element(x, i), exponent));
    return y;
}

static call on(call made, td_tensor x) {
    return with_arg(made, tensor_arg("x", x));
}

static call resize(pair size, const char *mode, bool antialias) {
    return CALL("resize", pair_arg("size", size), text_arg("mode", mode),
                bool_arg("antialias", antialias));
}

static call avg_pool(int64_t kernel, int64_t stride) {
    return CALL("avg_pool", integer_arg("kernel", kernel), integer_arg("stride", stride),
                integer_arg("pads", kernel / 2), bool_arg("count_include_pad", false));
}

static call over(const char *op, integers axes) {
    return CALL(op, list_arg("axes", axes));
}

/* Calls `check` with each way to take a weighted mean, alone and in a model. */
static void for_each_mean(void (*check)(call made, td_dtype dtype, integers shape)) {
    const integers images = SHAPE(1, 9, 23, 37), large = SHAPE(700, 1100);
    const struct {
        call made;
        integers shape;
    } cases[] = {
        {resize((pair){50, 61}, "bilinear", false), images},
        {resize((pair){50, 61}, "bicubic", false), images},
        {resize((pair){7, 11}, "bicubic", true), images},
        {resize((pair){1, 9001}, "bicubic", false), SHAPE(9, 1, 7000)},
        {resize((pair){1, 2}, "bicubic", true), large},
        {avg_pool(3, 1), images},
        {avg_pool(7, 1), images},
        {avg_pool(4, 3), images},
        {avg_pool(1301, 900), large},
        {over("mean", SHAPE(2, 3)), images},
        {over("mean", SHAPE(1)), images},
        {over("mean", SHAPE(0, 1)), large},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check(cases[i].made, TD_FLOAT64, cases[i].shape);
        check(in_model(cases[i].made), TD_FLOAT32, cases[i].shape);
        free_tensors();
    }
}

static void check_largest(call made, td_dtype dtype, integers shape) {
    double value = random_chance(0.5) ? largest(dtype) : -largest(dtype);
    td_tensor ones = compute(on(made, filled(dtype, shape, 1)));
    expect_result(on(made, filled(dtype, shape, value)), filled(dtype, shape_of(ones), value),
                  CLOSE);
}

TEST(a_mean_of_the_largest_float_is_that_float) {
    for_each_mean(check_largest);
}

static void check_scaled(call made, td_dtype dtype, integers shape) {
    int exponent = ilogb(largest(dtype));
    td_tensor x = random_tensor(dtype, shape);
    for (int64_t i = 0; i < td_tensor_count(&x); i++)
        set_element(x, i, 1.8 + get_element(x, i) / 40);
    expect_result(on(made, scaled(x, exponent)), scaled(compute(on(made, x)), exponent), CLOSE);
}

TEST(huge_values_give_the_scaled_result) {
    for_each_mean(check_scaled);
}

TEST(an_overflow_changes_no_other_output) {
    td_tensor x = filled(TD_FLOAT32, SHAPE(1, 8, 40, 40), 3 * FLT_TRUE_MIN);
    const call calls[] = {avg_pool(2, 2), avg_pool(3, 1), avg_pool(7, 1), avg_pool(4, 3)};
    for (int64_t i = 0; i < 200; i++)
        set_element(x, i, FLT_MAX);
    for (size_t i = 0; i < 2 * COUNT_OF(calls); i++) {
        for (run_manner manner = RUN_WHOLE; manner < RUN_MANNERS; manner++) {
            call made = on(i % 2 ? in_model(calls[i / 2]) : calls[i / 2], x);
            td_tensor y;
            td_error error;
            assert_true(run_calls(&made, 1, isa_best(), manner, &y, &error));
            assert_true(get_element(y, 0) > 0.999 * FLT_MAX && get_element(y, 0) <= FLT_MAX);
            for (int64_t j = td_tensor_count(&y) / 16; j < td_tensor_count(&y); j++)
                assert_true(get_element(y, j) == 3 * FLT_TRUE_MIN);
        }
    }
    free_tensors();
}

TEST(a_mean_of_equal_whole_numbers_is_whole) {
    td_tensor x = filled(TD_FLOAT32, SHAPE(1, 8, 30, 30), 7);
    for (int64_t kernel = 2; kernel < 14; kernel++) {
        call made = in_model(on(avg_pool(kernel, 1 + kernel % 3), x));
        expect_result(made, filled(TD_FLOAT32, shape_of(compute(made)), 7), EXACT);
    }
}

TEST(a_gradient_that_is_out_of_range_is_infinite) {
    expect_result(CALL("resize_backward", integer_arg("size", 2),
                       tensor_arg("grad", filled(TD_FLOAT32, SHAPE(4, 4), FLT_MAX))),
                  filled(TD_FLOAT32, SHAPE(2, 2), INFINITY), EXACT);
}

TEST(l2_norm_covers_the_whole_range) {
    for (int round = 0; round < 8; round++) {
        td_dtype dtype = round % 2 ? TD_FLOAT32 : TD_FLOAT64;
        int exponent = (round & 2 ? 3 : -3) * ilogb(largest(dtype)) / 4;
        td_tensor x = random_tensor(dtype, round & 4 ? SHAPE(21, 300) : SHAPE(2, 400000));
        call made = over("l2_norm", SHAPE(1));
        td_tensor wanted = compute(on(made, x)), got = compute(on(made, scaled(x, exponent)));
        for (int64_t i = 0; i < td_tensor_count(&got); i++)
            assert_true(fabs(ldexp(get_element(got, i), -exponent) / get_element(wanted, i) - 1) <
                        CLOSE);
        free_tensors();
    }
}

TEST(means_and_norms_of_integers_do_not_wrap_around) {
    for (int64_t length = 4; length < 1000000; length *= 256) {
        expect_result(on(over("mean", SHAPE(0)), filled(TD_INT32, SHAPE(length, 2), INT32_MIN)),
                      filled(TD_INT32, SHAPE(2), INT32_MIN), EXACT);
        expect_result(on(over("l2_norm", SHAPE(1)), filled(TD_INT64, SHAPE(2, length), 0x1p50)),
                      filled(TD_INT64, SHAPE(2), 0x1p50 * sqrt((double)length)), EXACT);
    }
    expect_result(on(over("l2_norm", SHAPE(1)), filled(TD_INT32, SHAPE(1, 4), INT32_MAX)),
                  filled(TD_INT32, SHAPE(1), INT32_MAX), EXACT);
}

TEST(a_norm_of_huge_or_tiny_values_is_that_of_ordinary_ones) {
    const call calls[] = {
        CALL("layer_norm", integer_arg("axis", -1)), CALL("rms_norm", integer_arg("axis", -1)),
        CALL("layer_norm", integer_arg("axis", 1)), CALL("group_norm", integer_arg("groups", 2))};
    for (size_t i = 0; i < 4 * COUNT_OF(calls); i++) {
        td_dtype dtype = i % 2 ? TD_FLOAT32 : TD_FLOAT64;
        int exponent = (i & 2 ? 4 : 3) * ilogb(largest(dtype)) / 4;
        td_tensor x = random_tensor(dtype, SHAPE(1, 8, 900, i & 2 ? 20 : 40));
        call made = in_model(calls[i / 4]);
        call without_eps = with_arg(made, number_arg("eps", 0));
        td_tensor wanted = compute(on(without_eps, x));
        expect_result(on(made, scaled(x, exponent)), wanted, CLOSE);
        expect_result(on(without_eps, scaled(x, -3 * ilogb(largest(dtype)) / 4)), wanted, CLOSE);
        free_tensors();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mean_of_the_largest_float_is_that_float),
        cmocka_unit_test(huge_values_give_the_scaled_result),
        cmocka_unit_test(an_overflow_changes_no_other_output),
        cmocka_unit_test(a_mean_of_equal_whole_numbers_is_whole),
        cmocka_unit_test(a_gradient_that_is_out_of_range_is_infinite),
        cmocka_unit_test(l2_norm_covers_the_whole_range),
        cmocka_unit_test(means_and_norms_of_integers_do_not_wrap_around),
        cmocka_unit_test(a_norm_of_huge_or_tiny_values_is_that_of_ordinary_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
