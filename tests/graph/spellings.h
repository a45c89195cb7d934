/* Layers as exporters write them out in primitives. Each call picks one spelling at random. */
#pragma once

#include "tests/graph/evaluate.h"

typedef struct value *layer(struct graph *graph, struct value *x);

layer spelled_gelu, spelled_gelu_tanh, spelled_silu, spelled_swish, spelled_hard_swish,
    spelled_mish;

/* Over one axis, with a weight and a bias. */
struct value *spelled_layer_norm(struct graph *graph, struct value *x, int axis);
layer spelled_rms_norm;

/* Of x [batch, length, width] with itself, in two heads. */
layer spelled_attention;

/* Of x [N, C, H, W]. */
layer spelled_batch_norm;
