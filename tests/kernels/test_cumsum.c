#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"
#include "tests/kernels/reference_lines.h"

#include <math.h>

static call cumsum(td_tensor x, int64_t axis) {
    return CALL("cumsum", tensor_arg("x", x), integer_arg("axis", axis));
}

/* The two lowest bits of `flags` are `exclusive` and `reverse`. */
static void expect_cumsum(td_tensor x, int axis, int flags) {
    bool exclusive = flags & 1, reverse = flags & 2;
    td_tensor y = zeros(x.dtype, shape_of(x));
    for (int64_t number = 0; number < line_count(x, axis); number++) {
        tensor_line line = line_at(x, axis, number);
        double sum = 0;
        for (int64_t i = 0; i < line.length; i++) {
            int64_t at = line.first + (reverse ? line.length - 1 - i : i) * line.stride;
            set_element(y, at, exclusive ? sum : sum + get_element(x, at));
            sum += get_element(x, at);
        }
    }
    call made = with_arg(cumsum(x, axis), bool_arg("exclusive", exclusive));
    expect_result(with_arg(made, bool_arg("reverse", reverse)), y,
                  x.dtype == TD_INT32 || x.dtype == TD_INT64 ? EXACT : CLOSE);
    free_tensors();
}

TEST(matches_the_reference) {
    for (int round = 0; round < 300; round++) {
        integers shape = random_shape();
        if (shape.count > 0)
            expect_cumsum(random_numbers(random_number_dtype(), shape),
                          (int)random_between(0, shape.count - 1), round);
    }
}

TEST(lines_of_several_chunks) {
    for (int flags = 0; flags < 4; flags++) {
        expect_cumsum(random_tensor(TD_FLOAT32, SHAPE(2, 2 * 16384 + flags)), 1, flags);
        expect_cumsum(random_numbers(TD_INT32, SHAPE(2, 16384 + flags, 3)), 1, flags);
    }
}

TEST(the_error_does_not_grow) {
    td_tensor x = filled(TD_FLOAT32, SHAPE(3000000), 0.1);
    assert_true(
        fabs(get_element(compute(cumsum(x, 0)), 2999999) / get_element(x, 0) / 3000000 - 1) < 1e-5);
    free_tensors();
}

TEST(refusals) {
    expect_refusal(cumsum(zeros(TD_FLOAT32, SHAPE(2)), 1), TD_INVALID_ARGUMENT, "no axis 1");
}

TEST(work_is_bounded) {
    const int64_t huge = INT64_C(1) << 36;
    /* A streamed result is computed whole. */
    const size_t arena = (size_t)huge * 2 * sizeof(float) + (64 << 20);
    for (int64_t axis = 0; axis < 2; axis++) {
        expect_bounded_work(cumsum(shape_only(TD_FLOAT32, SHAPE(2, huge)), axis), arena);
        expect_bounded_work(cumsum(shape_only(TD_FLOAT32, SHAPE(huge, 2)), axis), arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference),   cmocka_unit_test(lines_of_several_chunks),
        cmocka_unit_test(the_error_does_not_grow), cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
