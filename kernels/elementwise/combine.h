/* Arithmetic on two tensors that broadcast to the result: the work of add, mul and bias_add. */
#pragma once

#include "kernels/geometry/broadcast.h"
#include "kernels/simd/variant.h"

typedef enum { COMBINE_SUM, COMBINE_SCALED_SUM, COMBINE_PRODUCT } combine_kind;

/* The whole state of such an operator, or its first field. */
typedef struct {
    td_tensor a, b;
    double scale; /* of b, in a scaled sum */
    combine_kind kind;
    struct iterator iterator;
    int64_t period; /* the cells after which a small operand starts again, or 0 */
} combination;

/* Comes after the shape. The elements of `b` are taken to have the shape of `b_aligned`. */
void plan_combination(op_plan *plan, combination *op, combine_kind kind, const td_tensor *b_aligned)
    PER_VARIANT(plan_combination);
