/* Adding a matrix of patches back onto part of its image. Each element gets its addends in the
 * order that they have in the matrix, so its bits do not depend on that part. */
#pragma once

#include "kernels/patches/accumulator.h"
#include "kernels/patches/patches.h"

struct patch_sums {
    td_tensor cols;
    struct patches matrix;
    int64_t channels;
    /* The rest is from prepare_patch_sums. */
    int64_t channel_stride, grid_stride, count; /* in cols */
    int64_t max_addends;                        /* of an element */
    bool transposed;
    int64_t spacing; /* for an accumulator */
    double addend_ns, element_ns;
};

/* Some channels, rows and columns of one image. */
struct image_part {
    const element *cols; /* the whole input */
    int64_t image, channel, row, column;
    extent size;
    range grids; /* those to add, in row-major order; all of them if op->transposed */
};

/* A part's accumulator may take this much of the scratch. */
enum { ACCUMULATOR_ELEMENTS = (512 << 10) / ELEMENT_BYTES };

/* For a result that is not empty. */
void prepare_patch_sums(struct patch_sums *op) PER_VARIANT(prepare_patch_sums);

void sum_patches(const struct patch_sums *op, const struct image_part *at, block_target to,
                 void *scratch) PER_VARIANT(sum_patches);
