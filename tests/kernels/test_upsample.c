#include "kernels/plan.h"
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
        set_cell(y, i, cell(x, naive_index(i, x, scale)));
    expect_result(upsample_call(x, scale), y, EXACT);
    free_tensors();
}

TEST(upsample_matches_the_reference) {
    for (int round = 0; round < 200; round++) {
        td_tensor x = sometimes_awkward(random_planes(random_dtype(true)));
        check_upsample(x, (pair){random_between(1, 4), random_between(1, 5)});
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(upsample_matches_the_reference),
        cmocka_unit_test(scales_sweep_across_every_vector_length),
        cmocka_unit_test(upsample_splits_long_rows),
        cmocka_unit_test(many_empty_planes_take_no_time),
        cmocka_unit_test(upsample_refuses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
