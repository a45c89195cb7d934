/* The transformed filters of the NHWC Winograd.
 *
 * They are panels of NR filters, like the filters themselves. A panel has a matrix for each point,
 * and that has one block of K after another, in the format of the kernel. A flag for each item of
 * the transform comes last, and says whether its weights look trained. */
#pragma once

#include "kernels/conv/nhwc/convolution.h"
#include "kernels/conv/winograd.h"

/* Floats, unless the filters are integers and have enough channels to pay for quantising. */
struct gemm_kernel winograd_kernel(const struct weights *filters) PER_VARIANT(winograd_kernel);

struct point_weights point_weights_of(const struct weights *filters, int variant)
    PER_VARIANT(point_weights_of);

/* Where a panel starts, in elements. */
static inline int64_t transformed_panel(const conv_shape *shape, const struct point_weights *layout,
                                        int64_t group, int64_t filter) {
    return panel_offset(shape, group, filter, layout->panel_rows);
}

static inline int64_t filter_bytes(const conv_shape *shape, const struct point_weights *layout) {
    return transformed_panel(shape, layout, shape->groups, 0) * ELEMENT_BYTES;
}

/* Plans the phase that makes work.packed. */
void plan_filter_transform(const struct nhwc_conv *conv, op_plan *plan)
    PER_VARIANT(plan_filter_transform);

bool panel_looks_trained(const struct nhwc_conv *conv, const void *packed, int64_t group,
                         int64_t filter) PER_VARIANT(nhwc_panel_looks_trained);
