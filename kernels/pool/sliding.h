/* Pooling with any window that moves along a row by one or two elements. */
#pragma once

#include "kernels/separable/filter.h"

/* The window reaches no further across, and has no more taps down, than this. */
enum { SLIDING_REACH = 512 };

/* The state starts with a struct separable. */
void sliding_pooling_tile(const void *state, const struct tile *tile)
    PER_VARIANT(sliding_pooling_tile);
