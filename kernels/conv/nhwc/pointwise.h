/* A 1x1 convolution of pixels that are evenly spaced, as a part of another operator's item. */
#pragma once

#include "kernels/conv/nhwc/convolution.h"

struct pointwise_block {
    const conv_shape *shape; /* for its channels */
    const element *weight;
    int64_t pixels;
    const element *x;
    int64_t x_stride;
    element *y;
    int64_t y_stride;
    struct epilogue epilogue; /* placed at `y` */
    const struct work *work;
    range filters; /* optional; they start with a panel */
};

/* Gives the bits that conv_nhwc gives. */
void pointwise_block(const struct pointwise_block *block) PER_VARIANT(pointwise_block);
