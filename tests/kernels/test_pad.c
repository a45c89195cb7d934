#include "kernels/op_plan.h"
#include "tests/kernels/harness.h"

#include <math.h>
#include <stdlib.h>

enum { CONSTANT, REPLICATE, REFLECT, CIRCULAR };
static const char *const modes[] = {"constant", "replicate", "reflect", "circular"};

/* The input element under a padded one, or -1. */
static int64_t naive_source(int64_t padded, int64_t size, int64_t before, int64_t after, int mode) {
    int64_t start = larger(-before, 0), kept = size - start - larger(-after, 0);
    int64_t at = padded - larger(before, 0);
    if (mode == CONSTANT)
        return at >= 0 && at < kept ? start + at : -1;
    if (mode == REPLICATE || kept <= 1)
        return start + clamp(at, 0, kept - 1);
    if (mode == CIRCULAR)
        return start + (at % kept + kept) % kept;
    at = labs(at) % (2 * kept - 2);
    return start + (at < kept ? at : 2 * kept - 2 - at);
}

static pair padded_size(pair size, sides pads) {
    return (pair){size.height + pads.top + pads.bottom, size.width + pads.left + pads.right};
}

/* The element of the input that an element of the result is a copy of, or -1. */
static int64_t naive_index(int64_t index, pair size, sides pads, int mode) {
    pair padded = padded_size(size, pads);
    int64_t line = index / padded.width, plane = line / padded.height;
    int64_t row = naive_source(line % padded.height, size.height, pads.top, pads.bottom, mode);
    int64_t column = naive_source(index % padded.width, size.width, pads.left, pads.right, mode);
    return row < 0 || column < 0 ? -1 : (plane * size.height + row) * size.width + column;
}

static call pad_call(td_tensor x, sides pads, int mode) {
    return CALL("pad", tensor_arg("x", x), pads_arg("pads", pads), text_arg("mode", modes[mode]));
}

static void check_pad(td_tensor x, sides pads, int mode) {
    td_tensor y = zeros(x.dtype, shape_with_planes(x, padded_size(plane_size(&x), pads)));
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
        int64_t source = naive_index(i, plane_size(&x), pads, mode);
        set_element(y, i, source < 0 ? 1 : get_element(x, source));
    }
    expect_result(with_arg(pad_call(x, pads, mode), number_arg("value", 1)), y, EXACT);
    free_tensors();
}

/* They leave at least one element. */
static sides random_pads(pair size) {
    int64_t most = random_chance(0.7) ? 3 : 40, crop = random_chance(0.3);
    int64_t down = -crop * (size.height - 1) / 2, across = -crop * (size.width - 1) / 2;
    return (sides){random_between(down, most), random_between(down, most),
                   random_between(across, most), random_between(across, most)};
}

TEST(pad_matches_the_reference) {
    for (int round = 0; round < 400; round++) {
        td_tensor x = sometimes_awkward(random_planes(random_dtype(true)));
        check_pad(x, random_pads(plane_size(&x)), round % 4);
    }
}

TEST(pad_takes_every_dtype) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT16; dtype++) {
        for (int mode = 0; mode < 4; mode++) {
            td_tensor x = random_planes(dtype);
            check_pad(x, random_pads(plane_size(&x)), mode);
        }
    }
}

static call constant_of(td_dtype dtype, double value) {
    return with_arg(pad_call(zeros(dtype, SHAPE(1, 0)), (sides){.left = 1}, CONSTANT),
                    number_arg("value", value));
}

