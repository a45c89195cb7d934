/* For the operators that have a matrix product within them, with input 1 on its right. */
#pragma once

#include "graph/onnx/operators/operator.h"

bool prepare_product(struct onnx_call *call);

/* A vector counts as a row on the left and as a column on the right. The bias may be NULL. */
struct value *emit_product(struct onnx_call *call, struct value *a, bool transposed,
                           struct value *bias);
