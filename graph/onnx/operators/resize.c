/* Resize and Upsample. Every mode is separable, so any axes can be resized two at a time. */
#include "graph/onnx/operators/table.h"

#include <math.h>

/* In the order of the attributes' choices. The last mode is Upsample's name for the second. */
static const char *const kernel_modes[] = {"nearest", "bilinear", "bicubic", "bilinear"};
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct {
    int64_t length;
    double scale;
} axis_target;

/* Upsample, and Resize in opset 10, have the scales as input 1, and no choice of coordinates. */
static bool is_legacy(const struct onnx_call *call) {
    return call->node->opset < 11 || strcmp(call->node->op->name, "Upsample") == 0;
}

/* The product is rounded to float32 first, as in ONNX's shape inference. */
static bool scale_axis(struct onnx_call *call, int64_t length, double scale, bool to_nearest,
                       axis_target *target) {
    float scaled = (float)length * (float)scale;
    if (!(scale > 0))
        return call_invalid(call, "scales: expected numbers above 0, got %g", scale);
    if (!(scaled <= (float)TD_MAX_COUNT))
        return graph_fail(call->graph, TD_TOO_LARGE, "scales: %g makes too long an axis", scale);
    *target =
        (axis_target){scale == 1 ? length : (int64_t)(to_nearest ? roundf(scaled) : scaled), scale};
    return true;
}

static bool read_sizes(struct onnx_call *call, integers axes, integers sizes,
                       axis_target *targets) {
    const td_tensor *x = &call->inputs[0]->tensor;
    int64_t policy = call_integer(call, "keep_aspect_ratio_policy", STRETCH);
    double common = NAN;
    for (int i = 0; i < axes.count; i++) {
        int64_t length = x->shape[axes.items[i]];
        if (length == 0 && sizes.items[i] > 0)
            return call_invalid(call, "sizes: an empty axis cannot grow");
        double scale = length ? (double)sizes.items[i] / (double)length : 1;
        targets[axes.items[i]] = (axis_target){sizes.items[i], scale};
        common = policy == NOT_LARGER ? fmin(common, scale) : fmax(common, scale);
    }
    for (int i = 0; policy != STRETCH && i < axes.count; i++) {
        if (!scale_axis(call, x->shape[axes.items[i]], common, true, &targets[axes.items[i]]))
            return false;
    }
    return true;
}

