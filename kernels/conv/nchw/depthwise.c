/* Depthwise convolution of small planes, whose rows would leave a stencil's lanes empty. LANES
 * planes at a time are interleaved, and go through the NHWC kernels. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/padded_planes.h"
#include "kernels/conv/nhwc/depthwise_block.h"
#include "kernels/simd/interleave.h"

enum { MAX_PIXELS = 1024 }; /* of a plane, and of a filter */

struct depthwise_scratch {
    vec x[MAX_PIXELS], y[MAX_PIXELS], taps[MAX_PIXELS], bias;
};

static void load_filters(const struct convolution *conv, const struct work_item *item,
                         range groups) {
    struct depthwise_scratch *memory = (void *)item->scratch;
    int64_t taps = window_tap_count(&conv->shape.window);
    element *first = (element *)item->inputs[NCHW_WEIGHT] + groups.first * taps;
    interleave_planes(memory->taps, 1, &(plane_runs){first, taps, length_of(groups), taps});
    for (int64_t i = 0; conv->pass == PASS_INPUT_GRADIENT && i < taps / 2; i++) {
        vec tap = memory->taps[i];
        memory->taps[i] = memory->taps[taps - 1 - i];
        memory->taps[taps - 1 - i] = tap;
    }
    const element *bias = bias_from(conv, item, groups.first);
    if (bias)
        memory->bias = vec_load_first(bias, length_of(groups));
}

static void run_depthwise(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    const box *region = &item->box;
    struct depthwise_scratch *memory = (void *)item->scratch;
    window fitted = as_forward(conv).window;
    struct depthwise_block block = {
        .shape = {1, LANES, 1, 1, fitted},
        .channels = {0, LANES},
        .weight = (element *)memory->taps,
        .x = (element *)memory->x,
        .x_row_stride = fitted.across.size * LANES,
        .x_stride = LANES,
        .y = (element *)memory->y,
        .y_row_pixels = fitted.across.count,
        .y_stride = LANES,
        .epilogue = bias_epilogue(bias_from(conv, item, 0) ? (element *)&memory->bias : NULL),
    };
    block.epilogue.per_row = false;
    int64_t pixels = window_pixel_count(&fitted), positions = window_position_count(&fitted);
    for (int64_t image = region->images.first; image < region->images.last; image++) {
        element *x = (element *)item->inputs[NCHW_IMAGES] + image * conv->shape.groups * pixels;
        element *y = item->output + (image - region->images.first) * item->strides.images;
        for (range groups = {0, region->groups.first}; groups.last < region->groups.last;) {
            groups = next_block(groups, LANES, region->groups);
            int64_t count = length_of(groups);
            load_filters(conv, item, groups);
            interleave_planes(memory->x, 1,
                              &(plane_runs){x + groups.first * pixels, pixels, count, pixels});
            depthwise_block(&block);
            deinterleave_planes(&(plane_runs){y, item->strides.groups, count, positions}, memory->y,
                                1);
            y += count * item->strides.groups;
        }
    }
}

static double box_ns(const void *state, const extents *size, int64_t k) {
    const double fma_ns = 0.2, transpose_ns = 0.7, call_ns = 50;
    (void)k;
    window fitted = as_forward(state).window;
    int64_t positions = window_position_count(&fitted);
    return (double)(size->images * divide_up(size->groups, LANES)) *
           (call_ns + (double)(positions * window_tap_count(&fitted)) * fma_ns +
            (double)(positions + window_pixel_count(&fitted)) * transpose_ns);
}

static bool is_small(int64_t height, int64_t width) {
    int64_t pixels = capped_product(height, width);
    return pixels > 0 && pixels <= MAX_PIXELS;
}

/* A stencil that fills most of its lanes loses only to the unrolled kernels, and only if the planes
 * stay in the first-level cache or the taps are many enough to pay for the transpositions. */
static bool beats_stencil(const conv_shape *shape) {
    enum { NEAR_PIXELS = 256, MANY_TAPS = 25 };
    const window *fitted = &shape->window;
    int64_t stencil_lanes = shape->groups * round_up(fitted->down.count, STENCIL_ROWS) *
                            round_up(fitted->across.count, LANES);
    int64_t lanes = round_up(shape->groups, LANES) * window_position_count(fitted);
    if (2 * lanes <= stencil_lanes || stencil_limits(shape, (pair){1, 1}).height == 0)
        return true;
    return 5 * lanes <= 4 * stencil_lanes && fitted->across.dilation == 1 &&
           fitted->across.kernel <= MAX_UNROLLED_TAPS &&
           (window_pixel_count(fitted) <= NEAR_PIXELS || window_tap_count(fitted) >= MANY_TAPS);
}

bool plan_depthwise_planes(struct convolution *conv, op_plan *plan) {
    conv_shape shape = as_forward(conv);
    const window_axis *down = &shape.window.down, *across = &shape.window.across;
    bool is_spread = conv->pass == PASS_INPUT_GRADIENT &&
                     larger(conv->shape.window.down.stride, conv->shape.window.across.stride) > 1;
    if (conv->pass == PASS_WEIGHT_GRADIENT || is_spread || shape.in_channels != 1 ||
        shape.out_channels != 1 || shape.groups < LANES || !is_small(down->size, across->size) ||
        !is_small(down->count, across->count) || !is_small(down->kernel, across->kernel) ||
        !beats_stencil(&shape))
        return false;
    partition_spec grid = {
        .shape = {{shape.images, shape.groups, 1, down->count, across->count}},
        .align = {.groups = LANES, .rows = down->count, .columns = across->count},
        .k = 1,
        .cost = box_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_depthwise);
    return true;
}
