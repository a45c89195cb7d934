/* The choice of an algorithm for `conv` and its two gradients. */
#pragma once

#include "kernels/conv/nchw/convolution.h"

/* Comes after the result's shape. */
void plan_convolution(struct convolution *conv, conv_algorithm algorithm, op_plan *plan)
    PER_VARIANT(plan_convolution);