static bool read_targets(struct onnx_call *call, axis_target *targets) {
    const td_tensor *x = &call->inputs[0]->tensor;
    integers axes = call_axes(call, call_list(call, "axes"), x->rank);
    if (axes.count == 0)
        axes = axes_between(0, x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        targets[axis] = (axis_target){x->shape[axis], 1};
    number_list scales = call_numbers(call, is_legacy(call) ? 1 : 2, "scales");
    integers sizes = call_shape(call, 3, 0);
    if (scales.count + (size_t)sizes.count != (size_t)axes.count || (scales.count && sizes.count))
        return call_invalid(call, "expected either %d scales or as many sizes, got %zu and %d",
                            axes.count, scales.count, sizes.count);
    for (size_t i = 0; i < scales.count; i++) {
        int64_t axis = axes.items[i];
        if (!scale_axis(call, x->shape[axis], scales.items[i], false, &targets[axis]))
            return false;
    }
    return !sizes.count || read_sizes(call, axes, sizes, targets);
}

/* Resizes the last two axes. In the legacy operators, an axis that shrinks is rounded up. */
static struct value *emit_resize(struct onnx_call *call, struct value *x, axis_target height,
                                 axis_target width) {
    bool legacy = is_legacy(call), shrinks = height.scale < 1 || width.scale < 1;
    int64_t mode = call_integer(call, "mode", 0);
    const char *coordinates =
        legacy ? "asymmetric" : call_text(call, "coordinate_transformation_mode");
    const char *rounding = !legacy ? call_text(call, "nearest_mode") : shrinks ? "ceil" : "floor";
    /* Without scales, the kernel finds the coordinates in exact arithmetic. */
    bool exact = x && !call_integer(call, "keep_aspect_ratio_policy", STRETCH) &&
                 call->node->input_count > 3 && call->inputs[3] &&
                 td_tensor_count(&call->inputs[3]->tensor) > 0;
    return emit_op(
        call->graph, OP_resize,
        ARGS(WITH_VALUE("x", x), WITH_LIST("size", (double)height.length, (double)width.length),
             WITH_TEXT("mode", kernel_modes[mode]), WITH_TEXT("coordinates", coordinates),
             WITH_TEXT("rounding", rounding),
             WITH_BOOL("antialias", mode != 0 && call_integer(call, "antialias", 0)),
             WITH_NUMBER("cubic_a", call_number(call, "cubic_coeff_a", -0.75)),
             WITH_BOOL("exclude_outside", call_integer(call, "exclude_outside", 0) != 0),
             exact ? WITH_VALUE("scales", NULL) : WITH_LIST("scales", height.scale, width.scale)));
}

/* Picks the nearest elements of any dtype, by resizing their indices. */
static struct value *emit_by_indices(struct onnx_call *call, struct value *x, int axis,
                                     axis_target target) {
    struct graph *graph = call->graph;
    int64_t length = x->tensor.shape[axis];
    struct value *indices = emit_cast(graph, emit_iota(graph, length), TD_FLOAT64);
    indices = emit_reshape(graph, indices, LIST_OF(1, length));
    indices = emit_resize(call, indices, (axis_target){1, 1}, target);
    indices = emit_cast(graph, emit_reshape(graph, indices, LIST_OF(target.length)), TD_INT64);
    return emit_gather(graph, x, indices, axis);
}

static struct value *emit_by_planes(struct onnx_call *call, struct value *x, axis_target *targets,
                                    bool *resized) {
    struct graph *graph = call->graph;
    int rank = x->tensor.rank;
    if (!(DTYPE_BIT(x->tensor.dtype) & FLOAT_DTYPES))
        x = emit_cast(graph, x, TD_FLOAT64);
    for (plane_axes axes; next_plane_axes(resized, rank, &axes);) {
        axis_target height = axes.height < 0 ? (axis_target){1, 1} : targets[axes.height];
        x = emit_resize(call, emit_to_planes(graph, x, &axes), height, targets[axes.width]);
        x = emit_from_planes(graph, x, &axes);
        targets[axes.width].scale = 1;
        if (axes.height >= 0)
            targets[axes.height].scale = 1;
    }
    return emit_saturated(graph, x, call->node->dtype);
}

static struct value *lower_resize(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    axis_target targets[TD_MAX_RANK];
    if (!read_targets(call, targets))
        return NULL;
    int rank = x->tensor.rank;
    integers shape = {rank};
    bool resized[TD_MAX_RANK], grows = false, shrinks = false, empty = false;
    for (int axis = 0; axis < rank; axis++) {
        shape.items[axis] = targets[axis].length;
        resized[axis] = targets[axis].scale != 1;
        grows |= targets[axis].scale > 1;
        shrinks |= targets[axis].scale < 1;
        empty |= targets[axis].length == 0;
    }
    if (empty)
        return emit_expand(call->graph, emit_scalar(call->graph, x->tensor.dtype, 0), shape);
    bool one_rounding = !(is_legacy(call) && grows && shrinks);
    if (call_integer(call, "mode", 0) != 0 ||
        (DTYPE_BIT(x->tensor.dtype) & FLOAT_DTYPES && one_rounding))
        return emit_by_planes(call, x, targets, resized);
    for (int axis = 0; x && axis < rank; axis++) {
        if (resized[axis])
            x = emit_by_indices(call, x, axis, targets[axis]);
    }
    return x;
}

/* clang-format off */
#define MODE_ATTRIBUTE {"mode", ONNX_STRING, CHOICES("nearest", "linear", "cubic", "bilinear")}
/* clang-format on */

const struct onnx_operator onnx_resize_operators[] = {
    {"Resize", IN(DATA, SETTING | MAYBE, SETTING | MAYBE, SETTING | MAYBE), OUT(DATA), ANY_DTYPE,
     lower_resize,
     .attributes = ATTRIBUTES(
         MODE_ATTRIBUTE,
         {"coordinate_transformation_mode", ONNX_STRING,
          CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                  "asymmetric", "tf_half_pixel_for_nn")},
         {"nearest_mode", ONNX_STRING,
          CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")},
         {"keep_aspect_ratio_policy", ONNX_STRING, CHOICES("stretch", "not_larger", "not_smaller")},
         {"axes", ONNX_INTS}, {"antialias", ONNX_INT}, {"cubic_coeff_a", ONNX_FLOAT},
         {"exclude_outside", ONNX_INT}, {"extrapolation_value", ONNX_FLOAT})},
    {"Upsample", IN(DATA, SETTING | MAYBE), OUT(DATA), ANY_DTYPE, lower_resize,
     .attributes = ATTRIBUTES(MODE_ATTRIBUTE, {"scales", ONNX_FLOATS})},
    {NULL},
};
