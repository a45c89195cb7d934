#include "tests/kernels/reference_pooling.h"

#include <float.h>
#include <math.h>

#define FLOATS(shape, ...) tensor_of(TD_FLOAT32, shape, VALUES(__VA_ARGS__))
#define POWER_OF_2(n) (INT64_C(1) << (n))

static call max_pool(td_tensor x) {
    return CALL("max_pool", tensor_arg("x", x));
}

static call max_pool_backward(td_tensor x, td_tensor grad) {
    return CALL("max_pool_backward", tensor_arg("x", x), tensor_arg("grad", grad));
}

static call avg_pool(td_tensor x) {
    return CALL("avg_pool", tensor_arg("x", x));
}

static call avg_pool_backward(td_tensor grad, pair size) {
    return CALL("avg_pool_backward", tensor_arg("grad", grad), pair_arg("size", size));
}

static call with_mean(call base, pooling how) {
    return with_arg(with_pooling(base, how), bool_arg("count_include_pad", how.count_include_pad));
}

/* All the operators, or the one that takes uint8. */
static void check_pooling(td_tensor x, pooling how) {
    pair size = plane_size(&x), pooled = naive_pooled_size(size, how);
    if (pooled.height == 0) {
        expect_refusal(with_pooling(max_pool(x), how), TD_INVALID_ARGUMENT, "kernel");
        return;
    }
    expect_result(with_pooling(max_pool(x), how), naive_max_pool(x, how), EXACT);
    if (x.dtype == TD_UINT8)
        return;
    expect_result(with_pooling(CALL("max_pool_indices", tensor_arg("x", x)), how),
                  naive_max_pool_indices(x, how), EXACT);
    td_tensor grad = random_tensor(x.dtype, shape_with_planes(x, pooled));
    expect_result(with_pooling(max_pool_backward(x, grad), how),
                  naive_max_pool_backward(x, grad, how), CLOSE);
    expect_result(with_mean(avg_pool(x), how), naive_avg_pool(x, how), CLOSE);
    expect_result(with_mean(avg_pool_backward(grad, size), how),
                  naive_avg_pool_backward(grad, size, how), CLOSE);
}

static void check_shape(integers shape, pooling how) {
    assert_true(
        naive_pooled_size((pair){shape.items[shape.count - 2], shape.items[shape.count - 1]}, how)
            .height > 0);
    check_pooling(sometimes_awkward(random_tensor(random_dtype(false), shape)), how);
    check_pooling(random_tensor(TD_UINT8, shape), how);
    free_tensors();
}

static pooling pooling_of(pair kernel, pair stride, pair dilation) {
    return (pooling){{kernel, stride, dilation}};
}

TEST(matches_the_reference) {
    for (int round = 0; round < 500; round++) {
        check_pooling(sometimes_awkward(random_planes(random_dtype(true))), random_pooling());
        free_tensors();
    }
}

TEST(small_windows_at_every_width) {
    const pooling common[] = {square_pooling(2, 2, 1), square_pooling(3, 1, 1),
                              square_pooling(3, 2, 1), square_pooling(5, 1, 2)};
    for (size_t i = 0; i < COUNT_OF(common); i++) {
        for (int64_t width = 1; width <= 132; width += width % 32 == 4 && width > 32 ? 26 : 1)
            check_shape(SHAPE(2, 3, width), common[i]);
    }
}

TEST(windows_that_tile_their_plane) {
    for (int64_t width = 2; width <= 36; width++)
        check_shape(SHAPE(3, 4 + width % 3, width), square_pooling(2, 2, 0));
    for (int64_t width = 16384; width <= 16386; width += 2)
        check_shape(SHAPE(2, width), square_pooling(2, 2, 0));
    pooling padded_after = square_pooling(2, 2, 0);
    padded_after.window.pads = (sides){0, 1, 0, 1};
    check_shape(SHAPE(2, 6, 32), padded_after);
    check_shape(SHAPE(2, 5, 31), padded_after);
}

