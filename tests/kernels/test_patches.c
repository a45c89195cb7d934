#include "kernels/op_plan.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/runner.h"
#include "tests/kernels/windows.h"

static call with_shape(call base, window_args shape, bool rows) {
    return with_arg(with_window(base, shape), text_arg("layout", rows ? "rows" : "columns"));
}

static call im2col_call(td_tensor x, window_args shape, bool rows) {
    return with_shape(CALL("im2col", tensor_arg("x", x)), shape, rows);
}

static call col2im_call(td_tensor cols, pair size, window_args shape, bool rows) {
    return with_shape(CALL("col2im", tensor_arg("cols", cols), pair_arg("size", size)), shape,
                      rows);
}

static int64_t naive_count(int64_t padded, int64_t kernel, int64_t stride, int64_t dilation) {
    int64_t room = padded - dilation * (kernel - 1) - 1;
    return room < 0 ? 0 : room / stride + 1;
}

static pair naive_counts(pair size, window_args shape) {
    return (pair){naive_count(size.height + shape.pads.top + shape.pads.bottom, shape.kernel.height,
                              shape.stride.height, shape.dilation.height),
                  naive_count(size.width + shape.pads.left + shape.pads.right, shape.kernel.width,
                              shape.stride.width, shape.dilation.width)};
}

/* In the shape of the matrix: the element of x that each is a copy of, or -1. */
static td_tensor naive_sources(td_tensor x, window_args shape, bool rows) {
    pair size = plane_size(&x), counts = naive_counts(size, shape), kernel = shape.kernel;
    int leading = x.rank > 2 ? x.rank - 3 : 0;
    int64_t channels = x.rank > 2 ? x.shape[leading] : 1, taps = kernel.height * kernel.width;
    int64_t windows = counts.height * counts.width, patch = channels * taps;
    integers axes = shape_of(x);
    axes.count = leading + 2;
    axes.items[leading + !rows] = windows;
    axes.items[leading + rows] = patch;
    td_tensor sources = zeros(TD_INT64, axes);
    if (windows == 0 || patch == 0)
        return sources;
    for (int64_t i = 0, count = td_tensor_count(&sources); i < count; i++) {
        int64_t at = rows ? i / patch % windows : i % windows;
        int64_t entry = rows ? i % patch : i / windows % patch, tap = entry % taps;
        int64_t plane = i / (windows * patch) * channels + entry / taps;
        int64_t row = at / counts.width * shape.stride.height +
                      tap / kernel.width * shape.dilation.height - shape.pads.top;
        int64_t column = at % counts.width * shape.stride.width +
                         tap % kernel.width * shape.dilation.width - shape.pads.left;
        bool inside = row >= 0 && row < size.height && column >= 0 && column < size.width;
        ((int64_t *)sources.data)[i] =
            inside ? (plane * size.height + row) * size.width + column : -1;
    }
    return sources;
}

static void check_im2col(td_tensor x, window_args shape, bool rows, td_tensor sources) {
    td_tensor cols = zeros(x.dtype, shape_of(sources));
    for (int64_t i = 0, count = td_tensor_count(&cols); i < count; i++)
        set_element(cols, i,
                    get_element(sources, i) < 0 ? 0
                                                : get_element(x, (int64_t)get_element(sources, i)));
    expect_result(im2col_call(x, shape, rows), cols, EXACT);
}

static void check_col2im(td_tensor x, window_args shape, bool rows, td_tensor sources) {
    pair size = plane_size(&x);
    td_tensor cols = random_tensor(x.dtype, shape_of(sources));
    if (x.rank > 2)
        expect_adjoint(im2col_call(x, shape, rows), x, col2im_call(cols, size, shape, rows), cols);
    if (shape.kernel.height * shape.kernel.width < 20)
        sometimes_awkward(cols);
    integers axes = x.rank > 2 ? shape_of(x) : SHAPE(1, size.height, size.width);
    td_tensor sums = zeros(TD_FLOAT64, axes);
    for (int64_t i = 0, count = td_tensor_count(&cols); i < count; i++) {
        int64_t source = (int64_t)get_element(sources, i);
        if (source >= 0)
            set_element(sums, source, get_element(sums, source) + get_element(cols, i));
    }
    expect_result(col2im_call(cols, size, shape, rows), tensor_of(x.dtype, axes, sums.data), CLOSE);
}

/* Both operators, in both layouts. */
static void check(td_tensor x, window_args shape) {
    pair counts = naive_counts(plane_size(&x), shape);
    for (int rows = 0; rows < 2; rows++) {
        if (counts.height == 0 || counts.width == 0) {
            expect_refusal(im2col_call(x, shape, rows), TD_INVALID_ARGUMENT, "does not fit");
            continue;
        }
        td_tensor sources = naive_sources(x, shape, rows);
        check_im2col(x, shape, rows, sources);
        if (x.dtype != TD_UINT8)
            check_col2im(x, shape, rows, sources);
    }
    free_tensors();
}

