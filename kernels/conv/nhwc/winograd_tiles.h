/* Winograd's transforms of whole tiles, for NHWC images. A vector's lanes are channels. */
#pragma once

#include "kernels/conv/nhwc/convolution.h"
#include "kernels/conv/winograd.h"

/* Tiles that lie side by side. */
typedef struct {
    int64_t image, row, column, count; /* the first one's first output, and their number */
} tile_run;

static inline tile_run first_run(const struct nhwc_conv *conv, range tiles) {
    pair grid = tile_grid(&conv->shape, conv->variant);
    int64_t tile = winograd_variants[conv->variant].tile;
    int64_t row = tiles.first / grid.width, column = tiles.first % grid.width;
    return (tile_run){row / grid.height, row % grid.height * tile, column * tile,
                      smaller(grid.width - column, length_of(tiles))};
}

/* `x` is the first channel of a group. Returns the tiles that must be computed directly. */
tile_set transform_inputs(const struct nhwc_conv *conv, tile_matrices to, const element *x,
                          range tiles) PER_VARIANT(nhwc_transform_inputs);

/* Writes some channels of the item's result, with the epilogue. */
void transform_outputs(const struct nhwc_conv *conv, const struct nhwc_item *item,
                       tile_matrices from, range tiles, range channels)
    PER_VARIANT(nhwc_transform_outputs);
