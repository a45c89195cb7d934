#include "tests/kernels/harness.h"
#include "tests/kernels/reference_epilogue.h"
#include "tests/kernels/runner.h"

#include <math.h>

static td_tensor naive_linear(td_tensor x, td_tensor b) {
    int64_t k = b.shape[0], n = b.shape[1];
    integers shape = shape_of(x);
    shape.items[shape.count - 1] = n;
    td_tensor result = zeros(TD_FLOAT32, shape);
    const float *xs = x.data, *bs = b.data;
    for (int64_t i = 0, count = td_tensor_count(&result); i < count; i++) {
        double sum = 0;
        for (int64_t step = 0, row = i / n, column = i % n; step < k; step++)
            sum += (double)xs[row * k + step] * bs[step * n + column];
        set_element(result, i, sum);
    }
    return result;
}

/* Gives a call the weights `b`, packed on one instruction set, from either orientation. */
static call with_weights(call base, td_tensor b, isa set) {
    bool transpose = random_chance(0.5);
    td_tensor given =
        transpose ? compute(CALL("permute", tensor_arg("x", b), list_arg("axes", SHAPE(1, 0)))) : b;
    call pack = CALL("pack_matrix", tensor_arg("b", given), bool_arg("transpose", transpose));
    td_tensor packed;
    td_error error;
    if (!run_calls(&pack, 1, set, random_chance(0.5) ? RUN_WHOLE : RUN_SCATTERED, &packed, &error))
        fail_msg("%s: %s", describe_call(&pack), error.message);
    return with_arg(with_arg(base, tensor_arg("weight", packed)),
                    integer_arg("columns", b.shape[1]));
}

static call linear_of(td_tensor x) {
    return CALL("linear", tensor_arg("x", x));
}

static void expect_linear(call base, td_tensor b, td_tensor wanted, double tolerance) {
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        if (isa_available(set))
            expect_result_on(set, with_weights(base, b, set), wanted, tolerance);
    }
}

static void expect_random_linear(integers shape, int64_t n) {
    td_tensor x = random_tensor(TD_FLOAT32, shape);
    td_tensor b = random_tensor(TD_FLOAT32, SHAPE(shape.items[shape.count - 1], n));
    td_tensor wanted = naive_linear(x, b);
    call base = with_random_epilogue(linear_of(x), wanted, wanted.rank - 1);
    expect_linear(base, b, wanted, shape.items[shape.count - 1] > 100 ? 10 * LOOSE : LOOSE);
    expect_linear(linear_of(x), b, naive_linear(x, b), CLOSE);
    free_tensors();
}

TEST(matches_the_reference_at_every_small_size) {
    for (int64_t n = 0; n <= 70; n++)
        expect_random_linear(SHAPE(n % 19, n == 5 ? 0 : random_between(1, 110)), n);
}

TEST(takes_any_leading_axes) {
    expect_random_linear(SHAPE(50), 33);
    expect_random_linear(SHAPE(2, 1, 3, 50), 33);
    expect_random_linear(SHAPE(2, 4, 5, 49), 20);
    expect_random_linear(SHAPE(3, 1, 1), 1);
}

TEST(matches_the_reference_across_blocks) {
    expect_random_linear(SHAPE(9, 769), 70);
    expect_random_linear(SHAPE(2, 1600), 130);
    expect_random_linear(SHAPE(27, 800), 40);
    expect_random_linear(SHAPE(95, 50), 100);
    expect_random_linear(SHAPE(400, 50), 40);
    expect_random_linear(SHAPE(17, 96), 600);
    expect_random_linear(SHAPE(2, 33000), 3);
}

/* Multiplies each row (axis 0) or column (axis 1) of a matrix by its factor, to the given power. */
static void scale_along(td_tensor matrix, int axis, td_tensor factors, int power) {
    for (int64_t i = 0, count = td_tensor_count(&matrix); i < count; i++) {
        int64_t index = axis == 0 ? i / matrix.shape[1] : i % matrix.shape[1];
        set_element(matrix, i, get_element(matrix, i) * pow(get_element(factors, index), power));
    }
}

static td_tensor random_magnitudes(int64_t count, double decades) {
    td_tensor factors = random_tensor(TD_FLOAT64, SHAPE(count));
    for (int64_t i = 0; i < count; i++)
        set_element(factors, i, pow(10, get_element(factors, i) / 2 * decades));
    return factors;
}

TEST(keeps_its_digits_whatever_the_sizes_of_rows_features_and_columns) {
    enum { M = 20, K = 200, N = 40 };
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(M, K)),
              b = random_tensor(TD_FLOAT32, SHAPE(K, N));
    td_tensor wanted = naive_linear(x, b), rows = random_magnitudes(M, 22);
    td_tensor features = random_magnitudes(K, 6), columns = random_magnitudes(N, 6);
    scale_along(x, 0, rows, 1);
    scale_along(x, 1, features, 1);
    scale_along(b, 0, features, -1);
    scale_along(b, 1, columns, 1);
    td_tensor got = compute(with_weights(linear_of(x), b, isa_best()));
    scale_along(got, 0, rows, -1);
    scale_along(got, 1, columns, -1);
    for (int64_t i = 0; i < td_tensor_count(&got); i++)
        assert_true(fabs(get_element(got, i) - get_element(wanted, i)) < CLOSE * sqrt(K) * 4);
    free_tensors();
}