TEST(random_windows_match_the_reference) {
    for (int round = 0; round < 200; round++) {
        window_args shape = {random_pair(4), random_pair(round % 2 ? 1 : 4),
                             random_pair(round % 3 ? 1 : 3)};
        shape.pads = (sides){random_between(0, 2), random_between(0, 2), random_between(0, 3),
                             random_between(0, 3)};
        check(random_planes(random_dtype(true)), shape);
    }
}

TEST(large_windows_and_strides_match_the_reference) {
    check(random_tensor(TD_FLOAT32, SHAPE(3, 300, 451)), square_window(12, 15, 0, 1));
    for (int round = 0; round < 12; round++) {
        window_args shape = {random_pair(16), random_pair(20), random_pair(round % 4 ? 1 : 3)};
        shape.stride.height += shape.kernel.height / 2;
        shape.stride.width += shape.kernel.width / 2;
        shape.pads = (sides){random_between(0, 9), 0, random_between(0, 9), round % 3};
        integers axes =
            SHAPE(random_between(1, 3), random_between(50, 200), random_between(50, 400));
        check(random_tensor(random_dtype(true), axes), shape);
    }
}

TEST(im2col_takes_every_dtype) {
    window_args shape = square_window(3, 2, 1, 1);
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT16; dtype++) {
        td_tensor x = random_tensor(dtype, SHAPE(9, 4, 135));
        for (int rows = 0; rows < 2; rows++)
            check_im2col(x, shape, rows, naive_sources(x, shape, rows));
        free_tensors();
    }
}

TEST(common_windows_match_the_reference) {
    const window_args shapes[] = {
        square_window(1, 1, 0, 1), square_window(1, 2, 0, 1), square_window(2, 2, 0, 1),
        square_window(3, 1, 1, 1), square_window(3, 2, 1, 1), square_window(3, 1, 2, 2),
        square_window(5, 1, 0, 1), square_window(7, 2, 3, 1), square_window(11, 4, 2, 1)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        check(random_tensor(TD_FLOAT32, SHAPE(2, 35, 7, 7)), shapes[i]);
        check(random_tensor(TD_FLOAT64, SHAPE(9, 12, 37)), shapes[i]);
        check(random_tensor(TD_UINT8, SHAPE(i < 2 ? 70 : 3, 11, 135)), shapes[i]);
    }
}

TEST(kernels_sweep_across_every_vector_length) {
    for (int64_t width = 1; width <= 66; width++) {
        window_args shape = {{2, width}, {1, 1}, {1, 1}, {0, 0, 1, 0}};
        check(random_tensor(TD_UINT8, SHAPE(2, 3, 70)), shape);
        check(random_tensor(random_dtype(false), SHAPE(2, 3, 70)), shape);
    }
}

TEST(large_images_are_cut_into_boxes) {
    check(random_tensor(TD_FLOAT32, SHAPE(1, 2, 40001)), (window_args){{1, 3}, {1, 2}, {1, 1}});
    check(random_tensor(TD_FLOAT32, SHAPE(33, 40, 50)), square_window(2, 1, 1, 1));
    check(random_tensor(TD_FLOAT64, SHAPE(4000, 3, 4)), square_window(3, 1, 0, 1));
    check(random_tensor(TD_FLOAT32, SHAPE(2, 3, 30000)),
          (window_args){{1, 2}, {1, 997}, {1, 1009}});
}

TEST(wide_strides_on_wide_images_fit_the_scratch) {
    check(random_tensor(TD_FLOAT32, SHAPE(32, 1, 2100)), (window_args){{1, 2}, {1, 1}, {1, 2090}});
    check(random_tensor(TD_FLOAT32, SHAPE(1, 70000)), (window_args){{1, 2}, {1, 1}, {1, 69990}});
}

TEST(transposed_windows_sweep_across_a_block) {
    const int64_t widths[] = {7, 8, 9, 16, 17, 40, 41, 79, 80, 81, 161};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        check(random_tensor(TD_FLOAT32, SHAPE(9, 5, widths[i])), square_window(3, 1, 1, 1));
        check(random_tensor(random_dtype(true), SHAPE(3, widths[i])), square_window(2, 1, 1, 1));
    }
    check(random_tensor(TD_FLOAT32, SHAPE(2, 40, 40)), square_window(2, 1, 0, 31));
    check(random_tensor(TD_FLOAT32, SHAPE(2, 40, 40)), square_window(2, 1, 0, 32));
    check(random_tensor(TD_FLOAT32, SHAPE(33, 20, 130)), square_window(2, 1, 0, 1));
}

