/* Packs a block of the im2col matrix, which is never whole in memory. Its rows are the terms:
 * channel, kernel row and kernel column. Its columns are the positions: image, row and column. */
#pragma once

#include "kernels/conv/convolution.h"

typedef struct {
    const td_tensor *tensor; /* any of it may be read */
    int64_t start;           /* of the first channel of the first image */
    int64_t image_step;
    window window; /* its pads may be negative */
    /* If not 0, the terms are in the order of a transposed weight: the taps from last to first, and
     * this many channels for each. */
    int64_t flipped_channels;
} patch_source;

/* The pitch that leaves room for pack_patches to write a vector past the last column. */
static inline int64_t patch_pitch(int64_t columns) {
    return odd_pitch(columns + LANES);
}

/* At most BLOCK_DEPTH terms, into rows that are patch_pitch apart. */
void pack_patches(element *to, const patch_source *source, range terms, range positions)
    PER_VARIANT(pack_patches);

/* A guess at the time for one term of `rows` rows of `columns` positions. */
double patches_ns(int64_t stride, double rows, int64_t columns) PER_VARIANT(patches_ns);
