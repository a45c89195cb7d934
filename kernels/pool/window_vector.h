/* Reading a row for a vector of LANES neighbouring windows, each in its own lane. The stride is
 * meant to be a constant where it is 1 or 2. */
#pragma once

#include "kernels/counts.h"
#include "kernels/separable/sum_or_max.h"

/* At a stride of 2, the windows stay in the order that the quick shuffles leave them in, and only
 * the result is put right. */
#define HALF_BLOCK (BLOCK_LANES / 2)
#define WINDOW_IN(lane, unused)                                                            \
    ((lane) % BLOCK_LANES / HALF_BLOCK * (LANES / 2) + (lane) / BLOCK_LANES * HALF_BLOCK + \
     (lane) % HALF_BLOCK)
#define LANE_OF(window, unused)                                                                \
    ((window) % (LANES / 2) / HALF_BLOCK * BLOCK_LANES + (window) / (LANES / 2) * HALF_BLOCK + \
     (window) % HALF_BLOCK)
#define TAP_IN(lane, odd) (2 * WINDOW_IN(lane, 0) + (odd))

/* The number of the window in each lane. */
ALWAYS_INLINE mask lane_windows(int64_t stride) {
    return stride == 2 ? (mask){EACH_LANE(WINDOW_IN, 0)} : lane_numbers();
}

ALWAYS_INLINE vec windows_in_order(vec v, int64_t stride) {
    return stride == 2 ? SHUFFLE(v, v, LANE_OF, 0) : v;
}

/* The elements that a vector of windows reads in a row, given one window's reach, which is at
 * least 2. */
ALWAYS_INLINE int64_t vector_span(int64_t stride, int64_t reach) {
    return (LANES - 1) * stride + reach;
}

/* Half a vector of every third or fourth element lies within two vectors, of which the second ends
 * on the last of them. */
#define HALF_SPAN(stride) ((LANES / 2 - 1) * (stride) + 1)
#define IN_HALF(lane, stride) ((lane) % (LANES / 2) * (stride))
#define FROM_HALF(lane, stride) \
    (IN_HALF(lane, stride) + (IN_HALF(lane, stride) < LANES ? 0 : 2 * LANES - HALF_SPAN(stride)))
#define HALVES(lane, unused) ((lane) < LANES / 2 ? (lane) : LANES + (lane))

ALWAYS_INLINE vec load_half(const element *from, int64_t stride) {
    vec first = vec_load(from), last = vec_load(from + HALF_SPAN(stride) - LANES);
    return stride == 3 ? SHUFFLE(first, last, FROM_HALF, 3) : SHUFFLE(first, last, FROM_HALF, 4);
}

ALWAYS_INLINE vec load_halves(const element *from, int64_t stride) {
    return SHUFFLE(load_half(from, stride), load_half(from + LANES / 2 * stride, stride), HALVES,
                   0);
}

/* Every stride-th element, in order. */
ALWAYS_INLINE vec load_strided(const element *from, int64_t stride) {
    if (LANES >= 8 && __builtin_constant_p(stride) && (stride == 3 || stride == 4))
        return load_halves(from, stride);
    return stride == 1 ? vec_load(from) : vec_load_strided(from, stride);
}

/* The element at `offset` in each window. */
ALWAYS_INLINE vec load_tap(const element *row, int64_t stride, int64_t offset) {
    if (stride != 2)
        return load_strided(row + offset, stride);
    if (offset == 0)
        return SHUFFLE(vec_load(row), vec_load(row + LANES), TAP_IN, 0);
    return SHUFFLE(vec_load(row + offset - 1), vec_load(row + offset - 1 + LANES), TAP_IN, 1);
}

/* The planes of a tile. At the ends of a row, a vector reads on into its neighbours, and masks what
 * it finds there. */
typedef struct {
    const element *data;
    int64_t count;
} input_planes;

/* The `span` elements from `index` on. Those outside the planes cannot be read, so if there are
 * any, the others are copied to `spare`. */
ALWAYS_INLINE const element *readable_row(input_planes x, int64_t index, int64_t span,
                                          element *spare) {
    if (__builtin_expect((uint64_t)index < (uint64_t)larger(x.count - span + 1, 0), true))
        return x.data + index;
    for (int64_t i = 0; i < span; i++)
        spare[i] = x.data[clamp(index + i, 0, x.count - 1)];
    return spare;
}
