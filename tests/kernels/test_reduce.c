/* sum, mean and the other reductions over a set of axes. */
#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"
#include "tests/kernels/reference_lines.h"

#include <math.h>

typedef enum { SUM, MEAN, AMAX, AMIN, L1_NORM, L2_NORM, SUM_SQUARES, PROD, KINDS } kind;

static const char *const names[] = {"sum",     "mean",    "amax",        "amin",
                                    "l1_norm", "l2_norm", "sum_squares", "prod"};

static call reduce(kind which, td_tensor x, integers axes) {
    return CALL(names[which], tensor_arg("x", x), list_arg("axes", axes));
}

static double combine(kind which, double total, double x) {
    if (which == AMAX || which == AMIN)
        return isnan(x) || (which == AMAX ? x > total : x < total) ? x : total;
    if (which == PROD)
        return total * x;
    return total + (which == L1_NORM ? fabs(x) : which >= L2_NORM ? x * x : x);
}

/* With the reduced axes kept. */
static td_tensor naive_reduce(kind which, td_tensor x, integers axes) {
    integers whole = shape_of(x), shape = whole;
    for (int i = 0; i < axes.count; i++)
        shape.items[(axes.items[i] + x.rank) % x.rank] = 1;
    double empty = which == AMAX ? -INFINITY : which == AMIN ? INFINITY : (double)(which == PROD);
    td_tensor totals = filled(TD_FLOAT64, shape, empty), y = zeros(x.dtype, shape);
    double *total = totals.data;
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++) {
        int64_t at = broadcast_index(shape, whole, i);
        total[at] = combine(which, total[at], get_element(x, i));
    }
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
        int64_t size = td_tensor_count(&x) / count;
        double value = which == MEAN      ? total[i] / (double)size
                       : which == L2_NORM ? sqrt(total[i])
                                          : total[i];
        set_element(y, i, x.dtype == TD_FLOAT32 || x.dtype == TD_FLOAT64 ? value : trunc(value));
    }
    return y;
}

static td_tensor without_axes(td_tensor y, integers axes) {
    td_tensor kept = y;
    kept.rank = 0;
    for (int axis = 0; axis < y.rank; axis++) {
        bool is_reduced = false;
        for (int i = 0; i < axes.count; i++)
            is_reduced |= (axes.items[i] + y.rank) % y.rank == axis;
        if (!is_reduced)
            kept.shape[kept.rank++] = y.shape[axis];
    }
    return kept;
}

/* Mostly 1 and -1, with so few 2s that no product overflows. */
static td_tensor random_factors(td_dtype dtype, integers shape) {
    td_tensor x = zeros(dtype, shape);
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++)
        set_element(x, i, random_chance(8.0 / (double)count) ? 2 : random_chance(0.5) ? 1 : -1);
    return x;
}

static void expect_reduction(kind which, td_dtype dtype, integers shape, integers axes) {
    td_tensor x = (which == PROD ? random_factors : random_numbers)(dtype, shape);
    bool keepdims = random_chance(0.5), is_float = dtype == TD_FLOAT32 || dtype == TD_FLOAT64;
    call made = with_arg(reduce(which, x, axes), bool_arg("keepdims", keepdims));
    td_tensor y = naive_reduce(which, x, axes);
    expect_result(random_chance(0.5) ? in_model(made) : made, keepdims ? y : without_axes(y, axes),
                  is_float && which != AMAX && which != AMIN ? LOOSE : EXACT);
    free_tensors();
}

TEST(matches_the_reference) {
    for (int round = 0; round < 500; round++) {
        integers shape = random_shape(), axes = {0};
        td_tensor like = shape_only(TD_FLOAT32, shape);
        for (int axis = 0; axis < shape.count; axis++) {
            if (random_chance(0.4))
                axes.items[axes.count++] = random_chance(0.5) ? axis : axis - shape.count;
        }
        if (axes.count > 0)
            expect_reduction((kind)(round % KINDS),
                             td_tensor_count(&like) ? random_number_dtype() : TD_FLOAT32, shape,
                             axes);
    }
}

TEST(long_axes_are_split) {
    for (kind which = SUM; which < KINDS; which++) {
        td_dtype dtype = which % 2 ? TD_FLOAT32 : which % 4 ? TD_FLOAT64 : TD_INT64;
        expect_reduction(which, dtype, SHAPE(2, 30011), SHAPE(1));
        expect_reduction(which, dtype, SHAPE(140, 2, 150), SHAPE(0, 2));
        expect_reduction(which, dtype, SHAPE(3, 2, 4100), SHAPE(0, 2));
        expect_reduction(which, dtype, SHAPE(20011, 3), SHAPE(0));
        expect_reduction(which, dtype, SHAPE(1, 70, 30, 29), SHAPE(2, 3));
    }
}

TEST(no_axes_means_all) {
    td_tensor x = tensor_of(TD_INT32, SHAPE(2, 2), VALUES(1, 2, 3, -9));
    expect_result(CALL("sum", tensor_arg("x", x)), filled(TD_INT32, (integers){0}, -3), EXACT);
    expect_result(CALL("l1_norm", tensor_arg("x", filled(TD_FLOAT32, (integers){0}, -2))),
                  filled(TD_FLOAT32, (integers){0}, 2), EXACT);
}

