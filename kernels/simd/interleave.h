/* Transposes up to LANES planes so that each has a lane of its own, and back. A pixel is then a
 * vector, so planes of any shape fill the lanes. Both directions prefetch the next LANES planes. */
#pragma once

#include "kernels/counts.h"
#include "kernels/simd/shuffle.h"

enum { SMALL_PLANE = 256 }; /* the most pixels of a plane that is interleaved whole */

/* The same `pixels` consecutive elements of each of `count` planes, or of the first LANES. */
typedef struct {
    element *first;
    int64_t stride, count, pixels;
} plane_runs;

ALWAYS_INLINE void interleave_square(vec *to, int64_t stride, plane_runs from) {
    vec square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) {
        square[i] = vec_load_up_to(from.first, from.pixels);
        __builtin_prefetch(from.first + LANES * from.stride);
        from.first += i + 1 < from.count ? from.stride : 0;
    }
    vec_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
        to[i * stride] = square[i];
}

/* The pixels go `stride` vectors apart, and need room for a multiple of LANES of them. Lanes past
 * the last plane repeat it. */
static inline void interleave_planes(vec *to, int64_t stride, const plane_runs *runs) {
    const plane_runs from = *runs;
    bool is_whole = from.pixels >= LANES && from.count >= LANES;
    for (int64_t next = 0; next < from.pixels; next += LANES) {
        int64_t x = is_whole ? smaller(next, from.pixels - LANES) : next;
        plane_runs rest = {from.first + x, from.stride, from.count, from.pixels - x};
        if (is_whole)
            interleave_square(to + x * stride, stride,
                              (plane_runs){rest.first, rest.stride, LANES, LANES});
        else
            interleave_square(to + x * stride, stride, rest);
    }
}

ALWAYS_INLINE void deinterleave_square(plane_runs to, const vec *from, int64_t stride) {
    vec square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        square[i] = from[i * stride];
    vec_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++) {
        if (i >= to.count)
            continue;
        __builtin_prefetch(to.first + (i + LANES) * to.stride, 1);
        vec_store_up_to(to.first + i * to.stride, square[i], to.pixels);
    }
}

/* LANES planes of four pixels that adjoin are four whole vectors. */
ALWAYS_INLINE void deinterleave_fours(element *to, const vec *from, int64_t stride) {
    vec evens[] = {vec_zip_low(from[0], from[2 * stride]), vec_zip_high(from[0], from[2 * stride])};
    vec odds[] = {vec_zip_low(from[stride], from[3 * stride]),
                  vec_zip_high(from[stride], from[3 * stride])};
    UNROLL
    for (int64_t i = 0; i < 2; i++) {
        vec_store(to + 2 * i * LANES, vec_zip_low(evens[i], odds[i]));
        vec_store(to + (2 * i + 1) * LANES, vec_zip_high(evens[i], odds[i]));
    }
}

/* The inverse, which may read all of that room. */
static inline void deinterleave_planes(const plane_runs *runs, const vec *from, int64_t stride) {
    const plane_runs to = *runs;
    if (to.pixels == 4 && to.stride == 4 && to.count >= LANES) {
        deinterleave_fours(to.first, from, stride);
        return;
    }
    bool is_whole = to.pixels >= LANES && to.count >= LANES;
    for (int64_t next = 0; next < to.pixels; next += LANES) {
        int64_t x = is_whole ? smaller(next, to.pixels - LANES) : next;
        plane_runs rest = {to.first + x, to.stride, to.count, smaller(to.pixels - x, LANES)};
        if (is_whole)
            deinterleave_square((plane_runs){rest.first, rest.stride, LANES, LANES},
                                from + x * stride, stride);
        else
            deinterleave_square(rest, from + x * stride, stride);
    }
}
