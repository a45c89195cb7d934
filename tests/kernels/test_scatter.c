#include "tests/kernels/harness.h"

#include <math.h>

static const char *const reductions[] = {"none", "sum", "prod", "amax", "amin"};

static call scatter(td_tensor x, td_tensor indices, td_tensor updates, int64_t axis) {
    return CALL("scatter", tensor_arg("x", x), tensor_arg("indices", indices),
                tensor_arg("updates", updates), integer_arg("axis", axis));
}

static td_tensor random_integers(td_dtype dtype, integers shape, int64_t least, int64_t most) {
    td_tensor x = zeros(dtype, shape);
    for (int64_t i = 0; i < td_tensor_count(&x); i++)
        set_element(x, i, (double)random_between(least, most));
    return x;
}

/* With `shares_rows`, the indices are broadcast along their last axis. */
static void expect_scatter(td_dtype dtype, integers shape, integers taken, int axis, int reduce,
                           bool shares_rows) {
    const int64_t length = shape.items[axis], row = shares_rows ? taken.items[2] : 1;
    td_tensor x = random_integers(dtype, shape, -3, 3), y = zeros(dtype, shape);
    td_tensor updates = random_integers(dtype, taken, -2, 2);
    td_tensor indices =
        random_integers(reduce % 2 ? TD_INT32 : TD_INT64, taken, -length, length - 1);
    for (int64_t i = 0; i < td_tensor_count(&x); i++)
        set_element(y, i, get_element(x, i));
    for (int64_t i = 0; i < td_tensor_count(&updates); i++) {
        int64_t place[] = {i / taken.items[2] / taken.items[1], i / taken.items[2] % taken.items[1],
                           i % taken.items[2]};
        place[axis] = ((int64_t)get_element(indices, i / row * row) + length) % length;
        int64_t at = (place[0] * shape.items[1] + place[1]) * shape.items[2] + place[2];
        double old = get_element(y, at), new = get_element(updates, i);
        set_element(y, at,
                    VALUES(new, old + new, old * new, fmax(old, new), fmin(old, new))[reduce]);
    }
    const int64_t strides[] = {taken.items[1] * taken.items[2], taken.items[2], !shares_rows};
    call made = with_arg(scatter(x, indices, updates, axis), view_arg("indices", indices, strides));
    expect_result(with_arg(made, text_arg("reduce", reductions[reduce])), y, EXACT);
    free_tensors();
}

TEST(matches_the_reference) {
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT64, TD_INT32, TD_INT64};
    for (int round = 0; round < 120; round++) {
        integers shape = SHAPE(random_between(1, 4), random_between(1, 5), random_between(1, 40)),
                 taken = shape;
        for (int axis = 0; axis < 3; axis++)
            taken.items[axis] =
                axis == round % 3 ? random_between(0, 9) : random_between(1, shape.items[axis]);
        expect_scatter(dtypes[round % 4], shape, taken, round % 3, round % 5, random_chance(0.4));
    }
}

TEST(the_last_update_counts_over_several_rounds) {
    expect_scatter(TD_FLOAT32, SHAPE(1, 2, 9), SHAPE(1, 2, 150000), 2, 0, false);
    expect_scatter(TD_INT32, SHAPE(1, 9, 70), SHAPE(1, 2500, 70), 1, 0, true);
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2));
    expect_refusal(scatter(x, filled(TD_INT64, SHAPE(2), 2), x, 0), TD_INVALID_ARGUMENT,
                   "2 is out of range");
    expect_refusal(scatter(x, zeros(TD_INT64, SHAPE(3)), x, 0), TD_INVALID_ARGUMENT, "updates");
}

TEST(work_is_bounded) {
    const integers shapes[] = {SHAPE(1 << 24, 1), SHAPE(2, 1 << 24)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        td_tensor x = shape_only(TD_FLOAT32, shapes[i]);
        expect_bounded_work(scatter(x, shape_only(TD_INT32, shapes[i]), x, 0), 129 << 20);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference),
        cmocka_unit_test(the_last_update_counts_over_several_rounds),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
