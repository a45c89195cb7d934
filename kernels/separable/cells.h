/* Filters compute in floating point. In their uint8 builds, `element` is therefore float32, and
 * only `stored`, the type of a tensor's cells, is a byte. Include this before any other header. */
#pragma once

#ifdef ELEMENT_IS_UINT8
#undef ELEMENT_IS_UINT8
#define ELEMENT_IS_FLOAT32
#define CELLS_ARE_BYTES
#include "kernels/simd/bytes.h"
#endif

#include "kernels/separable/reduce.h"
#include "kernels/separable/separable.h"
#include "kernels/simd/runs.h"

/* The `_first` forms touch fewer than LANES cells. */
#ifdef CELLS_ARE_BYTES

typedef uint8_t stored;

/* Bytes have no NaN to make plain. */
ALWAYS_INLINE vec settled(vec v) {
    return v;
}

ALWAYS_INLINE vec load_cells(const stored *from) {
    return vec_from_bytes(from);
}

ALWAYS_INLINE vec load_first_cells(const stored *from, int64_t count) {
    stored few[LANES] = {0};
    memcpy(few, from, (size_t)count);
    return vec_from_bytes(few);
}

ALWAYS_INLINE void store_cells(stored *to, vec v) {
    lane_bytes bytes = vec_to_bytes(v);
    memcpy(to, &bytes, sizeof bytes);
}

ALWAYS_INLINE void store_first_cells(stored *to, vec v, int64_t count) {
    lane_bytes bytes = vec_to_bytes(v);
    memcpy(to, &bytes, (size_t)count);
}

#else

typedef element stored;
#define settled vec_plain_nan
#define load_cells vec_load
#define load_first_cells vec_load_first
#define store_cells vec_store
#define store_first_cells vec_store_first

#endif

/* At least `count` cells, and as many more as a vector holds if they come before `end`. */
ALWAYS_INLINE vec load_cells_before(const stored *end, const stored *from, int64_t count) {
    return end - from >= LANES ? load_cells(from) : load_first_cells(from, count);
}

ALWAYS_INLINE void store_cells_before(const stored *end, stored *to, vec v, int64_t count) {
    if (end - to >= LANES)
        store_cells(to, v);
    else
        store_first_cells(to, v, count);
}
