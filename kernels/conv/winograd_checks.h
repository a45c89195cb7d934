/* Which filters and tiles Winograd's convolution may compute. The others are computed directly.
 *
 * Its transforms mix a tile's inputs, so each output takes rounding errors from the whole tile.
 * That does no harm with trained weights and ordinary inputs. But it would make a sum of zeros
 * negative, a count a fraction, and the neighbours of a NaN or of a no-data value garbage. */
#pragma once

#include "kernels/counts.h"
#include "kernels/simd/arithmetic.h"
#include "kernels/simd/shuffle.h"

/* Bit i stands for an item's tile number i. */
typedef uint64_t tile_set;

static inline tile_set all_tiles(int64_t count) {
    return ((tile_set)1 << count) - 1;
}

/* How many of the set's tiles follow one another from its lowest on. */
static inline int64_t first_tiles_in_a_row(tile_set tiles) {
    return __builtin_ctzll(~(tiles >> __builtin_ctzll(tiles)));
}

/* It starts from 1, so that it is never denormal, which is slow on some processors. */
ALWAYS_INLINE vec sum_of_squares(const vec *values, int count) {
    vec sum = vec_splat(1);
    UNROLL
    for (int i = 0; i < count; i++)
        sum = vec_fma(values[i], values[i], sum);
    return sum;
}

/* Takes the sum of some inputs' squares. True unless one is not finite, or is about 1e14 in size.
 */
ALWAYS_INLINE bool are_moderate(vec squares) {
    return mask_all((mask)(squares < 1e28F));
}

/* Of the weights so far, with a filter in each lane. It starts as zeros. */
typedef struct {
    vec least, most, sizes, nonzeros;
    vec fractions; /* not 0 once a weight is neither whole nor as short as 3/8 */
} weight_statistics;

ALWAYS_INLINE void add_weights(weight_statistics *to, vec weights) {
    const element rounder = 1.5F * LEAST_WHOLE;
    mask is_long = (mask)(((mask)weights & 0xfffff) != 0);
    to->least = vec_min(weights, to->least);
    to->most = vec_max(weights, to->most);
    to->sizes += vec_abs(weights);
    to->nonzeros += vec_keep((mask)(weights != 0), vec_splat(1));
    to->fractions += vec_keep(is_long, vec_abs(weights + rounder - rounder - weights));
}

/* The statistics of all lanes together, in each lane. */
static inline weight_statistics merge_lanes(const weight_statistics *from) {
    return (weight_statistics){vec_splat(vec_reduce(from->least, vec_min)),
                               vec_splat(vec_reduce(from->most, vec_max)),
                               vec_splat(vec_sum(from->sizes)), vec_splat(vec_sum(from->nonzeros)),
                               vec_splat(vec_sum(from->fractions))};
}

/* Whether each filter's `count` weights are finite, of both signs, dense and not all round numbers.
 * A filter of zeros passes too, as its results are exact. */
static inline bool look_trained(const weight_statistics *filters, int64_t vectors, int64_t count) {
    mask all = mask_splat(-1);
    for (const weight_statistics *of = filters; of < filters + vectors; of++) {
        mask is_moderate = (mask)((of->sizes < 1e12F) & (of->most - of->least < LEAST_WHOLE / 2));
        mask is_trained = (mask)((of->least < 0) & (of->most > 0) & (of->fractions > 0) &
                                 (of->nonzeros >= 0.75F * (element)count));
        all &= is_moderate & (is_trained | (mask)(of->nonzeros == 0));
    }
    return mask_all(all);
}
