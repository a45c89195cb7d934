/* What the passes for quantised models share. */
#pragma once

#include "graph/passes/pass.h"

/* For a `quantize` or a `dequantize`. */
static inline bool has_scale_and_zero(const struct node *node, double scale, double zero_point) {
    return node_number(node, "scale") == scale && node_number(node, "zero_point") == zero_point;
}
