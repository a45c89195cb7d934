/* Broadcasting, stated plainly. */
#pragma once

#include "tests/kernels/tensors.h"

/* The element of a tensor of the shape `small` that meets element `index` of one of the shape
 * `large`. */
int64_t broadcast_index(integers small, integers large, int64_t index);

/* Up to 8 axes, with few enough elements to check them all. Most axes are short. */
integers random_shape(void);

/* Drops some leading axes, and sets others to 1. */
integers random_broadcastable(integers shape);
