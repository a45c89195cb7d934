/* Pooling with the usual windows, of 2x2 to 5x5, which fit in registers. */
#pragma once

#include "kernels/separable/filter.h"

/* NULL for any other window. The state starts with a struct separable. */
tile_function *small_window_tile(const window *fitted) PER_VARIANT(small_window_tile);
