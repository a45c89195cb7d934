#include "kernels/resize/nearest.h"
#include "kernels/resize/pixels.h"
#include "kernels/resize/resize_map.h"
#include "kernels/separable/separable.h"

#include <math.h>

struct resize {
    union {
        struct separable filter;
        struct pixel_resizer pixels;
    };
    td_tensor x;
    pair size;
    resize_args how;
    number_list scales;
};

static const char *const coordinate_names[] = {
    "torch",         "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
    "align_corners", "asymmetric", "tf_half_pixel_for_nn", NULL};
static const char *const rounding_names[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                             "ceil", NULL};

static const arg_spec resize_schema[] = {
    TENSOR_ARG(struct resize, x, "the planes to resize", .least_rank = 2, .strided = true),
    ARG(struct resize, size, ARG_PAIR, "the result's height and width", REQUIRED, .is_length = true,
        .least = 1),
    RESIZE_ARGS(struct resize),
    ARG_IN(struct resize, how, coordinates, ARG_CHOICE, "ONNX's coordinate_transformation_mode",
           .choices = coordinate_names, .internal = true),
    ARG_IN(struct resize, how, rounding, ARG_CHOICE, "ONNX's nearest_mode",
           .choices = rounding_names, .internal = true),
    ARG(struct resize, scales, ARG_NUMBERS, "ONNX's scales for height and width", OPTIONAL,
        .internal = true),
    ARG_IN(struct resize, how, cubic_a, ARG_FLOAT, "ONNX's cubic_coeff_a", .fallback = -0.75,
           .finite = true, .internal = true),
    ARG_IN(struct resize, how, exclude_outside, ARG_BOOL, "whether taps beyond an edge are dropped",
           .internal = true),
};

/* ONNX rounds the scaled size to a whole number, in single precision. */
static bool scale_gives(double scale, int64_t inputs, int64_t outputs) {
    double scaled = scale * (double)inputs;
    return scaled >= 0.25 && fabs(scaled - (double)outputs) <= 1 + 1e-6 * (double)outputs;
}

static bool check_scales(const struct resize *op, pair from, td_error *error) {
    const double *scales = op->scales.items;
    return op->scales.count == 0 ||
           (op->scales.count == 2 && scale_gives(scales[0], from.height, op->size.height) &&
            scale_gives(scales[1], from.width, op->size.width)) ||
           td_fail(error, TD_INVALID_ARGUMENT, "scales: expected two that give the result's size");
}

static bool check_dtype(const struct resize *op, td_error *error) {
    td_dtype dtype = op->x.dtype;
    return op->how.mode < RESIZE_BILINEAR || dtype == TD_FLOAT32 || dtype == TD_FLOAT64 ||
           dtype == TD_UINT8 ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "x: the mode %s takes float32, float64 or uint8, not %s; cast converts it",
                   resize_mode_names[op->how.mode], td_dtype_name(dtype));
}

static void plan_filter(struct separable *filter, bool is_nearest, op_plan *plan) {
    if (is_nearest && nhwc_applies(plan)) {
        plan_nearest_nhwc(filter, plan);
    } else if (is_nearest) {
        require_row_major(plan);
        plan_nearest(filter, plan);
    } else if (!try_nhwc_filter(filter, plan)) {
        require_row_major(plan);
#if ELEMENT_BYTES != 2
        if (!try_small_planes(filter, plan))
            plan_separable(filter, plan);
#endif
    }
}

static bool plan_resize(void *state, op_plan *plan, td_error *error) {
    struct resize *op = state;
    pair from = plane_size(&op->x);
    if (!check_dtype(op, error) || !resize_check(&op->how, "x", from, error) ||
        !check_scales(op, from, error) || !plan_planes(plan, &op->x, op->size, error))
        return false;
    const double *scales = op->scales.count ? op->scales.items : (const double[2]){0};
    axis_map down = resize_map(&op->how, from.height, op->size.height, scales[0]);
    axis_map across = resize_map(&op->how, from.width, op->size.width, scales[1]);
    if (op->x.dtype == TD_UINT8 && has_interleaved_pixels(&plan->inputs[0]) &&
        has_few_taps(&down, &across)) {
        op->pixels = (struct pixel_resizer){.down = down, across};
        plan_pixel_resizer(FIRST_MEMBER(op, pixels), plan);
    } else {
        op->filter = (struct separable){.down = down, across, FILTER_WEIGHTED, &op->x};
        plan_filter(FIRST_MEMBER(op, filter), op->how.mode < RESIZE_BILINEAR, plan);
    }
    return true;
}

DEFINE_OPERATOR(resize, struct resize, resize_schema, plan_resize,
                "Each plane at another size, as PyTorch's interpolate. uint8 is computed in "
                "floating point, then rounded and clamped. The nearest modes take any dtype.");
