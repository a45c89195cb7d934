/* What ONNX's layer norm shares with that of com.microsoft. */
#pragma once

#include "graph/onnx/operators/call.h"

/* Sets outputs 1 and 2, if the node has either: the mean of x over the axes from `axis` on, and the
 * reciprocal of its deviation. */
void emit_statistics(struct onnx_call *call, struct value *x, int axis, double epsilon);
