#include "tests/kernels/harness.h"
#include "tests/kernels/runner.h"

#include <math.h>
#include <string.h>

static const double means[] = {123.675, 116.28, 103.53, 7, -3},
                    stds[] = {58.395, 57.12, 57.375, -2, 9};

static call normalize(argument x, int64_t channels) {
    return CALL("normalize", x, numbers_arg("mean", means, (size_t)channels),
                numbers_arg("std", stds, (size_t)channels));
}

static void check_normalize(td_tensor x, argument given) {
    int64_t channels = x.shape[x.rank - 3], area = x.shape[x.rank - 2] * x.shape[x.rank - 1];
    td_tensor y = zeros(TD_FLOAT32, shape_of(x));
    for (int64_t i = 0; i < td_tensor_count(&x); i++) {
        int64_t channel = i / area % channels;
        set_element(y, i,
                    ((float)get_element(x, i) - (float)means[channel]) / (float)stds[channel]);
    }
    expect_result(normalize(given, channels), y, EXACT);
}

TEST(normalize_matches_the_reference) {
    for (int round = 0; round < 60; round++) {
        integers shape = SHAPE(random_between(0, 2), random_between(1, 5), random_between(1, 9),
                               random_between(1, 70));
        td_tensor x = sometimes_awkward(random_tensor(round % 2 ? TD_UINT8 : TD_FLOAT32, shape));
        check_normalize(x, tensor_arg("x", x));
        free_tensors();
    }
}

TEST(normalize_has_defaults_and_takes_single_numbers) {
    td_tensor x = tensor_of(TD_UINT8, SHAPE(2, 1, 1), VALUES(0, 255));
    call plain = CALL("normalize", tensor_arg("x", x));
    expect_result(plain, tensor_of(TD_FLOAT32, SHAPE(2, 1, 1), VALUES(0, 255)), EXACT);
    expect_result(with_arg(plain, number_arg("std", 255)),
                  tensor_of(TD_FLOAT32, SHAPE(2, 1, 1), VALUES(0, 1)), EXACT);
}

TEST(normalize_refuses) {
    argument x = tensor_arg("x", zeros(TD_UINT8, SHAPE(4, 5, 3)));
    expect_refusal(normalize(x, 3), TD_INVALID_ARGUMENT, "mean: expected one number, or 4");
    expect_refusal(CALL("normalize", x, number_arg("std", 1e-60)), TD_INVALID_ARGUMENT, "std: ");
    expect_refusal(CALL("normalize", x, number_arg("mean", 1e60)), TD_INVALID_ARGUMENT, "mean: ");
    expect_refusal(CALL("normalize", tensor_arg("x", zeros(TD_FLOAT64, SHAPE(1, 1, 1)))),
                   TD_INVALID_ARGUMENT, "float64");
    expect_refusal(CALL("normalize", tensor_arg("x", zeros(TD_UINT8, SHAPE(2, 2)))),
                   TD_INVALID_ARGUMENT, "x: ");
}

/* Bytes in memory, as a view and as its row-major copy. */
struct picture {
    td_tensor first, copy;
    int64_t strides[4];
};

static void fill_picture(struct picture *picture, integers shape, const uint8_t *first) {
    picture->copy = zeros(TD_UINT8, shape);
    picture->first = picture->copy;
    picture->first.data = (void *)first;
    for (int64_t i = 0; i < td_tensor_count(&picture->copy); i++) {
        int64_t offset = 0, rest = i;
        for (int axis = shape.count - 1; axis >= 0; rest /= shape.items[axis--])
            offset += rest % shape.items[axis] * picture->strides[axis];
        set_element(picture->copy, i, first[offset]);
    }
}

/* As RGB, BGR or BGRA in padded rows; perhaps mirrored, upside down or missing every other pixel.
 */
static void random_interleaved(struct picture *picture, int64_t images, pair size) {
    int64_t channels = random_chance(0.6) ? 3 : random_between(1, 4);
    int64_t pixel = random_between(channels, 4) * (random_chance(0.1) ? 2 : 1);
    int64_t row = size.width * pixel + random_between(0, 5);
    integers shape = SHAPE(images, channels, size.height, size.width);
    const uint8_t *first = random_tensor(TD_UINT8, SHAPE(images, size.height, row)).data;
    const int64_t forwards[] = {size.height * row, 1, row, pixel};
    for (int axis = 0; axis < 4; axis++) {
        bool is_reversed = random_chance(0.35);
        picture->strides[axis] = is_reversed ? -forwards[axis] : forwards[axis];
        first += is_reversed * (shape.items[axis] - 1) * forwards[axis];
    }
    fill_picture(picture, shape, first);
}

