/* grid_sample and roi_align. */
#include "tests/kernels/harness.h"

#include <math.h>

static const char *const modes[] = {"nearest", "bilinear", "bicubic"};
static const char *const paddings[] = {"zeros", "border", "reflection"};

struct sampling {
    td_tensor x, grid;
    int mode, padding;
    bool align_corners;
};

/* The weight of a pixel at that distance from the point. */
static double weight_at(int mode, double point, double pixel) {
    double t = fabs(point - pixel);
    if (mode < 2)
        return mode == 0 ? rint(point) == pixel : fmax(1 - t, 0);
    return t <= 1  ? 1.25 * t * t * t - 2.25 * t * t + 1
           : t < 2 ? -0.75 * (t - 1) * (t - 2) * (t - 2)
                   : 0;
}

static int64_t padded_index(const struct sampling *s, int64_t at, int64_t length) {
    while (s->padding == 2 && length > 1 && (at < 0 || at >= length))
        at = at < 0 ? -at - !s->align_corners : 2 * length - 1 - s->align_corners - at;
    return s->padding ? clamp(at, 0, length - 1) : at < length ? at : -1;
}

/* Interpolates along the axes from `axis` on, in the slice of x with that number. */
static double sample(const struct sampling *s, int64_t point, int axis, int64_t slice) {
    const int rank = s->x.rank;
    if (axis == rank)
        return get_element(s->x, slice);
    const int64_t length = s->x.shape[axis];
    double given = get_element(s->grid, point * (rank - 2) + rank - 1 - axis) + 1, sum = 0;
    double at =
        s->align_corners ? given * (double)(length - 1) / 2 : (given * (double)length - 1) / 2;
    for (int64_t pixel = (int64_t)floor(at) - 1; pixel <= (int64_t)floor(at) + 2; pixel++) {
        int64_t index = padded_index(s, pixel, length);
        double weight = weight_at(s->mode, at, (double)pixel);
        if (index >= 0 && weight != 0)
            sum += weight * sample(s, point, axis + 1, slice * length + index);
    }
    return sum;
}

/* Eighths, whose places in a picture are exact in either dtype. */
static td_tensor random_eighths(td_dtype dtype, integers shape, int64_t least, int64_t most) {
    td_tensor x = zeros(dtype, shape);
    for (int64_t i = 0; i < td_tensor_count(&x); i++)
        set_element(x, i, (double)random_between(8 * least, 8 * most) / 8);
    return x;
}

TEST(grid_sample_matches_the_reference) {
    for (int round = 0; round < 108; round++) {
        int rank = (int)random_between(3, 5);
        integers in = {rank, {random_between(0, 2), random_between(1, 20)}}, out = in, grid = in;
        for (int axis = 2; axis < rank; axis++) {
            in.items[axis] = random_between(1, 6);
            grid.items[axis - 1] = out.items[axis] = random_between(1, 5);
        }
        grid.items[rank - 1] = rank - 2;
        td_tensor x = random_tensor(random_dtype(false), in), y = zeros(x.dtype, out);
        struct sampling s = {x, random_eighths(x.dtype, grid, -2, 2), round % 3, round / 3 % 3,
                             round / 9 % 2};
        int64_t points = td_axes_count(&y, 2, rank);
        for (int64_t i = 0; i < td_tensor_count(&y); i++)
            set_element(y, i,
                        sample(&s, i / points / in.items[1] * points + i % points, 2, i / points));
        expect_result(CALL("grid_sample", tensor_arg("x", x), tensor_arg("grid", s.grid),
                           text_arg("mode", modes[s.mode]),
                           text_arg("padding_mode", paddings[s.padding]),
                           bool_arg("align_corners", s.align_corners)),
                      y, CLOSE);
        free_tensors();
    }
}

TEST(places_that_are_no_numbers_read_nothing) {
    td_tensor x = filled(TD_FLOAT32, SHAPE(1, 1, 2, 2), 1);
    td_tensor wild = tensor_of(TD_FLOAT32, SHAPE(1, 4), VALUES(NAN, -3e38, INFINITY, 0));
    expect_result(CALL("roi_align", tensor_arg("x", x), tensor_arg("boxes", wild),
                       integer_arg("output_size", 1)),
                  zeros(TD_FLOAT32, SHAPE(1, 1, 1, 1)), EXACT);
    td_tensor grid = tensor_of(TD_FLOAT32, SHAPE(1, 1, 2, 2), VALUES(NAN, -3e38, INFINITY, 0));
    expect_result(CALL("grid_sample", tensor_arg("x", x), tensor_arg("grid", grid)),
                  zeros(TD_FLOAT32, SHAPE(1, 1, 1, 2)), EXACT);
}

