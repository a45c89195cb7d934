#include "tests/kernels/harness.h"

#include <math.h>

static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT64, TD_UINT8, TD_INT64};

static call cast(td_tensor x, td_dtype dtype) {
    return CALL("cast", tensor_arg("x", x), text_arg("dtype", td_dtype_name(dtype)));
}

/* A long double holds every value of every dtype. */
static td_tensor naive_cast(td_tensor x, td_dtype dtype) {
    td_tensor y = zeros(dtype, shape_of(x));
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++) {
        long double exact = x.dtype == TD_INT64 ? (long double)((int64_t *)x.data)[i] : cell(x, i);
        long double whole = isnan(exact) ? 0 : rintl(exact);
        if (dtype == TD_FLOAT32)
            ((float *)y.data)[i] = (float)exact;
        else if (dtype == TD_FLOAT64)
            ((double *)y.data)[i] = (double)exact;
        else if (dtype == TD_UINT8)
            ((uint8_t *)y.data)[i] = (uint8_t)fminl(fmaxl(whole, 0), UINT8_MAX);
        else
            ((int64_t *)y.data)[i] = (int64_t)fminl(fmaxl(whole, INT64_MIN), INT64_MAX);
    }
    return y;
}

static void expect_every_cast(td_tensor x) {
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        expect_result(cast(x, dtypes[i]), naive_cast(x, dtypes[i]), EXACT);
    free_tensors();
}

TEST(matches_the_reference) {
    for (int round = 0; round < 160; round++) {
        td_tensor x = random_planes(dtypes[round % 4]);
        for (int64_t i = 0, count = td_tensor_count(&x); x.dtype != TD_UINT8 && i < count; i++)
            set_cell(x, i, (double)random_between(-1200, 1200) / 4);
        expect_every_cast(sometimes_awkward(x));
    }
}

TEST(floats_at_the_edges) {
    static const double edges[] = {0.5,        0.49999999999999994,
                                   1.5,        254.5,
                                   255.5,      0x1p23 - 0.5,
                                   0x1p31,     0x1p51 - 0.25,
                                   0x1p51,     0x1p51 + 1.5,
                                   0x1p52 + 1, 0x1p63 - 1024,
                                   0x1p63,     1e300,
                                   1e-310,     INFINITY,
                                   NAN};
    for (size_t i = 0; i < 4 * COUNT_OF(edges); i++) {
        td_tensor x = random_tensor(dtypes[i % 2], SHAPE(100));
        set_cell(x, random_between(0, 99), i % 4 < 2 ? edges[i / 4] : -edges[i / 4]);
        expect_every_cast(x);
    }
}

/* By way of float64, 2^60 + 2^36 + 1 would be rounded twice, and to the wrong float32. */
TEST(integers_at_the_edges) {
    const int64_t one = 1;
    const int64_t edges[] = {256,       (one << 24) + 1, (one << 51) - 1,
                             one << 51, (one << 53) + 1, (one << 60) + (one << 36) + 1,
                             INT64_MAX};
    for (size_t i = 0; i < 2 * COUNT_OF(edges); i++) {
        td_tensor x = random_tensor(TD_INT64, SHAPE(100));
        ((int64_t *)x.data)[random_between(0, 99)] = i % 2 ? edges[i / 2] : -edges[i / 2] - 1;
        expect_every_cast(x);
    }
}

TEST(refuses_an_unknown_dtype) {
    expect_refusal(
        with_arg(cast(zeros(TD_UINT8, SHAPE(2)), TD_UINT8), text_arg("dtype", "complex64")),
        TD_INVALID_ARGUMENT, "complex64");
}

TEST(work_is_bounded) {
    expect_bounded_work(cast(shape_only(TD_UINT8, SHAPE(INT64_C(1) << 40)), TD_FLOAT64), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference), cmocka_unit_test(floats_at_the_edges),
        cmocka_unit_test(integers_at_the_edges), cmocka_unit_test(refuses_an_unknown_dtype),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