static argument view_of(const char *name, const struct picture *picture) {
    return view_arg(name, picture->first, picture->strides);
}

/* As I420, NV12 or NV21. */
static call random_frame(struct picture planes[3], pair size) {
    int64_t layout = random_between(0, 2), row = size.width + random_between(1, 6);
    integers chroma = SHAPE(divide_up(size.height, 2), divide_up(size.width, 2));
    const uint8_t *y = random_tensor(TD_UINT8, SHAPE(2 * size.height + 2, row)).data;
    const uint8_t *u = y + size.height * row, *v = layout ? u + 1 : u + chroma.items[0] * row;
    for (int i = 0; i < 3; i++)
        planes[i] = (struct picture){.strides = {row, i > 0 && layout ? 2 : 1}};
    fill_picture(&planes[0], SHAPE(size.height, size.width), y);
    fill_picture(&planes[1], chroma, layout == 2 ? v : u);
    fill_picture(&planes[2], chroma, layout == 2 ? u : v);
    return CALL("yuv_to_rgb", view_of("y", &planes[0]), view_of("u", &planes[1]),
                view_of("v", &planes[2]));
}

static td_tensor naive_rgb(const struct picture planes[3], bool is_709, bool full_range) {
    pair size = plane_size(&planes[0].copy);
    double red = is_709 ? 0.2126 : 0.299, blue = is_709 ? 0.0722 : 0.114;
    int64_t area = size.height * size.width;
    td_tensor rgb = zeros(TD_UINT8, SHAPE(3, size.height, size.width));
    for (int64_t i = 0; i < area; i++) {
        int64_t sample = i / size.width / 2 * divide_up(size.width, 2) + i % size.width / 2;
        double y = full_range ? get_element(planes[0].copy, i)
                              : (get_element(planes[0].copy, i) - 16) * 255 / 219;
        double gain = full_range ? 1 : 255.0 / 224;
        double r = y + 2 * (1 - red) * (get_element(planes[2].copy, sample) - 128) * gain;
        double b = y + 2 * (1 - blue) * (get_element(planes[1].copy, sample) - 128) * gain;
        const double exact[] = {r, (y - red * r - blue * b) / (1 - red - blue), b};
        for (int channel = 0; channel < 3; channel++)
            set_element(rgb, channel * area + i, fmin(fmax(nearbyint(exact[channel]), 0), 255));
    }
    return rgb;
}

TEST(yuv_matches_the_reference) {
    for (int round = 0; round < 140; round++) {
        struct picture planes[3];
        call convert = random_frame(planes, (pair){random_between(1, 7), round + 1});
        convert = with_arg(convert, text_arg("matrix", round % 2 ? "bt709" : "bt601"));
        convert = with_arg(convert, bool_arg("full_range", round % 3 == 0));
        expect_result(convert, naive_rgb(planes, round % 2, round % 3 == 0), CLOSE);
        free_tensors();
    }
}

static call yuv_of(td_tensor y, td_tensor u, td_tensor v) {
    return CALL("yuv_to_rgb", tensor_arg("y", y), tensor_arg("u", u), tensor_arg("v", v));
}

TEST(yuv_gives_black_and_white_exactly) {
    td_tensor grey = filled(TD_UINT8, SHAPE(1, 1), 128);
    expect_result(yuv_of(tensor_of(TD_UINT8, SHAPE(1, 2), VALUES(16, 235)), grey, grey),
                  tensor_of(TD_UINT8, SHAPE(3, 1, 2), VALUES(0, 255, 0, 255, 0, 255)), EXACT);
    td_tensor empty = zeros(TD_UINT8, SHAPE(0, 1));
    expect_result(yuv_of(empty, empty, empty), zeros(TD_UINT8, SHAPE(3, 0, 1)), EXACT);
}

TEST(yuv_refuses) {
    td_tensor y = zeros(TD_UINT8, SHAPE(3, 5)), chroma = zeros(TD_UINT8, SHAPE(2, 3));
    expect_refusal(yuv_of(y, chroma, y), TD_INVALID_ARGUMENT, "v: expected the shape [2, 3]");
    expect_refusal(yuv_of(zeros(TD_UINT8, SHAPE(1, 3, 5)), chroma, chroma), TD_INVALID_ARGUMENT,
                   "y: ");
    expect_refusal(yuv_of(y, zeros(TD_FLOAT32, SHAPE(2, 3)), chroma), TD_INVALID_ARGUMENT, "u: ");
}

