/* The loop over a block, for the files that instantiate it with their vector expressions. */
#pragma once

#include "kernels/dtype_sets.h"
#include "kernels/elementwise/block.h"
#include "kernels/simd/arithmetic.h"

/* IF_BUILT_FOR(FLOATS, code) is the code if this build's variant serves that set of dtypes. */
#define IF_BUILT_FOR(dtypes, ...) dtypes(IF_VARIANT, __VA_ARGS__)
#define IF_VARIANT(dtype, variant, ...) IF_VARIANT_##variant(__VA_ARGS__)

/* clang-format off */
#ifdef ELEMENT_IS_FLOAT32
#define IF_VARIANT_float32(...) __VA_ARGS__
#else
#define IF_VARIANT_float32(...)
#endif
#ifdef ELEMENT_IS_FLOAT64
#define IF_VARIANT_float64(...) __VA_ARGS__
#else
#define IF_VARIANT_float64(...)
#endif
#ifdef ELEMENT_IS_INT32
#define IF_VARIANT_int32(...) __VA_ARGS__
#else
#define IF_VARIANT_int32(...)
#endif
#ifdef ELEMENT_IS_INT64
#define IF_VARIANT_int64(...) __VA_ARGS__
#else
#define IF_VARIANT_int64(...)
#endif
#ifdef ELEMENT_IS_UINT8
#define IF_VARIANT_uint8(...) __VA_ARGS__
#else
#define IF_VARIANT_uint8(...)
#endif
/* clang-format on */

#ifdef ELEMENT_IS_FLOAT
#define FLOAT_OR_INTEGER(for_floats, for_integers) (for_floats)
#else
#define FLOAT_OR_INTEGER(for_floats, for_integers) (for_integers)
#endif

/* A function's parameters, in the forms that an expression may need. */
struct parameters {
    vec alpha, beta;
    double exact_alpha;
    bool alpha_is_one;
};

/* A unary function ignores b. One that gives bools returns a mask. */
typedef vec vector_function(vec a, vec b, const struct parameters *parameters);

/* An integer dtype takes the nearest end of its range for a number beyond it. */
ALWAYS_INLINE element element_of(double number) {
#ifndef ELEMENT_IS_FLOAT
    const element largest = (element)(UINT64_MAX >> (65 - 8 * ELEMENT_BYTES));
    if (__builtin_fabs(number) >= (double)largest + 1)
        return number > 0 ? largest : (element)~largest;
#endif
    return (element)number;
}

/* Stores 0 or 1 in a byte for each of the first `count` lanes, or for all if it is more. */
ALWAYS_INLINE void store_bools(uint8_t *to, mask where, int64_t count) {
    lane_integer lanes[LANES];
    uint8_t bytes[LANES];
    memcpy(lanes, &where, sizeof lanes);
    for (int lane = 0; lane < LANES; lane++)
        bytes[lane] = (uint8_t)(lanes[lane] & 1);
    if (count >= LANES)
        memcpy(to, bytes, LANES);
    else
        memcpy(to, bytes, (size_t)count);
}

/* Up to a vector from a place in an input, where `left` columns remain. */
ALWAYS_INLINE vec load_input(block_input input, int64_t row, int64_t column, int64_t left) {
    return vec_load_up_to((const element *)input.data + input_offset(input, row, column), left);
}

/* The last vector of a row goes through the same code as the others. A second copy of the function
 * would double the time to compile it, and might keep the other one of two NaNs. */
ALWAYS_INLINE void map_block(const struct block *block, vector_function *function, int arity,
                             bool gives_bools) {
    const struct parameters parameters = {vec_splat(element_of(block->alpha)),
                                          vec_splat(element_of(block->beta)), block->alpha,
                                          block->alpha == 1};
    const block_input a = block->inputs[0], b = block->inputs[arity - 1];
    const int64_t rows = block->rows, columns = block->columns, stride = block->output_stride;
    void *output = block->output;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column += LANES) {
            int64_t left = columns - column, at = row * stride + column;
            vec y = function(load_input(a, row, column, left), load_input(b, row, column, left),
                             &parameters);
            if (gives_bools)
                store_bools((uint8_t *)output + at, (mask)y, left);
            else
                vec_store_up_to((element *)output + at, y, left);
        }
    }
}

/* Defines NAME_block. The expression may use `first`, `b`, `alpha`, `beta` and `parameters`. */
#define DEFINE_LOOP(name, first, arity, gives_bools, ...)                                    \
    ALWAYS_INLINE vec name##_vector(vec first, vec b, const struct parameters *parameters) { \
        vec alpha = parameters->alpha, beta = parameters->beta;                              \
        (void)b, (void)alpha, (void)beta;                                                    \
        return (vec)(__VA_ARGS__);                                                           \
    }                                                                                        \
    static void name##_block(const struct block *block) {                                    \
        map_block(block, name##_vector, arity, gives_bools);                                 \
    }
