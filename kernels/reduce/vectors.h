/* The vector operations that reductions share. */
#pragma once

#include "kernels/simd/arithmetic.h"
#include "kernels/simd/shuffle.h"

#if defined ELEMENT_IS_FLOAT || defined ELEMENT_IS_BOOL8
typedef vec wrapping_vec;
#else
typedef unsigned_vec wrapping_vec;
#endif

typedef vec combine_function(vec a, vec b);

/* In these two, integers wrap around. */
ALWAYS_INLINE vec vec_plus(vec a, vec b) {
    return (vec)((wrapping_vec)a + (wrapping_vec)b);
}

ALWAYS_INLINE vec vec_times(vec a, vec b) {
    return (vec)((wrapping_vec)a * (wrapping_vec)b);
}

/* Gives every NaN the same bits, and likewise every true byte. */
ALWAYS_INLINE vec vec_canonical(vec x) {
#ifdef ELEMENT_IS_FLOAT
    return vec_plain_nan(x);
#elif defined ELEMENT_IS_BOOL8
    return vec_min(x, vec_splat(true));
#else
    return x;
#endif
}

/* Lane i of the result is the reduction of rows[i], for the first `count` rows. That takes about
 * three instructions a row, where reducing each alone would take eight. The rows are overwritten.
 */
ALWAYS_INLINE vec vec_reduce_each(vec rows[LANES], int64_t count, combine_function *combine) {
    for (int64_t i = count; i < LANES; i++)
        rows[i] = rows[0];
    UNROLL
    for (int level = 1; level <= __builtin_ctz(LANES); level++) {
        int64_t pairs = LANES >> level;
        UNROLL
        for (int64_t i = 0; i < pairs; i++) {
            vec a = rows[2 * i], b = rows[2 * i + 1];
            rows[i] = combine(vec_evens(a, b), vec_odds(a, b));
        }
    }
    return rows[0];
}
