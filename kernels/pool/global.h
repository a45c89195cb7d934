/* Pooling of floats with a window that is the whole plane. */
#pragma once

#include "kernels/separable/filter.h"

/* For a flattened window of at least a vector. The state starts with a struct separable. */
void global_pooling_tile(const void *state, const struct tile *tile)
    PER_VARIANT(global_pooling_tile);
