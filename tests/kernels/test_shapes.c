/* reshape, permute, concat, slice and expand, and the copies that end them. */
#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"

static td_dtype any_dtype(void) {
    return (td_dtype)random_between(TD_FLOAT32, TD_DTYPE_END - 1);
}

static call reshape(td_tensor x, integers shape) {
    return CALL("reshape", tensor_arg("x", x), list_arg("shape", shape));
}

static call permute(td_tensor x, integers axes) {
    return CALL("permute", tensor_arg("x", x), list_arg("axes", axes));
}

static call concat(td_tensor a, td_tensor b, int64_t axis) {
    return CALL("concat", tensor_arg("a", a), tensor_arg("b", b), integer_arg("axis", axis));
}

static call slice(td_tensor x, int64_t axis, int64_t start, int64_t stop) {
    return CALL("slice", tensor_arg("x", x), integer_arg("axis", axis), integer_arg("start", start),
                integer_arg("stop", stop));
}

static void expect_permutation(td_dtype dtype, integers shape, integers axes) {
    td_tensor x = random_tensor(dtype, shape);
    int64_t strides[TD_MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)(axes.items[i] + x.rank) % x.rank;
        shape.items[i] = x.shape[axis];
        strides[i] = td_axes_count(&x, axis + 1, x.rank);
    }
    td_tensor y = zeros(dtype, shape);
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
        int64_t source = 0, rest = i;
        for (int axis = y.rank - 1; axis >= 0; rest /= y.shape[axis--])
            source += rest % y.shape[axis] * strides[axis];
        set_element(y, i, get_element(x, source));
    }
    expect_result(permute(x, axes), y, EXACT);
    free_tensors();
}

static td_tensor naive_slice(td_tensor x, int axis, int64_t start, int64_t stop) {
    integers shape = shape_of(x);
    shape.items[axis] = stop - start;
    td_tensor y = zeros(x.dtype, shape);
    int64_t inner = td_axes_count(&x, axis + 1, x.rank), row = (stop - start) * inner;
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++)
        set_element(y, i, get_element(x, (i / row * x.shape[axis] + start) * inner + i % row));
    return y;
}

TEST(permute_matches_the_reference) {
    for (int round = 0; round < 500; round++) {
        integers shape = random_shape(), axes = {.count = shape.count};
        for (int i = 0; i < axes.count; i++) {
            int64_t other = random_between(0, i);
            axes.items[i] = axes.items[other];
            axes.items[other] = random_chance(0.8) ? i : i - axes.count;
        }
        expect_permutation(any_dtype(), shape, axes);
    }
}

TEST(transposes_at_the_edges_of_patches_and_blocks) {
    static const int64_t lengths[] = {2, 3, 4, 5, 8, 15, 16, 17, 31, 32, 33, 64, 65, 129};
    for (size_t i = 0; i < COUNT_OF(lengths) * COUNT_OF(lengths); i++) {
        integers shape = SHAPE(lengths[i / COUNT_OF(lengths)], lengths[i % COUNT_OF(lengths)]);
        expect_permutation(TD_UINT8, shape, SHAPE(1, 0));
        expect_permutation(random_dtype(false), shape, SHAPE(1, 0));
    }
    expect_permutation(TD_UINT8, SHAPE(512, 512), SHAPE(1, 0));
    expect_permutation(TD_FLOAT32, SHAPE(128, 3, 256), SHAPE(2, 1, 0));
    for (int64_t channels = 2; channels <= 5; channels++) {
        expect_permutation(TD_UINT8, SHAPE(70, 131, channels), SHAPE(2, 0, 1));
        expect_permutation(TD_UINT8, SHAPE(channels, 70, 131), SHAPE(1, 2, 0));
    }
}

