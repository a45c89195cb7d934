/* The spatial operators in a model, where the harness also gives them channels-last tensors. Their
 * results outside one, which their own tests check, are the reference. */
#include "tests/kernels/reference_pooling.h"
#include "tests/kernels/runner.h"

#include <float.h>
#include <math.h>

static td_tensor random_images(td_dtype dtype) {
    int64_t channels = random_chance(0.9) ? random_between(7, 70) : random_between(250, 300);
    return sometimes_awkward(random_tensor(
        dtype, SHAPE(random_between(1, 2), channels, random_between(1, 9), random_between(1, 11))));
}

static td_dtype random_size_of_element(void) {
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT32, TD_INT8, TD_INT16, TD_INT64};
    return dtypes[random_between(0, COUNT_OF(dtypes) - 1)];
}

static void check(call made, double tolerance) {
    td_tensor wanted;
    if (try_compute(made, &wanted))
        expect_result(in_model(made), wanted, tolerance);
}

static void check_pools(td_tensor x, pooling how) {
    check(with_pooling(CALL("max_pool", tensor_arg("x", x)), how), EXACT);
    check(with_pooling(CALL("avg_pool", tensor_arg("x", x),
                            bool_arg("count_include_pad", how.count_include_pad)),
                       how),
          CLOSE);
    free_tensors();
}

TEST(pools) {
    for (int round = 0; round < 80; round++)
        check_pools(random_images(TD_FLOAT32), random_pooling());
    check_pools(random_tensor(TD_FLOAT32, SHAPE(1, 8, 3, 1500)), square_pooling(3, 5, 1));
    check_pools(random_tensor(TD_FLOAT32, SHAPE(1, 9, 300, 3)), square_pooling(3, 1, 1));
}

TEST(global_pools) {
    const integers shapes[] = {SHAPE(2, 200, 7, 7), SHAPE(1, 24, 130, 131), SHAPE(3, 8, 1, 1),
                               SHAPE(1, 17, 9, 1), SHAPE(1, 4100, 2, 2)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        argument x = tensor_arg("x", random_tensor(i == 3 ? TD_FLOAT64 : TD_FLOAT32, shapes[i]));
        check(CALL("avg_pool", x), CLOSE);
        check(CALL("max_pool", x), EXACT);
        free_tensors();
    }
}

TEST(a_mean_of_the_largest_float_does_not_overflow) {
    const double extremes[] = {FLT_MAX, -FLT_MAX, INFINITY};
    for (size_t i = 0; i < COUNT_OF(extremes); i++) {
        for (int64_t side = 2; side <= 14; side++) {
            argument x = tensor_arg("x", filled(TD_FLOAT32, SHAPE(1, 16, 14, 14), extremes[i]));
            td_tensor means = filled(TD_FLOAT32, SHAPE(1, 16, 14 / side, 14 / side), extremes[i]);
            expect_result(in_model(CALL("avg_pool", x, number_arg("kernel", (double)side))), means,
                          CLOSE);
            free_tensors();
        }
    }
}

TEST(resizes) {
    for (int round = 0; round < 40; round++) {
        argument size = pair_arg("size", random_pair(14));
        check(CALL("resize",
                   tensor_arg("x", random_tensor(TD_FLOAT32, shape_of(random_images(TD_UINT8)))),
                   size, text_arg("mode", round % 3 ? "bilinear" : "bicubic"),
                   bool_arg("antialias", round % 2)),
              CLOSE);
        argument x = tensor_arg("x", random_images(random_size_of_element()));
        check(CALL("resize", x, size, text_arg("mode", "nearest")), EXACT);
        check(CALL("upsample_nearest", x, pair_arg("scale", random_pair(3))), EXACT);
        free_tensors();
    }
}

TEST(pads) {
    static const char *const modes[] = {"constant", "replicate", "reflect", "circular"};
    for (int round = 0; round < 60; round++) {
        sides widths = {random_between(-1, 4), random_between(-1, 4), random_between(-1, 4),
                        random_between(-1, 4)};
        check(CALL("pad", tensor_arg("x", random_images(random_size_of_element())),
                   pads_arg("pads", widths), text_arg("mode", modes[round % 4]),
                   number_arg("value", 7)),
              EXACT);
        free_tensors();
    }
}

TEST(no_input_is_copied) {
    static const int64_t strides[] = {80L * 20 * 20, 1, 80L * 20, 80};
    argument x = view_arg("x", shape_only(TD_FLOAT32, SHAPE(1, 64, 20, 20)), strides);
    const call firsts[] = {CALL("max_pool", x, number_arg("kernel", 3)),
                           CALL("avg_pool", x, number_arg("kernel", 2)),
                           CALL("resize", x, number_arg("size", 40)),
                           CALL("pad", x, number_arg("pads", 1)),
                           CALL("resize", x, number_arg("size", 30), text_arg("mode", "nearest")),
                           CALL("upsample_nearest", x)};
    for (size_t i = 0; i < COUNT_OF(firsts); i++) {
        const call calls[] = {in_model(firsts[i]), in_model(CALL("avg_pool", result_arg("x", 0)))};
        struct plan *plan = plan_calls(calls, COUNT_OF(calls), (compile_options){0});
        assert_int_equal(plan->step_count, 2);
        plan_destroy(plan);
    }
}

TEST(a_streamed_result_has_the_same_bits) {
    td_tensor images = random_tensor(TD_FLOAT32, SHAPE(3, 35, 9, 9));
    view layout = view_channels_last(&images);
    argument x = view_arg("x", images, layout.strides);
    check(CALL("avg_pool", x), CLOSE);
    check(CALL("avg_pool", x, number_arg("kernel", 3)), CLOSE);
    check(CALL("resize", x, number_arg("size", 4), bool_arg("antialias", true)), CLOSE);
    check(CALL("resize", x, number_arg("size", 20)), CLOSE);
    free_tensors();
}

TEST(a_sample_has_the_same_bits_in_any_batch) {
    argument x = tensor_arg("x", random_tensor(TD_FLOAT32, SHAPE(5, 16, 60, 60)));
    expect_batch_invariant(CALL("avg_pool", x));
    expect_batch_invariant(CALL("avg_pool", x, number_arg("kernel", 20)));
    expect_batch_invariant(CALL("resize", x, number_arg("size", 3), bool_arg("antialias", true)));
    free_tensors();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pools),
        cmocka_unit_test(global_pools),
        cmocka_unit_test(a_mean_of_the_largest_float_does_not_overflow),
        cmocka_unit_test(resizes),
        cmocka_unit_test(pads),
        cmocka_unit_test(no_input_is_copied),
        cmocka_unit_test(a_streamed_result_has_the_same_bits),
        cmocka_unit_test(a_sample_has_the_same_bits_in_any_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
