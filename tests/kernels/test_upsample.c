#include "kernels/op_plan.h"
#include "tests/kernels/harness.h"

static integers enlarged_shape(td_tensor x, pair scale) {
    pair size = plane_size(&x);
    return shape_with_planes(x, (pair){size.height * scale.height, size.width * scale.width});
}

/* The element of x under an element of its enlargement. */
static int64_t naive_index(int64_t index, td_tensor x, pair scale) {
    int64_t width = plane_size(&x).width, wide = width * scale.width;
    return index / wide / scale.height * width + index % wide / scale.width;
}

static call upsample_call(td_tensor x, pair scale) {
    return CALL("upsample_nearest", tensor_arg("x", x), pair_arg("scale", scale));
}

static void check_upsample(td_tensor x, pair scale) {
    td_tensor y = zeros(x.dtype, enlarged_shape(x, scale));
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++)
        set_element(y, i, get_element(x, naive_index(i, x, scale)));
    expect_result(upsample_call(x, scale), y, EXACT);
    free_tensors();
}

TEST(upsample_matches_the_reference) {
    for (int round = 0; round < 200; round++) {
        td_tensor x = sometimes_awkward(random_planes(random_dtype(true)));
        check_upsample(x, (pair){random_between(1, 4), random_between(1, 5)});
    }
}

TEST(upsample_takes_every_dtype) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT16; dtype++) {
        for (int64_t scale = 2; scale <= 5; scale++)
            check_upsample(random_tensor(dtype, SHAPE(2, 3, 70)), (pair){2, scale});
    }
}

TEST(scales_sweep_across_every_vector_length) {
    for (int64_t scale = 1; scale <= 66; scale++) {
        check_upsample(random_tensor(TD_UINT8, SHAPE(2, 35)), (pair){2, scale});
        check_upsample(random_tensor(random_dtype(false), SHAPE(3, 5)), (pair){scale, scale});
    }
}

TEST(upsample_splits_long_rows) {
    check_upsample(random_tensor(TD_FLOAT32, SHAPE(2, 2)), (pair){2, 100003});
    check_upsample(random_tensor(TD_FLOAT32, SHAPE(1, 100003)), (pair){2, 3});
    check_upsample(random_tensor(TD_FLOAT64, SHAPE(1, 200003)), (pair){2, 1});
    expect_bounded_work(upsample_call(shape_only(TD_UINT8, SHAPE(1, 1)), (pair){9, 1 << 30}), 0);
}

TEST(many_empty_planes_take_no_time) {
    int64_t planes = INT64_C(1) << 38;
    expect_result(CALL("upsample_nearest", tensor_arg("x", zeros(TD_FLOAT32, SHAPE(planes, 0, 1)))),
                  zeros(TD_FLOAT32, SHAPE(planes, 0, 2)), EXACT);
}

TEST(upsample_refuses) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 2));
    expect_refusal(upsample_call(x, (pair){0, 1}), TD_INVALID_ARGUMENT, "scale");
    expect_refusal(upsample_call(x, (pair){1 << 30, 1 << 30}), TD_TOO_LARGE, "result");
}

static call backward_call(td_tensor grad, pair scale) {
    return CALL("upsample_nearest_backward", tensor_arg("grad", grad), pair_arg("scale", scale));
}

static void check_backward(td_tensor x, pair scale, bool awkward) {
    td_tensor grad = random_tensor(x.dtype, enlarged_shape(x, scale));
    expect_adjoint(upsample_call(x, scale), x, backward_call(grad, scale), grad);
    if (awkward)
        sometimes_awkward(grad);
    td_tensor sums = zeros(TD_FLOAT64, shape_of(x));
    for (int64_t i = 0, count = td_tensor_count(&grad); i < count; i++) {
        int64_t source = naive_index(i, x, scale);
        set_element(sums, source, get_element(sums, source) + get_element(grad, i));
    }
    expect_result(backward_call(grad, scale), tensor_of(x.dtype, shape_of(x), sums.data), CLOSE);
    free_tensors();
}

TEST(backward_matches_the_reference) {
    for (int round = 0; round < 200; round++)
        check_backward(random_planes(random_dtype(false)),
                       (pair){random_between(1, 4), random_between(1, 5)}, true);
    for (int64_t scale = 6; scale <= 34; scale++)
        check_backward(random_tensor(random_dtype(false), SHAPE(3, 5)), (pair){scale, scale},
                       false);
}

TEST(backward_sums_large_blocks_as_a_tree) {
    const pair scales[] = {{256, 256}, {257, 2}, {1, 257}, {300, 513}, {2, 65537}};
    for (size_t i = 0; i < COUNT_OF(scales); i++)
        check_backward(random_tensor(random_dtype(false), SHAPE(2, 2, 3)), scales[i], false);
    int64_t all = INT64_C(1) << 40;
    expect_bounded_work(backward_call(shape_only(TD_FLOAT32, SHAPE(1, all)), (pair){1, all}),
                        (size_t)all / 60);
}

TEST(long_sums_do_not_stall) {
    int64_t count = (1 << 24) + 2;
    td_tensor sum =
        compute(backward_call(filled(TD_FLOAT32, SHAPE(count, 1), 1), (pair){count, 1}));
    assert_int_equal((int64_t)get_element(sum, 0), count);
    free_tensors();
}

TEST(backward_refuses_part_of_a_block) {
    expect_refusal(backward_call(zeros(TD_FLOAT32, SHAPE(3, 4)), (pair){2, 2}), TD_INVALID_ARGUMENT,
                   "multiple of the scale");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(upsample_matches_the_reference),
        cmocka_unit_test(upsample_takes_every_dtype),
        cmocka_unit_test(scales_sweep_across_every_vector_length),
        cmocka_unit_test(upsample_splits_long_rows),
        cmocka_unit_test(many_empty_planes_take_no_time),
        cmocka_unit_test(upsample_refuses),
        cmocka_unit_test(backward_matches_the_reference),
        cmocka_unit_test(backward_sums_large_blocks_as_a_tree),
        cmocka_unit_test(long_sums_do_not_stall),
        cmocka_unit_test(backward_refuses_part_of_a_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
