#include "tests/kernels/harness.h"

#include <math.h>

/* The range of each integer dtype. A long double holds every value of every dtype. */
static const struct {
    long double low, high;
} ranges[TD_DTYPE_END] = {
    [TD_UINT8] = {0, UINT8_MAX},         [TD_INT8] = {INT8_MIN, INT8_MAX},
    [TD_UINT16] = {0, UINT16_MAX},       [TD_INT16] = {INT16_MIN, INT16_MAX},
    [TD_INT32] = {INT32_MIN, INT32_MAX}, [TD_INT64] = {INT64_MIN, INT64_MAX},
};

static bool is_integer(td_dtype dtype) {
    return ranges[dtype].high > 0;
}

static call cast(td_tensor x, td_dtype dtype) {
    return CALL("cast", tensor_arg("x", x), text_arg("dtype", td_dtype_name(dtype)));
}

static long double naive_integer(long double x, td_dtype from, td_dtype to, bool truncate) {
    long double low = ranges[to].low, high = ranges[to].high, period = high - low + 1;
    if (truncate && is_integer(from))
        return fmodl(x, period) + period * ((fmodl(x, period) < low) - (fmodl(x, period) > high));
    return isnan(x) ? 0 : fminl(fmaxl(truncate ? truncl(x) : rintl(x), low), high);
}

static td_tensor naive_cast(td_tensor x, td_dtype dtype, bool truncate) {
    td_tensor y = zeros(dtype, shape_of(x));
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++) {
        long double exact =
            x.dtype == TD_INT64 ? (long double)((int64_t *)x.data)[i] : get_element(x, i);
        if (x.dtype == TD_BOOL8 || dtype == TD_BOOL8)
            exact = exact != 0;
        if (is_integer(dtype))
            exact = naive_integer(exact, x.dtype, dtype, truncate);
        if (dtype == TD_FLOAT32)
            ((float *)y.data)[i] = (float)exact;
        else if (dtype == TD_INT64)
            ((int64_t *)y.data)[i] = (int64_t)exact;
        else
            set_element(y, i, (double)exact);
    }
    return y;
}

static void expect_every_cast(td_tensor x) {
    for (td_dtype dtype = TD_FLOAT32; dtype < (td_dtype)TD_DTYPE_END; dtype++) {
        expect_result(cast(x, dtype), naive_cast(x, dtype, false), EXACT);
        if (is_integer(dtype))
            expect_result(with_arg(cast(x, dtype), bool_arg("truncate", true)),
                          naive_cast(x, dtype, true), EXACT);
    }
    free_tensors();
}

TEST(matches_the_reference) {
    for (int round = 0; round < 40; round++) {
        td_dtype dtype = (td_dtype)(TD_FLOAT32 + round % 10);
        td_tensor x = zeros(dtype, SHAPE(2, 3, 2, random_between(1, round < 10 ? 4 : 70)));
        bool is_float = !is_integer(dtype) && dtype != TD_BOOL8;
        for (size_t i = 0; i < td_tensor_bytes(&x); i++)
            ((uint8_t *)x.data)[i] = random_chance(0.3) ? 0 : (uint8_t)random_bits();
        for (int64_t i = 0; is_float && round < 30 && i < td_tensor_count(&x); i++)
            set_element(x, i, (double)random_between(-1200, 1200) / 4);
        expect_every_cast(x);
    }
}

/* Rounding decides at the middle between two, where a float64 must not be rounded twice. */
TEST(every_float16_and_the_ties_between_them) {
    td_tensor halves = zeros(TD_FLOAT16, SHAPE(1 << 16)), ties = zeros(TD_FLOAT64, SHAPE(0x7c00));
    for (int i = 0; i < 1 << 16; i++)
        ((uint16_t *)halves.data)[i] = (uint16_t)i;
    for (int i = 0; i < 0x7c00; i++) {
        double middle = (get_element(halves, i) + fmin(get_element(halves, i + 1), 65536)) / 2;
        set_element(ties, i, middle * (1 + 0x1p-40 * (double)random_between(-1, 1)));
    }
    td_tensor singles = naive_cast(halves, TD_FLOAT32, false);
    expect_result(cast(halves, TD_FLOAT32), singles, EXACT);
    expect_result(cast(singles, TD_FLOAT16), halves, EXACT);
    expect_result(cast(ties, TD_FLOAT16), naive_cast(ties, TD_FLOAT16, false), EXACT);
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
    /* Each lies far from the others, since a huge value changes the way of its neighbours. */
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT64; dtype++) {
        td_tensor x = random_tensor(dtype, SHAPE(2 * COUNT_OF(edges), 128));
        for (int64_t i = 0; i < x.shape[0]; i++)
            set_element(x, 128 * i + random_between(0, 63), i % 2 ? edges[i / 2] : -edges[i / 2]);
        expect_every_cast(x);
    }
}

/* By way of float64, 2^60 + 2^36 + 1 would be rounded twice, and to the wrong float32. */
TEST(integers_at_the_edges) {
    const int64_t one = 1;
    const int64_t edges[] = {256,       (one << 24) + 1, (one << 51) - 1,
                             one << 51, (one << 53) + 1, (one << 60) + (one << 36) + 1,
                             INT64_MAX};
    td_tensor x = random_tensor(TD_INT64, SHAPE(2 * COUNT_OF(edges), 128));
    for (int64_t i = 0; i < x.shape[0]; i++)
        ((int64_t *)x.data)[128 * i + random_between(0, 63)] =
            i % 2 ? edges[i / 2] : -edges[i / 2] - 1;
    expect_every_cast(x);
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
        cmocka_unit_test(matches_the_reference),
        cmocka_unit_test(every_float16_and_the_ties_between_them),
        cmocka_unit_test(floats_at_the_edges),
        cmocka_unit_test(integers_at_the_edges),
        cmocka_unit_test(refuses_an_unknown_dtype),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
