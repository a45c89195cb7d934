/* The depthwise kernels, for a block of one NHWC image. A vector's lanes are channels. They also
 * serve the narrow groups that is_depthwise accepts. */
#pragma once

#include "kernels/conv/nhwc/convolution.h"

/* The output pixels that a kernel computes at once. Most networks' widths are multiples of it. */
enum { DEPTHWISE_PIXELS = 7 };

/* A wider window takes the general kernel, which is slower. */
enum { MAX_UNROLLED_TAPS = 7 };

struct depthwise_block {
    /* Every position of its window is computed. It has all the groups that the weight has. */
    conv_shape shape;
    range channels; /* of the output: from a multiple of LANES, to another or to the last */
    const element *weight;
    const element *x; /* channel 0 of the pixel that the window calls (0, 0) */
    int64_t x_row_stride, x_stride;
    element *y; /* channel 0 of the first position */
    int64_t y_row_pixels, y_stride;
    struct epilogue epilogue; /* placed at `y` */
};

/* If the block has the last channel and that does not end a vector, it must have the whole vector
 * before it too. */
void depthwise_block(const struct depthwise_block *block) PER_VARIANT(depthwise_block);
