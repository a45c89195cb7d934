/* What the NHWC algorithms share: a convolution's state, and its work items.
 *
 * The result is a matrix with a row for each pixel of each image, and a column for each channel.
 * No algorithm splits a sum between items, so no bit depends on how the work is cut. */
#pragma once

#include "kernels/conv/nhwc/packed_filters.h"
#include "kernels/partition/partition.h"

#include <math.h>

enum {
    INPUT_X,
    INPUT_WEIGHT,
    INPUT_BIAS,
    INPUT_GATE = INPUT_BIAS + EPILOGUE_INPUTS,
    INPUT_QUANTIZATION
};

/* One box of the result, and the addresses of the whole operands. */
struct nhwc_item {
    box box;
    const element *x, *weight;
    element *y;
    int64_t y_stride;         /* from one pixel to the next */
    struct epilogue epilogue; /* placed at `y` */
    const struct work *work;
};

/* The layout of Winograd's transformed filters; see winograd_filters.h. */
struct point_weights {
    struct gemm_kernel kernel;
    int64_t block_channels, blocks, block_rows, panel_rows;
};

struct nhwc_conv;
typedef void nhwc_function(const struct nhwc_conv *conv, const struct nhwc_item *item);

/* The first member of the operator's state. */
struct nhwc_conv {
    conv_shape shape;
    extents x_strides; /* `groups` is unused */
    bool x_has_bytes;
    const td_tensor *weight; /* the argument, for op_plan.packed */
    const struct epilogue_args *epilogue;
    struct weights weights; /* of a group, unless it is depthwise */

    /* Set by plan_nhwc_items. */
    nhwc_function *run;
    cost_function *cost;
    double whole_ns; /* of the grid as a single box */
    struct partition partition;
    bool channels_outermost;

    /* Winograd's. */
    int variant;
    struct point_weights points;
    bool shares_input;
};

/* Gives the result its shape and its channels-last layout, and checks the epilogue. */
bool plan_nhwc_result(const conv_shape *shape, struct epilogue_args *epilogue, op_plan *plan,
                      td_error *error) PER_VARIANT(plan_nhwc_result);

/* Plans the last phase. An algorithm that sees the pixels as one sequence puts it on `columns`. */
void plan_nhwc_items(struct nhwc_conv *conv, op_plan *plan, nhwc_function *run, partition_spec grid)
    PER_VARIANT(plan_nhwc_items);

/* Asks for a copy of x in `layout`, unless its `axis` has a stride of 1, and sets x_strides. */
void take_input(struct nhwc_conv *conv, op_plan *plan, int axis, view layout)
    PER_VARIANT(take_input);

static inline void take_nhwc_input(struct nhwc_conv *conv, op_plan *plan) {
    take_input(conv, plan, 1, view_channels_last(&plan->inputs[INPUT_X].tensor));
}

/* Whether output pixel number i reads input pixel number i alone, and those are evenly spaced. */
bool input_is_matrix(const struct nhwc_conv *conv, int64_t *pixel_stride)
    PER_VARIANT(input_is_matrix);

static inline int64_t output_pixels(const conv_shape *shape) {
    return shape->images * window_position_count(&shape->window);
}

/* The row of the result that holds a pixel. */
static inline int64_t output_pixel(const conv_shape *shape, int64_t image, int64_t row,
                                   int64_t column) {
    return (image * shape->window.down.count + row) * shape->window.across.count + column;
}

/* Where a product stores a channel of a pixel. */
static inline element *output_at(const struct nhwc_item *item, int64_t pixel, int64_t channel) {
    return skip_elements(item->y, pixel * item->y_stride + channel,
                         gives_bytes(item->epilogue.args));
}

/* The product that gives some pixels of one group of an item. The caller says where A is, and
 * lends `epilogue` for as long as it uses the product. */
static inline struct product item_product(const struct nhwc_conv *conv,
                                          const struct nhwc_item *item, int64_t group, range pixels,
                                          struct epilogue *epilogue) {
    int64_t channel = group * conv->shape.out_channels + item->box.channels.first;
    *epilogue = epilogue_at(item->epilogue, pixels.first, channel);
    return (struct product){&conv->weights,
                            item->weight + group * weights_elements(&conv->weights),
                            {0, conv->weights.blocks},
                            item->box.channels,
                            length_of(pixels),
                            .c = output_at(item, pixels.first, channel),
                            .c_stride = item->y_stride,
                            .epilogue = epilogue,
                            .quantization = item->work->inputs[INPUT_QUANTIZATION],
                            .scratch = item->work->scratch};
}

/* Fails unless x is float32, or uint8 where it may be, and the same for the result. */
static inline bool check_bytes(const td_tensor *x, bool x_may, const struct epilogue_args *epilogue,
                               bool result_may, td_error *error) {
    return ((x->dtype == TD_FLOAT32 || (x->dtype == TD_UINT8 && x_may)) &&
            (!gives_bytes(epilogue) || result_may)) ||
           td_fail(error, TD_INVALID_ARGUMENT, "expected float32, or uint8 with a quantization");
}

static inline bool is_inside(int64_t index, int64_t size) {
    return (uint64_t)index < (uint64_t)size;
}

/* Boxes hold whole tiles of the GEMM, unless there are so few that equal boxes matter more. */
static inline int64_t row_alignment(int64_t rows, int64_t filters) {
    return rows > 64 * (int64_t)MR ? tile_height(filters) : 1;
}

enum { ITEM_SETUP_NS = 150 };
