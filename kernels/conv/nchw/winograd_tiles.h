/* Winograd's transforms of whole tiles, for NCHW images. Planes are transposed on the way, so
 * that a vector's lanes are channels, and a plane of any width fills them. */
#pragma once

#include "kernels/conv/nchw/convolution.h"
#include "kernels/conv/winograd.h"

enum {
    MAX_POINTS = POINTS * POINTS, /* at most */
    MAX_CHANNELS = 128,
    MAX_DILATION = 8,
    /* The elements of the largest tile_matrices. */
    MATRICES_SCRATCH = MAX_POINTS * (MAX_TILES * (MAX_CHANNELS + LINE_ELEMENTS) + LINE_ELEMENTS),
};

/* Tiles are numbered through images, rows and columns. A tile's pixels lie `dilation` apart, so
 * that many tiles along each axis interlace, and together fill a rectangle: a cell. */
typedef struct {
    element *data; /* the first channel of the first image */
    int64_t channels;
    int64_t image_stride, channel_stride, row_stride;
    pair size;   /* no pixel outside this is touched */
    pair origin; /* the first tile's first pixel, which may be outside */
    int variant;
    pair tiles; /* in an image; they make whole cells */
    pair dilation;
} tiled_planes;

/* A tensor's planes, still without a range of channels or tiles. */
static inline tiled_planes tile_planes(const element *data, int64_t channels, pair size) {
    int64_t plane = size.height * size.width, image_stride = channels * plane;
    return (tiled_planes){(element *)data, 0,    image_stride,      plane,
                          size.width,      size, .dilation = {1, 1}};
}

/* Takes as many pixels for each tile as there are points, so that they overlap. Returns the tiles
 * that must be computed directly. */
tile_set transform_input_tiles(const tile_matrices *to, const tiled_planes *from, range tiles)
    PER_VARIANT(transform_input_tiles);

/* Takes each tile's own pixels, to POINTS points. */
void transform_gradient_tiles(const tile_matrices *to, const tiled_planes *from, range tiles)
    PER_VARIANT(transform_gradient_tiles);

/* From the products to each tile's own pixels. `bias` has an element for each channel, or is NULL.
 */
void transform_output_tiles(const tiled_planes *to, const tile_matrices *from, range tiles,
                            const element *bias) PER_VARIANT(transform_output_tiles);

/* With the transposition, a transform takes about twice as long as in NHWC. */
static inline double transposing_ns(int variant, int64_t channels) {
    return 2 * transform_ns(variant, channels);
}

/* With fewer tiles, the time goes to the filters' transform, unless the weight is a stored one. */
static inline bool suits_planes(const conv_shape *shape, int variant, const void *unused) {
    (void)unused;
    enum { MIN_TILES = 8, MIN_FILTERS = 8 };
    return winograd_variants[variant].stride == 1 && shape->out_channels >= MIN_FILTERS &&
           tile_count(shape, variant) >= MIN_TILES;
}
