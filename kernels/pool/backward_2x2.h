/* The gradient of the usual max pooling, whose windows of 2 by 2 tile their plane. Nothing adds up,
 * so each element is written once, with no search to keep and no scatter. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/pool/geometry.h"
#include "kernels/simd/variant.h"

bool is_tiled_2x2(const window *fitted) PER_VARIANT(is_tiled_2x2);

/* For a tile whose sources are x and grad. */
void max_pool_backward_2x2(const window *fitted, const struct tile *tile)
    PER_VARIANT(max_pool_backward_2x2);
