/* Packs a block of the im2col matrix, which is never whole in memory. Its rows are K:
 * channel, kernel row and kernel column. Its columns are the positions: image, row and column. */
#pragma once

#include "kernels/conv/nchw/convolution.h"

typedef struct {
    const element *data;
    int64_t elements; /* in the whole tensor, any of which may be read */
    int64_t start;    /* of the first channel of the first image */
    int64_t image_stride;
    window window; /* its pads may be negative */
    /* If not 0, K is in the order of a transposed weight: the taps from last to first, and
     * this many channels for each. */
    int64_t flipped_channels;
} patch_source;

/* The images of a convolution with this shape, from the first channel of one image and group. */
static inline patch_source patch_source_at(const element *data, const conv_shape *shape,
                                           int64_t image, int64_t group) {
    int64_t group_stride = shape->in_channels * window_pixel_count(&shape->window);
    int64_t image_stride = shape->groups * group_stride;
    return (patch_source){data, shape->images * image_stride,
                          image * image_stride + group * group_stride, image_stride, shape->window};
}

/* At most KC steps of K, into rows that are odd_stride apart and end in zeros up to a vector. */
void pack_patches(element *to, const patch_source *source, range steps, range positions)
    PER_VARIANT(pack_patches);

/* Estimates the time for one step of K, for `rows` rows of `columns` positions. */
double patches_ns(int64_t stride, double rows, int64_t columns) PER_VARIANT(patches_ns);