TEST(strides_and_pads_may_dwarf_the_image) {
    int64_t huge = INT64_C(1) << 39;
    check(random_tensor(TD_FLOAT32, SHAPE(2, 3, 4)), square_window(3, huge, huge, 1));
    check(random_tensor(TD_FLOAT32, SHAPE(2, 3, 4)), square_window(3, 1, huge, huge));
    check(random_tensor(TD_FLOAT64, SHAPE(2, 3, 4)), square_window(2, huge, huge, huge));
    check(random_tensor(TD_FLOAT32, SHAPE(3, 2, 20, 20)), square_window(22, 1, 1, 1));
    check(zeros(TD_FLOAT32, SHAPE(2, 0, 3)), square_window(2, 1, 1, 1));
    check(zeros(TD_FLOAT32, SHAPE(2, 0, 3, 3)), square_window(2, 1, 0, 1));
}

TEST(long_overlaps_are_summed_in_blocks) {
    check(random_tensor(TD_FLOAT32, SHAPE(2, 5, 6)), square_window(17, 1, 16, 1));
    check(random_tensor(TD_FLOAT64, SHAPE(1, 3)),
          (window_args){{1, 600}, {1, 1}, {1, 1}, {0, 0, 599, 599}});
}

TEST(gives_known_values) {
    td_tensor x =
        tensor_of(TD_FLOAT32, SHAPE(2, 2, 3), VALUES(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
    expect_result(CALL("im2col", tensor_arg("x", x), number_arg("kernel", 2)),
                  tensor_of(TD_FLOAT32, SHAPE(2, 8),
                            VALUES(1, 2, 4, 5, 7, 8, 10, 11, 2, 3, 5, 6, 8, 9, 11, 12)),
                  EXACT);
    expect_result(col2im_call(filled(TD_FLOAT32, SHAPE(2, 4), 1), (pair){2, 3},
                              square_window(2, 1, 0, 1), true),
                  tensor_of(TD_FLOAT32, SHAPE(1, 2, 3), VALUES(1, 2, 1, 1, 2, 1)), EXACT);
}

TEST(both_read_the_result_of_an_earlier_step) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(3, 12, 20)), result;
    window_args shape = square_window(4, 4, 0, 1);
    for (int rows = 0; rows < 2; rows++) {
        const call steps[] = {
            CALL("pad", tensor_arg("x", x), number_arg("pads", 0)),
            with_arg(im2col_call(x, shape, rows), result_arg("x", 0)),
            with_arg(col2im_call(x, plane_size(&x), shape, rows), result_arg("cols", 1)),
        };
        td_error error;
        assert_true(run_calls(steps, COUNT_OF(steps), isa_best(), RUN_WHOLE, &result, &error));
        assert_memory_equal(result.data, x.data, td_tensor_bytes(&x));
    }
}

TEST(refuses) {
    td_tensor cols = zeros(TD_FLOAT32, SHAPE(1, 12, 12));
    expect_refusal(col2im_call(cols, (pair){4, 5}, square_window(2, 1, 0, 8), true),
                   TD_INVALID_ARGUMENT, "does not fit");
    expect_refusal(col2im_call(cols, (pair){4, 4}, square_window(2, 1, 0, 1), true),
                   TD_INVALID_ARGUMENT, "expected 9 rows");
    expect_refusal(col2im_call(cols, (pair){5, 6}, square_window(3, 1, 0, 1), false),
                   TD_INVALID_ARGUMENT, "multiple of 9");
    expect_refusal(im2col_call(cols, square_window(1, 1, 1 << 30, 1), true), TD_TOO_LARGE,
                   "result");
}

TEST(items_stay_short) {
    int64_t huge = INT64_C(1) << 19;
    for (int rows = 0; rows < 2; rows++) {
        td_tensor one = shape_only(TD_FLOAT32, SHAPE(1, 1));
        td_tensor cols = shape_only(TD_FLOAT32, SHAPE(huge, huge));
        expect_bounded_work(im2col_call(one, square_window(huge + 1, 1, huge / 2, 1), rows), 0);
        expect_bounded_work(im2col_call(cols, square_window(1, 1, 0, 1), rows), 0);
        expect_bounded_work(
            col2im_call(one, (pair){huge, huge}, square_window(1, huge, 0, 1), rows), 0);
        window_args shape = {{1, huge}, {1, 1}, {1, 1}, {0, 0, huge - 1, huge - 1}};
        expect_bounded_work(col2im_call(cols, (pair){1, 1}, shape, rows), 4096);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_windows_match_the_reference),
        cmocka_unit_test(large_windows_and_strides_match_the_reference),
        cmocka_unit_test(im2col_takes_every_dtype),
        cmocka_unit_test(common_windows_match_the_reference),
        cmocka_unit_test(kernels_sweep_across_every_vector_length),
        cmocka_unit_test(large_images_are_cut_into_boxes),
        cmocka_unit_test(wide_strides_on_wide_images_fit_the_scratch),
        cmocka_unit_test(transposed_windows_sweep_across_a_block),
        cmocka_unit_test(strides_and_pads_may_dwarf_the_image),
        cmocka_unit_test(long_overlaps_are_summed_in_blocks),
        cmocka_unit_test(gives_known_values),
        cmocka_unit_test(both_read_the_result_of_an_earlier_step),
        cmocka_unit_test(refuses),
        cmocka_unit_test(items_stay_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
