/* The functions of unary.def, for epilogues and chains. */
#pragma once

#include "kernels/elementwise/block.h"
#include "kernels/simd/variant.h"

/* UNARY_relu, UNARY_gelu and so on. */
typedef enum {
    UNARY_none,
#define UNARY(name, ...) UNARY_##name,
#include "kernels/elementwise/unary.def"
#undef UNARY
    UNARY_COUNT,
} unary_function;

/* The choices of an ARG_CHOICE that names one: "none", and then the operators' names. */
extern const char *const unary_names[UNARY_COUNT + 1];

/* A function with its parameters, which are the operator's arguments 1 and 2. NaN stands for the
 * default, so the three can be an ARG_CHOICE and two optional ARG_FLOAT. */
typedef struct {
    int function;
    double alpha, beta;
} activation;

#ifdef VARIANT_SUFFIX

/* Applies it in place to rows that lie `row_stride` elements apart, with the operator's bits. */
void activate(const activation *applied, element *data, int64_t row_stride, int64_t rows,
              int64_t columns) PER_VARIANT(activate);

/* Its `run` is NULL for UNARY_none, and for a function that does not take this build's dtype. */
compiled_loop unary_loop(unary_function function) PER_VARIANT(unary_loop);

#endif