/* With so few different values, most windows have ties, and many have several NaNs. */
TEST(ties_in_windows_that_tile_their_plane) {
    const double values[] = {-INFINITY, 0, -0.0, 1, 1, INFINITY, NAN};
    for (int64_t kernel = 2; kernel <= 4; kernel++) {
        for (int64_t windows = 1; windows <= 18; windows++) {
            td_tensor x =
                random_tensor(random_dtype(false), SHAPE(3, 3 * kernel, windows * kernel));
            for (int64_t i = 0; i < td_tensor_count(&x); i++)
                set_element(x, i, values[random_between(0, i % 200 < 100 ? 4 : 6)]);
            check_pooling(x, square_pooling(kernel, kernel, 0));
            free_tensors();
        }
        check_shape(SHAPE(2 * kernel, 16380), square_pooling(kernel, kernel, 0));
    }
}

TEST(windows_three_or_four_apart) {
    for (int64_t width = 4; width <= 140; width += 1 + width / 16) {
        check_shape(SHAPE(2, 9, width), square_pooling(3, 3, width % 2));
        check_shape(SHAPE(2, 9, width), square_pooling(4, 4, width % 3));
    }
}

TEST(many_small_planes) {
    for (int64_t size = 2; size <= 17; size++) {
        check_shape(SHAPE(150, size, size), square_pooling(2, 2, 0));
        check_shape(SHAPE(70, size, 19 - size), square_pooling(3, 1 + size % 2, 1));
    }
}

TEST(planes_beyond_one_block) {
    check_shape(SHAPE(2, 1100, 9), square_pooling(4, 1, 2));
    check_shape(SHAPE(2, 4, 4300), square_pooling(3, 2, 1));
    check_shape(SHAPE(2, 5, 2100), square_pooling(4, 1, 1));
    check_shape(SHAPE(1, 140000), pooling_of((pair){1, 3}, (pair){1, 3}, (pair){1, 2}));
    check_shape(SHAPE(2, 30, 40), square_pooling(13, 1, 6));
}

TEST(single_rows_and_columns) {
    for (int round = 0; round < 40; round++) {
        int64_t kernel = random_between(1, 9), length = random_between(9, 5000);
        pair along = {1, kernel}, steps = {1, random_between(1, 3)}, one = {1, 1};
        check_shape(SHAPE(2, 1, length), pooling_of(along, steps, one));
        check_shape(SHAPE(2, length, 1),
                    pooling_of((pair){kernel, 1}, (pair){steps.width, 1}, one));
    }
}

TEST(large_windows) {
    for (int64_t kernel = 512; kernel <= 513; kernel++)
        check_shape(SHAPE(1, 4700),
                    (pooling){{{1, kernel}, {1, 2}, {1, 1}, {0, 0, kernel - 1, 300}}});
    check_shape(SHAPE(2, 4, 6500), square_pooling(4, 3, 1));
    check_shape(SHAPE(2, 3300, 9), square_pooling(4, 3, 2));
    check_shape(SHAPE(3, 140, 150), square_pooling(130, 9, 4));
    check_shape(SHAPE(2, 3, 5000), pooling_of((pair){2, 2300}, (pair){1, 900}, (pair){1, 1}));
    check_shape(SHAPE(2, 3, 5000), pooling_of((pair){2, 203}, (pair){1, 700}, (pair){2, 21}));
    check_shape(SHAPE(2, 9, 9), square_pooling(201, 1, 100));
    check_shape(SHAPE(600, 640), square_pooling(560, 200, 150));
}

TEST(global_pooling) {
    const integers shapes[] = {SHAPE(300, 7, 7), SHAPE(3, 1, 1),    SHAPE(5, 2, 3),
                               SHAPE(9, 2, 4),   SHAPE(19, 16, 16), SHAPE(19, 1, 257),
                               SHAPE(2, 33, 31), SHAPE(2, 500, 451)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        pair size = {shapes[i].items[1], shapes[i].items[2]};
        pooling whole = pooling_of(size, size, (pair){1, 1});
        td_tensor x = random_tensor(TD_FLOAT32, shapes[i]);
        expect_result(max_pool(x), naive_max_pool(x, whole), EXACT);
        check_shape(shapes[i], whole);
    }
}

TEST(a_nan_in_any_lane_wins) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(67, 3, 67));
    for (int64_t i = 0; i < 67; i++)
        set_element(x, (i * 3 + i % 3) * 67 + i, NAN);
    for (int64_t kernel = 2; kernel <= 3; kernel++) {
        check_pooling(x, square_pooling(kernel, 1, 0));
        check_pooling(x, square_pooling(kernel, 2, 0));
    }
}

