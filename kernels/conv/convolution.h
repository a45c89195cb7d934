/* Convolution and its two gradients. docs/convolution.md describes the algorithms. */
#pragma once

#include "kernels/conv/layer.h"
#include "kernels/gemm/pack.h"

typedef enum { PASS_FORWARD, PASS_INPUT_GRADIENT, PASS_WEIGHT_GRADIENT } convolution_pass;

/* The first member of the operator's state. A tensor that the pass does not take is NULL. */
typedef struct {
    struct split_k split_k;
    convolution_pass pass;
    layer shape;
    const td_tensor *x, *grad, *weight, *bias;
} convolution;

/* Chooses an algorithm and plans it. Comes after the result's shape. */
void plan_convolution(convolution *work, op_plan *plan) PER_VARIANT(plan_convolution);

/* The algorithms. These four return false, and leave all as it was, if a shape does not suit. */
bool plan_winograd(convolution *work, op_plan *plan) PER_VARIANT(plan_winograd);
bool plan_winograd_weight(convolution *work, op_plan *plan) PER_VARIANT(plan_winograd_weight);
bool plan_stencil(convolution *work, op_plan *plan) PER_VARIANT(plan_stencil);
bool plan_stencil_weight(convolution *work, op_plan *plan) PER_VARIANT(plan_stencil_weight);

/* These three take any shape. */
void plan_direct(convolution *work, op_plan *plan) PER_VARIANT(plan_direct);
void plan_direct_input(convolution *work, op_plan *plan) PER_VARIANT(plan_direct_input);
void plan_direct_weight(convolution *work, op_plan *plan) PER_VARIANT(plan_direct_weight);

/* Whether plan_direct is better for the input's gradient than plan_direct_input is. */
bool prefers_gathering(const window *fitted) PER_VARIANT(prefers_gathering);

/* Comes before a direct plan for the input's gradient. */
void plan_transposed_weight(const convolution *work, op_plan *plan)
    PER_VARIANT(plan_transposed_weight);

/* The forms of a weight. A key is one of these, plus FORM_KINDS times what else it depends on. */
enum { FORM_TRANSPOSED, FORM_WINOGRAD, FORM_WINOGRAD_FLIPPED, FORM_KINDS };

/* The input's gradient is a forward pass too: from `grad`, with its cells spread as far apart as
 * the stride, and with the taps in reverse. These give that pass, or the forward pass as it is. */
static inline layer as_forward(const convolution *work) {
    return work->pass == PASS_INPUT_GRADIENT ? reversed_layer(&work->shape) : work->shape;
}

static inline const td_tensor *forward_source(const convolution *work) {
    return work->pass == PASS_INPUT_GRADIENT ? work->grad : work->x;
}

/* The bias from one output channel on, or NULL if there is none. */
static inline const element *bias_from(const convolution *work, int64_t channel) {
    return work->bias ? (const element *)work->bias->data + channel : NULL;
}
