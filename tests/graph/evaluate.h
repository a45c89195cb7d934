/* Building a model's graph in a test, and running it with some passes left out. */
#pragma once

#include "graph/compile.h"
#include "graph/emit.h"
#include "tests/kernels/tensors.h"

/* Adds nodes, and returns the output. It must make the same graph from the same random numbers. */
typedef struct value *graph_builder(struct graph *graph);

/* For a builder: random float32 tensors. */
struct value *input(struct graph *graph, integers shape);
struct value *weight(struct graph *graph, integers shape);

struct value *unary(struct graph *graph, operator_id op, struct value *x);
struct value *binary(struct graph *graph, operator_id op, struct value *a, struct value *b);
struct value *scalar(struct graph *graph, double number);
struct value *permute(struct graph *graph, struct value *x, integers axes);
struct value *reshape(struct graph *graph, struct value *x, integers shape);

/* Both with random weights. */
struct value *linear(struct graph *graph, struct value *x, int64_t columns);
struct value *conv(struct graph *graph, struct value *x, int64_t filters, int64_t side);

/* The operators of the plan's steps with all passes, such as "linear layer_norm". Requires that the
 * result is close to that with no pass at all, and with any one pass left out. The text lasts until
 * the next use. */
const char *steps_after_passes(graph_builder *build);
