/* Global pooling of small planes, LANES at a time. One transposition then does the work of reducing
 * each plane's vector on its own. */
#include "kernels/pool/pooling.h"

#include "kernels/separable/sum_or_max.h"
#include "kernels/simd/runs.h"

/* Spare lanes repeat the last of `count` planes. */
ALWAYS_INLINE vec pool_planes(bool mean, const element *x, int64_t area, int64_t count) {
    /* The first vector holds the elements that do not make up a whole one. */
    int64_t odd = (area - 1) % LANES + 1;
    vec totals[LANES];
    UNROLL
    for (int64_t i = 0; i < LANES; i++) {
        totals[i] = vec_load(x + smaller(i, count - 1) * area);
        if (mean)
            totals[i] = (vec)((mask)totals[i] & mask_first(odd));
    }
    for (int64_t done = odd; done < area; done += LANES) {
        prefetch_bytes(x + (area + done) * LANES, LANES * VECTOR_BYTES);
        UNROLL
        for (int64_t i = 0; i < LANES; i++)
            totals[i] =
                sum_or_max(mean, totals[i], vec_load(x + smaller(i, count - 1) * area + done));
    }
    vec_transpose(totals);
    vec total = totals[0];
    UNROLL
    for (int i = 1; i < LANES; i++)
        total = sum_or_max(mean, total, totals[i]);
    return mean ? mean_of(total, vec_splat((element)area)) : total;
}

ALWAYS_INLINE void pool_tile(bool mean, int64_t area, const struct tile *tile) {
    const element *x = tile->sources[0];
    element *y = tile->output;
    int64_t plane = 0, count = tile->planes;
    for (; plane + LANES <= count; plane += LANES)
        vec_store(y + plane, pool_planes(mean, x + plane * area, area, LANES));
    if (plane < count)
        vec_store_first(y + plane, pool_planes(mean, x + plane * area, area, count - plane),
                        count - plane);
}

void global_pooling_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    if (is_mean(filter))
        pool_tile(true, filter->across.sources, tile);
    else
        pool_tile(false, filter->across.sources, tile);
}
