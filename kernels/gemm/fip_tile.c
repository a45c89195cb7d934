#include "kernels/gemm/fip_tile.h"

#include "kernels/simd/shuffle.h"

/* The row of A that is this far ahead is prefetched. */
enum { ROWS_AHEAD = 4 };

/* The sum of squares of a row times the scales of B's rows. False if that row is all zeros. */
ALWAYS_INLINE bool measure_row(const element *a, int64_t ahead, const element *factors, int64_t k,
                               element *squares) {
    vec sums[3] = {0};
    mask any = {0};
    for (; k >= FIP_GROUP; k -= FIP_GROUP) {
        UNROLL
        for (int64_t i = 0; i < 3; i++, a += LANES, factors += LANES) {
            __builtin_prefetch(a + ahead);
            vec v = vec_load(a) * vec_load(factors);
            sums[i] = vec_fma(v, v, sums[i]);
            any |= (mask)v;
        }
    }
    for (int64_t i = 0; i < k; i += LANES) {
        __builtin_prefetch(a + ahead + i);
        vec v = vec_load_up_to(a + i, k - i) * vec_load(factors + i);
        sums[0] = vec_fma(v, v, sums[0]);
        any |= (mask)v;
    }
    *squares = vec_sum(sums[0] + sums[1] + sums[2]);
    return mask_any((mask)((any & INT32_MAX) != 0));
}

static element power_of_two(int32_t exponent) {
    union {
        int32_t bits;
        float number;
    } power = {(exponent + 127) << 23};
    return power.number;
}

/* The exponent of the power of two that is nearest to the root of a normal number. */
static int32_t half_exponent(float square) {
    union {
        float number;
        int32_t bits;
    } given = {square};
    return (given.bits >> 24) - 63;
}

/* Gives a vector for each of up to LANES steps of K, with a row in each lane. */
ALWAYS_INLINE void transpose_steps(vec *steps, const element *const rows[FIP_MR],
                                   const element *factors, int64_t first, int64_t count) {
    vec square[LANES], scales = vec_load(factors + first);
    UNROLL
    for (int64_t i = 0; i < LANES; i++)
        square[i] = vec_load_up_to(rows[i] + first, count) * scales;
    vec_transpose(square);
    UNROLL
    for (int64_t i = 0; i < LANES; i++)
        steps[i] = square[i];
}

ALWAYS_INLINE void store_halves(element *to, int64_t half_stride, vec step) {
    memcpy(to, &step, VECTOR_BYTES / 2);
    memcpy(to + half_stride, (const element *)&step + HALF_MR, VECTOR_BYTES / 2);
}

/* Fills a tile's data, and returns each lane's sum of a0 a1. */
static vec transpose_rows(element *to, const element *const rows[FIP_MR], const element *factors,
                          vec row_factors, int64_t k) {
    vec pairs = {0}, steps[FIP_GROUP];
    for (int64_t first = 0; first < k; first += FIP_GROUP) {
        int64_t count = smaller(k - first, FIP_GROUP), i = 0;
        for (; i + LANES <= count; i += LANES)
            transpose_steps(steps + i, rows, factors, first + i, LANES);
        if (i < count)
            transpose_steps(steps + i, rows, factors, first + i, count - i);
        for (i = 0; i + 3 <= count; i += 3) {
            vec three[3];
            UNROLL
            for (int64_t j = 0; j < 3; j++, to += HALF_MR)
                store_halves(to, k * HALF_MR, three[j] = steps[i + j] * row_factors);
            pairs = vec_fma(three[0], three[1], pairs);
        }
        for (; i < count; i++, to += HALF_MR)
            store_halves(to, k * HALF_MR, steps[i] * row_factors);
    }
    return pairs;
}

void pack_tile(struct a_tile *tile, const struct fip_gemm *block, int64_t number, range k) {
    /* The tiles differ by one row at most, as a short one would wait for its own sums. */
    int64_t tiles = divide_up(block->m, FIP_MR), each = block->m / tiles, longer = block->m % tiles;
    tile->row = number * each + smaller(number, longer);
    tile->rows = each + (number < longer);
    const element *a = block->a + tile->row * block->a_stride + k.first, *rows[FIP_MR];
    const element *factors = block->packed + k.first;
    element row_factors[FIP_MR] = {0}, pairs[FIP_MR], share = 1 / (element)length_of(k);
    for (int64_t lane = 0; lane < FIP_MR; lane++)
        rows[lane] = a;
    tile->unscaled = 0;
    for (int64_t i = 0; i < tile->rows; i++, a += block->a_stride) {
        element squares;
        bool any = measure_row(a, ROWS_AHEAD * block->a_stride, factors, length_of(k), &squares);
        bool in_range = squares > 0x1p-80F && squares < 0x1p100F;
        int32_t exponent = in_range ? half_exponent(squares * share) : 0;
        rows[lane_of(i, tile->rows)] = a;
        row_factors[lane_of(i, tile->rows)] = power_of_two(-exponent);
        tile->scales[i] = any ? power_of_two(exponent) : 0;
        tile->unscaled |= (unsigned)(any && !in_range) << i;
    }
    vec_store(pairs,
              transpose_rows(tile->data, rows, factors, vec_load(row_factors), length_of(k)));
    for (int64_t i = 0; i < tile->rows; i++)
        tile->offsets[i] = -pairs[lane_of(i, tile->rows)];
}

int64_t fip_packed_a_elements(fip_layout layout, int64_t m) {
    return divide_up(layout.k, layout.kc) * divide_up(m, FIP_MR) * tile_elements(&layout);
}

void fip_pack_a(element *to, const struct fip_gemm *block, int64_t tile) {
    const fip_layout *layout = &block->layout;
    to += tile * tile_elements(layout);
    for (range k = {0, 0}; k.last < layout->k;
         to += divide_up(block->m, FIP_MR) * tile_elements(layout)) {
        k = next_block(k, layout->kc, (range){0, layout->k});
        pack_tile((struct a_tile *)to, block, tile, k);
    }
}