TEST(the_constant_takes_the_dtype) {
    static const struct {
        td_dtype dtype;
        double given, stored, misfit;
    } cases[] = {{TD_BOOL8, 1, 1, 2},
                 {TD_INT8, -128, -128, 128},
                 {TD_INT16, -32768, -32768, -32769},
                 {TD_UINT16, 65535, 65535, -1},
                 {TD_INT32, -7, -7, 0x1p31},
                 {TD_INT64, -0x1p63, -0x1p63, 0x1p63},
                 {TD_FLOAT16, 2049, 2048, 65520},
                 {TD_FLOAT16, -65519, -65504, -1e9},
                 {TD_FLOAT16, 0x1.8p-24, 0x1p-23, 1e5},
                 {TD_FLOAT16, -INFINITY, -INFINITY, 1e5}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        td_dtype dtype = cases[i].dtype;
        expect_result(constant_of(dtype, cases[i].given),
                      filled(dtype, SHAPE(1, 1), cases[i].stored), EXACT);
        expect_refusal(constant_of(dtype, cases[i].misfit), TD_INVALID_ARGUMENT, "cannot hold");
    }
}

TEST(pad_sweeps_borders_around_a_period) {
    for (int mode = 0; mode < 4; mode++) {
        for (int64_t size = 1; size <= 4; size++) {
            for (int64_t pad = 0; pad <= 2 * size; pad++) {
                check_pad(random_tensor(TD_FLOAT32, SHAPE(20, size, size)),
                          (sides){pad, pad, pad, pad}, mode);
                check_pad(random_tensor(TD_UINT8, SHAPE(20, 5, size)), (sides){1, 0, 0, pad}, mode);
            }
        }
    }
}

TEST(pads_may_be_far_wider_than_the_plane) {
    for (int mode = 0; mode < 4; mode++) {
        check_pad(random_tensor(TD_FLOAT32, SHAPE(2, 3)), (sides){0, 1, 200001, 9}, mode);
        check_pad(random_tensor(TD_FLOAT64, SHAPE(3, 2)), (sides){9000, 7, 0, 1}, mode);
        check_pad(random_tensor(TD_UINT8, SHAPE(2, 150)), (sides){3, 3, 700, 700}, mode);
    }
}

TEST(a_constant_extends_nothing) {
    check_pad(zeros(TD_FLOAT32, SHAPE(2, 0, 3)), (sides){1, 1, 1, 1}, CONSTANT);
    check_pad(zeros(TD_UINT8, SHAPE(2, 3)), (sides){0, 0, -3, 2}, CONSTANT);
    check_pad(zeros(TD_UINT8, SHAPE(2, 0)), (sides){1, 1, 0, 0}, REFLECT);
}

TEST(pad_gives_known_values) {
    td_tensor two = tensor_of(TD_FLOAT32, SHAPE(1, 2), VALUES(1, 2));
    td_tensor four = tensor_of(TD_FLOAT32, SHAPE(1, 4), VALUES(0, 1, 2, 3));
    expect_result(pad_call(two, (sides){0, 0, 2, 0}, REFLECT),
                  tensor_of(TD_FLOAT32, SHAPE(1, 4), VALUES(1, 2, 1, 2)), EXACT);
    expect_result(pad_call(four, (sides){0, 0, 5, 2}, CIRCULAR),
                  tensor_of(TD_FLOAT32, SHAPE(1, 11), VALUES(3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1)),
                  EXACT);
    expect_result(with_arg(pad_call(two, (sides){0}, REPLICATE), pair_arg("pads", (pair){1, 0})),
                  tensor_of(TD_FLOAT32, SHAPE(3, 2), VALUES(1, 2, 1, 2, 1, 2)), EXACT);
    expect_result(
        with_arg(pad_call(two, (sides){0, 0, 1, 0}, CONSTANT), number_arg("value", -INFINITY)),
        tensor_of(TD_FLOAT32, SHAPE(1, 3), VALUES(-INFINITY, 1, 2)), EXACT);
}