TEST(empty_sets_of_integers) {
    static const double wanted[KINDS] = {[AMAX] = INT32_MIN, [AMIN] = INT32_MAX, [PROD] = 1};
    for (kind which = SUM; which < KINDS; which++)
        expect_result(reduce(which, zeros(TD_INT32, SHAPE(3, 0)), SHAPE(1)),
                      filled(TD_INT32, SHAPE(3), wanted[which]), EXACT);
}

TEST(booleans) {
    for (int round = 0; round < 40; round++) {
        kind which = round % 2 ? AMAX : AMIN;
        integers axes = SHAPE(random_between(0, 1));
        td_tensor x = zeros(TD_BOOL8, SHAPE(random_between(1, 150), random_between(1, 150)));
        for (int64_t i = 0; i < td_tensor_count(&x); i++)
            set_element(x, i, random_chance(0.01) == (which == AMAX));
        td_tensor y = without_axes(naive_reduce(which, x, axes), axes);
        for (int64_t i = 0; i < td_tensor_count(&x); i++)
            ((uint8_t *)x.data)[i] *= (uint8_t)random_between(1, 255);
        expect_result(reduce(which, x, axes), y, EXACT);
    }
    td_tensor none = zeros(TD_BOOL8, SHAPE(0, 2));
    expect_result(reduce(AMAX, none, SHAPE(0)), filled(TD_BOOL8, SHAPE(2), false), EXACT);
    expect_result(reduce(AMIN, none, SHAPE(0)), filled(TD_BOOL8, SHAPE(2), true), EXACT);
}

TEST(the_error_of_a_sum_does_not_grow) {
    td_tensor x = filled(TD_FLOAT32, SHAPE(2000000, 2), 0.1);
    assert_true(fabs(get_element(compute(reduce(MEAN, x, SHAPE(0))), 1) / get_element(x, 0) - 1) <
                2e-6);
    assert_true(
        fabs(get_element(compute(reduce(MEAN, x, SHAPE(0, 1))), 0) / get_element(x, 0) - 1) < 2e-6);
    free_tensors();
}

static td_tensor mean_in_batch(argument x, int64_t axis) {
    call made = in_model(CALL("mean", x, list_arg("axes", SHAPE(axis))));
    made.batch_invariant = true;
    return compute(made);
}

static void expect_sequence_first_invariant(int64_t length, int64_t features) {
    enum { SAMPLES = 5 };
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(length, SAMPLES, features)), batch_first = x;
    batch_first.shape[0] = SAMPLES;
    batch_first.shape[1] = length;
    const int64_t strides[TD_MAX_RANK] = {features, SAMPLES * features, 1};
    td_tensor together = mean_in_batch(tensor_arg("x", x), 0);
    td_tensor transposed = mean_in_batch(view_arg("x", batch_first, strides), 1);
    assert_memory_equal(transposed.data, together.data, td_tensor_bytes(&together));
    td_tensor first = zeros(TD_FLOAT32, SHAPE(length, 1, features));
    for (int64_t i = 0; i < length * features; i++)
        set_element(first, i, get_element(x, i / features * SAMPLES * features + i % features));
    td_tensor alone = mean_in_batch(tensor_arg("x", first), 0);
    assert_memory_equal(alone.data, together.data, td_tensor_bytes(&alone));
    free_tensors();
}

TEST(the_samples_may_lie_within_the_reduced_axis) {
    expect_sequence_first_invariant(77, 8);
    expect_sequence_first_invariant(200, 32);
    expect_sequence_first_invariant(3000, 100);
}

TEST(a_sample_does_not_depend_on_its_batch) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(5, 24, 60, 60));
    expect_batch_invariant(reduce(MEAN, x, SHAPE(2, 3)));
    expect_batch_invariant(reduce(SUM, x, SHAPE(1, 2)));
    expect_batch_invariant(reduce(L2_NORM, x, SHAPE(1, 2, 3)));
    free_tensors();
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 3));
    expect_refusal(reduce(SUM, x, SHAPE(2)), TD_INVALID_ARGUMENT, "no axis 2");
    expect_refusal(reduce(SUM, x, SHAPE(1, -1)), TD_INVALID_ARGUMENT, "twice");
}

TEST(work_is_bounded) {
    const int64_t huge = INT64_C(1) << 36;
    for (kind which = MEAN; which <= AMAX; which++) {
        expect_bounded_work(reduce(which, shape_only(TD_FLOAT32, SHAPE(2, huge)), SHAPE(1)),
                            32 << 20);
        expect_bounded_work(reduce(which, shape_only(TD_INT64, SHAPE(huge, 3)), SHAPE(0)),
                            64 << 20);
        expect_bounded_work(reduce(which, shape_only(TD_FLOAT32, SHAPE(huge, 2, 2)), SHAPE(1)), 0);
        expect_bounded_work(
            reduce(which, shape_only(TD_FLOAT32, SHAPE(huge / 4, 2, 2, 2)), SHAPE(0, 2)), 64 << 20);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference),
        cmocka_unit_test(long_axes_are_split),
        cmocka_unit_test(no_axes_means_all),
        cmocka_unit_test(empty_sets_of_integers),
        cmocka_unit_test(booleans),
        cmocka_unit_test(the_error_of_a_sum_does_not_grow),
        cmocka_unit_test(the_samples_may_lie_within_the_reduced_axis),
        cmocka_unit_test(a_sample_does_not_depend_on_its_batch),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
