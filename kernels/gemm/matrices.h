/* A stack of matrix products, by the method that suits their shape. */
#pragma once

#include "kernels/gemm/pack.h"
#include "kernels/geometry/iterator.h"

typedef enum {
    PACKED,   /* the right factor is packed, block by block */
    IN_PLACE, /* too few rows use it to pay for that */
    AXPY,     /* in place too, for fewer rows still */
    DOTS,     /* one factor is thin, and the other runs along the depth */
} product_method;

typedef struct {
    struct split_k split_k;
    const td_tensor *left_tensor, *right_tensor;
    matrix left, right; /* without data, which comes after planning */
    struct iterator
        iterator; /* over the stack; its operands are the two factors, in whole matrices */
    product_method method;
} matrix_stack;

/* Takes a stack with all but `sums` and `method` filled in, at the start of the state. */
void plan_matrices(matrix_stack *stack, op_plan *plan) PER_VARIANT(plan_matrices);