TEST(keeps_its_digits_beside_outliers_and_offsets) {
    enum { K = 768 };
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(3, K)),
              b = random_tensor(TD_FLOAT32, SHAPE(K, 64));
    for (int64_t k = 0; k < K; k++) {
        set_element(x, k, get_element(x, k) + 100);
        set_element(x, K + k, k >= K - 48 && k % 4 == 0 ? 800 : get_element(x, K + k));
    }
    expect_linear(linear_of(x), b, naive_linear(x, b), CLOSE);
    free_tensors();
}

TEST(keeps_infinities_and_nan_in_their_rows_and_columns) {
    enum { M = 11, K = 100, N = 70 };
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(M, K)),
              b = random_tensor(TD_FLOAT32, SHAPE(K, N));
    set_element(x, 2 * K + 1, INFINITY);
    set_element(x, 9 * K + 99, NAN);
    expect_linear(linear_of(x), b, naive_linear(x, b), CLOSE);
    set_element(b, 3 * N + 40, -INFINITY);
    set_element(b, 20 * N + 69, NAN);
    expect_linear(linear_of(x), b, naive_linear(x, b), CLOSE);
    free_tensors();
}

TEST(gives_exact_zeros_for_zero_rows_and_columns) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(3, 96));
    td_tensor b = random_tensor(TD_FLOAT32, SHAPE(96, 32)),
              wanted = zeros(TD_FLOAT32, SHAPE(3, 32));
    expect_linear(linear_of(zeros(TD_FLOAT32, shape_of(x))), b, wanted, EXACT);
    expect_linear(linear_of(x), zeros(TD_FLOAT32, shape_of(b)), wanted, EXACT);
    free_tensors();
}

TEST(takes_nothing_from_an_input_with_a_weight_of_zero) {
    enum { M = 30, K = 128 };
    td_tensor x = zeros(TD_FLOAT32, SHAPE(M, K)), identity = zeros(TD_FLOAT32, SHAPE(K, K));
    for (int64_t i = 0; i < td_tensor_count(&x); i++)
        set_element(x, i, i % K == 0 ? 1.7e9 : (double)random_between(0, 250000));
    for (int64_t k = 0; k < K; k++)
        set_element(identity, k * K + k, 1);
    expect_linear(linear_of(x), identity, x, EXACT);
    free_tensors();
}

TEST(gives_a_row_the_same_bits_in_any_batch) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(29, 800));
    td_tensor b = random_tensor(TD_FLOAT32, SHAPE(800, 100));
    set_element(x, 5, INFINITY);
    expect_batch_invariant(with_weights(linear_of(x), b, isa_best()));
    free_tensors();
}

TEST(refuses_arguments_that_do_not_fit) {
    td_tensor three = zeros(TD_FLOAT32, SHAPE(3));
    call made = with_weights(linear_of(zeros(TD_FLOAT32, SHAPE(2, 4))),
                             zeros(TD_FLOAT32, SHAPE(4, 5)), isa_best());
    expect_refusal(with_arg(made, tensor_arg("x", three)), TD_INVALID_ARGUMENT, "weight:");
    expect_refusal(with_arg(made, tensor_arg("bias", three)), TD_INVALID_ARGUMENT, "bias:");
    expect_refusal(with_arg(made, tensor_arg("scale", three)), TD_INVALID_ARGUMENT, "scale:");
    expect_refusal(with_arg(made, tensor_arg("residual", three)), TD_INVALID_ARGUMENT, "residual:");
    expect_refusal(CALL("pack_matrix", tensor_arg("b", zeros(TD_FLOAT32, SHAPE(1, 2, 2)))),
                   TD_INVALID_ARGUMENT, "expected a matrix");
    free_tensors();
}

TEST(bounds_the_work_of_extreme_shapes) {
    static const int64_t sizes[][3] = {
        {1 << 30, 100, 100}, {1, 1 << 22, 100}, {500, 4096, 1 << 18}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        int64_t m = sizes[i][0], k = sizes[i][1], n = sizes[i][2];
        call pack = CALL("pack_matrix", tensor_arg("b", shape_only(TD_FLOAT32, SHAPE(k, n))));
        expect_bounded_work(pack, SIZE_MAX);
        struct plan *plan = plan_calls(&pack, 1, (compile_options){0});
        expect_bounded_work(CALL("linear", tensor_arg("x", shape_only(TD_FLOAT32, SHAPE(m, k))),
                                 tensor_arg("weight", plan->outputs[0]), integer_arg("columns", n)),
                            1 << 20);
        plan_destroy(plan);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference_at_every_small_size),
        cmocka_unit_test(takes_any_leading_axes),
        cmocka_unit_test(matches_the_reference_across_blocks),
        cmocka_unit_test(keeps_its_digits_whatever_the_sizes_of_rows_features_and_columns),
        cmocka_unit_test(keeps_its_digits_beside_outliers_and_offsets),
        cmocka_unit_test(keeps_infinities_and_nan_in_their_rows_and_columns),
        cmocka_unit_test(gives_exact_zeros_for_zero_rows_and_columns),
        cmocka_unit_test(takes_nothing_from_an_input_with_a_weight_of_zero),
        cmocka_unit_test(gives_a_row_the_same_bits_in_any_batch),
        cmocka_unit_test(refuses_arguments_that_do_not_fit),
        cmocka_unit_test(bounds_the_work_of_extreme_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
