#include "kernels/image/yuv.h"
#include "kernels/operator.h"

struct yuv_to_rgb {
    struct yuv_frame frame;
};

static const arg_spec yuv_to_rgb_args[] = {YUV_ARGS(struct yuv_to_rgb, REQUIRED)};

static void yuv_to_rgb_tile(const void *state, const struct tile *tile) {
    const struct yuv_to_rgb *op = state;
    uint8_t *to = tile->output;
    for (int64_t plane = tile->plane; plane < tile->plane + tile->planes; plane++) {
        for (int64_t row = tile->row; row < tile->row + tile->rows; row++, to += tile->columns) {
            struct yuv_run run = {
                tile->inputs, row, row, {tile->column, tile->column + tile->columns}};
            yuv_to_channel(&op->frame, &run, (int)plane, to);
        }
    }
}

static bool plan_yuv_to_rgb(void *state, op_plan *plan, td_error *error) {
    struct yuv_to_rgb *op = state;
    const td_tensor *y = &op->frame.y;
    if (!yuv_prepare(&op->frame, plan->inputs, error) ||
        !plan_shape(plan, y, 0, (integers){3, {3, y->shape[0], y->shape[1]}}, error))
        return false;
    plan_tiles(plan,
               (tiling){yuv_to_rgb_tile, 6.4 / VECTOR_BYTES + 40 / (double)larger(y->shape[1], 1)});
    return true;
}

DEFINE_OPERATOR(yuv_to_rgb, struct yuv_to_rgb, yuv_to_rgb_args, plan_yuv_to_rgb,
                "A YUV 4:2:0 frame as planar RGB, [3, height, width]. With strides, it reads NV12, "
                "NV21 and I420 where they lie.");
