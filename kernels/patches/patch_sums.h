/* Adding a matrix of patches back onto part of its image. Each cell gets its addends in the order
 * that they have in the matrix, so its bits do not depend on that part. */
#pragma once

#include "kernels/patches/canvas.h"
#include "kernels/patches/patches.h"

typedef struct {
    td_tensor cols;
    patches matrix;
    int64_t channels;
    /* The rest is from prepare_patch_sums. */
    int64_t channel_step, grid_step, count; /* in cols */
    int64_t most_addends;                   /* of a cell */
    bool transposed;
    int64_t spacing; /* for a canvas */
    double element_ns;
} patch_sums;

/* Some channels, rows and columns of one image. */
typedef struct {
    int64_t image, channel, row, column;
    extent size;
} image_part;

/* A part's canvas may take this much of the scratch. */
enum { CANVAS_CELLS = (512 << 10) / ELEMENT_BYTES };

/* For a result that is not empty. */
void prepare_patch_sums(patch_sums *op) PER_VARIANT(prepare_patch_sums);

void sum_patches(const patch_sums *op, const image_part *at, block_target to, void *scratch)
    PER_VARIANT(sum_patches);
