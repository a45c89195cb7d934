/* Filters times patches, for a box of a result: the GEMM of the direct algorithm, forward and for
 * the input's gradient. */
#pragma once

#include "kernels/conv/nchw/pack_patches.h"

typedef struct {
    patch_source source; /* all of its window's positions are computed, NC at most */
    int64_t images;
    range k;
    const element *filters; /* the first weight of the first */
    int64_t filter_count, filter_stride;
    const element *bias;
    element *output;
    extents strides; /* of the output, where those along a row are 1 */
} patch_product;

/* All the scratch that it takes if each filter's results are consecutive in the output. */
enum { PATCH_SCRATCH = 2 * KC * NC };

void patch_gemm(const patch_product *product, element *scratch) PER_VARIANT(patch_gemm);

/* Estimates the time for that, in each of a box's groups. */
double patch_gemm_ns(const extents *size, int64_t k, int64_t stride) PER_VARIANT(patch_gemm_ns);
