/* The gradient of the usual max pooling, whose windows of 2 by 2 tile their plane. Nothing adds up,
 * so each cell is written once, with no search to keep and no scatter. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/pool/geometry.h"
#include "kernels/simd/variant.h"

bool is_cut_into_quads(const window *fitted) PER_VARIANT(is_cut_into_quads);

/* For a tile whose sources are x and grad. */
void route_quads(const window *fitted, const struct tile *tile) PER_VARIANT(route_quads);