TEST(pad_refuses) {
    sides one = {1, 1, 1, 1};
    td_tensor column = zeros(TD_FLOAT32, SHAPE(4, 1));
    expect_refusal(pad_call(column, (sides){0, 0, -2, 5}, CONSTANT), TD_INVALID_ARGUMENT, "crop");
    expect_refusal(pad_call(zeros(TD_FLOAT32, SHAPE(4, 0)), one, REPLICATE), TD_INVALID_ARGUMENT,
                   "width of 0");
    expect_refusal(pad_call(zeros(TD_FLOAT32, SHAPE(4)), one, CONSTANT), TD_INVALID_ARGUMENT, "x:");
    expect_refusal(pad_call(column, (sides){0, 1 << 30, 0, 1 << 30}, CONSTANT), TD_TOO_LARGE,
                   "result");
    expect_refusal(with_arg(pad_call(column, one, CONSTANT), number_arg("value", 1e39)),
                   TD_INVALID_ARGUMENT, "value");
    call bytes = pad_call(zeros(TD_UINT8, SHAPE(1, 1)), one, CONSTANT);
    const double misfits[] = {-1, 256, 1.5, NAN};
    for (size_t i = 0; i < COUNT_OF(misfits); i++)
        expect_refusal(with_arg(bytes, number_arg("value", misfits[i])), TD_INVALID_ARGUMENT,
                       "uint8 cannot hold");
}

TEST(pad_splits_one_long_row) {
    sides pads = {0, 0, INT64_C(1) << 36, INT64_C(1) << 36};
    expect_bounded_work(pad_call(shape_only(TD_FLOAT32, SHAPE(2, 3)), pads, REFLECT), 0);
}

static call backward_call(td_tensor grad, sides pads, int mode) {
    return CALL("pad_backward", tensor_arg("grad", grad), pads_arg("pads", pads),
                text_arg("mode", modes[mode]));
}

static void check_backward(td_tensor x, sides pads, int mode, bool awkward) {
    td_tensor grad =
        random_tensor(x.dtype, shape_with_planes(x, padded_size(plane_size(&x), pads)));
    expect_adjoint(pad_call(x, pads, mode), x, backward_call(grad, pads, mode), grad);
    if (awkward)
        sometimes_awkward(grad);
    td_tensor sums = zeros(TD_FLOAT64, shape_of(x));
    for (int64_t i = 0, count = td_tensor_count(&grad); i < count; i++) {
        int64_t source = naive_index(i, plane_size(&x), pads, mode);
        if (source >= 0)
            set_element(sums, source, get_element(sums, source) + get_element(grad, i));
    }
    expect_result(backward_call(grad, pads, mode), tensor_of(x.dtype, shape_of(x), sums.data),
                  mode == CONSTANT ? EXACT : CLOSE);
    free_tensors();
}

TEST(backward_matches_the_reference) {
    for (int round = 0; round < 400; round++) {
        td_tensor x = random_planes(random_dtype(false));
        check_backward(x, random_pads(plane_size(&x)), round % 4, true);
    }
    check_backward(zeros(TD_FLOAT32, SHAPE(2, 3)), (sides){0, 0, -3, 2}, CONSTANT, false);
}

TEST(backward_takes_many_small_planes) {
    for (int64_t size = 1; size <= 14; size++) {
        for (int mode = 0; mode < 4; mode++)
            check_backward(random_tensor(random_dtype(false), SHAPE(37, size, size)),
                           (sides){1, 2, 2, size % 3 - 1}, mode, true);
    }
}

TEST(backward_sums_wide_pads_as_a_tree) {
    for (int mode = REPLICATE; mode < 4; mode++) {
        check_backward(random_tensor(TD_FLOAT32, SHAPE(2, 3, 9)), (sides){256, 1, 257, 255}, mode,
                       false);
        check_backward(random_tensor(TD_FLOAT64, SHAPE(2, 2, 2)), (sides){600, 0, 2, 600}, mode,
                       false);
        check_backward(random_tensor(TD_FLOAT32, SHAPE(2, 3)), (sides){0, 1, 300001, 9}, mode,
                       false);
        check_backward(random_tensor(TD_FLOAT32, SHAPE(3, 300)), (sides){1100, 2, -1, 1}, mode,
                       false);
    }
}

