/* Which of Winograd's variants serves a convolution, if any does. */
#pragma once

#include "kernels/conv/nchw/convolution.h"
#include "kernels/conv/winograd_transforms.h"

/* Along each axis, `points` products give `tile` results. */
typedef struct {
    int64_t tile, points;
    pair tiles; /* in an image */
} winograd_variant;

/* All zeros if the transforms cannot serve the pass, or will not pay for themselves. The weight's
 * gradient always has POINTS points. */
winograd_variant choose_variant(const struct convolution *conv) PER_VARIANT(choose_variant);

static inline int64_t point_count(const winograd_variant *variant) {
    return variant->points * variant->points;
}
