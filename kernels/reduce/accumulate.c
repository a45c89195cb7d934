#include "kernels/reduce/accumulate.h"

#include "kernels/counts.h"
#include "kernels/reduce/vectors.h"
#include "kernels/simd/overflow.h"
#include "kernels/simd/runs.h"

#if defined ELEMENT_IS_FLOAT
static const element LOWEST = -INFINITY, HIGHEST = INFINITY;
#elif ELEMENT_BYTES == 1
static const element LOWEST = 0, HIGHEST = UINT8_MAX;
#else
static const element LOWEST = -LARGEST - 1, HIGHEST = LARGEST;
#endif

enum {
    STRIP_VECTORS = 4, /* independent chains, which hide the latency of each step */
    STRIP = STRIP_VECTORS * LANES,
    STREAMS = 8, /* wide rows that are read side by side, few enough for the prefetcher */
};

ALWAYS_INLINE vec identity(reducer kind) {
    return vec_splat(kind == REDUCE_MAX   ? LOWEST
                     : kind == REDUCE_MIN ? HIGHEST
                                          : (element)(kind == REDUCE_PRODUCT));
}

/* In these two, a NaN in either operand gives a NaN. */
ALWAYS_INLINE vec maximum(vec total, vec x) {
    return (vec)((mask)vec_max(x, total) | mask_unordered(x, x));
}

ALWAYS_INLINE vec minimum(vec total, vec x) {
    return (vec)((mask)vec_min(x, total) | mask_unordered(x, x));
}

ALWAYS_INLINE vec accumulate(reducer kind, vec total, vec x) {
    switch (kind) {
    case REDUCE_MAX:
        return maximum(total, x);
    case REDUCE_MIN:
        return minimum(total, x);
    case REDUCE_PRODUCT:
        return vec_times(total, x);
#ifndef ELEMENT_IS_BOOL8
    case REDUCE_SUM_ABS:
        return vec_plus(total, vec_abs(x));
#endif
    case REDUCE_SUM_SQUARES:
        return vec_plus(total, vec_times(x, x));
    default:
        return vec_plus(total, x);
    }
}

/* The lanes past `count` change no total. Masked loads do not start the hardware's prefetcher. */
ALWAYS_INLINE vec load_tail(reducer kind, const element *from, int64_t count) {
    prefetch_ahead(from);
    vec x = vec_load_first(from, count);
    return merger_of(kind) == REDUCE_SUM ? x : vec_select(mask_first(count), x, identity(kind));
}

ALWAYS_INLINE void accumulate_strip(reducer kind, element *totals, const element *from,
                                    struct strided_rows rows, int64_t vectors) {
    vec strip[STRIP_VECTORS];
    UNROLL
    for (int64_t i = 0; i < vectors; i++)
        strip[i] = vec_load(totals + i * LANES);
    for (int64_t row = 0; row < rows.count; row++) {
        UNROLL
        for (int64_t i = 0; i < vectors; i++) {
            const element *at = from + row * rows.stride + i * LANES;
            if (i * VECTOR_BYTES % 64 == 0)
                prefetch_ahead(at);
            strip[i] = accumulate(kind, strip[i], vec_load(at));
        }
    }
    UNROLL
    for (int64_t i = 0; i < vectors; i++)
        vec_store(totals + i * LANES, strip[i]);
}

ALWAYS_INLINE void accumulate_group(reducer kind, element *totals, struct strided_rows rows) {
    int64_t i = 0;
    for (; i + STRIP <= rows.length; i += STRIP)
        accumulate_strip(kind, totals + i, rows.first + i, rows, STRIP_VECTORS);
    for (; i + LANES <= rows.length; i += LANES)
        accumulate_strip(kind, totals + i, rows.first + i, rows, 1);
    if (i == rows.length)
        return;
    vec total = vec_load(totals + i);
    for (int64_t row = 0; row < rows.count; row++)
        total = accumulate(kind, total,
                           load_tail(kind, rows.first + row * rows.stride + i, rows.length - i));
    vec_store(totals + i, total);
}

ALWAYS_INLINE void columns_loop(reducer kind, element *totals, struct strided_rows rows) {
    int64_t group = rows.length <= STRIP ? rows.count : STREAMS;
    for (int64_t row = 0; row < rows.count; row += group)
        accumulate_group(kind, totals,
                         (struct strided_rows){rows.first + row * rows.stride,
                                               smaller(group, rows.count - row), rows.length,
                                               rows.stride});
}

ALWAYS_INLINE vec merge_lanes(reducer kind, vec rows[LANES], int64_t count) {
    switch (merger_of(kind)) {
    case REDUCE_MAX:
        return vec_reduce_each(rows, count, maximum);
    case REDUCE_MIN:
        return vec_reduce_each(rows, count, minimum);
    case REDUCE_PRODUCT:
        return vec_reduce_each(rows, count, vec_times);
    default:
        return vec_reduce_each(rows, count, vec_plus);
    }
}

ALWAYS_INLINE vec reduce_row(reducer kind, const element *row, int64_t length) {
    int64_t whole = (length - 1) & -LANES, i = 0;
    vec even = accumulate(kind, identity(kind), load_tail(kind, row + whole, length - whole));
    if (whole == 0)
        return even;
    vec odd = identity(kind);
    for (; i + LANES < whole; i += LANES + LANES) {
        prefetch_ahead(row + i);
        if (VECTOR_BYTES == 64)
            prefetch_ahead(row + i + LANES);
        odd = accumulate(kind, odd, vec_load(row + i));
        even = accumulate(kind, even, vec_load(row + i + LANES));
    }
    if (i < whole)
        odd = accumulate(kind, odd, vec_load(row + i));
    return accumulate(merger_of(kind), even, odd);
}

ALWAYS_INLINE void rows_loop(reducer kind, element *totals, struct strided_rows rows) {
    vec lanes[LANES];
    for (int64_t first = 0; first < rows.count; first += LANES) {
        int64_t count = smaller(rows.count - first, LANES);
        for (int64_t i = 0; i < count; i++)
            lanes[i] = reduce_row(kind, rows.first + (first + i) * rows.stride, rows.length);
        vec_store(totals + first, merge_lanes(kind, lanes, count));
    }
}

/* Calls a loop with its reducer as a constant. */
#define SPECIALISE(loop, kind, ...)                          \
    do {                                                     \
        if ((kind) == REDUCE_MAX)                            \
            loop(REDUCE_MAX, __VA_ARGS__);                   \
        else if ((kind) == REDUCE_MIN || ELEMENT_BYTES == 1) \
            loop(REDUCE_MIN, __VA_ARGS__);                   \
        else if ((kind) == REDUCE_SUM)                       \
            loop(REDUCE_SUM, __VA_ARGS__);                   \
        else if ((kind) == REDUCE_PRODUCT)                   \
            loop(REDUCE_PRODUCT, __VA_ARGS__);               \
        else if ((kind) == REDUCE_SUM_ABS)                   \
            loop(REDUCE_SUM_ABS, __VA_ARGS__);               \
        else                                                 \
            loop(REDUCE_SUM_SQUARES, __VA_ARGS__);           \
    } while (0)

void clear_totals(reducer kind, element *totals, int64_t count) {
    vec empty = identity(kind);
    for (int64_t i = 0; i < count; i += LANES)
        vec_store(totals + i, empty);
}

void accumulate_columns(reducer kind, element *totals, const struct strided_rows *rows) {
    SPECIALISE(columns_loop, kind, totals, *rows);
}

void reduce_rows(reducer kind, element *totals, const struct strided_rows *rows) {
    SPECIALISE(rows_loop, kind, totals, *rows);
}