/* The share of a bin's mean that one pixel has, along one axis. */
static double bin_share(double start, double size, int64_t ratio, int64_t pixel, int64_t length) {
    double count = ratio > 0 ? (double)ratio : ceil(size), share = 0;
    for (int i = 0; i < count; i++) {
        double at = start + (i + 0.5) * size / count;
        if (at >= -1 && at <= (double)length)
            share += weight_at(1, fmin(fmax(at, 0), (double)length - 1), (double)pixel) / count;
    }
    return share;
}

static double naive_bin(td_tensor x, int64_t plane, const double corners[4], int64_t bin,
                        int64_t ratio, bool aligned) {
    const int64_t height = x.shape[2], width = x.shape[3], row = bin / 4, column = bin % 4;
    double across = fmax(corners[2] - corners[0], aligned ? -INFINITY : 1) / 4;
    double down = fmax(corners[3] - corners[1], aligned ? -INFINITY : 1) / 2, sum = 0;
    for (int64_t i = 0; i < height; i++) {
        for (int64_t j = 0; j < width; j++)
            sum += get_element(x, (plane * height + i) * width + j) *
                   bin_share(corners[1] + (double)row * down, down, ratio, i, height) *
                   bin_share(corners[0] + (double)column * across, across, ratio, j, width);
    }
    return sum;
}

TEST(roi_align_matches_the_reference) {
    for (int round = 0; round < 40; round++) {
        int64_t count = random_between(0, 4), channels = random_between(1, 35), ratio = round % 3;
        bool aligned = round % 2;
        td_tensor x =
            random_tensor(random_dtype(false), SHAPE(2, channels, random_between(1, 7), 6));
        td_tensor boxes =
            random_eighths(x.dtype, SHAPE(count, 4), round % 5 ? -3 : -90, round % 5 ? 16 : 90);
        td_tensor indices = zeros(TD_INT64, SHAPE(count)),
                  y = zeros(x.dtype, SHAPE(count, channels, 2, 4));
        for (int64_t k = 0; k < count; k++) {
            double corners[4];
            for (int i = 0; i < 4; i++)
                corners[i] = get_element(boxes, 4 * k + i) / 2 - (aligned ? 0.5 : 0);
            set_element(indices, k, (double)(k % 2));
            for (int64_t i = 0; i < channels * 8; i++)
                set_element(y, k * channels * 8 + i,
                            naive_bin(x, k % 2 * channels + i / 8, corners, i % 8, ratio, aligned));
        }
        expect_result(CALL("roi_align", tensor_arg("x", x), tensor_arg("boxes", boxes),
                           tensor_arg("indices", indices), pair_arg("output_size", (pair){2, 4}),
                           number_arg("spatial_scale", 0.5), integer_arg("sampling_ratio", ratio),
                           bool_arg("aligned", aligned)),
                      y, CLOSE);
        free_tensors();
    }
}

TEST(refusals) {
    argument x = tensor_arg("x", zeros(TD_FLOAT32, SHAPE(2, 1, 2, 2)));
    expect_refusal(CALL("grid_sample", x, tensor_arg("grid", zeros(TD_FLOAT32, SHAPE(2, 1, 1, 3)))),
                   TD_INVALID_ARGUMENT, "a last axis of 2");
    call boxed = CALL("roi_align", x, tensor_arg("boxes", zeros(TD_FLOAT32, SHAPE(1, 4))),
                      integer_arg("output_size", 1));
    expect_refusal(boxed, TD_INVALID_ARGUMENT, "indices is missing");
    expect_refusal(with_arg(boxed, tensor_arg("indices", filled(TD_INT32, SHAPE(1), 2))),
                   TD_INVALID_ARGUMENT, "2 is out of range");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(grid_sample_matches_the_reference),
        cmocka_unit_test(places_that_are_no_numbers_read_nothing),
        cmocka_unit_test(roi_align_matches_the_reference),
        cmocka_unit_test(refusals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