TEST(backward_sweeps_the_addends_of_a_border) {
    for (int mode = REPLICATE; mode < 4; mode++) {
        for (int64_t pad = 15; pad <= 17; pad++) {
            check_backward(random_tensor(TD_FLOAT32, SHAPE(2, 3, pad + 1)), (sides){1, 1, 1, 2},
                           mode, true);
            check_backward(random_tensor(TD_FLOAT32, SHAPE(3, 40)), (sides){0, 1, 8, pad - 8}, mode,
                           true);
            check_backward(random_tensor(TD_FLOAT64, SHAPE(2, 40)), (sides){pad, 0, 1, -1}, mode,
                           true);
        }
        check_backward(random_tensor(TD_FLOAT32, SHAPE(2, 200003)), (sides){1, 0, 3, 4}, mode,
                       false);
    }
}

TEST(edges_collect_their_copies) {
    expect_result(backward_call(filled(TD_FLOAT32, SHAPE(4, 5), 1), (sides){1, 1, 1, 1}, REPLICATE),
                  tensor_of(TD_FLOAT32, SHAPE(2, 3), VALUES(4, 2, 4, 4, 2, 4)), EXACT);
}

TEST(backward_refuses) {
    td_tensor grad = zeros(TD_FLOAT32, SHAPE(4, 2));
    expect_refusal(backward_call(grad, (sides){3, 2}, CONSTANT), TD_INVALID_ARGUMENT, "grad:");
    expect_refusal(backward_call(grad, (sides){2, 2}, REFLECT), TD_INVALID_ARGUMENT, "height of 0");
    expect_refusal(backward_call(grad, (sides){-1, 5}, CONSTANT), TD_INVALID_ARGUMENT, "crop");
}

TEST(backward_bounds_its_items) {
    int64_t huge = INT64_C(1) << 19;
    td_tensor grad = shape_only(TD_FLOAT32, SHAPE(2 * huge, huge));
    for (int mode = 0; mode < 4; mode++) {
        expect_bounded_work(backward_call(grad, (sides){2 * huge - 2, 0, 0, huge - 3}, mode),
                            64 << 20);
        expect_bounded_work(backward_call(grad, (sides){200, 200, -huge, 0}, mode), 0);
    }
}

TEST(an_int64_value_keeps_all_its_bits) {
    const int64_t values[] = {INT64_MAX, INT64_MIN + 1, (INT64_C(1) << 53) + 1};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        td_tensor y = compute(CALL("pad", tensor_arg("x", zeros(TD_INT64, SHAPE(1, 1))),
                                   integer_arg("pads", 1), integer_arg("value", values[i])));
        assert_memory_equal(y.data, &values[i], sizeof *values);
    }
    free_tensors();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pad_matches_the_reference),
        cmocka_unit_test(pad_takes_every_dtype),
        cmocka_unit_test(the_constant_takes_the_dtype),
        cmocka_unit_test(pad_sweeps_borders_around_a_period),
        cmocka_unit_test(pads_may_be_far_wider_than_the_plane),
        cmocka_unit_test(a_constant_extends_nothing),
        cmocka_unit_test(pad_gives_known_values),
        cmocka_unit_test(pad_refuses),
        cmocka_unit_test(pad_splits_one_long_row),
        cmocka_unit_test(backward_matches_the_reference),
        cmocka_unit_test(backward_takes_many_small_planes),
        cmocka_unit_test(backward_sums_wide_pads_as_a_tree),
        cmocka_unit_test(backward_sweeps_the_addends_of_a_border),
        cmocka_unit_test(edges_collect_their_copies),
        cmocka_unit_test(backward_refuses),
        cmocka_unit_test(backward_bounds_its_items),
        cmocka_unit_test(an_int64_value_keeps_all_its_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