static call random_resize(argument x, pair size) {
    static const char *const modes[] = {"bilinear", "bicubic", "nearest", "nearest_exact"};
    int64_t mode = random_chance(0.5) ? 0 : random_between(1, 3),
            flag = mode < 2 ? random_between(0, 2) : 0;
    return CALL("resize", x, pair_arg("size", size), text_arg("mode", modes[mode]),
                bool_arg("antialias", flag == 1), bool_arg("align_corners", flag == 2));
}

static pair random_size(void) {
    return (pair){random_between(1, 20), random_between(1, random_chance(0.8) ? 70 : 300)};
}

static unsigned without_fusion(void) {
    unsigned bit = 0;
    while (strcmp(pass_names[bit], "preprocess") != 0)
        bit++;
    return 1U << bit;
}

/* Requires the bits that `plain` gives without fusion, from `calls` in every manner. */
static void expect_same_bits(const call *calls, const call *plain, size_t count) {
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        td_tensor wanted[MAX_RESULTS], got;
        td_error error;
        if (!isa_available(set))
            continue;
        assert_true(run_graph(plain, count, (run_options){set, RUN_WHOLE, without_fusion()}, wanted,
                              &error));
        for (run_manner manner = RUN_WHOLE; manner < RUN_MANNERS; manner++) {
            if (!run_calls(calls, count, set, manner, &got, &error))
                fail_msg("%s: %s", describe_call(calls), error.message);
            assert_true(got.dtype == wanted->dtype && td_same_shape(&got, wanted));
            if (memcmp(got.data, wanted->data, td_tensor_bytes(&got)) != 0)
                fail_msg("%s and %zu more steps differ on %s in manner %d", describe_call(calls),
                         count - 1, isa_name(set), manner);
        }
    }
}

static void check_view(pair from, pair to) {
    struct picture picture;
    random_interleaved(&picture, random_between(1, 2), from);
    call resize = random_resize(view_of("x", &picture), to);
    call plain = with_arg(resize, tensor_arg("x", picture.copy));
    expect_same_bits(&resize, &plain, 1);
    if (from.height * from.width < 2000)
        check_normalize(picture.copy, view_of("x", &picture));
    free_tensors();
}

TEST(a_view_gives_the_bits_of_its_copy) {
    for (int round = 0; round < 250; round++)
        check_view(random_size(), random_size());
}

TEST(so_does_one_of_many_items) {
    static const pair sizes[][2] = {{{3, 6000}, {2, 1700}}, {{2, 700}, {5, 2500}},
                                    {{1500, 3}, {1100, 5}}, {{250, 250}, {4, 4}},
                                    {{2, 9000}, {3, 72}},   {{400, 400}, {2, 2}}};
    for (size_t i = 0; i < 3 * COUNT_OF(sizes); i++)
        check_view(sizes[i / 3][0], sizes[i / 3][1]);
}

static size_t count_steps(const call *calls, size_t count) {
    struct plan *plan = plan_calls(calls, count, (compile_options){0});
    size_t steps = plan->step_count;
    plan_destroy(plan);
    return steps;
}

/* Adds a pad, a normalize or both, to calls that give a picture. */
static size_t add_ending(call *calls, size_t count, int64_t channels) {
    int64_t ending = random_between(1, 3), most = random_chance(0.9) ? 3 : 1100;
    sides pads = {random_between(0, 3), random_between(0, 3), random_between(0, most),
                  random_between(0, most)};
    if (ending & 1) {
        calls[count] = CALL("pad", result_arg("x", count - 1), pads_arg("pads", pads),
                            number_arg("value", 114));
        count++;
    }
    if (ending & 2) {
        calls[count] = normalize(result_arg("x", count - 1), channels);
        count++;
    }
    return count;
}

TEST(fused_steps_give_the_bits_of_separate_ones) {
    for (int round = 0; round < 150; round++) {
        struct picture pictures[3];
        call calls[4];
        size_t count = 0;
        int64_t channels = 3;
        argument x = result_arg("x", 0);
        if (round % 3 == 0) {
            calls[count++] = random_frame(pictures, round % 30 ? random_size() : (pair){3, 5001});
        } else if (round % 3 == 1) {
            random_interleaved(pictures, random_between(1, 2), random_size());
            x = view_of("x", pictures);
            channels = pictures->copy.shape[1];
        } else {
            pair size = random_size();
            channels = random_between(1, 5);
            x = tensor_arg("x", random_tensor(TD_UINT8, SHAPE(channels, size.height, size.width)));
        }
        if (count == 0 || random_chance(0.8))
            calls[count++] = random_resize(x, random_size());
        count = add_ending(calls, count, channels);
        expect_same_bits(calls, calls, count);
        free_tensors();
    }
}

