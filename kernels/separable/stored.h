/* Filters compute in floating point. In their uint8 builds, `element` is therefore float32, and
 * only `stored`, the type of a tensor's elements, is a byte. Include this before any other header.
 */
#pragma once

#ifdef ELEMENT_IS_UINT8
#undef ELEMENT_IS_UINT8
#define ELEMENT_IS_FLOAT32
#define STORED_IS_UINT8
#include "kernels/simd/bytes.h"
#endif

#include "kernels/counts.h"
#include "kernels/separable/sum_or_max.h"
#include "kernels/simd/runs.h"

/* The `_first` forms touch fewer than LANES elements. */
#ifdef STORED_IS_UINT8

typedef uint8_t stored;

/* Bytes have no NaN to make plain. */
ALWAYS_INLINE vec plain_nan(vec v) {
    return v;
}

#define load_stored vec_from_bytes
#define load_first_stored vec_load_bytes
#define store_stored(to, v) vec_store_bytes(to, v, LANES)
#define store_first_stored vec_store_bytes

#else

typedef element stored;
#define plain_nan vec_plain_nan
#define load_stored vec_load
#define load_first_stored vec_load_first
#define store_stored vec_store
#define store_first_stored vec_store_first

#endif

/* At least `count` elements, and as many more as a vector holds if they come before `end`. */
ALWAYS_INLINE vec load_stored_before(const stored *end, const stored *from, int64_t count) {
    return end - from >= LANES ? load_stored(from) : load_first_stored(from, count);
}

ALWAYS_INLINE void store_stored_before(const stored *end, stored *to, vec v, int64_t count) {
    if (end - to >= LANES)
        store_stored(to, v);
    else
        store_first_stored(to, v, count);
}

/* Rows of a tensor or of scratch. A vector may run past the end of a row, but not past `end`. */
typedef struct {
    void *first;
    int64_t row_stride;
    const void *end;
} strided_rows;
