/* Which of Winograd's schemes serves a convolution, if any does. */
#pragma once

#include "kernels/conv/convolution.h"
#include "kernels/conv/transforms.h"

/* Along each axis, `points` products give `tile` results. */
typedef struct {
    int64_t tile, points;
    pair tiles; /* in an image */
} scheme;

/* All zeros if the transforms cannot serve the pass, or will not pay for themselves. The weight's
 * gradient always has POINTS points. */
scheme scheme_of(const convolution *work) PER_VARIANT(scheme_of);

static inline int64_t spectrum_size(const scheme *chosen) {
    return chosen->points * chosen->points;
}
