/* Maximum and mean pooling. The common windows have loops of their own; the rest are a separable
 * filter. */
#pragma once

#include "kernels/geometry/pooling.h"
#include "kernels/loops/separable/separable.h"

/* `filter` comes with its blend and source, and is the first member of the operator's state. The
 * result has its shape already. */
void plan_pooling(separable *filter, window fitted, bool count_pads, plan *job)
    PER_VARIANT(plan_pooling);

/* For a flattened global window over floats, of at least LANES cells. */
void global_pooling_tile(const void *state, const tile *part) PER_VARIANT(global_pooling_tile);
