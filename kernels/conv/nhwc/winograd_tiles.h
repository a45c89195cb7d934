/* Winograd's transforms of whole tiles, for NHWC images. A vector's lanes are channels.
 *
 * A transformed tile has a value at each of points x points places, for each channel. At each
 * point, the tiles' values times the filters' is one GEMM over the input channels. */
#pragma once

#include "kernels/conv/nhwc/convolution.h"

/* The same along both axes: `points` inputs give `tile` outputs, by as many multiplications. */
struct winograd_variant {
    int taps, stride, tile, points;
    int filter_points; /* all later points share the filter's value at the last of these */
};

enum { F4_3, F2_3, F2_5, F4_3_STRIDE_2, VARIANT_COUNT };

/* With a stride of 2, the outer taps meet only even inputs, and are F(4, 2) at five points. The
 * middle tap multiplies the four odd inputs as they are. */
static const struct winograd_variant winograd_variants[VARIANT_COUNT] = {
    [F4_3] = {3, 1, 4, 6, 6},
    [F2_3] = {3, 1, 2, 4, 4},
    [F2_5] = {5, 1, 2, 6, 6},
    [F4_3_STRIDE_2] = {3, 2, 4, 9, 6},
};

/* For each point, a matrix with a row for each tile, and channels padded to whole vectors. */
typedef struct {
    element *data;
    int64_t point_stride, tile_stride;
} tile_matrices;

/* The tiles of one image. They are numbered through images, rows and columns. */
static inline pair tile_grid(const conv_shape *shape, int variant) {
    int64_t tile = winograd_variants[variant].tile;
    return (pair){divide_up(shape->window.down.count, tile),
                  divide_up(shape->window.across.count, tile)};
}

/* Transforms one row of a panel: the vectors of `width` filters for one input channel. */
void transform_filters(int variant, element *to, int64_t point_stride, const element *from,
                       int64_t tap_stride, int64_t width) PER_VARIANT(nhwc_transform_filters);

/* `x` is the first channel of a group. */
void transform_inputs(const struct nhwc_conv *conv, tile_matrices to, const element *x, range tiles)
    PER_VARIANT(nhwc_transform_inputs);

/* Writes some channels of the item's result, with the epilogue. */
void transform_outputs(const struct nhwc_conv *conv, const struct nhwc_item *item,
                       tile_matrices from, range tiles, range channels)
    PER_VARIANT(nhwc_transform_outputs);
