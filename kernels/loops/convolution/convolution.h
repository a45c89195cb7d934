/* Convolution and its two gradients. docs/convolution.md says which algorithm serves which shapes.
 */
#pragma once

#include "kernels/geometry/layer.h"
#include "kernels/loops/product/pack.h"

typedef enum { PASS_FORWARD, PASS_INPUT_GRADIENT, PASS_WEIGHT_GRADIENT } convolution_pass;

/* The first member of the operator's state. A tensor that the pass does not take is NULL. */
typedef struct {
    summation sums;
    convolution_pass pass;
    layer shape;
    const td_tensor *x, *grad, *weight, *bias;
} convolution;

/* Chooses an algorithm and plans it. Comes after the result's shape. */
void plan_convolution(convolution *work, plan *job) PER_VARIANT(plan_convolution);

/* The algorithms. These three take any shape. */
void plan_direct(convolution *work, plan *job) PER_VARIANT(plan_direct);
void plan_direct_input(convolution *work, plan *job) PER_VARIANT(plan_direct_input);
void plan_direct_weight(convolution *work, plan *job) PER_VARIANT(plan_direct_weight);

/* The forms of a weight. A key is one of these, plus FORM_KINDS times what else it depends on. */
enum { FORM_BY_PHASE, FORM_WINOGRAD, FORM_WINOGRAD_FLIPPED, FORM_KINDS };
