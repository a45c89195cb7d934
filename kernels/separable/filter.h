/* A separable filter works on rows and on columns in turn, as two axis maps tell it. That covers
 * resizing, pooling with any window, and their gradients. separable.h plans one. */
#pragma once

#include "kernels/geometry/nhwc.h"
#include "kernels/partition/split_k.h"
#include "kernels/separable/axis_map.h"

typedef enum {
    FILTER_WEIGHTED,
    FILTER_MEAN, /* the sum, divided by both axes' pooling_divisor */
    FILTER_MAX,  /* ignores the weights */
} filter_kind;

/* The FIRST_MEMBER of an operator's state, so that the state is what its work needs. */
struct separable {
    union {
        struct split_k split_k;
        struct nhwc nhwc;
    };
    axis_map down, across;
    filter_kind how;
    const td_tensor *source; /* the operator's first input */
    tile_function *run_tile; /* set by plan_filter_tiles */
};

/* Known to be false for uint8, whose builds then have no loops for means. */
static inline bool is_mean(const struct separable *filter) {
    return ELEMENT_BYTES > 1 && filter->how == FILTER_MEAN;
}

/* The horizontal pass costs more, so it goes where there are fewer rows. It cannot go first with a
 * stride between taps, as the targets would not need their rows in order. */
static inline bool goes_across_first(const axis_map *down) {
    return down->targets > down->sources && down->tap_stride == 1;
}

/* A uint8 filter within these limits always runs as two passes, in the order above. Each pass
 * multiplies the first tap by its weight, and adds the others in order with vec_fma. Another kernel
 * that does the same gives the same bits. */
enum { FEW_TAPS = 128 };

static inline bool has_few_taps(const axis_map *down, const axis_map *across) {
    return larger(down->max_taps, across->max_taps) <= FEW_TAPS && across->advance <= FEW_TAPS;
}