TEST(gradients_are_adjoint) {
    for (int round = 0; round < 200; round++) {
        td_tensor x = random_planes(random_dtype(false)), y;
        pooling how = random_pooling();
        if (try_compute(with_mean(avg_pool(x), how), &y)) {
            td_tensor grad = random_tensor(x.dtype, shape_of(y));
            expect_adjoint(with_mean(avg_pool(x), how), x,
                           with_mean(avg_pool_backward(grad, plane_size(&x)), how), grad);
            /* Near x, the maximum is linear too. */
            expect_adjoint(with_pooling(max_pool(x), how), x,
                           with_pooling(max_pool_backward(x, grad), how), grad);
        }
        free_tensors();
    }
}

TEST(known_values) {
    integers square = SHAPE(2, 2), one = SHAPE(1, 1);
    td_tensor fractions = FLOATS(square, 0.2, 0.9, 0.5, 0.1), unit = FLOATS(one, 1);
    expect_result(max_pool(fractions), FLOATS(one, 0.9), EXACT);
    expect_result(max_pool_backward(fractions, FLOATS(one, 3)), FLOATS(square, 0, 3, 0, 0), EXACT);
    expect_result(max_pool(FLOATS(square, 5, NAN, 1, 2)), FLOATS(one, NAN), EXACT);
    expect_result(max_pool_backward(FLOATS(square, NAN, 5, NAN, 2), unit),
                  FLOATS(square, 0, 0, 1, 0), EXACT);
    expect_result(max_pool_backward(FLOATS(square, 1, 2, 2, 2), unit), FLOATS(square, 0, 1, 0, 0),
                  EXACT);

    td_tensor lowest = filled(TD_FLOAT32, SHAPE(1, 2), -INFINITY);
    pooling padded = square_pooling(3, 3, 1);
    expect_result(with_pooling(max_pool(lowest), padded), FLOATS(one, -INFINITY), EXACT);
    expect_result(with_pooling(max_pool_backward(lowest, unit), padded), FLOATS(SHAPE(1, 2), 1, 0),
                  EXACT);
}

TEST(ceil_mode_adds_only_windows_that_start_in_the_input) {
    td_tensor row = FLOATS(SHAPE(1, 5), 1, 2, 3, 4, 5);
    pooling pairs = {{{1, 2}, {1, 2}, {1, 1}}, .ceil_mode = true, .count_include_pad = true};
    expect_result(with_mean(avg_pool(row), pairs), FLOATS(SHAPE(1, 3), 1.5, 3.5, 5), EXACT);
    pairs.window.pads = (sides){0, 0, 1, 1};
    expect_result(with_pooling(max_pool(row), pairs), FLOATS(SHAPE(1, 3), 1, 3, 5), EXACT);
    pooling every_other = square_pooling(1, 2, 0);
    every_other.ceil_mode = true;
    expect_result(with_pooling(max_pool(FLOATS(SHAPE(1, 4), 1, 2, 3, 4)), every_other),
                  FLOATS(SHAPE(1, 2), 1, 3), EXACT);
}

TEST(a_window_far_larger_than_its_input) {
    td_tensor x = FLOATS(SHAPE(1, 1), 7);
    pooling vast = square_pooling(POWER_OF_2(31) + 1, 1, POWER_OF_2(30));
    expect_result(with_pooling(max_pool(x), vast), x, EXACT);
    expect_result(with_pooling(max_pool_backward(x, x), vast), x, EXACT);
    expect_result(with_mean(avg_pool(x), vast), x, EXACT);
    expect_result(with_mean(avg_pool_backward(x, (pair){1, 1}), vast), x, EXACT);
}

TEST(vast_strides_do_not_overflow) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(2, 3, 40));
    pair vast = {POWER_OF_2(40), POWER_OF_2(40)};
    check_pooling(x, pooling_of((pair){2, 2}, vast, (pair){1, 1}));
    check_pooling(x, pooling_of((pair){1, 1}, (pair){1, 1}, vast));
    check_pooling(x, pooling_of((pair){1, 1}, vast, vast));
    check_pooling(x, (pooling){{{2, 2}, {1, 1}, vast, {vast.height, 0, 0, vast.width}}});
}

