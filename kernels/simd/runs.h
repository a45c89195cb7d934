/* Copying and filling runs of elements as short as a row, where a call to libc would cost more than
 * the work. The last vector overlaps the one before it, rather than leave a tail. */
#pragma once

#include "kernels/simd/simd.h"

/* The two runs do not overlap. */
ALWAYS_INLINE void copy_run(element *to, const element *from, int64_t count) {
    if (count < LANES) {
        copy_few(to, from, count);
        return;
    }
    for (int64_t i = 0; i < count - LANES; i += LANES)
        vec_store(to + i, vec_load(from + i));
    vec_store(to + count - LANES, vec_load(from + count - LANES));
}

ALWAYS_INLINE void fill_run(element *to, element x, int64_t count) {
    vec v = vec_splat(x);
    if (count < LANES) {
        vec_store_first(to, v, count);
        return;
    }
    for (int64_t i = 0; i < count - LANES; i += LANES)
        vec_store(to + i, v);
    vec_store(to + count - LANES, v);
}

ALWAYS_INLINE void gather_run(element *to, const element *from, const int64_t *offsets,
                              int64_t count) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        to[i] = from[offsets[i]];
}

/* Asks for the cache lines of a few bytes, which need not be readable. */
ALWAYS_INLINE void prefetch_bytes(const void *first, int bytes) {
    enum { LINE_BYTES = 64 };
    UNROLL
    for (int i = 0; i < bytes; i += LINE_BYTES)
        __builtin_prefetch((const char *)first + i);
}

/* Asks for the memory that a stream will soon reach. The processor does so by itself only within a
 * page, and only while the accesses are regular. */
ALWAYS_INLINE void prefetch_ahead(const element *at) {
    prefetch_bytes((const char *)at + 2048, 1);
}
