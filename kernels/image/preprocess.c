/* yuv_to_rgb, resize, pad and normalize as one operator, with their bits and no tensor between
 * them. Each is optional, and keeps its own arguments. A pass puts it in their place, unless it
 * refuses. */
#include "kernels/image/normalization.h"
#include "kernels/image/yuv.h"
#include "kernels/operator.h"
#include "kernels/resize/pixels.h"
#include "kernels/resize/resize_map.h"
#include "kernels/scalar.h"

struct preprocess {
    struct pixel_resizer pixels;
    struct yuv_frame frame;
    td_tensor x;
    pair size;
    resize_args how;
    attribute value;
};

static const arg_spec preprocess_args[] = {
    ARG(struct preprocess, x, ARG_TENSOR, "pictures, unless there is a frame", OPTIONAL,
        .least_rank = 2, .strided = true),
    YUV_ARGS(struct preprocess, OPTIONAL),
    ARG(struct preprocess, size, ARG_PAIR, "the size to resize to", OPTIONAL, .least = 1,
        .is_length = true),
    RESIZE_ARGS(struct preprocess),
    ARG_IN(struct preprocess, pixels, pads, ARG_PADS, "the constant padding on each side",
           .is_length = true),
    ARG(struct preprocess, value, ARG_SCALAR, "the constant"),
    ARG_IN(struct preprocess, pixels.scaling, mean, ARG_NUMBERS, "to subtract", OPTIONAL),
    ARG_IN(struct preprocess, pixels.scaling, std, ARG_NUMBERS, "to divide by", OPTIONAL),
};

static void read_frame(const void *state, const struct pixel_run *run, uint8_t *to) {
    const struct preprocess *op = state;
    yuv_to_pixels(&op->frame,
                  &(struct yuv_run){run->inputs + 1, run->row, run->next_row, run->columns}, to);
}

/* Gives the shape of the picture that is resized. */
static bool plan_source(struct preprocess *op, op_plan *plan, td_tensor *picture, td_error *error) {
    const td_tensor *y = &op->frame.y;
    *picture = op->x;
    if (op->x.dtype)
        return true;
    *picture = (td_tensor){TD_UINT8, 3, {3, y->shape[0], y->shape[1]}};
    op->pixels.read = read_frame;
    return yuv_prepare(&op->frame, plan->inputs + 1, error);
}

static bool plan_preprocess(void *state, op_plan *plan, td_error *error) {
    struct preprocess *op = state;
    struct pixel_resizer *pixels = FIRST_MEMBER(op, pixels);
    td_tensor picture;
    if (!plan_source(op, plan, &picture, error))
        return false;
    pair from = plane_size(&picture), size = op->size.height ? op->size : from;
    pair padded = {size.height + pixels->pads.top + pixels->pads.bottom,
                   size.width + pixels->pads.left + pixels->pads.right};
    if (!resize_check(&op->how, "x", from, error) || !plan_planes(plan, &picture, padded, error))
        return false;
    if (!scalar_store(TD_UINT8, op->value, &pixels->pad_value))
        return td_fail(error, TD_INVALID_ARGUMENT, "value: uint8 cannot hold %g", op->value.number);
    if (pixels->scaling.mean.count || pixels->scaling.std.count) {
        if (!check_normalization(pixels->scaling.mean, pixels->scaling.std, &picture, error))
            return false;
        plan->results[0].dtype = TD_FLOAT32;
    }
    pixels->down = resize_map(&op->how, from.height, size.height, 0);
    pixels->across = resize_map(&op->how, from.width, size.width, 0);
    if (!has_few_taps(&pixels->down, &pixels->across))
        return td_fail(error, TD_TOO_LARGE,
                       "size: the pictures shrink too much to be done in rows");
    plan_pixel_resizer(pixels, plan);
    return true;
}

DEFINE_OPERATOR(preprocess, struct preprocess, preprocess_args, plan_preprocess,
                "yuv_to_rgb, resize, pad and normalize in one pass.");