TEST(a_letterbox_is_one_step) {
    struct picture planes[3];
    call calls[] = {
        random_frame(planes, (pair){54, 96}),
        CALL("resize", result_arg("x", 0), pair_arg("size", (pair){18, 32})),
        CALL("pad", result_arg("x", 1), pair_arg("pads", (pair){7, 0}), number_arg("value", 114)),
        normalize(result_arg("x", 2), 3),
    };
    assert_int_equal(count_steps(calls, COUNT_OF(calls)), 1);
    const argument unfusable[] = {text_arg("mode", "reflect"), number_arg("pads", -1)};
    for (size_t i = 0; i < COUNT_OF(unfusable); i++) {
        call other[] = {calls[0], calls[1], with_arg(calls[2], unfusable[i]), calls[3]};
        assert_true(count_steps(other, COUNT_OF(other)) > 1);
        expect_same_bits(other, other, COUNT_OF(other));
    }
    free_tensors();
}

TEST(a_large_result_has_the_same_bits) {
    struct picture picture;
    random_interleaved(&picture, 4, (pair){9, 11});
    const call calls[] = {
        CALL("resize", view_of("x", &picture),
             pair_arg("size", (pair){1024 / picture.copy.shape[1], 480})),
        CALL("pad", result_arg("x", 0), pair_arg("pads", (pair){3, 16})),
        normalize(result_arg("x", 1), 1),
    };
    expect_same_bits(calls, calls, COUNT_OF(calls));
    free_tensors();
}

TEST(each_crop_of_a_batch_is_one_step) {
    td_tensor x = random_tensor(TD_UINT8, SHAPE(1, 3, 20, 30));
    for (int axis = 0; axis < 4; axis++) {
        const call calls[] = {
            CALL("resize", tensor_arg("x", x), pair_arg("size", (pair){9, 17})),
            random_resize(tensor_arg("x", random_tensor(TD_UINT8, SHAPE(1, 3, 5, 40))),
                          (pair){9, 17}),
            CALL("concat", result_arg("a", 0), result_arg("b", 1), integer_arg("axis", axis)),
            normalize(result_arg("x", 2), axis == 1 ? 1 : 3),
        };
        expect_same_bits(calls, calls, COUNT_OF(calls));
        if (axis == 0)
            assert_int_equal(count_steps(calls, COUNT_OF(calls)), 2);
    }
    free_tensors();
}

TEST(work_is_bounded) {
    int64_t side = 1 << 16;
    const int64_t strides[] = {-1, 3 * side, 3};
    argument frame = view_arg("x", shape_only(TD_UINT8, SHAPE(3, side, side)), strides);
    expect_bounded_work(normalize(frame, 3), 0);
    const pair sizes[] = {{4 * side, side}, {side / 30, side / 30}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        expect_bounded_work(CALL("resize", frame, pair_arg("size", sizes[i]),
                                 text_arg("mode", "bicubic"), bool_arg("antialias", true)),
                            32 << 20);
    td_tensor chroma = shape_only(TD_UINT8, SHAPE(side / 2, side / 2));
    expect_bounded_work(yuv_of(shape_only(TD_UINT8, SHAPE(side, side)), chroma, chroma), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(normalize_matches_the_reference),
        cmocka_unit_test(normalize_has_defaults_and_takes_single_numbers),
        cmocka_unit_test(normalize_refuses),
        cmocka_unit_test(yuv_matches_the_reference),
        cmocka_unit_test(yuv_gives_black_and_white_exactly),
        cmocka_unit_test(yuv_refuses),
        cmocka_unit_test(a_view_gives_the_bits_of_its_copy),
        cmocka_unit_test(so_does_one_of_many_items),
        cmocka_unit_test(fused_steps_give_the_bits_of_separate_ones),
        cmocka_unit_test(a_letterbox_is_one_step),
        cmocka_unit_test(a_large_result_has_the_same_bits),
        cmocka_unit_test(each_crop_of_a_batch_is_one_step),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