TEST(long_sums_keep_their_precision) {
    td_tensor tenths = filled(TD_FLOAT32, SHAPE(2000, 2000), 0.1);
    expect_result(avg_pool(tenths), FLOATS(SHAPE(1, 1), 0.1), 1e-6);
    td_tensor x = FLOATS(SHAPE(1, 1), 7), grad = filled(TD_FLOAT32, SHAPE(500, 500), 0.1);
    pooling everywhere = square_pooling(500, 1, 499);
    expect_result(with_pooling(max_pool_backward(x, grad), everywhere), FLOATS(SHAPE(1, 1), 25000),
                  1e-6);
    expect_result(with_mean(avg_pool_backward(grad, (pair){1, 1}), everywhere),
                  FLOATS(SHAPE(1, 1), 25000), CLOSE);
}

/* The windows are those of each kernel in turn. */
TEST(a_mean_of_the_largest_float_does_not_overflow) {
    const pooling windows[] = {square_pooling(2, 2, 0),  square_pooling(3, 1, 1),
                               square_pooling(5, 1, 2),  square_pooling(7, 1, 3),
                               square_pooling(3, 3, 0),  square_pooling(7, 3, 1),
                               square_pooling(41, 41, 0)};
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT64; dtype++) {
        double largest = dtype == TD_FLOAT32 ? FLT_MAX : -DBL_MAX;
        td_tensor x = filled(dtype, SHAPE(3, 45, 70), largest);
        for (size_t i = 0; i < COUNT_OF(windows); i++) {
            integers shape = shape_with_planes(x, naive_pooled_size(plane_size(&x), windows[i]));
            expect_result(with_mean(avg_pool(x), windows[i]), filled(dtype, shape, largest), CLOSE);
        }
        for (int64_t side = 7; side < 1000; side *= 10)
            expect_result(avg_pool(filled(dtype, SHAPE(side, side), largest)),
                          filled(dtype, SHAPE(1, 1), largest), CLOSE);
        free_tensors();
    }
}

TEST(a_model_may_have_windows_of_padding_alone) {
    argument allowed = bool_arg("empty_windows", true);
    for (int64_t width = 1; width <= 41; width += 40) {
        td_tensor x = filled(TD_FLOAT32, SHAPE(2, 1, width), 3);
        pooling how = square_pooling(1, 1, 1);
        call pad = CALL("pad", tensor_arg("x", x), number_arg("pads", 1));
        expect_result(with_arg(with_mean(avg_pool(x), how), allowed), compute(pad), EXACT);
        expect_result(with_arg(with_pooling(max_pool(x), how), allowed),
                      compute(with_arg(pad, number_arg("value", -INFINITY))), EXACT);
    }
}

TEST(refuses_just_the_windows_that_step_over_the_input) {
    for (int round = 0; round < 3000; round++) {
        pooling how = pooling_of((pair){1, random_between(2, 5)}, (pair){1, random_between(1, 25)},
                                 (pair){1, random_between(2, 12)});
        how.window.pads = (sides){0, 0, random_between(0, 40), random_between(0, 40)};
        td_tensor x = zeros(TD_FLOAT32, SHAPE(0, 1, random_between(1, 10))), y;
        assert_int_equal(try_compute(with_pooling(max_pool(x), how), &y),
                         naive_pooled_size(plane_size(&x), how).width > 0);
    }
    free_tensors();
}

