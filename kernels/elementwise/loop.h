/* The loop over a block, for the files that instantiate it with their vector expressions. */
#pragma once

#include "kernels/counts.h"
#include "kernels/dtype_sets.h"
#include "kernels/elementwise/block.h"
#include "kernels/simd/arithmetic.h"
#include "kernels/simd/runs.h"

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
#ifdef ELEMENT_IS_BOOL8
#define IF_VARIANT_bool8(...) __VA_ARGS__
#else
#define IF_VARIANT_bool8(...)
#endif
/* clang-format on */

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

/* A place in a row of an input. */
typedef struct {
    vec first; /* the row's first element, in every lane */
    const element *at;
    bool repeats;
} cursor;

ALWAYS_INLINE void start_row(cursor *from, block_input input, int64_t row) {
    from->at = (const element *)input.data + row * input.row_stride;
    from->first = vec_splat(*from->at);
    from->repeats = input.repeats;
}

/* The next vector, or as much of it as the `left` columns hold. */
ALWAYS_INLINE vec take_vector(cursor *from, int64_t left) {
    if (from->repeats)
        return from->first;
    vec x = vec_load_up_to(from->at, left);
    from->at += smaller(left, LANES);
    return x;
}

typedef struct {
    vector_function *function;
    int arity, cost;
    bool gives_bools;
} loop_spec;

/* A polynomial is a long chain of dependent instructions, so several vectors are computed side by
 * side. A function that costs more than this is not worth as many copies of its code. A binary
 * one is bound by memory anyway. */
enum { UNROLLED_VECTORS = 4, COSTLIEST_UNROLLED = 39, CHEAPEST_POLYNOMIAL = 13 };

/* Computes `count` vectors, of which the last has `lanes` lanes at most. */
ALWAYS_INLINE void map_vectors(loop_spec spec, const struct parameters *parameters, char *output,
                               cursor *a, cursor *b, int count, int64_t lanes) {
    vec y[UNROLLED_VECTORS];
    UNROLL
    for (int i = 0; i < count; i++) {
        y[i] = spec.function(take_vector(a, lanes), take_vector(b, lanes), parameters);
#ifdef ELEMENT_IS_FLOAT
        /* Which of two NaNs survives an instruction may differ between the copies of the code. */
        if (spec.cost >= CHEAPEST_POLYNOMIAL)
            y[i] = vec_plain_nan(y[i]);
#endif
    }
    UNROLL
    for (int64_t i = 0; i < count; i++) {
        if (spec.gives_bools)
            store_bools((uint8_t *)output + i * LANES, (mask)y[i], lanes);
        else
            vec_store_up_to((element *)output + i * LANES, y[i], lanes);
    }
}

ALWAYS_INLINE void map_rows(const struct block *block, loop_spec spec, block_input first,
                            block_input second, bool alpha_is_one, bool unrolls) {
    const struct parameters parameters = {vec_splat(element_of(block->alpha)),
                                          vec_splat(element_of(block->beta)), block->alpha,
                                          alpha_is_one};
    const int64_t bytes = spec.gives_bools ? 1 : (int64_t)sizeof(element);
    const int64_t unrolled = (int64_t)UNROLLED_VECTORS * LANES;
    const int64_t columns = block->columns, row_bytes = block->output_stride * bytes;
    char *const start = block->output;
    for (int64_t row = 0, rows = block->rows; row < rows; row++) {
        cursor a, b;
        start_row(&a, first, row);
        start_row(&b, second, row);
        char *output = start + row * row_bytes;
        int64_t left = columns;
        for (; unrolls && left >= unrolled; left -= unrolled) {
            map_vectors(spec, &parameters, output, &a, &b, UNROLLED_VECTORS, LANES);
            output += unrolled * bytes;
        }
        for (; left >= LANES && spec.cost < CHEAPEST_POLYNOMIAL; left -= LANES) {
            map_vectors(spec, &parameters, output, &a, &b, 1, LANES);
            output += LANES * bytes;
        }
        for (int64_t done = 0; done < left; done += LANES)
            map_vectors(spec, &parameters, output + done * bytes, &a, &b, 1, left - done);
    }
}

/* Writes a repeated input out into the output, where a unary function can then work in place. */
__attribute__((noinline, unused)) static block_input expand_repeats(const struct block *block) {
    const block_input input = block->inputs[0];
    for (int64_t row = 0; row < block->rows; row++)
        fill_run((element *)block->output + row * block->output_stride,
                 ((const element *)input.data)[row * input.row_stride], block->columns);
    return (block_input){block->output, block->output_stride};
}

ALWAYS_INLINE block_input known_as(block_input input, bool repeats) {
    return (block_input){input.data, input.row_stride, repeats};
}

/* Tests inside the loop would slow a cheap function down, so the usual cases get their own copy. */
ALWAYS_INLINE void map_block(const struct block *block, loop_spec spec) {
    const block_input a = block->inputs[0], b = block->inputs[spec.arity - 1];
    bool is_usual = IS_FLOAT && spec.cost < CHEAPEST_POLYNOMIAL && !spec.gives_bools && !a.repeats;
    if (spec.arity == 1 && !spec.gives_bools) {
        const block_input x = known_as(a.repeats ? expand_repeats(block) : a, false);
        map_rows(block, spec, x, x, false, spec.cost <= COSTLIEST_UNROLLED);
    } else if (is_usual && b.repeats && block->alpha == 1) {
        map_rows(block, spec, known_as(a, false), known_as(b, true), true, false);
    } else if (is_usual && !b.repeats) {
        map_rows(block, spec, known_as(a, false), known_as(b, false), block->alpha == 1, false);
    } else {
        map_rows(block, spec, a, b, block->alpha == 1, false);
    }
}

/* Defines NAME_block. The expression may use `first`, `b`, `alpha`, `beta` and `parameters`. */
#define DEFINE_LOOP(name, first, arity, cost, gives_bools, ...)                              \
    ALWAYS_INLINE vec name##_vector(vec first, vec b, const struct parameters *parameters) { \
        vec alpha = parameters->alpha, beta = parameters->beta;                              \
        (void)b, (void)alpha, (void)beta;                                                    \
        return (vec)(__VA_ARGS__);                                                           \
    }                                                                                        \
    static void name##_block(const struct block *block) {                                    \
        map_block(block, (loop_spec){name##_vector, arity, cost, gives_bools});              \
    }
