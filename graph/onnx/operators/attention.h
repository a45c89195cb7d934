/* What ONNX's attention shares with those of com.microsoft. */
#pragma once

#include "graph/onnx/operators/call.h"

/* Gives [batch, heads, length, size], from that or from [batch, length, heads * size]. The
 * attribute of that name has the number of heads. */
struct value *emit_split_heads(struct onnx_call *call, struct value *x, const char *name);
/* The inverse, from four axes to three. */
struct value *emit_merged_heads(struct graph *graph, struct value *x);