TEST(finds_one_empty_window_among_billions) {
    int64_t dilation = POWER_OF_2(37);
    pooling how = {{{1, 3}, {1, 1}, {1, dilation}, {0, 0, 2 * dilation, dilation}}};
    expect_refusal(with_pooling(max_pool(shape_only(TD_UINT8, SHAPE(1, dilation - 1))), how),
                   TD_INVALID_ARGUMENT, "no input element");
    expect_bounded_work(with_pooling(max_pool(shape_only(TD_UINT8, SHAPE(1, dilation))), how), 0);
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(4, 4)), grad = zeros(TD_FLOAT32, SHAPE(2, 3));
    pooling halving = square_pooling(2, 2, 0);
    expect_refusal(with_pooling(max_pool(x), square_pooling(2, 1, 2)), TD_INVALID_ARGUMENT,
                   "no input element");
    expect_refusal(with_pooling(avg_pool(x), square_pooling(5, 1, 0)), TD_INVALID_ARGUMENT,
                   "does not fit");
    expect_refusal(with_pooling(max_pool(x), square_pooling(2, 0, 0)), TD_INVALID_ARGUMENT,
                   "stride");
    expect_refusal(max_pool(zeros(TD_FLOAT32, SHAPE(0, 4))), TD_INVALID_ARGUMENT, "height of 0");
    expect_refusal(with_pooling(max_pool_backward(x, grad), halving), TD_INVALID_ARGUMENT,
                   "[2, 2]");
    expect_refusal(with_pooling(avg_pool_backward(grad, (pair){4, 4}), halving),
                   TD_INVALID_ARGUMENT, "[2, 2]");
    expect_refusal(avg_pool(zeros(TD_UINT8, SHAPE(4, 4))), TD_INVALID_ARGUMENT, "uint8");
}

static void check_bounds(integers shape, pooling how, pair pooled, size_t arena_bytes) {
    td_tensor x = shape_only(TD_FLOAT32, shape);
    td_tensor grad = shape_only(TD_FLOAT32, shape_with_planes(x, pooled));
    expect_bounded_work(with_pooling(max_pool(x), how), arena_bytes);
    expect_bounded_work(with_pooling(avg_pool(x), how), arena_bytes);
    expect_bounded_work(with_pooling(max_pool_backward(x, grad), how), arena_bytes);
    expect_bounded_work(with_pooling(avg_pool_backward(grad, plane_size(&x)), how), arena_bytes);
}

TEST(work_is_bounded) {
    int64_t side = POWER_OF_2(16), length = POWER_OF_2(34);
    pair one = {1, 1};
    check_bounds(SHAPE(side, side), square_pooling(3, 1, 1), (pair){side, side}, 0);
    check_bounds(SHAPE(side, side), square_pooling(11, 1, 5), (pair){side, side}, 0);
    check_bounds(SHAPE(1, length), pooling_of((pair){1, 4}, (pair){1, 4}, one),
                 (pair){1, length / 4}, 0);
    check_bounds(SHAPE(side, side), square_pooling(side, 1, 0), one, 2 << 20);
    check_bounds(SHAPE(length, 1), pooling_of((pair){length / 2, 1}, (pair){length / 2, 1}, one),
                 (pair){2, 1}, 16 << 20);
    check_bounds(SHAPE(4000, 4000), square_pooling(2000, 1, 0), (pair){2001, 2001}, 2L << 30);
    check_bounds(SHAPE(1, 1), square_pooling(10000, 1, 9999), (pair){10000, 10000}, 2L << 30);
    check_bounds(SHAPE(200, 20000), square_pooling(128, 1, 0), (pair){73, 19873}, 32 << 20);
    check_bounds(SHAPE(POWER_OF_2(38), 0, 2, 2), square_pooling(2, 2, 0), one, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference),
        cmocka_unit_test(small_windows_at_every_width),
        cmocka_unit_test(windows_that_tile_their_plane),
        cmocka_unit_test(ties_in_windows_that_tile_their_plane),
        cmocka_unit_test(windows_three_or_four_apart),
        cmocka_unit_test(many_small_planes),
        cmocka_unit_test(planes_beyond_one_block),
        cmocka_unit_test(single_rows_and_columns),
        cmocka_unit_test(large_windows),
        cmocka_unit_test(global_pooling),
        cmocka_unit_test(a_nan_in_any_lane_wins),
        cmocka_unit_test(gradients_are_adjoint),
        cmocka_unit_test(known_values),
        cmocka_unit_test(ceil_mode_adds_only_windows_that_start_in_the_input),
        cmocka_unit_test(a_window_far_larger_than_its_input),
        cmocka_unit_test(vast_strides_do_not_overflow),
        cmocka_unit_test(long_sums_keep_their_precision),
        cmocka_unit_test(a_mean_of_the_largest_float_does_not_overflow),
        cmocka_unit_test(a_model_may_have_windows_of_padding_alone),
        cmocka_unit_test(refuses_just_the_windows_that_step_over_the_input),
        cmocka_unit_test(finds_one_empty_window_among_billions),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
