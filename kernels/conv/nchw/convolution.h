/* What the NCHW algorithms share: the three passes of a convolution, and their operands. */
#pragma once

#include "kernels/conv/conv_shape.h"
#include "kernels/gemm/pack.h"
#include "kernels/partition/split_k.h"

typedef enum { PASS_FORWARD, PASS_INPUT_GRADIENT, PASS_WEIGHT_GRADIENT } convolution_pass;

/* The places of the tensors among the inputs. The window slides over the first in every pass: that
 * is `grad` for the input's gradient, and otherwise `x`. The weight's gradient takes `grad` where
 * the other two take the weight. */
enum { NCHW_IMAGES, NCHW_WEIGHT, NCHW_GRAD = NCHW_WEIGHT, NCHW_BIAS };

/* The first member of the operator's state. */
struct convolution {
    struct split_k split_k;
    convolution_pass pass;
    conv_shape shape;
    const td_tensor *weight;              /* the argument, for op_plan.packed */
    const struct epilogue_args *epilogue; /* NULL for a gradient */
    item_function *run;
    int variant; /* Winograd's */
};

/* Comes after the result's shape. */
void plan_convolution(struct convolution *conv, conv_algorithm algorithm, op_plan *plan)
    PER_VARIANT(plan_convolution);

/* Plans an algorithm's items. Each is followed by the epilogue, while its box is still in cache. */
void plan_nchw_items(struct convolution *conv, op_plan *plan, const partition_spec *grid,
                     item_function *run) PER_VARIANT(plan_nchw_items);

/* The input's gradient is a forward pass too: over `grad`, with its pixels spread as far apart as
 * the stride, and with the taps reversed. This gives that pass, or the forward pass as it is. */
static inline conv_shape as_forward(const struct convolution *conv) {
    return conv->pass == PASS_INPUT_GRADIENT ? conv_shape_reversed(&conv->shape) : conv->shape;
}

/* The bias that an algorithm adds to its finished sums, from one output channel on. It is NULL if
 * there is none, or if a scale or the merging of split sums must come first. */
static inline const element *bias_from(const struct convolution *conv, const struct work_item *item,
                                       int64_t channel) {
    bool adds = conv->epilogue && !conv->epilogue->scale.dtype && item->is_final;
    const element *bias = adds ? item->inputs[NCHW_BIAS] : NULL;
    return bias ? bias + channel : NULL;
}

/* For the last GEMM of a sum: it gives every NaN the same bits, and adds any bias to each row. */
static inline struct epilogue bias_epilogue(const element *bias) {
    static const struct epilogue_args nothing_else;
    return (struct epilogue){&nothing_else, bias, .per_row = true};
}
