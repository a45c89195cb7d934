/* Pooling's own loops for row-major planes. Their state is a struct separable. */
#pragma once

#include "kernels/separable/filter.h"

/* For floats, and the usual windows of 2x2 to 5x5, which fit in registers. NULL for any other. */
tile_function *small_window_tile(const window *fitted) PER_VARIANT(small_window_tile);

/* For a window that moves along a row by one or two elements. It reaches no further across, and has
 * no more taps down, than SLIDING_REACH. */
enum { SLIDING_REACH = 512 };
void sliding_pooling_tile(const void *state, const struct tile *tile)
    PER_VARIANT(sliding_pooling_tile);
