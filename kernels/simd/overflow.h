/* For a result that is within range although a sum on the way to it is not, such as the mean of
 * values near the largest float. Kernels compute as usual, and redo only what has overflowed. */
#pragma once

#include "kernels/simd/variant.h"

#include <float.h>
#include <math.h>

#ifdef ELEMENT_IS_FLOAT
#define LARGEST ((element)(ELEMENT_BYTES == 4 ? FLT_MAX : DBL_MAX))
#else
#define LARGEST ((element)(UINT64_MAX >> (65 - 8 * ELEMENT_BYTES)))
#endif

/* It holds any sum of elements, or of their squares. */
#ifdef ELEMENT_IS_FLOAT32
typedef double wide_element;
#else
typedef long double wide_element;
#endif

/* A float that only rounding errors have carried past the largest one stays finite. Integers are
 * truncated, and saturate. */
static inline element narrowed(wide_element x) {
    wide_element size = x < 0 ? -x : x;
#ifdef ELEMENT_IS_FLOAT
    const wide_element slack = 4096 * (ELEMENT_BYTES == 4 ? FLT_EPSILON : DBL_EPSILON);
    if (!(size <= LARGEST * (1 + slack)))
        return (element)(isnan(x) ? NAN : x < 0 ? -INFINITY : INFINITY);
    return size <= LARGEST ? (element)x : x < 0 ? -LARGEST : LARGEST;
#else
    return (element)(x < 0 || size <= LARGEST ? x : LARGEST);
#endif
}
