/* Maximum and mean pooling. The usual windows have loops of their own; the rest are left to the
 * separable filter, whose state all of them share. */
#pragma once

#include "kernels/pool/geometry.h"
#include "kernels/separable/separable.h"

/* `filter` comes with its kind and source, and is the first member of the operator's state. The
 * result has its shape already. */
void plan_pooling(struct separable *filter, window fitted, bool count_pads, op_plan *plan)
    PER_VARIANT(plan_pooling);

/* NULL unless the window is one of the few that fit in registers. */
tile_function *small_window_tile(const window *fitted) PER_VARIANT(small_window_tile);

/* For a stride of 1 or 2 across, and a window that reaches no further across, and has no more taps
 * down, than this. */
enum { SLIDING_REACH = 512 };
void sliding_pooling_tile(const void *state, const struct tile *tile)
    PER_VARIANT(sliding_pooling_tile);

/* For a flattened global window over floats, of at least a vector of elements. */
void global_pooling_tile(const void *state, const struct tile *tile)
    PER_VARIANT(global_pooling_tile);

/* Known to be false for uint8, whose builds then have no loops for means. */
static inline bool is_mean(const struct separable *filter) {
    const td_dtype dtype = ELEMENT_DTYPE;
    return dtype != TD_UINT8 && filter->how == FILTER_MEAN;
}
