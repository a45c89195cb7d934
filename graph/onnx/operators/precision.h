/* What a model's `precision` makes of a product with constant float weights. */
#pragma once

#include "graph/graph.h"
#include "kernels/gemm/operands.h"

/* Takes the product's K and N. It keeps 32 bits where fewer would gain nothing, and for weights
 * that do not look trained: those are a filter bank, a mask or a table. */
gemm_operands operands_for_precision(int precision, const struct value *weight, int64_t k,
                                     int64_t columns);
