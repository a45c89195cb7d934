/* Winograd's transforms of whole tiles, for NCHW images. Planes are transposed on the way, so
 * that a vector's lanes are channels, and a plane of any width fills them. */
#pragma once

#include "kernels/conv/nchw/winograd_variant.h"

enum {
    MAX_POINTS = POINTS * POINTS, /* at most */
    MAX_TILES = 48,               /* at a time */
    MAX_CHANNELS = 128,
    /* The elements of the largest point_matrices. */
    MATRICES_SCRATCH = MAX_POINTS * (MAX_TILES * (MAX_CHANNELS + LINE_ELEMENTS) + LINE_ELEMENTS),
};

/* For each point, a matrix with a row for each tile and a column for each channel. */
typedef struct {
    element *data;
    int64_t point_stride, row_stride;
} point_matrices;

static inline point_matrices point_matrices_at(element *data, int64_t rows, int64_t channels) {
    int64_t row_stride = odd_stride(channels);
    return (point_matrices){data, odd_stride(rows * row_stride), row_stride};
}

/* Tiles are numbered through images, rows and columns. */
typedef struct {
    element *data; /* the first channel of the first image */
    int64_t channels;
    int64_t image_stride, channel_stride, row_stride;
    pair size;   /* no pixel outside this is touched */
    pair origin; /* the first tile's first pixel, which may be outside */
    winograd_variant grid;
} tiled_planes;

/* A tensor's planes, still without a range of channels or tiles. */
static inline tiled_planes tile_planes(const element *data, int64_t channels, pair size) {
    int64_t plane = size.height * size.width, image_stride = channels * plane;
    return (tiled_planes){(element *)data, 0, image_stride, plane, size.width, size};
}

/* Takes as many pixels for each tile as there are points, so that they overlap. */
void transform_input_tiles(const point_matrices *to, const tiled_planes *from, range tiles)
    PER_VARIANT(transform_input_tiles);

/* Takes each tile's own pixels, to POINTS points. */
void transform_gradient_tiles(const point_matrices *to, const tiled_planes *from, range tiles)
    PER_VARIANT(transform_gradient_tiles);

/* From the products to each tile's own pixels. `bias` has an element for each channel, or is NULL.
 */
void transform_output_tiles(const tiled_planes *to, const point_matrices *from, range tiles,
                            const element *bias) PER_VARIANT(transform_output_tiles);

/* Estimates the time that any of these takes for one tile of POINTS points. */
static inline double transform_ns(int64_t channels) {
    return 60 * (double)divide_up(channels, LANES);
}