/* A streamed result then has blocks of one row, or none. */
TEST(transposes_to_rows_as_large_as_a_group) {
    expect_permutation(TD_INT64, SHAPE(1 << 19, 2), SHAPE(1, 0));
    expect_permutation(TD_INT64, SHAPE((1 << 19) + 1, 2), SHAPE(1, 0));
}

TEST(slices_match_the_reference_and_concat_rejoins_them) {
    for (int round = 0; round < 400; round++) {
        td_tensor x = random_tensor(any_dtype(), round % 100 ? random_shape() : SHAPE(3, 20000));
        if (x.rank == 0)
            continue;
        int axis = (int)random_between(0, x.rank - 1), named = round % 2 ? axis : axis - x.rank;
        int64_t length = x.shape[axis], cut = random_between(0, length),
                stop = random_between(cut, length);
        expect_result(slice(x, named, cut, stop), naive_slice(x, axis, cut, stop), EXACT);
        expect_result(
            concat(naive_slice(x, axis, 0, cut), naive_slice(x, axis, cut, length), named), x,
            EXACT);
        free_tensors();
    }
}

TEST(a_step_takes_every_so_many_from_either_end) {
    td_tensor x = tensor_of(TD_INT16, SHAPE(8), VALUES(0, 1, 2, 3, 4, 5, 6, 7));
    expect_result(with_arg(slice(x, 0, 1, 6), integer_arg("step", 3)),
                  tensor_of(TD_INT16, SHAPE(2), VALUES(1, 4)), EXACT);
    expect_result(with_arg(slice(x, 0, 1, 7), integer_arg("step", -2)),
                  tensor_of(TD_INT16, SHAPE(3), VALUES(6, 4, 2)), EXACT);
    expect_result(with_arg(slice(x, 0, 2, 7), integer_arg("step", -TD_MAX_COUNT)),
                  filled(TD_INT16, SHAPE(1), 6), EXACT);
    expect_refusal(with_arg(slice(x, 0, 1, 6), integer_arg("step", 0)), TD_INVALID_ARGUMENT,
                   "step");
}

TEST(concat_takes_a_list) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(3, 40, 5)), parts[40];
    for (int64_t i = 0; i < 40; i++)
        parts[i] = naive_slice(x, 1, i, i + 1);
    call joined = CALL("concat", tensors_arg("tensors", parts, 40), integer_arg("axis", -2));
    expect_result(joined, x, EXACT);
    expect_result(with_arg(joined, tensors_arg("tensors", &x, 1)), x, EXACT);
    expect_refusal(with_arg(joined, tensor_arg("a", x)), TD_INVALID_ARGUMENT, "either");
    expect_refusal(with_arg(joined, tensors_arg("tensors", parts, 0)), TD_INVALID_ARGUMENT,
                   "expected a list of tensors");
}

TEST(expand_repeats_along_axes_of_one) {
    td_tensor x = tensor_of(TD_INT32, SHAPE(2, 1), VALUES(5, 7));
    call made = CALL("expand", tensor_arg("x", x), list_arg("shape", SHAPE(2, 2, 3)));
    expect_result(made,
                  tensor_of(TD_INT32, SHAPE(2, 2, 3), VALUES(5, 5, 5, 7, 7, 7, 5, 5, 5, 7, 7, 7)),
                  EXACT);
    expect_refusal(with_arg(made, list_arg("shape", SHAPE(3, 3))), TD_INVALID_ARGUMENT,
                   "broadcast");
    expect_refusal(with_arg(made, list_arg("shape", SHAPE(2))), TD_INVALID_ARGUMENT, "broadcast");
}

