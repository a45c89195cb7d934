/* A batch of GEMMs with any strides, by the method that suits their shape. */
#pragma once

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/matrix.h"
#include "kernels/geometry/iterator.h"
#include "kernels/partition/split_k.h"

typedef enum {
    METHOD_PACKED,   /* B is packed, block by block or else beforehand */
    METHOD_IN_PLACE, /* too few rows use B to pay for that */
    METHOD_AXPY,     /* in place too, for fewer rows still */
    METHOD_TINY,     /* a row of the result is one vector, and a call of `gemm` would dwarf it */
    METHOD_DOTS,     /* one operand is thin, and the other runs along K */
} gemm_method;

/* The first member of the operator's state. Inputs 0 and 1 are the two operands. */
struct batched_gemm {
    struct split_k split_k;
    matrix a, b;              /* without data; in each, a stride is 1 */
    struct iterator iterator; /* over the batch; its operands are inputs 0 and 1 */
    const struct epilogue_args *epilogue;
    bool per_row;             /* as in struct epilogue */
    bool shares_b;            /* by the shapes, the whole batch has one B */
    bool rows_are_samples;    /* M may grow with a model's batch size */
    const td_tensor *dense_b; /* the argument, if it is row-major, and NULL otherwise */

    /* plan_batched_gemm fills in the rest. */
    gemm_method method;
    bool is_swapped; /* it computes the transpose, so input 0 is B */
    bool is_prepacked;
};

/* Comes after the result's shape, which is not empty. */
void plan_batched_gemm(struct batched_gemm *batch, op_plan *plan) PER_VARIANT(plan_batched_gemm);
