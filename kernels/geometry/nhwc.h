/* Plans a spatial operator on a channels-last input, with a channels-last result.
 *
 * A pixel's channels are contiguous, so vectors run along them, and the operator's geometry costs
 * once for each pixel. Either tensor may be some channels of a wider one. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/partition/partition.h"

/* No item is larger. */
enum { NHWC_MAX_ROWS = 256, NHWC_MAX_COLUMNS = 256, NHWC_MAX_CHANNELS = 256 };

/* In elements. */
typedef struct {
    int64_t image, row, pixel;
} nhwc_strides;

/* Some pixels of one image of the result, and some of their channels. */
struct nhwc_item {
    range rows, columns;
    int64_t channels;
    const void *x; /* the item's first channel, in the first pixel of its input image */
    void *y;       /* the same channel, in the item's first pixel */
    nhwc_strides x_strides, y_strides;
    void *scratch;
    bool same_columns; /* as the item before, whose tables are still in scratch */
};

typedef struct {
    void (*run)(const void *state, const struct nhwc_item *item);
    double element_ns, pixel_ns; /* the time for each element, and for each pixel besides */
    double table_ns;             /* the setup for each of an item's rows and columns */
    int64_t max_columns;         /* optional */
} nhwc_spec;

/* The FIRST_MEMBER of an operator's state. */
struct nhwc {
    nhwc_spec spec;
    nhwc_strides x_strides;
    int64_t element_bytes;
    struct partition partition;
};

/* Whether the first input is [N, C, H, W] with enough contiguous channels, in a model. The result
 * has its shape. */
bool nhwc_applies(const op_plan *plan);

static inline nhwc_strides nhwc_strides_of(const int64_t *strides) {
    return (nhwc_strides){strides[0], strides[2], strides[3]};
}

/* Sets the result's layout, and adds the one phase. */
void plan_nhwc(struct nhwc *nhwc, op_plan *plan, nhwc_spec spec);

/* For the operator's other kernels: asks for its first input in row-major order. */
void require_row_major(op_plan *plan);
