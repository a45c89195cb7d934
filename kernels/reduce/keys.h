/* Sort keys: integers that are in the order of the elements they stand for. Both zeros have one
 * key, and every NaN has the highest. */
#pragma once

#include "kernels/simd/simd.h"

#define HIGHEST_KEY (ELEMENT_BYTES == 4 ? INT32_MAX : (lane_integer)INT64_MAX)
#define LOWEST_KEY (-HIGHEST_KEY - 1)

ALWAYS_INLINE mask mask_select(mask where, mask yes, mask no) {
    return (where & yes) | (~where & no);
}

ALWAYS_INLINE mask sort_keys(vec x) {
#ifdef ELEMENT_IS_FLOAT
    mask negative = (mask)x < 0, magnitude = (mask)x & HIGHEST_KEY;
    return mask_select(mask_numbers(x), (magnitude ^ negative) - negative, mask_splat(HIGHEST_KEY));
#else
    return (mask)x;
#endif
}