TEST(reshape_keeps_the_order) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_INT64; dtype++) {
        td_tensor x = random_tensor(dtype, SHAPE(6, 700, 5)),
                  y = shape_only(dtype, SHAPE(3, 1000, 7));
        y.data = x.data;
        expect_result(reshape(x, SHAPE(3, 1000, 7)), y, EXACT);
        expect_result(reshape(x, SHAPE(3, -1, 7)), y, EXACT);
        y = shape_only(dtype, SHAPE(2, 3, 1, 70, 10, 5));
        y.data = x.data;
        expect_result(reshape(x, shape_of(y)), y, EXACT);
    }
    expect_result(reshape(zeros(TD_UINT8, SHAPE(0, 4)), SHAPE(7, -1)), zeros(TD_UINT8, SHAPE(7, 0)),
                  EXACT);
    expect_result(reshape(filled(TD_UINT8, SHAPE(1), 9), (integers){0}),
                  filled(TD_UINT8, (integers){0}, 9), EXACT);
}

TEST(refusals) {
    const int64_t huge = INT64_C(1) << 40;
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 3)), empty = zeros(TD_FLOAT32, SHAPE(0, huge));
    expect_refusal(reshape(x, SHAPE(-1, -1)), TD_INVALID_ARGUMENT, "only one");
    expect_refusal(reshape(x, SHAPE(4, -1)), TD_INVALID_ARGUMENT, "6 elements");
    expect_refusal(reshape(x, SHAPE(huge, huge)), TD_INVALID_ARGUMENT, "6 elements");
    expect_refusal(reshape(empty, SHAPE(0, -1)), TD_INVALID_ARGUMENT, "ambiguous");
    expect_refusal(reshape(empty, SHAPE(huge, huge, 0)), TD_TOO_LARGE, "the result");
    expect_refusal(permute(x, SHAPE(0)), TD_INVALID_ARGUMENT, "expected 2");
    expect_refusal(permute(x, SHAPE(1, -1)), TD_INVALID_ARGUMENT, "twice");
    expect_refusal(permute(x, SHAPE(0, 2)), TD_INVALID_ARGUMENT, "no axis 2");
    expect_refusal(concat(x, x, 2), TD_INVALID_ARGUMENT, "no axis 2");
    expect_refusal(concat(x, zeros(TD_FLOAT32, SHAPE(2, 4)), 0), TD_INVALID_ARGUMENT, "[2, 4]");
    expect_refusal(concat(x, zeros(TD_FLOAT32, SHAPE(2)), 1), TD_INVALID_ARGUMENT, "got [2]");
    expect_refusal(concat(empty, empty, 1), TD_TOO_LARGE, "the result");
    expect_refusal(slice(x, -3, 0, 1), TD_INVALID_ARGUMENT, "no axis -3");
    expect_refusal(slice(x, 1, -1, 1), TD_INVALID_ARGUMENT, "start");
    expect_refusal(slice(x, 1, 2, 1), TD_INVALID_ARGUMENT, "stop");
    expect_refusal(slice(x, 1, 0, 4), TD_INVALID_ARGUMENT, "stop");
}

TEST(work_is_bounded) {
    const int64_t huge = INT64_C(1) << 38;
    const integers shapes[] = {SHAPE(huge, 2), SHAPE(2, huge), SHAPE(1 << 19, 1 << 19)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        td_tensor x = shape_only(TD_FLOAT32, shapes[i]);
        expect_bounded_work(reshape(x, SHAPE(-1)), 0);
        expect_bounded_work(permute(x, SHAPE(1, 0)), 0);
        expect_bounded_work(concat(x, x, 1), 2 * td_tensor_bytes(&x));
        expect_bounded_work(slice(x, 0, 1, 2), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(permute_matches_the_reference),
        cmocka_unit_test(transposes_at_the_edges_of_patches_and_blocks),
        cmocka_unit_test(transposes_to_rows_as_large_as_a_group),
        cmocka_unit_test(slices_match_the_reference_and_concat_rejoins_them),
        cmocka_unit_test(a_step_takes_every_so_many_from_either_end),
        cmocka_unit_test(concat_takes_a_list),
        cmocka_unit_test(expand_repeats_along_axes_of_one),
        cmocka_unit_test(reshape_keeps_the_order),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
