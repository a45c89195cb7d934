/* argmax, argmin and topk. */
#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"
#include "tests/kernels/reference_lines.h"

#include <math.h>
#include <stdlib.h>

static call search(const char *op, td_tensor x, int64_t axis) {
    return CALL(op, tensor_arg("x", x), integer_arg("axis", axis));
}

static call topk(td_tensor x, int64_t k, int64_t axis) {
    return with_arg(search("topk", x, axis), integer_arg("k", k));
}

/* NaN is above every number. */
static int compare_values(double a, double b) {
    return isnan(a) || isnan(b) ? (isnan(a) != 0) - (isnan(b) != 0) : (a > b) - (a < b);
}

static void expect_argmax(td_tensor x, int axis) {
    bool largest = random_chance(0.5), last = random_chance(0.5), keepdims = random_chance(0.5);
    integers shape = {0};
    for (int i = 0; i < x.rank; i++) {
        if (i != axis || keepdims)
            shape.items[shape.count++] = i == axis ? 1 : x.shape[i];
    }
    td_tensor y = zeros(TD_INT64, shape);
    for (int64_t number = 0; number < line_count(x, axis); number++) {
        tensor_line line = line_at(x, axis, number);
        double best = -INFINITY;
        for (int64_t i = 0; i < line.length; i++) {
            double value = get_element(x, line.first + i * line.stride) * (largest ? 1 : -1);
            if (compare_values(value, best) >= (last ? 0 : 1)) {
                best = value;
                set_element(y, number, (double)i);
            }
        }
    }
    call made = with_arg(search(largest ? "argmax" : "argmin", x, axis), bool_arg("last", last));
    made = with_arg(made, bool_arg("keepdims", keepdims));
    expect_result(random_chance(0.5) ? in_model(made) : made, y, EXACT);
    free_tensors();
}

typedef struct {
    double value;
    int64_t index;
    int direction;
} entry;

static int by_rank(const void *left, const void *right) {
    const entry *a = left, *b = right;
    int order = compare_values(b->value, a->value) * a->direction;
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static void expect_topk(td_tensor x, int64_t k, int axis, bool largest) {
    integers shape = shape_of(x);
    shape.items[axis] = k;
    td_tensor values = zeros(x.dtype, shape), indices = zeros(TD_INT64, shape);
    entry *entries = test_calloc((size_t)x.shape[axis] + 1, sizeof *entries);
    for (int64_t number = 0; number < line_count(x, axis); number++) {
        tensor_line from = line_at(x, axis, number), to = line_at(values, axis, number);
        for (int64_t i = 0; i < from.length; i++)
            entries[i] = (entry){get_element(x, from.first + i * from.stride), i, largest ? 1 : -1};
        qsort(entries, (size_t)from.length, sizeof *entries, by_rank);
        for (int64_t i = 0; i < k; i++) {
            set_element(values, to.first + i * to.stride, entries[i].value);
            set_element(indices, to.first + i * to.stride, (double)entries[i].index);
        }
    }
    test_free(entries);
    expect_results(with_arg(topk(x, k, axis), bool_arg("largest", largest)), values, indices,
                   EXACT);
    free_tensors();
}

TEST(argmax_matches_the_reference) {
    for (int round = 0; round < 400; round++) {
        integers shape = random_shape();
        int axis = (int)random_between(0, larger(shape.count - 1, 0));
        if (shape.count > 0 && shape.items[axis] > 0)
            expect_argmax(random_numbers(random_number_dtype(), shape), axis);
    }
}

TEST(argmax_of_long_lines) {
    for (int round = 0; round < 6; round++) {
        expect_argmax(random_numbers(random_number_dtype(), SHAPE(150001)), 0);
        expect_argmax(random_numbers(random_number_dtype(), SHAPE(9001, 3)), 0);
    }
    for (int round = 0; round < 8; round++)
        expect_argmax(filled(TD_INT32, SHAPE(2, 70), round % 2 ? INT32_MIN : INT32_MAX), 1);
}

TEST(topk_matches_the_reference) {
    for (int round = 0; round < 200; round++) {
        integers shape = round % 4 ? random_shape() : SHAPE(2, random_between(30, 900));
        int axis = round % 4 ? (int)random_between(0, larger(shape.count - 1, 0)) : 1;
        if (shape.count > 0)
            expect_topk(random_numbers(random_number_dtype(), shape),
                        random_between(0, shape.items[axis]) >> random_between(0, 2), axis,
                        random_chance(0.5));
    }
}

TEST(topk_merges_the_chunks_of_long_lines) {
    expect_topk(random_numbers(TD_FLOAT32, SHAPE(2, 8193)), 8193, 1, true);
    expect_topk(random_numbers(TD_INT64, SHAPE(17000, 2)), 9000, 0, false);
    expect_topk(random_numbers(TD_FLOAT64, SHAPE(30000)), 5, 0, false);
    expect_topk(random_tensor(TD_FLOAT32, SHAPE(65 * 8192 + 7)), 40, 0, true);
}

TEST(both_zeros_are_equal) {
    td_tensor x = tensor_of(TD_FLOAT32, SHAPE(3), VALUES(-0.0, 0.0, -0.0));
    expect_result(search("argmax", x, 0), zeros(TD_INT64, (integers){0}), EXACT);
    expect_topk(x, 3, 0, true);
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 0));
    expect_refusal(search("argmax", x, 1), TD_INVALID_ARGUMENT, "empty");
    expect_refusal(search("argmin", x, 2), TD_INVALID_ARGUMENT, "no axis 2");
    expect_refusal(topk(x, 3, 0), TD_INVALID_ARGUMENT, "k: expected at most");
    expect_refusal(topk(x, -1, 0), TD_INVALID_ARGUMENT, "k: ");
}

TEST(work_is_bounded) {
    const int64_t huge = INT64_C(1) << 36;
    td_tensor wide = shape_only(TD_FLOAT32, SHAPE(2, huge));
    td_tensor tall = shape_only(TD_FLOAT32, SHAPE(huge, 2));
    expect_bounded_work(search("argmax", wide, 0), 0);
    expect_bounded_work(search("argmax", wide, 1), 64 << 20);
    expect_bounded_work(search("argmax", tall, 0), 64 << 20);
    expect_bounded_work(search("argmax", tall, 1), 0);
    expect_bounded_work(topk(wide, 3, 1), (size_t)1 << 30);
    expect_bounded_work(topk(shape_only(TD_FLOAT32, SHAPE(1 << 28)), 1 << 28, 0), (size_t)16 << 30);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(argmax_matches_the_reference),
        cmocka_unit_test(argmax_of_long_lines),
        cmocka_unit_test(topk_matches_the_reference),
        cmocka_unit_test(topk_merges_the_chunks_of_long_lines),
        cmocka_unit_test(both_zeros_are_equal),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
